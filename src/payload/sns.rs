//! The envelope that SNS puts around a message, unless its subscription has raw delivery.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use memchr::memmem::Finder;
use serde::Deserialize;
use serde_json::Value;

use crate::handler::Message;
use crate::{Attribute, AttributeValue, Failure};

/// Spares nearly every other body a parse.
static TOPIC_ARN: LazyLock<Finder<'static>> = LazyLock::new(|| Finder::new("\"TopicArn\""));

#[derive(Deserialize, Default)]
#[serde(rename_all = "PascalCase", default)]
struct Envelope {
    r#type: Value,
    topic_arn: Value,
    message_id: Value,
    message: Value,
    message_attributes: Value,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct WireAttribute {
    r#type: String,
    value: String,
}

/// The message as raw delivery would have brought it, or `None` if it is in no envelope.
pub(super) fn unwrap(message: &Message) -> Option<Result<Message, Failure>> {
    let body = message.body.trim_ascii_start();
    TOPIC_ARN.find(body.strip_prefix(b"{")?)?;
    let damaged = |what| Failure::reject(format!("the SNS envelope is damaged: {what}"));
    let Ok(envelope) = serde_json::from_slice::<Envelope>(body) else {
        let has = |text: &str| memchr::memmem::find(body, text.as_bytes()).is_some();
        let is_json = serde_json::from_slice::<serde::de::IgnoredAny>(body).is_ok();
        return (!is_json && has("\"Notification\"") && has(":sns:")).then(|| Err(damaged("it is not JSON")));
    };
    let is_topic = envelope
        .topic_arn
        .as_str()
        .is_some_and(|arn| arn.starts_with("arn:") && arn.split(':').nth(2) == Some("sns"));
    if envelope.r#type != "Notification" || !is_topic || !envelope.message_id.is_string() {
        return None;
    }
    let Value::String(inner) = envelope.message else { return Some(Err(damaged("its Message is not text"))) };
    let Some(attributes) = attributes(envelope.message_attributes) else {
        return Some(Err(damaged("its MessageAttributes cannot be read")));
    };
    let mut unwrapped = Message { body: inner.into(), ..message.clone() };
    unwrapped.attributes.extend(attributes);
    Some(Ok(unwrapped))
}

fn attributes(json: Value) -> Option<BTreeMap<String, Attribute>> {
    let wire: Option<BTreeMap<String, WireAttribute>> = serde_json::from_value(json).ok()?;
    let read = |(name, WireAttribute { r#type: data_type, value }): (String, WireAttribute)| {
        let value = match data_type.starts_with("Binary") {
            true => AttributeValue::Binary(base64_simd::STANDARD.decode_to_vec(value).ok()?),
            false => AttributeValue::Text(value),
        };
        Some((name, Attribute { data_type, value }))
    };
    wire.into_iter().flatten().map(read).collect()
}
