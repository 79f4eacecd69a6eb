//! The built-in sources, a folder for each.

#[cfg(feature = "kinesis")]
pub(crate) mod kinesis;
pub(crate) mod sqs;
