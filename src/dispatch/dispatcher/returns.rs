//! What follows from the outcomes of a call.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use tokio::time::Instant;

use super::failures::{EndedCall, Route};
use super::free_retries::FreeRetries;
use super::treatment::{KeyState, Surroundings, Treatment};
use super::{Action, DispatchPhase, Dispatcher, RunningCall};
use crate::dispatch::job::Job;
use crate::dispatch::{CallId, PerRecord, RecordOutcome};
use crate::record::{Failure, FailureKind};
use crate::source::Settlement;
use crate::telemetry::{Count, Timing};

/// The records of a call that have not been settled on the spot, and what they mean for those behind them.
#[derive(Default)]
struct UnsettledRecords {
    keys: BTreeMap<Arc<str>, KeyState>,
    /// The attempts of a batch that is dead-lettered whole.
    shared_attempts: Option<u32>,
    staying: Vec<Job>,
    leaving: VecDeque<Job>,
}

impl UnsettledRecords {
    fn key_state(&self, job: &Job) -> KeyState {
        job.key().and_then(|key| self.keys.get(key)).copied().unwrap_or_default()
    }

    fn mark_key(&mut self, job: &Job, state: KeyState) {
        if let Some(key) = job.key() {
            self.keys.insert(Arc::clone(key), state.max(self.key_state(job)));
        }
    }
}

impl Dispatcher {
    pub fn returned(&mut self, now: Instant, id: CallId, outcomes: PerRecord<RecordOutcome>) {
        if self.policy.capabilities.leaves_failures {
            self.mark_final(now, id);
        }
        if self.policy.shares_receipts() {
            self.look_for_deletes(id, outcomes);
        } else {
            self.conclude(now, id, outcomes);
        }
    }

    fn mark_final(&mut self, now: Instant, id: CallId) {
        let Some(mut call) = self.calls.remove(&id) else { return };
        for job in &mut call.jobs {
            job.is_final = self.policy.is_final(job, self.is_excused(now, job));
        }
        self.calls.insert(id, call);
    }

    pub(super) fn conclude(&mut self, now: Instant, id: CallId, outcomes: PerRecord<RecordOutcome>) {
        let Some(RunningCall { jobs, started_at }) = self.calls.remove(&id) else { return };
        let (partition, route) = (jobs[0].partition, jobs[0].route);
        let was_open = self.breaker.is_open();
        let mut ended = self.end_call(now, id, started_at, &jobs, &outcomes);

        let mut unsettled = UnsettledRecords::default();
        for (job, outcome) in jobs.into_iter().zip(outcomes) {
            self.conclude_record(&mut ended, &mut unsettled, job, outcome);
        }
        ended.free_retries.report(&self.telemetry);

        // A FIFO group comes back only when none of it is hidden.
        while let Some(job) = unsettled.leaving.pop_front() {
            unsettled.leaving.extend(self.partitions.of(partition).take_behind(&job, |_| true));
            self.settle(&job, Settlement::Leave);
        }
        for job in unsettled.staying.into_iter().rev() {
            self.partitions.of(partition).put_back(job);
        }
        if ended.was_bisected {
            self.breaker.bisected();
        }
        self.report_route(route);
        self.report_breaker(now, was_open);
    }

