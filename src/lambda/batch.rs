//! A batch, as the JSON of the event that a function gets.

use std::num::NonZeroU128;

use serde::ser::{Serialize, SerializeMap, Serializer};
use serde_json::{Value, json};

use super::event::{self, QUEUE_FIELDS, STREAM_FIELDS};
use super::response::State;
use crate::aws::Arn;
use crate::payload::Binary;
use crate::record::{Record, SourceDetails, Window};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Ending {
    NotYet,
    OnTime,
    Early,
}

pub(super) struct Event<'a> {
    pub records: &'a [Record<Binary>],
    pub window: Option<(&'a Window, Ending)>,
    pub mapping: &'a str,
}

impl Event<'_> {
    pub fn to_json(&self) -> serde_json::Result<Vec<u8>> {
        let size = self.records.iter().map(|record| record.body.0.len() * 4 / 3 + 1024).sum();
        let mut json = Vec::with_capacity(size);
        serde_json::to_writer(&mut json, self)?;
        // The state goes back as it came, and serde would refuse the `NaN` that Python may have written.
        if let Some((window, _)) = self.window {
            json.pop();
            json.extend_from_slice(format!(r#","state":{}}}"#, window.state::<State>().0).as_bytes());
        }
        Ok(json)
    }
}

impl Serialize for Event<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut event = serializer.serialize_map(None)?;
        event.serialize_entry(
            "Records",
            &self
                .records
                .iter()
                .map(|record| EventRecord { record, mapping: self.mapping })
                .collect::<Vec<_>>(),
        )?;
        if let Some((window, ending)) = self.window {
            let [start, end] = [window.start(), window.end()]
                .map(|time| jiff::Timestamp::try_from(time).unwrap_or_default().to_string());
            event.serialize_entry("window", &json!({ "start": start, "end": end }))?;
            event.serialize_entry("shardId", window.shard_id())?;
            event.serialize_entry("eventSourceARN", window.event_source_arn())?;
            event.serialize_entry("isFinalInvokeForWindow", &(ending != Ending::NotYet))?;
            event.serialize_entry("isWindowTerminatedEarly", &(ending == Ending::Early))?;
        }
        event.end()
    }
}

struct EventRecord<'a> {
    record: &'a Record<Binary>,
    mapping: &'a str,
}

impl Serialize for EventRecord<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (message, mut record) = (self.record.message(), serializer.serialize_map(None)?);
        let fields = |names: &'static [&str]| {
            names.iter().filter_map(|&name| Some((name, event::field(message, name)?)))
        };
        match &message.source {
            SourceDetails::Queue(queue) => {
                for (name, mut value) in fields(QUEUE_FIELDS) {
                    // In Lambda, each retry is a receive.
                    if name == "attributes" {
                        let count = queue.receive_count.saturating_add(self.record.reruns);
                        value["ApproximateReceiveCount"] = count.to_string().into();
                    }
                    record.serialize_entry(name, &value)?;
                }
                record.serialize_entry("body", &String::from_utf8_lossy(&message.body))?;
                if let Some(receipt) = &queue.receipt {
                    let hex = |md5: Option<NonZeroU128>| md5.map(|md5| format!("{md5:032x}"));
                    record.serialize_entry("receiptHandle", &*receipt.handle)?;
                    record.serialize_entry("md5OfBody", &hex(receipt.md5_of_body))?;
                    record.serialize_entry("md5OfMessageAttributes", &hex(receipt.md5_of_attributes))?;
                }
            }
            SourceDetails::Stream(stream) => {
                let (inner, outer) = STREAM_FIELDS.split_at(event::NESTED_STREAM_FIELDS);
                let mut kinesis: Value = fields(inner).collect();
                kinesis["data"] = base64_simd::STANDARD.encode_to_string(&message.body).into();
                // AWS's types require a key, which a record need not have.
                kinesis["partitionKey"] = stream.partition_key.as_deref().unwrap_or_default().into();
                record.serialize_entry("kinesis", &kinesis)?;
                record.serialize_entry("invokeIdentityArn", &role_arn(&stream.stream_arn, self.mapping))?;
                fields(outer).try_for_each(|(name, value)| record.serialize_entry(name, &value))?;
            }
        }
        record.end()
    }
}

/// A made-up role in the stream's account, in place of the function's execution role.
fn role_arn(stream_arn: &str, mapping: &str) -> String {
    let Arn { partition, account, .. } = Arn::parse(stream_arn).unwrap_or_default();
    let name: String =
        mapping.chars().filter(|&c| c.is_ascii_alphanumeric() || "-_.".contains(c)).take(64).collect();
    format!("arn:{partition}:iam::{account}:role/{name}")
}
