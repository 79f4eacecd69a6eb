//! The built-in sources, a folder for each.

#[cfg(feature = "kinesis")]
pub(crate) mod kinesis;
#[cfg(feature = "kinesis")]
pub(crate) mod sharded;
pub(crate) mod sqs;
