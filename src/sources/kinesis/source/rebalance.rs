//! Hands on the shards that this worker has too many of.

use tokio::time::Instant;

use super::StreamSource;
use crate::source::{Demand, SourceEvent};
use crate::sources::kinesis::handover::{Load, Move, plan};
use crate::sources::kinesis::reading::{Ages, Slot};
use crate::sources::kinesis::shard::Phase;

impl StreamSource {
    /// Returns when a suspended shard has waited long enough.
    pub(super) fn rebalance(&mut self, now: Instant, demand: &dyn Demand) -> Option<Instant> {
        if self.quota.is_none() && self.shards.values().all(|shard| shard.suspended_until.is_none()) {
            return None;
        }
        let ages = self.intake.call_ages(now, demand);
        if let Some(quota) = self.quota.take() {
            self.shed(now, quota, &ages, demand.concurrency());
        }

        let suspended = self.shards.iter().filter_map(|(&slot, shard)| Some((slot, shard.suspended_until?)));
        for (slot, until) in suspended.collect::<Vec<_>>() {
            let load = self.load_of(slot, &ages);
            if load.ages.is_empty() || (now >= until && load.is_clogged()) {
                self.hand_on(slot);
            } else if now >= until {
                self.resume(slot);
            }
        }
        self.shards.values().filter_map(|shard| shard.suspended_until).min()
    }

    fn shed(&mut self, now: Instant, quota: usize, ages: &Ages, concurrency: usize) {
        let staying = self.shards.iter().filter(|(_, shard)| shard.phase != Phase::Leaving);
        if staying.clone().count() <= quota {
            self.rebalance_due_since = None;
            return;
        }
        let due_for = now - *self.rebalance_due_since.get_or_insert(now);
        let working = staying.filter(|(_, shard)| shard.suspended_until.is_none());
        let excess = working.clone().count().saturating_sub(quota);
        // One that has ended is about to go anyway. Of the others, the quietest move soonest.
        let mut movable: Vec<_> = working
            .filter(|(_, shard)| shard.phase == Phase::Reading)
            .map(|(&slot, shard)| (ages.get(&slot).and_then(|ages| ages.iter().max()), shard.in_hand, slot))
            .collect();
        movable.sort_unstable();

        let all_ages: Vec<_> = ages.values().flatten().copied().collect();
        let worker = Load { ages: &all_ages, capacity: concurrency };
        for (_, _, slot) in movable.into_iter().take(excess) {
            match plan(self.load_of(slot, ages), worker, due_for) {
                Move::Now => self.hand_on(slot),
                Move::Try(patience) => self.suspend(slot, now + patience),
                Move::Later => {}
            }
        }
    }

    fn load_of<'a>(&self, slot: Slot, ages: &'a Ages) -> Load<'a> {
        Load { ages: ages.get(&slot).map_or(&[], Vec::as_slice), capacity: self.calls_per_shard }
    }

    fn suspend(&mut self, slot: Slot, until: Instant) {
        self.shards.get_mut(&slot).expect("the shard was just chosen").suspended_until = Some(until);
        self.events.extend(self.intake.partitions(slot).map(SourceEvent::Suspend));
    }

    pub(super) fn resume(&mut self, slot: Slot) {
        if self.shards.get_mut(&slot).and_then(|shard| shard.suspended_until.take()).is_some() {
            self.events.extend(self.intake.partitions(slot).map(SourceEvent::Resume));
        }
    }
}
