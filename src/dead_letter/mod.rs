//! Dead letters: their formats, their destinations, and sending them for every source.
//!
//! A source holds the record and encodes it. The engine sends the dead letter, and acknowledges the record
//! only once the destination has accepted it.

mod address;
#[cfg(feature = "s3")]
mod bucket;
mod destination;
mod exported;
mod fields;
mod fifo;
mod message_letter;
mod note;
mod pending;
mod queue;
mod sender;
#[cfg(any(feature = "kinesis", feature = "dynamodb-streams"))]
mod stream_letter;

pub(crate) use address::{Destination, is_aws_address};
pub(crate) use destination::open_destination;
pub(crate) use exported::ExportedContent;
#[cfg(any(feature = "kinesis", feature = "dynamodb-streams"))]
pub(crate) use fifo::hash;
pub use message_letter::MessageLetter;
pub(crate) use message_letter::MessageLetterEncoder;
pub use note::FailureNote;
pub(crate) use sender::DeadLetterSender;
#[cfg(any(feature = "kinesis", feature = "dynamodb-streams"))]
pub use stream_letter::StreamLetter;
