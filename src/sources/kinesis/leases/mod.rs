//! Sharing a stream's shards between workers, through conditional writes to DynamoDB.
//!
//! A worker renews all its leases at once, by a heartbeat in a row of its own. Every worker reads the
//! same rows and deals the shards by the same rule, so there is no leader: each takes what is dealt to
//! it, and gives up what it has too much of.

mod coordinator;
mod crashes;
mod deal;
mod fleet;
mod kcl;
mod lineage;
mod rows;
mod seat;
mod table;
mod write_rate;

use std::time::Duration;

pub(super) use coordinator::{Coordinator, Order};
pub(super) use crashes::{Crashes, MOST_DEATHS, Stretch};
pub(super) use kcl::import_kcl;
pub(super) use rows::Lease;
#[cfg(feature = "cli")]
pub(super) use rows::{Heartbeat, Row};
pub(super) use seat::Seat;
pub(super) use table::{Condition, Table};

/// A worker's leases last this long after its last heartbeat was sent.
pub(super) const LEASE_PERIOD: Duration = Duration::from_secs(10);
/// How often a worker beats, and looks at the others.
pub(super) const TICK: Duration = Duration::from_secs(2);
