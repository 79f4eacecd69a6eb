//! What every AWS service shares: configuration, connections, credentials, deadlines, kinds of error, and retries.

mod address;
mod arn;
mod clients;
mod clock;
mod config;
mod credentials;
mod direct;
mod error;
#[cfg(feature = "kinesis")]
pub(crate) mod kinesis;
mod pool;
#[cfg(feature = "http")]
mod request_signer;
mod retry;
mod send_faults;
mod send_target;
mod signing;
mod sigv4;
#[cfg(feature = "sns")]
pub(crate) mod sns;
pub(crate) mod sqs;
mod stream_address;
#[cfg(feature = "dynamodb")]
mod stream_clock;
#[cfg(feature = "dynamodb")]
mod table;
mod tls;

pub(crate) use address::{QueueAddress, is_region, may_be_aws};
pub(crate) use arn::Arn;
pub(crate) use clients::{Clients, QueueEndpoint};
pub(crate) use config::Aws;
pub(crate) use direct::{DirectCall, read_body};
pub(crate) use error::{AwsError, ErrorKind, call, within};
#[cfg(feature = "http")]
pub(crate) use request_signer::RequestSigner;
pub(crate) use retry::{PATIENCE, START_DEADLINE, SharedBackoff, retry_briefly, retry_delay};
pub(crate) use send_faults::send_results;
#[cfg(feature = "cli")]
pub(crate) use send_target::SEND_KEY_ACTIONS;
pub(crate) use send_target::{BatchLimits, SendTarget, TraceCarrier, random_id};
pub(crate) use stream_address::StreamAddress;
#[cfg(feature = "dynamodb")]
pub(crate) use stream_clock::{AwsClock, ClockReader};
#[cfg(feature = "cli")]
pub(crate) use table::create_table;
#[cfg(feature = "dynamodb")]
pub(crate) use table::{create_row_table, expire_rows, prepare_table};
