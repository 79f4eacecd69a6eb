//! How a pattern for the body sees a message that came in an SNS envelope.
//!
//! It matches if it matches the message, or else the message with the envelope's fields added. Trying
//! the envelope alone, as Lambda does, would let `exists: false` and `anything-but` match by accident.

use super::evaluation::{DocumentView, Evaluation};
use super::fit::Fit;
use super::node::{Node, NodeReader};
use super::paths::Paths;
use super::pattern::{Clause, FilterPattern};
use crate::record::Message;

const ENVELOPE_KEYS: [&str; 12] = [
    "Type",
    "MessageId",
    "TopicArn",
    "Subject",
    "Message",
    "Timestamp",
    "SequenceNumber",
    "MessageAttributes",
    "Signature",
    "SignatureVersion",
    "SigningCertURL",
    "UnsubscribeURL",
];

impl NodeReader<'_> {
    /// The message's envelope, if it has one and the paths under `body` name one of its fields.
    pub fn envelope<'p>(&self, message: &Message, paths: &'p Paths) -> Option<Node<'p>> {
        let envelope = message.envelope.as_ref()?;
        ENVELOPE_KEYS.iter().any(|key| paths.find(key).is_some()).then(|| self.body(envelope, paths))
    }
}

impl<'a> Evaluation<'a> {
    /// Tries the part of a pattern that stands under `body` on the message with the envelope's fields added.
    pub(super) fn with_envelope(
        &self,
        pattern: &'a FilterPattern,
        path: &'a [String],
        message: &'a Node<'a>,
        envelope: &'a Node<'a>,
    ) -> Fit<'a> {
        let try_clause = |clause: &'a Clause| {
            let key = match clause {
                Clause::Or(options) => {
                    let try_option = |option| self.with_envelope(option, path, message, envelope);
                    return Fit::any(options.iter().map(try_option));
                }
                Clause::Leaf(leaf) => &leaf.key,
                Clause::Nested { key, .. } => key,
            };
            let in_message =
                Self::in_body(message, path, |json| self.clause(clause, path, json, DocumentView::Event));
            if ENVELOPE_KEYS.contains(&key.as_str()) && message.get(key).is_none() {
                // The message can match only by lacking the key, but it may still be a near miss.
                let near_miss = if in_message.is_yes() { Fit::No } else { in_message };
                self.clause(clause, path, envelope, DocumentView::Envelope).or(|| near_miss)
            } else {
                in_message.or(|| self.clause(clause, path, envelope, DocumentView::EnvelopeValues))
            }
        };
        match message {
            _ if !self.spend(1 + message.fields().len() * pattern.0.len()) => Fit::No,
            Node::List(elements) if !elements.is_empty() => {
                Fit::any(elements.iter().map(|element| self.with_envelope(pattern, path, element, envelope)))
            }
            _ => Fit::all(pattern.0.iter().map(try_clause)),
        }
    }
}
