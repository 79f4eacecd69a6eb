//! Tries patterns on one event. Each clause visits each of the event's values only a few times.

use std::cell::RefCell;

use rustc_hash::FxHashMap;

use super::Effort;
use super::body_format::BodyFormat;
use super::fit::{Fit, Slip};
use super::matcher::Matcher;
use super::node::Node;
use super::paths::compare_loosely;
use super::pattern::{Clause, FilterPattern, Leaf};

pub(super) struct Evaluation<'a> {
    event: &'a Node<'a>,
    /// The SNS envelope that the body came in, if a pattern names one of its fields.
    envelope: Option<&'a Node<'a>>,
    /// The mapping gets its messages otherwise, so a key that the envelope has is not taken for absent.
    pub is_supposed: bool,
    /// The body's format, if a clause that expects another is to be ignored.
    pub lenient_body: Option<BodyFormat>,
    effort: &'a Effort,
    /// Whether each leaf's path has a value anywhere. Every element of a list asks the same.
    presence: RefCell<FxHashMap<(*const Leaf, DocumentView), bool>>,
}

/// The document that a value is part of.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum DocumentView {
    Event,
    Envelope,
    /// The envelope, for a key that is the message's. Only a matcher that says what the value is can match.
    EnvelopeValues,
}

impl<'a> Evaluation<'a> {
    pub fn new(event: &'a Node<'a>, envelope: Option<&'a Node<'a>>, effort: &'a Effort) -> Self {
        Self { event, envelope, is_supposed: false, lenient_body: None, effort, presence: RefCell::default() }
    }

    pub fn fit(&self, pattern: &'a FilterPattern) -> Fit<'a> {
        self.holds(pattern, &[], self.event, DocumentView::Event)
    }

    pub fn spend(&self, steps: usize) -> bool {
        self.effort.spend(steps)
    }

    /// In a list of objects, one and the same element has to satisfy every key.
    fn holds(
        &self,
        pattern: &'a FilterPattern,
        path: &'a [String],
        value: &'a Node<'a>,
        view: DocumentView,
    ) -> Fit<'a> {
        match value {
            _ if !self.spend(1) => Fit::No,
            Node::List(elements) if !elements.is_empty() => {
                Fit::any(elements.iter().map(|element| self.holds(pattern, path, element, view)))
            }
            Node::Unreadable => Fit::Nearly(Slip::Unreadable, path),
            Node::Encoded(_, inner) => self
                .holds(pattern, path, &Node::Null, view)
                .or(|| self.holds(pattern, path, inner, view).despite(Slip::EncodedTwice, path)),
            _ => Fit::all(pattern.0.iter().map(|clause| self.clause(clause, path, value, view))),
        }
    }

