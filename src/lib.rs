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
//! | Write a handler | [`Handler`], [`BatchHandler`], [`with_state`], [`capturing`], [`blocking`] |
//! | Route by type, wrap handlers, or react to dead letters | [`Router`], [`Worker::layer`], [`Worker::on_dead_letter`] |
//! | Read a message | [`Record`], [`Body`] |
//! | Retry, reject, or report an outage | [`Failure`], `classify!`, [`Outcomes`] |
//! | Read what AWS sends | [`S3Notification`], [`EventBridge`], [`LogEvents`] |
//! | Deliver to S3, an endpoint or an index | [`sink`] |
//! | Pass work on | [`Sender`] |
//! | Tune a mapping | [`Queue`], [`Stream`] |
//! | Add a source of your own | [`source`], [`CustomSource`] |
//! | Run as a program, or inside one | [`main`], [`Worker::run`], [`Worker::start`] |
//! | Pause, slow or inspect a running mapping | [`Handle::mapping`], [`Worker::control_table`] |
//! | Test without AWS | the `sim` module, behind the feature of that name |
//!
//! Delivery is at least once, so a handler must tolerate seeing a message twice.

#![warn(missing_docs)]
// On docs.rs, this marks each item with the feature that it needs.
#![cfg_attr(docsrs, feature(doc_cfg))]

mod aws;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
mod config;
#[cfg(feature = "dynamodb")]
mod control;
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
mod sinks;
pub mod source;
mod sources;
mod telemetry;
mod tls;
mod worker;

/// Batch handlers that deliver records with no code of yours, and what can go in front of them.
///
/// Pass one to [`Worker::map_batch`]. A record is acknowledged only once it is stored.
pub mod sink {
    pub use crate::sinks::*;
}

/// For implementing [`Handler`] or [`BatchHandler`] on a struct.
pub use async_trait::async_trait;
/// For [`Worker::sdk_config`] and [`Sender::queue`].
pub use aws_config::SdkConfig;
/// What a [`LogEvents`] holds.
pub use aws_lambda_events::cloudwatch_logs::LogData;
/// One record of an [`S3Notification`].
pub use aws_lambda_events::s3::S3EventRecord;
/// For implementing [`Body`].
pub use bytes::Bytes;
#[cfg(feature = "cli")]
#[doc(inline)]
pub use cli::run_subcommand;
pub use config::OnExhausted;
#[cfg(any(feature = "kinesis", feature = "dynamodb-streams"))]
pub use dead_letter::StreamLetter;
pub use dead_letter::{FailureNote, MessageLetter};
pub use dispatch::{InFlightRecord, InFlightState};
pub use handler::{BatchHandler, Blocking, Handler, Outcomes, WithState, blocking, windowed, with_state};
pub use handler::{Call, FromService, Next, Router, from_layer, from_service};
pub use handler::{Capturing, WindowUse, blocking_with_state, capturing, windowed_with_state};
#[cfg(feature = "dynamodb")]
pub use idempotency::{Idempotency, Idempotent};
#[cfg(feature = "lambda")]
pub use lambda::{lambda_function, lambda_service};
/// The version of the crate that [`lambda_function`] and [`lambda_service`] take functions from.
#[cfg(feature = "lambda")]
pub use lambda_runtime;
pub use payload::{Binary, Body, EventBridge, Filter, FilterError, LogEvents, S3Notification, Text};
#[cfg(feature = "activemq")]
pub use record::ActiveMqDetails;
pub use record::OptionExt;
#[cfg(feature = "rabbitmq")]
pub use record::RabbitMqDetails;
#[cfg(feature = "classify")]
#[doc(hidden)]
pub use record::classify as __classify;
pub use record::{
    Attribute, AttributeValue, Error, ErrorDetail, Failure, FailureKind, Outgoing, QueueDetails, Record,
    ResultExt, Signals, SnsDetails, SourceDetails, StreamDetails, TableDetails, Window,
};
pub use sender::{SendError, Sender};
/// The error of [`Outgoing::json`].
pub use serde_json::Error as JsonError;
/// The type of [`MessageLetter::properties`].
pub use serde_json::Value as JsonValue;
pub use source::Mapping;
#[cfg(feature = "activemq")]
pub use sources::activemq::ActiveMq;
pub use sources::custom::CustomSource;
pub use sources::dynamodb::TableStream;
#[cfg(feature = "dynamodb-streams")]
pub use sources::dynamodb::{Change, ChangeKind};
pub use sources::kinesis::Stream;
#[cfg(feature = "rabbitmq")]
pub use sources::rabbitmq::RabbitMq;
pub use sources::sharded::{StartingPosition, WindowScope};
pub use sources::sqs::Queue;
pub use telemetry::{Health, MappingHealth, MappingState};
/// The type of [`Record::deadline`]. It follows tokio's clock, which tests can pause.
pub use tokio::time::Instant;
pub use worker::{Handle, MappingHandle, Sources, Worker, main};

