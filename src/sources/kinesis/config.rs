//! A stream's settings, their checks, and its builder.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use super::event::KinesisEventFormat;
use super::{StartingPosition, open};
use crate::aws::StreamAddress;
use crate::config::check::{FIFTEEN_MINUTES, SECOND, parses, plain_name, refuse, whole_seconds, within};
use crate::config::{Backoff, Checked, OnExhausted, SharedSettings, SourceDefaults, TableReader, settings};
use crate::dead_letter::Destination;
use crate::record::Error;
use crate::source::event::EventFormat;
use crate::source::{MappingSettings, OpenContext, OpenedSource, SourceConfig, SourceType, mapping_builder};

const LONGEST_RETENTION: Duration = Duration::from_hours(365 * 24);
const TABLE_NAME_LENGTHS: RangeInclusive<usize> = 3..=255;

pub(crate) const SOURCE_TYPE: SourceType = SourceType {
    key: "stream",
    noun: "stream",
    own_keys: StreamSettings::KEYS,
    defaults: SourceDefaults {
        batch_size: 100,
        // A failed record holds up its key, so a stream retries sooner than a queue.
        backoff: Backoff { initial: SECOND, max: Duration::from_mins(1) },
    },
    #[cfg(feature = "cli")]
    unconfigured: || Arc::new(StreamSettings::default()),
    read,
};

settings! {
    struct StreamSettings {}

    keys, with builder methods in stream_methods! {
        /// The application's name. Workers that share it share the shards and the checkpoints.
        consumer: Option<String> = None,
            fn(name: impl Into<String>) => Some(name.into()),
            check plain_name(1..=128);

        /// Where to begin, the first time that this consumer reads this stream.
        starting_position: Option<StartingPosition> = None,
            fn(position: StartingPosition) => Some(position),
            check kcl_table_name;

        /// The DynamoDB table for leases and checkpoints, created if missing. `pollwright-leases` by default.
        lease_table: String = "pollwright-leases".into(),
            fn(table: impl Into<String>) => table.into(),
            check plain_name(TABLE_NAME_LENGTHS);

        /// A batch handler's calls at once in one shard, each with its own keys. 1 by default, up to 100.
        parallelism: u32 = 1,
            fn(batches: u32) => batches,
            check within(1..=100);

        /// Reads through enhanced fan-out, which gives this consumer its own 2 MiB a second in each shard.
        fan_out: bool = false,
            fn(on: bool) => on;

        /// Whether a batch that fails whole is halved, to find the record at fault. On by default. With `false`,
        /// it is retried whole and then dead-lettered whole, so that halving repeats no side effect.
        bisect: bool = true,
            fn(on: bool) => on;

        /// Records older than this are dead-lettered instead of run. Needs [`dead_letter`](Self::dead_letter).
        max_record_age: Option<Duration> = None,
            fn(age: Duration) => Some(age),
            check within(SECOND..=LONGEST_RETENTION);

        /// Groups each shard's records into windows of this length, for a [`windowed`](crate::windowed) handler.
        tumbling_window: Option<Duration> = None,
            fn(length: Duration) => Some(length),
            check within(SECOND..=FIFTEEN_MINUTES),
            check whole_seconds;
    }
}

fn read(table: &mut TableReader<'_>) -> Result<Arc<dyn SourceConfig>, Error> {
    let mut stream = StreamSettings::default();
    stream.read_keys(table)?;
    Ok(Arc::new(stream))
}

fn kcl_table_name(key: &'static str, position: &Option<StartingPosition>) -> Checked {
    match position {
        Some(StartingPosition::Kcl(table)) => plain_name(key, table, TABLE_NAME_LENGTHS),
        _ => Ok(()),
    }
}

#[async_trait]
impl SourceConfig for StreamSettings {
    fn validate(&self, shared: &SharedSettings) -> Checked {
        parses::<StreamAddress>(SOURCE_TYPE.key, &shared.address)?;
        parses::<Destination>("dead_letter", &shared.dead_letter)?;
        self.check_keys()?;
        if self.consumer.is_none() {
            return refuse("consumer", "a stream needs a `consumer`; add one, with this application's name");
        }
        let Some(position) = &self.starting_position else {
            let message =
                "a stream needs a `starting_position`; add \"trim_horizon\", \"latest\" or a timestamp";
            return refuse("starting_position", message);
        };
        if self.tumbling_window.is_some() && self.parallelism > 1 {
            return refuse("parallelism", "`tumbling_window` needs `parallelism = 1`; remove one of the two");
        }
        if matches!(position, StartingPosition::Kcl(table) if *table == self.lease_table) {
            return refuse("lease_table", "the KCL's table is only read; name another `lease_table`");
        }
        if shared.max_attempts.is_some() && shared.dead_letter.is_none() {
            return refuse(
                "max_attempts",
                "`max_attempts` needs somewhere to dead-letter; set `dead_letter`",
            );
        }
        if self.max_record_age.is_some() && shared.dead_letter.is_none() {
            let message = "`max_record_age` needs somewhere to dead-letter; set `dead_letter`";
            return refuse("max_record_age", message);
        }
        if self.max_record_age.is_some() && shared.on_exhausted == OnExhausted::Hold {
            let message = "`on_exhausted = \"hold\"` lets no record leave its place, however old; remove one of the two";
            return refuse("max_record_age", message);
        }
        Ok(())
    }

    fn validate_beside(&self, shared: &SharedSettings, other: &MappingSettings) -> Checked {
        let Some(other_stream) = other.source.downcast_ref::<Self>() else { return Ok(()) };
        if other_stream.consumer == self.consumer
            && other_stream.lease_table == self.lease_table
            && may_be_one_stream(&shared.address, &other.address)
        {
            let message = "another mapping has this `consumer`, so each would get only some of the stream; \
                rename one, or if these are two streams, write the ARN of each";
            return refuse("consumer", message);
        }
        Ok(())
    }

    fn event_format(&self) -> &'static dyn EventFormat {
        &KinesisEventFormat
    }

    fn tumbling_window(&self) -> Option<Duration> {
        self.tumbling_window
    }

    fn has_batch_settings(&self) -> bool {
        self.parallelism > 1
    }

    #[cfg(feature = "cli")]
    fn admin(&self) -> Option<&dyn crate::source::admin::SourceAdmin> {
        Some(self)
    }

    async fn open(&self, context: OpenContext<'_>) -> Result<OpenedSource, Error> {
        open(self, context).await
    }
}

/// A bare name may be the same stream as an ARN that ends in that name.
fn may_be_one_stream(one: &str, other: &str) -> bool {
    let (Ok(one), Ok(other)) = (one.parse::<StreamAddress>(), other.parse::<StreamAddress>()) else {
        return false;
    };
    one.name == other.name && (one.arn.is_none() || other.arn.is_none() || one.arn == other.arn)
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
#[cfg_attr(docsrs, doc(cfg(feature = "kinesis")))]
pub struct Stream {
    shared: SharedSettings,
    source: StreamSettings,
}

impl Stream {
    /// Takes a name, or an ARN, which may be in another account or region.
    pub fn new(stream: impl Into<String>) -> Self {
        Self {
            shared: SharedSettings::new(stream.into(), SOURCE_TYPE.defaults),
            source: StreamSettings::default(),
        }
    }

    stream_methods!(source);
}

mapping_builder!(Stream);