    fn conclude_record(
        &mut self,
        ended: &mut EndedCall,
        unsettled: &mut UnsettledRecords,
        mut job: Job,
        outcome: RecordOutcome,
    ) {
        let is_revoked = !self.revoked.is_empty() && self.revoked.remove(&job.token);
        job.not_before = None;
        job.has_run |= outcome.has_run();
        job.bisect_size = self.next_batch_size(&outcome, ended.size);
        let around = Surroundings {
            key: unsettled.key_state(&job),
            shared_attempts: unsettled.shared_attempts,
            is_halted: self.phase == DispatchPhase::Halted,
        };
        let is_head = around.key == KeyState::Clear;
        job.failed_among = if matches!(outcome, RecordOutcome::FailedTogether(_)) { ended.size } else { 0 };
        match outcome.failure() {
            _ if !is_head => job.first_started_at = None,
            Some(failure) => job.note_failure(failure),
            None => {}
        }
        let route = match Treatment::of(&self.policy, &job, outcome, around) {
            Treatment::Judge { .. } | Treatment::Stay
                if around.key < KeyState::Waiting && self.skips.wants(&job) =>
            {
                unsettled.mark_key(&job, KeyState::Failed);
                return self.skip(&job, job.attempt, is_revoked);
            }
            Treatment::FilteredOut => {
                self.telemetry.count(Count::FilteredOut, 1);
                return self.settle(&job, Settlement::Ack);
            }
            Treatment::Handled => return self.handled(&job),
            Treatment::Judge { failure, together } => self.failed(ended, &mut job, failure, together),
            Treatment::DeadLetter { failure, attempts } => Route::DeadLetter { failure, attempts },
            Treatment::Leave => Route::Leave,
            Treatment::Stay => Route::Stay,
        };
        unsettled.mark_key(&job, KeyState::Failed);
        match route {
            Route::Settle(settlement) => {
                if let (true, Settlement::Nack(delay)) = (is_head, settlement) {
                    self.away.left(ended.now, &job, delay);
                }
                self.settle(&job, settlement)
            }
            Route::DeadLetter { failure, attempts } => {
                if !self.policy.capabilities.bisects {
                    unsettled.shared_attempts = Some(attempts);
                }
                if is_revoked {
                    self.dead_letter_revoked(&job, failure, attempts);
                } else {
                    self.dead_letter(&job, failure, attempts);
                }
            }
            Route::Leave => {
                self.last_left = Some(ended.now);
                if is_head {
                    self.away.left(ended.now, &job, self.policy.capabilities.visibility_timeout);
                }
                unsettled.mark_key(&job, KeyState::Left);
                unsettled.leaving.push_back(job);
            }
            Route::Stay | Route::Defer(..) if is_revoked => self.settle(&job, Settlement::Release),
            Route::Stay => {
                unsettled.mark_key(&job, KeyState::Waiting);
                unsettled.staying.push(job);
            }
            Route::Defer(failure, outage_check) => {
                unsettled.mark_key(&job, KeyState::Waiting);
                self.defer_dead_letter(ended, job, failure, outage_check);
            }
        }
    }

    /// After a call that failed whole, the size of the batch in which a record that may be the cause runs next.
    fn next_batch_size(&self, outcome: &RecordOutcome, size: usize) -> Option<usize> {
        match outcome {
            RecordOutcome::FailedTogether(failure) if failure.is_postponement() => None,
            RecordOutcome::FailedTogether(failure) if failure.kind() != FailureKind::Unavailable => {
                Some(if self.policy.capabilities.bisects { size.div_ceil(2) } else { size })
            }
            _ => None,
        }
    }

    fn handled(&mut self, job: &Job) {
        if !job.is_window_end() {
            self.telemetry.handled(&job.message.id, job.attempt);
        }
        // If the source was misread and the message exists, deleting it would lose it.
        self.settle(job, if job.is_gone { Settlement::Leave } else { Settlement::Ack });
    }

    /// The records behind it were revoked too, so its key has nothing to wait for.
    pub(super) fn dead_letter_revoked(&mut self, job: &Job, failure: Failure, attempts: u32) {
        self.actions.push(Action::DeadLetter(job.dead_record(failure, attempts)));
        self.free_key(job);
    }

    /// Frees the call's slot, and notes its time and its successes.
    fn end_call(
        &mut self,
        now: Instant,
        call: CallId,
        started_at: Instant,
        jobs: &[Job],
        outcomes: &[RecordOutcome],
    ) -> EndedCall {
        let took = now - started_at;
        self.partitions.of(jobs[0].partition).calls -= 1;
        self.records_in_calls -= jobs.len();
        self.throughput.returned(now, jobs.len(), took);
        self.telemetry.metrics().time(Timing::HandlerTime, [took]);
        let results =
            || jobs.iter().zip(outcomes).map(|(job, outcome)| (job, matches!(outcome, RecordOutcome::Done)));
        let mut any_done = false;
        for (job, _) in results().filter(|&(_, is_done)| is_done) {
            self.count_success(call, job);
            any_done = true;
        }
        if any_done {
            self.long_calls.longest_success.add(now, took);
            self.breakers_mut(jobs[0].route).for_each(|breaker| breaker.succeeded(now, call));
        }
        self.free_slot(now, took);
        self.lanes_ended(now, jobs, took, any_done);
        if self.is_redelivered_group(jobs) {
            self.throughput.redelivered_returned(now, started_at);
        }
        if jobs.iter().any(Job::is_retry) {
            self.retries.returned(now, took, results().any(|(job, is_done)| is_done && job.is_retry()));
        }
        if !self.quarantine.is_unused() {
            jobs.iter().for_each(|job| self.quarantine.end_trial(Some(now), job.token));
        }
        EndedCall {
            now,
            call,
            size: jobs.len(),
            any_done,
            is_counted: false,
            was_bisected: false,
            sink_jitter: None,
            free_retries: FreeRetries::default(),
        }
    }
}
