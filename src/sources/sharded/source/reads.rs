//! Which shards are read, and how much of each.
//!
//! Each shard may fill an even part of the memory budget and no more, so one that is stuck cannot
//! starve the others.

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::abortable;
use tokio::time::Instant;

use super::{ShardReply, ShardedSource};
use crate::aws::{AwsError, ErrorKind};
use crate::record::Error;
use crate::source::{Demand, SourceEvent, earliest};
use crate::sources::kinesis::reader::{ShardReader, is_unknown_position};
use crate::sources::kinesis::reply_limit::ReplyLimit;
use crate::sources::sharded::decoder::LeaseEpoch;
use crate::sources::sharded::shard::{LAG_LIMIT, LeasedShard, ShardPhase};
use crate::telemetry::Count;

/// Each takes a connection, and its buffers.
const POLLS_AT_ONCE: usize = 32;
const MAX_LIMIT: usize = 10_000;
const MAX_SHARD_BYTES: usize = 32 << 20;
/// The largest record, unless a stream is set to take larger ones.
const LARGE_RECORD: usize = 1 << 20;

impl ShardedSource {
    fn record_size_of(&self, shard: &LeasedShard) -> usize {
        shard.record_size.unwrap_or(self.record_size)
    }

    pub(super) fn shard_allowance(&self) -> usize {
        (self.budget.ceiling() / self.shards.len().max(1)).min(MAX_SHARD_BYTES)
    }

    /// Starts the reads that are due, longest waiting first, and returns when the next will be.
    pub(super) fn start_reads(&mut self, now: Instant, demand: &dyn Demand) -> Option<Instant> {
        let (allowance, is_polling) = (self.shard_allowance(), self.api.consumer_arn.is_none());
        let (mut used, mut under_way, mut due, mut next) = (0, 0, Vec::new(), None);
        // A page of a record or two would waste one of the five calls a second. An event that does not fit
        // costs more: a new subscription.
        let least_room = allowance / if is_polling { 8 } else { 2 };
        self.starved = false;
        for (&epoch, shard) in &self.shards {
            used += shard.memory();
            under_way += usize::from(shard.read.is_some());
            if (shard.reader.is_none() && shard.buffer.is_empty())
                || !self.decoder.partitions(epoch).any(|partition| demand.wants(partition))
            {
                continue;
            }
            // The size is a guess, and one above the allowance would let any record in hand stop the shard.
            let wanted_room = self.record_size_of(shard).clamp(least_room, allowance / 2);
            let is_full = shard.in_flight > 0 && shard.bytes + wanted_room > allowance;
            if is_full || !shard.buffer.is_empty() {
                self.starved |= self.decoder.partitions(epoch).any(|partition| demand.is_filling(partition));
            } else if shard.throttle.next_read() > now {
                next = earliest([next, Some(shard.throttle.next_read())]);
            } else {
                due.push((shard.throttle.next_read(), epoch));
            }
        }
        due.sort_unstable();
        due.truncate(if is_polling { POLLS_AT_ONCE.saturating_sub(under_way) } else { usize::MAX });

        self.budget.set_used(used);
        for (_, epoch) in due {
            let shard = &self.shards[&epoch];
            // A subscription sends what it likes, so it only has to find that there is some room.
            let room = if is_polling { allowance.saturating_sub(shard.bytes) } else { 0 };
            // Aggregates need room to be opened in.
            let bytes = if shard.has_aggregates { room / 2 } else { room }.min(shard.throttle.page_bytes());
            let record_size = self.record_size_of(shard);
            let limit = self.budget.afford((bytes / record_size).clamp(1, MAX_LIMIT), record_size);
            if limit == 0 {
                self.starved |= under_way == 0 || !is_polling;
                self.drop_read_ahead(now, allowance);
                return next;
            }
            used += limit * record_size;
            under_way += 1;
            self.budget.set_used(used);
            self.start_read(now, epoch, limit, limit * record_size);
        }
        self.budget.stop_waiting();
        next
    }

