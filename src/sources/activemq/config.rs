//! An ActiveMQ queue's settings, their checks, and its builder.

use std::sync::Arc;

use async_trait::async_trait;

use super::event::ActiveMqEventFormat;
use super::open::open;
use crate::config::check::refuse;
use crate::config::{Checked, SharedSettings, SourceDefaults, TableReader, settings};
use crate::record::Error;
use crate::source::event::EventFormat;
use crate::source::{OpenContext, OpenedSource, SourceConfig, SourceType, mapping_builder};
use crate::sources::broker::{BrokerSettings, Protocol, broker_methods, dead_letter_queue};

const KEY: &str = "activemq";
/// Where the broker itself puts what a consumer gives up on, as under Lambda.
pub(super) const SHARED_DEAD_LETTER_QUEUE: &str = "ActiveMQ.DLQ";
/// How the URLs of OpenWire start.
const OPENWIRE_SCHEMES: [&str; 3] = ["failover:", "ssl://", "tcp://"];

pub(super) const PROTOCOL: Protocol =
    Protocol { key: KEY, plain: ("stomp", 61613), tls: ("stomp+ssl", 61614) };

pub(crate) const SOURCE_TYPE: SourceType = SourceType {
    key: KEY,
    noun: "queue of ActiveMQ",
    own_keys: ActiveMqSettings::KEYS,
    defaults: SourceDefaults::USUAL,
    #[cfg(feature = "cli")]
    unconfigured: || Arc::new(ActiveMqSettings::default()),
    read,
};

settings! {
    struct ActiveMqSettings {
        broker: BrokerSettings = BrokerSettings::new(&PROTOCOL, None, String::new());
    }

    keys, with builder methods in activemq_methods! {
        /// Handles the whole queue in order, in one worker, while the others stand by.
        exclusive: bool = false,
            fn(on: bool) => on;

        /// Gives the handler messages that have no body. Off by default, since STOMP shows a map, object or
        /// stream message in the same way, and handling one as if it were empty would lose its content.
        accept_empty: bool = false,
            fn(on: bool) => on;
    }
}

fn read(table: &mut TableReader<'_>) -> Result<Arc<dyn SourceConfig>, Error> {
    let mut own = ActiveMqSettings { broker: BrokerSettings::read(&PROTOCOL, table)?, ..Default::default() };
    own.read_keys(table)?;
    Ok(Arc::new(own))
}

#[async_trait]
impl SourceConfig for ActiveMqSettings {
    fn validate(&self, shared: &SharedSettings) -> Checked {
        let is_openwire =
            |url: &str| OPENWIRE_SCHEMES.iter().any(|scheme| url.trim_start().starts_with(scheme));
        if self.broker.url.iter().any(|url| url.reveal().is_ok_and(is_openwire)) {
            let advice =
                "use the broker's STOMP endpoint, stomp+ssl://HOST:61614, or a list of them for failover";
            return refuse(KEY, format!("`activemq.url` is a URL for OpenWire; {advice}"));
        }
        self.broker.validate(shared)?;
        if self.broker.urls()?.iter().any(|url| url.virtual_host.is_some()) {
            return refuse(
                KEY,
                "`activemq.url` has a path; end it at the port, and name the queue in `queue`",
            );
        }
        check_queue_name(&self.broker.queue)
            .or_else(|problem| refuse(KEY, format!("`activemq.queue` {problem}")))?;
        if let Some(Err(problem)) = dead_letter_queue(shared).map(check_queue_name) {
            return refuse("dead_letter", format!("`dead_letter` {problem}"));
        }
        self.check_keys()
    }

    fn calls_aws(&self, shared: &SharedSettings) -> bool {
        self.broker.calls_aws(shared)
    }

    fn event_format(&self) -> &'static dyn EventFormat {
        &ActiveMqEventFormat
    }

    #[cfg(feature = "cli")]
    fn admin(&self) -> Option<&dyn crate::source::admin::SourceAdmin> {
        Some(self)
    }

    async fn open(&self, context: OpenContext<'_>) -> Result<OpenedSource, Error> {
        open(self, context).await
    }
}

/// Refuses a name that the broker would take for something other than one queue of that name.
pub(super) fn check_queue_name(name: &str) -> Result<(), &'static str> {
    match name {
        _ if name.contains(['*', '>']) => Err("has a wildcard; name one queue"),
        _ if name.contains(',') => Err("is a list; name one queue"),
        _ if name.contains('?') => Err("has options after a `?`; remove them"),
        _ if name.starts_with('/') || name.contains("://") => {
            Err("has a prefix; write only the queue's name")
        }
        _ if name.trim() != name => Err("starts or ends with a space"),
        _ => Ok(()),
    }
}

/// The queue on the broker that takes dead letters, if one does.
pub(super) fn dead_letter_queue_or_default<'a>(
    broker: &BrokerSettings,
    shared: &'a SharedSettings,
) -> Option<&'a str> {
    match shared.dead_letter {
        Some(_) => dead_letter_queue(shared),
        None => (broker.queue != SHARED_DEAD_LETTER_QUEUE).then_some(SHARED_DEAD_LETTER_QUEUE),
    }
}

/// A queue of ActiveMQ to consume over STOMP, and how.
///
/// Each method is also a key of the settings file. Values are checked when the worker starts.
///
/// ```
/// let orders = pollwright::ActiveMq::new("stomp+ssl://mq-1.example.com:61614", "orders")
///     .failover("stomp+ssl://mq-2.example.com:61614")
///     .secret("orders-broker")
///     .dead_letter("orders.failed");
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct ActiveMq {
    shared: SharedSettings,
    source: ActiveMqSettings,
}

impl ActiveMq {
    /// Takes a `stomp+ssl://` or `stomp://` URL, which may have a user and a password, and a queue's name.
    pub fn new(url: impl Into<String>, queue: impl Into<String>) -> Self {
        let broker = BrokerSettings::new(&PROTOCOL, Some(url.into()), queue.into());
        let shared = SharedSettings::new(broker.queue.clone(), SOURCE_TYPE.defaults);
        Self { shared, source: ActiveMqSettings { broker, ..Default::default() } }
    }

    broker_methods!(source.broker);
    activemq_methods!(source);
}

mapping_builder!(ActiveMq);
