//! The clock that arrival times are compared with.

use std::time::SystemTime;

use tokio::time::Instant;

/// AWS's time of day, which stamps the records. It was read once, and moves with tokio's clock.
#[derive(Debug, Clone, Copy)]
pub(crate) struct AwsClock(pub SystemTime, pub Instant);

impl AwsClock {
    pub fn at(self, instant: Instant) -> SystemTime {
        self.0 + (instant - self.1)
    }

    /// A time that had surely passed at `instant`, even if the local clock gains a second in every thousand.
    pub fn at_least(self, instant: Instant) -> SystemTime {
        self.at(instant) - (instant - self.1) / 1000
    }
}
