//! A Lambda function as a batch handler, however it is invoked.

use std::num::NonZeroU128;
use std::time::{SystemTime, UNIX_EPOCH};

use async_trait::async_trait;
use bytes::Bytes;
use serde::ser::{Serialize, SerializeMap, Serializer};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::event::{self, QUEUE_FIELDS, STREAM_FIELDS};
use super::response::Response;
use crate::handler::Message;
use crate::{BatchHandler, Binary, Failure, Outcomes, Record, Signals, SourceDetails, Window};

/// Past this, Lambda ends a window early.
const MAX_STATE_SIZE: usize = 1 << 20;

/// What Lambda tells a function beside its event.
pub(super) struct Context {
    pub request_id: String,
    pub deadline_ms: u64,
    pub function_arn: String,
    pub trace_id: String,
}

impl Context {
    /// `source_arn` gives the function's made-up ARN its region and account.
    pub fn new(name: &str, source_arn: &str, signals: &Signals) -> Self {
        let (now, id) = (
            SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default(),
            format!("{:032x}", fastrand::u128(..)),
        );
        let part = |place| source_arn.split(':').nth(place).unwrap_or_default();
        Self {
            request_id: [&id[..8], &id[8..12], &id[12..16], &id[16..20], &id[20..]].join("-"),
            deadline_ms: (now + signals.deadline().duration_since(Instant::now())).as_millis() as u64,
            function_arn: format!("arn:{}:lambda:{}:{}:function:{name}", part(1), part(3), part(4)),
            trace_id: format!("Root=1-{:08x}-{};Parent={};Sampled=0", now.as_secs(), &id[..24], &id[16..]),
        }
    }
}

#[async_trait]
pub(super) trait Invoke: Send + Sync + 'static {
    /// Takes the event's JSON, and returns the response's.
    async fn invoke(&self, event: Vec<u8>, source_arn: &str, signals: &Signals) -> Result<Bytes, Failure>;
}

pub(super) struct Function<I>(pub I);

impl<I: Invoke> Function<I> {
    async fn call(
        &self,
        records: &[Record<Binary>],
        window: Option<(&Window, Ending)>,
        signals: &Signals,
    ) -> Result<Response, Failure> {
        let arn =
            window.map_or_else(|| event::source_arn(records[0].message()), |(window, _)| window.stream_arn());
        let mut json =
            Vec::with_capacity(records.iter().map(|record| record.body.0.len() * 4 / 3 + 1024).sum());
        serde_json::to_writer(&mut json, &Event { records, window })?;
        Response::read(&self.0.invoke(json, arn, signals).await?)
    }
}

#[async_trait]
impl<I: Invoke> BatchHandler<Binary> for Function<I> {
    async fn handle_batch(&self, records: Vec<Record<Binary>>) -> Result<Outcomes, Failure> {
        let (signals, window) = (records[0].signals(), records[0].window());
        if let Some(window) =
            window.filter(|window| window.state::<Value>().to_string().len() > MAX_STATE_SIZE)
        {
            self.call(&[], Some((window, Ending::Early)), &signals).await?;
            window.set_state(Value::Null);
        }
        let response = self.call(&records, window.map(|window| (window, Ending::NotYet)), &signals).await?;
        let outcomes = response.outcomes(&records)?;
        if let Some(window) = window {
            window.set_state(response.into_state()?);
        }
        Ok(outcomes)
    }

    async fn close_window(&self, window: &Window, signals: Signals) -> Result<(), Failure> {
        self.call(&[], Some((window, Ending::OnTime)), &signals).await.map(drop)
    }

    fn wants_raw_bodies(&self) -> bool {
        true
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Ending {
    NotYet,
    OnTime,
    Early,
}

struct Event<'a> {
    records: &'a [Record<Binary>],
    window: Option<(&'a Window, Ending)>,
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
