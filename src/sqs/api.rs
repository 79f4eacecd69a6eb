//! The SQS calls that a running source makes, each a single attempt with a deadline.

use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use aws_sdk_sqs::Client;
use aws_sdk_sqs::types::{
    self, BatchResultErrorEntry, ChangeMessageVisibilityBatchRequestEntry, DeleteMessageBatchRequestEntry,
    MessageSystemAttributeName as System,
};

use super::ledger::{Entry, Operation};
use super::polls::Ask;
use crate::aws::{self, Fault};
use crate::handler::Message;
use crate::{Attribute, AttributeValue, QueueDetails, SourceDetails};

/// How long past its wait a poll may take before its connection is taken for dead.
const POLL_SLACK: Duration = Duration::from_secs(5);
const CALL_DEADLINE: Duration = Duration::from_secs(5);
/// A dead letter may be a megabyte, and giving up on a slow send risks a second copy.
const SEND_DEADLINE: Duration = Duration::from_secs(15);
const ENTRY_IDS: [&str; super::MAX_ENTRIES] = ["0", "1", "2", "3", "4", "5", "6", "7", "8", "9"];

/// A queue, and the client for its region.
#[derive(Debug, Clone)]
pub(super) struct Endpoint {
    pub client: Client,
    pub url: String,
    pub is_fifo: bool,
    /// The queue as messages for people name it.
    pub label: String,
}

pub(super) struct Api {
    pub queue: Endpoint,
    pub arn: Arc<str>,
    pub visibility: Duration,
    pub dead_letter: Option<Endpoint>,
}

pub(super) struct Received {
    pub message: Message,
    pub receipt: Arc<String>,
    pub receive_count: u32,
}

/// A result for each entry, in the order sent, or one fault for the whole call.
pub(super) type BatchResult = Result<Vec<Result<(), Fault>>, Fault>;

impl Api {
    pub async fn receive(&self, ask: Ask) -> Result<Vec<Received>, Fault> {
        let mut wanted = vec![
            System::ApproximateReceiveCount,
            System::SentTimestamp,
            System::MessageGroupId,
            System::AwsTraceHeader,
        ];
        if self.queue.is_fifo {
            wanted.extend([System::MessageDeduplicationId, System::SequenceNumber]);
        }
        let request = (self.queue.client.receive_message().queue_url(&self.queue.url))
            .max_number_of_messages(ask.count as i32)
            .wait_time_seconds(ask.wait.as_secs() as i32)
            // Always named, so that a change to the queue's own timeout cannot put the extensions out of step.
            .visibility_timeout(self.visibility.as_secs() as i32)
            .set_message_system_attribute_names(Some(wanted))
            .message_attribute_names("All");
        let reply = aws::call(ask.wait + POLL_SLACK, request.send()).await?;
        let messages = reply.messages.unwrap_or_default().into_iter().map(|message| self.read(message));
        messages
            .collect::<Option<_>>()
            .ok_or_else(|| Fault::transient("a message came without its id or receipt handle"))
    }

    fn read(&self, raw: types::Message) -> Option<Received> {
        let mut details =
            QueueDetails { queue_arn: Arc::clone(&self.arn), receive_count: 1, ..QueueDetails::default() };
        for (name, value) in raw.attributes.into_iter().flatten() {
            match name {
                System::ApproximateReceiveCount => details.receive_count = value.parse().unwrap_or(1),
                System::SentTimestamp => {
                    details.sent_at = value.parse().ok().map(|ms| UNIX_EPOCH + Duration::from_millis(ms))
                }
                System::MessageGroupId => details.group_id = Some(value.into()),
                System::MessageDeduplicationId => details.deduplication_id = Some(value),
                System::SequenceNumber => details.sequence_number = Some(value),
                System::AwsTraceHeader => details.trace_header = Some(value),
                _ => {}
            }
        }
        let attributes = raw.message_attributes.into_iter().flatten().map(|(name, raw)| {
            let value = match raw.binary_value {
                Some(bytes) => AttributeValue::Binary(bytes.into_inner()),
                None => AttributeValue::Text(raw.string_value.unwrap_or_default()),
            };
            (name, Attribute { data_type: raw.data_type, value })
        });
        let receive_count = details.receive_count;
        let message = Message {
            id: raw.message_id?.into(),
            body: raw.body.unwrap_or_default().into(),
            attributes: attributes.collect(),
            // On a standard queue a group names a tenant, and implies no order.
            key: details.group_id.clone().filter(|_| self.queue.is_fifo),
            source: SourceDetails::Queue(details),
        };
        Some(Received { message, receipt: raw.receipt_handle?.into(), receive_count })
    }

