//! A message of ActiveMQ, as Lambda names and shapes its fields.

use std::time::SystemTime;

use base64_simd::STANDARD as BASE64;
use serde::ser::{Error as _, SerializeMap, Serializer};
use serde_json::{Value, json};

use super::received::details;
use crate::record::Message;
#[cfg(feature = "cli")]
use crate::record::{ActiveMqDetails, SourceDetails};
#[cfg(feature = "cli")]
use crate::source::event::SampleRecord;
use crate::source::event::{
    EventEnvelope, EventFormat, EventRecord, EventSchema, PartialResponse, RECORD_OVERHEAD, epoch_millis,
    escaped_length,
};
#[cfg(feature = "cli")]
use crate::sources::broker::admin::{queue_in_sample_arn, sample_arn};

const SCHEMA: EventSchema = EventSchema {
    service_noun: "an ActiveMQ",
    source_noun: "a queue of ActiveMQ",
    body_key: "data",
    body_is_record: false,
    filters_text_bodies: true,
    ignores_other_formats: true,
    fields: &[
        "messageID",
        "messageType",
        "deliveryMode",
        "replyTo",
        "type",
        "expiration",
        "priority",
        "correlationID",
        "redelivered",
        "destination",
        "timestamp",
        "brokerInTime",
        "brokerOutTime",
        "properties",
    ],
    attribute_fields: &[],
    identifier_path: "/messageID",
    has_envelopes: false,
    has_pointers: false,
    keeps_filtered_records: false,
};

#[derive(Debug)]
pub(super) struct ActiveMqEventFormat;

impl EventFormat for ActiveMqEventFormat {
    fn schema(&self) -> &'static EventSchema {
        &SCHEMA
    }

    fn properties(&self, message: &Message) -> Option<Value> {
        super::properties::to_json(message)
    }

    fn field(&self, message: &Message, name: &str) -> Option<Value> {
        let details = details(message)?;
        let millis = |time: Option<SystemTime>| Value::from(time.map_or(0, epoch_millis) as i64);
        Some(match name {
            "messageID" => (*message.id).into(),
            "messageType" => if details.is_text { "jms/text-message" } else { "jms/bytes-message" }.into(),
            "deliveryMode" => if details.is_persistent { 2 } else { 1 }.into(),
            "replyTo" => jms_destination(details.reply_to.as_deref()?).into(),
            "type" => details.jms_type.as_deref()?.into(),
            "expiration" => millis(details.expires_at),
            "priority" => details.priority.into(),
            "correlationID" => details.correlation_id.as_deref()?.into(),
            "redelivered" => details.is_redelivered.into(),
            "destination" => json!({ "physicalName": *details.queue }),
            // STOMP does not show the broker's own times, so the nearest that are known stand in for them.
            "timestamp" | "brokerInTime" => millis(details.sent_at),
            "brokerOutTime" => millis(Some(details.received_at)),
            "properties" => message.attributes.iter().map(|(name, value)| (name, value.as_str())).collect(),
            _ => return None,
        })
    }

    fn source_arn<'a>(&self, message: &'a Message) -> &'a str {
        details(message).map_or("", |details| &details.source_arn)
    }

    fn envelope(&self) -> EventEnvelope {
        EventEnvelope::List { event_source: "aws:mq", key: "messages" }
    }

    fn write_record(&self, json: &mut Vec<u8>, record: EventRecord<'_>) -> serde_json::Result<()> {
        let message = record.message;
        details(message).ok_or_else(|| serde_json::Error::custom("a record is not from ActiveMQ"))?;
        let mut serializer = serde_json::Serializer::new(json);
        let mut object = serializer.serialize_map(None)?;
        for &name in SCHEMA.fields {
            // In Lambda, each retry would have been a delivery.
            let is_rerun = name == "redelivered" && record.reruns > 0;
            object.serialize_entry(
                name,
                &if is_rerun { Some(true.into()) } else { self.field(message, name) },
            )?;
        }
        object.serialize_entry(SCHEMA.body_key, &BASE64.encode_to_string(&message.body))?;
        object.end()
    }

    fn size(&self, message: &Message) -> usize {
        let standard = details(message).into_iter().flat_map(|details| {
            let optional = [&details.correlation_id, &details.reply_to, &details.jms_type];
            optional.into_iter().flatten().map(String::as_str).chain([&*details.queue, &*details.source_arn])
        });
        let own = message.attributes.iter().flat_map(|(name, value)| [name.as_bytes(), value.as_bytes()]);
        let texts = standard.chain([&*message.id]).map(str::as_bytes).chain(own);
        let quoted: usize = texts.map(|text| escaped_length(text) + r#""","#.len()).sum();
        RECORD_OVERHEAD + quoted + BASE64.encoded_length(message.body.len())
    }

    fn item_identifier<'a>(&self, message: &'a Message) -> &'a str {
        &message.id
    }

    /// Only an exclusive consumer's batch has messages that must stay in order with each other.
    fn partial_response(&self, first_failed: &Message) -> PartialResponse {
        let is_in_line = first_failed.key.as_ref().is_some_and(|key| *key != first_failed.id);
        if is_in_line { PartialResponse::ListedAreUntried } else { PartialResponse::EachFailed }
    }

    #[cfg(feature = "cli")]
    fn sample_identifier(&self, number: usize) -> String {
        format!("ID:pollwright-1:1:1:1:{number}")
    }

    #[cfg(feature = "cli")]
    fn sample_arn(&self, region: &str, name: &str) -> String {
        sample_arn(region, name)
    }

    #[cfg(feature = "cli")]
    fn sample_record(&self, sample: SampleRecord<'_>) -> Message {
        let queue = queue_in_sample_arn(sample.source_arn);
        let details = ActiveMqDetails {
            is_text: str::from_utf8(&sample.body).is_ok(),
            is_persistent: true,
            sent_at: Some(sample.sent_at),
            received_at: sample.sent_at,
            ..ActiveMqDetails::new(queue.into(), sample.source_arn.into())
        };
        Message::new(sample.identifier.into(), sample.body, None, SourceDetails::ActiveMq(Box::new(details)))
    }
}

