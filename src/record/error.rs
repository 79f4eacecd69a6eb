//! Why a worker could not start, or could not go on.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

pub(crate) type AnyError = Box<dyn std::error::Error + Send + Sync>;
/// The source of an error that can be cloned.
pub(crate) type Cause = Arc<dyn std::error::Error + Send + Sync>;

/// Why a worker could not start, or could not go on.
///
/// A handler's errors are not these: they are [`Failure`](crate::Failure)s, and never stop a worker.
#[derive(Clone, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A setting is wrong. For a settings file, the message starts with the file and line.
    #[error(transparent)]
    Settings(ErrorDetail),

    /// A queue, region, credential or permission is missing, or AWS could not be reached at start.
    #[error(transparent)]
    Aws(ErrorDetail),

    /// A broker, or a source of the program's own, could not be reached at start or cannot go on.
    #[error(transparent)]
    Source(ErrorDetail),

    /// A call blocked its thread long past its timeout. Only ending the process can free that thread.
    #[error(
        "mapping {mapping:?}: a handler call is still blocking its thread long after its timeout; \
         have long synchronous work check `Record::must_stop`"
    )]
    Stuck {
        /// The name of the mapping whose handler is stuck.
        mapping: String,
    },

    /// A handler cannot work at all, such as a Lambda function whose process does not start.
    #[error(transparent)]
    Function(ErrorDetail),

    /// A second signal cut the shutdown short.
    #[error("stopped at once by a second signal; unfinished messages return after their visibility timeout")]
    Interrupted,

    /// The engine's thread could not start, or ended unexpectedly.
    #[error(transparent)]
    Engine(ErrorDetail),
}

impl Error {
    pub(crate) fn settings(message: impl Into<String>) -> Self {
        Self::Settings(ErrorDetail::new(message))
    }

    pub(crate) fn aws(message: impl Into<String>) -> Self {
        Self::Aws(ErrorDetail::new(message))
    }

    pub(crate) fn function(message: impl Into<String>) -> Self {
        Self::Function(ErrorDetail::new(message))
    }

    pub(crate) fn engine(problem: impl fmt::Display) -> Self {
        Self::Engine(ErrorDetail::new(format!("the engine failed: {problem}")))
    }

    /// Keeps `cause` as this error's [`source`](std::error::Error::source).
    pub(crate) fn caused_by(self, cause: impl Into<AnyError>) -> Self {
        self.with_cause(Some(cause.into().into()))
    }

    pub(crate) fn with_cause(mut self, cause: Option<Cause>) -> Self {
        match &mut self {
            Self::Settings(detail)
            | Self::Aws(detail)
            | Self::Source(detail)
            | Self::Function(detail)
            | Self::Engine(detail) => detail.cause = cause,
            Self::Stuck { .. } | Self::Interrupted => {}
        }
        self
    }
}

/// The message of an [`Error`], and the error that led to it, if any did.
///
/// The message is complete by itself. [`source`](std::error::Error::source) is for programs, which can
/// downcast it to an [`io::Error`](std::io::Error) or to the SDK's error.
#[derive(Debug, Clone)]
pub struct ErrorDetail {
    message: String,
    cause: Option<Cause>,
}

impl ErrorDetail {
    pub(crate) fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), cause: None }
    }

    /// What went wrong, in one sentence.
    pub fn message(&self) -> &str {
        &self.message
    }
}

impl fmt::Display for ErrorDetail {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for ErrorDetail {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.cause.as_deref().map(|cause| cause as _)
    }
}

// A `main` that returns an error prints it with `Debug`, and that should be the plain message too.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// An error and its causes on one line, leaving out causes that an outer message already quotes.
pub(crate) fn with_causes(error: &(dyn std::error::Error + 'static)) -> String {
    let mut text = error.to_string();
    // Our own messages are complete, and their causes would add only the SDK's wording.
    let chain = std::iter::successors(Some(error), |error| error.source().filter(|_| !error.is::<Error>()));
    for cause in chain.skip(1).take(16) {
        let cause = cause.to_string();
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}

/// At most so many bytes of a text. Both ends stay, since a traceback or a chain of causes ends with its root.
pub(crate) fn without_middle(text: &str, most: usize) -> Cow<'_, str> {
    const CUT: &str = " […] ";
    if text.len() <= most {
        return text.into();
    }
    let half = (most - CUT.len()) / 2;
    let head = text.floor_char_boundary(half);
    let tail = text.ceil_char_boundary(text.len() - half);
    [&text[..head], CUT, &text[tail..]].concat().into()
}

/// The code that a program ends with after this error.
pub(crate) fn exit_code(error: &(dyn std::error::Error + 'static)) -> u8 {
    match error.downcast_ref() {
        Some(Error::Settings(_)) => 2,
        Some(Error::Interrupted) => 130,
        _ => 1,
    }
}
