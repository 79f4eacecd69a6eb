//! What a consumer and a driver both need to turn messages into deliveries, and settlements into their own terms.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::dead_letter::CustomLetters;
use super::suspicion::Suspicions;
use crate::record::Message;
use crate::source::{BudgetShare, ConsumerCapabilities, Delivery, Partition, Settlement, Token};
use crate::telemetry::Telemetry;

pub(super) struct ConsumerContext {
    pub origin: Arc<str>,
    pub capabilities: ConsumerCapabilities,
    /// How long a receive may wait for a message.
    pub longest_wait: Duration,
    pub suspicions: Suspicions,
    pub letters: CustomLetters,
    pub budget: BudgetShare,
    pub telemetry: Telemetry,
    pub rng: fastrand::Rng,
}

impl ConsumerContext {
    /// Fills in what the engine knows of a message.
    pub fn admit(&mut self, mut message: Message) -> Arc<Message> {
        let has_made_up_id = message.id.is_empty();
        if has_made_up_id {
            message.id = format!("{:032x}", self.rng.u128(..)).into();
        }
        // A source may deliver clones of one message.
        message.serial = Message::next_serial();
        Arc::new(message.with_details(|details| {
            details.origin = Arc::clone(&self.origin);
            details.has_unique_id = self.capabilities.has_unique_ids && !has_made_up_id;
            details.has_made_up_id = has_made_up_id;
        }))
    }

    pub fn delivery(
        &self,
        now: Instant,
        token: Token,
        partition: Partition,
        message: Arc<Message>,
    ) -> Delivery {
        let attempt = delivery_count(&message);
        let redelivery = self.suspicions.judge(now, attempt);
        Delivery { token, message, attempt, redelivery, partition, expires_at: None }
    }

    /// The settlement as far as the source can carry it out.
    pub fn adapt(&mut self, now: Instant, message: &Message, settlement: Settlement) -> Settlement {
        let (settlement, delay) = match (settlement, self.capabilities.longest_delay) {
            (Settlement::Ack, _) => return Settlement::Ack,
            (Settlement::Nack(delay), Some(most)) => (Settlement::Nack(delay.min(most)), delay.min(most)),
            _ => (Settlement::Release, Duration::ZERO),
        };
        self.suspicions.gave_back(now, delivery_count(message), delay);
        settlement
    }
}

/// Dispatch adds its own retries to the count, so there has to be room above it.
fn delivery_count(message: &Message) -> u32 {
    message.custom_details().and_then(|details| details.delivery_count).unwrap_or(1).clamp(1, u32::MAX / 2)
}
