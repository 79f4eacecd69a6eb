//! An SQS message, as Lambda names and shapes its fields.

use std::borrow::Cow;
use std::num::NonZeroU128;

use serde::ser::{Error as _, Serialize, SerializeMap, Serializer};
use serde_json::Value;

use crate::record::{Message, QueueDetails, SourceDetails, lossy_text};
use crate::source::event::{
    ATTRIBUTE_FIELDS, EventFormat, EventRecord, EventSchema, PartialResponse, RECORD_OVERHEAD,
    attributes_field, attributes_size, epoch_millis, escaped_length, region_field,
};
#[cfg(feature = "cli")]
use crate::source::event::{SAMPLE_ACCOUNT, SampleRecord};

const SCHEMA: EventSchema = EventSchema {
    service_noun: "an SQS",
    source_noun: "a queue",
    body_key: "body",
    body_is_record: false,
    filters_text_bodies: true,
    ignores_other_formats: false,
    fields: &["messageId", "attributes", "messageAttributes", "eventSource", "eventSourceARN", "awsRegion"],
    attribute_fields: ATTRIBUTE_FIELDS,
    identifier_path: "/messageId",
    has_envelopes: true,
    has_pointers: true,
    keeps_filtered_records: false,
};

#[derive(Debug)]
pub(crate) struct SqsEventFormat;

impl EventFormat for SqsEventFormat {
    fn schema(&self) -> &'static EventSchema {
        &SCHEMA
    }

    fn field(&self, message: &Message, name: &str) -> Option<Value> {
        let queue = details(message)?;
        Some(match name {
            "messageId" => (*message.id).into(),
            "attributes" => system_attributes(queue, 0).collect(),
            "messageAttributes" => attributes_field(message),
            "eventSource" => "aws:sqs".into(),
            "eventSourceARN" => (*queue.queue_arn).into(),
            "awsRegion" => region_field(&queue.queue_arn)?,
            _ => return None,
        })
    }

    fn source_arn<'a>(&self, message: &'a Message) -> &'a str {
        details(message).map_or("", |queue| &queue.queue_arn)
    }

    fn write_record(&self, json: &mut Vec<u8>, record: EventRecord<'_>) -> serde_json::Result<()> {
        let message = record.message;
        let queue =
            details(message).ok_or_else(|| serde_json::Error::custom("a record is not from a queue"))?;
        let mut serializer = serde_json::Serializer::new(json);
        let mut object = serializer.serialize_map(None)?;
        for &name in SCHEMA.fields {
            if name == "attributes" {
                object.serialize_entry(name, &SystemAttributeMap(queue, record.reruns))?;
            } else if let Some(value) = self.field(message, name) {
                object.serialize_entry(name, &value)?;
            }
        }
        object.serialize_entry(SCHEMA.body_key, &lossy_text(&message.body))?;
        if let Some(receipt) = &queue.receipt {
            let hex = |md5: Option<NonZeroU128>| md5.map(|md5| format!("{md5:032x}"));
            object.serialize_entry("receiptHandle", &*receipt.handle)?;
            object.serialize_entry("md5OfBody", &hex(receipt.md5_of_body))?;
            object.serialize_entry("md5OfMessageAttributes", &hex(receipt.md5_of_attributes))?;
        }
        object.end()
    }

    fn size(&self, message: &Message) -> usize {
        let details = details(message).map_or(0, details_size);
        RECORD_OVERHEAD + details + attributes_size(message) + escaped_length(&message.body)
    }

    fn item_identifier<'a>(&self, message: &'a Message) -> &'a str {
        &message.id
    }

    fn partial_response(&self, first_failed: &Message) -> PartialResponse {
        PartialResponse::by_key(first_failed)
    }

    fn trace_header<'a>(&self, message: &'a Message) -> Option<&'a str> {
        details(message)?.trace_header.as_deref()
    }

    #[cfg(feature = "cli")]
    fn sample_identifier(&self, number: usize) -> String {
        format!("00000000-0000-4000-a000-{number:012}")
    }

    #[cfg(feature = "cli")]
    fn sample_arn(&self, region: &str, name: &str) -> String {
        format!("arn:aws:sqs:{region}:{SAMPLE_ACCOUNT}:{name}")
    }

    #[cfg(feature = "cli")]
    fn sample_record(&self, sample: SampleRecord<'_>) -> Message {
        use md5::{Digest, Md5};

        use crate::record::Receipt;

        let id = sample.identifier;
        let if_fifo = |text: &str| sample.source_arn.ends_with(".fifo").then(|| text.to_owned());
        let md5_of_body = NonZeroU128::new(u128::from_be_bytes(Md5::digest(&sample.body).into()));
        let details = QueueDetails {
            queue_arn: sample.source_arn.into(),
            sent_at: Some(sample.sent_at),
            first_received_at: Some(sample.sent_at),
            sender_id: Some(SAMPLE_ACCOUNT.into()),
            receive_count: 1,
            group_id: if_fifo("invoke").map(Into::into),
            deduplication_id: if_fifo(id),
            sequence_number: if_fifo(&id.replace(|c: char| !c.is_ascii_digit(), "")),
            receipt: Some(Receipt { handle: id.into(), md5_of_body, md5_of_attributes: None }),
            ..QueueDetails::default()
        };
        Message::new(id.into(), sample.body, details.group_id.clone(), SourceDetails::Queue(details))
    }
}

fn details(message: &Message) -> Option<&QueueDetails> {
    let SourceDetails::Queue(queue) = &message.source else { return None };
    Some(queue)
}

fn details_size(queue: &QueueDetails) -> usize {
    let texts = [
        queue.receipt.as_ref().map(|receipt| &*receipt.handle),
        queue.sender_id.as_deref(),
        queue.group_id.as_deref(),
        queue.deduplication_id.as_deref(),
        queue.trace_header.as_deref(),
        queue.dead_letter_source_arn.as_deref(),
    ];
    queue.queue_arn.len() + texts.iter().flatten().map(|text| escaped_length(text.as_bytes())).sum::<usize>()
}

/// In Lambda, each retry is a receive, so `reruns` adds to the count.
fn system_attributes(
    queue: &QueueDetails,
    reruns: u32,
) -> impl Iterator<Item = (&'static str, Cow<'_, str>)> {
    let time = |time| Cow::from(epoch_millis(time).to_string());
    let attributes = [
        ("ApproximateReceiveCount", Some(queue.receive_count.saturating_add(reruns).to_string().into())),
        ("SentTimestamp", queue.sent_at.map(time)),
        ("ApproximateFirstReceiveTimestamp", queue.first_received_at.map(time)),
        ("SenderId", queue.sender_id.as_deref().map(Cow::from)),
        ("MessageGroupId", queue.group_id.as_deref().map(Cow::from)),
        ("MessageDeduplicationId", queue.deduplication_id.as_deref().map(Cow::from)),
        ("SequenceNumber", queue.sequence_number.as_deref().map(Cow::from)),
        ("AWSTraceHeader", queue.trace_header.as_deref().map(Cow::from)),
        ("DeadLetterQueueSourceArn", queue.dead_letter_source_arn.as_deref().map(Cow::from)),
    ];
    attributes.into_iter().filter_map(|(name, value)| Some((name, value?)))
}

/// Writes [`system_attributes`] without building a map of them.
struct SystemAttributeMap<'a>(&'a QueueDetails, u32);

impl Serialize for SystemAttributeMap<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(system_attributes(self.0, self.1))
    }
}
