//! Estimates how fast the handlers take records, which decides how many to fetch ahead.

use std::time::Duration;

use tokio::time::Instant;

/// How far back the count of finished records reaches, in seconds.
const MEMORY: f64 = 0.5;
/// Ten calls of this length take long enough for a deploy to come between them.
const SLOW: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(super) struct ThroughputEstimate {
    /// Finished records, each fading with its age.
    recent: f64,
    counted_at: Option<Instant>,
    /// The same, for records that the filters took before dispatch saw them.
    filtered: f64,
    call_seconds: Option<f64>,
    record_bytes: f64,
    /// The starts of the running calls whose FIFO group has been given back before.
    redelivered: Vec<Instant>,
    /// When such a call last ended after a long time.
    slow_redelivery_ended: Option<Instant>,
}

impl ThroughputEstimate {
    pub fn offered(&mut self, bytes: usize) {
        self.record_bytes += (bytes as f64 - self.record_bytes) / 4.0;
    }

    pub fn returned(&mut self, now: Instant, records: usize, took: Duration) {
        self.count(now, records, 0);
        let took = took.as_secs_f64();
        self.call_seconds = Some(self.call_seconds.map_or(took, |mean| mean + (took - mean) / 8.0));
    }

    pub fn redelivered_started(&mut self, now: Instant) {
        self.redelivered.push(now);
    }

    pub fn redelivered_returned(&mut self, now: Instant, started_at: Instant) {
        if let Some(place) = self.redelivered.iter().position(|&start| start == started_at) {
            self.redelivered.remove(place);
        }
        if now - started_at >= SLOW {
            self.slow_redelivery_ended = Some(now);
        }
    }

    /// How many calls of a key, one after another, would start within `period`. One, until a call has been timed.
    pub fn calls_within(&self, now: Instant, period: Duration) -> usize {
        // The mean hides a slow group among quick ones. If that group has lost a receive, it must lose no more.
        let is_running = self.redelivered.first().is_some_and(|&start| now - start >= SLOW);
        if is_running || self.slow_redelivery_ended.is_some_and(|end| now - end < period) {
            return 1;
        }
        let later = self.call_seconds.map_or(0.0, |seconds| period.as_secs_f64() / seconds);
        (later as usize).saturating_add(1)
    }

    /// About how many recent records fill these bytes, rounded up.
    pub fn records_in(&self, bytes: usize) -> usize {
        (bytes as f64 / self.record_bytes.max(1.0)).ceil() as usize
    }

    /// Records a second, with `capacity` of them in calls at once. The count alone would read a few
    /// slow calls that end together as a high rate; the call time alone would not notice a stall.
    pub fn rate(&self, now: Instant, capacity: usize) -> f64 {
        let most = self.call_seconds.map_or(0.0, |seconds| capacity as f64 / seconds);
        let fade = self.fade(now) / MEMORY;
        most.min(self.recent * fade) + self.filtered * fade
    }

    pub fn count(&mut self, now: Instant, finished: usize, filtered: usize) {
        let fade = self.fade(now);
        self.recent = self.recent * fade + finished as f64;
        self.filtered = self.filtered * fade + filtered as f64;
        self.counted_at = Some(now);
    }

    fn fade(&self, now: Instant) -> f64 {
        self.counted_at.map_or(0.0, |then| (-(now - then).as_secs_f64() / MEMORY).exp())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rate_follows_what_is_finished_and_filtered_and_fades_in_a_stall() {
        let mut throughput = ThroughputEstimate::default();
        let mut now = Instant::now();
        let step = Duration::from_millis(10);
        for _ in 0..500 {
            now += step;
            throughput.returned(now, 1, Duration::from_millis(100));
            throughput.count(now, 0, 3);
        }
        let rate = |after, capacity| {
            (throughput.rate(now + Duration::from_secs(after), capacity) / 10.0).round() * 10.0
        };
        assert_eq!([rate(0, 1000), rate(0, 5), rate(1, 1000), rate(5, 1000)], [400.0, 350.0, 50.0, 0.0]);
    }

    #[test]
    fn bytes_are_counted_in_records_of_the_recent_size() {
        let mut throughput = ThroughputEstimate::default();
        (0..100).for_each(|_| throughput.offered(1000));
        assert_eq!(throughput.records_in(4500), 5);
    }
}
