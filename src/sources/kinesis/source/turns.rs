//! Gives the shards that search for a fatal record their turns, one at a time in the whole worker.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::Instant;

use super::{Reply, StreamSource};
use crate::source::{Demand, SourceEvent};
use crate::sources::kinesis::isolation::View;
use crate::sources::kinesis::reading::Slot;
use crate::sources::kinesis::shard::{Phase, Shard};

/// The steps have several time limits, none of which needs to be exact.
const LOOK_AGAIN: Duration = Duration::from_millis(250);

pub(super) enum Turn {
    Elsewhere,
    Requested,
    Granted(OwnedSemaphorePermit),
    Taken(Slot, OwnedSemaphorePermit),
}

impl StreamSource {
    /// Returns when to come back.
    pub(super) fn isolate(&mut self, now: Instant, demand: &dyn Demand) -> Option<Instant> {
        let is_engaged = |shard: &Shard| shard.isolation.is_engaged() && shard.phase != Phase::Leaving;
        if matches!(self.turn, Turn::Elsewhere) && !self.shards.values().any(is_engaged) {
            return None;
        }
        let ages = self.intake.call_ages(now, demand);
        let has_free_slot = ages.values().map(Vec::len).sum::<usize>() < demand.concurrency();
        let mut wanting = Vec::new();
        for (&slot, shard) in self.shards.iter_mut().filter(|(_, shard)| is_engaged(shard)) {
            if shard.suspended_until.is_some() {
                continue;
            }
            let view = View {
                last_read: shard.progress.last_read(),
                is_caught_up: shard.buffer.is_empty() && (shard.is_caught_up || shard.is_at_end),
                in_hand: shard.in_hand,
                has_calls: ages.contains_key(&slot),
                suspect_runs: shard.isolation.suspect().is_some_and(|token| demand.is_running(token)),
                has_free_slot,
                is_written: shard.is_written(),
            };
            let next = shard.isolation.advance(now, &view);
            if shard.isolation.wants_turn(now, &view) {
                wanting.push((!shard.isolation.has_accused(), shard.last_turn, slot));
            }
            if next.must_write {
                shard.write_at_once();
            }
            if !next.offer.is_empty() {
                self.events.push_back(SourceEvent::Records(next.offer));
            }
        }
        self.pass_turn(now, wanting.into_iter().min().map(|(.., slot)| slot));
        Some(now + LOOK_AGAIN)
    }

    fn pass_turn(&mut self, now: Instant, next: Option<Slot>) {
        // A shard that leaves in the middle of a step keeps the turn until its last write.
        let has_turn = |slot| self.shards.get(&slot).is_some_and(|shard| shard.isolation.has_turn());
        self.turn = match (std::mem::replace(&mut self.turn, Turn::Elsewhere), next) {
            (Turn::Taken(slot, permit), _) if has_turn(slot) => Turn::Taken(slot, permit),
            (Turn::Requested, _) => Turn::Requested,
            (_, None) => Turn::Elsewhere,
            (Turn::Granted(permit), Some(slot)) => {
                let shard = self.shards.get_mut(&slot).expect("the shard has just asked");
                shard.isolation.take_turn();
                shard.last_turn = Some(now);
                shard.write_at_once();
                Turn::Taken(slot, permit)
            }
            (Turn::Elsewhere | Turn::Taken(..), Some(_)) => {
                let permit = Arc::clone(&self.shared.turn).acquire_owned();
                self.calls
                    .push(permit.map(|permit| Reply::Turn(permit.expect("it is never closed"))).boxed());
                Turn::Requested
            }
        };
    }
}
