//! Estimates how far a reader is behind its shard's newest record, which DynamoDB does not say.
//!
//! An empty page may be the tip, or one step through a time in which the shard took no record. The estimate
//! takes such steps to be short. It paces polls, closes idle windows and gives the lag, and skips nothing.

use std::time::{Duration, SystemTime};

/// How much of a silence an empty page is taken to cross.
const STRIDE: Duration = Duration::from_secs(60);
/// Short of the tip, this many empty pages in a row count for nothing.
const DOUBTED_PAGES: u32 = 5;
/// A page with room to spare is at the tip if its last record is this new.
const FRESH: Duration = Duration::from_secs(3);
/// The same, for a reader that was at the tip, and may have waited out the longest `poll_interval` since.
const STILL_FRESH: Duration = Duration::from_secs(25);

pub(super) struct TipEstimate {
    /// Every record from before this time has probably been read.
    reached: SystemTime,
    empty_pages: u32,
    is_at_tip: bool,
}

impl TipEstimate {
    pub fn new(start: SystemTime) -> Self {
        Self { reached: start, empty_pages: 0, is_at_tip: false }
    }

    pub fn read_records(&mut self, now: SystemTime, last: SystemTime, is_page_full: bool) {
        let fresh = if self.is_at_tip { STILL_FRESH } else { FRESH };
        let is_at_tip = !is_page_full && last + fresh >= now;
        *self = Self { reached: last, empty_pages: 0, is_at_tip };
    }

    pub fn read_nothing(&mut self, now: SystemTime) {
        self.empty_pages = self.empty_pages.saturating_add(1);
        if self.is_at_tip || self.empty_pages > DOUBTED_PAGES {
            self.reached = now.min(self.reached + STRIDE);
            self.is_at_tip = self.reached == now;
        }
    }

    /// Zero only at the tip.
    pub fn behind(&self, now: SystemTime) -> Duration {
        if self.is_at_tip {
            return Duration::ZERO;
        }
        now.duration_since(self.reached).unwrap_or_default().max(Duration::from_millis(1))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn empty_pages_to_tip(age_s: u64, is_page_full: bool) -> usize {
        let now = SystemTime::now();
        let mut estimate = TipEstimate::new(SystemTime::UNIX_EPOCH);
        estimate.read_records(now, now - Duration::from_secs(age_s), is_page_full);
        let is_at_tip = |_: &usize| {
            let is_at_tip = estimate.behind(now).is_zero();
            estimate.read_nothing(now);
            is_at_tip
        };
        (0..1000).find(is_at_tip).unwrap()
    }

    #[test]
    fn a_reader_stays_at_the_tip_over_a_long_poll_interval_but_not_over_a_stall() {
        for (age_s, is_at_tip) in [(20, true), (60, false)] {
            let start = SystemTime::now();
            let mut estimate = TipEstimate::new(start);
            estimate.read_records(start, start, false);
            let now = start + Duration::from_secs(age_s);
            estimate.read_records(now, start, false);
            assert_eq!(estimate.behind(now).is_zero(), is_at_tip);
        }
    }

    #[test]
    fn the_older_the_last_record_the_more_empty_pages_it_takes_to_reach_the_tip() {
        assert_eq!(empty_pages_to_tip(1, false), 0);
        assert_eq!(empty_pages_to_tip(1, true), 6);
        assert_eq!(empty_pages_to_tip(30, false), 6);
        assert_eq!(empty_pages_to_tip(3600, false), 65);
    }
}
