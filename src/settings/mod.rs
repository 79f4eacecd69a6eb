//! A worker's settings. Code and the settings file fill the same types, and `check` judges both.

mod check;
mod environment;
mod file;
mod mistake;
mod queue;
mod value;

use std::time::Duration;

pub(crate) use check::check;
pub(crate) use file::read_file;
pub(crate) use mistake::{Origin, nearest};
pub use queue::Queue;

pub(crate) const DEFAULT_HANDLER_TIMEOUT: Duration = Duration::from_secs(15 * 60);

#[derive(Debug, Clone)]
pub(crate) struct WorkerSettings {
    pub shutdown_grace: Duration,
    pub max_buffer: usize,
    pub origin: Origin,
}

impl Default for WorkerSettings {
    fn default() -> Self {
        Self { shutdown_grace: Duration::from_secs(25), max_buffer: 128 << 20, origin: Origin::default() }
    }
}

/// The settings of one mapping. `None` leaves the choice to the handler or the source.
#[derive(Debug, Clone)]
pub(crate) struct MappingSettings {
    pub name: Option<String>,
    pub enabled: bool,
    pub queue: String,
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
    pub visibility_timeout: Option<Duration>,
    pub native_redrive: bool,
    pub origin: Origin,
}

impl MappingSettings {
    pub fn new(queue: String) -> Self {
        Self {
            name: None,
            enabled: true,
            queue,
            concurrency: None,
            batch_size: None,
            batching_window: Duration::ZERO,
            batch_bytes: 6 << 20,
            handler_timeout: DEFAULT_HANDLER_TIMEOUT,
            backoff: Backoff { initial: Duration::from_secs(10), max: Duration::from_secs(15 * 60) },
            dead_letter: None,
            max_attempts: None,
            on_exhausted: OnExhausted::DeadLetter,
            rate_limit: None,
            breaker: true,
            visibility_timeout: None,
            native_redrive: false,
            origin: Origin::default(),
        }
    }

    /// The label in logs: the given name, or else the last part of the source's name, URL or ARN.
    pub fn name(&self) -> &str {
        let source = self.queue.trim_end_matches('/');
        self.name.as_deref().unwrap_or_else(|| source.rsplit(['/', ':']).next().unwrap_or(source))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Backoff {
    pub initial: Duration,
    pub max: Duration,
}

/// What becomes of a FIFO message that is rejected, or has used its last attempt.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub enum OnExhausted {
    /// It goes to the dead-letter queue, and its group moves on.
    #[default]
    DeadLetter,
    /// It is retried for ever, and its group waits.
    Hold,
}
