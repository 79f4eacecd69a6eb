//! A histogram of durations, with fixed buckets.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

/// The upper bound of each bucket but the last, in seconds.
const BOUNDS: [f64; 12] = [0.001, 0.005, 0.025, 0.1, 0.5, 1.0, 5.0, 30.0, 120.0, 900.0, 3600.0, 43_200.0];

#[derive(Debug, Default)]
pub(super) struct Histogram {
    buckets: [AtomicU64; BOUNDS.len() + 1],
    /// The bits of an `f64`. The ages of a long backlog would overflow a count of microseconds.
    sum: AtomicU64,
}

impl Histogram {
    pub fn record(&self, time: Duration) {
        let seconds = time.as_secs_f64();
        self.buckets[BOUNDS.partition_point(|&bound| bound < seconds)].fetch_add(1, Relaxed);
        let add = |bits| Some((f64::from_bits(bits) + seconds).to_bits());
        let _ = self.sum.fetch_update(Relaxed, Relaxed, add);
    }

    /// Each bound, with how many times were at or below it. The last bound is infinite.
    pub fn cumulative_counts(&self) -> impl Iterator<Item = (f64, u64)> {
        let counts = self.buckets.iter().scan(0, |total, bucket| {
            *total += bucket.load(Relaxed);
            Some(*total)
        });
        BOUNDS.into_iter().chain([f64::INFINITY]).zip(counts)
    }

    /// In seconds.
    pub fn sum(&self) -> f64 {
        f64::from_bits(self.sum.load(Relaxed))
    }
}
