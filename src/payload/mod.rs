//! From a message's bytes to the value that a handler wants: envelopes, large payloads, filters, decoding.
//!
//! [`Payloads`] does on arrival what needs no I/O, so that batches fill with records worth handling. A
//! stored payload is fetched by the call that needs it, which gives it the call's place in line, its
//! hold on the message and its retries. A record that is slow to filter is also left to its call.
//! The source keeps the original throughout, for a dead letter.

mod body;
mod events;
mod filter;
pub(crate) mod json;
mod lenient;
mod pointer;
#[cfg(feature = "s3")]
mod reservation;
mod screen;
mod sns;
mod stage;
#[cfg(feature = "s3")]
mod store;

pub use body::{Binary, Body, Text};
pub use events::{EventBridge, LogEvents, S3Notification};
pub(crate) use filter::{Effort, Filters, Verdict, canonical_pattern};
pub use filter::{Filter, FilterError};
pub(crate) use json::without_bom;
pub(crate) use pointer::Pointer;
pub(crate) use screen::Screen;
pub(crate) use stage::{FetchMemory, Payloads};
#[cfg(feature = "cli")]
pub(crate) use stage::{Opened, follow, open};
#[cfg(feature = "s3")]
pub(crate) use store::Store;

use crate::record::Failure;

/// What stands between a message and its handler.
#[derive(Debug, Clone, Default)]
pub(crate) enum Payload {
    /// Nothing: the body is here.
    #[default]
    Ready,
    Stored(Box<Pointer>),
    Failed(Box<Failure>),
    /// This is no record, but stands in line behind a tumbling window's last one.
    #[cfg_attr(not(feature = "kinesis"), expect(dead_code))]
    WindowEnd,
    /// Filtering it is left to its call: it would take the engine's thread too long, or the answer may change.
    Unfiltered,
    /// Its call has found that it matches no filter.
    Unwanted,
}

impl From<Failure> for Payload {
    fn from(failure: Failure) -> Self {
        Self::Failed(Box::new(failure))
    }
}
