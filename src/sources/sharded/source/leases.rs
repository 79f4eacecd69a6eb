//! A shard's life in this worker: taken, checkpointed, and then finished, released or lost.

use std::sync::Arc;

use tokio::time::Instant;
use tracing::{info, warn};

use super::held_stream::HeldStream;
use super::{ShardReply, ShardedSource};
use crate::aws::AwsError;
use crate::source::{SourceEvent, Token};
use crate::sources::sharded::decoder::LeaseEpoch;
use crate::sources::sharded::isolation::Isolation;
use crate::sources::sharded::leases::{Lease, LeaseEvent, WriteCondition};
use crate::sources::sharded::retention::Retention;
use crate::sources::sharded::shard::{CHECKPOINT_GAP, LeasedShard, ShardPhase};
use crate::sources::sharded::stream::ShardedStream;

/// The most write units of a routine checkpoint.
const ROUTINE_UNITS: usize = 16;
/// What a lease takes beside its lagging keys and its runs.
const ROW_BYTES: usize = 600;

impl<S: ShardedStream> ShardedSource<S> {
    pub(super) fn on_lease_event(&mut self, now: Instant, event: LeaseEvent) {
        match event {
            LeaseEvent::StreamAcquired(lease) => self.add_stream(now, lease),
            LeaseEvent::Layout(layout) => self.set_layout(layout),
            LeaseEvent::StreamContested => self.release_stream(),
            LeaseEvent::Acquired(lease) => self.add_shard(now, *lease),
            LeaseEvent::InitialPosition(initial_position) => self.initial_position = initial_position,
            LeaseEvent::Quota(quota) => self.quota = Some(quota),
            LeaseEvent::ShardExpired(id) => match self.shards.filter_mut(|shard| shard.id == id).next() {
                Some(shard) if shard.phase != ShardPhase::Reading || shard.reading.is_at_end => {}
                Some(shard) => {
                    self.telemetry.data_lost(&id);
                    shard.reading.reach_end();
                }
                None => self.telemetry.data_lost(&id),
            },
            LeaseEvent::Descendants(id, descendants) => {
                if let Some(shard) = self.shards.filter_mut(|shard| shard.id == id).next() {
                    shard.lease.set_descendants(descendants);
                }
            }
            LeaseEvent::StartExpired(id) => self.telemetry.data_lost(&id),
            LeaseEvent::UnreadSince(time) => self.unread_since = time.filter(|_| self.is_paused),
            LeaseEvent::Retention(retention) => {
                self.retention = Retention(retention);
                self.telemetry.metrics().set_retention(retention);
            }
            LeaseEvent::HeartbeatFailing(is_failing) => self.is_heartbeat_failing = is_failing,
            LeaseEvent::ScanFailing(is_failing) => self.is_scan_failing = is_failing,
            LeaseEvent::Fatal(error) => self.events.push_back(SourceEvent::Fatal(error)),
        }
    }

    fn add_shard(&mut self, now: Instant, mut lease: Lease) {
        let has_moved = self.held_stream.as_ref().is_some_and(|held| held.log().apply_to(&mut lease));
        let mapping = self.telemetry.mapping();
        let shard = &*lease.shard;
        info!(mapping, shard, "took a shard");
        let units = self.table.units(&lease);
        let has_windows = self.decoder.tumbling_window.is_some();
        let crashes = std::mem::take(&mut lease.crashes);
        let isolation =
            Isolation::new(crashes, self.deaths_to_reject, self.decoder.clock.at(now), has_windows);
        if isolation.is_searching() {
            warn!(
                mapping,
                shard,
                "this shard's last owners died; running a few records at a time, in case one kills the process"
            );
        }
        self.epochs_issued += 1;
        let epoch = LeaseEpoch(self.epochs_issued);
        let mut shard = LeasedShard::new(now, lease, units, isolation, has_windows, self.poll_interval);
        if self.windows_span_stream() {
            shard.progress.waits_for_parent = true;
            shard.isolation.enlarge_groups();
        }
        if has_moved {
            shard.lease.mark_dirty();
        }
        self.checked_owner.take_if(|owner| *owner != shard.lease.owner);
        self.shards.insert(epoch, shard);
        let lacks_stream =
            self.windows_span_stream() && self.held_stream.as_ref().is_none_or(|held| held.is_releasing);
        if self.is_draining || self.is_paused || lacks_stream {
            self.release_lease(epoch);
        }
    }

    pub(super) fn release_all_leases(&mut self) {
        let epochs: Vec<LeaseEpoch> = self.shards.iter().map(|(epoch, _)| epoch).collect();
        for epoch in epochs {
            self.release_lease(epoch);
        }
    }

    fn tokens_of(&self, epoch: LeaseEpoch) -> Vec<Token> {
        self.shards.at(epoch).tracker.unfinished().collect()
    }

