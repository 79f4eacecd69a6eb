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
use super::send::{BatchResult, ENTRY_IDS, by_entry, send_batch};
use crate::aws::{self, Fault, QueueEndpoint};

/// How long past its wait a poll may take before its connection is taken for dead.
const POLL_SLACK: Duration = Duration::from_secs(5);
const CALL_DEADLINE: Duration = Duration::from_secs(5);
/// A dead letter may be a megabyte, and giving up on a slow send risks a second copy.
const SEND_DEADLINE: Duration = Duration::from_secs(15);

pub(super) struct Api {
    pub queue: QueueEndpoint,
    pub arn: Arc<str>,
    pub visibility: Duration,
    pub dead_letter: Option<QueueEndpoint>,
}

impl Api {
    pub async fn receive(&self, ask: Ask) -> Result<Vec<Received>, Fault> {
        let request = (self.queue.client.receive_message().queue_url(&self.queue.url))
            .max_number_of_messages(ask.count as i32)
            .wait_time_seconds(ask.wait.as_secs() as i32)
            // Always named, so that a change to the queue's own timeout cannot put the extensions out of step.
            .visibility_timeout(self.visibility.as_secs() as i32)
            .message_system_attribute_names(System::All)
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
        discreetly(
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
        discreetly(
            entries,
            reply.map(|reply| (reply.successful.into_iter().map(|entry| entry.id), reply.failed)),
        )
    }

    pub async fn dead_letter(&self, entries: &[Entry]) -> BatchResult {
        let target =
            self.dead_letter.as_ref().expect("dispatch dead-letters only when there is a destination");
        let letters = entries.iter().filter_map(|entry| match &entry.operation {
            Operation::DeadLetter(letter) => Some(&letter.content),
            _ => None,
        });
        send_batch(target, &letters.collect::<Vec<_>>(), SEND_DEADLINE).await
    }
}

/// The results of a call with receipts in it, which a fault may not repeat.
fn discreetly(
    entries: &[Entry],
    reply: Result<(impl Iterator<Item = String>, Vec<BatchResultErrorEntry>), Fault>,
) -> BatchResult {
    let discreet = |fault: Fault| entries.iter().fold(fault, |fault, entry| fault.without(&entry.receipt));
    let (succeeded, failed) = reply.map_err(discreet)?;
    Ok(by_entry(entries.len(), succeeded, failed)
        .into_iter()
        .map(|result| result.map_err(discreet))
        .collect())
}
