//! What every source shares: batching, order by key, concurrency, timeouts, retries and the breaker.
//!
//! [`Dispatcher`] makes the decisions and does no I/O. [`Calls`] runs the handler calls that it asks for.

mod backlog;
mod breaker;
mod calls;
mod dispatcher;
mod invoke;
mod job;
mod partitions;
mod policy;
mod rate_limit;
mod successes;
mod throughput;

use std::sync::Arc;

pub(crate) use calls::Calls;
pub(crate) use dispatcher::{Action, Dispatcher};
pub(crate) use invoke::{AnyHandler, any_batch_handler, any_handler};
pub(crate) use policy::Policy;

use crate::record::{Failure, FailureKind, Message};

/// Something for each record of a call. Most calls have one record, and then this allocates nothing.
pub(crate) type PerRecord<T> = smallvec::SmallVec<[T; 1]>;

/// Ids rise in the order that calls start.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct CallId(u64);

/// One record of a call, before decoding.
pub(crate) struct CallRecord {
    pub message: Arc<Message>,
    pub attempt: u32,
    pub reruns: u32,
}

impl AsRef<Arc<Message>> for CallRecord {
    fn as_ref(&self) -> &Arc<Message> {
        &self.message
    }
}

impl AsMut<Arc<Message>> for CallRecord {
    fn as_mut(&mut self) -> &mut Arc<Message> {
        &mut self.message
    }
}

/// What a call says about one of its records.
#[derive(Debug, Clone)]
pub(crate) enum RecordOutcome {
    Done,
    /// It is a probe, or it was fetched and matches no filter. The handler never saw it.
    Skipped,
    Failed(Failure),
    /// The call failed as a whole, and any of its records may be the cause.
    FailedTogether(Failure),
    /// The record had to wait behind another, or the engine stopped the call.
    Unfinished,
}

impl RecordOutcome {
    /// Whether the handler is known to have worked on the record.
    fn has_run(&self) -> bool {
        match self {
            Self::Done => true,
            Self::Failed(failure) | Self::FailedTogether(failure) => {
                failure.kind() != FailureKind::Unavailable
            }
            Self::Skipped | Self::Unfinished => false,
        }
    }
}
