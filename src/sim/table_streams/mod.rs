//! The simulated DynamoDB Streams service.

mod actions;
mod log;

pub(super) use actions::answer;
pub(super) use log::{ChangeLog, ItemChange};
