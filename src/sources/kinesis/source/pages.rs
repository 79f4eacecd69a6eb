//! What becomes of a page: its records go into the shard's buffer, and from there to dispatch.

use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use tokio::time::Instant;

use super::StreamSource;
use crate::source::{Delivery, SourceEvent};
use crate::sources::kinesis::aggregate;
use crate::sources::kinesis::buffer::cost;
use crate::sources::kinesis::feed::{Feed, Page};
use crate::sources::kinesis::reading::Slot;
use crate::sources::kinesis::shard::{Phase, Shard};

/// An idle window stays open this much longer, for records that are stamped but not yet readable.
const LATE_RECORDS: Duration = Duration::from_secs(2);

impl StreamSource {
    fn memory(&self) -> usize {
        self.shards.values().map(Shard::memory).sum()
    }

    pub(super) fn take_page(&mut self, now: Instant, slot: Slot, page: Page, reserved: usize) {
        let (allowance, is_polling) = (self.shard_allowance(), self.api.consumer_arn.is_none());
        let unused = self.budget.ceiling().saturating_sub(self.memory());
        let shard = self.shards.get_mut(&slot).expect("the shard was just read");
        self.read_pacer.succeeded();
        shard.failed_reads = 0;
        shard.doubt_runs(self.retention, self.intake.clock.at(now));

        let Page { records, behind, is_last, asked_at } = page;
        let (count, bytes) = (records.len(), records.iter().map(|raw| raw.data.len()).sum());
        let page_cost: usize = records.iter().map(|raw| cost(&raw.data)).sum();
        if let Some(size) = page_cost.checked_div(count) {
            (shard.record_size, self.record_size) = (Some(size), size);
            shard.has_aggregates = records.iter().any(|raw| aggregate::has_magic(&raw.data));
        }
        // Records far larger than the last ones are not all kept. The rest are read again later.
        let own_room = allowance.saturating_sub(shard.bytes);
        let room = if is_polling {
            (2 * reserved).min(own_room).max(reserved + reserved / 8)
        } else {
            own_room.min(unused)
        };
        let is_whole = shard.buffer.fill(records, shard.progress.last_read(), room);
        shard.is_caught_up = is_whole && behind.is_zero();
        shard.restarts_at_oldest &= shard.buffer.is_empty() && !shard.is_caught_up;
        if is_polling {
            shard.pace.read(now, bytes, shard.is_caught_up && page_cost < reserved);
        }
        if !is_whole {
            shard.feed = shard.feed.take().map(Feed::rewound);
        } else if is_last {
            shard.reach_end();
        } else if count == 0 {
            self.take_empty_page(now, slot, behind, asked_at);
        }
    }

    fn take_empty_page(&mut self, now: Instant, slot: Slot, behind: Duration, asked_at: Instant) {
        let (clock, is_polling) = (self.intake.clock, self.api.consumer_arn.is_none());
        let shard = self.shards.get_mut(&slot).expect("the shard was just read");
        if behind.is_zero() {
            shard.progress.caught_up(clock.at_least(asked_at));
            if shard.progress.all_finished() && shard.window.is_none() && shard.isolation.note_progress() {
                shard.note_news();
            }
        } else if self.retention.may_have_expired(behind) {
            // An expired sequence number gives no error, only pages like this one.
            shard.restart_at_oldest();
        }
        let time =
            clock.at(if is_polling { asked_at } else { now }).checked_sub(behind).unwrap_or(UNIX_EPOCH);
        shard.progress.read_up_to(time);
        let closing =
            self.intake.close_window(slot, shard, Some(time.checked_sub(LATE_RECORDS).unwrap_or(time)));
        self.offer(slot, closing.into_iter().collect());
    }

    /// Makes deliveries of the buffered records that there is room for, and ends the shards that have no more.
    pub(super) fn empty_buffers(&mut self, now: Instant) {
        let has_work = |shard: &Shard| {
            let has_more = shard.is_at_end || !shard.buffer.is_empty();
            has_more && shard.phase == Phase::Reading && shard.suspended_until.is_none()
        };
        let slots: Vec<Slot> =
            self.shards.iter().filter(|(_, shard)| has_work(shard)).map(|(&slot, _)| slot).collect();
        if slots.is_empty() {
            return;
        }
        let (allowance, mut used) = (self.shard_allowance(), self.memory());
        for slot in slots {
            let shard = self.shards.get_mut(&slot).expect("the shard was just found");
            let before = shard.memory();
            let wanted = if shard.has_aggregates { allowance.saturating_sub(before) } else { 0 };
            self.budget.set_used(used);
            let room = if wanted > 0 { self.budget.afford(wanted, 1) } else { 0 };
            let mut deliveries = self.intake.admit(now, slot, shard, allowance / 4, before + room);
            if shard.is_at_end && shard.buffer.is_empty() {
                deliveries.extend(self.intake.close_window(slot, shard, None));
                shard.phase = Phase::Ended;
            }
            used = used + shard.memory() - before;
            self.offer(slot, deliveries);
        }
    }

    fn offer(&mut self, slot: Slot, deliveries: Vec<Delivery>) {
        let shard = self.shards.get_mut(&slot).expect("a shard outlasts its records");
        self.in_hand.extend(
            deliveries.iter().map(|delivery| (delivery.token, (slot, Arc::clone(&delivery.message)))),
        );
        if shard.isolation.is_engaged() {
            for delivery in deliveries {
                let position = shard.progress.position_of(delivery.token).expect("a delivery is unfinished");
                shard.isolation.push(position.clone(), delivery);
            }
        } else if !deliveries.is_empty() {
            self.events.push_back(SourceEvent::Records(deliveries));
        }
    }
}
