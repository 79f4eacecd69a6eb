//! One event through a function, with no queue or stream behind it.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use bytes::Bytes;
use md5::{Digest, Md5};
use serde_json::Value;

use super::Host;
use super::call::Caller;
use crate::dispatch::{Item, Outcome, any_batch_handler};
use crate::lambda::function::{Function, Invoke};
use crate::record::{
    Error, Failure, Message, QueueDetails, Receipt, Signals, SourceDetails, StreamDetails, Window,
};
use crate::source::MappingSettings;
use crate::sources::SourceSettings;

const SHARD: &str = "shardId-000000000000";
/// Stands for an event that has no records.
const NO_RECORD: &str = "the event";

pub(crate) struct Trial {
    mapping: MappingSettings,
    /// Each record's identifier and body.
    records: Vec<(String, Bytes)>,
    /// The user's own event, which the function gets in place of the one that the records make.
    event: Option<Vec<u8>>,
}

pub(crate) struct Findings {
    pub response: Option<Bytes>,
    /// The identifier of each record that a worker would not count as handled, and why.
    pub failures: Vec<(String, String)>,
}

impl Trial {
    pub fn of_bodies(mapping: MappingSettings, bodies: Vec<String>) -> Self {
        let id = |number: usize| match mapping.source.view() {
            SourceSettings::Queue(_) => format!("00000000-0000-4000-a000-{number:012}"),
            SourceSettings::Stream(_) => format!("49{number:054}"),
        };
        let records = (1..).map(id).zip(bodies.into_iter().map(Bytes::from)).collect();
        Self { mapping, records, event: None }
    }

    pub fn of_event(mapping: MappingSettings, text: String) -> Result<Self, String> {
        let event: Value = serde_json::from_str(&text).map_err(|error| format!("it is not JSON: {error}"))?;
        let (kind, path) = match mapping.source.view() {
            SourceSettings::Queue(_) => ("an SQS", "/messageId"),
            SourceSettings::Stream(_) => ("a Kinesis", "/kinesis/sequenceNumber"),
        };
        let record = |record: &Value| Some((record.pointer(path)?.as_str()?.to_owned(), Bytes::new()));
        let records = event["Records"].as_array().and_then(|records| records.iter().map(record).collect());
        let mut records: Vec<_> = records.ok_or_else(|| {
            format!("it is not {kind} event, whose `Records` each have a `{}`", path[1..].replace('/', "."))
        })?;
        // The last event of a window has no records, and its call can still fail.
        if records.is_empty() {
            records.push((NO_RECORD.into(), Bytes::new()));
        }
        Ok(Self { mapping, records, event: Some(text.into_bytes()) })
    }

    pub async fn run(self, host: &Arc<Host>) -> Result<Findings, Error> {
        let program = host.program(&self.mapping)?;
        let region = program.environment.get("AWS_REGION").and_then(|region| region.to_str());
        let items = self.items(region.unwrap_or("us-east-1"));
        let response = Arc::new(OnceLock::new());
        let caller = Caller::start(host, program).await?;
        let handler =
            any_batch_handler(Function(Tap { caller, event: self.event, response: Arc::clone(&response) }));
        let outcomes = handler.call(&items, &Signals::new(Arc::new(self.mapping.scope()))).await;
        let failure = |((id, _), outcome)| match outcome {
            Outcome::Failed(failure) | Outcome::FailedTogether(failure) => Some((id, failure.to_string())),
            _ => None,
        };
        let failures = self.records.into_iter().zip(outcomes).filter_map(failure).collect();
        Ok(Findings { response: response.get().cloned(), failures })
    }

    fn items(&self, region: &str) -> Vec<Item> {
        let (address, now) = (&self.mapping.address, SystemTime::now());
        let name = address.trim_end_matches('/').rsplit(['/', ':']).next().unwrap_or_default();
        let arn: Arc<str> = match self.mapping.source.view() {
            _ if address.starts_with("arn:") => address.clone(),
            SourceSettings::Queue(_) => format!("arn:aws:sqs:{region}:000000000000:{name}"),
            SourceSettings::Stream(_) => format!("arn:aws:kinesis:{region}:000000000000:stream/{name}"),
        }
        .into();
        let window_length = match self.mapping.source.view() {
            SourceSettings::Stream(stream) if self.records[0].0 != NO_RECORD => stream.tumbling_window,
            _ => None,
        };
        let start = SystemTime::UNIX_EPOCH + Duration::from_secs(jiff::Timestamp::now().as_second() as u64);
        let window = window_length
            .map(|length| Window::new(Arc::clone(&arn), None, SHARD.into(), start, start + length));
        let message = |(id, body): &(String, Bytes)| match self.mapping.source.view() {
            SourceSettings::Queue(_) => queue_message(&arn, id, body, now),
            SourceSettings::Stream(_) => {
                Message { window: window.clone(), ..stream_record(&arn, id, body, now) }
            }
        };
        self.records
            .iter()
            .map(|record| Item { message: Arc::new(message(record)), attempt: 1, reruns: 0 })
            .collect()
    }
}

fn queue_message(arn: &Arc<str>, id: &str, body: &Bytes, now: SystemTime) -> Message {
    let fifo = |text: &str| arn.ends_with(".fifo").then(|| text.to_owned());
    let md5_of_body = u128::from_be_bytes(Md5::digest(body).into()).try_into().ok();
    let details = QueueDetails {
        queue_arn: Arc::clone(arn),
        sent_at: Some(now),
        first_received_at: Some(now),
        sender_id: Some("000000000000".into()),
        receive_count: 1,
        group_id: fifo("invoke").map(Arc::from),
        deduplication_id: fifo(id),
        sequence_number: fifo(&id.replace(|c: char| !c.is_ascii_digit(), "")),
        receipt: Some(Receipt { handle: id.into(), md5_of_body, md5_of_attributes: None }),
        ..QueueDetails::default()
    };
    Message::new(id.into(), body.clone(), details.group_id.clone(), SourceDetails::Queue(details))
}

fn stream_record(arn: &Arc<str>, sequence_number: &str, body: &Bytes, now: SystemTime) -> Message {
    let key: Option<Arc<str>> = Some("invoke".into());
    let details = StreamDetails {
        stream_arn: Arc::clone(arn),
        shard_id: SHARD.into(),
        sequence_number: sequence_number.into(),
        sub_sequence: None,
        partition_key: key.clone(),
        arrived_at: now,
        is_encrypted: false,
        consumer_arn: None,
    };
    Message::new(
        format!("{SHARD}:{sequence_number}").into(),
        body.clone(),
        key,
        SourceDetails::Stream(details),
    )
}

/// Lets the worker's own code judge the response, and keeps a copy of it.
struct Tap {
    caller: Caller,
    event: Option<Vec<u8>>,
    response: Arc<OnceLock<Bytes>>,
}

#[async_trait]
impl Invoke for Tap {
    async fn invoke(&self, event: Vec<u8>, source_arn: &str, signals: &Signals) -> Result<Bytes, Failure> {
        let response = self.caller.invoke(self.event.clone().unwrap_or(event), source_arn, signals).await?;
        Ok(self.response.get_or_init(|| response).clone())
    }
}