    /// Stops reading, and releases the lease once the running calls have returned.
    pub(super) fn release_lease(&mut self, epoch: LeaseEpoch) {
        let Some(shard) = self.shards.get_mut(epoch).filter(|shard| shard.phase != ShardPhase::Releasing)
        else {
            return;
        };
        // One that has ended and is all handled only needs marking as finished.
        if shard.phase == ShardPhase::Reading || !shard.tracker.all_finished() {
            self.begin_release(epoch, SourceEvent::Revoked(self.tokens_of(epoch)));
        } else {
            self.resume(epoch);
        }
    }

    /// `event` takes the shard's records out of dispatch.
    fn begin_release(&mut self, epoch: LeaseEpoch, event: SourceEvent) {
        let Some(shard) = self.shards.get_mut(epoch) else { return };
        shard.begin_release();
        let never_offered = shard.isolation.withdraw();
        self.events.push_back(event);
        self.resume(epoch);
        for token in never_offered {
            self.settle_record(token, false);
        }
    }

    /// Another worker may have the shard. Its last checkpoint is still written, in case none has.
    fn mark_lost(&mut self, epoch: LeaseEpoch, reason: &str) {
        let Some(shard) = self.shards.get_mut(epoch).filter(|shard| !shard.lease.is_lost) else { return };
        warn!(mapping = self.telemetry.mapping(), shard = &*shard.id, reason, "lost a shard");
        shard.lease.is_lost = true;
        self.begin_release(epoch, SourceEvent::Lost(self.tokens_of(epoch)));
    }

    pub(super) fn mark_lapsed_leases_lost(&mut self, now: Instant) {
        let me = self.membership.lease_validity(now).map(|(me, _)| me);
        if me.is_some() && me == self.checked_owner {
            return;
        }
        let lapsed = self
            .shards
            .iter()
            .filter(|(_, shard)| !shard.lease.is_lost && me.as_ref() != Some(&shard.lease.owner));
        for epoch in lapsed.map(|(epoch, _)| epoch).collect::<Vec<_>>() {
            self.mark_lost(epoch, "its lease could not be renewed");
        }
        self.checked_owner = me;
    }

    /// When the table's rate and its backoff allow another write.
    pub(super) fn next_write_at(&self, now: Instant) -> Instant {
        let rate_allows_at = self.table.rate.lock().next_write(now);
        rate_allows_at.max(self.write_backoff.paused_until().unwrap_or(now))
    }

    /// Writes the checkpoints that are due, as fast as the table's rate allows, and returns when the next will be.
    pub(super) fn write_leases(&mut self, now: Instant) -> Option<Instant> {
        if self.held_stream.as_ref().is_some_and(HeldStream::delays_release) {
            return None;
        }
        loop {
            let &(due, epoch) = self.shards.index().writes.first()?;
            let write_at = due.at.max(self.next_write_at(now));
            if write_at > now {
                return Some(write_at);
            }
            self.write_lease(now, epoch);
        }
    }

    fn write_lease(&mut self, now: Instant, epoch: LeaseEpoch) {
        // With many shards, checkpoints get smaller before they get rarer.
        let units_a_round = self.table.rate.lock().units_a_second() * CHECKPOINT_GAP.as_secs_f64();
        let routine_units = (units_a_round as usize / self.shards.len()).clamp(1, ROUTINE_UNITS);
        let shard = self.shards.get_mut(epoch).expect("the shard was just found due");
        let lease = shard.begin_write(now, routine_units * 1024 - ROW_BYTES);
        let units = self.table.units(&lease);
        self.table.rate.lock().spend(now, units.max(shard.lease.stored_units));
        shard.lease.stored_units = units;

        let owner = Arc::clone(&shard.lease.owner);
        let table = Arc::clone(&self.table);
        self.calls.push(Box::pin(async move {
            let condition = WriteCondition::Owned { by: &owner, below_revision: lease.revision };
            let result = table.write(&lease, condition).await;
            ShardReply::Write { epoch, is_release: lease.owner.is_none(), result }
        }));
    }

    /// Tells the backoff how a write went. `None` if it failed, or else whether this worker still had the lease.
    pub(super) fn note_write(&mut self, now: Instant, result: Result<bool, AwsError>) -> Option<bool> {
        match &result {
            Ok(_) => self.write_backoff.succeeded(),
            Err(error) => {
                if self.write_backoff.is_fatal(now, error) {
                    self.events.push_back(SourceEvent::Fatal(self.write_backoff.to_error(error)));
                }
                self.write_backoff.failed(now, error);
            }
        }
        result.ok()
    }

    pub(super) fn write_answered(
        &mut self,
        now: Instant,
        epoch: LeaseEpoch,
        is_release: bool,
        result: Result<bool, AwsError>,
    ) {
        let was_owner = self.note_write(now, result);
        let Some(shard) = self.shards.get_mut(epoch) else { return };
        shard.lease.end_write(was_owner);
        let Some(was_owner) = was_owner else { return };
        if is_release {
            let what = if shard.phase == ShardPhase::Ended { "finished a shard" } else { "gave up a shard" };
            info!(mapping = self.telemetry.mapping(), shard = &*shard.id, "{what}");
            self.membership.lease_released(&shard.id);
            self.shards.remove(epoch);
        } else if !was_owner {
            self.mark_lost(epoch, "another worker has its lease");
        }
    }
}
