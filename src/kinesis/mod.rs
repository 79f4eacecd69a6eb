//! The Kinesis source: shards shared between workers by leases, read in order, and checkpointed.

mod aggregate;
mod api;
mod checkpoint;
#[cfg(feature = "cli")]
mod consumer;
mod describe;
mod feed;
mod leases;
mod letters;
mod open;
mod origin;
mod pace;
mod progress;
mod reading;
mod registration;
mod shard;
mod source;

use std::time::SystemTime;

use tokio::time::Instant;

#[cfg(feature = "cli")]
pub(crate) use consumer::Consumer;
pub(crate) use describe::find;
pub(crate) use open::open;

/// AWS's time of day, which stamps the records. It was read once, and moves with tokio's clock.
#[derive(Debug, Clone, Copy)]
struct AwsClock(SystemTime, Instant);

impl AwsClock {
    fn at(self, instant: Instant) -> SystemTime {
        self.0 + (instant - self.1)
    }
}
