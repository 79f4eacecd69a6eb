//! The SQS source: polling, holding messages hidden, and settling them.

mod api;
mod batch;
mod describe;
mod holds;
mod large_reply;
mod ledger;
mod letter;
mod open;
mod outbox;
mod polls;
mod receive_count;
mod received;
mod send;
mod source;

pub(crate) use describe::describe;
pub(crate) use open::open;
pub(crate) use send::send_batch;
#[cfg(feature = "cli")]
pub(crate) use {
    api::{change_visibility, delete, receive},
    describe::Description,
    open::{BACKSTOP, retry_limit},
};

/// The most entries in a batch call, and the most messages in a receive.
pub(crate) const MAX_ENTRIES: usize = 10;
/// The most bytes in a message, attributes included.
pub(crate) const MAX_MESSAGE_SIZE: usize = 1 << 20;
