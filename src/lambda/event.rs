//! A record's fields, as Lambda names and shapes them.

use std::time::{SystemTime, UNIX_EPOCH};

use base64_simd::STANDARD as BASE64;
use serde_json::{Map, Value, json};

use crate::aws::Arn;
use crate::record::{Attribute, Message, QueueDetails, SourceDetails};

/// The fields beside the body that a filter can see.
pub(crate) const QUEUE_FIELDS: &[&str] =
    &["messageId", "attributes", "messageAttributes", "eventSource", "eventSourceARN", "awsRegion"];
pub(crate) const STREAM_FIELDS: &[&str] = &[
    "partitionKey",
    "sequenceNumber",
    "approximateArrivalTimestamp",
    "kinesisSchemaVersion",
    "encryptionType",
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
pub(super) const NESTED_STREAM_FIELDS: usize = 5;

pub(super) fn source_arn(message: &Message) -> &str {
    match &message.source {
        SourceDetails::Queue(queue) => &queue.queue_arn,
        SourceDetails::Stream(stream) => stream.consumer_arn.as_ref().unwrap_or(&stream.stream_arn),
    }
}

pub(crate) fn field(message: &Message, name: &str) -> Option<Value> {
    use SourceDetails::{Queue, Stream};
    let arn = source_arn(message);
    Some(match (&message.source, name) {
        (_, "eventSourceARN") => arn.into(),
        (_, "awsRegion") => Arn::parse(arn)?.region.into(),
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
        (Stream(stream), "encryptionType") if stream.is_encrypted => "KMS".into(),
        (Stream(stream), "sequenceNumber") => (*stream.sequence_number).into(),
        (Stream(stream), "approximateArrivalTimestamp") => (millis(stream.arrived_at) as f64 / 1000.0).into(),
        _ => return None,
    })
}

/// At most how many bytes the record takes in an event's JSON.
pub(crate) fn size(message: &Message) -> usize {
    /// The names of the fields, and those of their values that have a fixed length or a short one.
    const RECORD: usize = 768;
    const ATTRIBUTE: usize = 96;
    let base64 = |bytes: &[u8]| BASE64.encoded_length(bytes.len());
    let own = match &message.source {
        SourceDetails::Queue(queue) => {
            let texts = [
                queue.receipt.as_ref().map(|receipt| &*receipt.handle),
                queue.sender_id.as_deref(),
                queue.group_id.as_deref(),
                queue.deduplication_id.as_deref(),
                queue.trace_header.as_deref(),
                queue.dead_letter_source_arn.as_deref(),
            ];
            escaped(&message.body)
                + texts.iter().flatten().map(|text| escaped(text.as_bytes())).sum::<usize>()
        }
        SourceDetails::Stream(stream) => {
            base64(&message.body) + stream.partition_key.as_ref().map_or(0, |key| escaped(key.as_bytes()))
        }
    };
    let attributes = message.attributes.iter().map(|(name, attribute)| {
        let value =
            attribute.as_str().map_or_else(|| base64(attribute.as_bytes()), |text| escaped(text.as_bytes()));
        ATTRIBUTE + name.len() + escaped(attribute.data_type.as_bytes()) + value
    });
    RECORD + source_arn(message).len() + own + attributes.sum::<usize>()
}

/// The length of text inside a JSON string.
fn escaped(text: &[u8]) -> usize {
    let length = |byte: &u8| match byte {
        b'"' | b'\\' | b'\n' | b'\r' | b'\t' => 2,
        ..b' ' => 6,
        _ => 1,
    };
    text.iter().map(length).sum()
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
        ("DeadLetterQueueSourceArn", queue.dead_letter_source_arn.clone()),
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
