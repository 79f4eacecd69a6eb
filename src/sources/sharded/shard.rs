//! One shard that this worker has the lease of, and when that lease is written.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures_util::future::AbortHandle;
use tokio::time::Instant;
use tracing::warn;

use super::buffer::RecordBuffer;
use super::checkpoint::ShardPosition;
use super::isolation::Isolation;
use super::leases::Lease;
use super::retention::Retention;
use super::stream::Start;
use super::throttle::ReadThrottle;
use super::tracker::CheckpointTracker;
use crate::record::Window;
use crate::sources::kinesis::reader::ShardReader;

/// At most this much finished work is repeated after a crash, while the write rate allows it.
pub(crate) const CHECKPOINT_GAP: Duration = Duration::from_secs(2);
/// An idle shard's checkpoint is written this often, so that its age is not taken for lost data.
const IDLE_CHECKPOINT_GAP: Duration = Duration::from_secs(60 * 60);
/// The room for the last checkpoint, which should be exact. A row may have 400 KB.
const FINAL_BYTES: usize = 340_000;
/// A shard is reported when it is this far behind at two looks, this far apart.
pub(crate) const LAG_LIMIT: Duration = Duration::from_secs(30);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum ShardPhase {
    Reading,
    /// All is read. The lease is marked finished once all is handled.
    Ended,
    /// The lease is given up once the running calls return.
    Releasing,
}

pub(crate) struct LeasedShard {
    pub id: Arc<str>,
    pub owner: Arc<str>,
    pub phase: ShardPhase,
    /// The lease has run out or been taken, and its calls have been told to stop.
    pub is_revoked: bool,
    /// It starts no calls, and is handed on if the running ones return by then.
    pub suspended_until: Option<Instant>,
    pub tracker: CheckpointTracker,
    pub isolation: Isolation,
    /// When its last step in isolation began.
    pub last_turn: Option<Instant>,
    pub throttle: ReadThrottle,
    /// Lent to the read that is under way.
    pub reader: Option<ShardReader>,
    pub read: Option<AbortHandle>,
    pub buffer: RecordBuffer,
    /// The last page reached the newest record.
    pub is_caught_up: bool,
    /// No page will follow.
    pub is_at_end: bool,
    pub failed_reads: u32,
    /// The record to resume from has expired.
    pub restarts_at_oldest: bool,
    pub loss_is_reported: bool,
    /// Records that dispatch has not settled, or whose dead letters are on their way.
    pub in_flight: usize,
    /// Their bytes.
    pub bytes: usize,
    /// The bytes set aside for the read under way.
    pub reserved: usize,
    /// What a record of the last page cost.
    pub record_size: Option<usize>,
    pub has_aggregates: bool,
    /// The tumbling window that is open, and the latest arrival time so far, which windows follow.
    pub window: Option<Window>,
    pub latest: SystemTime,
    /// The write units of the row as it is stored. Replacing it costs at least as many.
    pub stored_units: usize,
    /// The low-water mark when the lease was taken.
    first_mark: Option<ShardPosition>,
    revision: u64,
    landed_revision: u64,
    /// Records wait until a write of this revision or a later one has landed.
    needed_revision: u64,
    is_writing: bool,
    is_dirty: bool,
    written_at: Instant,
    throttles: u32,
    was_behind: bool,
}

impl LeasedShard {
    pub fn new(
        now: Instant,
        lease: Lease,
        stored_units: usize,
        isolation: Isolation,
        has_windows: bool,
    ) -> Self {
        Self {
            id: lease.shard,
            owner: lease.owner.expect("a lease that was taken has an owner"),
            phase: ShardPhase::Reading,
            is_revoked: false,
            is_dirty: lease.checkpoint.as_of_ms.is_none(),
            suspended_until: None,
            first_mark: lease.checkpoint.resume_after().cloned(),
            tracker: CheckpointTracker::resume(lease.checkpoint, has_windows),
            isolation,
            last_turn: None,
            throttle: ReadThrottle::new(now),
            reader: Some(ShardReader::default()),
            read: None,
            buffer: RecordBuffer::default(),
            is_caught_up: false,
            is_at_end: false,
            failed_reads: 0,
            restarts_at_oldest: false,
            loss_is_reported: false,
            in_flight: 0,
            bytes: 0,
            reserved: 0,
            record_size: None,
            has_aggregates: false,
            window: None,
            latest: SystemTime::UNIX_EPOCH,
            stored_units,
            revision: lease.revision,
            landed_revision: lease.revision,
            needed_revision: lease.revision,
            is_writing: false,
            written_at: now,
            throttles: 0,
            was_behind: false,
        }
    }

