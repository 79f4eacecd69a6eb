//! Which shards are read, and how much of each.

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::{AbortHandle, Abortable};
use tokio::time::Instant;

use super::{ShardReply, ShardedSource};
use crate::aws::{AwsError, ErrorKind};
use crate::source::{Demand, SourceEvent};
use crate::sources::sharded::decoder::LeaseEpoch;
use crate::sources::sharded::shard::{LAG_LIMIT, LeasedShard};
use crate::sources::sharded::stream::{PageError, PageRequest, RecordPage, ShardedStream, Start};
use crate::telemetry::Count;

/// Each takes a connection, and its buffers.
const POLLS_AT_ONCE: usize = 32;
/// A shard that seems to be missing is looked for in a new listing, until this many reads have failed.
const MISSING_READS: u32 = 8;

impl<S: ShardedStream> ShardedSource<S> {
    fn record_size_of(&self, shard: &LeasedShard<S>) -> usize {
        shard.reading.record_size.unwrap_or(self.record_size)
    }

    /// Starts the reads that are due, longest waiting first, and returns when the next will be.
    pub(super) fn start_reads(&mut self, now: Instant, demand: &dyn Demand) -> Option<Instant> {
        let allowance = self.shards.allowance();
        let is_polling = self.stream.is_polled();
        let index = self.shards.index();
        let mut used = index.memory;
        let under_way = index.reads_under_way;
        let next = index.next_read_after(now);

        let spans_stream = self.windows_span_stream();
        let is_wanted = |&(epoch, shard): &(LeaseEpoch, &LeasedShard<S>)| {
            if spans_stream {
                // All shards share one partition. Reading only when that runs short would leave the handler waiting.
                self.held_stream.as_ref().is_some_and(|held| held.allows_read(shard))
            } else {
                self.decoder.partitions(epoch).any(|partition| demand.wants(partition))
            }
        };
        self.full_partitions.clear();
        // With no window, no batch waits to fill.
        if !self.batching_window.is_zero() {
            let full =
                self.shards.full().filter(is_wanted).flat_map(|(epoch, _)| self.decoder.partitions(epoch));
            self.full_partitions.extend(full.filter(|&partition| demand.is_filling(partition)));
        }
        let most = if is_polling { POLLS_AT_ONCE.saturating_sub(under_way) } else { usize::MAX };
        let due: Vec<LeaseEpoch> =
            self.shards.due_for_read(now).filter(is_wanted).take(most).map(|(epoch, _)| epoch).collect();

        self.starved = false;
        self.budget.set_used(used);
        for epoch in due {
            let loan = self.shards.loan_for(epoch);
            let shard = self.shards.at(epoch);
            // A subscription sends what it likes, so it only has to find that there is some room.
            let room = if is_polling { (allowance + loan).saturating_sub(shard.in_flight.bytes) } else { 0 };
            // Aggregates need room to be opened in.
            let bytes = if shard.reading.has_aggregates { room / 2 } else { room }
                .min(shard.reading.throttle.page_bytes());
            let record_size = self.record_size_of(shard);
            let wanted = (bytes / record_size).clamp(1, S::LIMITS.page_records);
            let mut limit = self.budget.afford(wanted, record_size);
            if 2 * limit < wanted && self.windows_span_stream() {
                used -= self.drop_later_windows(used);
                self.budget.set_used(used);
                limit = self.budget.afford(wanted, record_size);
            }
            if limit == 0 {
                self.starved = self.shards.index().reads_under_way == 0 || !is_polling;
                self.drop_read_ahead(now, allowance);
                return next;
            }
            used += limit * record_size;
            self.budget.set_used(used);
            self.start_read(now, epoch, limit, limit * record_size, loan);
        }
        self.budget.stop_waiting();
        next
    }

    /// A shard that got stuck when there were fewer may hold more than its share. Releasing its lease
    /// frees that, and whoever takes it reads only a fair share again.
    fn drop_read_ahead(&mut self, now: Instant, allowance: usize) {
        // A whole stream has no other work to make room for.
        if self.windows_span_stream() {
            return;
        }
        let time = self.decoder.clock.at(now);
        let oversized = self.shards.iter().filter(|(_, shard)| {
            let share = allowance + shard.reading.loan;
            shard.in_flight.records > 1 && shard.memory() > 2 * share.max(self.record_size_of(shard))
        });
        let stuck: Vec<LeaseEpoch> =
            oversized.filter(|(_, shard)| shard.lag(time) > LAG_LIMIT).map(|(epoch, _)| epoch).collect();
        for epoch in stuck {
            self.release_lease(epoch);
        }
    }

