//! Streams of shards: shared between workers by leases, read in order, and checkpointed.

pub(super) mod buffer;
pub(super) mod checkpoint;
pub(super) mod clock;
pub(super) mod decoder;
mod handover;
pub(super) mod initial_position;
pub(super) mod isolation;
pub(super) mod leases;
pub(super) mod retention;
mod runs;
mod shard;
mod silences;
pub(super) mod source;
pub(super) mod stream;
mod throttle;
pub(super) mod tracker;

use std::sync::Arc;

use tokio::sync::Semaphore;

use crate::sources::kinesis::reply_limit;

/// What the streams of one worker share.
#[derive(Clone)]
pub(crate) struct SharedPermits {
    /// Bytes for replies that are larger than expected.
    spare: Arc<Semaphore>,
    /// The right to run records that may kill the process.
    turn: Arc<Semaphore>,
}

impl Default for SharedPermits {
    fn default() -> Self {
        Self { spare: Arc::new(Semaphore::new(reply_limit::SPARE_BYTES)), turn: Arc::new(Semaphore::new(1)) }
    }
}
