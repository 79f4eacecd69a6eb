//! The JSON of SQS's requests and replies.

use std::collections::BTreeMap;
use std::time::{Duration, UNIX_EPOCH};

use base64_simd::STANDARD as BASE64;
use serde::{Deserialize, Serialize};

use super::queue::{QueueStore, SendReceipt};
use crate::record::{Attribute, AttributeValue};
use crate::sim::reply::Refusal;
use crate::sim::{NewMessage, SimClock};

/// The fields of every request, and of every entry in a batch.
#[derive(Deserialize, Default)]
#[serde(rename_all = "PascalCase", default)]
pub(super) struct SqsRequest {
    pub queue_name: String,
    pub queue_url: String,
    pub attributes: BTreeMap<String, String>,
    pub entries: Vec<SqsRequest>,
    pub id: String,
    pub receipt_handle: String,
    pub visibility_timeout: Option<u32>,
    pub max_number_of_messages: Option<usize>,
    pub wait_time_seconds: u32,
    attribute_names: Vec<String>,
    message_system_attribute_names: Vec<String>,
    message_attribute_names: Vec<String>,
    message_body: String,
    message_attributes: BTreeMap<String, SimAttribute>,
    message_system_attributes: BTreeMap<String, SimAttribute>,
    message_group_id: Option<String>,
    message_deduplication_id: Option<String>,
    delay_seconds: u32,
}

impl SqsRequest {
    pub fn queue(&self) -> &str {
        self.queue_url.rsplit('/').next().filter(|name| !name.is_empty()).unwrap_or(&self.queue_name)
    }

    pub fn to_message(&self) -> NewMessage {
        NewMessage {
            body: self.message_body.clone(),
            attributes: self
                .message_attributes
                .iter()
                .map(|(name, value)| (name.clone(), value.into()))
                .collect(),
            subject: None,
            group: self.message_group_id.clone(),
            deduplication_id: self.message_deduplication_id.clone(),
            delay: Duration::from_secs(self.delay_seconds.into()),
            trace_header: self
                .message_system_attributes
                .get("AWSTraceHeader")
                .and_then(|value| value.string_value.clone()),
        }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct SimAttribute {
    data_type: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    string_value: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    binary_value: Option<String>,
}

impl From<&SimAttribute> for Attribute {
    fn from(wire: &SimAttribute) -> Self {
        let value = match &wire.binary_value {
            Some(encoded) => AttributeValue::Binary(BASE64.decode_to_vec(encoded).unwrap_or_default()),
            None => AttributeValue::Text(wire.string_value.clone().unwrap_or_default()),
        };
        Self { data_type: wire.data_type.clone(), value }
    }
}

impl From<&Attribute> for SimAttribute {
    fn from(attribute: &Attribute) -> Self {
        let string_value = attribute.as_str().map(str::to_owned);
        let binary_value = string_value.is_none().then(|| BASE64.encode_to_string(attribute.as_bytes()));
        Self { data_type: attribute.data_type.clone(), string_value, binary_value }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct ReceiveReplyJson<'a> {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub messages: Vec<ReceivedJson<'a>>,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct ReceivedJson<'a> {
    message_id: &'a str,
    receipt_handle: String,
    #[serde(rename = "MD5OfBody")]
    md5: &'a str,
    body: &'a str,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    attributes: BTreeMap<&'static str, String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    message_attributes: BTreeMap<&'a str, SimAttribute>,
}

impl<'a> ReceivedJson<'a> {
    /// A received message, with the attributes that the request asked for.
    pub fn new(queue: &'a QueueStore, sequence: u64, request: &SqsRequest, clock: SimClock) -> Self {
        let message = queue.message(sequence);
        let content = &message.content;
        let timestamp = |instant| {
            clock.time_at(instant).duration_since(UNIX_EPOCH).unwrap_or_default().as_millis().to_string()
        };
        let system = [
            ("ApproximateReceiveCount", Some(message.receive_count.to_string())),
            ("SentTimestamp", Some(timestamp(message.sent_at))),
            ("ApproximateFirstReceiveTimestamp", message.first_received_at.map(timestamp)),
            ("SenderId", Some(crate::sim::ACCOUNT.into())),
            ("MessageGroupId", content.group.clone()),
            ("MessageDeduplicationId", content.deduplication_id.clone()),
            ("SequenceNumber", queue.is_fifo().then(|| sequence.to_string())),
            ("AWSTraceHeader", content.trace_header.clone()),
        ];
        let asks = |names: &[String], name: &str| {
            names.iter().any(|asked| asked == name || asked == "All" || asked == ".*")
        };
        let wanted = |name| {
            asks(&request.message_system_attribute_names, name) || asks(&request.attribute_names, name)
        };
        let own = content.attributes.iter().filter(|(name, _)| asks(&request.message_attribute_names, name));
        Self {
            message_id: &message.id,
            receipt_handle: queue.receipt(sequence),
            md5: &message.md5,
            body: &content.body,
            attributes: system
                .into_iter()
                .filter_map(|(name, value)| Some((name, value.filter(|_| wanted(name))?)))
                .collect(),
            message_attributes: own.map(|(name, value)| (name.as_str(), value.into())).collect(),
        }
    }
}

/// The reply to a single call, or to one entry of a batch.
#[derive(Serialize, Default)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Success<'a> {
    #[serde(skip_serializing_if = "str::is_empty")]
    pub id: &'a str,
    #[serde(skip_serializing_if = "String::is_empty")]
    message_id: String,
    #[serde(rename = "MD5OfMessageBody", skip_serializing_if = "String::is_empty")]
    md5: String,
}

impl From<SendReceipt> for Success<'_> {
    fn from(sent: SendReceipt) -> Self {
        Self { id: "", message_id: sent.id, md5: sent.md5 }
    }
}

#[derive(Serialize, Default)]
#[serde(rename_all = "PascalCase")]
pub(super) struct BatchReply<'a> {
    successful: Vec<Success<'a>>,
    failed: Vec<serde_json::Value>,
}

impl<'a> BatchReply<'a> {
    pub fn add(&mut self, id: &'a str, result: Result<Success<'a>, Refusal>) {
        match result {
            Ok(mut success) => {
                success.id = id;
                self.successful.push(success);
            }
            Err(refusal) => self.failed.push(serde_json::json!({
                "Id": id, "Code": refusal.code, "Message": refusal.message, "SenderFault": refusal.is_senders_fault(),
            })),
        }
    }
}
