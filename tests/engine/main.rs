//! The real engine and the real SDK, against the simulator. Most tests run in virtual time.

mod aws_faults;
mod batches;
mod breaker;
mod broker_samples;
mod command;
mod composing;
#[cfg(feature = "kinesis")]
mod connections;
mod contract;
#[cfg(feature = "kinesis")]
mod control;
mod crashes;
mod custom;
mod dead_letters;
#[cfg(all(feature = "dynamodb-streams", feature = "kinesis"))]
mod direct_calls;
mod embedding;
mod errors;
mod failures;
mod fifo;
mod handler_forms;
mod handlers;
mod import;
mod lambda;
mod lambda_queues;
#[cfg(feature = "kinesis")]
mod lambda_streams;
mod layers;
mod letters;
mod logs;
mod manual;
mod payloads;
mod polling;
mod postponing;
mod sending;
mod settings;
mod sharing;
mod shutdown;
#[cfg(unix)]
mod signatures;
#[cfg(feature = "kinesis")]
mod signing;
mod simulator;
mod sinks;
#[cfg(feature = "kinesis")]
mod streams;
mod support;
mod tables;
mod visibility;
