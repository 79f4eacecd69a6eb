//! A record of a sample file, as the message that a worker would have received.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use base64_simd::STANDARD as BASE64;
use bytes::Bytes;
use serde_json::Value;

use super::Kind;
use super::shapes::{Object, Shape};
use crate::record::{Attribute, AttributeValue, Message, QueueDetails, SourceDetails, StreamDetails};
use crate::sources::kinesis::user_records;

/// The fields that differ from one real record to the next, and so cannot be supplied for a sample.
const QUEUE_FACTS: &[&str] = &["body", "messageId", "attributes", "eventSourceARN", "awsRegion"];
const STREAM_FACTS: &[&str] = &[
    "data",
    "partitionKey",
    "sequenceNumber",
    "approximateArrivalTimestamp",
    "eventID",
    "eventSourceARN",
    "awsRegion",
];

#[derive(Clone)]
pub(super) struct Sample {
    pub message: Message,
    kind: Kind,
    pub is_bare: bool,
    /// The fields that a real record has, and the file does not give.
    pub unknown: Vec<&'static str>,
    /// A sample's ARN may be a placeholder, with no region in it.
    region: Option<String>,
}

impl Sample {
    /// A KPL aggregate gives several. `arn` is the source's, if the settings have it.
    pub fn read(shape: Shape<'_>, kind: Kind, arn: Option<&str>) -> Result<Vec<Self>, String> {
        let (mut fields, bare_body) = match shape {
            Shape::Body(body) => (Object::default(), Some(body)),
            Shape::Record(own, _) if own != kind => {
                let (key, other_key) = (own.body_key(), kind.body_key());
                return Err(format!(
                    "it is from {own}, whose fields are under {key:?}, but the filter is for {kind} and {other_key:?}"
                ));
            }
            Shape::Record(_, fields) => (fields, None),
        };
        let nested = fields.object("kinesis");
        let is_from_aws = nested.is_some() || fields.get("eventSource").is_some();
        fields.0.extend(nested.into_iter().flat_map(|nested| nested.0));

        let arn = fields.text("eventSourceARN").or(arn.map(str::to_owned));
        let is_given = |name: &str| match name {
            "body" | "data" if bare_body.is_some() => true,
            "eventSourceARN" | "awsRegion" if arn.is_some() => true,
            _ => fields.get(name).is_some(),
        };
        let facts = if kind == Kind::Queue { QUEUE_FACTS } else { STREAM_FACTS };
        let unknown = facts.iter().copied().filter(|name| !is_given(name)).collect();
        let arn = arn.unwrap_or_default().into();
        let mut message = match kind {
            Kind::Queue => queue_message(&fields, arn)?,
            Kind::Stream => stream_message(&fields, arn, is_from_aws)?,
        };
        if let Some(body) = bare_body {
            message.body = Bytes::copy_from_slice(body.as_bytes());
        }
        let sample =
            Self { message, kind, is_bare: bare_body.is_some(), unknown, region: fields.text("awsRegion") };
        Ok(sample.deaggregate().unwrap_or_else(|| vec![sample]))
    }

    fn deaggregate(&self) -> Option<Vec<Self>> {
        let SourceDetails::Stream(outer) = &self.message.source else { return None };
        let part = |(number, (key, data)): (u32, (Arc<str>, Bytes))| {
            let details =
                StreamDetails { sub_sequence: Some(number), partition_key: Some(key), ..outer.clone() };
            let id = format!("{}:{number}", self.message.id).into();
            Self { message: Message::new(id, data, None, SourceDetails::Stream(details)), ..self.clone() }
        };
        Some((0..).zip(user_records(&self.message.body)?).map(part).collect())
    }

    /// What a filter sees beside the body.
    pub fn field(&self, message: &Message, name: &str) -> Option<Value> {
        match &self.region {
            Some(region) if name == "awsRegion" => Some(region.as_str().into()),
            _ if self.unknown.contains(&name) => None,
            _ => self.kind.format().field(message, name),
        }
    }
}

