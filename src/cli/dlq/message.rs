//! A dead letter from any place, and what it says about itself.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::SystemTime;

use serde_json::{Value, json};

use crate::aws::Arn;
use crate::aws::sqs::MAX_MESSAGE_SIZE;
use crate::dead_letter::{FailureNote, StreamLetter};
use crate::payload::Unwrapping;
use crate::record::{Attribute, Message, Outgoing, QueueDetails, SourceDetails};

pub(super) const NO_REASON: &str = "(none given: SQS moved it, or the note did not fit)";
/// About what a note with a long reason takes.
const NOTE_SIZE: usize = 4 << 10;

/// Whether a message itself shows that it is a dead letter.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum FailureMark {
    Present,
    /// It has none, but a worker's note would not have fitted.
    NoRoom,
    Absent,
}

pub(super) struct DlqMessage {
    /// Its message id, or its key in the bucket.
    pub id: String,
    pub mark: FailureMark,
    pub arrived_at: Option<SystemTime>,
    /// The record as it was before it failed, or why it cannot be read.
    pub original: Result<Outgoing, String>,
    pub note: Option<FailureNote>,
    /// The ARN of the queue or stream that it came from.
    pub origin: Option<String>,
    /// The ARN of the dead-letter queue that it was read from.
    pub held_in: Option<String>,
    /// Where a stream's record was.
    pub position: Option<Value>,
}

impl DlqMessage {
    pub fn from_queue(message: Message) -> Self {
        let SourceDetails::Queue(details) = message.source else { unreachable!("a queue delivered it") };
        let size = crate::record::message_size(&message.body, &message.attributes);
        let has_room = message.attributes.len() < 10 && size + NOTE_SIZE <= MAX_MESSAGE_SIZE;
        let mut attributes = message.attributes;
        let note: Option<FailureNote> = attributes
            .remove(FailureNote::ATTRIBUTE)
            .and_then(|note| serde_json::from_slice(note.as_bytes()).ok());
        // A note may not have fitted beside a large letter.
        let is_from_stream = match &note {
            Some(note) => Arn::service_of(&note.origin) == Some("kinesis"),
            None => {
                details.dead_letter_source_arn.is_none()
                    && serde_json::from_slice::<StreamLetter>(&message.body).is_ok()
            }
        };
        let held_in = Some(details.queue_arn.to_string());
        if is_from_stream {
            return Self {
                held_in,
                ..Self::from_stream(&message.body, message.id.to_string(), details.sent_at)
            };
        }
        let origin = details.dead_letter_source_arn.or(note.as_ref().map(|note| note.origin.clone()));
        // A letter that SQS's own redrive has returned to its origin keeps its note, and is live again.
        let has_failed_elsewhere = origin.as_ref().is_some_and(|origin| **origin != *details.queue_arn);
        let mark = if has_failed_elsewhere || failed_in_another_service(&attributes, &message.body) {
            FailureMark::Present
        } else if has_room {
            FailureMark::Absent
        } else {
            FailureMark::NoRoom
        };
        let key = details.group_id.as_deref().map(str::to_owned);
        let original = match note.as_ref().filter(|note| note.version > 1) {
            Some(newer) => Err(format!("it has format {}, from a newer Pollwright", newer.version)),
            None => Ok(Outgoing {
                key,
                attributes,
                trace_header: details.trace_header,
                ..Outgoing::new(message.body)
            }),
        };
        Self {
            id: message.id.to_string(),
            mark,
            arrived_at: details.sent_at,
            original,
            note,
            origin,
            held_in,
            position: None,
        }
    }

    pub fn from_stream(json: &[u8], id: String, arrived_at: Option<SystemTime>) -> Self {
        let read = serde_json::from_slice::<StreamLetter>(json)
            .map_err(|error| format!("it cannot be read: {error}"));
        let letter = read.as_ref().ok();
        Self {
            id,
            mark: FailureMark::Present,
            held_in: None,
            arrived_at,
            note: letter.map(StreamLetter::note),
            origin: letter.map(|letter| letter.origin.clone()),
            position: letter.map(|letter| json!({ "consumer": letter.consumer, "record": letter.id(), "arrived_at": letter.arrived_at })),
            original: read.map(|letter| Outgoing { key: letter.partition_key, ..Outgoing::new(letter.data) }),
        }
    }

    pub fn reason(&self) -> &str {
        match (&self.original, &self.note) {
            (Err(problem), _) => problem,
            (_, Some(note)) => &note.reason,
            (_, None) => NO_REASON,
        }
    }

    /// Its body, if that is text, out of any SNS envelope.
    pub fn opened(&self) -> Option<Arc<Message>> {
        let body = self.original.as_ref().ok().map(|original| original.body.clone());
        let body = body.filter(|body| str::from_utf8(body).is_ok())?;
        let source = SourceDetails::Queue(QueueDetails::default());
        let mut message = Arc::new(Message::new("".into(), body, None, source));
        // A damaged envelope stays as it is.
        let _ = Unwrapping::ENVELOPES_ONLY.open(&mut message);
        Some(message)
    }
}

/// Whether Lambda or EventBridge gave up on it. Neither is a queue, so SQS does not know of them.
fn failed_in_another_service(attributes: &BTreeMap<String, Attribute>, body: &[u8]) -> bool {
    let has_all = |names: [&str; 2]| names.iter().all(|name| attributes.contains_key(*name));
    let is_lambda_failure_record = || {
        let json: Value = serde_json::from_slice(body).unwrap_or_default();
        json["requestContext"]["condition"].as_str().is_some_and(|condition| condition != "Success")
    };
    has_all(["RequestID", "ErrorMessage"])
        || has_all(["RULE_ARN", "ERROR_CODE"])
        || is_lambda_failure_record()
}
