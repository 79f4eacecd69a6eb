//! A mapping's numbers. They are plain atomics, so counting is nearly free, and nothing is global.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;

#[cfg(feature = "metrics")]
use super::facade::Facade;
use super::histogram::Histogram;

/// Declares an enum of figures, each with its name for Prometheus and for CloudWatch.
macro_rules! figures {
    ($kind:ident { $($variant:ident: $prometheus:literal),* $(,)? }) => {
        #[derive(Debug, Clone, Copy)]
        pub(crate) enum $kind { $($variant),* }

        impl $kind {
            pub const ALL: &[(Self, &str, &str)] = &[$((Self::$variant, $prometheus, stringify!($variant))),*];
        }
    };
}

figures!(Count {
    Polled: "pollwright_polled_total",
    FilteredOut: "pollwright_filtered_out_total",
    Invoked: "pollwright_invoked_total",
    FailedInvoke: "pollwright_failed_invoke_total",
    Handled: "pollwright_handled_total",
    Deleted: "pollwright_deleted_total",
    DeadLettered: "pollwright_dead_lettered_total",
    DataLosses: "pollwright_data_losses_total",
    Extensions: "pollwright_extensions_total",
    Throttles: "pollwright_throttles_total",
    BilledCalls: "pollwright_billed_calls_total",
});

figures!(Timing { HandlerTime: "pollwright_handler_seconds", MessageAge: "pollwright_message_age_seconds" });

#[derive(Debug)]
pub(crate) struct Metrics {
    counts: [AtomicU64; Count::ALL.len()],
    timings: [Timer; Timing::ALL.len()],
    /// How long the source keeps a record, in seconds, or 0 if that is not known.
    retention: AtomicU64,
    #[cfg(feature = "metrics")]
    pub(super) facade: Facade,
}

/// A reading of a timer. Two of them give the mean for the time between.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct TimingTotals {
    pub count: u64,
    micros: u64,
}

impl TimingTotals {
    /// In seconds, if anything was timed.
    pub fn mean_since(self, earlier: Self) -> Option<f64> {
        let count = self.count - earlier.count;
        (count > 0).then(|| self.micros.wrapping_sub(earlier.micros) as f64 / count as f64 / 1e6)
    }
}

#[derive(Debug, Default)]
struct Timer {
    count: AtomicU64,
    /// In microseconds, as are the others. It wraps around.
    sum: AtomicU64,
    /// The count and the sum, when they were last taken.
    taken: Mutex<TimingTotals>,
    /// Since it was last taken.
    max: AtomicU64,
    /// The same maximum, never reset.
    longest: AtomicU64,
    /// Kept only where it can be scraped.
    histogram: OnceLock<Histogram>,
}

impl Metrics {
    pub(super) fn new(#[cfg_attr(not(feature = "metrics"), expect(unused_variables))] mapping: &str) -> Self {
        Self {
            counts: Default::default(),
            timings: Default::default(),
            retention: AtomicU64::new(0),
            #[cfg(feature = "metrics")]
            facade: Facade::new(mapping),
        }
    }

    pub fn add(&self, count: Count, amount: usize) {
        #[cfg(feature = "metrics")]
        self.facade.add(count, amount);
        self.counts[count as usize].fetch_add(amount as u64, Relaxed);
    }

    pub fn get(&self, count: Count) -> u64 {
        self.counts[count as usize].load(Relaxed)
    }

    pub fn time(&self, timing: Timing, times: impl IntoIterator<Item = Duration>) {
        let timer = &self.timings[timing as usize];
        let mut count = 0;
        let mut sum = 0_u64;
        let mut max = 0;
        for time in times {
            let micros = time.as_micros() as u64;
            count += 1;
            sum = sum.wrapping_add(micros);
            max = max.max(micros);
            if let Some(histogram) = timer.histogram.get() {
                histogram.record(time);
            }
            #[cfg(feature = "metrics")]
            self.facade.time(timing, time);
        }
        timer.count.fetch_add(count, Relaxed);
        timer.sum.fetch_add(sum, Relaxed);
        if timer.max.fetch_max(max, Relaxed) < max {
            timer.longest.fetch_max(max, Relaxed);
        }
    }

    pub fn totals(&self, timing: Timing) -> TimingTotals {
        let timer = &self.timings[timing as usize];
        TimingTotals { count: timer.count.load(Relaxed), micros: timer.sum.load(Relaxed) }
    }

    /// The longest that any handler call has taken.
    pub fn longest_call(&self) -> Duration {
        Duration::from_micros(self.timings[Timing::HandlerTime as usize].longest.load(Relaxed))
    }

    pub fn set_retention(&self, retention: Duration) {
        self.retention.store(retention.as_secs(), Relaxed);
    }

    /// An age in seconds, as a percentage of the source's retention.
    pub(super) fn retention_used(&self, age: f64) -> Option<f64> {
        let retention = self.retention.load(Relaxed);
        (retention > 0).then(|| 100.0 * age / retention as f64)
    }

    pub(super) fn keep_histograms(&self) {
        for timer in &self.timings {
            timer.histogram.get_or_init(Histogram::default);
        }
    }

    pub(super) fn histogram(&self, timing: Timing) -> Option<&Histogram> {
        self.timings[timing as usize].histogram.get()
    }

    /// The mean and the maximum in seconds since the last take, if anything was timed.
    pub(super) fn take(&self, timing: Timing) -> Option<(f64, f64)> {
        let timer = &self.timings[timing as usize];
        let totals = self.totals(timing);
        let earlier = std::mem::replace(&mut *timer.taken.lock(), totals);
        let max = timer.max.swap(0, Relaxed) as f64 / 1e6;
        totals.mean_since(earlier).map(|mean| (mean, max))
    }
}
