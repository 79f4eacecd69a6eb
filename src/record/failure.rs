//! The four ways in which a handler can fail.

use std::any::Any;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::error::{AnyError, with_causes, without_middle};

/// Reasons go into logs and dead letters, so they are cut to this many bytes.
const MAX_REASON: usize = 1024;

/// Why a record was not handled, and what should happen to it.
///
/// `?` turns any error into a retry. That is also why `Failure` is not itself a `std::error::Error`.
///
/// ```
/// use std::time::Duration;
/// use pollwright::{Failure, Record, ResultExt, Text};
///
/// async fn publish(page: Record<Text>) -> Result<(), Failure> {
///     let number: u32 = page.body.0.parse().or_reject()?; // can never pass: dead-letter it
///     let draft = std::fs::read(format!("drafts/{number}"))?; // may pass later: retry
///     if draft.is_empty() {
///         return Err(Failure::retry_after(Duration::from_secs(60), "not written yet"));
///     }
///     Ok(())
/// }
/// ```
#[derive(Debug, Clone)]
pub struct Failure {
    kind: FailureKind,
    reason: Arc<str>,
    /// Stands in for the reason in logs, when the reason may quote the body.
    discreet_reason: Option<Arc<str>>,
    /// Nothing went wrong: the record only has to wait its turn, and that costs it nothing.
    pub(crate) is_postponement: bool,
    /// The handler can never work, so the worker stops.
    pub(crate) is_fatal: bool,
}

/// What a [`Failure`] asks for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum FailureKind {
    /// Spend an attempt, and try again after the mapping's backoff.
    Retry,
    /// Spend an attempt, and try again after this delay.
    RetryAfter(Duration),
    /// Dead-letter the record at once.
    Reject,
    /// A dependency is down: spend no attempt, and open the breaker unless other records succeed.
    Unavailable,
}

impl Failure {
    /// Try again after the mapping's backoff. This is what `?` does.
    pub fn retry(error: impl Into<AnyError>) -> Self {
        Self::new(FailureKind::Retry, error.into())
    }

    /// Try again after `delay`, which SQS rounds up to a second and limits to 12 hours from the receive.
    pub fn retry_after(delay: Duration, error: impl Into<AnyError>) -> Self {
        Self::new(FailureKind::RetryAfter(delay), error.into())
    }

    /// The record can never pass: dead-letter it at once.
    pub fn reject(error: impl Into<AnyError>) -> Self {
        Self::new(FailureKind::Reject, error.into())
    }

    /// Something that the handler depends on is down, and the record is not to blame.
    pub fn unavailable(error: impl Into<AnyError>) -> Self {
        Self::new(FailureKind::Unavailable, error.into())
    }

    /// What this failure asks for.
    pub fn kind(&self) -> FailureKind {
        self.kind
    }

    /// The error and its causes. Past 1 KiB, `[…]` takes the place of the middle.
    pub fn reason(&self) -> &str {
        &self.reason
    }

    fn new(kind: FailureKind, error: AnyError) -> Self {
        let reason = with_causes(&*error);
        Self {
            kind,
            reason: without_middle(&reason, MAX_REASON).into(),
            discreet_reason: None,
            is_postponement: false,
            is_fatal: false,
        }
    }

    pub(crate) fn fatal(reason: impl Into<AnyError>) -> Self {
        Self { is_fatal: true, ..Self::unavailable(reason) }
    }

    #[cfg(any(feature = "dynamodb", feature = "lambda"))]
    pub(crate) fn postponed(delay: Duration, reason: &str) -> Self {
        Self { is_postponement: true, ..Self::retry_after(delay, reason) }
    }

    /// A function listed the record after an earlier failure, so it may never have run.
    pub(crate) fn is_untried(&self) -> bool {
        self.is_postponement && self.kind == FailureKind::RetryAfter(Duration::ZERO)
    }

    pub(crate) fn panicked(payload: Box<dyn Any + Send>) -> Self {
        Self::retry(format!("the handler panicked: {}", panic_message(&*payload)))
    }

    pub(crate) fn of_kind(self, kind: FailureKind) -> Self {
        Self { kind, ..self }
    }

    pub(crate) fn logged_as(self, discreet_reason: String) -> Self {
        Self { discreet_reason: Some(discreet_reason.into()), ..self }
    }

    pub(crate) fn reason_for_logs(&self) -> &str {
        self.discreet_reason.as_ref().unwrap_or(&self.reason)
    }
}

pub(crate) fn panic_message(payload: &(dyn Any + Send)) -> &str {
    let text = payload.downcast_ref::<String>().map(String::as_str);
    text.or(payload.downcast_ref::<&str>().copied()).unwrap_or("no message")
}

impl<E: Into<AnyError>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self::retry(error)
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.reason)
    }
}

/// Turns an error into a [`Failure`] of a kind other than retry.
pub trait ResultExt<T> {
    /// An error here means that the record can never pass. See [`Failure::reject`].
    fn or_reject(self) -> Result<T, Failure>;

    /// An error here means that a dependency is down. See [`Failure::unavailable`].
    fn or_unavailable(self) -> Result<T, Failure>;
}

impl<T, E: Into<Failure>> ResultExt<T> for Result<T, E> {
    fn or_reject(self) -> Result<T, Failure> {
        self.map_err(|error| error.into().of_kind(FailureKind::Reject))
    }

    fn or_unavailable(self) -> Result<T, Failure> {
        self.map_err(|error| error.into().of_kind(FailureKind::Unavailable))
    }
}
