//! Sharing a stream's shards between workers, through conditional writes to DynamoDB.
//!
//! A worker renews all its leases at once, by a heartbeat in a row of its own. Every worker reads the
//! same rows and deals the shards by the same rule, so there is no leader: each takes what is dealt to
//! it, and gives up what it has too much of.

mod assignment;
mod coordinator;
mod crashes;
mod fleet;
mod lineage;
mod membership;
mod rows;
mod start;
mod table;
mod write_rate;

use std::time::Duration;

pub(crate) use coordinator::{Coordinator, LeaseEvent};
pub(crate) use crashes::{Crashes, MOST_DEATHS, PositionRange};
pub(crate) use membership::Membership;
#[cfg(feature = "cli")]
pub(crate) use rows::{Heartbeat, Row};
pub(crate) use rows::{Lease, RowAttributes, number, text};
pub(crate) use table::{LeaseTable, WriteCondition};

/// A worker's leases last this long after its last heartbeat was sent.
pub(crate) const LEASE_PERIOD: Duration = Duration::from_secs(10);
/// How often a worker beats, and looks at the others.
pub(crate) const TICK: Duration = Duration::from_secs(2);
