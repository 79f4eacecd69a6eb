//! Streams of shards: shared between workers by leases, read in order, and checkpointed.
//!
//! Nothing here knows a service. Each is reached through [`stream::ShardedStream`].

#[cfg(feature = "cli")]
pub(super) mod admin;
mod buffer;
pub(super) mod checkpoint;
pub(super) mod config;
#[cfg(feature = "cli")]
mod consumer;
mod decoder;
mod handover;
mod initial_position;
mod isolation;
pub(super) mod leases;
mod letters;
pub(super) mod open;
pub(super) mod reply_limit;
mod retention;
mod runs;
mod shard;
mod silences;
mod source;
mod starting_position;
pub(super) mod stream;
mod stream_windows;
mod throttle;
mod token_map;
mod tracker;
mod window_scope;
mod windows;

use std::sync::Arc;

use tokio::sync::Semaphore;

pub use starting_position::StartingPosition;
pub use window_scope::WindowScope;

/// Enough for one reply of the largest size that any service sends.
pub(super) const SPARE_BYTES: usize = 14 << 20;

/// What the streams of one worker share.
#[derive(Clone)]
pub(crate) struct SharedPermits {
    /// Bytes for replies that are larger than expected.
    spare_bytes: Arc<Semaphore>,
    /// The right to run records that may kill the process.
    isolation_turn: Arc<Semaphore>,
}

impl Default for SharedPermits {
    fn default() -> Self {
        Self {
            spare_bytes: Arc::new(Semaphore::new(SPARE_BYTES)),
            isolation_turn: Arc::new(Semaphore::new(1)),
        }
    }
}
