//! Decides when a shard may be polled again, and for how much.
//!
//! All of a shard's polling consumers share its quotas. Throttling means that another is there, so this
//! one halves its share at once. The share recovers with time, not with each read, so that a faster
//! consumer gains no advantage.

use std::time::Duration;

use tokio::time::Instant;

use super::stream::ReadLimits;

/// Shares of the quotas. A tenth is left free, so that a new consumer's first read succeeds.
const LARGEST_SHARE: f64 = 0.9;
const SMALLEST_SHARE: f64 = 0.1;
const GAIN_A_SECOND: f64 = 0.02;
pub(super) const DEFAULT_POLL_INTERVAL: Duration = Duration::from_millis(500);

pub(super) struct ReadThrottle {
    limits: ReadLimits,
    /// The least time between reads that have caught up.
    poll_interval: Duration,
    next_read: Instant,
    share: f64,
    last_read: Instant,
    is_throttled: bool,
}

impl ReadThrottle {
    pub fn new(now: Instant, limits: ReadLimits, poll_interval: Duration) -> Self {
        Self {
            limits,
            poll_interval,
            next_read: now,
            share: LARGEST_SHARE,
            last_read: now,
            is_throttled: false,
        }
    }

    pub fn next_read(&self) -> Instant {
        self.next_read
    }

    /// A second's worth. More would shut the other consumers out for longer.
    pub fn page_bytes(&self) -> usize {
        (self.limits.bytes_a_second * self.share) as usize
    }

    /// Counts from the reply: the call may have reached the service only just before it.
    pub fn read(&mut self, now: Instant, bytes: usize, is_caught_up: bool) {
        let seconds_of_quota =
            (bytes as f64 / self.limits.bytes_a_second).max(1.0 / self.limits.calls_a_second);
        let gap = Duration::from_secs_f64(seconds_of_quota / self.share);
        let is_free = self.limits.is_backlog_unpaced && bytes > 0 && self.share >= LARGEST_SHARE;
        let gap = if is_free { Duration::ZERO } else { gap };
        let shortest_gap = if is_caught_up { self.poll_interval } else { Duration::ZERO };
        self.next_read = now + gap.min(self.limits.longest_gap).max(shortest_gap);
        let gain = GAIN_A_SECOND * (now - self.last_read).as_secs_f64();
        self.share = (self.share + gain).min(LARGEST_SHARE);
        self.last_read = now;
        self.is_throttled = false;
    }

    pub fn throttled(&mut self, now: Instant, rng: &mut fastrand::Rng) {
        // A consumer that is shut out is not made smaller still.
        let is_repeat = std::mem::replace(&mut self.is_throttled, true);
        if !is_repeat {
            self.share = (self.share / 2.0).max(SMALLEST_SHARE);
        }
        let jitter = rng.f64() * if is_repeat { 3.0 } else { 1.0 };
        self.next_read = now + Duration::from_secs_f64(1.0 + jitter);
    }

    pub fn wait_until(&mut self, time: Instant) {
        self.next_read = time;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIMITS: ReadLimits = ReadLimits {
        calls_a_second: 10.0,
        bytes_a_second: 900_000.0,
        is_backlog_unpaced: false,
        longest_gap: Duration::from_secs(3),
        page_records: 1000,
        record_bytes: 1000,
    };

    #[test]
    fn throttling_halves_the_share_once_and_it_recovers_with_time() {
        let now = Instant::now();
        let rng = &mut fastrand::Rng::with_seed(1);
        let mut throttle = ReadThrottle::new(now, LIMITS, DEFAULT_POLL_INTERVAL);
        let percent =
            |throttle: &ReadThrottle| (throttle.page_bytes() as f64 / LIMITS.bytes_a_second * 100.0).round();
        assert_eq!(percent(&throttle), 90.0);
        for _ in 0..3 {
            throttle.throttled(now, rng);
            assert_eq!(percent(&throttle), 45.0);
        }
        throttle.read(now + Duration::from_secs(10), 0, false);
        assert_eq!(percent(&throttle), 65.0);
    }

    #[test]
    fn the_gap_between_reads_follows_the_services_limits() {
        let now = Instant::now();
        for (bytes, is_caught_up, gap_ms) in
            [(0, false, 111), (0, true, 500), (900_000, true, 1111), (9 << 20, false, 3000)]
        {
            let mut throttle = ReadThrottle::new(now, LIMITS, DEFAULT_POLL_INTERVAL);
            throttle.read(now, bytes, is_caught_up);
            assert_eq!((throttle.next_read() - now).as_millis(), gap_ms, "{bytes} bytes");
        }
    }
}
