//! A broker's queue as the target of `send`, `dlq redrive` and `dlq import`.

use std::fmt;

use async_trait::async_trait;

use crate::aws::{BatchLimits, SendTarget};
use crate::record::{Outgoing, SendResults};
use crate::source::DeadLetterDestination;
use crate::sources::broker::CALL_DEADLINE;

pub(super) struct BrokerTarget {
    pub publisher: Box<dyn DeadLetterDestination>,
    pub adapt: fn(Outgoing) -> Result<Outgoing, String>,
}

#[async_trait]
impl SendTarget for BrokerTarget {
    fn is_ordered(&self) -> bool {
        true
    }

    /// A queue keeps the order of all its messages, which batches that are sent at once would mix.
    fn batch_limits(&self) -> BatchLimits {
        BatchLimits { entries: usize::MAX, bytes: usize::MAX }
    }

    fn complete(&self, message: Outgoing) -> Result<Outgoing, String> {
        if !message.delay.is_zero() {
            return Err("a broker's queue takes no delay".into());
        }
        (self.adapt)(message)
    }

    async fn send(&self, batch: &[&Outgoing]) -> SendResults {
        self.publisher.send(&batch.iter().copied().cloned().collect::<Vec<_>>(), CALL_DEADLINE).await
    }

    /// A broker does not tell its limit.
    async fn max_message_size(&self) -> usize {
        usize::MAX
    }
}

impl fmt::Debug for BrokerTarget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.publisher.label())
    }
}
