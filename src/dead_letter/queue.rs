//! An SQS queue as a destination. Sending a dead letter twice leaves two copies, unless the queue is FIFO.

use std::time::Duration;

use async_trait::async_trait;

use crate::aws::sqs::{MAX_MESSAGE_SIZE, send_batch};
use crate::aws::{QueueEndpoint, send_results};
use crate::record::{Outgoing, SendFault, SendFaultKind, SendResults};
use crate::source::{DeadLetterDestination, DestinationKind};

#[async_trait]
impl DeadLetterDestination for QueueEndpoint {
    fn kind(&self) -> DestinationKind {
        if self.is_fifo { DestinationKind::FifoQueue } else { DestinationKind::StandardQueue }
    }

    fn is_billed(&self) -> bool {
        true
    }

    fn label(&self) -> String {
        self.label.clone()
    }

    async fn send(&self, letters: &[Outgoing], deadline: Duration) -> SendResults {
        // One that is this large is alone in its batch.
        if let Some(size) =
            letters.iter().map(|letter| letter.body.len()).find(|&size| size > MAX_MESSAGE_SIZE)
        {
            let advice = "a queue takes 1 MiB; send dead letters to S3 instead";
            let reason = format!("the dead letter has {size} bytes, and {advice}");
            return Err(SendFault::new(SendFaultKind::Refused, reason));
        }
        let results = send_batch(self, &letters.iter().collect::<Vec<_>>(), deadline).await;
        send_results(results, "sqs:SendMessage", &self.label)
    }
}
