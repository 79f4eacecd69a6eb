//! Reads the shards that this worker has the leases of, and settles their records.

mod held_shards;
mod held_stream;
mod index;
mod leases;
mod pages;
mod parts;
mod reads;
mod rebalance;
mod shares;
mod stream_shards;
mod stream_windows;
mod turns;

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, SystemTime};

use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use tokio::sync::{OwnedSemaphorePermit, mpsc};
use tokio::time::Instant;

use self::held_shards::HeldShards;
use self::held_stream::HeldStream;
pub(crate) use self::parts::SourceParts;
use self::turns::IsolationTurn;
use super::SharedPermits;
use super::decoder::{LeaseEpoch, RecordDecoder};
use super::leases::{LeaseEvent, LeaseTable, Membership, StreamLease};
use super::retention::Retention;
use super::shard::{LAG_LIMIT, ShardPhase};
use super::stream::{PageError, RecordPage, ShardedStream, Start};
use super::token_map::TokenMap;
use crate::aws::{AwsError, SharedBackoff};
use crate::record::{Message, Outgoing};
use crate::source::{
    BudgetShare, DeadRecord, Demand, DestinationKind, Mode, Partition, Settlement, Source, SourceEvent,
    SourceStatus, Token, earliest,
};
use crate::telemetry::Telemetry;

/// A turn takes in only one page of this many records, so that they move on while they are in the CPU's cache.
const LARGE_PAGE: usize = 100;
/// At a shutdown, the last checkpoints are written within about this time, however many there are.
const SHUTDOWN_WRITE_TIME: Duration = Duration::from_secs(10);

enum ShardReply<R> {
    /// A read of at most `limit` records, which gives the reader back.
    Read {
        epoch: LeaseEpoch,
        reader: R,
        limit: usize,
        result: Result<RecordPage, PageError>,
    },
    IsolationTurn(OwnedSemaphorePermit),
    /// A write of a lease. The result tells whether this worker still had it.
    Write {
        epoch: LeaseEpoch,
        is_release: bool,
        result: Result<bool, AwsError>,
    },
    /// The same, for the stream's own lease.
    StreamWrite {
        lease: StreamLease,
        result: Result<bool, AwsError>,
    },
    Aborted,
    /// The coordinator has left the fleet.
    Left,
}

type DeadLetterEncoder = Box<dyn Fn(&Message, &DeadRecord, DestinationKind) -> Outgoing + Send>;

pub(crate) struct ShardedSource<S: ShardedStream> {
    stream: Arc<S>,
    table: Arc<LeaseTable>,
    membership: Arc<Membership>,
    lease_events: mpsc::UnboundedReceiver<LeaseEvent>,
    initial_position: Start,
    retention: Retention,
    decoder: RecordDecoder<S>,
    encode_dead_letter: DeadLetterEncoder,
    deaths_to_reject: Option<usize>,
    calls_per_shard: usize,
    batching_window: Duration,
    poll_interval: Duration,
    permits: SharedPermits,
    turn: IsolationTurn,
    /// The most leases to keep, until the next rebalance has acted on it.
    quota: Option<usize>,
    /// Since when this worker has held more leases than its quota.
    rebalance_due_since: Option<Instant>,
    shards: HeldShards<S>,
    /// Every lease that is not lost is known to be in this name.
    checked_owner: Option<Arc<str>>,
    /// If windows span the stream, and this worker has it.
    held_stream: Option<HeldStream>,
    epochs_issued: u64,
    in_flight: TokenMap<(LeaseEpoch, Arc<Message>)>,
    calls: FuturesUnordered<BoxFuture<'static, ShardReply<S::Reader>>>,
    events: VecDeque<SourceEvent>,
    budget: BudgetShare,
    record_size: usize,
    read_backoff: SharedBackoff,
    write_backoff: SharedBackoff,
    is_paused: bool,
    is_draining: bool,
    has_left: bool,
    is_heartbeat_failing: bool,
    is_scan_failing: bool,
    starved: bool,
    full_partitions: Vec<Partition>,
    lag: Duration,
    /// A paused worker has no shard to measure, so its lag is that of the shards that nobody reads.
    unread_since: Option<SystemTime>,
    next_report: Instant,
    wake_at: Option<Instant>,
    telemetry: Telemetry,
    rng: fastrand::Rng,
}

impl<S: ShardedStream> ShardedSource<S> {
    fn windows_span_stream(&self) -> bool {
        self.decoder.stream_key.is_some()
    }

    /// A record that is not finished stays in the checkpoint, for the next owner.
    fn settle_record(&mut self, token: Token, is_finished: bool) {
        let Some((epoch, message)) = self.in_flight.remove(token) else { return };
        let shard = self.shards.get_mut(epoch).expect("a shard outlasts its records");
        shard.in_flight.remove(&message.body);
        shard.isolation.settled(token, is_finished);
        if is_finished && message.window.is_some() && !message.is_window_end() {
            shard.tracker.fold(token);
        } else if is_finished {
            shard.tracker.finish(token);
            shard.lease.mark_dirty();
        } else {
            shard.tracker.leave_open(token);
            // Nothing behind it may pass it, so its shard has to start again from the checkpoint.
            self.release_lease(epoch);
        }
    }

    fn set_paused(&mut self, paused: bool) {
        if self.is_paused != paused {
            self.is_paused = paused;
            self.unread_since = None;
            self.membership.set_paused(paused);
        }
        if paused {
            self.release_all_leases();
        }
    }

    fn drain(&mut self) {
        self.is_draining = true;
        self.membership.leave();
        let units: usize = self.shards.values().map(|shard| shard.lease.stored_units).sum();
        self.table.rate.lock().raise_for_shutdown(units as f64 / SHUTDOWN_WRITE_TIME.as_secs_f64());
        self.release_all_leases();
    }

