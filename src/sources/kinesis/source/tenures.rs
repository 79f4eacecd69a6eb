//! A shard's life in this worker: taken, checkpointed, and then finished, handed on or lost.

use std::sync::Arc;

use tokio::time::Instant;
use tracing::{info, warn};

use super::{Reply, StreamSource};
use crate::aws::AwsError;
use crate::record::Error;
use crate::source::{SourceEvent, Token, earliest};
use crate::sources::kinesis::isolation::Isolation;
use crate::sources::kinesis::leases::{Condition, Lease, Order};
use crate::sources::kinesis::reading::Slot;
use crate::sources::kinesis::retention::Retention;
use crate::sources::kinesis::shard::{CHECKPOINT_GAP, Phase, Shard};

/// The most write units of a routine checkpoint.
const ROUTINE_UNITS: usize = 16;
/// What a lease takes beside its lagging keys and its runs.
const ROW_BYTES: usize = 600;

impl StreamSource {
    pub(super) fn obey(&mut self, now: Instant, order: Order) {
        match order {
            Order::Open(lease) => self.open(now, *lease),
            Order::Origin(origin) => self.origin = origin,
            Order::Keep(quota) => self.quota = Some(quota),
            Order::Expired(id) => match self.shards.values_mut().find(|shard| shard.id == id) {
                Some(shard) if shard.phase != Phase::Reading || shard.is_at_end => {}
                Some(shard) => {
                    self.telemetry.data_lost(&id);
                    shard.reach_end();
                }
                None => self.telemetry.data_lost(&id),
            },
            Order::Retention(retention) => {
                self.retention = Retention(retention);
                self.telemetry.metrics().set_retention(retention);
            }
            Order::BeatsFail(fail) => self.beats_fail = fail,
            Order::LooksFail(fail) => self.looks_fail = fail,
            Order::Fatal(error) => self.events.push_back(SourceEvent::Fatal(error)),
        }
    }

    fn open(&mut self, now: Instant, mut lease: Lease) {
        let (mapping, shard) = (self.telemetry.mapping(), &*lease.shard);
        info!(mapping, shard, "took a shard");
        let (units, has_windows) = (self.table.units(&lease), self.intake.tumbling_window.is_some());
        let crashes = std::mem::take(&mut lease.crashes);
        let isolation =
            Isolation::new(crashes, self.deaths_to_reject, self.intake.clock.at(now), has_windows);
        if isolation.is_searching() {
            warn!(
                mapping,
                shard,
                "this shard's last owners died; running a few records at a time, in case one kills the process"
            );
        }
        self.slots_issued += 1;
        let slot = Slot(self.slots_issued);
        self.shards.insert(slot, Shard::new(now, lease, units, isolation, has_windows));
        if self.is_draining || self.is_paused {
            self.hand_on(slot);
        }
    }

    pub(super) fn hand_all_on(&mut self) {
        self.shards.keys().copied().collect::<Vec<_>>().into_iter().for_each(|slot| self.hand_on(slot));
    }

    fn tokens_of(&self, slot: Slot) -> Vec<Token> {
        self.shards[&slot].progress.unfinished().collect()
    }

    /// Stops reading, and gives the lease up once the running calls have returned.
    pub(super) fn hand_on(&mut self, slot: Slot) {
        let Some(shard) = self.shards.get_mut(&slot).filter(|shard| shard.phase != Phase::Leaving) else {
            return;
        };
        // One that has ended and is all handled only needs marking as finished.
        if shard.phase == Phase::Reading || !shard.progress.all_finished() {
            self.begin_leaving(slot, SourceEvent::Revoked(self.tokens_of(slot)));
        } else {
            self.resume(slot);
        }
    }

    /// `news` takes the shard's records out of dispatch.
    fn begin_leaving(&mut self, slot: Slot, news: SourceEvent) {
        let Some(shard) = self.shards.get_mut(&slot) else { return };
        shard.begin_leaving();
        let never_offered = shard.isolation.withdraw();
        self.events.push_back(news);
        self.resume(slot);
        never_offered.into_iter().for_each(|token| self.let_go(token, false));
    }

