//! The Kinesis source: shards shared between workers by leases, read in order, and checkpointed.

mod aggregate;
mod api;
mod buffer;
mod checkpoint;
#[cfg(feature = "cli")]
mod consumer;
mod describe;
mod feed;
mod handover;
mod isolation;
mod leases;
mod letters;
mod open;
mod origin;
mod pace;
mod progress;
mod reading;
mod registration;
mod retention;
mod runs;
mod shard;
mod silences;
mod source;
mod transit;

use std::sync::Arc;
use std::time::SystemTime;

use tokio::sync::Semaphore;
use tokio::time::Instant;

#[cfg(feature = "cli")]
pub(crate) use consumer::{Consumer, Plan, Request, Span, Step, Target, user_records};
pub(crate) use describe::find;
pub(crate) use open::open;

/// What the streams of one worker share.
#[derive(Clone)]
pub(crate) struct Shared {
    /// Bytes for replies that are larger than expected.
    spare: Arc<Semaphore>,
    /// The right to run records that may kill the process.
    turn: Arc<Semaphore>,
}

impl Default for Shared {
    fn default() -> Self {
        Self { spare: Arc::new(Semaphore::new(transit::SPARE_BYTES)), turn: Arc::new(Semaphore::new(1)) }
    }
}

/// AWS's time of day, which stamps the records. It was read once, and moves with tokio's clock.
#[derive(Debug, Clone, Copy)]
struct AwsClock(SystemTime, Instant);

impl AwsClock {
    fn at(self, instant: Instant) -> SystemTime {
        self.0 + (instant - self.1)
    }

    /// A time that had surely passed at `instant`, even if the local clock gains a second in every thousand.
    fn at_least(self, instant: Instant) -> SystemTime {
        self.at(instant) - (instant - self.1) / 1000
    }
}
