//! The formats of dead letters, and the destinations that a stream's go to.

#[cfg(feature = "kinesis")]
mod destination;
mod note;
#[cfg(feature = "kinesis")]
mod stream_letter;

#[cfg(feature = "kinesis")]
pub(crate) use destination::DeadLetters;
#[cfg(feature = "cli")]
pub(crate) use destination::hash;
pub use note::FailureNote;
#[cfg(feature = "kinesis")]
pub use stream_letter::StreamLetter;
