//! The calls that receive messages and settle them, each a single attempt with a deadline.

use std::time::Duration;

use aws_sdk_sqs::types::ChangeMessageVisibilityBatchRequestEntry;
use aws_smithy_types::body::SdkBody;
use bytes::Bytes;
use serde::Serialize;

use super::batch::{self, BatchResult, ENTRY_IDS, Failed, by_entry};
use crate::aws::{self, AwsError, QueueEndpoint};

/// How long past its wait a poll may take before its connection is taken for dead.
const POLL_SLACK: Duration = Duration::from_secs(5);
pub(crate) const CALL_DEADLINE: Duration = Duration::from_secs(5);

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct ReceiveRequest<'a> {
    queue_url: &'a str,
    message_system_attribute_names: [&'a str; 1],
    message_attribute_names: [&'a str; 1],
    max_number_of_messages: usize,
    visibility_timeout: u64,
    wait_time_seconds: u64,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct DeleteRequest<'a> {
    queue_url: &'a str,
    entries: Vec<DeleteEntry<'a>>,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct DeleteEntry<'a> {
    id: &'a str,
    receipt_handle: &'a str,
}

/// Returns the body of the reply. One of more than `longest_read` bytes is left unread, and an unknown length
/// counts as `u64::MAX`.
pub(crate) async fn receive(
    queue: &QueueEndpoint,
    count: usize,
    wait: Duration,
    visibility: Duration,
    longest_read: u64,
) -> Result<SdkBody, AwsError> {
    let request = ReceiveRequest {
        queue_url: &queue.url,
        message_system_attribute_names: ["All"],
        message_attribute_names: ["All"],
        max_number_of_messages: count,
        visibility_timeout: visibility.as_secs(),
        wait_time_seconds: wait.as_secs(),
    };
    let rehearse = |rehearsal| queue.client.receive_message().customize().interceptor(rehearsal).send();
    let call = async {
        let body = queue.receives.send(&request, rehearse).await?;
        if body.content_length().unwrap_or(u64::MAX) > longest_read {
            return Ok(body);
        }
        read_messages(body).await.map(SdkBody::from)
    };
    aws::within(wait + POLL_SLACK, call).await
}

/// Reads the body of a receive's reply. SQS has hidden its messages by now, whether or not they arrive.
pub(crate) async fn read_messages(body: SdkBody) -> Result<Bytes, AwsError> {
    aws::read_body(body).await.map_err(|error| {
        let outcome = "so its messages stay invisible until their visibility timeout ends";
        AwsError::transient(format!("the reply broke off, {outcome}: {error}"))
    })
}

pub(crate) async fn delete(queue: &QueueEndpoint, receipts: &[&str]) -> BatchResult {
    let entries =
        receipts.iter().zip(ENTRY_IDS).map(|(&receipt_handle, id)| DeleteEntry { id, receipt_handle });
    let request = DeleteRequest { queue_url: &queue.url, entries: entries.collect() };
    let rehearse = |rehearsal| queue.client.delete_message_batch().customize().interceptor(rehearsal).send();
    let call = async { aws::read_body(queue.deletes.send(&request, rehearse).await?).await };
    let reply = aws::within(CALL_DEADLINE, call).await;
    without_receipts(receipts, reply.and_then(|json| batch::parse(receipts.len(), &json)))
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
