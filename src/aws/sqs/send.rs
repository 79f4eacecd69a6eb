//! `SendMessageBatch`.

use std::time::Duration;

use aws_sdk_sqs::types::{
    MessageAttributeValue, MessageSystemAttributeNameForSends, MessageSystemAttributeValue,
    SendMessageBatchRequestEntry,
};

use super::batch::{BatchResult, ENTRY_IDS, Failed, by_entry};
use crate::aws::{self, QueueEndpoint};
use crate::record::{AttributeValue, Outgoing, lossy_text};

pub(crate) async fn send_batch(
    queue: &QueueEndpoint,
    messages: &[&Outgoing],
    deadline: Duration,
) -> BatchResult {
    let entries = messages.iter().zip(ENTRY_IDS).map(|(message, id)| entry(message, id));
    let request =
        queue.client.send_message_batch().queue_url(&queue.url).set_entries(Some(entries.collect()));
    let reply = aws::call(deadline, request.send()).await?;
    Ok(by_entry(
        messages.len(),
        reply.successful.iter().map(|entry| entry.id()),
        reply.failed.iter().map(Failed::from),
    ))
}

fn entry(message: &Outgoing, id: &str) -> SendMessageBatchRequestEntry {
    let mut entry = (SendMessageBatchRequestEntry::builder().id(id).message_body(lossy_text(&message.body)))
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
