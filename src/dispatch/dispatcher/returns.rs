//! What follows from the outcomes of a call.

use std::collections::HashSet;
use std::sync::Arc;

use tokio::time::Instant;

use super::{Action, Call, Dispatcher};
use crate::dispatch::backlog::Job;
use crate::dispatch::policy::{Circumstances, Verdict};
use crate::dispatch::{CallId, Outcome, PerRecord};
use crate::observe::{Count, Next, Timing};
use crate::source::{Exhaustion, Settlement};
use crate::{Error, Failure, FailureKind};

impl Dispatcher {
    pub fn returned(&mut self, now: Instant, id: CallId, outcomes: PerRecord<Outcome>) {
        let Some(Call { jobs, started_at }) = self.calls.remove(&id) else { return };
        let (size, partition) = (jobs.len(), jobs[0].partition);
        self.partitions.of(partition).calls -= 1;
        self.demand.returned(now, size, now - started_at);
        self.journal.meters().time(Timing::HandlerTime, [now - started_at]);
        let any_done = outcomes.iter().any(|outcome| matches!(outcome, Outcome::Done));
        let was_open = self.breaker.is_open();
        if any_done {
            self.breaker.succeeded();
        }

        let mut staying = Vec::new();
        // The keys in which a record has not succeeded, and those in which that record stays.
        let (mut failed_keys, mut held_keys) = (HashSet::new(), HashSet::new());
        let mut call_counted = false;
        for (mut job, outcome) in jobs.into_iter().zip(outcomes) {
            let among = |keys: &HashSet<Arc<str>>| job.key().is_some_and(|key| keys.contains(key));
            let (is_behind_failure, is_held_up) = (among(&failed_keys), among(&held_keys));
            let is_revoked = !self.revoked.is_empty() && self.revoked.remove(&job.token);
            let together = matches!(outcome, Outcome::FailedTogether(_));
            job.not_before = None;
            let is_suspect = matches!(&outcome, Outcome::FailedTogether(failure) if failure.kind() != FailureKind::Unavailable);
            job.split_size = is_suspect.then_some(size.div_ceil(2));
            let settlement = match outcome {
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
                    // To the breaker, a call that fails whole is one failure.
                    let is_repeat = together && std::mem::replace(&mut call_counted, true);
                    let counts = !any_done && !is_repeat;
                    self.failed(now, &mut job, &failure, together, counts)
                }
                _ => None,
            };
            failed_keys.extend(job.key().cloned());
            match settlement.or(is_revoked.then_some(Settlement::Unstarted)) {
                Some(settlement) if is_revoked => self.settle_and_move_on(&job, settlement),
                Some(settlement) => self.settle(&job, settlement),
                None => {
                    held_keys.extend(job.key().cloned());
                    staying.push(job);
                }
            }
        }
        staying.into_iter().rev().for_each(|job| self.partitions.of(partition).put_back(job));
        if self.breaker.is_open() != was_open {
            self.journal.breaker(self.breaker.is_open());
        }
    }

    /// Returns how to settle the record, or `None` if it stays.
    fn failed(
        &mut self,
        now: Instant,
        job: &mut Job,
        failure: &Failure,
        together: bool,
        counts: bool,
    ) -> Option<Settlement> {
        self.actions.extend(failure.is_fatal.then(|| Action::Fail(Error::Function(failure.to_string()))));
        match failure.kind() {
            FailureKind::Unavailable => self.breaker.trip(now),
            FailureKind::Retry | FailureKind::RetryAfter(_) if counts && !failure.is_postponement => {
                self.breaker.failed(now, &job.message.id)
            }
            _ => {}
        }
        let draining = self.phase.is_ending();
        let case = Circumstances { together, excused: self.breaker.excuses(now), draining };
        let verdict = self.policy.judge(job, failure, case, &mut self.rng);
        let next = match verdict {
            Verdict::DeadLetter => Next::DeadLetter,
            Verdict::Split(_) => Next::Split,
            Verdict::Rest { delay, spends_attempt: false } => Next::FreeRetry(delay),
            Verdict::GiveBack(delay) | Verdict::Rest { delay, .. } => match self.policy.terms.exhaustion {
                Exhaustion::Never => Next::EndlessRetry(delay),
                _ => Next::Retry(delay),
            },
        };
        self.journal.failed(&job.message.id, job.attempt, failure, next);
        match verdict {
            Verdict::DeadLetter => {
                return Some(Settlement::Dead { failure: failure.clone(), attempts: job.attempt });
            }
            Verdict::GiveBack(delay) => return Some(Settlement::Retry(delay)),
            Verdict::Split(delay) => job.not_before = Some(now + delay),
            Verdict::Rest { delay, spends_attempt } => {
                job.attempt += u32::from(spends_attempt);
                job.failed_at = Some(now);
                job.not_before = Some(now + delay);
                job.is_blamed = !together && !failure.is_postponement;
            }
        }
        None
    }
}
