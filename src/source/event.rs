//! How a source's records appear in Lambda's events, which is also the shape that filters see.

// Most of this is used only to run Lambda functions, in this process or from the command.
#![cfg_attr(not(feature = "cli"), allow(dead_code))]

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::time::{SystemTime, UNIX_EPOCH};

use base64_simd::STANDARD as BASE64;
use bytes::Bytes;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::aws::Arn;
use crate::record::{Attribute, Message, Window};

/// The bytes of a record's field names in an event, and of those of its values that are short.
pub(crate) const RECORD_OVERHEAD: usize = 768;
/// The bytes of an attribute's field names in an event.
const ATTRIBUTE_OVERHEAD: usize = 96;
/// The fields of each attribute in [`attributes_field`].
pub(crate) const ATTRIBUTE_FIELDS: &[&str] =
    &["stringValue", "binaryValue", "dataType", "stringListValues", "binaryListValues"];

/// All that payloads, filters, traces and Lambda functions know of a source's records.
pub(crate) trait EventFormat: Debug + Sync {
    fn schema(&self) -> &'static EventSchema;

    /// One of the schema's [`fields`](EventSchema::fields), if the record has it.
    fn field(&self, message: &Message, name: &str) -> Option<Value>;

    /// The record's `eventSourceARN`.
    fn source_arn<'a>(&self, message: &'a Message) -> &'a str;

    /// Where the event has its list of records.
    fn envelope(&self) -> EventEnvelope {
        EventEnvelope::Records
    }

    /// The name of the record's list, in an [`EventEnvelope::ByQueue`].
    fn queue_key(&self, _message: &Message) -> String {
        String::new()
    }

    /// Appends the record's JSON, as an element of the event's list.
    fn write_record(&self, json: &mut Vec<u8>, record: EventRecord<'_>) -> serde_json::Result<()>;

    /// At most how many bytes [`write_record`](Self::write_record) appends.
    fn size(&self, message: &Message) -> usize;

    /// What a function lists in `batchItemFailures` to fail this record. Records may share it.
    fn item_identifier<'a>(&self, message: &'a Message) -> &'a str;

    /// How to read a list of failures, given the first record of the batch that is in it.
    fn partial_response(&self, first_failed: &Message) -> PartialResponse;

    /// The producer's X-Ray header, if the source carries one outside the attributes.
    fn trace_header<'a>(&self, _message: &'a Message) -> Option<&'a str> {
        None
    }

    /// A broker's own properties and headers, as a dead letter keeps them.
    fn properties(&self, _message: &Message) -> Option<Value> {
        None
    }

    /// A made-up item identifier for the record of this number, for `pollwright invoke`.
    #[cfg(feature = "cli")]
    fn sample_identifier(&self, number: usize) -> String;

    /// A made-up ARN for a source of this name.
    #[cfg(feature = "cli")]
    fn sample_arn(&self, region: &str, name: &str) -> String;

    /// A record as the source would have delivered it.
    #[cfg(feature = "cli")]
    fn sample_record(&self, sample: SampleRecord<'_>) -> Message;
}

/// What is the same for all of a source's records.
pub(crate) struct EventSchema {
    /// The service and the source as errors name them, as in "an SQS" event and on "a queue".
    pub service_noun: &'static str,
    pub source_noun: &'static str,
    /// The key under which a filter finds the body.
    pub body_key: &'static str,
    /// Whether a message's body is the whole record, as Lambda's event has it, and not only that key's value.
    pub body_is_record: bool,
    /// Whether a filter can test the body as plain text, and not only as a JSON object.
    pub filters_text_bodies: bool,
    /// Whether a pattern's part for the body is ignored if the body has another format: text for a pattern
    /// of JSON, the reverse, or not UTF-8. Otherwise such a record does not match.
    pub ignores_other_formats: bool,
    /// The fields beside the body that a filter can see.
    pub fields: &'static [&'static str],
    /// The fields of each of the `messageAttributes`.
    pub attribute_fields: &'static [&'static str],
    /// Where a record of an event has its item identifier, as a JSON pointer.
    pub identifier_path: &'static str,
    /// Whether a body may be an SNS envelope.
    pub has_envelopes: bool,
    /// Whether a body may point to a payload in S3.
    pub has_pointers: bool,
    /// Whether a record that was filtered out stays in the source, and so can be replayed.
    pub keeps_filtered_records: bool,
}

/// What surrounds the records of an event.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum EventEnvelope {
    /// `{"Records": […]}`
    Records,
    /// `{"eventSource": …, "eventSourceArn": …, KEY: […]}`
    List { event_source: &'static str, key: &'static str },
    /// `{"eventSource": …, "eventSourceArn": …, KEY: {QUEUE: […]}}`
    ByQueue { event_source: &'static str, key: &'static str },
}

