//! A shard's life in this worker: taken, checkpointed, and then finished, handed on or lost.

use std::sync::Arc;

use tokio::time::Instant;
use tracing::{info, warn};

use super::{Reply, StreamSource};
use crate::Error;
use crate::aws::Fault;
use crate::kinesis::leases::{Condition, Order};
use crate::kinesis::reading::Slot;
use crate::kinesis::shard::{Phase, Shard};
use crate::source::{Event, Token, earliest};

impl StreamSource {
    pub(super) fn obey(&mut self, now: Instant, order: Order) {
        match order {
            Order::Open(lease) => {
                info!(mapping = self.journal.mapping(), shard = &*lease.shard, "took a shard");
                self.slots_issued += 1;
                let slot = Slot(self.slots_issued);
                self.shards.insert(slot, Shard::new(now, lease, self.record_size));
                if self.is_draining {
                    self.hand_on(slot);
                }
            }
            Order::Keep(quota) => {
                let staying = self.shards.iter().filter(|(_, shard)| shard.phase != Phase::Leaving);
                let excess = staying.clone().count().saturating_sub(quota);
                // One that has ended is about to go anyway. Of the others, the quietest move soonest.
                let mut movable: Vec<_> = staying
                    .filter(|(_, shard)| shard.phase == Phase::Reading)
                    .map(|(&slot, shard)| (shard.in_hand, slot))
                    .collect();
                movable.sort_unstable();
                movable.into_iter().take(excess).for_each(|(_, slot)| self.hand_on(slot));
            }
            Order::Expired(id) => match self.shards.iter_mut().find(|(_, shard)| shard.id == id) {
                Some((_, shard)) if shard.phase != Phase::Reading => {}
                Some((&slot, shard)) => {
                    self.journal.data_lost(&id);
                    shard.stop_reading(Phase::Ended);
                    let closing = self.intake.close_window(slot, shard, None);
                    self.offer(slot, closing.into_iter().collect());
                }
                None => self.journal.data_lost(&id),
            },
            Order::Retention(retention) => self.retention = retention,
            Order::BeatsFail(fail) => self.beats_fail = fail,
            Order::LooksFail(fail) => self.looks_fail = fail,
            Order::Fatal(error) => self.events.push_back(Event::Fatal(error)),
        }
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
            shard.stop_reading(Phase::Leaving);
            self.events.push_back(Event::Recall(self.tokens_of(slot)));
        }
    }

    /// Another worker may have the shard. Its last checkpoint is still written, in case none has.
    fn revoke(&mut self, slot: Slot, reason: &str) {
        let Some(shard) = self.shards.get_mut(&slot).filter(|shard| !shard.is_revoked) else { return };
        warn!(mapping = self.journal.mapping(), shard = &*shard.id, reason, "lost a shard");
        shard.is_revoked = true;
        shard.stop_reading(Phase::Leaving);
        self.events.push_back(Event::Revoke(self.tokens_of(slot)));
    }

    pub(super) fn revoke_lapsed(&mut self, now: Instant) {
        let me = self.seat.tenure(now).map(|(me, _)| me);
        let lapsed =
            self.shards.iter().filter(|(_, shard)| !shard.is_revoked && me.as_ref() != Some(&shard.owner));
        for slot in lapsed.map(|(&slot, _)| slot).collect::<Vec<_>>() {
            self.revoke(slot, "its lease could not be renewed");
        }
    }

    /// Writes the checkpoints that are due, and returns when the next will be.
    pub(super) fn write_leases(&mut self, now: Instant) -> Option<Instant> {
        let mut next = None;
        for (&slot, shard) in &mut self.shards {
            let Some(due_at) = shard
                .write_due_at(now)
                .map(|due_at| self.write_pacer.paused_until().map_or(due_at, |until| until.max(due_at)))
            else {
                continue;
            };
            if due_at > now {
                next = earliest([next, Some(due_at)]);
                continue;
            }
            let (lease, owner, table) =
                (shard.begin_write(now), Arc::clone(&shard.owner), Arc::clone(&self.table));
            self.calls.push(Box::pin(async move {
                let result = table
                    .write(&lease, Condition::Owned { by: &owner, below_revision: lease.revision })
                    .await;
                Reply::Write(slot, lease.owner.is_none(), result)
            }));
        }
        next
    }

    pub(super) fn write_answered(
        &mut self,
        now: Instant,
        slot: Slot,
        gave_up: bool,
        result: Result<bool, Fault>,
    ) {
        let Some(shard) = self.shards.get_mut(&slot) else { return };
        shard.end_write(result.is_ok());
        let was_owner = match result {
            Ok(was_owner) => was_owner,
            Err(fault) => {
                if self.write_pacer.is_hopeless(now, &fault) {
                    self.events.push_back(Event::Fatal(Error::Aws(self.write_pacer.explain(&fault))));
                }
                return self.write_pacer.failed(now, &fault);
            }
        };
        self.write_pacer.succeeded();
        if gave_up {
            let what = if shard.phase == Phase::Ended { "finished a shard" } else { "gave up a shard" };
            info!(mapping = self.journal.mapping(), shard = &*shard.id, "{what}");
            self.seat.gave_up(&shard.id);
            self.shards.remove(&slot);
        } else if !was_owner {
            self.revoke(slot, "another worker has its lease");
        }
    }
}
