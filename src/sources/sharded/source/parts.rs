//! Puts a source together, and starts its coordinator.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::Instant;

use super::held_shards::HeldShards;
use super::turns::IsolationTurn;
use super::{DeadLetterEncoder, ShardReply, ShardedSource};
use crate::aws::SharedBackoff;
use crate::source::BudgetShare;
use crate::sources::sharded::SharedPermits;
use crate::sources::sharded::decoder::RecordDecoder;
use crate::sources::sharded::leases::{Coordinator, LeaseTable, Membership, StreamRole};
use crate::sources::sharded::retention::Retention;
use crate::sources::sharded::shard::LAG_LIMIT;
use crate::sources::sharded::stream::{ShardListing, ShardedStream, Start};
use crate::sources::sharded::token_map::TokenMap;
use crate::telemetry::Telemetry;

/// The size to expect of a record, until one has been seen.
const FIRST_GUESS: usize = 8 << 10;

/// What `open` found out, and made.
pub(crate) struct SourceParts<S> {
    pub table: LeaseTable,
    pub listing: ShardListing,
    /// Where a shard with no checkpoint starts.
    pub initial_position: Start,
    pub decoder: RecordDecoder<S>,
    pub encode_dead_letter: DeadLetterEncoder,
    /// How many deaths under a record reject it. `None` if there is no destination for it.
    pub deaths_to_reject: Option<usize>,
    /// The most calls that one shard can have at once.
    pub calls_per_shard: usize,
    pub batching_window: Duration,
    pub poll_interval: Duration,
    pub permits: SharedPermits,
}

impl<S: ShardedStream> ShardedSource<S> {
    pub fn new(
        parts: SourceParts<S>,
        budget: BudgetShare,
        telemetry: Telemetry,
        mut rng: fastrand::Rng,
    ) -> Self {
        let SourceParts {
            table,
            listing,
            initial_position,
            decoder,
            encode_dead_letter,
            deaths_to_reject,
            calls_per_shard,
            batching_window,
            poll_interval,
            permits,
        } = parts;
        let stream = Arc::clone(&decoder.stream);
        telemetry.metrics().set_retention(stream.retention());
        let table = Arc::new(table);
        let role = if decoder.stream_key.is_some() { StreamRole::Standby } else { StreamRole::Sharer };
        let membership = Arc::new(Membership::new(role, rng.fork()));
        let (coordinator, lease_events) = Coordinator::start(
            Arc::clone(&stream),
            Arc::clone(&table),
            Arc::clone(&membership),
            listing,
            &telemetry,
            &mut rng,
        );
        let mut backoff = |permission, label, cap| {
            SharedBackoff::new(telemetry.clone(), permission, label, Duration::from_secs(cap), rng.fork())
        };
        // A subscription chooses its own pages, a whole stream's shards have to move together, and batches that wait
        // to fill need all of a shard's share.
        let may_lend = stream.is_polled() && decoder.stream_key.is_none() && batching_window.is_zero();
        // Other mappings may take all but the floor, and shards that are stuck in debt must leave part of that.
        let most_lendable = if may_lend { budget.floor() / 2 } else { 0 };
        Self {
            read_backoff: backoff(S::READ_PERMISSION, stream.label().into(), 20),
            write_backoff: backoff("dynamodb:PutItem", table.label(), 2).proven(),
            retention: Retention(stream.retention()),
            shards: HeldShards::new(budget.ceiling(), most_lendable, stream.is_polled()),
            stream,
            table,
            membership,
            lease_events,
            initial_position,
            decoder,
            encode_dead_letter,
            deaths_to_reject,
            calls_per_shard,
            batching_window,
            poll_interval,
            permits,
            turn: IsolationTurn::Elsewhere,
            quota: None,
            rebalance_due_since: None,
            checked_owner: None,
            held_stream: None,
            epochs_issued: 0,
            in_flight: TokenMap::default(),
            calls: [coordinator.map(|()| ShardReply::Left).boxed()].into_iter().collect(),
            events: VecDeque::new(),
            budget,
            record_size: FIRST_GUESS,
            is_paused: false,
            is_draining: false,
            has_left: false,
            is_heartbeat_failing: false,
            is_scan_failing: false,
            starved: false,
            full_partitions: Vec::new(),
            lag: Duration::ZERO,
            unread_since: None,
            next_report: Instant::now() + LAG_LIMIT,
            wake_at: None,
            telemetry,
            rng,
        }
    }
}
