//! Makes a message of a MESSAGE frame.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bytes::Bytes;

use super::frame::Frame;
use crate::record::{ActiveMqDetails, Attribute, AttributeValue, Message, SourceDetails};
use crate::sources::broker::BrokerSettings;

/// Whether this may be a map, object, stream or blob message. STOMP shows those just as it shows empty text.
pub(super) fn may_hide_body(frame: &Frame) -> bool {
    frame.body.is_empty() && frame.get("content-length").is_none()
}

/// What the messages of one queue have in common.
#[derive(Clone)]
pub(super) struct Receiver {
    pub queue: Arc<str>,
    source_arn: Arc<str>,
}

impl Receiver {
    pub fn new(broker: &BrokerSettings, queue: &str) -> Self {
        Self { queue: queue.into(), source_arn: broker.source_arn().into() }
    }

    /// The message has no key.
    pub fn message(&self, frame: Frame) -> Message {
        let mut details = ActiveMqDetails::new(Arc::clone(&self.queue), Arc::clone(&self.source_arn));
        details.is_text = frame.get("content-length").is_none()
            || frame.get("amq-msg-type").is_some_and(|kind| kind.eq_ignore_ascii_case("text"));
        let mut id = String::new();
        let mut attributes = BTreeMap::new();
        // Backwards, since the first header of a name counts.
        for (name, value) in frame.headers.into_iter().rev() {
            match &*name {
                "message-id" => id = value,
                "timestamp" => details.sent_at = time(&value),
                "expires" => details.expires_at = time(&value),
                "priority" => details.priority = value.parse().unwrap_or(details.priority),
                "persistent" => details.is_persistent = value == "true",
                "redelivered" => details.is_redelivered = value == "true",
                "correlation-id" => details.correlation_id = Some(value),
                "reply-to" => details.reply_to = Some(value),
                "type" => details.jms_type = Some(value),
                "ack" | "subscription" | "destination" | "content-length" | "amq-msg-type" => {}
                _ => {
                    let attribute =
                        Attribute { data_type: "String".into(), value: AttributeValue::Text(value) };
                    attributes.insert(name.into_owned(), attribute);
                }
            }
        }
        let repaired = details.is_text.then(|| from_java_text(&frame.body)).flatten();
        details.is_java_text = repaired.is_some();
        let source = SourceDetails::ActiveMq(Box::new(details));
        Message { attributes, ..Message::new(id.into(), repaired.unwrap_or(frame.body), None, source) }
    }
}

/// Zero stands for none.
fn time(epoch_millis: &str) -> Option<SystemTime> {
    let millis = epoch_millis.parse().ok().filter(|&millis| millis > 0)?;
    UNIX_EPOCH.checked_add(Duration::from_millis(millis))
}

/// A JMS producer's text can come in Java's own form of UTF-8, which differs for NUL and for emoji.
fn from_java_text(body: &[u8]) -> Option<Bytes> {
    match simd_cesu8::mutf8::decode(body) {
        Ok(Cow::Owned(text)) => Some(text.into()),
        Ok(Cow::Borrowed(_)) | Err(_) => None,
    }
}

pub(super) fn details(message: &Message) -> Option<&ActiveMqDetails> {
    let SourceDetails::ActiveMq(details) = &message.source else { return None };
    Some(details)
}
