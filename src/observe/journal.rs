//! What happens to a mapping's records, worded for the log. Bodies and receipts never come here.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use tracing::{debug, error, info, warn};

use crate::Failure;

/// What follows a failure.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Next {
    Retry(Duration),
    FreeRetry(Duration),
    EndlessRetry(Duration),
    Split,
    DeadLetter,
}

#[derive(Debug, Clone)]
pub(crate) struct Journal {
    mapping: Arc<str>,
    filtered: Arc<AtomicU64>,
}

impl Journal {
    pub fn new(mapping: &str) -> Self {
        Self { mapping: mapping.into(), filtered: Arc::default() }
    }

    pub fn mapping(&self) -> &str {
        &self.mapping
    }

    pub fn filtered(&self, records: usize) {
        self.filtered.fetch_add(records as u64, Relaxed);
    }

    pub fn filtered_so_far(&self) -> u64 {
        self.filtered.load(Relaxed)
    }

    pub fn handled(&self, message_id: &str, attempt: u32) {
        debug!(mapping = self.mapping(), message_id, attempt, "handled");
    }

    pub fn failed(&self, message_id: &str, attempt: u32, failure: &Failure, next: Next) {
        if failure.is_postponement {
            return debug!(mapping = self.mapping(), message_id, reason = failure.reason(), "postponed");
        }
        let (delay, what) = match next {
            Next::Retry(delay) => (Some(delay), "will retry"),
            Next::FreeRetry(delay) => (Some(delay), "will retry, with no attempt spent"),
            Next::EndlessRetry(delay) => {
                (Some(delay), "will retry for ever, as this mapping dead-letters nothing")
            }
            Next::Split => (None, "will split its batch to find the record at fault"),
            Next::DeadLetter => (None, "will dead-letter"),
        };
        let retry_in_ms = delay.map(|delay| delay.as_millis() as u64);
        let reason = failure.reason_for_logs();
        warn!(mapping = self.mapping(), message_id, attempt, retry_in_ms, reason, "failed; {what}");
    }

    pub fn dead_lettered(&self, message_id: &str, attempt: u32, destination: &str) {
        warn!(mapping = self.mapping(), message_id, attempt, destination, "dead-lettered");
    }

    #[cfg(feature = "kinesis")]
    pub fn data_lost(&self, shard: &str) {
        error!(
            mapping = self.mapping(),
            shard,
            "data loss: records passed the stream's retention unread; going on from the oldest that is left"
        );
    }

    pub fn breaker(&self, is_open: bool) {
        if is_open {
            error!(
                mapping = self.mapping(),
                "breaker open: receiving stops, and single records probe for a recovery"
            );
        } else {
            info!(mapping = self.mapping(), "breaker closed");
        }
    }
}
