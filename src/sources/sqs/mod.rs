//! The SQS source: polling, holding messages hidden, and settling them.

#[cfg(feature = "cli")]
mod admin;
mod api;
mod config;
mod dead_letter;
mod event;
mod in_flight;
mod large_reply;
mod open;
mod polls;
mod receive_count;
mod risks;
mod shared_queue;
mod source;

pub use config::Queue;
pub(crate) use config::{QueueSettings, SOURCE_TYPE};

/// The longest that SQS hides a message.
const MAX_VISIBILITY: std::time::Duration = std::time::Duration::from_secs(12 * 60 * 60);
