//! A Kinesis record, as Lambda names and shapes its fields.

use base64_simd::STANDARD as BASE64;
use serde::ser::{Error as _, SerializeMap, Serializer};
use serde_json::Value;

use crate::aws::Arn;
use crate::record::{Message, SourceDetails, StreamDetails};
use crate::source::event::{
    EventFormat, EventRecord, EventSchema, PartialResponse, RECORD_OVERHEAD, epoch_millis, escaped_length,
    region_field,
};
#[cfg(feature = "cli")]
use crate::source::event::{SAMPLE_ACCOUNT, SAMPLE_SHARD, SampleRecord};

const SCHEMA: EventSchema = EventSchema {
    service_noun: "a Kinesis",
    source_noun: "a stream",
    body_key: "data",
    body_is_record: false,
    filters_text_bodies: false,
    ignores_other_formats: false,
    fields: &[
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
    ],
    attribute_fields: &[],
    identifier_path: "/kinesis/sequenceNumber",
    has_envelopes: true,
    has_pointers: true,
    keeps_filtered_records: true,
};
/// A function's event has this many of the first fields under `kinesis`. A filter sees them all at the top.
const NESTED_FIELDS: usize = 5;

#[derive(Debug)]
pub(crate) struct KinesisEventFormat;

impl EventFormat for KinesisEventFormat {
    fn schema(&self) -> &'static EventSchema {
        &SCHEMA
    }

    fn field(&self, message: &Message, name: &str) -> Option<Value> {
        let stream = details(message)?;
        Some(match name {
            "partitionKey" => stream.partition_key.as_deref()?.into(),
            "sequenceNumber" => (*stream.sequence_number).into(),
            "approximateArrivalTimestamp" => (epoch_millis(stream.arrived_at) as f64 / 1000.0).into(),
            "kinesisSchemaVersion" | "eventVersion" => "1.0".into(),
            "encryptionType" if stream.is_encrypted => "KMS".into(),
            "eventID" => (*message.id).into(),
            "eventName" => "aws:kinesis:record".into(),
            "eventSource" => "aws:kinesis".into(),
            "eventSourceARN" => self.source_arn(message).into(),
            "awsRegion" => region_field(self.source_arn(message))?,
            _ => return None,
        })
    }

    fn source_arn<'a>(&self, message: &'a Message) -> &'a str {
        details(message).map_or("", |stream| stream.consumer_arn.as_ref().unwrap_or(&stream.stream_arn))
    }

    fn write_record(&self, json: &mut Vec<u8>, record: EventRecord<'_>) -> serde_json::Result<()> {
        let message = record.message;
        let stream =
            details(message).ok_or_else(|| serde_json::Error::custom("a record is not from a stream"))?;
        let fields = |names: &'static [&str]| {
            names.iter().filter_map(|&name| Some((name, self.field(message, name)?)))
        };
        let (nested, outer) = SCHEMA.fields.split_at(NESTED_FIELDS);
        let mut kinesis: Value = fields(nested).collect();
        kinesis[SCHEMA.body_key] = BASE64.encode_to_string(&message.body).into();
        // AWS's types require a key, which a record need not have.
        kinesis["partitionKey"] = stream.partition_key.as_deref().unwrap_or_default().into();

        let mut serializer = serde_json::Serializer::new(json);
        let mut object = serializer.serialize_map(None)?;
        object.serialize_entry("kinesis", &kinesis)?;
        object.serialize_entry("invokeIdentityArn", &role_arn(&stream.stream_arn, record.mapping))?;
        fields(outer).try_for_each(|(name, value)| object.serialize_entry(name, &value))?;
        object.end()
    }

    fn size(&self, message: &Message) -> usize {
        let key = details(message).and_then(|stream| stream.partition_key.as_deref()).unwrap_or_default();
        let data = BASE64.encoded_length(message.body.len());
        RECORD_OVERHEAD + self.source_arn(message).len() + escaped_length(key.as_bytes()) + data
    }

    /// The records of a KPL aggregate share one sequence number.
    fn item_identifier<'a>(&self, message: &'a Message) -> &'a str {
        details(message).map_or(&message.id, |stream| &stream.sequence_number)
    }

    fn partial_response(&self, _: &Message) -> PartialResponse {
        PartialResponse::RestAreUntried
    }

    #[cfg(feature = "cli")]
    fn sample_identifier(&self, number: usize) -> String {
        format!("49{number:054}")
    }

    #[cfg(feature = "cli")]
    fn sample_arn(&self, region: &str, name: &str) -> String {
        format!("arn:aws:kinesis:{region}:{SAMPLE_ACCOUNT}:stream/{name}")
    }

    #[cfg(feature = "cli")]
    fn sample_record(&self, sample: SampleRecord<'_>) -> Message {
        let details = StreamDetails {
            stream_arn: sample.source_arn.into(),
            shard_id: SAMPLE_SHARD.into(),
            sequence_number: sample.identifier.into(),
            sub_sequence: None,
            partition_key: Some("invoke".into()),
            arrived_at: sample.sent_at,
            is_encrypted: false,
            consumer_arn: None,
        };
        let id = format!("{SAMPLE_SHARD}:{}", sample.identifier);
        let key = details.partition_key.clone();
        let message = Message::new(id.into(), sample.body, key, SourceDetails::Stream(details));
        Message { window: sample.window, ..message }
    }
}

fn details(message: &Message) -> Option<&StreamDetails> {
    let SourceDetails::Stream(stream) = &message.source else { return None };
    Some(stream)
}

/// A made-up role in the stream's account, in place of the function's execution role.
fn role_arn(stream_arn: &str, mapping: &str) -> String {
    let Arn { partition, account, .. } = Arn::parse(stream_arn).unwrap_or_default();
    let name: String =
        mapping.chars().filter(|&c| c.is_ascii_alphanumeric() || "-_.".contains(c)).take(64).collect();
    format!("arn:{partition}:iam::{account}:role/{name}")
}
