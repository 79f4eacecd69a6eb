//! What every AWS service shares: configuration, deadlines, classes of error, and retries.

mod clients;
mod config;
mod fault;
mod raw_json;
mod retry;
#[cfg(feature = "dynamodb")]
mod table;

pub(crate) use clients::{Clients, QueueEndpoint};
pub(crate) use config::Aws;
pub(crate) use fault::{Class, Fault, call};
pub(crate) use raw_json::call_raw;
pub(crate) use retry::{PATIENCE, Pacer, START_DEADLINE, retry_briefly, retry_delay};
#[cfg(feature = "dynamodb")]
pub(crate) use table::prepare_table;