fn queue_message(fields: &Object<'_>, queue_arn: Arc<str>) -> Result<Message, String> {
    let system = fields.object("attributes").unwrap_or_default();
    let time = |name| UNIX_EPOCH.checked_add(Duration::from_millis(system.text(name)?.parse().ok()?));
    let details = QueueDetails {
        queue_arn,
        sent_at: time("SentTimestamp"),
        first_received_at: time("ApproximateFirstReceiveTimestamp"),
        sender_id: system.text("SenderId"),
        receive_count: system.text("ApproximateReceiveCount").and_then(|it| it.parse().ok()).unwrap_or(1),
        group_id: system.text("MessageGroupId").map(Arc::from),
        deduplication_id: system.text("MessageDeduplicationId"),
        sequence_number: system.text("SequenceNumber"),
        dead_letter_source_arn: system.text("DeadLetterQueueSourceArn"),
        trace_header: system.text("AWSTraceHeader"),
        receipt: None,
    };
    let mut attributes = BTreeMap::new();
    for (name, written) in fields.object("messageAttributes").unwrap_or_default().0 {
        let attribute = Object::parse(written).as_ref().and_then(attribute).ok_or_else(|| {
            format!("its attribute {name:?} needs a \"stringValue\", or a \"binaryValue\" in base64")
        })?;
        attributes.insert(name, attribute);
    }
    let [id, body] = ["messageId", "body"].map(|name| fields.text(name).unwrap_or_default());
    Ok(Message { attributes, ..Message::new(id.into(), body.into(), None, SourceDetails::Queue(details)) })
}

fn attribute(fields: &Object<'_>) -> Option<Attribute> {
    let (data_type, text) = (fields.text("dataType"), fields.text("stringValue"));
    let is_binary = data_type.as_ref().map_or(text.is_none(), |name| name.starts_with("Binary"));
    let value = if is_binary {
        AttributeValue::Binary(BASE64.decode_to_vec(fields.text("binaryValue")?).ok()?)
    } else {
        AttributeValue::Text(text?)
    };
    let data_type = data_type.unwrap_or_else(|| if is_binary { "Binary" } else { "String" }.into());
    Some(Attribute { data_type, value })
}

fn stream_message(fields: &Object<'_>, stream_arn: Arc<str>, is_from_aws: bool) -> Result<Message, String> {
    // A filter for data matches only JSON objects, and none of those is also base64.
    let text = fields.text("data").unwrap_or_default();
    let data = match BASE64.decode_to_vec(&text) {
        Ok(data) => data,
        Err(_) if !is_from_aws || text.contains([' ', '{', '[', '"']) => text.into_bytes(),
        Err(_) => return Err("its data is not base64".into()),
    };
    let arrival = fields.text("approximateArrivalTimestamp").map(|text| {
        arrival_time(&text).ok_or_else(|| format!("its arrival time {text:?} is not seconds or ISO 8601"))
    });
    let id = fields.text("eventID").unwrap_or_default();
    let details = StreamDetails {
        stream_arn,
        shard_id: id.split(':').next().unwrap_or_default().into(),
        sequence_number: fields.text("sequenceNumber").unwrap_or_default().into(),
        sub_sequence: None,
        partition_key: fields.text("partitionKey").map(Arc::from),
        arrived_at: arrival.transpose()?.unwrap_or(UNIX_EPOCH),
        is_encrypted: fields.text("encryptionType").is_some_and(|kind| kind == "KMS"),
        consumer_arn: None,
    };
    Ok(Message::new(id.into(), data.into(), None, SourceDetails::Stream(details)))
}

/// Lambda and version 1 of the AWS CLI write seconds, and version 2 writes a date.
fn arrival_time(text: &str) -> Option<SystemTime> {
    match text.parse::<f64>() {
        Ok(seconds) => UNIX_EPOCH.checked_add(Duration::from_millis((seconds * 1000.0).round() as u64)),
        Err(_) => text.parse::<jiff::Timestamp>().ok().map(SystemTime::from),
    }
}
