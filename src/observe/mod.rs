//! What a worker tells its operator: logs and health.

mod health;
mod journal;
mod logs;

pub(crate) use health::Vitals;
pub use health::{Health, MappingHealth, MappingState};
pub(crate) use journal::{Journal, Next};
pub(crate) use logs::install_logs;
