//! The Kinesis source: shards shared between workers by leases, read in order, and checkpointed.

pub(super) mod aggregate;
pub(super) mod api;
#[cfg(feature = "cli")]
mod consumer;
mod describe;
pub(super) mod kcl;
pub(super) mod letters;
mod open;
pub(super) mod reader;
mod registration;
pub(super) mod reply_limit;

#[cfg(feature = "cli")]
pub(crate) use consumer::{Consumer, Plan, Request, Span, Step, Target, user_records};
pub(crate) use describe::find;
pub(crate) use open::open;
