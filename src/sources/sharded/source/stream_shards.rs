//! Which shards are read, kept in memory and finished, in a worker that holds the whole stream.
//!
//! A parent is finished only when its last window has closed, and that window needs its children. So the children
//! wait here, and only until the parent has been read.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::ShardedSource;
use super::stream_windows::WindowStage;
use crate::sources::sharded::leases::StreamLayout;
use crate::sources::sharded::shard::{LeasedShard, ShardPhase};
use crate::sources::sharded::stream::ShardedStream;

impl<S: ShardedStream> ShardedSource<S> {
    pub(super) fn set_layout(&mut self, mut layout: StreamLayout) {
        let Some(held) = &mut self.held_stream else { return };
        held.has_layout = true;
        for shard in self.shards.values_mut() {
            match layout.remove(&shard.id) {
                Some(place) => {
                    shard.progress.parents = Some(place.parents);
                    shard.progress.is_closed |= place.is_closed;
                }
                // It has expired.
                None => {
                    shard.progress.parents.get_or_insert_default();
                    shard.progress.is_closed = true;
                }
            }
        }
        self.start_children();
    }

    pub(super) fn follow_lineage(&mut self) {
        if !self.shards.values().any(LeasedShard::is_exhausted) {
            return;
        }
        if self.shards.values().any(|shard| shard.is_exhausted() && !shard.progress.is_closed) {
            self.membership.request_listing();
        }
        self.start_children();
        self.finish_shards();
    }

    fn ids_where(&self, condition: impl Fn(&LeasedShard<S>) -> bool) -> BTreeSet<Arc<str>> {
        self.shards.values().filter(|shard| condition(shard)).map(|shard| Arc::clone(&shard.id)).collect()
    }

    fn start_children(&mut self) {
        let unoffered = self.ids_where(|shard| !shard.is_all_offered());
        for shard in self.shards.filter_mut(|shard| shard.progress.waits_for_parent) {
            shard.progress.waits_for_parent = may_have_parent_in(shard, &unoffered);
        }
    }

    /// Parents go first, or the next holder would not know that a grandchild has to wait.
    fn finish_shards(&mut self) {
        let unfinished = self.ids_where(|_| true);
        for shard in self.shards.filter_mut(LeasedShard::is_exhausted) {
            let is_handled = !shard.tracker.awaits_window();
            if is_handled && shard.progress.is_closed && !may_have_parent_in(shard, &unfinished) {
                shard.phase = ShardPhase::Ended;
            }
        }
    }

    /// If the records that wait for later windows take most of the memory, drops them, so that they cannot starve
    /// the shards that this window needs. Returns the bytes freed.
    pub(super) fn drop_later_windows(&mut self, used: usize) -> usize {
        let Some(held) = &self.held_stream else { return 0 };
        let is_ahead = |shard: &LeasedShard<S>| match &held.stage {
            WindowStage::Between => !shard.buffer.is_empty(),
            WindowStage::Open(open) => !shard.buffer.is_empty() && !open.takes_next_of(shard),
            // No shard holds this window up.
            WindowStage::Cut(_) | WindowStage::Closing(_) => false,
        };
        let bytes: usize =
            self.shards.values().filter(|shard| is_ahead(shard)).map(|shard| shard.buffer.bytes()).sum();
        if 2 * bytes < used {
            return 0;
        }
        self.shards.filter_mut(is_ahead).for_each(LeasedShard::drop_buffer);
        bytes
    }
}

fn may_have_parent_in<S: ShardedStream>(shard: &LeasedShard<S>, shards: &BTreeSet<Arc<str>>) -> bool {
    shard.progress.parents.as_ref().is_none_or(|parents| parents.iter().any(|parent| shards.contains(parent)))
}
