//! Sources that a program brings: the adapter from [`Consumer`](crate::source::Consumer) to the engine.

#[cfg(feature = "cli")]
mod admin;
mod calls;
mod config;
mod dead_letter;
mod event;
mod in_flight;
mod keys;
mod open;
mod receives;
mod runtime;
mod source;
mod suspicion;

pub use config::CustomSource;
pub(crate) use config::source_type;
