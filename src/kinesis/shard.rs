//! One shard that this worker has the lease of, and when that lease is written.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures_util::future::AbortHandle;
use tokio::time::Instant;
use tracing::warn;

use super::api::Start;
use super::feed::Feed;
use super::leases::Lease;
use super::pace::Pace;
use super::progress::Progress;
use crate::Window;

/// At most this much finished work is repeated after a crash.
const CHECKPOINT_GAP: Duration = Duration::from_secs(2);
/// An idle shard's checkpoint is written this often, so that its age is not taken for lost data.
const IDLE_CHECKPOINT_GAP: Duration = Duration::from_secs(60 * 60);
/// The lagging keys kept in a routine checkpoint, and in the last one. Each takes about 85 bytes.
const ROUTINE_KEYS: usize = 200;
const FINAL_KEYS: usize = 4000;
/// A shard is reported when it is this far behind at two looks, this far apart.
pub(super) const LAG_LIMIT: Duration = Duration::from_secs(30);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    Reading,
    /// All is read. The lease is marked finished once all is handled.
    Ended,
    /// The lease is given up once the running calls return.
    Leaving,
}

pub(super) struct Shard {
    pub id: Arc<str>,
    pub owner: Arc<str>,
    pub phase: Phase,
    /// The lease has run out or been taken, and its calls have been told to stop.
    pub is_revoked: bool,
    pub progress: Progress,
    pub pace: Pace,
    /// Lent to the read that is under way.
    pub feed: Option<Feed>,
    pub read: Option<AbortHandle>,
    pub failed_reads: u32,
    /// The sequence number to resume from is no longer known to Kinesis.
    pub restarts_at_oldest: bool,
    pub loss_is_reported: bool,
    /// Records that dispatch has not settled, or whose dead letters are on their way.
    pub in_hand: usize,
    /// Their bytes, and those set aside for the read under way.
    pub bytes: usize,
    pub reserved: usize,
    pub record_size: usize,
    /// The tumbling window that is open, and the latest arrival time so far, which windows follow.
    pub window: Option<Window>,
    pub latest: SystemTime,
    revision: u64,
    is_writing: bool,
    has_news: bool,
    written_at: Instant,
    throttles: u32,
    was_behind: bool,
}

impl Shard {
    pub fn new(now: Instant, lease: Lease, record_size: usize) -> Self {
        Self {
            id: lease.shard,
            owner: lease.owner.expect("a lease that was taken has an owner"),
            phase: Phase::Reading,
            is_revoked: false,
            has_news: lease.checkpoint.as_of_ms.is_none(),
            progress: Progress::resume(lease.checkpoint),
            pace: Pace::new(now),
            feed: Some(Feed::default()),
            read: None,
            failed_reads: 0,
            restarts_at_oldest: false,
            loss_is_reported: false,
            in_hand: 0,
            bytes: 0,
            reserved: 0,
            record_size,
            window: None,
            latest: SystemTime::UNIX_EPOCH,
            revision: lease.revision,
            is_writing: false,
            written_at: now,
            throttles: 0,
            was_behind: false,
        }
    }

    /// Where to find the place again: always from the last record read, and never from "now".
    pub fn start(&self, origin: &Start) -> Start {
        match self.progress.last_read() {
            _ if self.restarts_at_oldest => Start::Oldest,
            last => last.map_or_else(|| origin.clone(), Start::after),
        }
    }

    pub fn stop_reading(&mut self, phase: Phase) {
        self.read.take().inspect(|read| read.abort());
        (self.phase, self.feed, self.reserved) = (phase, None, 0);
    }

    pub fn note_news(&mut self) {
        self.has_news = true;
    }

    pub fn note_throttle(&mut self) {
        self.throttles += 1;
    }

    /// Whether the next write is the last.
    fn is_over(&self) -> bool {
        self.phase != Phase::Reading && self.in_hand == 0
    }

    pub fn write_due_at(&self, now: Instant) -> Option<Instant> {
        let gap = if self.has_news { CHECKPOINT_GAP } else { IDLE_CHECKPOINT_GAP };
        (!self.is_writing).then(|| if self.is_over() { now } else { self.written_at + gap })
    }

    /// The row to write. It has no owner if this gives the lease up.
    pub fn begin_write(&mut self, now: Instant) -> Lease {
        (self.is_writing, self.has_news, self.written_at) = (true, false, now);
        self.revision += 1;
        let is_over = self.is_over();
        Lease {
            shard: Arc::clone(&self.id),
            owner: (!is_over).then(|| Arc::clone(&self.owner)),
            revision: self.revision,
            checkpoint: self.progress.checkpoint(if is_over { FINAL_KEYS } else { ROUTINE_KEYS }),
            finished: self.phase == Phase::Ended && self.progress.all_finished(),
        }
    }

    pub fn end_write(&mut self, landed: bool) {
        self.is_writing = false;
        self.has_news |= !landed;
    }

    pub fn lag(&self, time: SystemTime) -> Duration {
        self.progress.as_of().and_then(|as_of| time.duration_since(as_of).ok()).unwrap_or_default()
    }

    /// Names the shard in the log if it has stayed behind or throttled since the last look.
    pub fn report(&mut self, mapping: &str, time: SystemTime) {
        let (lag, throttles) = (self.lag(time), std::mem::take(&mut self.throttles));
        if std::mem::replace(&mut self.was_behind, lag > LAG_LIMIT) && self.was_behind {
            warn!(
                mapping,
                shard = &*self.id,
                lag_s = lag.as_secs(),
                waiting = self.in_hand,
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