    /// Where to find the place again: always from the last record read, and never from "now".
    pub fn start(&self, initial_position: &Start) -> Start {
        match self.tracker.last_read() {
            Some(_) if self.restarts_at_oldest => Start::Oldest,
            last => Start::resuming(last, self.tracker.quiet_until(), initial_position),
        }
    }

    /// What was handled is still skipped.
    pub fn restart_at_oldest(&mut self) {
        if !std::mem::replace(&mut self.restarts_at_oldest, true) {
            self.reader = self.reader.take().map(ShardReader::rewound);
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
        self.bytes + self.buffer.bytes() + self.reserved
    }

    /// What is in the buffer is still handled.
    pub fn reach_end(&mut self) {
        self.read.take().inspect(|read| read.abort());
        (self.is_at_end, self.reader, self.reserved) = (true, None, 0);
    }

    pub fn begin_release(&mut self) {
        self.read.take().inspect(|read| read.abort());
        (self.phase, self.reader, self.reserved, self.buffer) =
            (ShardPhase::Releasing, None, 0, RecordBuffer::default());
    }

    pub fn mark_dirty(&mut self) {
        self.is_dirty = true;
    }

    pub fn note_throttle(&mut self) {
        self.throttles += 1;
    }

    /// Whether the next write is the last.
    fn is_over(&self) -> bool {
        self.phase != ShardPhase::Reading && self.in_flight == 0
    }

    pub fn write_at_once(&mut self) {
        self.needed_revision = self.revision + 1;
    }

    pub fn is_written(&self) -> bool {
        self.landed_revision >= self.needed_revision
    }

    /// Something waits for the next write.
    pub fn write_is_urgent(&self) -> bool {
        self.is_over() || (self.phase != ShardPhase::Releasing && !self.is_written())
    }

    pub fn write_due_at(&self) -> Option<Instant> {
        let gap = if self.is_dirty { CHECKPOINT_GAP } else { IDLE_CHECKPOINT_GAP };
        (!self.is_writing)
            .then(|| if self.write_is_urgent() { self.written_at } else { self.written_at + gap })
    }

    /// The row to write. It has no owner if this gives the lease up.
    pub fn begin_write(&mut self, now: Instant, routine_bytes: usize) -> Lease {
        (self.is_writing, self.is_dirty, self.written_at) = (true, false, now);
        self.revision += 1;
        let is_over = self.is_over();
        let checkpoint = self.tracker.checkpoint(if is_over { FINAL_BYTES } else { routine_bytes });
        if checkpoint.resume_after() > self.first_mark.as_ref() {
            self.isolation.note_progress();
        }
        Lease {
            shard: Arc::clone(&self.id),
            owner: (!is_over).then(|| Arc::clone(&self.owner)),
            revision: self.revision,
            crashes: self.isolation.begin_write(checkpoint.resume_after()),
            checkpoint,
            finished: self.phase == ShardPhase::Ended && self.tracker.all_finished(),
        }
    }

    /// `None` if there was no answer, or else whether this worker still had the lease.
    pub fn end_write(&mut self, was_owner: Option<bool>) {
        self.is_writing = false;
        self.is_dirty |= was_owner.is_none();
        if was_owner == Some(true) {
            self.landed_revision = self.revision;
        }
    }

    pub fn lag(&self, time: SystemTime) -> Duration {
        self.tracker.as_of().and_then(|as_of| time.duration_since(as_of).ok()).unwrap_or_default()
    }

    /// Names the shard in the log if it has stayed behind or throttled since the last look.
    pub fn report(&mut self, mapping: &str, time: SystemTime) {
        let (lag, throttles) = (self.lag(time), std::mem::take(&mut self.throttles));
        if std::mem::replace(&mut self.was_behind, lag > LAG_LIMIT) && self.was_behind {
            warn!(
                mapping,
                shard = &*self.id,
                lag_s = lag.as_secs(),
                waiting = self.in_flight,
                "a shard stays behind"
            );
        }
        if throttles >= 3 {
            warn!(
                mapping,
                shard = &*self.id,
                throttles,
                "a shard stays throttled; other consumers share its limits, which `fan_out` avoids"
            );
        }
    }
}
