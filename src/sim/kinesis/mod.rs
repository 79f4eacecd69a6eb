//! The simulated Kinesis service.

mod actions;
mod quirks;
mod store;
mod subscription;

pub(super) use actions::answer;
pub(super) use store::{StreamStore, arn, sequence_number, shard_id};
