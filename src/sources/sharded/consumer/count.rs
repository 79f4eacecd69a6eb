//! Counts the records that a reset would skip or replay, by reading them.

use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use tokio::time::Instant;

use super::resume_point::start_of;
use super::{StreamConsumer, read_page};
use crate::aws::{AwsError, retry_briefly};
use crate::source::Token;
use crate::source::admin::RecordSpan;
use crate::sources::sharded::buffer::{RecordBuffer, UserRecord};
use crate::sources::sharded::checkpoint::{ShardPosition, time_of};
use crate::sources::sharded::leases::Lease;
use crate::sources::sharded::retention::Retention;
use crate::sources::sharded::stream::{ShardedStream, Start};
use crate::sources::sharded::tracker::CheckpointTracker;

/// Counting takes from the shard's read limits, which other consumers share. So it stops at either of these.
const MOST_RECORDS: usize = 10_000;
const MOST_TIME: Duration = Duration::from_secs(10);
/// A count often ends at its first record.
const FIRST_PAGE: usize = 100;
const LATER_PAGES: usize = 5_000;

/// Tells which of a shard's records, taken in order, a worker with a certain lease would handle.
struct ResumedWorker {
    /// `None` if the shard is finished.
    start: Option<Start>,
    tracker: CheckpointTracker,
    has_started: bool,
    /// No record after this one is finished.
    highest: Option<ShardPosition>,
    /// About when its first record arrived.
    time: Option<SystemTime>,
    records_seen: u64,
}

impl ResumedWorker {
    fn new(lease: &Lease, origin: &Start) -> Self {
        let start = start_of(lease, origin);
        let checkpoint = &lease.checkpoint;
        let time = match start {
            Some(Start::Time(time)) => Some(time),
            Some(_) => checkpoint.as_of_ms.and_then(time_of),
            None => None,
        };
        Self {
            start,
            tracker: CheckpointTracker::resume(checkpoint.clone(), false),
            has_started: false,
            highest: checkpoint.through.clone().max(checkpoint.runs.as_ref().map(|runs| runs.last.clone())),
            time,
            records_seen: 0,
        }
    }

    fn handles(&mut self, next: &UserRecord, precision: Duration) -> bool {
        self.has_started |= match self.start {
            Some(Start::Time(time)) => next.record.arrived_at + precision > time,
            Some(_) => true,
            None => false,
        };
        if !self.has_started || self.tracker.last_read().is_some_and(|last| next.has_number(last)) {
            return false;
        }
        self.records_seen += 1;
        let token = Token(self.records_seen);
        let key = next.record.key.as_ref();
        self.tracker.read(token, key, next.position(), next.record.arrived_at)
    }

    fn handles_all_since(&self, time: SystemTime) -> bool {
        let has_started = match self.start {
            Some(Start::Time(start)) => start <= time,
            Some(Start::Oldest) => true,
            _ => false,
        };
        has_started && self.highest.is_none()
    }

    fn handles_all_after(&self, next: &UserRecord) -> bool {
        self.has_started && Some(next.position()) >= self.highest
    }
}

/// A lease, and the stored start that goes with it.
pub(super) type LeaseState<'a> = (&'a Lease, &'a Start);

impl<S: ShardedStream> StreamConsumer<S> {
    /// The records that a worker would handle in the old state, and not in the new.
    pub(super) async fn skipped(
        &self,
        shard: &str,
        old: LeaseState<'_>,
        new: LeaseState<'_>,
    ) -> Result<RecordSpan, AwsError> {
        let from = start_of(old.0, old.1);
        match self.count(shard, from, old, new).await {
            // The checkpoint has expired, so a worker would go on from the oldest record.
            Err(error) if S::is_unknown_position(&error) => {
                self.count(shard, Some(Start::Oldest), old, new).await
            }
            counted => counted,
        }
    }

    /// The records that a worker would handle in the new state, and not in the old.
    pub(super) async fn replayed(
        &self,
        shard: &str,
        old: LeaseState<'_>,
        new: LeaseState<'_>,
    ) -> Result<RecordSpan, AwsError> {
        self.count(shard, start_of(new.0, new.1), new, old).await
    }

    async fn count(
        &self,
        shard: &str,
        from: Option<Start>,
        wanted: LeaseState<'_>,
        except: LeaseState<'_>,
    ) -> Result<RecordSpan, AwsError> {
        let mut span = RecordSpan::default();
        let stop_at = Instant::now() + MOST_TIME;
        let Some(mut from) = from else { return Ok(span) };
        let mut wanted = ResumedWorker::new(wanted.0, wanted.1);
        let mut except = ResumedWorker::new(except.0, except.1);
        let reader = tokio::sync::Mutex::new(S::Reader::default());
        let mut limit = FIRST_PAGE;
        'pages: while Instant::now() < stop_at {
            let read = || async {
                read_page(&self.stream, &mut *reader.lock().await, shard, from.clone(), limit).await
            };
            let page = retry_briefly(&mut fastrand::Rng::new(), read).await?;
            // A quiet shard takes many empty pages to cross, and what follows them may not matter.
            let read_up_to = self.clock.at(page.asked_at).checked_sub(page.behind).unwrap_or(UNIX_EPOCH);
            let has_no_more = page.behind.is_zero() || except.handles_all_since(read_up_to);
            let is_at_end = page.is_last || (page.records.is_empty() && has_no_more);
            if let Some(last) = page.records.last() {
                from = Start::After(Arc::clone(&last.sequence));
            } else if !S::TELLS_EXPIRY
                && from != Start::Oldest
                && Retention(self.stream.retention()).may_have_expired(page.behind)
            {
                // An expired sequence number gives no error, only pages like this one.
                from = Start::Oldest;
                *reader.lock().await = S::Reader::default();
            }
            let mut buffer = RecordBuffer::<S::Aggregate>::default();
            buffer.fill(page.records, None, usize::MAX);
            while let Some(next) = buffer.take(true) {
                let is_wanted = wanted.handles(&next, S::TIME_PRECISION);
                let is_excepted = except.handles(&next, S::TIME_PRECISION);
                if is_wanted && !is_excepted {
                    if span.records == MOST_RECORDS {
                        break 'pages;
                    }
                    span.records += 1;
                    span.first.get_or_insert(next.record.arrived_at);
                    span.last = Some(next.record.arrived_at);
                }
                if except.handles_all_after(&next) {
                    return Ok(span);
                }
            }
            if is_at_end {
                return Ok(span);
            }
            limit = LATER_PAGES;
            Self::pause_between_pages().await;
        }
        let last = except.time.map(|time| span.last.map_or(time, |last| last.max(time)));
        Ok(RecordSpan { is_cut_short: true, first: span.first.or(wanted.time), last, ..span })
    }
}