    fn start_read(&mut self, now: Instant, epoch: LeaseEpoch, limit: usize, reserved: usize, loan: usize) {
        let time = self.decoder.clock.at(now);
        let shard = self.shards.get_mut(epoch).expect("the shard was just found due");
        let is_told = S::TELLS_EXPIRY && matches!(shard.start(&self.initial_position), Start::After(_));
        let has_expired = |as_of| self.retention.has_surely_expired(as_of, time);
        let has_lost = !is_told && shard.tracker.read_as_of().is_some_and(has_expired);
        if has_lost && !shard.reading.loss_is_reported {
            self.telemetry.data_lost(&shard.id);
            shard.reading.restart_at_oldest();
        }
        shard.reading.loss_is_reported = has_lost;
        let request = PageRequest {
            shard: Arc::clone(&shard.id),
            from: shard.start(&self.initial_position),
            limit,
            reserved_bytes: reserved,
            spare_bytes: Arc::clone(&self.permits.spare_bytes),
        };
        let stream = Arc::clone(&self.stream);
        let (abort, registration) = AbortHandle::new_pair();
        shard.progress.begin_read(now);
        shard.reading.loan = loan;
        let mut reader = shard.reading.begin_read(abort, reserved);
        let read = async move {
            let result = stream.read_page(&mut reader, request).await;
            ShardReply::Read { epoch, reader, limit, result }
        };
        let read = Abortable::new(read, registration);
        self.calls.push(read.map(|reply| reply.unwrap_or(ShardReply::Aborted)).boxed());
    }

    /// The answer to a read of at most `limit` records. It is ignored if the shard has stopped reading.
    pub(super) fn read_answered(
        &mut self,
        now: Instant,
        epoch: LeaseEpoch,
        reader: S::Reader,
        limit: usize,
        result: Result<RecordPage, PageError>,
    ) {
        let Some(shard) = self.shards.get_mut(epoch) else { return };
        let Some(reserved) = shard.reading.end_read(reader) else { return };
        match result {
            Ok(page) => self.take_page(now, epoch, page, reserved),
            Err(PageError::TooLarge(bytes)) => {
                // The next read asks for less. This reply may have had far fewer records than were asked for.
                shard.reading.record_size = Some((bytes / limit).max(bytes.min(S::LIMITS.record_bytes)));
                shard.reading.throttle.read(now, bytes, false);
            }
            Err(PageError::Aws(error)) if S::TELLS_EXPIRY && S::is_unknown_position(&error) => {
                self.position_expired(now, epoch)
            }
            Err(PageError::Aws(error)) => self.read_failed(now, epoch, &error),
        }
    }

    /// The record that reading stood at is gone. Those after it may be too, unless the shard was quiet since.
    fn position_expired(&mut self, now: Instant, epoch: LeaseEpoch) {
        let time = self.decoder.clock.at(now);
        let shard = self.shards.get_mut(epoch).expect("the shard was just read");
        let age = shard.tracker.read_as_of().and_then(|as_of| time.duration_since(as_of).ok());
        let has_lost =
            shard.tracker.last_read().is_some() && age.is_none_or(|age| self.retention.may_have_expired(age));
        if has_lost && !std::mem::replace(&mut shard.reading.loss_is_reported, true) {
            self.telemetry.data_lost(&shard.id);
        }
        shard.reading.restart_at_oldest();
        shard.reading.failures += 1;
        shard.reading.throttle.wait_until(now + self.read_backoff.entry_delay(shard.reading.failures));
    }

    fn read_failed(&mut self, now: Instant, epoch: LeaseEpoch, error: &AwsError) {
        let shard = self.shards.get_mut(epoch).expect("the shard was just read");
        shard.reading.failures += 1;
        shard.reading.throttle.wait_until(now + self.read_backoff.entry_delay(shard.reading.failures));
        let has_own_checkpoint = shard.tracker.read_as_of().is_some() && shard.tracker.last_read().is_some();
        match error.kind {
            ErrorKind::Throttled | ErrorKind::Busy => {
                self.telemetry.count(Count::Throttles, 1);
                shard.warnings.note_throttle();
                shard.reading.throttle.throttled(now, &mut self.rng);
            }
            // The iterator expired, and the next read makes a new one.
            ErrorKind::Lost => {}
            // Only a listing tells an expired shard from a deleted stream.
            ErrorKind::Missing if shard.reading.failures < MISSING_READS => self.membership.request_listing(),
            ErrorKind::BadRequest
                if S::is_unknown_position(error)
                    && has_own_checkpoint
                    && !shard.reading.restarts_at_oldest =>
            {
                shard.reading.restart_at_oldest()
            }
            _ if self.read_backoff.is_fatal(now, error) => {
                self.events.push_back(SourceEvent::Fatal(self.read_backoff.to_error(error)));
            }
            _ => self.read_backoff.failed(now, error),
        }
    }
}
