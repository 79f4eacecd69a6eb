//! The event that Firehose gives a transform function.

use std::collections::{HashMap, VecDeque};
use std::time::SystemTime;

use base64_simd::STANDARD as BASE64;
use serde::Serialize;
use serde_json::json;

use crate::aws::Arn;
use crate::handler::Outcomes;
use crate::lambda::{arn_beside_source, random_uuid};
use crate::payload::Binary;
use crate::record::{Failure, Record, SourceDetails};
use crate::source::event::epoch_millis;

/// Lambda's limit, less room for the fields beside the records.
pub(crate) const MAX_EVENT_BYTES: usize = (6 << 20) - 4096;

#[derive(Default)]
pub(super) struct TransformEvent {
    pub records: Vec<Record<Binary>>,
    /// The place in `records` of each `recordId`.
    pub places: HashMap<String, usize>,
    /// The elements of the event's list, with commas between them.
    elements: Vec<u8>,
}

impl TransformEvent {
    /// Takes records until the next would pass `most_bytes`. Those that cannot be sent get their outcomes.
    pub fn fill(
        waiting: &mut VecDeque<Record<Binary>>,
        most_bytes: usize,
        outcomes: &mut Outcomes,
    ) -> serde_json::Result<Self> {
        let mut event = Self::default();
        while let Some(record) = waiting.pop_front() {
            if outcomes.is_blocked(&record) {
                outcomes.set(&record, Err(Failure::untried()));
                continue;
            }
            let id = event.unused_id(&record);
            let element = serde_json::to_vec(&FirehoseRecord::new(&id, &record))?;
            // This comes first, so that a record that is too large fails only after those before it have run.
            if !event.records.is_empty() && event.elements.len() + element.len() >= most_bytes {
                waiting.push_front(record);
                break;
            }
            if element.len() > MAX_EVENT_BYTES {
                let reason = "the record is too large for a transform, whose event holds 6 MiB of base64";
                outcomes.set(&record, Err(Failure::reject(reason)));
                continue;
            }
            if !event.records.is_empty() {
                event.elements.push(b',');
            }
            event.elements.extend_from_slice(&element);
            event.places.insert(id, event.records.len());
            event.records.push(record);
        }
        Ok(event)
    }

    /// A broker's messages may share an id, or have none.
    fn unused_id(&self, record: &Record<Binary>) -> String {
        let mut id = record.id().to_owned();
        while id.is_empty() || self.places.contains_key(&id) {
            id = format!("{id}#{}", self.records.len());
        }
        id
    }

    /// The delivery stream has the mapping's name, and is in its source's region and account.
    pub fn to_json(&self, mapping: &str, source_arn: &str) -> serde_json::Result<Vec<u8>> {
        let delivery_stream = arn_beside_source(source_arn, "firehose", &format!("deliverystream/{mapping}"));
        let mut fields = json!({
            "invocationId": random_uuid(),
            "deliveryStreamArn": delivery_stream,
            "region": Arn::parse(&delivery_stream).map(|arn| arn.region),
        });
        if let Some(SourceDetails::Stream(stream)) = self.records.first().map(Record::source) {
            fields["sourceKinesisStreamArn"] = (*stream.stream_arn).into();
        }
        let fields = serde_json::to_vec(&fields)?;
        let unclosed = &fields[..fields.len() - 1];
        Ok([unclosed, br#","records":["#, &self.elements, b"]}"].concat())
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct FirehoseRecord<'a> {
    record_id: &'a str,
    approximate_arrival_timestamp: u128,
    data: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    kinesis_record_metadata: Option<KinesisRecordMetadata<'a>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct KinesisRecordMetadata<'a> {
    shard_id: &'a str,
    partition_key: &'a str,
    approximate_arrival_timestamp: u128,
    sequence_number: &'a str,
    subsequence_number: u32,
}

impl<'a> FirehoseRecord<'a> {
    fn new(record_id: &'a str, record: &'a Record<Binary>) -> Self {
        let approximate_arrival_timestamp = epoch_millis(record.sent_at().unwrap_or_else(SystemTime::now));
        let kinesis_record_metadata = match record.source() {
            SourceDetails::Stream(stream) => Some(KinesisRecordMetadata {
                shard_id: &stream.shard_id,
                partition_key: stream.partition_key.as_deref().unwrap_or_default(),
                approximate_arrival_timestamp,
                sequence_number: &stream.sequence_number,
                subsequence_number: stream.sub_sequence.unwrap_or(0),
            }),
            _ => None,
        };
        let data = BASE64.encode_to_string(&record.body.0);
        Self { record_id, approximate_arrival_timestamp, data, kinesis_record_metadata }
    }
}
