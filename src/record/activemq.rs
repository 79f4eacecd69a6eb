//! What ActiveMQ says about a message.

use std::sync::Arc;
use std::time::SystemTime;

/// What ActiveMQ says about a message. Its JMS properties are the record's attributes, as text.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct ActiveMqDetails {
    /// The queue's name.
    pub queue: Arc<str>,
    /// Whether it is a text message, and not a bytes message.
    pub is_text: bool,
    /// Whether it would survive a restart of the broker.
    pub is_persistent: bool,
    /// Whether the broker has sent it before. No handler need have seen it.
    pub is_redelivered: bool,
    /// `JMSPriority`, from 0 to 9.
    pub priority: u8,
    /// `JMSTimestamp`, by the producer's clock.
    pub sent_at: Option<SystemTime>,
    /// `JMSExpiration`.
    pub expires_at: Option<SystemTime>,
    /// `JMSCorrelationID`.
    pub correlation_id: Option<String>,
    /// `JMSReplyTo` as STOMP writes it, such as `/queue/replies`.
    pub reply_to: Option<String>,
    /// `JMSType`.
    pub jms_type: Option<String>,
    pub(crate) source_arn: Arc<str>,
    pub(crate) received_at: SystemTime,
    /// The broker has the text in Java's form of UTF-8, and the body is its translation.
    pub(crate) is_java_text: bool,
}

impl ActiveMqDetails {
    /// With JMS's defaults.
    pub(crate) fn new(queue: Arc<str>, source_arn: Arc<str>) -> Self {
        Self {
            queue,
            is_text: true,
            is_persistent: false,
            is_redelivered: false,
            priority: 4,
            sent_at: None,
            expires_at: None,
            correlation_id: None,
            reply_to: None,
            jms_type: None,
            source_arn,
            received_at: SystemTime::now(),
            is_java_text: false,
        }
    }
}
