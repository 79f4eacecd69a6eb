//! Decides when a shard may be polled again, and for how much.
//!
//! All of a shard's polling consumers share five calls and 2 MiB a second. Throttling means that
//! another is there, so this one halves its part at once, and wins it back slowly. It wins by the
//! second and not by the read, or whoever was ahead would stay ahead.

use std::time::Duration;

use tokio::time::Instant;

const CALLS_A_SECOND: f64 = 5.0;
const BYTES_A_SECOND: f64 = (2 << 20) as f64;
/// Parts of those limits. Leaving a tenth lets a newcomer get a word in.
const LARGEST_SHARE: f64 = 0.9;
const SMALLEST_SHARE: f64 = 0.1;
const GAIN_A_SECOND: f64 = 0.02;
const CAUGHT_UP_GAP: Duration = Duration::from_millis(500);
/// After a page far larger than expected, the wait need not be longer than Kinesis's own.
const LONGEST_GAP: Duration = Duration::from_secs(6);

pub(crate) struct ReadThrottle {
    next_read: Instant,
    share: f64,
    last_read: Instant,
    is_throttled: bool,
}

impl ReadThrottle {
    pub fn new(now: Instant) -> Self {
        Self { next_read: now, share: LARGEST_SHARE, last_read: now, is_throttled: false }
    }

    pub fn next_read(&self) -> Instant {
        self.next_read
    }

    /// A second's worth. More would shut the other consumers out for longer.
    pub fn page_bytes(&self) -> usize {
        (BYTES_A_SECOND * self.share) as usize
    }

    /// Counts from the reply: the call may have reached Kinesis only just before it.
    pub fn read(&mut self, now: Instant, bytes: usize, is_caught_up: bool) {
        let gap =
            Duration::from_secs_f64((bytes as f64 / BYTES_A_SECOND).max(1.0 / CALLS_A_SECOND) / self.share);
        self.next_read =
            now + gap.clamp(if is_caught_up { CAUGHT_UP_GAP } else { Duration::ZERO }, LONGEST_GAP);
        self.share = (self.share + GAIN_A_SECOND * (now - self.last_read).as_secs_f64()).min(LARGEST_SHARE);
        (self.last_read, self.is_throttled) = (now, false);
    }

    pub fn throttled(&mut self, now: Instant, rng: &mut fastrand::Rng) {
        // A consumer that is shut out is not made smaller still.
        let is_repeat = std::mem::replace(&mut self.is_throttled, true);
        if !is_repeat {
            self.share = (self.share / 2.0).max(SMALLEST_SHARE);
        }
        self.next_read = now + Duration::from_secs_f64(1.0 + rng.f64() * if is_repeat { 3.0 } else { 1.0 });
    }

    pub fn wait_until(&mut self, time: Instant) {
        self.next_read = time;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn throttling_halves_the_part_once_and_it_is_won_back_by_the_second() {
        let (now, rng) = (Instant::now(), &mut fastrand::Rng::with_seed(1));
        let mut throttle = ReadThrottle::new(now);
        let percent =
            |throttle: &ReadThrottle| (throttle.page_bytes() as f64 / BYTES_A_SECOND * 100.0).round();
        assert_eq!(percent(&throttle), 90.0);
        for _ in 0..3 {
            throttle.throttled(now, rng);
            assert_eq!(percent(&throttle), 45.0);
        }
        throttle.read(now + Duration::from_secs(10), 0, false);
        assert_eq!(percent(&throttle), 65.0);
    }
}
