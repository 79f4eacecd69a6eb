//! Why a worker could not start, or could not go on.

use std::borrow::Cow;
use std::fmt;

pub(crate) type AnyError = Box<dyn std::error::Error + Send + Sync>;

/// Why a worker could not start, or could not go on.
///
/// A handler's errors are not these: they are [`Failure`](crate::Failure)s, and never stop a worker.
#[derive(Clone, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A setting is wrong. For a settings file, the message starts with the file and line.
    #[error("{0}")]
    Settings(String),

    /// A queue, region, credential or permission is missing, or AWS could not be reached at start.
    #[error("{0}")]
    Aws(String),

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
    #[error("{0}")]
    Function(String),

    /// A second signal cut the shutdown short.
    #[error("stopped at once by a second signal; unfinished messages return after their visibility timeout")]
    Interrupted,

    /// The engine's thread could not start, or ended unexpectedly.
    #[error("the engine failed: {0}")]
    Engine(String),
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
    for cause in std::iter::successors(error.source(), |cause| cause.source()).take(16) {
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