    /// As in Lambda, a pattern for JSON never matches a body of plain text.
    pub fn in_body(
        body: &'a Node<'a>,
        path: &'a [String],
        test: impl Fn(&'a Node<'a>) -> Fit<'a>,
    ) -> Fit<'a> {
        match body {
            Node::Text(_) => Fit::No,
            Node::Encoded(_, inner) if matches!(**inner, Node::Unreadable) => {
                Fit::Nearly(Slip::Unreadable, path)
            }
            Node::Encoded(_, inner) => test(inner).despite(Slip::EncodedTwice, path),
            _ => test(body),
        }
    }

    fn body(&self, pattern: &'a FilterPattern, path: &'a [String], body: &'a Node<'a>) -> Fit<'a> {
        let alone = || Self::in_body(body, path, |json| self.holds(pattern, path, json, DocumentView::Event));
        match self.envelope {
            None => alone(),
            Some(envelope) if self.is_supposed => self.with_envelope(pattern, path, body, envelope),
            Some(envelope) => alone().or(|| self.with_envelope(pattern, path, body, envelope)),
        }
    }

    /// `parent` is the value at `parent_path`, in which the clause's key is looked up.
    pub fn clause(
        &self,
        clause: &'a Clause,
        parent_path: &'a [String],
        parent: &'a Node<'a>,
        view: DocumentView,
    ) -> Fit<'a> {
        let (key, path) = match clause {
            Clause::Or(options) => {
                return Fit::any(options.iter().map(|option| self.holds(option, parent_path, parent, view)));
            }
            Clause::Leaf(Leaf { key, path, .. }) | Clause::Nested { key, path, .. } => (key, path),
        };
        if !self.spend(1 + parent.fields().len()) {
            return Fit::No;
        }
        let is_body = parent_path.is_empty() && matches!(key.as_str(), "body" | "data");
        if is_body && self.lenient_body.is_some_and(|format| !format.suits(clause)) {
            return Fit::Yes;
        }
        let test = |value: Option<&'a Node<'a>>| match (clause, value) {
            // Nor does a pattern for plain text match a body of JSON.
            (Clause::Leaf(_), Some(Node::Object(_) | Node::List(_))) if is_body => Fit::No,
            (Clause::Leaf(leaf), ..) => self.leaf(leaf, value, view),
            (Clause::Nested { pattern, .. }, Some(body)) if is_body => self.body(pattern, path, body),
            (Clause::Nested { pattern, .. }, ..) => {
                self.holds(pattern, path, value.unwrap_or(&Node::Null), view)
            }
            (Clause::Or(_), ..) => Fit::No,
        };
        if let Some(value) = parent.get(key) {
            return test(Some(value));
        }
        let respelled = parent.fields().iter().filter(|(name, _)| compare_loosely(name, key).is_eq());
        let respelled = respelled.map(|(name, value)| test(Some(value)).despite(Slip::Spelling(name), path));
        test(None).or(|| Fit::any(respelled)).or(|| match clause {
            Clause::Leaf(leaf) => self.renamed_field(leaf, parent, view),
            _ => Fit::No,
        })
    }

    fn leaf(&self, leaf: &'a Leaf, value: Option<&'a Node<'a>>, view: DocumentView) -> Fit<'a> {
        let fit = value.map_or(Fit::No, |value| self.any_value(leaf, value, view));
        fit.or(|| {
            let may_be_absent = leaf.may_be_absent && view != DocumentView::EnvelopeValues;
            let is_here = || value.is_some_and(|value| self.has_value(value, &[]));
            Fit::of(may_be_absent && !is_here() && !self.is_present(leaf, view))
        })
    }

    /// Lists are looked through, and an object is no value.
    fn any_value(&self, leaf: &'a Leaf, value: &'a Node<'a>, view: DocumentView) -> Fit<'a> {
        let counts = |matcher: &&Matcher| view != DocumentView::EnvelopeValues || matcher.is_positive();
        let try_matcher = |matcher: &Matcher| match value {
            _ if !self.spend(matcher.cost(value)) => Fit::No,
            Node::Object(_) if matches!(matcher, Matcher::Exists(true)) => {
                Fit::Nearly(Slip::NoLeaf, &leaf.path)
            }
            Node::Object(_) => Fit::No,
            _ if matcher.matches(value) => Fit::Yes,
            _ if matcher.matches_but_for_quotes(value) => Fit::Nearly(Slip::Quotes, &leaf.path),
            _ => Fit::No,
        };
        match value {
            _ if !self.spend(1) => Fit::No,
            Node::List(elements) => {
                Fit::any(elements.iter().map(|element| self.any_value(leaf, element, view)))
            }
            Node::Unreadable => Fit::Nearly(Slip::Unreadable, &leaf.path),
            _ => self
                .whole_attribute(leaf, value, view)
                .or(|| Fit::any(leaf.matchers.iter().filter(counts).map(try_matcher))),
        }
    }

    /// A near miss, if the leaf tests an envelope's attribute and might match its `Value`.
    fn whole_attribute(&self, leaf: &'a Leaf, attribute: &'a Node<'a>, view: DocumentView) -> Fit<'a> {
        let Some(value) = attribute.get("Value").filter(|_| leaf.is_whole_attribute()) else {
            return Fit::No;
        };
        // SNS's policies look into a `String.Array`, which the envelope has as text.
        let is_array = value.text().is_some_and(|text| text.starts_with('['));
        match self.any_value(leaf, value, view) {
            Fit::No if !is_array => Fit::No,
            _ => Fit::Nearly(Slip::WholeAttribute, &leaf.path),
        }
    }

    /// A near miss, if the leaf would match an envelope's attribute under the envelope's name for its field.
    fn renamed_field(&self, leaf: &'a Leaf, attribute: &'a Node<'a>, view: DocumentView) -> Fit<'a> {
        let Some(name) = leaf.field_in_envelope() else { return Fit::No };
        let fit = attribute.get(name).map_or(Fit::No, |value| self.any_value(leaf, value, view));
        fit.despite(Slip::AttributeField(name), &leaf.path)
    }

    fn is_present(&self, leaf: &Leaf, view: DocumentView) -> bool {
        let search = || match (view, self.envelope) {
            (DocumentView::Envelope, Some(envelope)) => self.has_value(envelope, &leaf.path[1..]),
            _ => self.has_value(self.event, &leaf.path),
        };
        *self.presence.borrow_mut().entry((std::ptr::from_ref(leaf), view)).or_insert_with(search)
    }

    fn has_value(&self, value: &Node<'_>, path: &[String]) -> bool {
        match (value, path) {
            _ if !self.spend(1 + value.fields().len()) => false,
            (Node::List(elements), _) => elements.iter().any(|element| self.has_value(element, path)),
            (_, [key, rest @ ..]) => value.get(key).is_some_and(|field| self.has_value(field, rest)),
            (Node::Object(_), []) => false,
            (_, []) => true,
        }
    }
}
