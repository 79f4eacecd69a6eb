//! The Kinesis source in a build without the `kinesis` feature.
//!
//! A stream can still be described and checked, so the error says what is missing.

mod config;
mod event;

pub use config::Stream;
pub(crate) use config::{SOURCE_TYPE, StreamSettings};

use crate::record::Error;
use crate::source::{OpenContext, OpenedSource};

async fn open(_: &StreamSettings, context: OpenContext<'_>) -> Result<OpenedSource, Error> {
    let message = "this worker was built without pollwright's `kinesis` feature";
    Err(context.settings.config_error(SOURCE_TYPE.key, message))
}
