//! A stream's settings, their checks, and its builder.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use super::event::KinesisEventFormat;
use super::open;
use crate::aws::StreamAddress;
use crate::config::check::{parses, refuse};
use crate::config::{Checked, SharedSettings, TableReader, settings};
use crate::record::Error;
use crate::source::event::EventFormat;
use crate::source::{MappingSettings, OpenContext, OpenedSource, SourceConfig, SourceType, mapping_builder};
use crate::sources::sharded::config::{DEFAULTS, ShardedSettings, keys_with, sharded_methods};
use crate::sources::sharded::{StartingPosition, WindowScope};

pub(crate) const SOURCE_TYPE: SourceType = SourceType {
    key: "stream",
    noun: "stream",
    own_keys: &keys_with::<{ ShardedSettings::KEYS.len() + 1 }>(StreamSettings::KEYS),
    defaults: DEFAULTS,
    #[cfg(feature = "cli")]
    unconfigured: || Arc::new(StreamSettings::default()),
    read,
};

settings! {
    struct StreamSettings {
        sharded: ShardedSettings = ShardedSettings::default();
    }

    keys, with builder methods in stream_methods! {
        /// Reads through enhanced fan-out, which gives this consumer its own 2 MiB a second in each shard.
        fan_out: bool = false,
            fn(on: bool) => on;
    }
}

impl Deref for StreamSettings {
    type Target = ShardedSettings;

    fn deref(&self) -> &ShardedSettings {
        &self.sharded
    }
}

impl DerefMut for StreamSettings {
    fn deref_mut(&mut self) -> &mut ShardedSettings {
        &mut self.sharded
    }
}

fn read(table: &mut TableReader<'_>) -> Result<Arc<dyn SourceConfig>, Error> {
    let mut stream = StreamSettings::default();
    stream.sharded.read_keys(table)?;
    stream.read_keys(table)?;
    Ok(Arc::new(stream))
}

#[async_trait]
impl SourceConfig for StreamSettings {
    fn validate(&self, shared: &SharedSettings) -> Checked {
        parses::<StreamAddress>(SOURCE_TYPE.key, &shared.address)?;
        self.check_keys()?;
        if self.fan_out && self.poll_interval.is_some() {
            return refuse(
                "poll_interval",
                "with `fan_out`, Kinesis pushes the records; remove `poll_interval`",
            );
        }
        self.sharded.validate(shared, SOURCE_TYPE.noun)
    }

    fn validate_beside(&self, shared: &SharedSettings, other: &MappingSettings) -> Checked {
        let Some(other_stream) = other.source.downcast_ref::<Self>() else { return Ok(()) };
        if !may_be_one_stream(&shared.address, &other.address) {
            return Ok(());
        }
        self.sharded.validate_beside(other_stream)
    }

    fn consumer(&self) -> Option<(&str, &str)> {
        Some((&self.sharded.lease_table, self.sharded.consumer.as_deref()?))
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

    sharded_methods!(source);
    stream_methods!(source);
}

mapping_builder!(Stream);
