//! What every AWS service shares: configuration, deadlines, classes of error, and retries.

mod clients;
mod config;
mod fault;
mod raw_reply;
mod retry;

pub(crate) use clients::{Clients, QueueEndpoint};
pub(crate) use config::Aws;
pub(crate) use fault::{Class, Fault, call};
pub(crate) use raw_reply::call_raw;
pub(crate) use retry::{Pacer, START_DEADLINE, retry_at_start};
