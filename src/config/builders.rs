//! Setting up a mapping in code.

use std::time::Duration;

use super::{
    Backoff, MappingSettings, OnExhausted, QueueSettings, SourceSettings, StartingPosition, StreamSettings,
};

/// The methods that every kind of source has.
macro_rules! shared_settings {
    () => {
        /// The label in logs. The source's name by default.
        pub fn name(mut self, name: impl Into<String>) -> Self {
            self.mapping.name = Some(name.into());
            self
        }

        /// `false` leaves the source alone.
        pub fn enabled(mut self, enabled: bool) -> Self {
            self.mapping.enabled = enabled;
            self
        }

        /// Handler calls at once, in this worker. 10 by default, or 1 for a [`blocking`](crate::blocking) handler.
        pub fn concurrency(mut self, calls: usize) -> Self {
            self.mapping.concurrency = Some(calls);
            self
        }

        /// The most records in a call to a batch handler. Up to 10,000: by default 10, or 100 on a stream.
        pub fn batch_size(mut self, records: usize) -> Self {
            self.mapping.batch_size = Some(records);
            self
        }

        /// How long a batch may wait to fill, from its first record. Zero by default, up to 15 minutes.
        pub fn batching_window(mut self, window: Duration) -> Self {
            self.mapping.batching_window = window;
            self
        }

        /// The most bytes in a batch, unless one record alone has more. 6 MiB by default.
        pub fn batch_bytes(mut self, bytes: usize) -> Self {
            self.mapping.batch_bytes = bytes;
            self
        }

        /// How long a call may take before it counts as a failure. 15 minutes by default, up to 12 hours.
        pub fn handler_timeout(mut self, timeout: Duration) -> Self {
            self.mapping.handler_timeout = timeout;
            self
        }

        /// The delay before a retry, which doubles from `initial` to `max`, with jitter. By default
        /// 10 seconds to 15 minutes, or on a stream 1 second to 1 minute.
        pub fn backoff(mut self, initial: Duration, max: Duration) -> Self {
            self.mapping.backoff = Backoff { initial, max };
            self
        }

        /// The queue that takes failed records, or for a stream also `s3://bucket/prefix`. By default, the
        /// target of a queue's redrive policy. A stream has none by default, and retries for ever.
        pub fn dead_letter(mut self, destination: impl Into<String>) -> Self {
            self.mapping.dead_letter = Some(destination.into());
            self
        }

        /// The attempts that a record gets before it is dead-lettered. By default the queue's
        /// `maxReceiveCount` if that is under 100, or else 5.
        pub fn max_attempts(mut self, attempts: u32) -> Self {
            self.mapping.max_attempts = Some(attempts);
            self
        }

        /// What becomes of a FIFO message or a stream record that is rejected, or has used its last attempt.
        pub fn on_exhausted(mut self, action: OnExhausted) -> Self {
            self.mapping.on_exhausted = action;
            self
        }

        /// The most records a second that this worker starts. Receiving slows to match.
        pub fn rate_limit(mut self, records_per_second: impl Into<f64>) -> Self {
            self.mapping.rate_limit = Some(records_per_second.into());
            self
        }

        /// Whether to hold back retries, and stop counting attempts, while everything fails. On by default.
        pub fn breaker(mut self, on: bool) -> Self {
            self.mapping.breaker = on;
            self
        }

        /// Adds a filter in Lambda's pattern language. Records that match none are discarded.
        pub fn filter(mut self, pattern: impl Into<String>) -> Self {
            self.mapping.filters.push(pattern.into());
            self
        }

        /// Whether to open SNS envelopes. On by default.
        pub fn unwrap(mut self, on: bool) -> Self {
            self.mapping.unwrap = on;
            self
        }

        /// The one bucket that large-payload pointers may name. Needs the `s3` feature.
        pub fn payload_bucket(mut self, bucket: impl Into<String>) -> Self {
            self.mapping.payload_bucket = Some(bucket.into());
            self
        }

        /// For a Lambda function: its own name or ARN, which its context shows. The mapping's name by default.
        pub fn function(mut self, name_or_arn: impl Into<String>) -> Self {
            self.mapping.function.address = Some(name_or_arn.into());
            self
        }

        /// For a Lambda function: whether its response may list failed records. On by default. `false`
        /// ignores the response, as Lambda does without `ReportBatchItemFailures`.
        pub fn report_batch_item_failures(mut self, on: bool) -> Self {
            self.mapping.function.report_batch_item_failures = on;
            self
        }
    };
}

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
pub struct Queue {
    mapping: MappingSettings,
    source: QueueSettings,
}

