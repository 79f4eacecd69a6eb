//! The window that takes records now.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::has_reached;
use crate::record::Window;
use crate::sources::sharded::checkpoint::{ShardPosition, ms_of};
use crate::sources::sharded::leases::{ShardPositions, WindowCut};
use crate::sources::sharded::shard::LeasedShard;
use crate::sources::sharded::stream::ShardedStream;

pub(crate) struct OpenWindow {
    pub window: Window,
    /// Where it ends in each shard, if an earlier holder has decided that.
    stored_cut: Option<ShardPositions>,
    /// The shards that have given it a record.
    contributors: BTreeSet<Arc<str>>,
}

impl OpenWindow {
    pub fn new(window: Window, stored_cut: Option<ShardPositions>) -> Self {
        Self { window, stored_cut, contributors: BTreeSet::new() }
    }

    /// Whether the first record in the shard's buffer belongs here.
    pub(in crate::sources::sharded) fn takes_next_of<S: ShardedStream>(
        &self,
        shard: &LeasedShard<S>,
    ) -> bool {
        let Some((sequence, arrived_at)) = shard.buffer.peek() else { return false };
        let Some(cut) = &self.stored_cut else { return arrived_at < self.window.end() };
        Some(&ShardPosition::whole(sequence)) <= cut.get(&*shard.id)
    }

    pub fn note_records_of(&mut self, shard: &Arc<str>) {
        self.contributors.insert(Arc::clone(shard));
    }

    pub fn has_records(&self) -> bool {
        !self.contributors.is_empty()
    }

    /// Whether an earlier holder's window had records of this shard that have not been read again.
    pub(in crate::sources::sharded) fn is_short_of_stored_cut<S: ShardedStream>(
        &self,
        shard: &LeasedShard<S>,
    ) -> bool {
        self.stored_cut.as_ref().is_some_and(|cut| shard.tracker.last_read() < cut.get(&*shard.id))
    }

    /// Whether the shard may have more records for this window.
    pub(in crate::sources::sharded) fn waits_for<S: ShardedStream>(&self, shard: &LeasedShard<S>) -> bool {
        if self.stored_cut.is_none() {
            return !has_reached(shard, self.window.end());
        }
        if !self.is_short_of_stored_cut(shard) {
            return false;
        }
        // The rest is for when the cut's last record has expired.
        if !shard.buffer.is_empty() {
            return self.takes_next_of(shard);
        }
        let has_no_more = shard.reading.is_at_end || shard.progress.is_at_tip;
        !has_no_more
    }

    /// Where the window ends, once it waits for no shard.
    pub(in crate::sources::sharded) fn cut<'a, S: ShardedStream>(
        &self,
        shards: impl Iterator<Item = &'a LeasedShard<S>>,
    ) -> WindowCut {
        let through = self.stored_cut.clone().unwrap_or_else(|| {
            shards
                .filter(|shard| self.contributors.contains(&shard.id))
                .filter_map(|shard| Some((shard.id.to_string(), shard.tracker.last_read()?.clone())))
                .collect()
        });
        WindowCut { start_ms: ms_of(self.window.start()), end_ms: ms_of(self.window.end()), through }
    }
}
