//! What happened in a run, as seen from outside the engine: in the handlers, on the wire and in health.

use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use pollwright::MappingState;
use pollwright::sim::Operation;
use tokio::time::Instant;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::time::FormatTime;

use crate::scenario::Outcome;
use crate::weather::Mishap;

#[derive(Debug, Clone, PartialEq)]
pub struct Entry {
    pub at: Duration,
    pub fact: Fact,
}

/// Records and workers are numbered as in the scenario. A call or a request has the number of its first entry.
#[derive(Debug, Clone, PartialEq)]
pub enum Fact {
    Put {
        record: usize,
        place: Option<Place>,
    },
    Resharded {
        parents: Vec<usize>,
        children: Vec<usize>,
    },
    /// Every handler call fails from now on.
    Outage {
        until: Duration,
    },
    Worker {
        worker: usize,
        turn: Turn,
    },
    Health {
        worker: usize,
        is_live: bool,
        state: MappingState,
        held: usize,
    },

    CallBegan {
        worker: usize,
        records: Vec<usize>,
    },
    /// The call, which has no records, is to close a window of this shard.
    Closing {
        call: usize,
        shard: usize,
    },
    /// It has stored the window's result, which these records make up.
    WindowClosed {
        call: usize,
        records: Vec<usize>,
    },
    RunBegan {
        call: usize,
        record: usize,
        attempt: u32,
    },
    RunEnded {
        call: usize,
        record: usize,
        outcome: Outcome,
    },
    /// `succeeded` is what the engine was told. It is `None` if the engine dropped the call.
    CallEnded {
        call: usize,
        succeeded: Option<Vec<usize>>,
    },

    Sent {
        worker: usize,
        operation: Operation,
        mishap: Option<Mishap>,
    },
    /// It went wrong on its way: it passed a quota, or its connection died.
    Spoiled {
        request: usize,
        mishap: Mishap,
    },
    /// The worker has its reply, or waits no longer.
    Closed {
        request: usize,
    },
    Received {
        worker: usize,
        request: usize,
        record: usize,
    },
    /// SQS has a second copy of this message, or of every one in flight.
    Duplicated {
        record: Option<usize>,
    },
    Deleted {
        record: usize,
    },
    /// By a worker, or else by the queue's redrive policy.
    DeadLettered {
        record: usize,
        by: Option<usize>,
        is_intact: bool,
    },
    /// The row of a shard's lease, as it was stored.
    Checkpointed {
        worker: usize,
        shard: usize,
        /// Without its times of day, which differ from one replay to the next.
        checkpoint: String,
        /// Its `quiet_until_ms`, as a time of the run.
        quiet_until: Option<Duration>,
        finished: bool,
        is_owned: bool,
    },

    /// No fault follows.
    Calm,
    Drained,
    /// The workers have had time to come to rest, and are about to be stopped.
    Rested,
}

/// Where a record is in a stream.
#[derive(Debug, Clone, PartialEq)]
pub struct Place {
    pub shard: usize,
    pub sequence: String,
    /// Inside a KPL aggregate, unless it is the last there.
    pub part: Option<u32>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Turn {
    Started,
    NeverStarted(String),
    Paused,
    Resumed,
    Frozen,
    Thawed,
    /// Its open connections go silent for good. New ones work.
    Silenced,
    Killed,
    Signalled,
    Exited(Result<(), String>),
}

impl Fact {
    /// The totals of these show that the runs had what they were meant to have.
    pub fn tallied_as(&self) -> Option<&'static str> {
        Some(match self {
            Self::Put { .. } => "records",
            Self::RunBegan { .. } => "handler runs",
            Self::DeadLettered { .. } => "dead letters",
            Self::Duplicated { .. } => "duplicates",
            Self::Spoiled { mishap: Mishap::Service(_), .. } => "calls past a quota",
            Self::Worker { turn: Turn::Silenced, .. } => "losses of every connection",
            Self::Outage { .. } => "outages of the handlers",
            Self::WindowClosed { .. } => "windows closed",
            Self::RunEnded { outcome: Outcome::Crash, .. } => "workers killed by a record",
            Self::Sent { operation: Operation::GetObject, .. } => "payloads fetched",
            Self::Resharded { .. } => "splits and merges",
            Self::Sent { mishap: None, .. } => "sound calls to AWS",
            Self::Sent { .. } => "faulty calls to AWS",
            Self::Worker { turn: Turn::Killed, .. } => "workers killed",
            Self::Worker { turn: Turn::Frozen, .. } => "workers frozen",
            Self::Worker { turn: Turn::Signalled, .. } => "workers shut down",
            _ => return None,
        })
    }
}

thread_local! {
    /// A run has its thread to itself.
    static BEGAN: Cell<Instant> = Cell::new(Instant::now());
}

/// The time since the run began, which also stamps a replay's logs.
pub struct Clock;

impl Clock {
    pub fn now() -> Duration {
        BEGAN.get().elapsed()
    }
}

impl FormatTime for Clock {
    fn format_time(&self, writer: &mut Writer<'_>) -> std::fmt::Result {
        write!(writer, "{:9.3}", Self::now().as_secs_f64())
    }
}

#[derive(Debug, Clone)]
pub struct History(Arc<Mutex<Vec<Entry>>>);

impl History {
    pub fn begin() -> Self {
        BEGAN.set(Instant::now());
        Self(Arc::default())
    }

    /// Returns the entry's number.
    pub fn note(&self, fact: Fact) -> usize {
        let mut entries = self.0.lock();
        entries.push(Entry { at: Clock::now(), fact });
        entries.len() - 1
    }

    pub fn time_of_last(&self, wanted: impl Fn(&Fact) -> bool) -> Duration {
        self.0.lock().iter().rfind(|entry| wanted(&entry.fact)).map_or(Duration::ZERO, |entry| entry.at)
    }

    pub fn take(&self) -> Vec<Entry> {
        std::mem::take(&mut self.0.lock())
    }
}
