//! Whether a key under `body` means a field of the SNS envelope, as on Lambda, or of the message in it.
//!
//! Trying a whole pattern on each in turn would not do: `exists: false` and `anything-but` match
//! whichever of the two they were not written for.

use super::fit::{Fit, Slip};
use super::matcher::Matcher;
use super::node::Node;
use super::paths::{Paths, compare_loosely};
use super::pattern::{Clause, Leaf, Pattern};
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
        if !self.spend((16 + message.fields().len()) * pattern.0.len()) {
            return Fit::No;
        }
        let keys = || pattern.0.iter().filter_map(Clause::key);
        let is_for_envelope = keys().any(|key| ONLY_IN_ENVELOPES.contains(&key));
        let is_for_message =
            keys().any(|key| !envelope_keys().any(|known| compare_loosely(known, key).is_eq()));
        let try_clause = |clause: &'a Clause| match clause {
            Clause::Or(options) => {
                Fit::any(options.iter().map(|option| self.in_notification(option, path, message, envelope)))
            }
            _ => self.in_either(clause, path, [message, envelope], is_for_envelope),
        };
        match message {
            _ if is_for_message && !is_for_envelope => self.in_body(pattern, path, message),
            Node::List(elements) if !elements.is_empty() => Fit::any(
                elements.iter().map(|element| self.in_notification(pattern, path, element, envelope)),
            ),
            _ => Fit::all(pattern.0.iter().map(try_clause)),
        }
    }

    /// `is_for_envelope` says that the clause stands beside a key that only envelopes have.
    fn in_either(
        &self,
        clause: &'a Clause,
        path: &'a [String],
        [message, envelope]: [&'a Node<'a>; 2],
        is_for_envelope: bool,
    ) -> Fit<'a> {
        let key = clause.key().unwrap_or_default();
        let is_alike = |name: &str| compare_loosely(name, key).is_eq();
        let message_has_alike = message.fields().iter().any(|(name, _)| is_alike(name));
        let in_message = || self.in_message(clause, path, message);
        let in_envelope = || self.clause(clause, path, envelope, View::Envelope);
        let Some(envelope_key) = envelope_keys().find(|known| is_alike(known)) else { return in_message() };
        if envelope_key != key {
            let respelled = || match clause {
                _ if message_has_alike => Fit::No,
                Clause::Leaf(leaf) => self.describes(leaf, envelope.get(envelope_key)),
                _ => in_envelope(),
            };
            return in_message().or(|| respelled().despite(Slip::Spelling(envelope_key), path));
        }

        // Every envelope's `Type` is the same, so a message's `type` is the likelier aim.
        let is_shared = message.get(key).is_some() || (key == "Type" && message_has_alike);
        match clause {
            Clause::Leaf(leaf) if is_shared && !is_for_envelope => in_message()
                .or(|| self.describes(leaf, envelope.get(key)))
                // The sender chose both subjects, so nothing tells which one the filter means.
                .or(|| match envelope.get(key) {
                    Some(_) if key == "Subject" => in_envelope().despite(Slip::InBothViews, &leaf.path),
                    _ => Fit::No,
                }),
            _ if is_shared && !is_for_envelope => in_message(),
            _ if is_shared => in_message().or(in_envelope),
            // Asking for the absence of what every envelope has can only mean the message.
            _ if !is_for_envelope && IN_EVERY_ENVELOPE.contains(&key) => in_envelope().or(in_message),
            _ => in_envelope().or(|| match in_message() {
                near_miss @ Fit::Nearly(Slip::Spelling(_), _) => near_miss,
                _ => Fit::No,
            }),
        }
    }

    fn in_message(&self, clause: &'a Clause, path: &'a [String], message: &'a Node<'a>) -> Fit<'a> {
        match message {
            Node::Text(_) => Fit::No,
            Node::Encoded(_, inner) if matches!(**inner, Node::Unreadable) => {
                Fit::Nearly(Slip::Unreadable, path)
            }
            Node::Encoded(_, inner) => {
                self.clause(clause, path, inner, View::Event).despite(Slip::EncodedTwice, path)
            }
            _ => self.clause(clause, path, message, View::Event),
        }
    }

    /// Tries only the matchers that say what the value is, which do not match by accident.
    fn describes(&self, leaf: &'a Leaf, value: Option<&'a Node<'a>>) -> Fit<'a> {
        let is_positive =
            |matcher: &Matcher| !matches!(matcher, Matcher::Exists(_) | Matcher::AnythingBut(_));
        value.map_or(Fit::No, |value| self.any_value(leaf, value, &is_positive))
    }
}
