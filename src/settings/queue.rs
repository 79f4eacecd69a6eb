//! Setting up a queue mapping in code.

use std::time::Duration;

use super::{Backoff, MappingSettings, OnExhausted};

/// An SQS queue to consume, and how.
///
/// Each method is also a key of the settings file. Values are checked when the worker starts.
///
/// ```
/// use std::time::Duration;
///
/// let orders = pollwright::Queue::new("orders")
///     .concurrency(50)
///     .handler_timeout(Duration::from_secs(60))
///     .dead_letter("orders-failed");
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct Queue(pub(crate) MappingSettings);

impl Queue {
    /// Takes a name, or a URL or ARN, which may be in another account or region.
    pub fn new(queue: impl Into<String>) -> Self {
        Self(MappingSettings::new(queue.into()))
    }

    /// The label in logs. The queue's name by default.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.0.name = Some(name.into());
        self
    }

    /// `false` leaves the queue alone.
    pub fn enabled(mut self, enabled: bool) -> Self {
        self.0.enabled = enabled;
        self
    }

    /// Handler calls at once, in this worker. 10 by default, or 1 for a [`blocking`](crate::blocking) handler.
    pub fn concurrency(mut self, calls: usize) -> Self {
        self.0.concurrency = Some(calls);
        self
    }

    /// The most records in a call to a batch handler. 10 by default, up to 10,000.
    pub fn batch_size(mut self, records: usize) -> Self {
        self.0.batch_size = Some(records);
        self
    }

    /// How long a batch may wait to fill, from its first record. Zero by default, up to 15 minutes.
    pub fn batching_window(mut self, window: Duration) -> Self {
        self.0.batching_window = window;
        self
    }

    /// The most bytes in a batch, unless one record alone has more. 6 MiB by default.
    pub fn batch_bytes(mut self, bytes: usize) -> Self {
        self.0.batch_bytes = bytes;
        self
    }

    /// How long a call may take before it counts as a failure. 15 minutes by default, up to 12 hours.
    pub fn handler_timeout(mut self, timeout: Duration) -> Self {
        self.0.handler_timeout = timeout;
        self
    }

    /// The delay before a retry, which doubles from `initial` to `max`, with jitter. 10 seconds to
    /// 15 minutes by default.
    pub fn backoff(mut self, initial: Duration, max: Duration) -> Self {
        self.0.backoff = Backoff { initial, max };
        self
    }

    /// The queue that takes failed messages. By default, the target of this queue's redrive policy.
    pub fn dead_letter(mut self, queue: impl Into<String>) -> Self {
        self.0.dead_letter = Some(queue.into());
        self
    }

    /// The attempts that a message gets before it is dead-lettered. By default the queue's
    /// `maxReceiveCount`, or else 5.
    pub fn max_attempts(mut self, attempts: u32) -> Self {
        self.0.max_attempts = Some(attempts);
        self
    }

    /// What becomes of a FIFO message that is rejected, or has used its last attempt.
    pub fn on_exhausted(mut self, action: OnExhausted) -> Self {
        self.0.on_exhausted = action;
        self
    }

    /// The most records a second that this worker starts. Receiving slows to match.
    pub fn rate_limit(mut self, records_per_second: impl Into<f64>) -> Self {
        self.0.rate_limit = Some(records_per_second.into());
        self
    }

    /// Whether to stop receiving while everything fails. On by default.
    pub fn breaker(mut self, on: bool) -> Self {
        self.0.breaker = on;
        self
    }

    /// How long a dead worker's messages stay hidden. The queue's own timeout by default.
    ///
    /// It need not cover the handler's time, since a live worker extends it.
    pub fn visibility_timeout(mut self, timeout: Duration) -> Self {
        self.0.visibility_timeout = Some(timeout);
        self
    }

    /// Leaves dead-lettering wholly to the queue's redrive policy. Dead letters then carry no reason.
    pub fn native_redrive(mut self, on: bool) -> Self {
        self.0.native_redrive = on;
        self
    }
}
