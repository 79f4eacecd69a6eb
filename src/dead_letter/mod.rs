//! Dead letters: their formats, their destinations, and sending them for every source.
//!
//! A source holds the record and encodes it. The engine sends the dead letter, and acknowledges the record
//! only once the destination has accepted it.

mod address;
#[cfg(all(feature = "kinesis", feature = "s3"))]
mod bucket;
#[cfg(feature = "kinesis")]
mod destination;
mod note;
mod pending;
mod queue;
mod sender;
#[cfg(feature = "kinesis")]
mod stream_letter;

pub(crate) use address::Destination;
#[cfg(feature = "kinesis")]
pub(crate) use destination::open_destination;
pub use note::FailureNote;
pub(crate) use sender::DeadLetterSender;
#[cfg(feature = "kinesis")]
pub use stream_letter::StreamLetter;

/// A digest that is valid as a FIFO queue's group id or deduplication id.
#[cfg(feature = "kinesis")]
pub(crate) fn hash(text: &str) -> String {
    use md5::{Digest, Md5};
    format!("{:032x}", u128::from_be_bytes(Md5::digest(text).into()))
}
