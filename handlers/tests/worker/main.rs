//! The example handlers, and `example-worker` as a real process.

mod drill;
mod functions;
mod operations;
mod payloads;
mod process;
mod queues;
mod receipts;
mod streams;
mod support;