    fn flush(&mut self, now: Instant) {
        // The last checkpoints cannot wait for the write rate, a call that is stuck, or a letter that hangs.
        self.table.rate.lock().raise_for_shutdown(f64::INFINITY);
        let tokens: Vec<Token> = self.in_flight.tokens().collect();
        for token in tokens {
            self.settle_record(token, false);
        }
        if self.closing_call().is_some() {
            self.settle_closing_call(now, false);
        }
    }
}

impl<S: ShardedStream> Source for ShardedSource<S> {
    fn next_event(&mut self, now: Instant) -> Option<SourceEvent> {
        self.mark_lapsed_leases_lost(now);
        self.keep_stream_whole(now);
        self.events.pop_front()
    }

    fn settle(&mut self, now: Instant, token: Token, settlement: Settlement) {
        let is_finished = matches!(settlement, Settlement::Ack);
        if self.closing_call() == Some(token) {
            self.settle_closing_call(now, is_finished);
        } else {
            self.settle_record(token, is_finished);
        }
    }

    fn hold_for_dead_letter(&mut self, token: Token) {
        let Some((epoch, _)) = self.in_flight.get(token) else { return };
        let shard = self.shards.get_mut(*epoch).expect("a shard outlasts its records");
        shard.tracker.leave_open(token);
        shard.isolation.acquit(token);
    }

    fn encode_dead_letter(&self, record: &DeadRecord, destination: DestinationKind) -> Option<Outgoing> {
        let (_, message) = self.in_flight.get(record.token)?;
        Some((self.encode_dead_letter)(message, record, destination))
    }

    fn is_handing_over(&self, token: Token) -> bool {
        self.in_flight
            .get(token)
            .is_none_or(|(epoch, _)| self.shards.at(*epoch).phase == ShardPhase::Releasing)
    }

    fn is_handing_over_any(&self) -> bool {
        self.shards.may_be_releasing()
    }

    fn work(&mut self, now: Instant, demand: &dyn Demand) {
        let time = self.decoder.clock.at(now);
        let oldest_held = self.shards.index().oldest.first().map(|&(as_of, _)| as_of);
        let oldest = oldest_held.into_iter().chain(self.unread_since).min();
        self.lag = oldest.and_then(|as_of| time.duration_since(as_of).ok()).unwrap_or_default();
        if now >= self.next_report {
            self.next_report = now + LAG_LIMIT;
            self.report_stalled_window(now, time);
            for shard in self.shards.values_mut() {
                shard.report(self.telemetry.mapping(), time, self.batching_window);
                // A shard that is full reads no page, and the retention may have been raised by its next.
                shard.drop_runs_near_expiry(self.retention, time);
            }
        }
        let lapse = self.membership.lease_validity(now).map(|(_, until)| until);
        let rebalance = self.rebalance(now, demand);
        if self.windows_span_stream() {
            self.advance_stream_window(now);
        } else {
            self.empty_buffers(now);
        }
        let step = self.isolate(now, demand);
        let stream_write = self.write_stream_lease(now);
        let write = self.write_leases(now);
        let read = self.start_reads(now, demand);
        // The records of a step do not wait for their batch to fill.
        self.starved |= matches!(self.turn, IsolationTurn::Taken(..));
        self.starved |= self.held_stream.as_ref().is_some_and(|held| held.stage.ends_batch());
        self.wake_at = earliest([rebalance, step, stream_write, write, read, lapse]);
    }

    fn set_mode(&mut self, now: Instant, mode: Mode) {
        match mode {
            Mode::Run => self.set_paused(false),
            Mode::Pause => self.set_paused(true),
            Mode::Drain => self.drain(),
            Mode::Flush => self.flush(now),
        }
    }

    fn poll_progress(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let mut progressed = !self.events.is_empty() || self.budget.poll_freed(cx).is_ready();
        while let Poll::Ready(Some(reply)) = self.calls.poll_next_unpin(cx) {
            match reply {
                ShardReply::Read { epoch, reader, limit, result } => {
                    let is_large = result.as_ref().is_ok_and(|page| page.records.len() >= LARGE_PAGE);
                    self.read_answered(Instant::now(), epoch, reader, limit, result);
                    if is_large {
                        progressed = true;
                        break;
                    }
                }
                ShardReply::IsolationTurn(permit) => self.turn = IsolationTurn::Granted(permit),
                ShardReply::Write { epoch, is_release, result } => {
                    self.write_answered(Instant::now(), epoch, is_release, result)
                }
                ShardReply::StreamWrite { lease, result } => {
                    self.stream_write_answered(Instant::now(), &lease, result)
                }
                ShardReply::Aborted => {}
                ShardReply::Left => self.has_left = true,
            }
            progressed = true;
        }
        while let Poll::Ready(Some(event)) = self.lease_events.poll_recv(cx) {
            self.on_lease_event(Instant::now(), event);
            progressed = true;
        }
        if progressed { Poll::Ready(()) } else { Poll::Pending }
    }

    fn wake_at(&self) -> Option<Instant> {
        self.wake_at
    }

    fn lease_holder(&self) -> Option<(Arc<str>, usize)> {
        Some((self.membership.heartbeat().worker, self.shards.len()))
    }

    fn full_partitions(&self) -> &[Partition] {
        &self.full_partitions
    }

    fn status(&self) -> SourceStatus {
        SourceStatus {
            starved: self.starved,
            failing: self.is_heartbeat_failing
                || self.is_scan_failing
                || self.read_backoff.is_failing()
                || self.write_backoff.is_failing(),
            held: self.in_flight.len() + usize::from(self.closing_call().is_some()),
            busy: !self.has_left,
            lag: Some(self.lag),
            ..SourceStatus::default()
        }
    }
}
