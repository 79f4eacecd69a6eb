//! Writing a source of your own.
//!
//! Implement [`Consumer`], which receives messages and settles them. The engine adds everything else:
//! deadlines, retries, concurrency, order by key, the memory budget, dead letters, filters and shutdown.
//!
//! ```
//! use std::collections::VecDeque;
//! use std::sync::Mutex;
//!
//! use pollwright::source::{Consumer, Inbox, Message, Settlement, SourceError};
//! use pollwright::{CustomSource, Failure, Record, Text, Worker, async_trait};
//!
//! /// A list in memory, which unlike a real source does not outlast a crash.
//! struct Chores(Mutex<VecDeque<String>>);
//!
//! #[async_trait]
//! impl Consumer for Chores {
//!     type Receipt = String;
//!
//!     async fn receive(&self, inbox: &mut Inbox<String>) -> Result<(), SourceError> {
//!         let mut chores = self.0.lock().unwrap();
//!         while inbox.room() > 0 && let Some(chore) = chores.pop_front() {
//!             inbox.push(Message::from_body(chore.clone()), chore);
//!         }
//!         Ok(())
//!     }
//!
//!     async fn settle(&self, chore: &String, settlement: Settlement) -> Result<(), SourceError> {
//!         if settlement != Settlement::Ack {
//!             self.0.lock().unwrap().push_back(chore.clone());
//!         }
//!         Ok(())
//!     }
//! }
//!
//! # async fn perform(_: Record<Text>) -> Result<(), Failure> { Ok(()) }
//! let chores = Chores(Mutex::new(["sweep".to_owned()].into()));
//! let worker = Worker::new().map(CustomSource::new("chores", chores).concurrency(4), perform);
//! ```
//!
//! | To | See |
//! |---|---|
//! | Use leases, or retry through the source | [`ConsumerCapabilities`] |
//! | Have partitions, hand them on, or settle in batches | [`SourceDriver`] |
//! | Name the source in a settings file, and in the `pollwright` commands | [`ConsumerConfig`], [`Sources`](crate::Sources) |
//! | Shape what filters and Lambda functions see | [`EventLayout`] |
//! | Test it against the six promises | `sim::Conformance`, behind the `sim` feature |

// The rest of this file is what passes between any source and dispatch. A source offers deliveries, and reports
// those that it has lost. Dispatch announces its demand, and decides how each delivery is settled.

#[cfg(feature = "cli")]
pub(crate) mod admin;
mod budget;
mod builder;
mod config;
mod consumer;
mod dead_letter;
mod driver;
pub(crate) mod event;
mod grants;
mod outbox;
#[cfg(feature = "cli")]
mod registry;
mod wakeup;

use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::time::Instant;

pub(crate) use budget::{BudgetShare, MemoryBudget, Transit};
pub use builder::Mapping;
pub(crate) use builder::mapping_builder;
pub(crate) use config::{
    MappingSettings, OpenContext, OpenedSource, PlannedMapping, SourceConfig, SourceType, preflight,
};
pub use consumer::{
    Consumer, ConsumerCapabilities, ConsumerConfig, EventLayout, Inbox, SourceDepth, SourceError,
};
pub(crate) use consumer::{InboxLimits, SourceErrorKind};
pub(crate) use dead_letter::{
    DeadLetterDestination, DeadLetterRoute, DeadRecord, DestinationKind, OnRefusal, SendPolicy,
};
pub use driver::{Driven, EngineLink, Settled, SourceDriver};
pub(crate) use driver::{DriverNews, RoomGrant};
pub use grants::Grants;
pub(crate) use outbox::Outbox;
#[cfg(feature = "cli")]
pub(crate) use registry::Registry;
pub(crate) use wakeup::Wakeup;

pub use crate::config::KeyError;
use crate::config::{DEFAULT_MAX_ATTEMPTS, OnExhausted, SharedSettings};
pub use crate::record::{CustomDetails, Message};
use crate::record::{Error, Outgoing};

