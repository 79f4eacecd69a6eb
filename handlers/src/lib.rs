//! Example handlers. The binary `example-worker` registers them all.

#![warn(missing_docs)]

pub mod archive;
pub mod drill;
pub mod receipts;
pub mod window_count;
