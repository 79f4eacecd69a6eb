//! Makes an exported letter a dead letter again, for an import into a dead-letter queue.

use serde_json::json;

use super::exported::{ExportedLetter, ExportedPosition};
use super::guard::{has_dlq_name, names};
use super::message::NO_REASON;
use crate::aws::Arn;
use crate::dead_letter::{FailureNote, StreamLetter};
use crate::record::Outgoing;

/// Whether the target keeps the letter, rather than runs it.
pub(super) fn is_dead_letter_queue(target: &str, letter: &ExportedLetter) -> bool {
    let is = |queue: &Option<String>| queue.as_ref().is_some_and(|arn| names(target, arn));
    let has_the_name = has_dlq_name(target) && Arn::service_of(target) != Some("kinesis");
    is(&letter.held_in) || (has_the_name && !is(&letter.origin))
}

/// The message with its reason and origin, in the form that a worker gives them.
pub(super) fn as_dead_letter(letter: &ExportedLetter, message: Outgoing) -> Result<Outgoing, String> {
    let note: Option<FailureNote> = serde_json::from_value(letter.failure.clone())
        .map_err(|error| format!("its `failure` is not as `dlq export` wrote it: {error}"))?;
    let note = match (note, &letter.origin) {
        (Some(note), Some(origin)) => FailureNote { origin: origin.clone(), ..note },
        (Some(note), None) => note,
        (None, Some(origin)) => FailureNote::new(NO_REASON, 0, origin, ""),
        (None, None) => return Ok(message),
    };
    if Arn::service_of(&note.origin) != Some("kinesis") {
        return Ok(note.attach_to(message));
    }
    let record = letter.position.as_ref().and_then(|position| stream_letter(&note, position, &message));
    let record = record.ok_or("a stream's letter needs its `position`, as `dlq export` wrote it")?;
    Ok(note.attach_to(Outgoing { key: message.key, ..Outgoing::new(record.to_json()) }))
}

fn stream_letter(
    note: &FailureNote,
    position: &ExportedPosition,
    message: &Outgoing,
) -> Option<StreamLetter> {
    let mut record = position.record.as_ref()?.split(':');
    let letter = json!({
        "version": note.version, "reason": note.reason, "attempts": note.attempts, "origin": note.origin,
        "consumer": position.consumer, "shard_id": record.next()?, "sequence_number": record.next()?,
        "sub_sequence": record.next().map(str::parse::<u32>).transpose().ok()?,
        "partition_key": message.key, "arrived_at": position.arrived_at,
        "data": base64_simd::STANDARD.encode_to_string(&message.body),
    });
    serde_json::from_str(&letter.to_string()).ok()
}
