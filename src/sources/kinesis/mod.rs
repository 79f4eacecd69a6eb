//! The Kinesis source: shards shared between workers by leases, read in order, and checkpointed.

mod address;
pub(super) mod aggregate;
pub(super) mod api;
mod config;
#[cfg(feature = "cli")]
mod consumer;
mod describe;
pub(super) mod kcl;
pub(super) mod letters;
mod open;
pub(super) mod reader;
mod registration;
pub(super) mod reply_limit;
mod starting_position;

pub(crate) use address::StreamAddress;
pub use config::Stream;
pub(crate) use config::{SOURCE_TYPE, StreamSettings};
#[cfg(feature = "cli")]
pub(crate) use consumer::{Consumer, Plan, Request, Span, Step, Target, user_records};
pub(crate) use describe::find;
use open::open;
pub use starting_position::StartingPosition;
