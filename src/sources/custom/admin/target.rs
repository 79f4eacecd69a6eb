//! A custom source as the target of `send`, `dlq redrive` and `dlq import`.

use std::fmt;

use async_trait::async_trait;

use crate::aws::{BatchLimits, SendTarget};
use crate::record::{Outgoing, SendResults};
use crate::source::Consumer;
use crate::sources::custom::open::OpenConsumer;

/// The source refuses what it cannot take, so this is only a ceiling for the command.
const MAX_MESSAGE_SIZE: usize = 1 << 30;

#[async_trait]
impl<C: Consumer> SendTarget for OpenConsumer<C> {
    fn is_ordered(&self) -> bool {
        true
    }

    fn batch_limits(&self) -> BatchLimits {
        BatchLimits { entries: 1, bytes: MAX_MESSAGE_SIZE }
    }

    fn complete(&self, message: Outgoing) -> Result<Outgoing, String> {
        if message.delay.is_zero() { Ok(message) } else { Err(format!("{} takes no delay", self.origin)) }
    }

    async fn send(&self, batch: &[&Outgoing]) -> SendResults {
        Ok(self.send_each(batch.iter().copied(), self.capabilities.call_timeout).await)
    }

    async fn max_message_size(&self) -> usize {
        MAX_MESSAGE_SIZE
    }
}

impl<C: Consumer> fmt::Debug for OpenConsumer<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.origin)
    }
}
