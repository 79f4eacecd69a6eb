//! The simulated Kinesis service.

mod actions;
mod quirks;
mod store;
mod subscription;

pub(super) use actions::answer;
pub(super) use store::{Stream, arn, sequence_number, shard_id};
