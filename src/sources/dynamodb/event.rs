//! A table's change in Lambda's event. A message's body is that record already, so it is only copied.

use serde::ser::Error as _;
use serde_json::Value;

use crate::payload::json;
use crate::record::{Message, SourceDetails, TableDetails};
use crate::source::event::{EventFormat, EventRecord, EventSchema, PartialResponse};
#[cfg(feature = "cli")]
use crate::source::event::{SAMPLE_ACCOUNT, SAMPLE_SHARD, SampleRecord};

const SCHEMA: EventSchema = EventSchema {
    service_noun: "a DynamoDB",
    source_noun: "a table",
    body_key: "dynamodb",
    body_is_record: true,
    filters_text_bodies: false,
    ignores_other_formats: false,
    fields: &[
        "eventID",
        "eventName",
        "eventVersion",
        "eventSource",
        "eventSourceARN",
        "awsRegion",
        "userIdentity",
    ],
    attribute_fields: &[],
    identifier_path: "/dynamodb/SequenceNumber",
    has_envelopes: false,
    has_pointers: false,
    keeps_filtered_records: true,
};

#[derive(Debug)]
pub(super) struct TableEventFormat;

impl EventFormat for TableEventFormat {
    fn schema(&self) -> &'static EventSchema {
        &SCHEMA
    }

    fn field(&self, message: &Message, name: &str) -> Option<Value> {
        let [value] = json::pick(str::from_utf8(&message.body).ok()?, [name]).ok()?;
        serde_json::from_str(value?).ok()
    }

    fn source_arn<'a>(&self, message: &'a Message) -> &'a str {
        details(message).map_or("", |table| &table.stream_arn)
    }

    fn write_record(&self, json: &mut Vec<u8>, record: EventRecord<'_>) -> serde_json::Result<()> {
        details(record.message).ok_or_else(|| serde_json::Error::custom("a record is not from a table"))?;
        json.extend_from_slice(&record.message.body);
        Ok(())
    }

    /// With the comma before it.
    fn size(&self, message: &Message) -> usize {
        message.body.len() + 1
    }

    fn item_identifier<'a>(&self, message: &'a Message) -> &'a str {
        details(message).map_or(&message.id, |table| &table.sequence_number)
    }

    fn partial_response(&self, _: &Message) -> PartialResponse {
        PartialResponse::RestAreUntried
    }

    #[cfg(feature = "cli")]
    fn sample_identifier(&self, number: usize) -> String {
        format!("{number}{:020}", 1)
    }

    #[cfg(feature = "cli")]
    fn sample_arn(&self, region: &str, name: &str) -> String {
        format!("arn:aws:dynamodb:{region}:{SAMPLE_ACCOUNT}:table/{name}/stream/2026-01-01T00:00:00.000")
    }

    #[cfg(feature = "cli")]
    fn sample_record(&self, sample: SampleRecord<'_>) -> Message {
        let details = TableDetails {
            stream_arn: sample.source_arn.into(),
            shard_id: SAMPLE_SHARD.into(),
            sequence_number: sample.identifier.into(),
            item_key: "invoke".into(),
            changed_at: sample.sent_at,
        };
        let id = format!("{SAMPLE_SHARD}:{}", sample.identifier);
        let body = super::admin::sample_insert(&sample).into();
        let key = Some(details.item_key.clone());
        Message { window: sample.window, ..Message::new(id.into(), body, key, SourceDetails::Table(details)) }
    }
}

fn details(message: &Message) -> Option<&TableDetails> {
    let SourceDetails::Table(table) = &message.source else { return None };
    Some(table)
}
