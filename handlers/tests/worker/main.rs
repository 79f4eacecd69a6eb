//! The example handlers, and `example-worker` as a real process.

mod drill;
mod localstack;
mod process;
mod receipts;
mod support;
