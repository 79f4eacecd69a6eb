//! Which shards are read, and how much of each.
//!
//! Each shard may fill an even part of the memory budget and no more, so one that is stuck cannot
//! starve the others.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::abortable;
use tokio::time::Instant;

use super::{Reply, StreamSource};
use crate::Error;
use crate::aws::{Class, Fault};
use crate::kinesis::feed::{Feed, Page};
use crate::kinesis::reading::{Slot, cost};
use crate::kinesis::shard::{LAG_LIMIT, Phase};
use crate::observe::Count;
use crate::source::{Appetite, Delivery, Event, earliest};

/// A reply may be 10 MiB whatever was expected, so this bounds what is in transit.
const POLLS_AT_ONCE: usize = 32;
const MAX_LIMIT: usize = 10_000;
const MAX_SHARD_BYTES: usize = 32 << 20;
/// Kinesis's own account of how far behind a reader is may be out by a little.
const LOSS_MARGIN: Duration = Duration::from_secs(60);
/// An idle window stays open this much longer, for records that are stamped but not yet readable.
const LATE_RECORDS: Duration = Duration::from_secs(2);

impl StreamSource {
    fn shard_allowance(&self) -> usize {
        (self.budget.ceiling() / self.shards.len().max(1)).min(MAX_SHARD_BYTES)
    }

    /// Starts the reads that are due, longest waiting first, and returns when the next will be.
    pub(super) fn start_reads(&mut self, now: Instant, appetite: &dyn Appetite) -> Option<Instant> {
        let (allowance, is_polling) = (self.shard_allowance(), self.api.consumer_arn.is_none());
        let (mut used, mut under_way, mut due, mut next) = (0, 0, Vec::new(), None);
        // A page of a record or two would waste one of the five calls a second. An event that does not fit
        // costs more: a new subscription.
        let least_room = allowance / if is_polling { 8 } else { 2 };
        self.starved = false;
        for (&slot, shard) in &self.shards {
            used += shard.bytes + shard.reserved;
            under_way += usize::from(shard.read.is_some());
            if shard.feed.is_none()
                || !self.intake.partitions(slot).any(|partition| appetite.wants(partition))
            {
                continue;
            }
            if shard.in_hand > 0 && shard.bytes + shard.record_size.max(least_room) > allowance {
                self.starved |= self.intake.partitions(slot).any(|partition| appetite.is_filling(partition));
            } else if shard.pace.next_read() > now {
                next = earliest([next, Some(shard.pace.next_read())]);
            } else {
                due.push((shard.pace.next_read(), slot));
            }
        }
        due.sort_unstable();
        due.truncate(if is_polling { POLLS_AT_ONCE.saturating_sub(under_way) } else { usize::MAX });

        self.budget.set_used(used);
        for (_, slot) in due {
            let shard = &self.shards[&slot];
            // A subscription sends what it likes, so it only has to find that there is some room.
            let bytes = if is_polling {
                allowance.saturating_sub(shard.bytes).min(shard.pace.page_bytes())
            } else {
                0
            };
            let limit =
                self.budget.afford((bytes / shard.record_size).clamp(1, MAX_LIMIT), shard.record_size);
            if limit == 0 {
                self.starved |= under_way == 0 || !is_polling;
                self.drop_read_ahead(now, allowance);
                return next;
            }
            used += limit * shard.record_size;
            under_way += 1;
            self.budget.set_used(used);
            self.start_read(now, slot, limit);
        }
        self.budget.stop_waiting();
        next
    }

    /// A shard that got stuck when there were fewer may hold more than its part. Handing it on frees
    /// that, and whoever takes it reads only a fair part again.
    fn drop_read_ahead(&mut self, now: Instant, allowance: usize) {
        let time = self.intake.clock.at(now);
        let hogs = self
            .shards
            .iter()
            .filter(|(_, shard)| shard.in_hand > 1 && shard.bytes > 2 * allowance.max(shard.record_size));
        let stuck: Vec<Slot> =
            hogs.filter(|(_, shard)| shard.lag(time) > LAG_LIMIT).map(|(&slot, _)| slot).collect();
        stuck.into_iter().for_each(|slot| self.hand_on(slot));
    }

