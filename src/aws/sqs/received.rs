//! The reply to `ReceiveMessage`.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use serde::Deserialize;

use crate::aws::AwsError;
use crate::record::{Attribute, AttributeValue, Message, QueueDetails, Receipt, SourceDetails};

pub(crate) struct Received {
    pub message: Arc<Message>,
    pub receipt: Arc<str>,
    pub receive_count: u32,
}

impl Received {
    /// How long it lay in the queue, by the queue's own clock. Known only on its first receive.
    pub(crate) fn time_in_queue(&self) -> Option<Duration> {
        match &self.message.source {
            SourceDetails::Queue(queue) if self.receive_count == 1 => {
                Some(queue.first_received_at?.duration_since(queue.sent_at?).unwrap_or_default())
            }
            _ => None,
        }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct ReceiveJson<'a> {
    #[serde(borrow)]
    messages: Option<Vec<MessageJson<'a>>>,
}

/// The long strings are read as bytes, which serde finds the end of much faster.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct MessageJson<'a> {
    #[serde(borrow)]
    message_id: Cow<'a, str>,
    #[serde(borrow)]
    receipt_handle: Cow<'a, [u8]>,
    #[serde(borrow)]
    body: Cow<'a, [u8]>,
    #[serde(rename = "MD5OfBody")]
    md5_of_body: Option<&'a str>,
    #[serde(rename = "MD5OfMessageAttributes")]
    md5_of_attributes: Option<&'a str>,
    #[serde(borrow)]
    attributes: Option<SystemAttributes<'a>>,
    message_attributes: Option<BTreeMap<String, AttributeJson>>,
}

#[derive(Deserialize, Default)]
#[serde(rename_all = "PascalCase", default)]
struct SystemAttributes<'a> {
    approximate_receive_count: &'a str,
    sent_timestamp: &'a str,
    approximate_first_receive_timestamp: &'a str,
    sender_id: Option<String>,
    dead_letter_queue_source_arn: Option<String>,
    message_group_id: Option<String>,
    message_deduplication_id: Option<String>,
    sequence_number: Option<String>,
    #[serde(rename = "AWSTraceHeader")]
    trace_header: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct AttributeJson {
    data_type: String,
    string_value: Option<String>,
    binary_value: Option<String>,
}

pub(crate) fn parse(json: &[u8], queue_arn: &Arc<str>, is_fifo: bool) -> Result<Vec<Received>, AwsError> {
    if json.is_empty() {
        return Ok(Vec::new());
    }
    let reply: ReceiveJson<'_> = serde_json::from_slice(json).map_err(AwsError::unreadable)?;
    let mut received = Vec::with_capacity(crate::aws::sqs::MAX_ENTRIES);
    for wire in reply.messages.unwrap_or_default() {
        received.push(wire.read(queue_arn, is_fifo)?);
    }
    Ok(received)
}

impl MessageJson<'_> {
    fn read(self, queue_arn: &Arc<str>, is_fifo: bool) -> Result<Received, AwsError> {
        let system = self.attributes.unwrap_or_default();
        let receive_count = system.approximate_receive_count.parse().unwrap_or(1);
        let time = |ms: &str| UNIX_EPOCH.checked_add(Duration::from_millis(ms.parse().ok()?));
        let handle =
            str::from_utf8(&self.receipt_handle).map_err(|_| AwsError::transient("a receipt is not text"));
        let handle: Arc<str> = handle?.into();
        let [md5_of_body, md5_of_attributes] = [self.md5_of_body, self.md5_of_attributes]
            .map(|hex| u128::from_str_radix(hex?, 16).ok()?.try_into().ok());
        let details = QueueDetails {
            queue_arn: Arc::clone(queue_arn),
            sent_at: time(system.sent_timestamp),
            first_received_at: time(system.approximate_first_receive_timestamp),
            dead_letter_source_arn: system.dead_letter_queue_source_arn,
            sender_id: system.sender_id,
            receive_count,
            group_id: system.message_group_id.map(Arc::from),
            deduplication_id: system.message_deduplication_id,
            sequence_number: system.sequence_number,
            trace_header: system.trace_header,
            receipt: Some(Receipt { handle: Arc::clone(&handle), md5_of_body, md5_of_attributes }),
        };
        let mut attributes = BTreeMap::new();
        for (name, wire) in self.message_attributes.into_iter().flatten() {
            let value = match wire.binary_value.map(|text| base64_simd::STANDARD.decode_to_vec(text)) {
                Some(bytes) => AttributeValue::Binary(
                    bytes.map_err(|_| AwsError::transient("an attribute is not base64"))?,
                ),
                None => AttributeValue::Text(wire.string_value.unwrap_or_default()),
            };
            attributes.insert(name, Attribute { data_type: wire.data_type, value });
        }
        // On a standard queue a group names a tenant, and implies no order.
        let key = details.group_id.clone().filter(|_| is_fifo);
        let message = Message {
            attributes,
            ..Message::new(
                (*self.message_id).into(),
                self.body.into_owned().into(),
                key,
                SourceDetails::Queue(details),
            )
        };
        Ok(Received { message: Arc::new(message), receipt: handle, receive_count })
    }
}
