//! Releases the leases that this worker holds above its quota.

use tokio::time::Instant;

use super::ShardedSource;
use crate::source::{Demand, SourceEvent};
use crate::sources::sharded::decoder::{CallAges, LeaseEpoch};
use crate::sources::sharded::handover::{CallLoad, HandoverPlan, plan};
use crate::sources::sharded::shard::ShardPhase;
use crate::sources::sharded::stream::ShardedStream;

impl<S: ShardedStream> ShardedSource<S> {
    /// Returns when a suspended shard has waited long enough.
    pub(super) fn rebalance(&mut self, now: Instant, demand: &dyn Demand) -> Option<Instant> {
        if self.quota.is_none() && self.shards.index().suspended.is_empty() {
            return None;
        }
        let ages = self.decoder.call_ages(now, demand);
        if let Some(quota) = self.quota.take() {
            self.release_excess(now, quota, &ages, demand.concurrency());
        }

        let suspended = self.shards.iter().filter_map(|(epoch, shard)| Some((epoch, shard.suspended_until?)));
        for (epoch, until) in suspended.collect::<Vec<_>>() {
            let load = self.load_of(epoch, &ages);
            if load.ages.is_empty() || (now >= until && load.is_clogged()) {
                self.release_lease(epoch);
            } else if now >= until {
                self.resume(epoch);
            }
        }
        self.shards.values().filter_map(|shard| shard.suspended_until).min()
    }

    fn release_excess(&mut self, now: Instant, quota: usize, ages: &CallAges, concurrency: usize) {
        let staying = self.shards.iter().filter(|(_, shard)| shard.phase != ShardPhase::Releasing);
        if staying.clone().count() <= quota {
            self.rebalance_due_since = None;
            return;
        }
        let due_for = now - *self.rebalance_due_since.get_or_insert(now);
        let working = staying.filter(|(_, shard)| shard.suspended_until.is_none());
        let excess = working.clone().count().saturating_sub(quota);
        // One that has ended is about to go anyway. Of the others, the quietest move soonest.
        let mut movable: Vec<_> = working
            .filter(|(_, shard)| shard.phase == ShardPhase::Reading)
            .map(|(epoch, shard)| {
                (ages.get(&epoch).and_then(|ages| ages.iter().max()), shard.in_flight.records, epoch)
            })
            .collect();
        movable.sort_unstable();

        let all_ages: Vec<_> = ages.values().flatten().copied().collect();
        let worker = CallLoad { ages: &all_ages, capacity: concurrency };
        for (_, _, epoch) in movable.into_iter().take(excess) {
            match plan(self.load_of(epoch, ages), worker, due_for) {
                HandoverPlan::Now => self.release_lease(epoch),
                HandoverPlan::Try(patience) => self.suspend(epoch, now + patience),
                HandoverPlan::Later => {}
            }
        }
    }

    fn load_of<'a>(&self, epoch: LeaseEpoch, ages: &'a CallAges) -> CallLoad<'a> {
        CallLoad { ages: ages.get(&epoch).map_or(&[], Vec::as_slice), capacity: self.calls_per_shard }
    }

    fn suspend(&mut self, epoch: LeaseEpoch, until: Instant) {
        self.shards.get_mut(epoch).expect("the shard was just chosen").suspended_until = Some(until);
        self.events.extend(self.decoder.partitions(epoch).map(SourceEvent::Suspend));
    }

    pub(super) fn resume(&mut self, epoch: LeaseEpoch) {
        if self.shards.get_mut(epoch).and_then(|shard| shard.suspended_until.take()).is_some() {
            self.events.extend(self.decoder.partitions(epoch).map(SourceEvent::Resume));
        }
    }
}
