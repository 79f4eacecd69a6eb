//! The Kinesis source: its calls, its quotas, KPL aggregates and the KCL's table. `sharded` does the rest.

#[cfg(feature = "cli")]
mod admin;
mod aggregate;
mod api;
mod config;
#[cfg(feature = "cli")]
mod consumer;
mod describe;
mod event;
mod initial_position;
mod kcl;
mod letters;
mod open;
mod reader;
mod registration;
mod reply_limit;
mod starting_position;
mod stream;
mod wire;

pub use config::Stream;
pub(crate) use config::{SOURCE_TYPE, StreamSettings};
use open::open;
pub use starting_position::StartingPosition;
