//! Whether a message's body is at hand, and where it is if not.

use super::{Failure, Pointer};

/// What stands between a message and its handler.
#[derive(Debug, Clone, Default)]
pub(crate) enum Payload {
    /// Nothing: the body is here.
    #[default]
    Ready,
    Stored(Box<Pointer>),
    Failed(Box<Failure>),
    /// This is no record, but stands in line behind a tumbling window's last one.
    #[cfg_attr(not(any(feature = "kinesis", feature = "dynamodb-streams")), expect(dead_code))]
    WindowEnd,
    /// Filtering it is left to its call: it would take the engine's thread too long, or the answer may change.
    Unfiltered,
    /// Its call has found that it matches no filter.
    Unwanted,
}

impl From<Failure> for Payload {
    fn from(failure: Failure) -> Self {
        Self::Failed(Box::new(failure))
    }
}
