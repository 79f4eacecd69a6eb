//! Judges whether records have expired, by their age.

use std::time::{Duration, SystemTime};

/// The service's own account of how far behind a reader is may be out by a little.
const LOSS_MARGIN: Duration = Duration::from_secs(60);
/// A checkpoint's runs are not trusted this close to the expiry of the records that they count.
const COUNTING_MARGIN: Duration = Duration::from_secs(10 * 60);

/// How long the stream keeps its records.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Retention(pub Duration);

impl Retention {
    pub fn has_surely_expired(self, arrived_at: SystemTime, time: SystemTime) -> bool {
        age(arrived_at, time) > self.0 + LOSS_MARGIN
    }

    pub fn may_have_expired(self, age: Duration) -> bool {
        age + LOSS_MARGIN >= self.0
    }

    /// Whether the records from this time on are surely all there.
    pub fn can_count_from(self, arrived_at: Option<SystemTime>, time: SystemTime) -> bool {
        arrived_at.is_some_and(|arrived_at| age(arrived_at, time) + COUNTING_MARGIN < self.0)
    }
}

fn age(arrived_at: SystemTime, time: SystemTime) -> Duration {
    time.duration_since(arrived_at).unwrap_or_default()
}