/// Names one delivery. Tokens rise in the order that deliveries are offered.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Token(pub u64);

/// A batch never mixes partitions.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Partition(pub u64);

pub(crate) struct Delivery {
    pub token: Token,
    pub message: Arc<Message>,
    pub attempt: u32,
    pub redelivery: Redelivery,
    pub partition: Partition,
    /// From this time on, the record is dead-lettered instead of run.
    pub expires_at: Option<Instant>,
}

/// What a queue's count of receives says about a delivery. A log has the default.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Redelivery {
    /// How many more times the source will deliver the record, before it dead-letters it by itself.
    pub left: Option<u32>,
    pub suspicion: Suspicion,
    /// For a suspect, how many times it has been received as one.
    pub round: u32,
    /// For a suspect, how often it has gone back, if its attempt does not show that.
    pub returns: u32,
}

/// Whether a record may be killing the workers that run it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Suspicion {
    #[default]
    None,
    /// It has outlived its last attempt, so it must not run beside another that has.
    Some,
    /// It is about to be blamed, so it gets the first turn.
    High,
    /// It has come back more often than deploys can explain. It is blamed if it has no company.
    Strong,
    /// It has come back several times more.
    Certain,
}

pub(crate) enum SourceEvent {
    Records(Vec<Delivery>),
    /// Another worker may have these by now. With an ordered delivery go all those behind it.
    Lost(Vec<Token>),
    /// The source is handing these on: start none, but let running calls finish.
    Revoked(Vec<Token>),
    /// Start nothing from this partition until it is resumed. Its records keep their places and attempts.
    #[cfg_attr(not(any(feature = "kinesis", feature = "dynamodb-streams")), expect(dead_code))]
    Suspend(Partition),
    #[cfg_attr(not(any(feature = "kinesis", feature = "dynamodb-streams")), expect(dead_code))]
    Resume(Partition),
    /// This message will not be delivered again. Reported only if the mapping deletes payloads.
    Deleted(Token),
    /// The answer to [`Source::renew`] or [`Source::prepare_call`].
    Renewed(Token),
    /// The queue no longer has this message, as when a Lambda function deletes it.
    Gone(Token),
    /// The answer to [`Source::count_held_elsewhere`].
    HeldElsewhere(usize),
    /// The source cannot go on without an operator.
    Fatal(Error),
}

/// What is to become of a delivery. For anything but `Ack`, it is always right to give the message back.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Settlement {
    /// The message is finished, and must not come again.
    Ack,
    /// It should come again after this delay. Only for a source that
    /// [redelivers](ConsumerCapabilities::redelivers_within).
    Nack(Duration),
    /// It should come again at once, to any worker. The message is not at fault, so a source that
    /// [counts deliveries](Message::with_delivery_count) must not count this one.
    Release,
    /// SQS is told nothing, so the message comes back when its visibility timeout ends. No consumer gets this.
    #[doc(hidden)]
    Leave,
}

/// What the engine wants of a source as a whole.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mode {
    Run,
    /// Until the next `Run`, dispatch starts nothing and has no capacity.
    Pause,
    /// A shutdown has begun, and there will be no more capacity. A later `Run` does not undo this.
    Drain,
    /// The worker is about to end: give back whatever cannot be finished at once.
    Flush,
}

/// What a source must know about its handler.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum HandlerKind {
    Single,
    Batch,
    /// A batch handler that is a Lambda function.
    Function,
}

/// The most records that may wait out a backoff, or wait behind another of their key. Dispatch then asks for no more.
pub(crate) const MAX_HELD_BACK: usize = 20_000;

/// How a source asks what to read.
pub(crate) trait Demand {
    /// For a source that takes records away from other workers, and so must not take too many.
    fn capacity(&self, now: Instant, round_trip: Duration) -> Capacity;

