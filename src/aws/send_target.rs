//! What a `Sender` asks of the queue, topic or stream that it sends to.

use std::fmt::Debug;
use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use async_trait::async_trait;

use crate::record::{Outgoing, SendResults};

pub(super) const SEND_DEADLINE: Duration = Duration::from_secs(15);
#[cfg(feature = "cli")]
pub(super) const DESCRIBE_DEADLINE: Duration = Duration::from_secs(5);
/// What a sender needs on the KMS key of its target.
#[cfg(feature = "cli")]
pub(crate) const SEND_KEY_ACTIONS: &[&str] = &["kms:Decrypt", "kms:GenerateDataKey"];

/// The most that one call takes.
pub(crate) struct BatchLimits {
    pub entries: usize,
    pub bytes: usize,
}

impl BatchLimits {
    /// A message that is too large still goes alone, for the service to judge.
    pub fn allow(&self, entries: usize, bytes: usize) -> bool {
        entries == 1 || (entries <= self.entries && bytes <= self.bytes)
    }
}

/// Where a message has room for its trace.
#[derive(Clone, Copy)]
pub(crate) enum TraceCarrier {
    AttributesAndXrayHeader,
    #[cfg_attr(not(feature = "sns"), expect(dead_code))]
    AttributesOnly,
}

#[async_trait]
pub(crate) trait SendTarget: Debug + Send + Sync {
    /// Whether the messages of one key keep their order.
    fn is_ordered(&self) -> bool;

    /// The key within which a message must keep its order, if it has one.
    fn ordering_key(&self, message: &Outgoing) -> Option<String> {
        message.key.clone().filter(|_| self.is_ordered())
    }

    fn batch_limits(&self) -> BatchLimits;

    /// Refuses what could never be sent, and fills in what must stay the same over retries.
    fn complete(&self, message: Outgoing) -> Result<Outgoing, String>;

    /// Makes one attempt.
    async fn send(&self, batch: &[&Outgoing]) -> SendResults;

    /// If it drops repeated deduplication ids, a name for it that is the same however it was found.
    fn deduplication_scope(&self) -> Option<String> {
        None
    }

    /// Whether it is the queue, stream or topic with this ARN.
    fn has_arn(&self, _arn: &str) -> bool {
        false
    }

    fn trace_carrier(&self) -> Option<TraceCarrier> {
        None
    }

    fn takes_subjects(&self) -> bool {
        false
    }

    /// Asks for the target's own size limit. A caller that may only send gets the service's.
    #[cfg(feature = "cli")]
    async fn max_message_size(&self) -> usize;

    /// What else the service would refuse, found without sending. A worker leaves this to the service.
    #[cfg(feature = "cli")]
    fn check_content(&self, _message: &Outgoing) -> Result<(), String> {
        Ok(())
    }
}

/// Seeded by the operating system, since a program that seeds `fastrand` would repeat its ids.
pub(crate) fn random_id() -> String {
    let keys = RandomState::new();
    format!("{:016x}{:016x}", keys.hash_one(0), keys.hash_one(1))
}
