//! A worker's settings. Code and the settings file fill the same types, and `check` judges both.

pub(crate) mod address;
mod builders;
mod check;
#[cfg(feature = "cli")]
mod deployment;
mod environment;
mod file;
mod function;
mod location;
mod value;

use std::time::{Duration, SystemTime};

pub use builders::{Mapping, Queue, Stream};
pub(crate) use check::check;
pub(crate) use file::read_file;
#[cfg(all(feature = "cli", unix))]
pub(crate) use function::Private;
pub(crate) use function::{FunctionAddress, FunctionSettings};
pub(crate) use location::{Location, nearest};
#[cfg(feature = "cli")]
pub(crate) use value::{parse_duration, parse_position};

pub(crate) const DEFAULT_CONCURRENCY: usize = 10;
pub(crate) const DEFAULT_MAX_ATTEMPTS: u32 = 5;
pub(crate) const DEFAULT_HANDLER_TIMEOUT: Duration = Duration::from_secs(15 * 60);

#[derive(Debug, Clone)]
pub(crate) struct WorkerSettings {
    pub shutdown_grace: Duration,
    pub max_buffer: usize,
    pub listen: Option<std::net::SocketAddr>,
    pub scale_in_protection: bool,
    /// Empty for none.
    pub emf_namespace: String,
    pub origin: Location,
}

impl Default for WorkerSettings {
    fn default() -> Self {
        Self {
            shutdown_grace: Duration::from_secs(25),
            max_buffer: 128 << 20,
            listen: None,
            scale_in_protection: false,
            emf_namespace: String::new(),
            origin: Location::default(),
        }
    }
}

/// The settings of one mapping. `None` leaves the choice to the handler or the source.
#[derive(Debug, Clone)]
pub(crate) struct MappingSettings {
    pub name: Option<String>,
    pub enabled: bool,
    pub function: FunctionSettings,
    /// The source's name, URL or ARN.
    pub address: String,
    pub source: SourceSettings,
    pub concurrency: Option<usize>,
    pub batch_size: Option<usize>,
    pub batching_window: Duration,
    pub batch_bytes: usize,
    pub handler_timeout: Duration,
    pub backoff: Backoff,
    pub dead_letter: Option<String>,
    pub max_attempts: Option<u32>,
    pub on_exhausted: OnExhausted,
    pub rate_limit: Option<f64>,
    pub breaker: bool,
    pub filters: Vec<String>,
    pub unwrap: bool,
    pub payload_bucket: Option<String>,
    pub origin: Location,
}

#[derive(Debug, Clone)]
pub(crate) enum SourceSettings {
    Queue(QueueSettings),
    Stream(StreamSettings),
}

#[derive(Debug, Clone, Default)]
pub(crate) struct QueueSettings {
    pub visibility_timeout: Option<Duration>,
    /// A failed message is left alone until its visibility timeout ends, in place of `backoff`.
    pub retry_after_visibility_timeout: bool,
    pub native_redrive: bool,
    pub batch_group_deletes: bool,
    pub delete_payloads: bool,
}

#[derive(Debug, Clone)]
pub(crate) struct StreamSettings {
    pub consumer: Option<String>,
    pub starting_position: Option<StartingPosition>,
    pub lease_table: String,
    pub parallelism: u32,
    pub fan_out: bool,
    pub bisect: bool,
    pub max_record_age: Option<Duration>,
    pub tumbling_window: Option<Duration>,
}

impl Default for StreamSettings {
    fn default() -> Self {
        let lease_table = "pollwright-leases".into();
        Self {
            consumer: None,
            starting_position: None,
            lease_table,
            parallelism: 1,
            fan_out: false,
            bisect: true,
            max_record_age: None,
            tumbling_window: None,
        }
    }
}

impl MappingSettings {
    pub fn new(address: String, source: SourceSettings) -> Self {
        // A failure holds up its key, so a stream tries again sooner.
        let (initial, max) = match source {
            SourceSettings::Queue(_) => (10, 15 * 60),
            SourceSettings::Stream(_) => (1, 60),
        };
        Self {
            name: None,
            enabled: true,
            function: FunctionSettings::default(),
            address,
            source,
            concurrency: None,
            batch_size: None,
            batching_window: Duration::ZERO,
            batch_bytes: 6 << 20,
            handler_timeout: DEFAULT_HANDLER_TIMEOUT,
            backoff: Backoff { initial: Duration::from_secs(initial), max: Duration::from_secs(max) },
            dead_letter: None,
            max_attempts: None,
            on_exhausted: OnExhausted::DeadLetter,
            rate_limit: None,
            breaker: true,
            filters: Vec::new(),
            unwrap: true,
            payload_bucket: None,
            origin: Location::default(),
        }
    }

    pub fn batch_size(&self) -> usize {
        self.batch_size.unwrap_or(match self.source {
            SourceSettings::Queue(_) => 10,
            SourceSettings::Stream(_) => 100,
        })
    }

    /// Whether `pollwright run` starts its handler, as a process.
    pub fn has_command(&self) -> bool {
        !self.function.command.is_empty()
    }

    /// The label in logs: the given name, or else the last part of the source's name, URL or ARN.
    pub fn name(&self) -> &str {
        let source = self.address.trim_end_matches('/');
        self.name.as_deref().unwrap_or_else(|| source.rsplit(['/', ':']).next().unwrap_or(source))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Backoff {
    pub initial: Duration,
    pub max: Duration,
}

/// What becomes of a FIFO message or a stream record that is rejected, or has used its last attempt.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub enum OnExhausted {
    /// It goes to the dead-letter destination, and its key moves on.
    #[default]
    DeadLetter,
    /// It is retried for ever, and its key waits.
    Hold,
}

/// Where a stream's consumer begins. It counts once, and is then stored with the leases.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum StartingPosition {
    /// At the oldest record.
    TrimHorizon,
    /// At the moment when the consumer first starts.
    Latest,
    /// At the first record that arrived at or after this time.
    At(SystemTime),
    /// At the checkpoints that a stopped KCL application left in this DynamoDB table.
    Kcl(String),
}
