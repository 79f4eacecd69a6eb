//! A batch, as the JSON of the event that a function gets.

use std::num::NonZeroU128;

use serde::ser::{Serialize, SerializeMap, Serializer};
use serde_json::{Value, json};

use super::event::{self, QUEUE_FIELDS, STREAM_FIELDS};
use crate::handler::Message;
use crate::{Binary, Record, SourceDetails, Window};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Ending {
    NotYet,
    OnTime,
    Early,
}

pub(super) struct Event<'a> {
    pub records: &'a [Record<Binary>],
    pub window: Option<(&'a Window, Ending)>,
}

impl Serialize for Event<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut event = serializer.serialize_map(None)?;
        event.serialize_entry(
            "Records",
            &self.records.iter().map(|record| EventRecord(record.message())).collect::<Vec<_>>(),
        )?;
        if let Some((window, ending)) = self.window {
            let [start, end] = [window.start(), window.end()]
                .map(|time| jiff::Timestamp::try_from(time).unwrap_or_default().to_string());
            event.serialize_entry("window", &json!({ "start": start, "end": end }))?;
            event.serialize_entry(
                "state",
                &Some(window.state::<Value>()).filter(Value::is_object).unwrap_or(json!({})),
            )?;
            event.serialize_entry("shardId", window.shard_id())?;
            event.serialize_entry("eventSourceARN", window.stream_arn())?;
            event.serialize_entry("isFinalInvokeForWindow", &(ending != Ending::NotYet))?;
            event.serialize_entry("isWindowTerminatedEarly", &(ending == Ending::Early))?;
        }
        event.end()
    }
}

struct EventRecord<'a>(&'a Message);

impl Serialize for EventRecord<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (message, mut record) = (self.0, serializer.serialize_map(None)?);
        let fields = |names: &'static [&str]| {
            names.iter().filter_map(|&name| Some((name, event::field(message, name)?)))
        };
        match &message.source {
            SourceDetails::Queue(_) => {
                fields(QUEUE_FIELDS).try_for_each(|(name, value)| record.serialize_entry(name, &value))?;
                record.serialize_entry("body", &String::from_utf8_lossy(&message.body))?;
                if let Some(receipt) = &message.receipt {
                    let hex = |md5: Option<NonZeroU128>| md5.map(|md5| format!("{md5:032x}"));
                    record.serialize_entry("receiptHandle", &*receipt.handle)?;
                    record.serialize_entry("md5OfBody", &hex(receipt.md5_of_body))?;
                    record.serialize_entry("md5OfMessageAttributes", &hex(receipt.md5_of_attributes))?;
                }
            }
            SourceDetails::Stream(_) => {
                let (inner, outer) = STREAM_FIELDS.split_at(event::NESTED_STREAM_FIELDS);
                let mut kinesis: Value = fields(inner).collect();
                kinesis["data"] = base64_simd::STANDARD.encode_to_string(&message.body).into();
                record.serialize_entry("kinesis", &kinesis)?;
                record.serialize_entry("invokeIdentityArn", "")?;
                fields(outer).try_for_each(|(name, value)| record.serialize_entry(name, &value))?;
            }
        }
        record.end()
    }
}
