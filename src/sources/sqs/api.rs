//! The SQS calls that a running source makes, each a single attempt with a deadline.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use aws_sdk_sqs::types::QueueAttributeName;

use super::in_flight::{BatchEntry, EntryAction};
use super::large_reply;
use super::polls::PollRequest;
use crate::aws::sqs::batch::BatchResult;
use crate::aws::sqs::consume::{CALL_DEADLINE, change_visibility, delete, receive};
use crate::aws::sqs::received::{self, Received};
use crate::aws::{self, AwsError, QueueEndpoint};
use crate::source::Transit;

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
        let reply = receive(&self.queue, poll.count, poll.wait, self.visibility, SMALL_REPLY).await?;
        match reply.bytes() {
            Some(json) => received::parse(json, &self.arn, self.queue.is_fifo),
            None => received::parse(
                &large_reply::read(reply, &self.transit).await?,
                &self.arn,
                self.queue.is_fifo,
            ),
        }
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
