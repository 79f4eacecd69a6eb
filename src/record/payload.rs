//! Whether a message's body is at hand, and where it is if not.

use std::sync::OnceLock;

use serde::{Deserialize, Serialize};

use super::Failure;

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

/// Where a large payload is stored. The JSON is that of the SQS extended clients.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Pointer {
    #[serde(rename = "s3BucketName")]
    pub bucket: String,
    #[serde(rename = "s3Key")]
    pub key: String,
    /// What the sender said, which may be nothing or wrong.
    #[serde(skip)]
    pub size: usize,
    /// What the store said, once a call has asked.
    #[serde(skip)]
    pub measured: OnceLock<usize>,
}
