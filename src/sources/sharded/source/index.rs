//! The shards that have work of each kind, so that a turn of the loop need not look at the others.

use std::collections::BTreeSet;
use std::time::SystemTime;

use tokio::time::Instant;

use super::shares::ShardShares;
use crate::sources::sharded::decoder::LeaseEpoch;
use crate::sources::sharded::shard::{LeasedShard, ShardPhase};
use crate::sources::sharded::stream::ShardedStream;

/// When a lease is next written. Those that something waits for sort first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct WriteDue {
    is_routine: bool,
    pub at: Instant,
}

/// What the index says of one shard. The default is for a shard that it does not list.
#[derive(Default)]
pub(super) struct IndexEntry {
    memory: usize,
    debt: usize,
    is_being_read: bool,
    is_readable: bool,
    next_read: Option<Instant>,
    next_write: Option<WriteDue>,
    as_of: Option<SystemTime>,
    is_full: bool,
    has_unoffered: bool,
    is_suspended: bool,
    is_isolating: bool,
    is_releasing: bool,
}

impl IndexEntry {
    pub fn of<S: ShardedStream>(shard: &LeasedShard<S>, shares: ShardShares, is_polled: bool) -> Self {
        let is_idle = shard.reading.is_idle();
        let is_full = !shard.buffer.is_empty() || (is_idle && !shares.has_room(shard, is_polled));
        let is_suspended = shard.suspended_until.is_some();
        let is_releasing = shard.phase == ShardPhase::Releasing;
        let has_more = shard.reading.is_at_end || !shard.buffer.is_empty();
        Self {
            memory: shard.memory(),
            debt: shares.debt_of(shard),
            is_being_read: shard.reading.is_busy(),
            is_readable: !shard.progress.waits_for_parent,
            next_read: (is_idle && !is_full).then(|| shard.reading.throttle.next_read()),
            next_write: shard.write_due_at().map(|at| WriteDue { is_routine: !shard.write_is_urgent(), at }),
            as_of: shard.tracker.as_of(),
            is_full,
            has_unoffered: has_more && shard.phase == ShardPhase::Reading && !is_suspended,
            is_suspended,
            is_isolating: shard.isolation.is_engaged() && !is_releasing,
            is_releasing,
        }
    }
}

#[derive(Default)]
pub(super) struct ShardIndex {
    /// The bytes of all records, and those set aside for reads.
    pub memory: usize,
    /// What the shards have borrowed, and not yet repaid.
    pub lent: usize,
    pub reads_under_way: usize,
    /// How many shards share the memory.
    pub readable: usize,
    /// The shards that have room for a page, by when they may be read.
    pub reads: BTreeSet<(Instant, LeaseEpoch)>,
    pub writes: BTreeSet<(WriteDue, LeaseEpoch)>,
    /// By when their oldest unfinished records arrived.
    pub oldest: BTreeSet<(SystemTime, LeaseEpoch)>,
    /// These are not read until some of their records are settled.
    pub full: BTreeSet<LeaseEpoch>,
    /// These have records for dispatch in their buffers, or have come to their end.
    pub unoffered: BTreeSet<LeaseEpoch>,
    pub suspended: BTreeSet<LeaseEpoch>,
    /// These search for a record that kills its process.
    pub isolating: BTreeSet<LeaseEpoch>,
    pub releasing: BTreeSet<LeaseEpoch>,
}

impl ShardIndex {
    pub fn update(&mut self, epoch: LeaseEpoch, old: &IndexEntry, new: &IndexEntry) {
        self.memory = self.memory + new.memory - old.memory;
        self.lent = self.lent + new.debt - old.debt;
        self.reads_under_way += usize::from(new.is_being_read);
        self.reads_under_way -= usize::from(old.is_being_read);
        self.readable += usize::from(new.is_readable);
        self.readable -= usize::from(old.is_readable);

        let entries = [old, new];
        replace(&mut self.reads, entries.map(|entry| Some((entry.next_read?, epoch))));
        replace(&mut self.writes, entries.map(|entry| Some((entry.next_write?, epoch))));
        replace(&mut self.oldest, entries.map(|entry| Some((entry.as_of?, epoch))));
        replace(&mut self.full, entries.map(|entry| entry.is_full.then_some(epoch)));
        replace(&mut self.unoffered, entries.map(|entry| entry.has_unoffered.then_some(epoch)));
        replace(&mut self.suspended, entries.map(|entry| entry.is_suspended.then_some(epoch)));
        replace(&mut self.isolating, entries.map(|entry| entry.is_isolating.then_some(epoch)));
        replace(&mut self.releasing, entries.map(|entry| entry.is_releasing.then_some(epoch)));
    }

    /// When the first read that is not due yet will be.
    pub fn next_read_after(&self, now: Instant) -> Option<Instant> {
        self.reads.range((now, LeaseEpoch(u64::MAX))..).next().map(|&(time, _)| time)
    }
}

fn replace<T: Ord>(set: &mut BTreeSet<T>, [old, new]: [Option<T>; 2]) {
    if old == new {
        return;
    }
    if let Some(old) = old {
        set.remove(&old);
    }
    set.extend(new);
}
