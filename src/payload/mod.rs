//! From a message's bytes to the value that a handler wants: envelopes, large payloads, filters, decoding.
//!
//! [`Payloads`] does on arrival what needs no I/O, so that batches fill with records worth handling. A
//! stored payload is fetched by the call that needs it, which gives it the call's place in line, its
//! hold on the message and its retries. The source keeps the original throughout, for a dead letter.

mod body;
mod events;
mod filter;
mod pointer;
mod sns;
mod stage;
#[cfg(feature = "s3")]
mod store;

pub use body::{Binary, Body, Text};
pub use events::{EventBridge, LogEvents, S3Notification};
pub(crate) use filter::Filters;
pub use filter::{Filter, FilterError};
pub(crate) use pointer::Pointer;
pub(crate) use stage::{FetchMemory, Payloads};
#[cfg(feature = "s3")]
pub(crate) use store::Store;

use crate::Failure;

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
    /// It was fetched, and matches no filter.
    #[cfg_attr(not(feature = "s3"), expect(dead_code))]
    Unwanted,
}

impl From<Failure> for Payload {
    fn from(failure: Failure) -> Self {
        Self::Failed(Box::new(failure))
    }
}
