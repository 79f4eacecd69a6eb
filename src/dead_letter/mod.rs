//! Dead letters: their formats, their destinations, and sending them for every source.
//!
//! A source holds the record and encodes it. The engine sends the dead letter, and acknowledges the record
//! only once the destination has accepted it.

mod address;
#[cfg(feature = "s3")]
mod bucket;
mod destination;
mod fields;
mod message_letter;
mod note;
mod pending;
mod queue;
mod sender;
#[cfg(any(feature = "kinesis", feature = "dynamodb-streams"))]
mod stream_letter;

use sha2::{Digest, Sha256};

pub(crate) use address::{Destination, is_aws_address};
pub(crate) use destination::open_destination;
pub use message_letter::MessageLetter;
pub(crate) use message_letter::MessageLetterEncoder;
pub use note::FailureNote;
pub(crate) use sender::DeadLetterSender;
#[cfg(any(feature = "kinesis", feature = "dynamodb-streams"))]
pub use stream_letter::StreamLetter;

/// A digest that is valid as a FIFO queue's group id or deduplication id.
pub(crate) fn hash(content: &(impl AsRef<[u8]> + ?Sized)) -> String {
    Sha256::digest(content)[..16].iter().map(|byte| format!("{byte:02x}")).collect()
}

/// A record's key as a FIFO queue's group id. A key may be too long for one, or have other characters.
pub(crate) fn group_id(key: &str) -> String {
    let is_valid = (1..=128).contains(&key.len()) && key.chars().all(|c| c.is_ascii_graphic());
    if is_valid { key.into() } else { hash(key) }
}
