//! The calls that receive messages and settle them, each a single attempt with a deadline.

use std::time::Duration;

use aws_sdk_sqs::operation::delete_message_batch::DeleteMessageBatchOutput;
use aws_sdk_sqs::operation::receive_message::ReceiveMessageOutput;
use aws_sdk_sqs::types::{ChangeMessageVisibilityBatchRequestEntry, MessageSystemAttributeName as System};
use aws_smithy_types::body::SdkBody;

use super::batch::{self, BatchResult, ENTRY_IDS, Failed, by_entry};
use crate::aws::{self, AwsError, QueueEndpoint};

/// How long past its wait a poll may take before its connection is taken for dead.
const POLL_SLACK: Duration = Duration::from_secs(5);
pub(crate) const CALL_DEADLINE: Duration = Duration::from_secs(5);

/// A reply of more than `longest_read` bytes is left for the caller to read.
pub(crate) async fn receive(
    queue: &QueueEndpoint,
    count: usize,
    wait: Duration,
    visibility: Duration,
    longest_read: Option<u64>,
) -> Result<SdkBody, AwsError> {
    let request = (queue.client.receive_message().queue_url(&queue.url))
        .max_number_of_messages(count as i32)
        .wait_time_seconds(wait.as_secs() as i32)
        .visibility_timeout(visibility.as_secs() as i32)
        .message_system_attribute_names(System::All)
        .message_attribute_names("All");
    let empty = ReceiveMessageOutput::builder().build();
    aws::call_raw_up_to(longest_read, wait + POLL_SLACK, None, empty, request.send()).await
}

pub(crate) async fn delete(queue: &QueueEndpoint, receipts: &[&str]) -> BatchResult {
    let empty =
        DeleteMessageBatchOutput::builder().set_successful(Some(Vec::new())).set_failed(Some(Vec::new()));
    let json = batch::delete_request(&queue.url, receipts);
    let empty = empty.build().expect("the lists are set");
    let reply =
        aws::call_raw(CALL_DEADLINE, Some(json), empty, queue.client.delete_message_batch().send()).await;
    without_receipts(
        receipts,
        reply.and_then(|reply| batch::parse(receipts.len(), reply.bytes().unwrap_or_default())),
    )
}

pub(crate) async fn change_visibility(
    queue: &QueueEndpoint,
    changes: &[(&str, Duration)],
    deadline: Duration,
) -> BatchResult {
    let entries = changes.iter().zip(ENTRY_IDS).map(|(&(receipt, timeout), id)| {
        let entry = ChangeMessageVisibilityBatchRequestEntry::builder().id(id).receipt_handle(receipt);
        entry.visibility_timeout(timeout.as_secs() as i32).build().expect("all fields are set")
    });
    let request = queue
        .client
        .change_message_visibility_batch()
        .queue_url(&queue.url)
        .set_entries(Some(entries.collect()));
    let reply = aws::call(deadline, request.send()).await;
    let receipts = changes.iter().map(|change| change.0).collect::<Vec<_>>();
    without_receipts(
        &receipts,
        reply.map(|reply| {
            by_entry(
                receipts.len(),
                reply.successful.iter().map(|entry| entry.id()),
                reply.failed.iter().map(Failed::from),
            )
        }),
    )
}

/// The results of a call with receipts in it, which a fault may not repeat.
fn without_receipts(receipts: &[&str], results: BatchResult) -> BatchResult {
    let redact = |error: AwsError| receipts.iter().fold(error, |error, receipt| error.without(receipt));
    Ok(results.map_err(redact)?.into_iter().map(|result| result.map_err(redact)).collect())
}
