//! Whether a key under `body` means a field of the SNS envelope, as on Lambda, or of the message in it.
//!
//! Trying a whole pattern on each in turn would not do: `exists: false` and `anything-but` match
//! whichever of the two they were not written for.

use super::fit::{Fit, Slip};
use super::matcher::Matcher;
use super::node::Node;
use super::paths::{Paths, compare_loosely};
use super::pattern::{Clause, Pattern};
use super::trial::{Trial, View};

/// A message of a user's own is unlikely to have these.
const ONLY_IN_ENVELOPES: [&str; 5] =
    ["MessageAttributes", "TopicArn", "SignatureVersion", "SigningCertURL", "UnsubscribeURL"];
/// Every envelope has these, and so may a message.
const IN_EVERY_ENVELOPE: [&str; 4] = ["Type", "MessageId", "Message", "Timestamp"];
const IN_SOME_ENVELOPES: [&str; 3] = ["Subject", "SequenceNumber", "Signature"];

fn envelope_keys() -> impl Iterator<Item = &'static str> {
    ONLY_IN_ENVELOPES.into_iter().chain(IN_EVERY_ENVELOPE).chain(IN_SOME_ENVELOPES)
}

fn is_envelope_key(key: &str) -> bool {
    envelope_keys().any(|known| known == key)
}

/// Whether the envelope is worth reading for patterns with these keys under `body`.
pub(super) fn is_named_in(body: &Paths) -> bool {
    envelope_keys().any(|key| body.find(key).is_some())
}

impl<'a> Trial<'a> {
    /// Tries the part of a pattern that stands under `body`.
    pub(super) fn in_notification(
        &self,
        pattern: &'a Pattern,
        path: &'a [String],
        message: &'a Node<'a>,
        envelope: &'a Node<'a>,
    ) -> Fit<'a> {
        if !self.spend(4 * pattern.0.len()) {
            return Fit::No;
        }
        let keys = || pattern.0.iter().filter_map(Clause::key);
        let is_for_envelope = keys().any(|key| ONLY_IN_ENVELOPES.contains(&key));
        let is_for_message =
            keys().any(|key| !envelope_keys().any(|known| compare_loosely(known, key).is_eq()));
        let in_message = |clause| match message {
            Node::Text(_) => Fit::No,
            Node::Encoded(_, inner) if matches!(**inner, Node::Unreadable) => {
                Fit::Nearly(Slip::Unreadable, path)
            }
            Node::Encoded(_, inner) => {
                self.clause(clause, path, inner, View::Event).despite(Slip::EncodedTwice, path)
            }
            _ => self.clause(clause, path, message, View::Event),
        };
        let in_envelope = |clause| self.clause(clause, path, envelope, View::Envelope);
        let try_clause = |clause: &'a Clause| {
            let key = match clause {
                Clause::Or(options) => {
                    return Fit::any(
                        options.iter().map(|option| self.in_notification(option, path, message, envelope)),
                    );
                }
                _ => clause.key().unwrap_or_default(),
            };
            let is_alike = |name: &str| compare_loosely(name, key).is_eq();
            let message_has =
                |is_it: &dyn Fn(&str) -> bool| message.fields().iter().any(|(name, _)| is_it(name));
            if !is_envelope_key(key) {
                let is_misspelled = !message_has(&is_alike)
                    && (is_for_envelope || ONLY_IN_ENVELOPES.into_iter().any(is_alike));
                let slip = envelope_keys().find(|known| is_misspelled && is_alike(known)).map(Slip::Spelling);
                return in_message(clause)
                    .or(|| slip.map_or(Fit::No, |slip| in_envelope(clause).despite(slip, path)));
            }
            // Every envelope's `Type` is the same, so a message's `type` is the likelier aim.
            let is_shared = message_has(&|name| name == key || (key == "Type" && is_alike(name)));
            match (is_shared, is_for_envelope) {
                (true, true) => in_message(clause).or(|| in_envelope(clause)),
                (true, false) => in_message(clause).or(|| self.by_own_value(clause, envelope)),
                // Asking for the absence of what every envelope has can only mean the message.
                (false, false) if IN_EVERY_ENVELOPE.contains(&key) => {
                    in_envelope(clause).or(|| in_message(clause))
                }
                (false, _) => in_envelope(clause).or(|| match in_message(clause) {
                    Fit::Nearly(slip @ Slip::Spelling(_), path) => Fit::Nearly(slip, path),
                    _ => Fit::No,
                }),
            }
        };
        match message {
            _ if is_for_message && !is_for_envelope => self.in_body(pattern, path, message),
            Node::List(elements) if !elements.is_empty() => Fit::any(
                elements.iter().map(|element| self.in_notification(pattern, path, element, envelope)),
            ),
            _ => Fit::all(pattern.0.iter().map(try_clause)),
        }
    }

    /// For a key that the message has too, the envelope counts only if the pattern describes its value.
    fn by_own_value(&self, clause: &'a Clause, envelope: &'a Node<'a>) -> Fit<'a> {
        let Clause::Leaf(leaf) = clause else { return Fit::No };
        let Some(value) = envelope.get(&leaf.key) else { return Fit::No };
        let describes = |matcher: &Matcher| !matches!(matcher, Matcher::Exists(_) | Matcher::AnythingBut(_));
        self.any_value(leaf, value, &describes).or(|| match leaf.key.as_str() {
            // The sender chose both subjects, so nothing tells which one the filter means.
            "Subject" => self.any_value(leaf, value, &|_| true).despite(Slip::InBothViews, &leaf.path),
            _ => Fit::No,
        })
    }
}
