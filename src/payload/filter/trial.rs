//! Tries patterns on one event. Each clause visits each of the event's values at most twice.

use std::cell::RefCell;

use rustc_hash::FxHashMap;

use super::Effort;
use super::fit::{Fit, Slip};
use super::matcher::Matcher;
use super::node::Node;
use super::paths::compare_loosely;
use super::pattern::{Clause, Leaf, Pattern};

pub(super) struct Trial<'a> {
    event: &'a Node<'a>,
    /// The SNS envelope that the body came in, if a pattern names one of its fields.
    envelope: Option<&'a Node<'a>>,
    effort: &'a Effort,
    /// Whether each leaf's path has a value anywhere. Every element of a list asks the same.
    presence: RefCell<FxHashMap<(*const Leaf, View), bool>>,
}

/// The document that a value is part of.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum View {
    Event,
    Envelope,
}

impl<'a> Trial<'a> {
    pub fn new(event: &'a Node<'a>, envelope: Option<&'a Node<'a>>, effort: &'a Effort) -> Self {
        Self { event, envelope, effort, presence: RefCell::default() }
    }

    pub fn fit(&self, pattern: &'a Pattern) -> Fit<'a> {
        self.holds(pattern, &[], self.event, View::Event)
    }

    pub fn spend(&self, steps: usize) -> bool {
        self.effort.spend(steps)
    }

    /// In a list of objects, one and the same element has to satisfy every key.
    fn holds(&self, pattern: &'a Pattern, path: &'a [String], value: &'a Node<'a>, view: View) -> Fit<'a> {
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
    pub fn in_body(&self, pattern: &'a Pattern, path: &'a [String], body: &'a Node<'a>) -> Fit<'a> {
        match body {
            Node::Text(_) => Fit::No,
            Node::Encoded(_, inner) => {
                self.holds(pattern, path, inner, View::Event).despite(Slip::EncodedTwice, path)
            }
            _ => self.holds(pattern, path, body, View::Event),
        }
    }

    /// `parent` is the value at `parent_path`, in which the clause's key is looked up.
    pub fn clause(
        &self,
        clause: &'a Clause,
        parent_path: &'a [String],
        parent: &'a Node<'a>,
        view: View,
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
        let test = |value: Option<&'a Node<'a>>| match (clause, value, self.envelope) {
            // Nor does a pattern for plain text match a body of JSON.
            (Clause::Leaf(_), Some(Node::Object(_) | Node::List(_)), _) if is_body => Fit::No,
            (Clause::Leaf(leaf), ..) => self.leaf(leaf, value, view),
            (Clause::Nested { pattern, .. }, Some(body), Some(envelope)) if is_body => {
                self.in_notification(pattern, path, body, envelope)
            }
            (Clause::Nested { pattern, .. }, Some(body), None) if is_body => {
                self.in_body(pattern, path, body)
            }
            (Clause::Nested { pattern, .. }, ..) => {
                self.holds(pattern, path, value.unwrap_or(&Node::Null), view)
            }
            (Clause::Or(_), ..) => Fit::No,
        };
        if let Some(value) = parent.get(key) {
            return test(Some(value));
        }
        let respelled = parent.fields().iter().filter(|(name, _)| compare_loosely(name, key).is_eq());
        test(None).or(|| {
            Fit::any(respelled.map(|(name, value)| test(Some(value)).despite(Slip::Spelling(name), path)))
        })
    }

    fn leaf(&self, leaf: &'a Leaf, value: Option<&'a Node<'a>>, view: View) -> Fit<'a> {
        let fit = value.map_or(Fit::No, |value| self.any_value(leaf, value, &|_| true));
        fit.or(|| {
            let is_here = || value.is_some_and(|value| self.has_value(value, &[]));
            Fit::of(leaf.may_be_absent && !is_here() && !self.is_present(leaf, view))
        })
    }

    /// Tries the leaf's matchers that are `chosen`. Lists are looked through, and an object is no value.
    pub fn any_value(
        &self,
        leaf: &'a Leaf,
        value: &'a Node<'a>,
        chosen: &dyn Fn(&Matcher) -> bool,
    ) -> Fit<'a> {
        let try_matcher = |matcher: &Matcher| match value {
            _ if !self.spend(matcher.cost(value)) => Fit::No,
            Node::Object(_) if matches!(matcher, Matcher::Exists(true)) => {
                Fit::Nearly(Slip::NoLeaf, &leaf.path)
            }
            Node::Object(_) => Fit::No,
            _ if matcher.matches(value) => Fit::Yes,
            // Partition keys that differ by case are different keys.
            _ if leaf.path[0] != "partitionKey" && matcher.matches_but_for_case(value) => {
                Fit::Nearly(Slip::Case, &leaf.path)
            }
            _ if matcher.matches_but_for_quotes(value) => Fit::Nearly(Slip::Quotes, &leaf.path),
            _ => Fit::No,
        };
        match value {
            _ if !self.spend(1) => Fit::No,
            Node::List(elements) => {
                Fit::any(elements.iter().map(|element| self.any_value(leaf, element, chosen)))
            }
            Node::Unreadable => Fit::Nearly(Slip::Unreadable, &leaf.path),
            _ => Fit::any(leaf.matchers.iter().filter(|matcher| chosen(matcher)).map(try_matcher)),
        }
    }

    fn is_present(&self, leaf: &Leaf, view: View) -> bool {
        let search = || match (view, self.envelope) {
            (View::Envelope, Some(envelope)) => self.has_value(envelope, &leaf.path[1..]),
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
