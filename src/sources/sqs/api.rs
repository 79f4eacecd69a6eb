//! The SQS calls that a running source makes, each a single attempt with a deadline.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use aws_sdk_sqs::operation::delete_message_batch::DeleteMessageBatchOutput;
use aws_sdk_sqs::operation::receive_message::ReceiveMessageOutput;
use aws_sdk_sqs::types::{
    ChangeMessageVisibilityBatchRequestEntry, MessageSystemAttributeName as System, QueueAttributeName,
};

use super::in_flight::{BatchEntry, EntryAction};
use super::large_reply;
use super::polls::PollRequest;
use super::received::{self, Received};
use crate::aws::sqs::batch::{self, BatchResult, ENTRY_IDS, Failed, by_entry};
use crate::aws::{self, AwsError, QueueEndpoint};
use crate::source::Transit;

/// How long past its wait a poll may take before its connection is taken for dead.
const POLL_SLACK: Duration = Duration::from_secs(5);
const CALL_DEADLINE: Duration = Duration::from_secs(5);
/// A longer reply waits its turn to be read.
const SMALL_REPLY: u64 = 128 << 10;

pub(super) struct SqsApi {
    pub queue: QueueEndpoint,
    pub arn: Arc<str>,
    pub visibility: Duration,
    /// How long before a message would reappear its extension starts, at the latest.
    pub time_to_extend: Duration,
    pub transit: Transit,
}

impl SqsApi {
    /// The time of day, as the client signs with it.
    pub fn time(&self) -> SystemTime {
        self.queue.client.config().time_source().unwrap_or_default().now()
    }

    pub async fn receive(&self, poll: PollRequest) -> Result<Vec<Received>, AwsError> {
        // The timeout is always named, so that a change to the queue's own cannot put the extensions out of step.
        receive(&self.queue, &self.arn, poll.count, poll.wait, self.visibility, Some(&self.transit)).await
    }

    /// About how many messages all workers hold.
    pub async fn hidden_count(&self) -> Result<usize, AwsError> {
        const NAME: QueueAttributeName = QueueAttributeName::ApproximateNumberOfMessagesNotVisible;
        let request =
            self.queue.client.get_queue_attributes().queue_url(&self.queue.url).attribute_names(NAME);
        let attributes = aws::call(CALL_DEADLINE, request.send()).await?.attributes.unwrap_or_default();
        Ok(attributes.get(&NAME).and_then(|count| count.parse().ok()).unwrap_or(0))
    }

    pub async fn delete(&self, entries: &[BatchEntry]) -> BatchResult {
        delete(&self.queue, &entries.iter().map(|entry| &*entry.receipt).collect::<Vec<_>>()).await
    }

    pub async fn change_visibility(&self, entries: &[BatchEntry]) -> BatchResult {
        let changes = entries.iter().filter_map(|entry| match entry.action {
            EntryAction::Extend(timeout) | EntryAction::Release(timeout) => Some((&*entry.receipt, timeout)),
            _ => None,
        });
        // A call that hangs must leave time for another before the messages reappear.
        let deadline = (self.time_to_extend / 3).clamp(Duration::from_secs(1), CALL_DEADLINE);
        change_visibility(&self.queue, &changes.collect::<Vec<_>>(), deadline).await
    }
}

pub(crate) async fn receive(
    queue: &QueueEndpoint,
    arn: &Arc<str>,
    count: usize,
    wait: Duration,
    visibility: Duration,
    transit: Option<&Transit>,
) -> Result<Vec<Received>, AwsError> {
    let request = (queue.client.receive_message().queue_url(&queue.url))
        .max_number_of_messages(count as i32)
        .wait_time_seconds(wait.as_secs() as i32)
        .visibility_timeout(visibility.as_secs() as i32)
        .message_system_attribute_names(System::All)
        .message_attribute_names("All");
    let longest_read = transit.map(|_| SMALL_REPLY);
    let empty = ReceiveMessageOutput::builder().build();
    let reply = aws::call_raw_up_to(longest_read, wait + POLL_SLACK, None, empty, request.send()).await?;
    match transit.filter(|_| reply.bytes().is_none()) {
        Some(transit) => received::parse(&large_reply::read(reply, transit).await?, arn, queue.is_fifo),
        None => received::parse(reply.bytes().unwrap_or_default(), arn, queue.is_fifo),
    }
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
