//! One shard that this worker has the lease of.

mod lease;
mod reading;
mod warnings;

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use tokio::time::Instant;

pub(super) use self::lease::CHECKPOINT_GAP;
use self::lease::HeldLease;
use self::reading::ReadState;
pub(super) use self::warnings::LAG_LIMIT;
use self::warnings::ShardWarnings;
use super::buffer::{RecordBuffer, cost};
use super::isolation::Isolation;
use super::leases::Lease;
use super::retention::Retention;
use super::stream::{ShardedStream, Start};
use super::stream_windows::ShardProgress;
use super::throttle::ReadThrottle;
use super::tracker::CheckpointTracker;
use super::windows::TumblingWindows;

/// The room for the last checkpoint, which should be exact. A row may have 400 KB.
const FINAL_BYTES: usize = 340_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum ShardPhase {
    Reading,
    /// All is read. The lease is marked finished once all is handled.
    Ended,
    /// The lease is released once the running calls return.
    Releasing,
}

/// A shard's deliveries that are not settled yet.
#[derive(Default)]
pub(super) struct InFlightCount {
    pub records: usize,
    pub bytes: usize,
}

impl InFlightCount {
    pub fn add(&mut self, body: &[u8]) {
        self.records += 1;
        self.bytes += cost(body);
    }

    pub fn remove(&mut self, body: &[u8]) {
        self.records -= 1;
        self.bytes -= cost(body);
    }
}

pub(super) struct LeasedShard<S: ShardedStream> {
    pub id: Arc<str>,
    pub phase: ShardPhase,
    /// It starts no calls, and its lease is released if the running ones return by then.
    pub suspended_until: Option<Instant>,
    pub lease: HeldLease,
    pub reading: ReadState<S>,
    pub buffer: RecordBuffer<S::Aggregate>,
    pub in_flight: InFlightCount,
    pub tracker: CheckpointTracker,
    pub windows: TumblingWindows,
    /// Used in place of `windows`, if those span the stream.
    pub progress: ShardProgress,
    pub isolation: Isolation,
    pub warnings: ShardWarnings,
}

impl<S: ShardedStream> LeasedShard<S> {
    pub fn new(
        now: Instant,
        lease: Lease,
        stored_units: usize,
        isolation: Isolation,
        has_windows: bool,
        poll_interval: Duration,
    ) -> Self {
        Self {
            lease: HeldLease::new(now, &lease, stored_units),
            id: lease.shard,
            phase: ShardPhase::Reading,
            suspended_until: None,
            reading: ReadState::new(ReadThrottle::new(now, S::LIMITS, poll_interval)),
            buffer: RecordBuffer::default(),
            in_flight: InFlightCount::default(),
            tracker: CheckpointTracker::resume(lease.checkpoint, has_windows),
            windows: TumblingWindows::new(),
            progress: ShardProgress::default(),
            isolation,
            warnings: ShardWarnings::default(),
        }
    }

    /// Where to find the place again: always from the last record read, and never from "now".
    pub fn start(&self, initial_position: &Start) -> Start {
        match self.tracker.last_read() {
            Some(_) if self.reading.restarts_at_oldest => Start::Oldest,
            last => Start::resuming(last, self.tracker.quiet_until(), initial_position),
        }
    }

    /// Stops counting on an earlier owner's runs, if the next record to read may expire first.
    pub fn drop_runs_near_expiry(&mut self, retention: Retention, time: SystemTime) {
        if !retention.can_count_from(self.tracker.read_as_of(), time) {
            self.tracker.forget_runs();
        }
    }

    /// The bytes of its records, and those set aside for the read under way.
    pub fn memory(&self) -> usize {
        self.in_flight.bytes + self.buffer.bytes() + self.reading.reserved_bytes()
    }

    /// Every record of the shard has become a delivery, and no more will come.
    pub fn is_exhausted(&self) -> bool {
        self.reading.is_at_end && self.buffer.is_empty()
    }

    /// Dispatch has had every record of the shard, so its children's can get in line behind them.
    pub fn is_all_offered(&self) -> bool {
        // A search for a fatal record keeps deliveries back.
        let may_keep_some = self.isolation.is_engaged() && self.in_flight.records > 0;
        self.is_exhausted() && !may_keep_some
    }

    /// When the next record arrived, if it has been seen.
    pub fn next_arrival(&self) -> Option<SystemTime> {
        self.buffer.peek().map(|(_, arrived_at)| arrived_at).or(self.progress.dropped_arrival)
    }

    /// Frees the records that wait for a later window. They are read again when that opens.
    pub fn drop_buffer(&mut self) {
        self.progress.dropped_arrival = self.next_arrival();
        self.buffer = RecordBuffer::default();
        self.reading.read_again();
    }

    pub fn lag(&self, time: SystemTime) -> Duration {
        self.tracker.as_of().and_then(|as_of| time.duration_since(as_of).ok()).unwrap_or_default()
    }

    pub fn begin_release(&mut self) {
        self.phase = ShardPhase::Releasing;
        self.reading.stop();
        self.buffer = RecordBuffer::default();
    }

    /// Whether the next write is the last.
    fn is_over(&self) -> bool {
        self.phase != ShardPhase::Reading && self.in_flight.records == 0
    }

    /// Something waits for the next write.
    pub fn write_is_urgent(&self) -> bool {
        self.is_over() || (self.phase != ShardPhase::Releasing && !self.lease.is_written())
    }

    pub fn write_due_at(&self) -> Option<Instant> {
        self.lease.write_due_at(self.write_is_urgent(), S::TELLS_LAG)
    }

    /// The row to write. It has no owner if this releases the lease.
    pub fn begin_write(&mut self, now: Instant, routine_bytes: usize) -> Lease {
        let revision = self.lease.begin_write(now);
        let is_over = self.is_over();
        let checkpoint = self.tracker.checkpoint(if is_over { FINAL_BYTES } else { routine_bytes });
        if checkpoint.resume_after() > self.lease.first_mark.as_ref() {
            self.isolation.note_progress();
        }
        Lease {
            shard: Arc::clone(&self.id),
            owner: (!is_over).then(|| Arc::clone(&self.lease.owner)),
            revision,
            crashes: self.isolation.begin_write(checkpoint.resume_after()),
            checkpoint,
            finished: self.phase == ShardPhase::Ended && self.tracker.all_finished(),
            descendants: self.lease.descendants.clone().filter(|_| !is_over),
        }
    }

    /// Names the shard in the log if it has stayed behind or throttled since the last report.
    pub fn report(&mut self, mapping: &str, time: SystemTime, batching_window: Duration) {
        self.warnings.report(mapping, &self.id, self.lag(time), batching_window, self.in_flight.records);
    }
}
