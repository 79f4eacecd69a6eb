//! What follows from the outcomes of a call.

use std::collections::{BTreeSet, HashSet, VecDeque};
use std::sync::Arc;

use tokio::time::Instant;

use super::doubts::{Doubt, Question};
use super::failures::{Ending, Route};
use super::{Action, Call, Dispatcher, Phase};
use crate::dispatch::job::Job;
use crate::dispatch::{CallId, Outcome, PerRecord};
use crate::record::FailureKind;
use crate::source::Settlement;
use crate::telemetry::{Count, Timing};

impl Dispatcher {
    pub fn returned(&mut self, now: Instant, id: CallId, outcomes: PerRecord<Outcome>) {
        if self.policy.capabilities.leaves_failures {
            for job in self.calls.get_mut(&id).into_iter().flat_map(|call| &mut call.jobs) {
                job.is_final = self.policy.is_final(job, self.breaker.excuses(now, job.sent_at()));
            }
        }
        if self.policy.shares_receipts() {
            self.look_for_deletes(id, outcomes);
        } else {
            self.conclude(now, id, outcomes);
        }
    }

    pub(super) fn conclude(&mut self, now: Instant, id: CallId, outcomes: PerRecord<Outcome>) {
        let Some(Call { jobs, started_at }) = self.calls.remove(&id) else { return };
        let partition = jobs[0].partition;
        let was_open = self.breaker.is_open();
        let mut ending = self.end_call(now, id, started_at, &jobs, &outcomes);

        let (mut staying, mut leaving, mut left_keys) = (Vec::new(), VecDeque::new(), BTreeSet::new());
        let shares_receipts = self.policy.shares_receipts();
        let next_size = if self.policy.capabilities.bisects { ending.size.div_ceil(2) } else { ending.size };
        // The attempts of a batch that is dead-lettered whole.
        let mut shared_attempts = None;
        // The keys in which a record has not succeeded, and those in which that record stays.
        let (mut failed_keys, mut held_keys) = (HashSet::new(), HashSet::new());
        for (mut job, outcome) in jobs.into_iter().zip(outcomes) {
            let among = |keys: &HashSet<Arc<str>>| job.key().is_some_and(|key| keys.contains(key));
            let (is_behind_failure, is_held_up) = (among(&failed_keys), among(&held_keys));
            let is_behind_left = job.key().is_some_and(|key| left_keys.contains(key));
            let is_revoked = !self.revoked.is_empty() && self.revoked.remove(&job.token);
            let together = matches!(outcome, Outcome::FailedTogether(_));
            let may_be_cause = matches!(&outcome, Outcome::FailedTogether(failure) if failure.kind() != FailureKind::Unavailable);
            job.not_before = None;
            job.has_run |= outcome.has_run();
            job.split_size = may_be_cause.then_some(next_size);
            let route = match outcome {
                Outcome::Skipped if !is_held_up => {
                    self.telemetry.count(Count::FilteredOut, 1);
                    self.settle(&job, Settlement::Ack);
                    continue;
                }
                // A success behind a record that will run again must run again too, to end up after it.
                // But what a function does not list is deleted, as in Lambda.
                Outcome::Done if !is_held_up || shares_receipts => {
                    if !job.is_window_end() {
                        self.telemetry.handled(&job.message.id, job.attempt);
                    }
                    // If SQS was misread and the message exists, deleting it would lose it.
                    self.settle(&job, if job.is_gone { Settlement::Leave } else { Settlement::Ack });
                    continue;
                }
                Outcome::Failed(failure) | Outcome::FailedTogether(failure)
                    if !is_behind_failure
                        || (!is_held_up && self.policy.ends_as_in_lambda(&job, &failure)) =>
                {
                    self.failed(&mut ending, &mut job, failure, together)
                }
                Outcome::FailedTogether(failure) if !is_held_up && shared_attempts.is_some() => {
                    Route::DeadLetter { failure, attempts: shared_attempts.unwrap_or(job.attempt) }
                }
                _ if is_behind_left => Route::Leave,
                Outcome::Failed(failure) | Outcome::FailedTogether(failure)
                    if shares_receipts && self.policy.leaves(&job, &failure) =>
                {
                    Route::Leave
                }
                // A function that was stopped may have failed some of its messages already.
                Outcome::Unfinished
                    if shares_receipts
                        && self.policy.capabilities.leaves_failures
                        && self.phase == Phase::Halted =>
                {
                    Route::Leave
                }
                _ => Route::Stay,
            };
            failed_keys.extend(job.key().cloned());
            if let (false, Route::DeadLetter { attempts, .. }) = (self.policy.capabilities.bisects, &route) {
                shared_attempts = Some(*attempts);
            }
            match route {
                Route::DeadLetter { failure, attempts } if is_revoked => {
                    self.actions.push(Action::DeadLetter(job.dead_record(failure, attempts)));
                    self.free_key(&job);
                }
                Route::DeadLetter { failure, attempts } => self.dead_letter(&job, failure, attempts),
                Route::Settle(settlement) => self.settle(&job, settlement),
                Route::Leave => {
                    self.last_left = Some(now);
                    held_keys.extend(job.key().cloned());
                    left_keys.extend(job.key().cloned());
                    leaving.push_back(job);
                }
                _ if is_revoked => self.settle(&job, Settlement::Release),
                Route::Stay => {
                    held_keys.extend(job.key().cloned());
                    staying.push(job);
                }
                Route::Doubt(failure, question) => {
                    held_keys.extend(job.key().cloned());
                    let until = now + self.policy.doubt(&job, self.breaker.stopped_traffic() > 0);
                    self.actions.push(Action::Park(job.token));
                    self.actions.extend(
                        (question == Question::OtherWorkers || job.has_unseen_attempts)
                            .then_some(Action::CountHeldElsewhere),
                    );
                    self.doubts.push(Doubt { job, failure, question, call: id, failed_at: now, until });
                }
            }
        }
        // A FIFO group comes back only when none of it is hidden.
        while let Some(job) = leaving.pop_front() {
            leaving.extend(self.partitions.of(partition).take_behind(&job, |_| true));
            self.settle(&job, Settlement::Leave);
        }
        staying.into_iter().rev().for_each(|job| self.partitions.of(partition).put_back(job));
        if ending.was_split {
            self.breaker.split();
        }
        self.report_breaker(was_open);
    }