    /// Another worker may have the shard. Its last checkpoint is still written, in case none has.
    fn revoke(&mut self, slot: Slot, reason: &str) {
        let Some(shard) = self.shards.get_mut(&slot).filter(|shard| !shard.is_revoked) else { return };
        warn!(mapping = self.telemetry.mapping(), shard = &*shard.id, reason, "lost a shard");
        shard.is_revoked = true;
        self.begin_leaving(slot, SourceEvent::Lost(self.tokens_of(slot)));
    }

    pub(super) fn revoke_lapsed(&mut self, now: Instant) {
        let me = self.seat.tenure(now).map(|(me, _)| me);
        let lapsed =
            self.shards.iter().filter(|(_, shard)| !shard.is_revoked && me.as_ref() != Some(&shard.owner));
        for slot in lapsed.map(|(&slot, _)| slot).collect::<Vec<_>>() {
            self.revoke(slot, "its lease could not be renewed");
        }
    }

    /// Writes the checkpoints that are due, as fast as the table's rate allows, and returns when the next will be.
    pub(super) fn write_leases(&mut self, now: Instant) -> Option<Instant> {
        let allowed_at = Some(self.table.rate.lock().next_write(now)).max(self.write_pacer.paused_until())?;
        let (mut due, mut next) = (Vec::new(), None);
        for (&slot, shard) in &self.shards {
            match shard.write_due_at() {
                Some(due_at) if due_at.max(allowed_at) <= now => {
                    due.push((!shard.write_is_urgent(), due_at, slot))
                }
                due_at => next = earliest([next, due_at.map(|due_at| due_at.max(allowed_at))]),
            }
        }
        due.sort_unstable();
        for (_, _, slot) in due {
            let allowed_at = self.table.rate.lock().next_write(now);
            if allowed_at > now {
                return earliest([next, Some(allowed_at)]);
            }
            self.write_lease(now, slot);
        }
        next
    }

    fn write_lease(&mut self, now: Instant, slot: Slot) {
        // With many shards, checkpoints get smaller before they get rarer.
        let units_a_round = self.table.rate.lock().units_a_second() * CHECKPOINT_GAP.as_secs_f64();
        let routine_units = (units_a_round as usize / self.shards.len()).clamp(1, ROUTINE_UNITS);
        let shard = self.shards.get_mut(&slot).expect("the shard was just found due");
        let lease = shard.begin_write(now, routine_units * 1024 - ROW_BYTES);
        let units = self.table.units(&lease);
        self.table.rate.lock().spend(now, units.max(std::mem::replace(&mut shard.stored_units, units)));

        let (owner, table) = (Arc::clone(&shard.owner), Arc::clone(&self.table));
        self.calls.push(Box::pin(async move {
            let condition = Condition::Owned { by: &owner, below_revision: lease.revision };
            Reply::Write(slot, lease.owner.is_none(), table.write(&lease, condition).await)
        }));
    }

    pub(super) fn write_answered(
        &mut self,
        now: Instant,
        slot: Slot,
        gave_up: bool,
        result: Result<bool, AwsError>,
    ) {
        let Some(shard) = self.shards.get_mut(&slot) else { return };
        shard.end_write(result.as_ref().ok().copied());
        let was_owner = match result {
            Ok(was_owner) => was_owner,
            Err(fault) => {
                if self.write_pacer.is_fatal(now, &fault) {
                    self.events.push_back(SourceEvent::Fatal(Error::Aws(self.write_pacer.explain(&fault))));
                }
                return self.write_pacer.failed(now, &fault);
            }
        };
        self.write_pacer.succeeded();
        if gave_up {
            let what = if shard.phase == Phase::Ended { "finished a shard" } else { "gave up a shard" };
            info!(mapping = self.telemetry.mapping(), shard = &*shard.id, "{what}");
            self.seat.gave_up(&shard.id);
            self.shards.remove(&slot);
        } else if !was_owner {
            self.revoke(slot, "another worker has its lease");
        }
    }
}
