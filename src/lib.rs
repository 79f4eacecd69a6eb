//! Lambda's event source mapping, as a library. Pollwright polls SQS or reads Kinesis, hands each
//! record to your function, and then deletes or checkpoints, retries or dead-letters it.
//!
//! ```no_run
//! use pollwright::{Failure, Queue, Record, Worker};
//! # mod warehouse { pub async fn ship(_: u64) -> std::io::Result<()> { Ok(()) } }
//!
//! #[derive(serde::Deserialize)]
//! struct Order { id: u64 }
//!
//! async fn ship(order: Record<Order>) -> Result<(), Failure> {
//!     warehouse::ship(order.body.id).await?; // any error: try again later
//!     Ok(())
//! }
//!
//! #[tokio::main]
//! async fn main() -> Result<(), pollwright::Error> {
//!     Worker::new().map(Queue::new("orders"), ship).run().await
//! }
//! ```
//!
//! | To | See |
//! |---|---|
//! | Write a handler | [`Handler`], [`BatchHandler`], [`with_state`], [`blocking`] |
//! | Read a message | [`Record`], [`Body`] |
//! | Retry, reject, or report an outage | [`Failure`], [`Outcomes`] |
//! | Read what AWS sends | [`S3Notification`], [`EventBridge`], [`LogEvents`] |
//! | Pass work on | [`Sender`] |
//! | Tune a mapping | [`Queue`], [`Stream`] |
//! | Run as a program, or inside one | [`main`], [`Worker::run`], [`Worker::start`] |
//! | Test without AWS | the `sim` module, behind the feature of that name |
//!
//! Delivery is at least once, so a handler must bear seeing a message twice.

#![warn(missing_docs)]

mod aws;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
mod config;
mod dead_letter;
mod dispatch;
mod handler;
#[cfg(feature = "dynamodb")]
mod idempotency;
mod lambda;
mod payload;
mod record;
mod sender;
#[cfg(feature = "sim")]
pub mod sim;
mod source;
mod sources;
mod telemetry;
mod tls;
mod worker;

/// For implementing [`Handler`] or [`BatchHandler`] on a struct.
pub use async_trait::async_trait;
/// For implementing [`Body`].
pub use bytes::Bytes;
pub use config::OnExhausted;
pub use dead_letter::FailureNote;
#[cfg(feature = "kinesis")]
pub use dead_letter::StreamLetter;
pub use handler::{BatchHandler, Blocking, Handler, Outcomes, WithState, blocking, windowed, with_state};
#[cfg(feature = "dynamodb")]
pub use idempotency::{Idempotency, Idempotent};
#[cfg(feature = "lambda")]
pub use lambda::{lambda_function, lambda_service};
pub use payload::{Binary, Body, EventBridge, Filter, FilterError, LogEvents, S3Notification, Text};
pub use record::{
    Attribute, AttributeValue, Error, Failure, FailureKind, Outgoing, QueueDetails, Record, ResultExt,
    Signals, SourceDetails, StreamDetails, Window,
};
pub use sender::{SendError, Sender};
pub use source::Mapping;
pub use sources::kinesis::{StartingPosition, Stream};
pub use sources::sqs::Queue;
pub use telemetry::{Health, MappingHealth, MappingState};
pub use worker::{Handle, Worker, main};

/// Compiles and runs the examples in the manual.
#[cfg(doctest)]
#[doc = include_str!("../README.md")]
#[doc = include_str!("../docs/handlers.md")]
#[doc = include_str!("../docs/lambda.md")]
#[doc = include_str!("../docs/payloads.md")]
#[doc = include_str!("../docs/streams.md")]
#[doc = include_str!("../docs/testing.md")]
#[doc = include_str!("../docs/tutorial.md")]
struct Manual;
