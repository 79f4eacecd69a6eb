//! What becomes of a page: its records go into the shard's buffer, and from there to dispatch.

use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use tokio::time::Instant;

use super::ShardedSource;
use crate::source::{Delivery, SourceEvent};
use crate::sources::sharded::buffer::cost;
use crate::sources::sharded::decoder::LeaseEpoch;
use crate::sources::sharded::shard::ShardPhase;
use crate::sources::sharded::stream::{Aggregate, RecordPage, ShardedStream};
use crate::sources::sharded::windows::LATE_RECORDS;

impl<S: ShardedStream> ShardedSource<S> {
    pub(super) fn take_page(&mut self, now: Instant, epoch: LeaseEpoch, page: RecordPage, reserved: usize) {
        let allowance = self.shards.allowance();
        let is_polling = self.stream.is_polled();
        let unused = self.budget.ceiling().saturating_sub(self.shards.index().memory);
        let shard = self.shards.get_mut(epoch).expect("the shard was just read");
        self.read_backoff.succeeded();
        shard.reading.failures = 0;
        shard.drop_runs_near_expiry(self.retention, self.decoder.clock.at(now));

        let RecordPage { records, behind, is_last, asked_at } = page;
        let count = records.len();
        let bytes = records.iter().map(|raw| raw.data.len()).sum();
        let page_cost: usize = records.iter().map(|raw| cost(&raw.data)).sum();
        if let Some(size) = page_cost.checked_div(count) {
            shard.reading.record_size = Some(size);
            self.record_size = size;
            shard.reading.has_aggregates = records.iter().any(|raw| S::Aggregate::may_be(&raw.data));
        }
        // Records far larger than the last ones are not all kept. The rest are read again later.
        let own_room = allowance.saturating_sub(shard.in_flight.bytes);
        let room = if is_polling {
            (2 * reserved).min(own_room).max(reserved + reserved / 8)
        } else {
            own_room.min(unused)
        };
        let is_whole = shard.buffer.fill(records, shard.tracker.last_read(), room);
        if count > 0 || is_last {
            shard.progress.read_records();
        }
        shard.reading.is_caught_up = is_whole && behind.is_zero();
        shard.reading.restarts_at_oldest &= shard.buffer.is_empty() && !shard.reading.is_caught_up;
        if is_polling {
            shard.reading.throttle.read(now, bytes, shard.reading.is_caught_up && page_cost < reserved);
        }
        if !is_whole {
            shard.reading.rewind();
        } else if is_last {
            shard.reading.reach_end();
        } else if count == 0 {
            self.take_empty_page(now, epoch, behind, asked_at);
        }
    }

    fn take_empty_page(&mut self, now: Instant, epoch: LeaseEpoch, behind: Duration, asked_at: Instant) {
        let clock = self.decoder.clock;
        let is_polling = self.stream.is_polled();
        let shard = self.shards.get_mut(epoch).expect("the shard was just read");
        if behind.is_zero() {
            if S::TELLS_LAG {
                shard.tracker.caught_up(clock.at_least(asked_at));
            }
            if shard.tracker.all_finished() && !shard.windows.is_open() && shard.isolation.note_progress() {
                shard.lease.mark_dirty();
            }
        } else if !S::TELLS_EXPIRY && self.retention.may_have_expired(behind) {
            // An expired sequence number gives no error, only pages like this one.
            shard.reading.restart_at_oldest();
        }
        let time =
            clock.at(if is_polling { asked_at } else { now }).checked_sub(behind).unwrap_or(UNIX_EPOCH);
        shard.tracker.read_up_to(time);
        shard.progress.is_at_tip = S::TELLS_LAG && behind.is_zero();
        shard.progress.read_nothing(now, time, !is_polling);
        let closing =
            self.decoder.close_window(epoch, shard, Some(time.checked_sub(LATE_RECORDS).unwrap_or(time)));
        self.offer(epoch, closing.into_iter().collect());
    }

    /// Makes deliveries of the buffered records that there is room for, and ends the shards that have no more.
    pub(super) fn empty_buffers(&mut self, now: Instant) {
        let allowance = self.shards.allowance();
        let index = self.shards.index();
        let mut used = index.memory;
        let mut epochs = Vec::from_iter(index.unoffered.iter().copied());
        if self.windows_span_stream() {
            let Some(open) = self.held_stream.as_mut().and_then(|held| held.stage.open_window()) else {
                return;
            };
            epochs.retain(|&epoch| open.takes_next_of(self.shards.at(epoch)));
        }
        for epoch in epochs {
            let shard = self.shards.get_mut(epoch).expect("the shard was just found");
            let before = shard.memory();
            let share = allowance + shard.reading.loan;
            let wanted = if shard.reading.has_aggregates { share.saturating_sub(before) } else { 0 };
            self.budget.set_used(used);
            let room = if wanted > 0 { self.budget.afford(wanted, 1) } else { 0 };
            let open = self.held_stream.as_mut().and_then(|held| held.stage.open_window());
            let mut deliveries =
                self.decoder.admit(now, epoch, shard, share / 4, before + room, open.as_deref());
            if let Some(open) = open {
                if !deliveries.is_empty() {
                    open.note_records_of(&shard.id);
                }
            } else if shard.is_exhausted() {
                deliveries.extend(self.decoder.close_window(epoch, shard, None));
                shard.phase = ShardPhase::Ended;
            }
            used = used + shard.memory() - before;
            self.offer(epoch, deliveries);
        }
    }

    fn offer(&mut self, epoch: LeaseEpoch, deliveries: Vec<Delivery>) {
        let shard = self.shards.get_mut(epoch).expect("a shard outlasts its records");
        for delivery in &deliveries {
            self.in_flight.push(delivery.token, (epoch, Arc::clone(&delivery.message)));
        }
        if shard.isolation.is_engaged() {
            for delivery in deliveries {
                let position = shard.tracker.position_of(delivery.token).expect("a delivery is unfinished");
                shard.isolation.push(position.clone(), delivery);
            }
        } else if !deliveries.is_empty() {
            self.events.push_back(SourceEvent::Records(deliveries));
        }
    }
}
