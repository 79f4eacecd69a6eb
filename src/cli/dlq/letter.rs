//! A dead letter from any place, and what it says about itself.

use std::sync::Arc;
use std::time::SystemTime;

use serde_json::{Map, Value, json};

use crate::handler::Message;
use crate::payload::open;
use crate::{FailureNote, Outgoing, QueueDetails, SourceDetails, StreamLetter};

pub(super) struct Letter {
    pub id: String,
    /// Its receipt, or its key in the bucket.
    pub handle: Arc<str>,
    pub arrived_at: Option<SystemTime>,
    /// The record as it was before it failed, or why it cannot be read.
    pub original: Result<Outgoing, String>,
    pub note: Option<FailureNote>,
    /// The ARN of the queue or stream that it came from.
    pub origin: Option<String>,
    /// Where a stream's record was.
    pub position: Option<Value>,
}

impl Letter {
    pub fn from_queue(message: Message, receipt: Arc<str>) -> Self {
        let SourceDetails::Queue(details) = message.source else { unreachable!("a queue delivered it") };
        let mut attributes = message.attributes;
        let note: Option<FailureNote> = attributes
            .remove(FailureNote::ATTRIBUTE)
            .and_then(|note| serde_json::from_slice(note.as_bytes()).ok());
        // A note may not have fitted beside a large letter.
        let is_from_stream = match &note {
            Some(note) => note.origin.contains(":kinesis:"),
            None => {
                details.dead_letter_source_arn.is_none()
                    && serde_json::from_slice::<StreamLetter>(&message.body).is_ok()
            }
        };
        if is_from_stream {
            return Self {
                id: message.id.to_string(),
                ..Self::from_stream(&message.body, receipt, details.sent_at)
            };
        }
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
        let origin = details.dead_letter_source_arn.or(note.as_ref().map(|note| note.origin.clone()));
        Self {
            id: message.id.to_string(),
            handle: receipt,
            arrived_at: details.sent_at,
            original,
            note,
            origin,
            position: None,
        }
    }

    pub fn from_stream(json: &[u8], handle: Arc<str>, arrived_at: Option<SystemTime>) -> Self {
        let read = serde_json::from_slice::<StreamLetter>(json)
            .map_err(|error| format!("it cannot be read: {error}"));
        let letter = read.as_ref().ok();
        Self {
            id: handle.to_string(),
            handle,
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
            (_, None) => "(none given: SQS moved it, or the note did not fit)",
        }
    }

    /// Its body, if that is text, out of any SNS envelope.
    pub fn opened(&self) -> Option<Arc<Message>> {
        let body = self.original.as_ref().ok().map(|original| original.body.clone());
        let body = body.filter(|body| str::from_utf8(body).is_ok())?;
        let source = SourceDetails::Queue(QueueDetails::default());
        let mut message = Arc::new(Message::new("".into(), body, None, source));
        // A damaged envelope stays as it is.
        let _ = open(&mut message, true, false);
        Some(message)
    }

    /// A line of an export. Whatever is not text is base64, under a key that says so.
    pub fn to_json(&self) -> Value {
        let text_or_base64 = |name: &str, bytes: &[u8]| match std::str::from_utf8(bytes) {
            Ok(text) => (name.to_owned(), Value::from(text)),
            Err(_) => (format!("{name}_base64"), base64_simd::STANDARD.encode_to_string(bytes).into()),
        };
        let arrived_at = self
            .arrived_at
            .and_then(|time| jiff::Timestamp::try_from(time).ok())
            .map(|time| time.to_string());
        let mut json = json!({ "id": self.id, "arrived_at": arrived_at, "origin": self.origin, "failure": self.note, "position": self.position });
        if let Ok(original) = &self.original {
            let attribute = |value: &crate::Attribute| {
                Map::from_iter([
                    ("type".into(), value.data_type.clone().into()),
                    text_or_base64("value", value.as_bytes()),
                ])
            };
            let (name, body) = text_or_base64("body", &original.body);
            (json[name], json["key"]) = (body, original.key.clone().into());
            json["attributes"] = original
                .attributes
                .iter()
                .map(|(name, value)| (name.clone(), Value::from(attribute(value))))
                .collect();
        }
        json
    }
}
