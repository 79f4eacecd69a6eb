//! What the coordinator and the heartbeat tell the source.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use tokio::sync::mpsc;
use tokio::time::Instant;

use super::{Lease, ShardSet, StreamLease};
use crate::aws::{AwsError, SharedBackoff};
use crate::record::Error;
use crate::sources::sharded::stream::Start;

/// Every listed shard that is not finished.
pub(crate) type StreamLayout = BTreeMap<Arc<str>, ShardPlace>;

pub(crate) struct ShardPlace {
    pub parents: Vec<Arc<str>>,
    /// Its children are listed, or the stream has ended.
    pub is_closed: bool,
}

pub(crate) enum LeaseEvent {
    /// The stream's own lease was taken. Those of its shards follow.
    StreamAcquired(StreamLease),
    /// This worker holds all of these shards.
    Layout(StreamLayout),
    /// Another worker has a part of the stream, so this one should keep none of it.
    StreamContested,
    /// This lease was taken: read its shard.
    Acquired(Box<Lease>),
    /// Where a shard with no checkpoint starts.
    InitialPosition(Start),
    /// Release all but this many leases.
    Quota(usize),
    /// This shard has passed the stream's retention. It may be this worker's, or nobody's.
    ShardExpired(Arc<str>),
    /// What to store as the [`descendants`](Lease::descendants) of this worker's expired shard.
    Descendants(Arc<str>, Option<ShardSet>),
    /// The first records of this shard, which nobody had read, have passed the retention.
    StartExpired(Arc<str>),
    /// While this worker is paused: no unfinished record of a shard that nobody reads arrived before this time.
    UnreadSince(Option<SystemTime>),
    Retention(Duration),
    HeartbeatFailing(bool),
    ScanFailing(bool),
    Fatal(Error),
}

/// Counts a failed call, and returns when to try again. An error that no retry can mend stops the mapping.
pub(super) fn report_error(
    backoff: &mut SharedBackoff,
    error: &AwsError,
    lease_events: &mpsc::UnboundedSender<LeaseEvent>,
) -> Instant {
    let now = Instant::now();
    if backoff.is_fatal(now, error) {
        let _ = lease_events.send(LeaseEvent::Fatal(backoff.to_error(error)));
    }
    backoff.failed(now, error);
    backoff.paused_until().unwrap_or(now)
}