/// Says once which [`FailureKind`] each variant of your error type stands for.
///
/// Write it beside the type. It holds for the whole program, tests included, and there is nothing to register.
/// `?` then gives that kind, also when the error is another's source or is inside an `anyhow::Error`.
///
/// ```
/// use pollwright::{Failure, FailureKind};
///
/// #[derive(Debug, thiserror::Error)]
/// enum OrderError {
///     #[error("there is no product {0}")]
///     UnknownProduct(u32),
///     #[error("the warehouse does not answer")]
///     Warehouse(#[from] std::io::Error),
/// }
///
/// pollwright::classify!(|error: &OrderError| match error {
///     OrderError::UnknownProduct(_) => FailureKind::Reject,
///     OrderError::Warehouse(_) => FailureKind::Unavailable,
/// });
///
/// assert_eq!(Failure::from(OrderError::UnknownProduct(7)).kind(), FailureKind::Reject);
/// ```
///
/// Of several classified errors in a chain, the outermost decides. A kind that is named on the spot, as by
/// [`or_reject`](ResultExt::or_reject) or [`Failure::retry`], overrides them.
/// Only the crate that defines a type can classify it, and only once.
///
/// `#[error(transparent)]` hides the error that it wraps. Classify the outer type too, with [`FailureKind::of`].
#[cfg(feature = "classify")]
#[macro_export]
macro_rules! classify {
    (|$error:tt: &$type:ty| $kind:expr $(,)?) => {
        impl $crate::__classify::Classified for $type {
            fn __failure_kind(&self) -> $crate::FailureKind {
                let $error = self;
                $kind
            }
        }
        $crate::__classify::submit!($crate::__classify::KindRule::of::<$type>());
    };
}

/// Compiles and runs the examples in the manual.
#[cfg(doctest)]
#[doc = include_str!("../README.md")]
#[doc = include_str!("../docs/activemq.md")]
#[doc = include_str!("../docs/composing.md")]
#[doc = include_str!("../docs/control.md")]
#[doc = include_str!("../docs/embedding.md")]
#[doc = include_str!("../docs/endpoints.md")]
#[doc = include_str!("../docs/handlers.md")]
#[doc = include_str!("../docs/lambda.md")]
#[doc = include_str!("../docs/payloads.md")]
#[doc = include_str!("../docs/rabbitmq.md")]
#[doc = include_str!("../docs/s3.md")]
#[doc = include_str!("../docs/sending.md")]
#[doc = include_str!("../docs/sharing.md")]
#[doc = include_str!("../docs/sinks.md")]
#[doc = include_str!("../docs/sources.md")]
#[doc = include_str!("../docs/streams.md")]
#[doc = include_str!("../docs/tables.md")]
#[doc = include_str!("../docs/testing.md")]
#[doc = include_str!("../docs/tutorial.md")]
struct Manual;
