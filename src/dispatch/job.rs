//! A delivery, and its history in this worker.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use tokio::time::Instant;

use super::backlog::KeySlot;
use super::{CallId, CallRecord};
use crate::record::{Failure, Message, Payload, Window, without_middle};
use crate::source::{DeadRecord, Delivery, Partition, Redelivery, Token};

/// How often a tenant's message may be given back to make room, without that counting as an attempt.
pub(super) const FREE_RECEIVES: u32 = 2;

/// No budget counts the errors of waiting records, so each is cut to this many bytes.
const LONGEST_LAST_ERROR: usize = 256;

/// What makes two failures those of one record.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) enum RecordIdentity {
    Delivery(Token),
    /// The source vouches for its ids, so a redelivery is known for the same record.
    Id(Arc<str>),
}

/// A record's place among those that are ready. It is its own token and zero, unless it comes from a lane: then it is
/// the newest token at that time, and the count of the records let out.
pub(super) type Turn = (Token, u64);

/// Boxed, since a job moves through several queues and maps, which would each copy its 300 bytes many times.
pub(super) struct Job(Box<JobState>);

impl Deref for Job {
    type Target = JobState;

    fn deref(&self) -> &JobState {
        &self.0
    }
}

impl DerefMut for Job {
    fn deref_mut(&mut self) -> &mut JobState {
        &mut self.0
    }
}

pub(super) struct JobState {
    pub token: Token,
    pub message: Arc<Message>,
    /// Where its backlog keeps its key's queue.
    pub key_slot: Option<KeySlot>,
    pub attempt: u32,
    pub has_run: bool,
    /// How often it has failed and waited here for a retry, whether or not that spent an attempt.
    pub backoffs: u32,
    /// The queue no longer has it, and no call reported its success.
    pub is_gone: bool,
    /// Where failures are left to the visibility timeout: the call that just ended was its last attempt.
    pub is_final: bool,
    pub redelivery: Redelivery,
    pub partition: Partition,
    pub expires_at: Option<Instant>,
    pub size: usize,
    pub arrived_at: Instant,
    /// When its first call began. It is forgotten while an earlier record of its key is unfinished.
    pub first_started_at: Option<Instant>,
    pub last_error: Option<Arc<str>>,
    /// The size of its last call, if that failed as a whole.
    pub failed_among: usize,
    /// How often the source has delivered it, this time included.
    pub receives: u32,
    /// Its message group, where `tenant_concurrency` applies.
    pub tenant: Option<Arc<str>>,
    /// Its number in the router's table.
    pub route: Option<usize>,
    /// Since when it has waited for its tenant or route to have room.
    pub in_lane_since: Option<Instant>,
    /// Given when it is first let out of a lane, and kept until it starts.
    pub turn: Option<Turn>,
    /// It is a suspect whose call the other suspects wait for.
    pub is_on_trial: bool,
    /// One more receive would make this tenant's message a suspect.
    pub is_nearly_suspect: bool,
    /// Its next attempt is one that a free receive saved, and the redrive policy has counted all the same.
    pub is_owed_attempt: bool,
    pub first_failed_call: Option<CallId>,
    /// It has failed again after others succeeded.
    pub is_known_bad: bool,
    /// When it last failed, if it is to be retried here.
    pub failed_at: Option<Instant>,
    pub not_before: Option<Instant>,
    /// Its last failure may have been due to an outage.
    pub is_excused: bool,
    /// It waits because its handler asked for that.
    pub is_postponed: bool,
    /// It has waited here for a retry, other than after a postponement.
    pub has_failed_here: bool,
    /// It came with attempts that this worker did not see fail.
    pub has_unseen_attempts: bool,
    /// How often it has been unavailable while the breaker was closed.
    pub free_retries: u8,
    /// It failed by itself, so nothing of its key may ride behind it in a batch.
    pub is_blamed: bool,
    /// It may only join a batch of this size, with others like it, as after a batch that failed whole.
    pub bisect_size: Option<usize>,
}

/// Why a record waits in this worker for a retry. See the fields of [`JobState`] with these names.
#[derive(Debug, Clone, Copy)]
pub(super) struct RetryCause {
    pub is_excused: bool,
    pub is_blamed: bool,
    pub is_postponed: bool,
}

