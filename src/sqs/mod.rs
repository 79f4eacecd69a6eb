//! The SQS source: polling, holding messages hidden, and settling them.

mod api;
mod holds;
mod ledger;
mod letter;
mod open;
mod outbox;
mod polls;
mod received;
mod source;

pub(crate) use open::open;

/// The most entries in a batch call, and the most messages in a receive.
const MAX_ENTRIES: usize = 10;
/// The most bytes in a message, attributes included.
const MAX_MESSAGE_SIZE: usize = 1 << 20;
