//! The SQS source: polling, holding messages hidden, and settling them.

mod api;
mod dead_letter;
mod describe;
mod holds;
mod large_reply;
mod ledger;
mod open;
mod polls;
mod receive_count;
mod received;
mod source;

pub(crate) use describe::describe;
pub(crate) use open::open;
#[cfg(feature = "cli")]
pub(crate) use {
    api::{change_visibility, delete, receive},
    describe::Description,
    open::{BACKSTOP, retry_limit},
};