    /// A shard that got stuck when there were fewer may hold more than its part. Handing it on frees
    /// that, and whoever takes it reads only a fair part again.
    fn drop_read_ahead(&mut self, now: Instant, allowance: usize) {
        let time = self.decoder.clock.at(now);
        let hogs = self.shards.iter().filter(|(_, shard)| {
            shard.in_flight > 1 && shard.memory() > 2 * allowance.max(self.record_size_of(shard))
        });
        let stuck: Vec<LeaseEpoch> =
            hogs.filter(|(_, shard)| shard.lag(time) > LAG_LIMIT).map(|(&epoch, _)| epoch).collect();
        stuck.into_iter().for_each(|epoch| self.release_lease(epoch));
    }

    fn start_read(&mut self, now: Instant, epoch: LeaseEpoch, limit: usize, reserved: usize) {
        let time = self.decoder.clock.at(now);
        let shard = self.shards.get_mut(&epoch).expect("the shard was just found due");
        let has_lost =
            shard.tracker.read_as_of().is_some_and(|as_of| self.retention.has_surely_expired(as_of, time));
        if !std::mem::replace(&mut shard.loss_is_reported, has_lost) && has_lost {
            self.telemetry.data_lost(&shard.id);
            shard.restart_at_oldest();
        }
        let (mut reader, api) =
            (shard.reader.take().expect("a shard that is due has its feed"), Arc::clone(&self.api));
        let (id, from) = (Arc::clone(&shard.id), shard.start(&self.initial_position));
        let memory = ReplyLimit::new(reserved, Arc::clone(&self.shared.spare));
        let (read, handle) = abortable(async move {
            let result = reader.read(&api, &id, from, limit, Some(&memory)).await;
            match memory.refused_bytes() {
                Some(bytes) => ShardReply::TooLarge { epoch, reader, bytes, limit },
                None => ShardReply::Read(epoch, reader, result),
            }
        });
        (shard.read, shard.reserved) = (Some(handle), reserved);
        self.calls.push(read.map(|reply| reply.unwrap_or(ShardReply::Aborted)).boxed());
    }

    /// Gives the shard its feed back, and returns what was set aside for the read. `None` if the shard
    /// no longer wants the answer.
    pub(super) fn end_read(&mut self, epoch: LeaseEpoch, reader: ShardReader) -> Option<usize> {
        let shard = self
            .shards
            .get_mut(&epoch)
            .filter(|shard| shard.phase == ShardPhase::Reading && !shard.is_at_end)?;
        (shard.read, shard.reader) = (None, Some(reader));
        Some(std::mem::take(&mut shard.reserved))
    }

    /// The reply had so many bytes, which there was no memory for. The next asks for less.
    pub(super) fn reply_dropped(&mut self, now: Instant, epoch: LeaseEpoch, bytes: usize, limit: usize) {
        let shard = self.shards.get_mut(&epoch).expect("the shard was just read");
        // It may have had far fewer records than were asked for.
        shard.record_size = Some((bytes / limit).max(bytes.min(LARGE_RECORD)));
        shard.throttle.read(now, bytes, false);
    }

    pub(super) fn read_failed(&mut self, now: Instant, epoch: LeaseEpoch, error: &AwsError) {
        let shard = self.shards.get_mut(&epoch).expect("the shard was just read");
        shard.failed_reads += 1;
        shard.throttle.wait_until(now + self.read_backoff.entry_delay(shard.failed_reads));
        let has_own_checkpoint = shard.tracker.read_as_of().is_some() && shard.tracker.last_read().is_some();
        match error.class {
            ErrorKind::Throttled | ErrorKind::Busy => {
                self.telemetry.count(Count::Throttles, 1);
                shard.note_throttle();
                shard.throttle.throttled(now, &mut self.rng);
            }
            // The iterator expired, and the next read makes a new one.
            ErrorKind::Lost => {}
            // Only a listing tells an expired shard from a deleted stream.
            ErrorKind::Missing if shard.failed_reads < 8 => self.membership.request_listing(),
            ErrorKind::BadRequest
                if is_unknown_position(error) && has_own_checkpoint && !shard.restarts_at_oldest =>
            {
                shard.restart_at_oldest()
            }
            _ if self.read_backoff.is_fatal(now, error) => {
                self.events.push_back(SourceEvent::Fatal(Error::Aws(self.read_backoff.explain(error))));
            }
            _ => self.read_backoff.failed(now, error),
        }
    }
}
