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
pub(crate) fn digest(content: &[u8]) -> String {
    Sha256::digest(content)[..16].iter().map(|byte| format!("{byte:02x}")).collect()
}

/// The same for a stream's dead letters and the `dlq` commands, whose stored ids are MD5.
#[cfg(any(feature = "kinesis", feature = "dynamodb-streams"))]
pub(crate) fn hash(text: &str) -> String {
    format!("{:032x}", u128::from_be_bytes(md5::Md5::digest(text).into()))
}

/// A record's key as a FIFO queue's group id. One that is too long, or has other characters, is hashed.
pub(crate) fn group_id(key: &str, hash: impl Fn(&str) -> String) -> String {
    let is_valid = (1..=128).contains(&key.len()) && key.chars().all(|c| c.is_ascii_graphic());
    if is_valid { key.into() } else { hash(key) }
}

#[cfg(all(test, feature = "kinesis"))]
mod tests {
    use super::*;

    #[test]
    fn a_streams_key_keeps_the_group_that_it_had_in_the_first_release() {
        assert_eq!(group_id("a b", hash), "0cc9cd4dd26c5137b675a0d819cb9ab0");
    }
}
