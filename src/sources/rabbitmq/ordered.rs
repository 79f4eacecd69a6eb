//! What one session on an ordered queue passes to the next. It does no I/O.
//!
//! Such a queue's messages go back only by closing the channel, and the broker remembers nothing of their failures.

use std::time::Duration;

use tokio::time::Instant;

use super::received::details;
use crate::record::Message;
use crate::sources::broker::Departure;

/// The usual prefetch, unless two batches are more.
const WIDE: usize = 32;
/// This many messages within [`QUICK_PERIOD`] show that calls are quick again.
const QUICK_MESSAGES: usize = 100;
const QUICK_PERIOD: Duration = Duration::from_secs(10);

pub(super) struct OrderedReading {
    batch: usize,
    /// Calls are so slow that prefetched messages would go back again and again, and spend the delivery limit.
    is_narrow: bool,
    /// The start of a period, and the messages acknowledged in it.
    pace: Option<(Instant, usize)>,
    /// The message at the front, if it was given back in a backoff.
    failing: Option<Departure>,
    has_given_back: bool,
}

impl OrderedReading {
    pub fn new(batch: usize) -> Self {
        Self { batch, is_narrow: false, pace: None, failing: None, has_given_back: false }
    }

    pub fn prefetch(&self) -> usize {
        if self.is_narrow { self.batch } else { WIDE.max(2 * self.batch) }
    }

    /// This worker has raised counts itself, so they are no sign of crashes. A crash would have ended it.
    pub fn has_given_back(&self) -> bool {
        self.has_given_back
    }

    /// `is_overdue` if the session ends because a message was held too long.
    pub fn released(&mut self, departure: Departure, is_overdue: bool) {
        self.has_given_back = true;
        if departure.not_before.is_some() && self.failing.is_none() {
            self.failing = Some(departure);
        }
        self.is_narrow |= is_overdue;
    }

    /// The attempt and the end of the backoff, if the message is the one that was failing.
    pub fn resume(&mut self, message: &Message) -> Option<(u32, Option<Instant>)> {
        let failing = self.failing.take()?;
        let (before, now) = (details(&failing.message)?, details(message)?);
        let is_same = now.redelivered
            && message.body == failing.message.body
            && now.message_id() == before.message_id();
        is_same.then_some((failing.attempt, failing.not_before))
    }

    /// True if the session should make way for one with a larger prefetch.
    pub fn acked(&mut self, now: Instant) -> bool {
        if !self.is_narrow {
            return false;
        }
        self.pace.take_if(|(start, _)| now - *start > QUICK_PERIOD);
        let (_, messages) = self.pace.get_or_insert((now, 0));
        *messages += 1;
        self.is_narrow = *messages < QUICK_MESSAGES.max(2 * self.batch);
        !self.is_narrow
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_narrow_prefetch_widens_only_when_calls_are_quick() {
        let mut reading = OrderedReading { is_narrow: true, ..OrderedReading::new(1) };
        let start = Instant::now();
        assert!(!(0..1000).any(|second| reading.acked(start + Duration::from_secs(second))));
        assert_eq!(reading.prefetch(), 1);
        assert!((0..100).any(|_| reading.acked(start + Duration::from_secs(2000))));
        assert_eq!(reading.prefetch(), WIDE);
    }
}
