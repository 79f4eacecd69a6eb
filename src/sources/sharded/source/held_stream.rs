//! The stream's own lease in this worker: taken, written, and then released or lost with all the shards.

use std::sync::Arc;

use tokio::time::Instant;
use tracing::{info, warn};

use super::stream_windows::WindowStage;
use super::{ShardReply, ShardedSource};
use crate::aws::AwsError;
use crate::source::SourceEvent;
use crate::sources::sharded::leases::{StreamLease, StreamRole, WindowLog, WriteCondition};
use crate::sources::sharded::shard::LeasedShard;
use crate::sources::sharded::stream::ShardedStream;

pub(super) struct HeldStream {
    /// The name under which this worker took it.
    owner: Arc<str>,
    revision: u64,
    /// What the row should say. It may not say so yet.
    log: WindowLog,
    is_dirty: bool,
    is_writing: bool,
    pub stage: WindowStage,
    /// Since when the stage has lasted.
    pub stage_since: Instant,
    /// This worker has had every shard, and so may read.
    pub has_layout: bool,
    pub is_releasing: bool,
    /// The lease has run out or been taken, and the closing call has been told to stop.
    is_lost: bool,
    /// A write has shown that another worker has the row.
    is_taken: bool,
}

impl HeldStream {
    pub fn log(&self) -> &WindowLog {
        &self.log
    }

    pub fn change_log(&mut self) -> &mut WindowLog {
        self.is_dirty = true;
        &mut self.log
    }

    pub fn is_written(&self) -> bool {
        !self.is_dirty && !self.is_writing
    }

    pub fn enter(&mut self, now: Instant, stage: WindowStage) {
        self.stage = stage;
        self.stage_since = now;
    }

    pub fn is_reading(&self) -> bool {
        self.has_layout && !self.is_releasing
    }

    /// Whether a shard may be read, as far as the stream's windows go.
    pub fn allows_read<S: ShardedStream>(&self, shard: &LeasedShard<S>) -> bool {
        let is_needed = || matches!(&self.stage, WindowStage::Open(open) if open.waits_for(shard));
        let may_read_again = shard.progress.dropped_arrival.is_none() || is_needed();
        self.is_reading() && !shard.progress.waits_for_parent && may_read_again
    }

    /// Whether the shards' last checkpoints should wait, because a window may yet move them.
    pub fn delays_release(&self) -> bool {
        let is_unwritten = !self.is_written() && !self.is_taken;
        self.is_releasing && (self.stage.closing_call().is_some() || is_unwritten)
    }
}

impl<S: ShardedStream> ShardedSource<S> {
    pub(super) fn add_stream(&mut self, now: Instant, lease: StreamLease) {
        info!(mapping = self.telemetry.mapping(), "took the whole stream");
        self.held_stream = Some(HeldStream {
            owner: lease.owner.expect("a lease that was taken has an owner"),
            revision: lease.revision,
            log: lease.windows,
            is_dirty: false,
            is_writing: false,
            stage: WindowStage::Between,
            stage_since: now,
            has_layout: false,
            is_releasing: false,
            is_lost: false,
            is_taken: false,
        });
    }

    /// Gives up the stream if any part of it is going, since the rest makes no window.
    pub(super) fn keep_stream_whole(&mut self, now: Instant) {
        let Some(held) = &self.held_stream else { return };
        if self.membership.lease_validity(now).is_none_or(|(me, _)| me != held.owner) {
            self.lose_stream("its lease could not be renewed");
        }
        let is_going = !self.shards.index().releasing.is_empty();
        if is_going || self.is_paused || self.is_draining {
            self.release_stream();
        }
    }

    /// Drops the open window. A closing call that is running may finish.
    pub(super) fn release_stream(&mut self) {
        let Some(held) = self.held_stream.as_mut().filter(|held| !held.is_releasing) else { return };
        held.is_releasing = true;
        match held.stage.closing_call() {
            Some(token) => self.events.push_back(SourceEvent::Revoked(vec![token])),
            None => held.stage = WindowStage::Between,
        }
        self.membership.set_role(StreamRole::Releasing);
        self.release_all_leases();
    }

    fn lose_stream(&mut self, reason: &str) {
        let Some(held) = self.held_stream.as_mut().filter(|held| !held.is_lost) else { return };
        warn!(mapping = self.telemetry.mapping(), reason, "lost the stream");
        held.is_lost = true;
        self.events.extend(held.stage.closing_call().map(|token| SourceEvent::Lost(vec![token])));
        self.release_stream();
    }

    /// Writes the row if it is out of date, or else returns when the table's rate allows that.
    pub(super) fn write_stream_lease(&mut self, now: Instant) -> Option<Instant> {
        let allowed_at = self.next_write_at(now);
        let held = self.held_stream.as_mut().filter(|held| !held.is_writing)?;
        let is_release = held.is_releasing && self.shards.is_empty() && held.stage.closing_call().is_none();
        let is_due = is_release || (held.is_dirty && !held.is_taken);
        if !is_due || allowed_at > now {
            return is_due.then_some(allowed_at);
        }
        held.is_dirty = false;
        held.is_writing = true;
        held.revision += 1;
        let owner = Arc::clone(&held.owner);
        let lease = StreamLease {
            owner: (!is_release).then(|| Arc::clone(&owner)),
            revision: held.revision,
            windows: held.log.clone(),
        };
        let units = self.table.units(&lease);
        self.table.rate.lock().spend(now, units);
        let table = Arc::clone(&self.table);
        self.calls.push(Box::pin(async move {
            let condition = WriteCondition::Owned { by: &owner, below_revision: lease.revision };
            let result = table.write(&lease, condition).await;
            ShardReply::StreamWrite { lease, result }
        }));
        None
    }

    pub(super) fn stream_write_answered(
        &mut self,
        now: Instant,
        lease: &StreamLease,
        result: Result<bool, AwsError>,
    ) {
        let was_owner = self.note_write(now, result);
        let Some(held) = &mut self.held_stream else { return };
        held.is_writing = false;
        match was_owner {
            None => held.is_dirty = true,
            Some(_) if lease.owner.is_none() => {
                info!(mapping = self.telemetry.mapping(), "gave up the whole stream");
                self.held_stream = None;
                self.membership.set_role(StreamRole::Standby);
            }
            Some(true) => self.pass_closed_windows(&lease.windows),
            Some(false) => {
                held.is_taken = true;
                self.lose_stream("another worker has its lease");
            }
        }
    }

    /// A checkpoint follows only what the row is known to say. Otherwise the next holder could find a window
    /// still open, with some shards past it.
    fn pass_closed_windows(&mut self, stored: &WindowLog) {
        for shard in self.shards.values_mut() {
            let last = stored.closed.get(&*shard.id);
            if last.is_some_and(|last| shard.tracker.pass_window(last, stored.closed_until())) {
                shard.lease.mark_dirty();
            }
        }
    }
}
