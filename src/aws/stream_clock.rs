//! The clock that arrival times are compared with.

use std::time::SystemTime;

use tokio::time::Instant;

/// AWS's time of day, which stamps the records. It was read once, and moves with tokio's clock.
#[derive(Debug, Clone, Copy)]
pub(crate) struct AwsClock {
    /// The time of day when it was read.
    pub time: SystemTime,
    pub read_at: Instant,
}

impl AwsClock {
    pub fn at(self, instant: Instant) -> SystemTime {
        self.time + (instant - self.read_at)
    }

    /// A time that had surely passed at `instant`, even if the local clock gains a second in every thousand.
    pub fn at_least(self, instant: Instant) -> SystemTime {
        self.at(instant) - (instant - self.read_at) / 1000
    }
}