impl Queue {
    /// Takes a name, or a URL or ARN, which may be in another account or region.
    pub fn new(queue: impl Into<String>) -> Self {
        let source = QueueSettings::default();
        Self { mapping: MappingSettings::new(queue.into(), SourceSettings::Queue(source.clone())), source }
    }

    shared_settings!();

    /// How long a dead worker's messages stay hidden. The queue's own timeout by default.
    ///
    /// It need not cover the handler's time, since a live worker extends it.
    pub fn visibility_timeout(mut self, timeout: Duration) -> Self {
        self.source.visibility_timeout = Some(timeout);
        self
    }

    /// Leaves a failed message alone until its visibility timeout ends, as Lambda does, in place of a
    /// [`backoff`](Self::backoff). In the settings file it is `backoff = "visibility_timeout"`.
    pub fn retry_after_visibility_timeout(mut self, on: bool) -> Self {
        self.source.retry_after_visibility_timeout = on;
        self
    }

    /// Deletes a large payload once its message is handled and deleted. Off by default, since another
    /// subscriber may need it.
    pub fn delete_payloads(mut self, on: bool) -> Self {
        self.source.delete_payloads = on;
        self
    }

    /// Leaves dead-lettering wholly to the queue's redrive policy. Dead letters then carry no reason.
    pub fn native_redrive(mut self, on: bool) -> Self {
        self.source.native_redrive = on;
        self
    }

    /// Lets a FIFO group's deletes share a call, so that one group can go faster than a message a round
    /// trip. If SQS then fails one of them and the worker dies, that message runs again after later ones.
    pub fn batch_group_deletes(mut self, on: bool) -> Self {
        self.source.batch_group_deletes = on;
        self
    }
}

/// A Kinesis stream to consume, and how. It needs the `kinesis` feature, which is on by default.
///
/// Each method is also a key of the settings file. [`consumer`](Self::consumer) and
/// [`starting_position`](Self::starting_position) are required.
///
/// ```
/// use pollwright::{StartingPosition, Stream};
///
/// let clicks = Stream::new("clicks").consumer("analytics").starting_position(StartingPosition::Latest);
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct Stream {
    mapping: MappingSettings,
    source: StreamSettings,
}

impl Stream {
    /// Takes a name, or an ARN, which may be in another account or region.
    pub fn new(stream: impl Into<String>) -> Self {
        let source = StreamSettings::default();
        Self { mapping: MappingSettings::new(stream.into(), SourceSettings::Stream(source.clone())), source }
    }

    /// The application's name. Workers that share it share the shards and the checkpoints.
    pub fn consumer(mut self, name: impl Into<String>) -> Self {
        self.source.consumer = Some(name.into());
        self
    }

    /// Where to begin, the first time that this consumer reads this stream.
    pub fn starting_position(mut self, position: StartingPosition) -> Self {
        self.source.starting_position = Some(position);
        self
    }

    /// The DynamoDB table for leases and checkpoints, created if missing. `pollwright-leases` by default.
    pub fn lease_table(mut self, table: impl Into<String>) -> Self {
        self.source.lease_table = table.into();
        self
    }

    /// A batch handler's calls at once in one shard, each with its own keys. 1 by default, up to 100.
    pub fn parallelism(mut self, batches: u32) -> Self {
        self.source.parallelism = batches;
        self
    }

    /// Reads through enhanced fan-out, which gives this consumer its own 2 MiB a second in each shard.
    pub fn fan_out(mut self, on: bool) -> Self {
        self.source.fan_out = on;
        self
    }

    /// Whether a batch that fails whole is halved, to find the record at fault. On by default. With `false`,
    /// it is retried whole and then dead-lettered whole, so that halving repeats no side effect.
    pub fn bisect(mut self, on: bool) -> Self {
        self.source.bisect = on;
        self
    }

    /// Groups each shard's records into windows of this length, for a [`windowed`](crate::windowed) handler.
    pub fn tumbling_window(mut self, length: Duration) -> Self {
        self.source.tumbling_window = Some(length);
        self
    }

    /// Records older than this are dead-lettered instead of run. Needs [`dead_letter`](Self::dead_letter).
    pub fn max_record_age(mut self, age: Duration) -> Self {
        self.source.max_record_age = Some(age);
        self
    }

    shared_settings!();
}

/// A [`Queue`] or a [`Stream`], with its settings.
#[derive(Debug, Clone)]
pub struct Mapping(pub(crate) MappingSettings);

impl From<Queue> for Mapping {
    fn from(Queue { mapping, source }: Queue) -> Self {
        Self(MappingSettings { source: SourceSettings::Queue(source), ..mapping })
    }
}

impl From<Stream> for Mapping {
    fn from(Stream { mapping, source }: Stream) -> Self {
        Self(MappingSettings { source: SourceSettings::Stream(source), ..mapping })
    }
}
