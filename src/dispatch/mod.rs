//! What every source shares: batching, order by key, concurrency, timeouts, retries and the breaker.
//!
//! [`Dispatcher`] makes the decisions and does no I/O. [`Calls`] runs the handler calls that it asks for.

mod backlog;
mod breaker;
mod calls;
mod dispatcher;
mod in_flight;
mod invoke;
mod job;
mod lane;
mod layered;
mod limits;
mod longest_success;
mod partitions;
mod policy;
mod rate_limit;
mod routes;
mod skips;
mod slots;
mod successes;
mod tenants;
mod throughput;

use std::sync::Arc;

pub(crate) use calls::Calls;
pub(crate) use dispatcher::{Action, DeadLetterEnd, Dispatcher};
pub(crate) use in_flight::Census;
pub use in_flight::{InFlightRecord, InFlightState};
pub(crate) use invoke::{AnyHandler, any_batch_handler, any_handler};
pub(crate) use layered::with_layers;
pub(crate) use limits::LiveLimits;
pub(crate) use policy::Policy;
pub(crate) use skips::{SkipOrder, SkipProgress};
pub(crate) use slots::SlotShare;

use crate::payload::Binary;
use crate::record::{Failure, FailureKind, Message, Payload, Record, Signals};

/// Something for each record of a call. Most calls have one record, and then this allocates nothing.
pub(crate) type PerRecord<T> = smallvec::SmallVec<[T; 1]>;

/// Ids rise in the order that calls start.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct CallId(u64);

/// One record of a call, before decoding.
#[derive(Clone)]
pub(crate) struct CallRecord {
    pub message: Arc<Message>,
    pub attempt: u32,
    pub reruns: u32,
    pub is_last_attempt: bool,
    pub extensions: http::Extensions,
}

impl CallRecord {
    /// A first attempt.
    pub fn new(message: Arc<Message>) -> Self {
        Self { message, attempt: 1, reruns: 0, is_last_attempt: false, extensions: http::Extensions::new() }
    }

    /// The record for middleware and hooks, which serve handlers of every body type.
    pub fn undecoded(&self, signals: &Signals) -> Record<Binary> {
        self.record(Binary(self.message.body.clone()), signals)
    }

    fn record<T>(&self, body: T, signals: &Signals) -> Record<T> {
        let message = Arc::clone(&self.message);
        let mut record = Record::delivered(body, message, self.attempt, self.reruns, signals.clone());
        record.is_last_attempt = self.is_last_attempt;
        record.extensions = self.extensions.clone();
        record
    }

    /// Its outcome if no handler is to see it.
    fn outcome_unhandled(&self) -> RecordOutcome {
        match &self.message.payload {
            Payload::Ready | Payload::Unwanted | Payload::WindowEnd => RecordOutcome::Skipped,
            Payload::Failed(failure) => RecordOutcome::Failed(Failure::clone(failure)),
            // The call was stopped first, or had no room for the payload.
            Payload::Stored(_) | Payload::Unfiltered => RecordOutcome::Unfinished,
        }
    }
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
    fn failure(&self) -> Option<&Failure> {
        match self {
            Self::Failed(failure) | Self::FailedTogether(failure) => Some(failure),
            Self::Done | Self::Skipped | Self::Unfinished => None,
        }
    }

    fn failure_mut(&mut self) -> Option<&mut Failure> {
        match self {
            Self::Failed(failure) | Self::FailedTogether(failure) => Some(failure),
            Self::Done | Self::Skipped | Self::Unfinished => None,
        }
    }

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
