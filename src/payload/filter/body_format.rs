//! Lambda's rule for brokers: the part of a pattern that expects another format than the body's is ignored.

use super::node::Node;
use super::pattern::Clause;

#[derive(Clone, Copy)]
pub(super) enum BodyFormat {
    Json,
    Text,
    Binary,
}

impl BodyFormat {
    /// `read` is the body as the filter has read it.
    pub fn of(body: &[u8], read: &Node<'_>) -> Self {
        match read {
            _ if str::from_utf8(body).is_err() => Self::Binary,
            Node::Text(_) | Node::Encoded(..) => Self::Text,
            _ => Self::Json,
        }
    }

    /// Whether a clause for the body is written for this format.
    pub fn suits(self, clause: &Clause) -> bool {
        matches!((self, clause), (Self::Json, Clause::Nested { .. }) | (Self::Text, Clause::Leaf(_)))
    }
}
