//! `SendMessageBatch`, and reading the reply to any batch call.

use std::time::Duration;

use aws_sdk_sqs::types::{
    BatchResultErrorEntry, MessageAttributeValue, MessageSystemAttributeNameForSends,
    MessageSystemAttributeValue, SendMessageBatchRequestEntry,
};

use crate::aws::{self, Fault, QueueEndpoint};
use crate::{AttributeValue, Outgoing};

pub(super) const ENTRY_IDS: [&str; super::MAX_ENTRIES] = ["0", "1", "2", "3", "4", "5", "6", "7", "8", "9"];

/// A result for each entry, in the order sent, or one fault for the whole call.
pub(crate) type BatchResult = Result<Vec<Result<(), Fault>>, Fault>;

pub(crate) async fn send_batch(
    queue: &QueueEndpoint,
    messages: &[&Outgoing],
    deadline: Duration,
) -> BatchResult {
    let entries = messages.iter().zip(ENTRY_IDS).map(|(message, id)| entry(message, id));
    let request =
        queue.client.send_message_batch().queue_url(&queue.url).set_entries(Some(entries.collect()));
    let reply = aws::call(deadline, request.send()).await?;
    Ok(by_entry(messages.len(), reply.successful.into_iter().map(|entry| entry.id), reply.failed))
}

fn entry(message: &Outgoing, id: &str) -> SendMessageBatchRequestEntry {
    let mut entry =
        (SendMessageBatchRequestEntry::builder().id(id).message_body(String::from_utf8_lossy(&message.body)))
            .set_message_group_id(message.key.clone())
            .set_message_deduplication_id(message.deduplication_id.clone())
            .set_delay_seconds((!message.delay.is_zero()).then(|| message.delay.as_secs_f64().ceil() as i32));
    for (name, attribute) in &message.attributes {
        let value = MessageAttributeValue::builder().data_type(&attribute.data_type);
        let value = match &attribute.value {
            AttributeValue::Text(text) => value.string_value(text),
            AttributeValue::Binary(bytes) => value.binary_value(bytes.clone().into()),
        };
        entry = entry.message_attributes(name, value.build().expect("the data type is set"));
    }
    if let Some(header) = &message.trace_header {
        let value = MessageSystemAttributeValue::builder().data_type("String").string_value(header).build();
        entry = entry.message_system_attributes(
            MessageSystemAttributeNameForSends::AwsTraceHeader,
            value.expect("the data type is set"),
        );
    }
    entry.build().expect("the id and body are set")
}

/// An entry has succeeded only if the reply says so.
pub(super) fn by_entry(
    count: usize,
    succeeded: impl Iterator<Item = String>,
    failed: Vec<BatchResultErrorEntry>,
) -> Vec<Result<(), Fault>> {
    let mut results = vec![None; count];
    let failures = failed.into_iter().map(|entry| {
        let fault = Fault::of_entry(&entry.code, entry.message().unwrap_or("no message"), entry.sender_fault);
        (entry.id, Err(fault))
    });
    for (id, result) in succeeded.map(|id| (id, Ok(()))).chain(failures) {
        if let Some(place) = id.parse().ok().and_then(|index: usize| results.get_mut(index)) {
            *place = Some(result);
        }
    }
    results
        .into_iter()
        .map(|result| result.unwrap_or_else(|| Err(Fault::transient("the reply left this entry out"))))
        .collect()
}
