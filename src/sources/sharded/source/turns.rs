//! Gives the shards that search for a fatal record their turns, one at a time in the whole worker.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::Instant;

use super::{ShardReply, ShardedSource};
use crate::source::{Demand, SourceEvent};
use crate::sources::sharded::decoder::LeaseEpoch;
use crate::sources::sharded::isolation::ShardSnapshot;
use crate::sources::sharded::stream::ShardedStream;

/// The steps have several time limits, none of which needs to be exact.
const LOOK_AGAIN: Duration = Duration::from_millis(250);

pub(super) enum IsolationTurn {
    Elsewhere,
    Requested,
    Granted(OwnedSemaphorePermit),
    Taken(LeaseEpoch, OwnedSemaphorePermit),
}

impl<S: ShardedStream> ShardedSource<S> {
    /// Returns when to come back.
    pub(super) fn isolate(&mut self, now: Instant, demand: &dyn Demand) -> Option<Instant> {
        let engaged = Vec::from_iter(self.shards.index().isolating.iter().copied());
        if matches!(self.turn, IsolationTurn::Elsewhere) && engaged.is_empty() {
            return None;
        }
        let ages = self.decoder.call_ages(now, demand);
        let can_start_call = ages.values().map(Vec::len).sum::<usize>() < demand.concurrency();
        let mut wanting = Vec::new();
        for epoch in engaged {
            let shard = self.shards.get_mut(epoch).expect("the index has only shards that are held");
            if shard.suspended_until.is_some() {
                continue;
            }
            let snapshot = ShardSnapshot {
                last_read: shard.tracker.last_read(),
                is_caught_up: shard.buffer.is_empty()
                    && (shard.reading.is_caught_up || shard.reading.is_at_end),
                in_flight: shard.in_flight.records,
                has_calls: ages.contains_key(&self.decoder.calling_epoch(epoch)),
                suspect_runs: shard.isolation.suspect().is_some_and(|token| demand.is_running(token)),
                can_start_call,
                is_written: shard.lease.is_written(),
            };
            let next = shard.isolation.advance(now, &snapshot);
            if shard.isolation.wants_turn(now, &snapshot) {
                wanting.push((!shard.isolation.has_accused(), shard.isolation.last_turn(), epoch));
            }
            if next.must_write {
                shard.lease.write_at_once();
            }
            if !next.offer.is_empty() {
                self.events.push_back(SourceEvent::Records(next.offer));
            }
        }
        self.pass_turn(now, wanting.into_iter().min().map(|(.., epoch)| epoch));
        Some(now + LOOK_AGAIN)
    }

    fn pass_turn(&mut self, now: Instant, next: Option<LeaseEpoch>) {
        // A shard that leaves in the middle of a step keeps the turn until its last write.
        let has_turn = |epoch| self.shards.get(epoch).is_some_and(|shard| shard.isolation.has_turn());
        self.turn = match (std::mem::replace(&mut self.turn, IsolationTurn::Elsewhere), next) {
            (IsolationTurn::Taken(epoch, permit), _) if has_turn(epoch) => {
                IsolationTurn::Taken(epoch, permit)
            }
            (IsolationTurn::Requested, _) => IsolationTurn::Requested,
            (_, None) => IsolationTurn::Elsewhere,
            (IsolationTurn::Granted(permit), Some(epoch)) => {
                let shard = self.shards.get_mut(epoch).expect("the shard has just asked");
                shard.isolation.take_turn(now);
                shard.lease.write_at_once();
                IsolationTurn::Taken(epoch, permit)
            }
            (IsolationTurn::Elsewhere | IsolationTurn::Taken(..), Some(_)) => {
                let permit = Arc::clone(&self.permits.isolation_turn).acquire_owned();
                self.calls.push(
                    permit
                        .map(|permit| ShardReply::IsolationTurn(permit.expect("it is never closed")))
                        .boxed(),
                );
                IsolationTurn::Requested
            }
        };
    }
}
