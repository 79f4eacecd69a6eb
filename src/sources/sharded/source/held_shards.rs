//! The shards that this worker has the leases of.
//!
//! A shard that is handed out for changing is indexed again before the index is next read, so the index cannot be
//! out of date.

use std::collections::BTreeMap;

use tokio::time::Instant;

use super::index::{IndexEntry, ShardIndex};
use super::shares::ShardShares;
use crate::sources::sharded::decoder::LeaseEpoch;
use crate::sources::sharded::shard::LeasedShard;
use crate::sources::sharded::stream::ShardedStream;

struct IndexedShard<S: ShardedStream> {
    shard: LeasedShard<S>,
    entry: IndexEntry,
    is_stale: bool,
}

impl<S: ShardedStream> IndexedShard<S> {
    fn hand_out(&mut self, epoch: LeaseEpoch, stale: &mut Vec<LeaseEpoch>) -> &mut LeasedShard<S> {
        if !self.is_stale {
            self.is_stale = true;
            stale.push(epoch);
        }
        &mut self.shard
    }
}

pub(super) struct HeldShards<S: ShardedStream> {
    shards: BTreeMap<LeaseEpoch, Box<IndexedShard<S>>>,
    index: ShardIndex,
    /// The shards that may have changed since they were indexed.
    stale: Vec<LeaseEpoch>,
    budget_bytes: usize,
    most_lendable: usize,
    shares: ShardShares,
    is_polled: bool,
}

impl<S: ShardedStream> HeldShards<S> {
    pub fn new(budget_bytes: usize, most_lendable: usize, is_polled: bool) -> Self {
        Self {
            shards: BTreeMap::new(),
            index: ShardIndex::default(),
            stale: Vec::new(),
            budget_bytes,
            most_lendable,
            shares: ShardShares::default(),
            is_polled,
        }
    }

    pub fn len(&self) -> usize {
        self.shards.len()
    }

    pub fn is_empty(&self) -> bool {
        self.shards.is_empty()
    }

    pub fn insert(&mut self, epoch: LeaseEpoch, shard: LeasedShard<S>) {
        self.shards
            .insert(epoch, Box::new(IndexedShard { shard, entry: IndexEntry::default(), is_stale: true }));
        self.stale.push(epoch);
    }

    pub fn remove(&mut self, epoch: LeaseEpoch) {
        if let Some(removed) = self.shards.remove(&epoch) {
            self.index.update(epoch, &removed.entry, &IndexEntry::default());
        }
    }

    pub fn get_mut(&mut self, epoch: LeaseEpoch) -> Option<&mut LeasedShard<S>> {
        Some(self.shards.get_mut(&epoch)?.hand_out(epoch, &mut self.stale))
    }

    pub fn get(&self, epoch: LeaseEpoch) -> Option<&LeasedShard<S>> {
        Some(&self.shards.get(&epoch)?.shard)
    }

    /// For a shard that is known to be held.
    pub fn at(&self, epoch: LeaseEpoch) -> &LeasedShard<S> {
        &self.shards[&epoch].shard
    }

    pub fn iter(&self) -> impl Iterator<Item = (LeaseEpoch, &LeasedShard<S>)> + Clone {
        self.shards.iter().map(|(&epoch, indexed)| (epoch, &indexed.shard))
    }

    pub fn values(&self) -> impl Iterator<Item = &LeasedShard<S>> + Clone {
        self.iter().map(|(_, shard)| shard)
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut LeasedShard<S>> {
        self.filter_mut(|_| true)
    }

    /// Only the shards that meet the condition have to be indexed again.
    pub fn filter_mut(
        &mut self,
        condition: impl Fn(&LeasedShard<S>) -> bool,
    ) -> impl Iterator<Item = &mut LeasedShard<S>> {
        let chosen = self.shards.iter_mut().filter(move |(_, indexed)| condition(&indexed.shard));
        chosen.map(|(&epoch, indexed)| indexed.hand_out(epoch, &mut self.stale))
    }

    pub fn index(&mut self) -> &ShardIndex {
        self.reindex();
        let shares = ShardShares::new(self.budget_bytes, self.most_lendable, self.index.readable);
        if shares != self.shares {
            self.shares = shares;
            // Only a shard that holds memory can lack room, or be in debt.
            self.filter_mut(|shard| shard.memory() > 0).for_each(drop);
            self.reindex();
        }
        &self.index
    }

    fn reindex(&mut self) {
        for epoch in self.stale.drain(..) {
            let Some(indexed) = self.shards.get_mut(&epoch) else { continue };
            let entry = IndexEntry::of(&indexed.shard, self.shares, self.is_polled);
            self.index.update(epoch, &indexed.entry, &entry);
            indexed.entry = entry;
            indexed.is_stale = false;
        }
    }

    /// The bytes that each shard may hold without a loan.
    pub fn allowance(&mut self) -> usize {
        self.index();
        self.shares.allowance
    }

    /// What this shard can borrow for its next read.
    pub fn loan_for(&mut self, epoch: LeaseEpoch) -> usize {
        let lent = self.index().lent;
        self.shares.loan_for(self.at(epoch), lent)
    }

    /// The shards that may be read now and have room for a page, longest waiting first.
    pub fn due_for_read(&mut self, now: Instant) -> impl Iterator<Item = (LeaseEpoch, &LeasedShard<S>)> {
        self.index();
        let due = self.index.reads.iter().take_while(move |&&(time, _)| time <= now);
        due.map(|&(_, epoch)| (epoch, &self.shards[&epoch].shard))
    }

    pub fn full(&mut self) -> impl Iterator<Item = (LeaseEpoch, &LeasedShard<S>)> {
        self.index();
        self.index.full.iter().map(|&epoch| (epoch, &self.shards[&epoch].shard))
    }

    /// False only if no lease is being released.
    pub fn may_be_releasing(&self) -> bool {
        !self.index.releasing.is_empty() || !self.stale.is_empty()
    }
}
