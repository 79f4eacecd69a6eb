//! The Kinesis source: its calls, its quotas, KPL aggregates and the KCL's table. `sharded` does the rest.

mod aggregate;
mod api;
mod config;
#[cfg(feature = "cli")]
mod consumer;
mod describe;
pub(super) mod event;
mod initial_position;
mod kcl;
pub(super) mod letters;
mod open;
mod reader;
mod registration;
mod reply_limit;
mod starting_position;
mod stream;

pub use config::Stream;
pub(crate) use config::{SOURCE_TYPE, StreamSettings};
#[cfg(feature = "cli")]
pub(crate) use consumer::{Consumer, Plan, Request, Span, Step, Target, user_records};
use open::open;
pub use starting_position::StartingPosition;
