//! The SQS calls that a running source makes, each a single attempt with a deadline.

use std::sync::Arc;
use std::time::Duration;

use aws_sdk_sqs::operation::receive_message::ReceiveMessageOutput;
use aws_sdk_sqs::types::{
    BatchResultErrorEntry, ChangeMessageVisibilityBatchRequestEntry, DeleteMessageBatchRequestEntry,
    MessageSystemAttributeName as System,
};

use super::ledger::{Entry, Operation};
use super::polls::Ask;
use super::received::{self, Received};
use crate::aws::{self, Fault, QueueEndpoint};

/// How long past its wait a poll may take before its connection is taken for dead.
const POLL_SLACK: Duration = Duration::from_secs(5);
const CALL_DEADLINE: Duration = Duration::from_secs(5);
/// A dead letter may be a megabyte, and giving up on a slow send risks a second copy.
const SEND_DEADLINE: Duration = Duration::from_secs(15);
const ENTRY_IDS: [&str; super::MAX_ENTRIES] = ["0", "1", "2", "3", "4", "5", "6", "7", "8", "9"];

pub(super) struct Api {
    pub queue: QueueEndpoint,
    pub arn: Arc<str>,
    pub visibility: Duration,
    pub dead_letter: Option<QueueEndpoint>,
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
        let reply =
            aws::call_raw(ask.wait + POLL_SLACK, ReceiveMessageOutput::builder().build(), request.send())
                .await?;
        received::parse(
            reply.bytes().filter(|json| !json.is_empty()).unwrap_or(b"{}"),
            &self.arn,
            self.queue.is_fifo,
        )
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
