//! A RabbitMQ message, as Lambda names and shapes its fields.

use base64_simd::STANDARD as BASE64;
use serde::ser::Error as _;
use serde_json::{Value, json};

use super::properties::plain_json;
use super::received::details;
use crate::record::{Message, RabbitMqDetails};
#[cfg(feature = "cli")]
use crate::source::event::SampleRecord;
use crate::source::event::{EventEnvelope, EventFormat, EventRecord, EventSchema, PartialResponse};
#[cfg(feature = "cli")]
use crate::sources::broker::admin::{queue_in_sample_arn, sample_arn};

const SCHEMA: EventSchema = EventSchema {
    service_noun: "a RabbitMQ",
    source_noun: "a RabbitMQ queue",
    body_key: "data",
    body_is_record: false,
    filters_text_bodies: true,
    ignores_other_formats: true,
    fields: &["basicProperties", "redelivered"],
    attribute_fields: &[],
    identifier_path: "/basicProperties/messageId",
    has_envelopes: false,
    has_pointers: false,
    keeps_filtered_records: false,
};
/// The rest of a record, around its properties and its body.
const FRAME: &str = r#"{"basicProperties":,"data":"","redelivered":false},"#;

#[derive(Debug)]
pub(super) struct RabbitMqEventFormat;

impl EventFormat for RabbitMqEventFormat {
    fn schema(&self) -> &'static EventSchema {
        &SCHEMA
    }

    fn properties(&self, message: &Message) -> Option<Value> {
        details(message).map(super::properties::to_json)
    }

    fn field(&self, message: &Message, name: &str) -> Option<Value> {
        let details = details(message)?;
        match name {
            "basicProperties" => Some(basic_properties(details, message.body.len())),
            "redelivered" => Some(details.redelivered.into()),
            _ => None,
        }
    }

    fn source_arn<'a>(&self, message: &'a Message) -> &'a str {
        details(message).map_or("", |details| &details.source_arn)
    }

    fn envelope(&self) -> EventEnvelope {
        EventEnvelope::ByQueue { event_source: "aws:rmq", key: "rmqMessagesByQueue" }
    }

    fn queue_key(&self, message: &Message) -> String {
        details(message)
            .map(|details| format!("{}::{}", details.queue, details.virtual_host))
            .unwrap_or_default()
    }

    fn write_record(&self, json: &mut Vec<u8>, record: EventRecord<'_>) -> serde_json::Result<()> {
        let EventRecord { message, reruns, .. } = record;
        let details =
            details(message).ok_or_else(|| serde_json::Error::custom("a record is not from RabbitMQ"))?;
        let record = json!({
            "basicProperties": basic_properties(details, message.body.len()),
            "redelivered": details.redelivered || reruns > 0,
            "data": BASE64.encode_to_string(&message.body),
        });
        serde_json::to_writer(json, &record)
    }

    fn size(&self, message: &Message) -> usize {
        let properties = self.field(message, "basicProperties").unwrap_or_default().to_string();
        FRAME.len() + properties.len() + BASE64.encoded_length(message.body.len())
    }

    /// A message with no id of its own cannot be listed, since the function never sees the one made up for it.
    fn item_identifier<'a>(&self, message: &'a Message) -> &'a str {
        &message.id
    }

    fn partial_response(&self, first_failed: &Message) -> PartialResponse {
        if first_failed.key.is_some() { PartialResponse::RestAreUntried } else { PartialResponse::EachFailed }
    }

    #[cfg(feature = "cli")]
    fn sample_identifier(&self, number: usize) -> String {
        format!("message-{number}")
    }

    #[cfg(feature = "cli")]
    fn sample_arn(&self, region: &str, name: &str) -> String {
        sample_arn(region, name)
    }

    #[cfg(feature = "cli")]
    fn sample_record(&self, sample: SampleRecord<'_>) -> Message {
        let queue = queue_in_sample_arn(sample.source_arn);
        let properties = lapin::BasicProperties::default()
            .with_message_id(lapin::types::ShortString::truncated(sample.identifier))
            .with_delivery_mode(2);
        let details = RabbitMqDetails {
            queue: queue.into(),
            virtual_host: "/".into(),
            exchange: String::new(),
            routing_key: queue.into(),
            redelivered: false,
            properties,
            source_arn: sample.source_arn.into(),
        };
        let source = crate::record::SourceDetails::RabbitMq(Box::new(details));
        Message::new(sample.identifier.into(), sample.body, None, source)
    }
}

fn basic_properties(details: &RabbitMqDetails, body_size: usize) -> Value {
    let properties = &details.properties;
    let as_bytes = |bytes: &[u8]| json!({ "bytes": bytes });
    let headers = properties.headers().iter().flatten();
    let headers: Value = headers.map(|(name, value)| (name.as_str(), plain_json(value, as_bytes))).collect();
    let timestamp = details.timestamp().and_then(|time| jiff::Timestamp::try_from(time).ok());
    json!({
        "contentType": details.content_type(),
        "contentEncoding": details.content_encoding(),
        "headers": headers,
        // AWS's types require these two, which a message need not have.
        "deliveryMode": properties.delivery_mode().unwrap_or(1),
        "priority": details.priority().unwrap_or(0),
        "correlationId": details.correlation_id(),
        "replyTo": details.reply_to(),
        "expiration": details.expiration(),
        "messageId": details.message_id(),
        "timestamp": timestamp.map(|time| time.strftime("%b %-d, %Y, %-I:%M:%S %p").to_string()),
        "type": details.message_type(),
        "userId": details.user_id(),
        "appId": details.app_id(),
        "clusterId": properties.cluster_id(),
        "bodySize": body_size,
    })
}