    /// For a source that is sent records unasked, up to a limit that it cannot change for each one.
    #[cfg(any(feature = "activemq", feature = "rabbitmq"))]
    fn prefetch(&self, now: Instant) -> PrefetchDemand;

    /// For a log: whether this partition is short of records that can start.
    fn wants(&self, partition: Partition) -> bool;

    /// For a log: whether this partition has a batch that waits only to fill.
    #[cfg_attr(not(any(feature = "kinesis", feature = "dynamodb-streams")), expect(dead_code))]
    fn is_filling(&self, partition: Partition) -> bool;

    /// For a log: the partition and the start of each running call, in no order.
    #[cfg_attr(not(any(feature = "kinesis", feature = "dynamodb-streams")), expect(dead_code))]
    fn running_calls(&self) -> Vec<(Partition, Instant)>;

    /// Whether this record is in a running call.
    fn is_running(&self, token: Token) -> bool;

    /// For a log: the most calls that may run at once.
    #[cfg_attr(not(any(feature = "kinesis", feature = "dynamodb-streams")), expect(dead_code))]
    fn concurrency(&self) -> usize;
}

/// How much more dispatch can take.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Capacity {
    /// Records wanted now.
    pub records: usize,
    /// Further records that would start within about a second, so that a read may be rounded up.
    pub spare: usize,
    /// The most records of one key that would start soon.
    pub per_key: usize,
    /// Some records wait in dispatch, and would be given back if the worker stopped now.
    pub some_wait: bool,
}

/// How many records dispatch should have, and how many it has.
#[cfg(any(feature = "activemq", feature = "rabbitmq"))]
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct PrefetchDemand {
    /// The records at hand that would keep the handlers busy.
    pub wanted: usize,
    /// Records that are in calls, or could start.
    pub at_hand: usize,
    /// Records that could not start now, even with a free slot.
    pub held_back: usize,
}

/// What dispatch must know about a source.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Capabilities {
    pub retry_limit: RetryLimit,
    /// It can take one record back and deliver it again, and counts its deliveries. Otherwise every retry is
    /// made in place.
    pub can_redeliver: bool,
    /// The longest that a handler may put a record off.
    pub longest_delay: Duration,
    /// Each partition has one batch running at a time.
    pub one_batch_per_partition: bool,
    /// A Lambda function gets receipts, with which it may delete messages or change their visibility. The
    /// source must then answer [`Source::renew`].
    pub has_receipts: bool,
    /// It answers [`Source::count_held_elsewhere`].
    pub counts_held_elsewhere: bool,
    /// A failed record is left to the source, which delivers it again in its own time.
    pub leaves_failures: bool,
    /// How long a record that is left to the source stays away.
    pub visibility_timeout: Duration,
    /// A batch that fails whole is halved. Otherwise its records are retried and dead-lettered together.
    pub bisects: bool,
    /// What a tumbling window's state may take of each batch, up to half.
    pub window_state_bytes: usize,
}

/// What becomes of a record that keeps failing.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum RetryLimit {
    DeadLetterAfter(u32),
    /// It is retried for ever.
    Never,
    /// The source counts deliveries, and moves the record by itself.
    LeftToSource,
}

impl RetryLimit {
    /// The limit where the engine counts attempts. `own_default` is what the source's own settings suggest.
    pub fn new(settings: &SharedSettings, has_destination: bool, own_default: Option<u32>) -> Self {
        if !has_destination || settings.on_exhausted == OnExhausted::Hold {
            return Self::Never;
        }
        Self::DeadLetterAfter(settings.max_attempts.or(own_default).unwrap_or(DEFAULT_MAX_ATTEMPTS))
    }

