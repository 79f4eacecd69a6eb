//! What follows from the outcomes of a call.

use std::collections::HashSet;
use std::sync::Arc;

use tokio::time::Instant;

use super::doubts::{Doubt, Question};
use super::failures::{Ending, Route};
use super::{Action, Call, Dispatcher};
use crate::FailureKind;
use crate::dispatch::job::Job;
use crate::dispatch::{CallId, Outcome, PerRecord};
use crate::observe::{Count, Timing};
use crate::source::Settlement;

impl Dispatcher {
    pub fn returned(&mut self, now: Instant, id: CallId, outcomes: PerRecord<Outcome>) {
        let Some(Call { jobs, started_at }) = self.calls.remove(&id) else { return };
        let partition = jobs[0].partition;
        let was_open = self.breaker.is_open();
        let mut ending = self.end_call(now, id, started_at, &jobs, &outcomes);

        let mut staying = Vec::new();
        // The keys in which a record has not succeeded, and those in which that record stays.
        let (mut failed_keys, mut held_keys) = (HashSet::new(), HashSet::new());
        for (mut job, outcome) in jobs.into_iter().zip(outcomes) {
            let among = |keys: &HashSet<Arc<str>>| job.key().is_some_and(|key| keys.contains(key));
            let (is_behind_failure, is_held_up) = (among(&failed_keys), among(&held_keys));
            let is_revoked = !self.revoked.is_empty() && self.revoked.remove(&job.token);
            let together = matches!(outcome, Outcome::FailedTogether(_));
            let may_be_cause = matches!(&outcome, Outcome::FailedTogether(failure) if failure.kind() != FailureKind::Unavailable);
            job.not_before = None;
            job.split_size = may_be_cause.then_some(ending.size.div_ceil(2));
            let route = match outcome {
                Outcome::Skipped if !is_held_up => {
                    self.journal.count(Count::FilteredOut, 1);
                    self.settle(&job, Settlement::Done);
                    continue;
                }
                // A success behind a record that will run again must run again too, to end up after it.
                Outcome::Done if !is_held_up => {
                    if !job.is_window_end() {
                        self.journal.handled(&job.message.id, job.attempt);
                    }
                    self.settle(&job, Settlement::Done);
                    continue;
                }
                Outcome::Failed(failure) | Outcome::FailedTogether(failure) if !is_behind_failure => {
                    self.failed(&mut ending, &mut job, failure, together)
                }
                _ => Route::Stay,
            };
            failed_keys.extend(job.key().cloned());
            match route {
                Route::Settle(settlement) if is_revoked => self.settle_and_move_on(&job, settlement),
                Route::Settle(settlement) => self.settle(&job, settlement),
                _ if is_revoked => self.settle_and_move_on(&job, Settlement::Unstarted),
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
        staying.into_iter().rev().for_each(|job| self.partitions.of(partition).put_back(job));
        if ending.was_split {
            self.breaker.split();
        }
        self.report_breaker(was_open);
    }

    pub(super) fn report_breaker(&mut self, was_open: bool) {
        if self.breaker.is_open() != was_open {
            self.journal.breaker(!was_open);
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
        self.demand.returned(now, jobs.len(), took);
        self.journal.meters().time(Timing::HandlerTime, [took]);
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
            self.demand.redelivered_returned(now, started_at);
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
