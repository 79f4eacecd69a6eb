//! What follows from the outcomes of a call.

use std::collections::HashSet;
use std::sync::Arc;

use tokio::time::Instant;

use super::doubts::{Doubt, Question};
use super::{Action, Call, Dispatcher};
use crate::dispatch::job::Job;
use crate::dispatch::policy::{Circumstances, Verdict};
use crate::dispatch::{CallId, Outcome, PerRecord};
use crate::observe::{Count, Next, Timing};
use crate::source::{Exhaustion, Settlement};
use crate::{Error, Failure, FailureKind};

/// What the records of a call share.
struct Ending {
    now: Instant,
    call: CallId,
    size: usize,
    any_done: bool,
    /// The call failed whole, and the breaker has been told so.
    is_counted: bool,
    was_split: bool,
}

/// Where a record goes after its call.
enum Route {
    Settle(Settlement),
    Stay,
    Doubt(Failure, Question),
}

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
                        (question == Question::WhatOthersHold || job.has_unseen_attempts)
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

    fn failed(&mut self, ending: &mut Ending, job: &mut Job, failure: Failure, together: bool) -> Route {
        let now = ending.now;
        self.actions.extend(failure.is_fatal.then(|| Action::Fail(Error::Function(failure.to_string()))));
        let is_unavailable = failure.kind() == FailureKind::Unavailable;
        let is_first_here = job.first_failed_call.is_none() && !self.breaker.has_seen_fail(&job.message.id);
        job.has_unseen_attempts |= is_first_here && job.attempt > 1;
        let others_succeed = self.successes.judge(ending.call, job) || ending.any_done;
        // A reject or a named delay is the handler's considered answer, and no sign of an outage.
        let could_be_outage = !others_succeed && (is_unavailable || failure.kind() == FailureKind::Retry);
        // To the breaker, a call that fails whole is one failure.
        let is_evidence = could_be_outage && !(together && std::mem::replace(&mut ending.is_counted, true));
        let is_in_doubt =
            is_evidence && self.breaker.failed(now, ending.call, &job.message.id, is_unavailable);

        let is_open = self.breaker.is_open();
        // After a restart, the records of an outage may come back too few at a time to open the breaker.
        let failed_elsewhere = is_in_doubt && job.attempt > 1;
        let saves_receives = is_open || failed_elsewhere || (could_be_outage && job.is_excused);
        let case = Circumstances {
            together,
            others_succeed,
            saves_receives,
            excused: self.breaker.excuses(now, job.sent_at()),
            // While others succeed, an unavailable batch holds good records beside another tenant's.
            may_split: if is_unavailable { others_succeed && !is_open } else { self.breaker.allows_split() },
            draining: self.phase.is_ending(),
        };
        let verdict = self.policy.judge(job, &failure, case, &mut self.rng);
        let is_fifo = job.key().is_some() && !self.policy.terms.is_log;
        let may_be_outage = could_be_outage && self.policy.breaker && !is_open;
        let may_be_start = is_in_doubt || job.has_unseen_attempts || self.breaker.stopped_traffic() > 0;
        let question = match verdict {
            Verdict::DeadLetter if may_be_outage && may_be_start => Some(Question::WhatComesNext),
            Verdict::DeadLetter if may_be_outage && self.partitions.startable() > 0 => {
                Some(Question::WhatWaitsHere)
            }
            Verdict::DeadLetter if may_be_outage && is_fifo => Some(Question::WhatOthersHold),
            _ => None,
        };
        let next = match verdict {
            _ if question.is_some() => Next::DeadLetterUnlessOutage,
            Verdict::DeadLetter => Next::DeadLetter,
            Verdict::Split(_) => Next::Split,
            Verdict::Rest { delay, spends_attempt: false } => Next::FreeRetry(delay),
            Verdict::GiveBack(delay) | Verdict::Rest { delay, .. } => match self.policy.terms.exhaustion {
                Exhaustion::Never => Next::EndlessRetry(delay),
                _ => Next::Retry(delay),
            },
        };
        self.journal.failed(&job.message.id, job.attempt, &failure, next);
        if let Some(question) = question {
            return Route::Doubt(failure, question);
        }
        match verdict {
            Verdict::DeadLetter => return Route::Settle(Settlement::Dead { failure, attempts: job.attempt }),
            Verdict::GiveBack(delay) => return Route::Settle(Settlement::Retry(delay)),
            Verdict::Split(delay) => {
                ending.was_split = true;
                job.split_size = Some(ending.size.div_ceil(2));
                job.not_before = (!delay.is_zero()).then(|| now + delay);
            }
            Verdict::Rest { delay, spends_attempt } => {
                job.attempt += u32::from(spends_attempt);
                job.failed_at = Some(now);
                job.not_before = Some(now + delay);
                job.is_blamed = (!together && !failure.is_postponement) || (job.is_blamed && is_unavailable);
                // So that it takes no healthy record down with it.
                job.split_size = job.split_size.or((is_unavailable && job.is_blamed).then_some(usize::MAX));
                job.is_excused = (saves_receives || !spends_attempt) && !failure.is_postponement;
                job.free_retries = job.free_retries.saturating_add(u8::from(is_unavailable && !is_open));
                self.actions.extend(job.is_excused.then_some(Action::Park(job.token)));
            }
        }
        Route::Stay
    }
}
