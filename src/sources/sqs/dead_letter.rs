//! A message as it goes to the dead-letter queue: unchanged, with a note if one fits.

use std::time::Duration;

use crate::aws::sqs::MAX_ENTRIES;
use crate::dead_letter::FailureNote;
use crate::record::{Message, Outgoing, SourceDetails};
use crate::source::{DeadRecord, DestinationKind, OnRefusal, SendPolicy};

pub(super) const SEND_POLICY: SendPolicy = SendPolicy {
    batch_size: MAX_ENTRIES,
    calls_at_once: 64,
    // A dead letter may be a megabyte, and giving up on a slow send risks a second copy.
    call_deadline: Duration::from_secs(15),
    patience: Some(Duration::from_secs(2 * 60)),
    on_refusal: OnRefusal::DropNote,
    refusal_message: "the dead-letter queue refuses this message, so it is kept",
};

pub(super) fn encode(message: &Message, record: &DeadRecord, destination: DestinationKind) -> Outgoing {
    let SourceDetails::Queue(details) = &message.source else { unreachable!("a queue delivered it") };
    let id = (destination == DestinationKind::FifoQueue).then(|| message.id.to_string());
    let content = Outgoing {
        key: details.group_id.as_deref().map(str::to_owned).or(id.clone()),
        // By message id, a repeated send is dropped, but another message with the same body is not.
        deduplication_id: id,
        attributes: message.attributes.clone(),
        trace_header: details.trace_header.clone(),
        ..Outgoing::new(message.body.clone())
    };
    FailureNote::new(record.failure.reason(), record.attempts, &details.queue_arn, &message.id)
        .attach_to(content)
}