impl Job {
    pub fn new(
        now: Instant,
        Delivery { token, message, attempt, redelivery, partition, expires_at }: Delivery,
    ) -> Self {
        let size = match &message.payload {
            Payload::Stored(pointer) => pointer.size.min(u32::MAX as usize),
            _ => message.size(),
        };
        Self(Box::new(JobState {
            token,
            message,
            key_slot: None,
            attempt,
            has_run: false,
            backoffs: 0,
            is_gone: false,
            is_final: false,
            redelivery,
            partition,
            expires_at,
            size,
            arrived_at: now,
            first_started_at: None,
            last_error: None,
            failed_among: 0,
            receives: attempt,
            tenant: None,
            route: None,
            in_lane_since: None,
            turn: None,
            is_on_trial: false,
            is_nearly_suspect: false,
            is_owed_attempt: false,
            first_failed_call: None,
            is_known_bad: false,
            failed_at: None,
            not_before: None,
            is_excused: false,
            is_postponed: false,
            has_failed_here: false,
            has_unseen_attempts: false,
            free_retries: 0,
            is_blamed: false,
            bisect_size: None,
        }))
    }

    pub fn item(&self) -> CallRecord {
        // Halving a batch runs a record several times at once. That must show as a repeat, but must not
        // bring a function that gives up at some count to that count before any backoff.
        let reruns = self.backoffs.max(u32::from(self.has_run));
        // Lambda never shows a count past the redrive policy's, so a function may take that for hopeless.
        let reruns = reruns.min(self.redelivery.left.unwrap_or(u32::MAX));
        CallRecord { attempt: self.attempt, reruns, ..CallRecord::new(Arc::clone(&self.message)) }
    }

    pub fn dead_record(&self, failure: Failure, attempts: u32) -> DeadRecord {
        let message = Arc::clone(&self.message);
        DeadRecord { token: self.token, message, is_ordered: self.key().is_some(), failure, attempts }
    }

    /// Keeps the reason as the log has it, which never quotes a body that could not be decoded.
    pub fn note_failure(&mut self, failure: &Failure) {
        if !failure.is_postponement() {
            self.last_error = Some(without_middle(failure.reason_for_logs(), LONGEST_LAST_ERROR).into());
        }
    }

    /// For a record that is not in a call, and whose `attempt` is therefore the next.
    pub fn attempts_made(&self) -> u32 {
        (self.attempt - 1).max(u32::from(self.has_run))
    }

    pub fn wait_for_retry(&mut self, failed_at: Instant, until: Instant, cause: RetryCause) {
        self.failed_at = Some(failed_at);
        self.not_before = Some(until);
        self.is_excused = cause.is_excused;
        self.is_blamed = cause.is_blamed;
        self.is_postponed = cause.is_postponed;
        self.has_failed_here |= !cause.is_postponed;
    }

    pub fn key(&self) -> Option<&Arc<str>> {
        self.message.key.as_ref()
    }

    pub fn is_window_end(&self) -> bool {
        self.message.is_window_end()
    }

    pub fn is_in_stream_window(&self) -> bool {
        self.message.window.as_ref().is_some_and(Window::spans_stream)
    }

    /// If this delivery is given back, the source will dead-letter it rather than offer it again.
    pub fn is_last(&self) -> bool {
        self.redelivery.left == Some(0)
    }

    /// Whether it can be given back so many times, and still have a receive left for a restart.
    pub fn can_spare_receives(&self, receives: u32) -> bool {
        self.redelivery.left.is_none_or(|left| left > receives)
    }

    pub fn is_low_on_receives(&self) -> bool {
        self.is_nearly_suspect || !self.can_spare_receives(1)
    }

    /// Forgets how it came to its call. True if it was parked in a lane.
    pub fn end_wait(&mut self) -> bool {
        self.turn = None;
        let was_on_trial = std::mem::take(&mut self.is_on_trial);
        self.in_lane_since.take().is_some() && !was_on_trial
    }

    pub fn is_retry(&self) -> bool {
        self.failed_at.is_some()
    }

    pub fn has_expired(&self, now: Instant) -> bool {
        self.expires_at.is_some_and(|time| time <= now)
    }

    /// About when it was sent, unless it is an old record that has come back.
    pub fn sent_at(&self) -> Option<Instant> {
        let in_queue = self.message.time_in_queue().unwrap_or_default();
        self.arrived_at.checked_sub(in_queue).filter(|_| self.receives <= 1)
    }

    /// Only records with the same limit share a batch. So a window's end goes alone, and parts its
    /// window's records from the next one's.
    pub fn size_limit(&self) -> Option<usize> {
        if self.is_window_end() { Some(1) } else { self.bisect_size }
    }
}