    /// `None` unless the engine dead-letters.
    pub fn max_attempts(self) -> Option<u32> {
        match self {
            Self::DeadLetterAfter(attempts) => Some(attempts),
            Self::Never | Self::LeftToSource => None,
        }
    }
}

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct SourceStatus {
    /// Nothing more can be read until memory is given back.
    pub starved: bool,
    /// The latest call of some kind failed, and is being retried.
    pub failing: bool,
    /// Deliveries whose settlement has not been carried out yet.
    pub held: usize,
    /// Something is under way that a shutdown must wait for, such as a read that may bring deliveries.
    pub busy: bool,
    /// For a log, the age of its oldest unfinished record.
    pub lag: Option<Duration>,
    /// For a broker that tells, the messages that wait in its queue.
    pub backlog: Option<u64>,
}

/// A source of records. One loop drives it, and none of these methods may block.
pub(crate) trait Source: Send {
    /// The next thing that dispatch needs to hear.
    fn next_event(&mut self, now: Instant) -> Option<SourceEvent>;

    /// Each delivery is settled once, with one exception: an `Ack` follows a `Nack` or a `Release` if the
    /// record's dead letter is accepted after all. A source that has let go of the record ignores it.
    fn settle(&mut self, now: Instant, token: Token, settlement: Settlement);

    /// Dispatch is done with this record. The source keeps it, and counts its memory, until it is settled.
    fn hold_for_dead_letter(&mut self, token: Token);

    /// The record as it was delivered, with the reason for its failure. `None` if it is no longer held.
    fn encode_dead_letter(&self, record: &DeadRecord, destination: DestinationKind) -> Option<Outgoing>;

    /// Whether another worker is waiting for this record, so that its dead letter is not worth a retry.
    fn is_handing_over(&self, _token: Token) -> bool {
        false
    }

    /// Whether that may be so of any record. It saves asking about each.
    fn is_handing_over_any(&self) -> bool {
        false
    }

    /// Whether the source cannot deliver more until waiting records are settled, so their batch should not wait.
    fn waits_for_batch(&self, _now: Instant) -> bool {
        false
    }

    /// The partitions that have used up their own share of memory, so that their batches can grow no more.
    fn full_partitions(&self) -> &[Partition] {
        &[]
    }

    /// The record has failed, and waits in dispatch for this attempt.
    fn will_retry(&mut self, _token: Token, _attempt: u32, _not_before: Instant) {}

    /// The record waits in dispatch through no fault of its own, perhaps for long.
    fn park(&mut self, _now: Instant, _token: Token) {}

    /// A parked record is about to run, and should come back promptly if that kills the worker.
    fn unpark(&mut self, _now: Instant, _token: Token) {}

    /// Extends a message now, which shows whether it still exists. Asked only with
    /// [`Capabilities::has_receipts`].
    fn renew(&mut self, _now: Instant, _token: Token) {}

    /// A function is about to get this message, and may change its visibility. A source with
    /// [`Capabilities::leaves_failures`] must answer.
    fn prepare_call(&mut self, _now: Instant, _token: Token) {}

    /// Asks how many records other workers hold. Asked only with [`Capabilities::counts_held_elsewhere`].
    fn count_held_elsewhere(&mut self) {}

    /// Starts whatever calls are due, reading no more than dispatch has demand for.
    fn work(&mut self, now: Instant, demand: &dyn Demand);

    fn set_mode(&mut self, now: Instant, mode: Mode);

    /// Drives the calls under way. Ready when something has changed.
    fn poll_progress(&mut self, cx: &mut Context<'_>) -> Poll<()>;

    /// When there will be work to do even if nothing happens.
    fn wake_at(&self) -> Option<Instant>;

    fn status(&self) -> SourceStatus;

    /// For a log: this worker's name in the lease table, and the number of shards that it holds.
    fn lease_holder(&self) -> Option<(Arc<str>, usize)> {
        None
    }
}

/// The earliest of some optional times.
pub(crate) fn earliest<const N: usize>(times: [Option<Instant>; N]) -> Option<Instant> {
    times.into_iter().flatten().min()
}
