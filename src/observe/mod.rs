//! What a worker tells its operator: logs, health, metrics and traces.

mod emf;
mod health;
mod journal;
mod logs;
mod meters;
#[cfg(feature = "otel")]
mod otel;
mod relay;
mod server;
mod span_fields;
mod spool;
mod stdio;

pub(crate) use emf::Emf;
pub(crate) use health::Vitals;
pub use health::{Health, MappingHealth, MappingState};
pub(crate) use journal::{Journal, Next};
pub(crate) use logs::install_logs;
pub(crate) use meters::{Count, Meters, Timing};
#[cfg(feature = "otel")]
pub(crate) use otel::continue_traces;
pub(crate) use relay::NonBlockingLogs;
pub(crate) use server::serve;
pub(crate) use stdio::flush_limit;