    fn start_read(&mut self, now: Instant, slot: Slot, limit: usize) {
        let horizon = self.intake.clock.at(now).checked_sub(self.retention + LOSS_MARGIN);
        let shard = self.shards.get_mut(&slot).expect("the shard was just found due");
        let has_lost = shard.progress.read_as_of().is_some_and(|as_of| Some(as_of) < horizon);
        let (mut feed, api) =
            (shard.feed.take().expect("a shard that is due has its feed"), Arc::clone(&self.api));
        let (id, from) = (Arc::clone(&shard.id), shard.start(&self.origin));
        let (read, handle) = abortable(async move {
            let result = feed.read(&api, &id, from, limit).await;
            Reply::Read(slot, feed, result)
        });
        (shard.read, shard.reserved) = (Some(handle), limit * shard.record_size);
        self.calls.push(read.map(|reply| reply.unwrap_or(Reply::Aborted)).boxed());
        if !std::mem::replace(&mut shard.loss_is_reported, has_lost) && has_lost {
            self.journal.data_lost(&shard.id);
        }
    }

    pub(super) fn read_answered(
        &mut self,
        now: Instant,
        slot: Slot,
        feed: Feed,
        result: Result<Page, Fault>,
    ) {
        let (allowance, is_polling) = (self.shard_allowance(), self.api.consumer_arn.is_none());
        let unused =
            self.budget.ceiling().saturating_sub(self.shards.values().map(|shard| shard.bytes).sum());
        let Some(shard) = self.shards.get_mut(&slot).filter(|shard| shard.phase == Phase::Reading) else {
            return;
        };
        let reserved = std::mem::take(&mut shard.reserved);
        (shard.read, shard.feed) = (None, Some(feed));
        let page = match result {
            Ok(page) => page,
            Err(fault) => return self.read_failed(now, slot, &fault),
        };
        self.read_pacer.succeeded();
        shard.failed_reads = 0;

        let (count, bytes) = (page.records.len(), page.records.iter().map(|raw| raw.data.len()).sum());
        let wire_cost: usize = page.records.iter().map(|raw| cost(&raw.data)).sum();
        // Records far larger than the last ones are not all kept. The rest are read again later.
        let room = if is_polling {
            (2 * reserved).min(allowance.saturating_sub(shard.bytes)).max(reserved + reserved / 8)
        } else {
            allowance.saturating_sub(shard.bytes).min(unused)
        };
        let held_before = shard.bytes;
        let (mut deliveries, is_whole) = self.intake.admit(now, slot, shard, page.records, room);
        if let Some(size) = wire_cost.max(shard.bytes - held_before).checked_div(count) {
            (shard.record_size, self.record_size, shard.restarts_at_oldest) = (size, size, false);
        }
        if is_polling {
            shard.pace.read(now, bytes, page.behind.is_zero() && is_whole && wire_cost < reserved);
        }
        if !is_whole {
            shard.feed = shard.feed.take().map(Feed::rewound);
        } else if page.is_last {
            deliveries.extend(self.intake.close_window(slot, shard, None));
            shard.stop_reading(Phase::Ended);
        } else if count == 0 {
            let time = self.intake.clock.at(now).checked_sub(page.behind).unwrap_or(std::time::UNIX_EPOCH);
            shard.progress.read_up_to(time);
            deliveries.extend(self.intake.close_window(
                slot,
                shard,
                Some(time.checked_sub(LATE_RECORDS).unwrap_or(time)),
            ));
        }
        self.offer(slot, deliveries);
    }

    pub(super) fn offer(&mut self, slot: Slot, deliveries: Vec<Delivery>) {
        if !deliveries.is_empty() {
            self.in_hand.extend(
                deliveries.iter().map(|delivery| (delivery.token, (slot, Arc::clone(&delivery.message)))),
            );
            self.events.push_back(Event::Offer(deliveries));
        }
    }

    fn read_failed(&mut self, now: Instant, slot: Slot, fault: &Fault) {
        let shard = self.shards.get_mut(&slot).expect("the shard was just read");
        shard.failed_reads += 1;
        shard.pace.wait_until(now + self.read_pacer.entry_delay(shard.failed_reads));
        let has_own_checkpoint =
            shard.progress.read_as_of().is_some() && shard.progress.last_read().is_some();
        match fault.class {
            Class::Throttled | Class::Busy => {
                self.journal.count(Count::Throttles, 1);
                shard.note_throttle();
                shard.pace.throttled(now, &mut self.rng);
            }
            // The iterator expired, and the next read makes a new one.
            Class::Lost => {}
            // Only a listing tells an expired shard from a deleted stream.
            Class::Missing if shard.failed_reads < 8 => self.seat.doubt_listing(),
            // The record to resume from has expired. What was handled is still skipped.
            Class::BadRequest if has_own_checkpoint && !shard.restarts_at_oldest => {
                shard.restarts_at_oldest = true
            }
            _ if self.read_pacer.is_hopeless(now, fault) => {
                self.events.push_back(Event::Fatal(Error::Aws(self.read_pacer.explain(fault))));
            }
            _ => self.read_pacer.failed(now, fault),
        }
    }
}