impl EventEnvelope {
    /// The `eventSource` beside the records, if they have none of their own.
    pub fn event_source(self) -> Option<&'static str> {
        match self {
            Self::Records => None,
            Self::List { event_source, .. } | Self::ByQueue { event_source, .. } => Some(event_source),
        }
    }

    /// The event's key for its records.
    pub fn key(self) -> &'static str {
        match self {
            Self::Records => "Records",
            Self::List { key, .. } | Self::ByQueue { key, .. } => key,
        }
    }

    /// The records in the value of [`key`](Self::key). `None` if it has another shape.
    pub fn records(self, value: &RawValue) -> Option<Vec<&RawValue>> {
        if !matches!(self, Self::ByQueue { .. }) {
            return serde_json::from_str(value.get()).ok();
        }
        let by_queue: BTreeMap<String, Vec<&RawValue>> = serde_json::from_str(value.get()).ok()?;
        Some(by_queue.into_values().flatten().collect())
    }
}

/// A record on its way into a function's event.
#[derive(Clone, Copy)]
pub(crate) struct EventRecord<'a> {
    pub message: &'a Message,
    /// The retries in place so far. In Lambda, each would have been a delivery.
    pub reruns: u32,
    pub mapping: &'a str,
}

/// What a function's `batchItemFailures` says of the records from the first that it lists.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum PartialResponse {
    /// Each listed record failed, and the others succeeded.
    EachFailed,
    /// The first failed. The other listed records may not have run, and the unlisted ones succeeded.
    ListedAreUntried,
    /// The first failed, and any record after it may not have run.
    RestAreUntried,
}

impl PartialResponse {
    /// Where order holds, as on a FIFO queue, a function stops at its first failure and lists the rest.
    pub fn by_key(first_failed: &Message) -> Self {
        if first_failed.key.is_some() { Self::ListedAreUntried } else { Self::EachFailed }
    }
}

/// What `pollwright invoke` makes a record of.
pub(crate) struct SampleRecord<'a> {
    pub source_arn: &'a str,
    pub identifier: &'a str,
    pub body: Bytes,
    pub sent_at: SystemTime,
    pub window: Option<Window>,
}

/// The account of every made-up ARN.
pub(crate) const SAMPLE_ACCOUNT: &str = "000000000000";
/// The shard of every made-up record and window.
pub(crate) const SAMPLE_SHARD: &str = "shardId-000000000000";

/// The `awsRegion` that goes with an `eventSourceARN`.
pub(crate) fn region_field(source_arn: &str) -> Option<Value> {
    Arn::parse(source_arn).map(|arn| arn.region.into())
}

/// The length of text inside a JSON string.
pub(crate) fn escaped_length(text: &[u8]) -> usize {
    // With no branches and a narrow sum, this is compiled to vector instructions.
    let extra = |&byte: &u8| {
        let is_quoted = (byte == b'"') | (byte == b'\\');
        let has_short_form = (byte == b'\n') | (byte == b'\r') | (byte == b'\t');
        u16::from(u8::from(is_quoted) + 5 * u8::from(byte < b' ') - 4 * u8::from(has_short_form))
    };
    let of_chunk = |chunk: &[u8]| usize::from(chunk.iter().map(extra).sum::<u16>());
    text.len() + text.chunks(4096).map(of_chunk).sum::<usize>()
}

pub(crate) fn epoch_millis(time: SystemTime) -> u128 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis()
}

/// `messageAttributes`, in the shape that it has in an SQS event.
pub(crate) fn attributes_field(message: &Message) -> Value {
    message.attributes.iter().map(|(name, value)| (name.clone(), attribute(value))).collect()
}

/// At most how many bytes [`attributes_field`] has as JSON.
pub(crate) fn attributes_size(message: &Message) -> usize {
    message.attributes.iter().map(|(name, value)| attribute_size(name, value)).sum()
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

fn attribute_size(name: &str, attribute: &Attribute) -> usize {
    let value = match attribute.as_str() {
        Some(text) => escaped_length(text.as_bytes()),
        None => BASE64.encoded_length(attribute.as_bytes().len()),
    };
    ATTRIBUTE_OVERHEAD + name.len() + escaped_length(attribute.data_type.as_bytes()) + value
}

#[cfg(test)]
mod tests {
    use super::escaped_length;

    #[test]
    fn escaped_text_is_measured_as_serde_writes_it_or_longer() {
        for character in (0..=255).map(char::from) {
            let text = character.to_string().repeat(20_000);
            let written = serde_json::to_string(&text).unwrap().len() - 2;
            let slack = if matches!(character, '\u{8}' | '\u{C}') { 3 } else { 1 };
            assert_eq!(escaped_length(text.as_bytes()), slack * written, "{character:?}");
        }
    }
}
