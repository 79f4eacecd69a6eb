//! The Kinesis source: its calls, its quotas, KPL aggregates and the KCL's table. `sharded` does the rest.

#[cfg(feature = "cli")]
mod admin;
mod aggregate;
mod api;
mod config;
mod event;
mod event_limit;
mod kcl;
mod open;
mod reader;
mod registration;
mod stream;
mod wire;

pub use config::Stream;
pub(crate) use config::{SOURCE_TYPE, StreamSettings};
use open::open;