    pub(super) fn report_breaker(&mut self, was_open: bool) {
        if self.breaker.is_open() != was_open {
            self.telemetry.breaker(!was_open);
        }
        if self.breaker.is_open() && !was_open {
            self.successes.breaker_opened();
        }
    }

    /// Frees the call's slot, and notes its time and its successes.
    fn end_call(
        &mut self,
        now: Instant,
        call: CallId,
        started_at: Instant,
        jobs: &[Job],
        outcomes: &[Outcome],
    ) -> Ending {
        let took = now - started_at;
        self.partitions.of(jobs[0].partition).calls -= 1;
        self.throughput.returned(now, jobs.len(), took);
        self.telemetry.metrics().time(Timing::HandlerTime, [took]);
        let results =
            || jobs.iter().zip(outcomes).map(|(job, outcome)| (job, matches!(outcome, Outcome::Done)));
        let mut any_done = false;
        for (job, _) in results().filter(|&(_, is_done)| is_done) {
            self.successes.add(call, job);
            any_done = true;
        }
        if any_done {
            self.breaker.succeeded(now, call);
        }
        if self.is_redelivered_group(jobs) {
            self.throughput.redelivered_returned(now, started_at);
        }
        if jobs.iter().any(Job::is_retry) {
            self.retries.returned(now, took, results().any(|(job, is_done)| is_done && job.is_retry()));
        }
        if !self.quarantine.is_unused() {
            jobs.iter().for_each(|job| self.quarantine.end_trial(Some(now), job.token));
        }
        Ending { now, call, size: jobs.len(), any_done, is_counted: false, was_split: false }
    }
}
