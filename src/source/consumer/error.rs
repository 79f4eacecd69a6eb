//! The three ways in which a consumer's call can fail.

use std::fmt;

use crate::record::{AnyError, Error, ErrorDetail, with_causes, without_middle};

const MAX_REASON: usize = 1024;

/// Why a call to a [`Consumer`](super::Consumer) failed. Its text goes into logs, so it must hold no password.
///
/// `?` turns any error into one that is retried. That is also why this is not itself a `std::error::Error`.
#[derive(Debug)]
pub struct SourceError {
    pub(crate) kind: SourceErrorKind,
    cause: AnyError,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum SourceErrorKind {
    Retry,
    Lost,
    Fatal,
}

impl SourceError {
    /// The call may pass later. This is what `?` does.
    pub fn retry(error: impl Into<AnyError>) -> Self {
        Self { kind: SourceErrorKind::Retry, cause: error.into() }
    }

    /// From `settle` or `renew`: the delivery is no longer this consumer's, and the source will make it again.
    pub fn lost(error: impl Into<AnyError>) -> Self {
        Self { kind: SourceErrorKind::Lost, cause: error.into() }
    }

    /// No retry can help, so the worker shuts down with [`Error::Source`]. From `send`, it means only that
    /// this message is refused.
    pub fn fatal(error: impl Into<AnyError>) -> Self {
        Self { kind: SourceErrorKind::Fatal, cause: error.into() }
    }

    /// `what` says what could not be done.
    pub(crate) fn into_error(self, what: impl fmt::Display) -> Error {
        Error::Source(ErrorDetail::new(format!("{what}: {self}"))).caused_by(self.cause)
    }
}

impl<E: Into<AnyError>> From<E> for SourceError {
    fn from(error: E) -> Self {
        Self::retry(error)
    }
}

impl fmt::Display for SourceError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&without_middle(&with_causes(&*self.cause), MAX_REASON))
    }
}