    pub async fn delete(&self, entries: &[Entry]) -> BatchResult {
        let requests = entries.iter().zip(ENTRY_IDS).map(|(entry, id)| {
            DeleteMessageBatchRequestEntry::builder()
                .id(id)
                .receipt_handle(&*entry.receipt)
                .build()
                .expect("all fields are set")
        });
        let request = self.queue.client.delete_message_batch().queue_url(&self.queue.url);
        let reply = aws::call(CALL_DEADLINE, request.set_entries(Some(requests.collect())).send()).await;
        by_entry(
            entries,
            reply.map(|reply| (reply.successful.into_iter().map(|entry| entry.id), reply.failed)),
        )
    }

    pub async fn change_visibility(&self, entries: &[Entry]) -> BatchResult {
        let requests = entries.iter().zip(ENTRY_IDS).filter_map(|(entry, id)| {
            let (Operation::Extend(timeout) | Operation::Show(timeout)) = entry.operation else {
                return None;
            };
            let request =
                ChangeMessageVisibilityBatchRequestEntry::builder().id(id).receipt_handle(&*entry.receipt);
            request.visibility_timeout(timeout.as_secs() as i32).build().ok()
        });
        let request = self.queue.client.change_message_visibility_batch().queue_url(&self.queue.url);
        // A call that hangs must leave time for another before the messages reappear.
        let deadline = (self.visibility / 6).clamp(Duration::from_secs(1), CALL_DEADLINE);
        let reply = aws::call(deadline, request.set_entries(Some(requests.collect())).send()).await;
        by_entry(
            entries,
            reply.map(|reply| (reply.successful.into_iter().map(|entry| entry.id), reply.failed)),
        )
    }

    pub async fn dead_letter(&self, entries: &[Entry]) -> BatchResult {
        let target =
            self.dead_letter.as_ref().expect("dispatch dead-letters only when there is a destination");
        let requests = entries.iter().zip(ENTRY_IDS).filter_map(|(entry, id)| match &entry.operation {
            Operation::DeadLetter(letter) => Some(letter.to_request(id, target.is_fifo)),
            _ => None,
        });
        let request = target.client.send_message_batch().queue_url(&target.url);
        let reply = aws::call(SEND_DEADLINE, request.set_entries(Some(requests.collect())).send()).await;
        by_entry(
            entries,
            reply.map(|reply| (reply.successful.into_iter().map(|entry| entry.id), reply.failed)),
        )
    }
}

/// An entry has succeeded only if the reply says so.
fn by_entry(
    entries: &[Entry],
    reply: Result<(impl Iterator<Item = String>, Vec<BatchResultErrorEntry>), Fault>,
) -> BatchResult {
    let discreet = |fault: Fault| entries.iter().fold(fault, |fault, entry| fault.without(&entry.receipt));
    let (succeeded, failed) = reply.map_err(discreet)?;
    let mut results = vec![None; entries.len()];
    let failures = failed.into_iter().map(|entry| {
        let fault = Fault::of_entry(&entry.code, entry.message().unwrap_or("no message"), entry.sender_fault);
        (entry.id, Err(discreet(fault)))
    });
    for (id, result) in succeeded.map(|id| (id, Ok(()))).chain(failures) {
        if let Some(place) = id.parse().ok().and_then(|index: usize| results.get_mut(index)) {
            *place = Some(result);
        }
    }
    Ok(results
        .into_iter()
        .map(|result| result.unwrap_or_else(|| Err(Fault::transient("the reply left this entry out"))))
        .collect())
}
