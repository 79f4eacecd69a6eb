//! What RabbitMQ says about a message.

use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use lapin::BasicProperties;
use lapin::types::ShortString;

/// The year 5138. A timestamp beyond it is taken to be in milliseconds, as many clients write it.
const LAST_SECOND: u64 = 100_000_000_000;

/// What RabbitMQ says about a message. Its headers are the record's [attributes](crate::Record::attributes).
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct RabbitMqDetails {
    /// The queue that it was read from.
    pub queue: Arc<str>,
    /// The queue's virtual host.
    pub virtual_host: Arc<str>,
    /// The exchange that it was published to. The default exchange has an empty name.
    pub exchange: String,
    /// The routing key that it was published with.
    pub routing_key: String,
    /// Whether it has been delivered before.
    pub redelivered: bool,
    pub(crate) properties: BasicProperties,
    pub(crate) source_arn: Arc<str>,
}

/// The properties that the publisher set.
impl RabbitMqDetails {
    /// The `message_id` property. Other messages may have the same.
    pub fn message_id(&self) -> Option<&str> {
        text(self.properties.message_id())
    }

    /// The `correlation_id` property.
    pub fn correlation_id(&self) -> Option<&str> {
        text(self.properties.correlation_id())
    }

    /// The `reply_to` property.
    pub fn reply_to(&self) -> Option<&str> {
        text(self.properties.reply_to())
    }

    /// The `content_type` property.
    pub fn content_type(&self) -> Option<&str> {
        text(self.properties.content_type())
    }

    /// The `content_encoding` property. The body is not decoded by it.
    pub fn content_encoding(&self) -> Option<&str> {
        text(self.properties.content_encoding())
    }

    /// The `type` property.
    pub fn message_type(&self) -> Option<&str> {
        text(self.properties.kind())
    }

    /// The `user_id` property, which the broker has checked against the publisher's login.
    pub fn user_id(&self) -> Option<&str> {
        text(self.properties.user_id())
    }

    /// The `app_id` property.
    pub fn app_id(&self) -> Option<&str> {
        text(self.properties.app_id())
    }

    /// The `expiration` property, in milliseconds.
    pub fn expiration(&self) -> Option<&str> {
        text(self.properties.expiration())
    }

    /// The `priority` property.
    pub fn priority(&self) -> Option<u8> {
        *self.properties.priority()
    }

    /// Whether its `delivery_mode` is 2.
    pub fn is_persistent(&self) -> bool {
        *self.properties.delivery_mode() == Some(2)
    }

    /// The `timestamp` property, by the publisher's clock.
    pub fn timestamp(&self) -> Option<SystemTime> {
        let stamp = (*self.properties.timestamp())?;
        let seconds = if stamp < LAST_SECOND { stamp } else { stamp / 1000 };
        (seconds < LAST_SECOND).then(|| UNIX_EPOCH + Duration::from_secs(seconds))
    }
}

fn text(property: &Option<ShortString>) -> Option<&str> {
    property.as_ref().map(ShortString::as_str)
}
