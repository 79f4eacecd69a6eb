//! A custom source's settings as the rest of the crate sees them, and its builder.

use std::fmt;
use std::marker::PhantomData;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;

use super::event::CustomEventFormat;
use super::open::{open, own_destination};
use crate::config::check::{parses, refuse};
use crate::config::{Checked, SharedSettings, SourceDefaults, TableReader};
use crate::dead_letter::{Destination, is_aws_address};
use crate::record::Error;
use crate::source::event::EventFormat;
use crate::source::{
    Consumer, ConsumerConfig, Mapping, OpenContext, OpenedSource, SourceConfig, SourceError, SourceType,
    mapping_builder,
};

pub(crate) fn source_type<S: ConsumerConfig + DeserializeOwned>() -> SourceType {
    SourceType {
        key: S::KEY,
        noun: S::KEY,
        own_keys: &[],
        defaults: SourceDefaults::USUAL,
        #[cfg(feature = "cli")]
        unconfigured: || Arc::new(CustomSettings::<S>(None)),
        read: read::<S>,
    }
}

fn read<S: ConsumerConfig + DeserializeOwned>(
    table: &mut TableReader<'_>,
) -> Result<Arc<dyn SourceConfig>, Error> {
    let config: S = table.deserialize(S::KEY)?;
    table.set_address(&config.address());
    Ok(CustomSettings::of(config))
}

/// `None` for the commands that have no mapping, which can then ask only for the event format.
struct CustomSettings<S>(Option<AssertUnwindSafe<CustomConfig<S>>>);

/// The settings that the program's own type holds.
pub(super) struct CustomConfig<S>(pub Arc<S>);

impl<S: ConsumerConfig> CustomSettings<S> {
    fn of(config: S) -> Arc<dyn SourceConfig> {
        Arc::new(Self(Some(AssertUnwindSafe(CustomConfig(Arc::new(config))))))
    }

    fn config(&self) -> Option<&CustomConfig<S>> {
        self.0.as_deref()
    }
}

#[async_trait]
impl<S: ConsumerConfig> SourceConfig for CustomSettings<S> {
    fn validate(&self, shared: &SharedSettings) -> Checked {
        let Some(CustomConfig(config)) = self.config() else { return Ok(()) };
        config.validate().map_err(|error| error.inside(S::KEY))?;
        if shared.payload_bucket.is_some() {
            return refuse(
                "payload_bucket",
                "this source's messages point to no payloads; remove `payload_bucket`",
            );
        }
        let Some(dead_letter) = &shared.dead_letter else {
            return match shared.max_attempts {
                Some(_) => {
                    refuse("max_attempts", "`max_attempts` needs somewhere to dead-letter; set `dead_letter`")
                }
                None => Ok(()),
            };
        };
        if is_aws_address(dead_letter) {
            return parses::<Destination>("dead_letter", dead_letter);
        }
        match own_destination(&**config, Some(dead_letter)) {
            None => refuse(
                "dead_letter",
                "this source has no dead-letter destination of its own; give an SQS queue's URL or ARN, or \
                 s3://BUCKET/PREFIX",
            ),
            Some(other) if other.address() == config.address() => {
                refuse("dead_letter", "`dead_letter` is the source itself; name another")
            }
            Some(other) => {
                other.validate().or_else(|error| refuse("dead_letter", format!("`dead_letter`: {error}")))
            }
        }
    }

    fn event_format(&self) -> &'static dyn EventFormat {
        &CustomEventFormat::<S>(PhantomData)
    }

    #[cfg(feature = "cli")]
    fn admin(&self) -> Option<&dyn crate::source::admin::SourceAdmin> {
        Some(self.config()?)
    }

    async fn open(&self, context: OpenContext<'_>) -> Result<OpenedSource, Error> {
        let config =
            self.config().ok_or_else(|| Error::settings(format!("the mapping has no `{}`", S::KEY)))?;
        open(&config.0, context).await
    }
}

// The settings may hold a password.
impl<S: ConsumerConfig> fmt::Debug for CustomSettings<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct(S::KEY).finish_non_exhaustive()
    }
}

/// A consumer that the program has made already.
struct GivenConsumer<C> {
    name: String,
    consumer: Mutex<Option<C>>,
}

#[async_trait]
impl<C: Consumer> ConsumerConfig for GivenConsumer<C> {
    const KEY: &'static str = "custom";
    type Consumer = C;

    fn address(&self) -> String {
        self.name.clone()
    }

    async fn open(&self) -> Result<C, SourceError> {
        let advice =
            "another mapping has taken its consumer; use `CustomSource::with_config` to open several";
        self.consumer.lock().take().ok_or_else(|| SourceError::fatal(advice))
    }
}

/// A source of your own to consume, and how. The [`source`](crate::source) module shows how to write one.
///
/// It has the same methods for the shared settings as [`Queue`](crate::Queue), with the same defaults.
#[derive(Debug, Clone)]
#[must_use]
pub struct CustomSource {
    shared: SharedSettings,
    source: Arc<dyn SourceConfig>,
}

impl CustomSource {
    /// Takes a consumer for one worker, and its name in logs.
    ///
    /// Connections that the consumer has made already stay on the runtime that made them, where a handler that
    /// blocks can stall them. Those that [`with_config`](Self::with_config) opens do not.
    pub fn new(name: impl Into<String>, consumer: impl Consumer) -> Self {
        Self::with_config(GivenConsumer { name: name.into(), consumer: Mutex::new(Some(consumer)) })
    }

    /// Takes the settings from which each worker opens its consumer.
    pub fn with_config(config: impl ConsumerConfig) -> Self {
        let shared = SharedSettings::new(config.address(), SourceDefaults::USUAL);
        Self { shared, source: CustomSettings::of(config) }
    }
}

mapping_builder!(CustomSource, std::convert::identity);

impl<S: ConsumerConfig> From<S> for Mapping {
    fn from(config: S) -> Self {
        CustomSource::with_config(config).into()
    }
}
