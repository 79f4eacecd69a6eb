//! A RabbitMQ mapping's settings, their checks, and its builder.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use super::event::RabbitMqEventFormat;
use super::open::open;
use crate::config::check::{SECOND, within};
use crate::config::{Checked, SharedSettings, SourceDefaults, TableReader, settings};
use crate::record::Error;
use crate::source::event::EventFormat;
use crate::source::{OpenContext, OpenedSource, SourceConfig, SourceType, mapping_builder};
use crate::sources::broker::{BrokerSettings, Protocol, broker_methods};

pub(super) const PROTOCOL: Protocol =
    Protocol { key: "rabbitmq", plain: ("amqp", 5672), tls: ("amqps", 5671) };

pub(crate) const SOURCE_TYPE: SourceType = SourceType {
    key: PROTOCOL.key,
    noun: "RabbitMQ queue",
    own_keys: RabbitMqSettings::KEYS,
    defaults: SourceDefaults::USUAL,
    #[cfg(feature = "cli")]
    unconfigured: || Arc::new(RabbitMqSettings::default()),
    read,
};

settings! {
    struct RabbitMqSettings {
        broker: BrokerSettings = BrokerSettings::new(&PROTOCOL, None, String::new());
    }

    keys, with builder methods in rabbitmq_methods! {
        /// Whether messages are handled in the queue's order, one call at a time. By default they are if the
        /// queue has a single active consumer, or if the user lacks the permission to find that out.
        ordered: Option<bool> = None,
            fn(on: bool) => Some(on);

        /// The broker's `consumer_timeout`, which AMQP does not show. 30 minutes by default, as on the broker.
        /// It has to be longer than `handler_timeout`.
        consumer_timeout: Duration = Duration::from_mins(30),
            fn(timeout: Duration) => timeout,
            check within(SECOND..=Duration::from_hours(24 * 24));

        /// A quorum queue's delivery limit, if a policy sets it, which AMQP does not show. By default the
        /// queue's `x-delivery-limit`, or else the broker's default.
        delivery_limit: Option<u32> = None,
            fn(returns: u32) => Some(returns),
            check within(1..=u32::MAX);
    }
}

fn read(table: &mut TableReader<'_>) -> Result<Arc<dyn SourceConfig>, Error> {
    let mut own = RabbitMqSettings { broker: BrokerSettings::read(&PROTOCOL, table)?, ..Default::default() };
    own.read_keys(table)?;
    Ok(Arc::new(own))
}

#[async_trait]
impl SourceConfig for RabbitMqSettings {
    fn validate(&self, shared: &SharedSettings) -> Checked {
        self.broker.validate(shared)?;
        self.check_keys()
    }

    fn calls_aws(&self, shared: &SharedSettings) -> bool {
        self.broker.calls_aws(shared)
    }

    fn event_format(&self) -> &'static dyn EventFormat {
        &RabbitMqEventFormat
    }

    #[cfg(feature = "cli")]
    fn admin(&self) -> Option<&dyn crate::source::admin::SourceAdmin> {
        Some(self)
    }

    async fn open(&self, context: OpenContext<'_>) -> Result<OpenedSource, Error> {
        open(self, context).await
    }
}

/// A RabbitMQ queue to consume, and how.
///
/// Each method is also a key of the settings file. Values are checked when the worker starts.
///
/// ```
/// let orders = pollwright::RabbitMq::new("amqps://mq.example.com:5671/shop", "orders")
///     .secret("arn:aws:secretsmanager:eu-west-1:111122223333:secret:mq-AbCdEf")
///     .concurrency(50)
///     .dead_letter("orders-failed");
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct RabbitMq {
    shared: SharedSettings,
    source: RabbitMqSettings,
}

impl RabbitMq {
    /// Takes `amqps://USER:PASSWORD@HOST:PORT/VIRTUAL_HOST`, or without TLS `amqp://`, and the queue's name.
    /// Only the host is needed. With no virtual host it is `/`.
    pub fn new(url: impl Into<String>, queue: impl Into<String>) -> Self {
        let broker = BrokerSettings::new(&PROTOCOL, Some(url.into()), queue.into());
        Self {
            shared: SharedSettings::new(broker.queue.clone(), SOURCE_TYPE.defaults),
            source: RabbitMqSettings { broker, ..RabbitMqSettings::default() },
        }
    }

    broker_methods!(source.broker);
    rabbitmq_methods!(source);
}

mapping_builder!(RabbitMq);
