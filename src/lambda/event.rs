//! A record's fields, as Lambda names and shapes them.

use std::time::{SystemTime, UNIX_EPOCH};

use base64_simd::STANDARD as BASE64;
use serde_json::{Map, Value, json};

use crate::handler::Message;
use crate::{Attribute, QueueDetails, SourceDetails};

/// The fields beside the body that a filter can see.
pub(crate) const QUEUE_FIELDS: &[&str] =
    &["messageId", "attributes", "messageAttributes", "eventSource", "eventSourceARN", "awsRegion"];
pub(crate) const STREAM_FIELDS: &[&str] = &[
    "partitionKey",
    "sequenceNumber",
    "approximateArrivalTimestamp",
    "kinesisSchemaVersion",
    "eventID",
    "eventName",
    "eventVersion",
    "eventSource",
    "eventSourceARN",
    "awsRegion",
];
/// The fields of each of the `messageAttributes`.
pub(crate) const ATTRIBUTE_FIELDS: &[&str] =
    &["stringValue", "binaryValue", "dataType", "stringListValues", "binaryListValues"];
/// The first so many of those stand under `kinesis` in a function's event.
#[cfg(any(feature = "lambda", feature = "cli"))]
pub(super) const NESTED_STREAM_FIELDS: usize = 4;

pub(super) fn source_arn(message: &Message) -> &str {
    match &message.source {
        SourceDetails::Queue(queue) => &queue.queue_arn,
        SourceDetails::Stream(stream) => &stream.stream_arn,
    }
}

pub(crate) fn field(message: &Message, name: &str) -> Option<Value> {
    use SourceDetails::{Queue, Stream};
    let arn = source_arn(message);
    Some(match (&message.source, name) {
        (_, "eventSourceARN") => arn.into(),
        (_, "awsRegion") => arn.split(':').nth(3)?.into(),
        (Queue(_), "eventSource") => "aws:sqs".into(),
        (Queue(_), "messageId") | (Stream(_), "eventID") => (*message.id).into(),
        (Queue(queue), "attributes") => system_attributes(queue),
        (Queue(_), "messageAttributes") => {
            message.attributes.iter().map(|(name, value)| (name.clone(), attribute(value))).collect()
        }
        (Stream(_), "eventSource") => "aws:kinesis".into(),
        (Stream(_), "eventName") => "aws:kinesis:record".into(),
        (Stream(_), "eventVersion" | "kinesisSchemaVersion") => "1.0".into(),
        (Stream(stream), "partitionKey") => stream.partition_key.as_deref()?.into(),
        (Stream(stream), "sequenceNumber") => (*stream.sequence_number).into(),
        (Stream(stream), "approximateArrivalTimestamp") => (millis(stream.arrived_at) as f64 / 1000.0).into(),
        _ => return None,
    })
}

fn millis(time: SystemTime) -> u128 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis()
}

fn system_attributes(queue: &QueueDetails) -> Value {
    let attributes = [
        ("ApproximateReceiveCount", Some(queue.receive_count.to_string())),
        ("SentTimestamp", queue.sent_at.map(|time| millis(time).to_string())),
        ("ApproximateFirstReceiveTimestamp", queue.first_received_at.map(|time| millis(time).to_string())),
        ("SenderId", queue.sender_id.clone()),
        ("MessageGroupId", queue.group_id.as_deref().map(str::to_owned)),
        ("MessageDeduplicationId", queue.deduplication_id.clone()),
        ("SequenceNumber", queue.sequence_number.clone()),
        ("AWSTraceHeader", queue.trace_header.clone()),
    ];
    attributes
        .into_iter()
        .filter_map(|(name, value)| Some((name.to_owned(), Value::from(value?))))
        .collect::<Map<_, _>>()
        .into()
}

fn attribute(attribute: &Attribute) -> Value {
    let mut fields =
        json!({ "dataType": attribute.data_type, "stringListValues": [], "binaryListValues": [] });
    match attribute.as_str() {
        Some(text) => fields["stringValue"] = text.into(),
        None => fields["binaryValue"] = BASE64.encode_to_string(attribute.as_bytes()).into(),
    }
    fields
}
