//! What is risky about a queue's redrive policy. A worker warns of it at start, and `check` reports it.

use tracing::warn;

use crate::config::{OnExhausted, SharedSettings};

pub(super) const DLQ_IS_THE_SOURCE: &str = "`dead_letter` is the queue itself; name another queue";

/// SQS counts every receive, so with a lower `maxReceiveCount` a few deploys can dead-letter a good message.
pub(super) fn allows_too_few_receives(max_receive_count: u32) -> bool {
    max_receive_count < 5
}

/// Logs the gravest risk, if there is one.
pub(super) fn warn_of_risks(mapping: &str, settings: &SharedSettings, max_receive_count: Option<u32>) {
    if settings.lacks_dead_letter_destination(max_receive_count.is_some()) {
        warn!(
            mapping,
            "no dead-letter queue: a message that keeps failing is retried for ever, until it expires"
        );
    }
    let Some(max_receive_count) = max_receive_count else { return };
    if settings.on_exhausted == OnExhausted::Hold {
        warn!(
            mapping,
            max_receive_count,
            "the queue's redrive policy can still move a held message: each restart counts as a receive"
        );
    } else if allows_too_few_receives(max_receive_count) {
        warn!(
            mapping,
            max_receive_count,
            "maxReceiveCount is under 5: SQS counts every receive, so a few deploys can dead-letter a good message"
        );
    }
}