/// A destination as JMS writes it, such as `queue://replies` for STOMP's `/queue/replies`.
fn jms_destination(stomp: &str) -> String {
    match stomp.strip_prefix('/').and_then(|path| path.split_once('/')) {
        Some((kind, name)) => format!("{}://{name}", kind.trim_start_matches("remote-")),
        None => stomp.into(),
    }
}

#[cfg(test)]
mod tests {
    use aws_lambda_events::activemq::ActiveMqMessage;

    use super::*;
    use crate::sources::activemq::config::PROTOCOL;
    use crate::sources::activemq::frame::Frame;
    use crate::sources::activemq::received::Receiver;
    use crate::sources::broker::BrokerSettings;

    fn record(frame: Frame, reruns: u32) -> ActiveMqMessage {
        let broker = BrokerSettings::new(&PROTOCOL, Some("stomp://mq".into()), "orders".into());
        let (message, mut json) = (Receiver::new(&broker, "orders").message(frame), Vec::new());
        ActiveMqEventFormat
            .write_record(&mut json, EventRecord { message: &message, reruns, mapping: "" })
            .unwrap();
        assert!(json.len() <= ActiveMqEventFormat.size(&message));
        serde_json::from_slice(&json).unwrap()
    }

    #[test]
    fn aws_types_read_every_field() {
        let odd = "\u{1}".repeat(1000);
        let headers = [
            ("message-id", "ID:1"),
            ("content-length", "2"),
            ("persistent", "true"),
            ("priority", "7"),
            ("timestamp", "1000"),
            ("expires", "2000"),
            ("correlation-id", &odd),
            ("reply-to", "/queue/replies"),
            ("type", "order"),
            ("tenant", &odd),
        ];
        let frame =
            headers.into_iter().fold(Frame::new("MESSAGE"), |frame, (name, value)| frame.header(name, value));
        let mut read = serde_json::to_value(record(Frame { body: vec![0, 255].into(), ..frame }, 0)).unwrap();
        assert!(read["brokerOutTime"].take().as_i64().unwrap() > 1000);
        let expected = json!({
            "messageID": "ID:1", "messageType": "jms/bytes-message", "data": "AP8=", "deliveryMode": 2, "priority": 7,
            "timestamp": 1000, "brokerInTime": 1000, "brokerOutTime": null, "expiration": 2000, "correlationID": odd,
            "replyTo": "queue://replies", "type": "order", "redelivered": false, "properties": { "tenant": odd },
            "destination": { "physicalName": "orders" },
        });
        assert_eq!(read, expected);
    }

    #[test]
    fn a_message_with_no_headers_is_read_too_and_a_retry_counts_as_a_redelivery() {
        let read = record(Frame::new("MESSAGE").header("timestamp", u64::MAX).header("priority", "high"), 1);
        assert_eq!((read.message_type.as_deref(), read.priority), (Some("jms/text-message"), 4));
        assert!(read.redelivered);
    }
}
