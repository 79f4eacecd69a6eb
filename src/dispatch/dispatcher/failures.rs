//! What one record's failure says about an outage, and where the record goes.

use tokio::time::Instant;

use super::doubts::Question;
use super::{Action, Dispatcher};
use crate::dispatch::CallId;
use crate::dispatch::job::{Job, RetryCause};
use crate::dispatch::policy::{Circumstances, Verdict};
use crate::record::{Error, Failure, FailureKind};
use crate::source::{RetryLimit, Settlement};
use crate::telemetry::Next;

/// Halving a larger batch would flood a dependency that has said that it is down.
const SMALL_BATCH: usize = 10;

/// What the records of a call share.
pub(super) struct Ending {
    pub now: Instant,
    pub call: CallId,
    pub size: usize,
    pub any_done: bool,
    /// The call failed whole, and the breaker has been told so.
    pub is_counted: bool,
    pub was_split: bool,
}

/// Where a record goes after its call.
pub(super) enum Route {
    Settle(Settlement),
    DeadLetter {
        failure: Failure,
        attempts: u32,
    },
    Stay,
    /// It is left to its queue, and so are those behind it.
    Leave,
    Doubt(Failure, Question),
}

/// What a failure says about an outage.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Evidence {
    /// Others have succeeded since the record first failed.
    OthersSucceed,
    /// A reject or a named delay is the handler's considered answer, and no sign of an outage.
    Deliberate,
    /// It could be an outage, and the breaker has learnt nothing that leaves it undecided.
    Known,
    /// It could be an outage, but the breaker needs more.
    New,
}

impl Evidence {
    fn could_be_outage(self) -> bool {
        matches!(self, Self::Known | Self::New)
    }
}

impl Dispatcher {
    pub(super) fn failed(
        &mut self,
        ending: &mut Ending,
        job: &mut Job,
        failure: Failure,
        together: bool,
    ) -> Route {
        self.actions.extend(failure.is_fatal.then(|| Action::Fail(Error::Function(failure.to_string()))));
        let evidence = self.weigh(ending, job, &failure, together);
        let case = self.circumstances(ending, job, &failure, evidence, together);
        let verdict = self.policy.judge(job, &failure, case, &mut self.rng);
        if let Some(question) =
            (verdict == Verdict::DeadLetter).then(|| self.question(ending.now, job, evidence)).flatten()
        {
            self.telemetry.failed(&job.message.id, job.attempt, &failure, Next::DeadLetterUnlessOutage);
            return Route::Doubt(failure, question);
        }
        self.telemetry.failed(&job.message.id, job.attempt, &failure, self.next_after(verdict));
        match verdict {
            Verdict::DeadLetter => Route::DeadLetter { failure, attempts: job.attempt },
            Verdict::Nack(delay) => Route::Settle(Settlement::Nack(delay)),
            Verdict::Leave => Route::Leave,
            Verdict::Bisect(delay) => {
                ending.was_split = true;
                job.split_size = Some(ending.size.div_ceil(2));
                job.not_before = (!delay.is_zero()).then(|| ending.now + delay);
                Route::Stay
            }
            Verdict::RetryInPlace { delay, spends_attempt } => {
                job.attempt += u32::from(spends_attempt);
                let is_unavailable = failure.kind() == FailureKind::Unavailable;
                let cause = RetryCause {
                    is_excused: (case.saves_receives || !spends_attempt) && !failure.is_postponement,
                    is_blamed: (!together && !failure.is_postponement) || (job.is_blamed && is_unavailable),
                };
                job.wait_for_retry(ending.now, ending.now + delay, cause);
                self.note_retry(job, &failure);
                Route::Stay
            }
        }
    }

    /// Tells the breaker of the failure, if it could be part of an outage.
    fn weigh(&mut self, ending: &mut Ending, job: &mut Job, failure: &Failure, together: bool) -> Evidence {
        let is_first_here =
            job.first_failed_call.is_none() && !self.breaker.has_seen_fail(&self.policy.identity(job));
        job.has_unseen_attempts |= is_first_here && job.attempt > 1;
        if self.successes.judge(ending.call, job) || ending.any_done {
            return Evidence::OthersSucceed;
        }
        if !matches!(failure.kind(), FailureKind::Retry | FailureKind::Unavailable) {
            return Evidence::Deliberate;
        }
        // To the breaker, a call that fails whole is one failure.
        if together && std::mem::replace(&mut ending.is_counted, true) {
            return Evidence::Known;
        }
        let is_unavailable = failure.kind() == FailureKind::Unavailable;
        let is_new = self.breaker.failed(ending.now, ending.call, self.policy.identity(job), is_unavailable);
        if is_new { Evidence::New } else { Evidence::Known }
    }

    fn circumstances(
        &self,
        ending: &Ending,
        job: &Job,
        failure: &Failure,
        evidence: Evidence,
        together: bool,
    ) -> Circumstances {
        let is_open = self.breaker.is_open();
        let others_succeed = evidence == Evidence::OthersSucceed;
        // After a restart, the records of an outage may come back too few at a time to open the breaker.
        let failed_elsewhere = evidence == Evidence::New && job.attempt > 1;
        let may_split = match failure.kind() {
            // It may hold good records beside those of a tenant that is down.
            FailureKind::Unavailable if !is_open => others_succeed,
            FailureKind::Unavailable if ending.size > SMALL_BATCH => false,
            _ => self.breaker.allows_split(),
        };
        Circumstances {
            together,
            others_succeed,
            saves_receives: is_open || failed_elsewhere || (evidence.could_be_outage() && job.is_excused),
            excused: self.breaker.excuses(ending.now, job.sent_at()),
            may_split,
            draining: self.phase.is_ending(),
        }
    }

    /// What has to be known before this record is dead-lettered.
    fn question(&self, now: Instant, job: &Job, evidence: Evidence) -> Option<Question> {
        if !evidence.could_be_outage() || !self.policy.breaker || self.breaker.is_open() {
            return None;
        }
        // Waiting here, and perhaps running again, would not be leaving the message to its queue.
        if self.policy.capabilities.leaves_failures {
            return None;
        }
        if evidence == Evidence::New || job.has_unseen_attempts || self.breaker.stopped_traffic() > 0 {
            return Some(Question::NextRecords);
        }
        let may_be_spread = job.key().is_some() && self.policy.capabilities.counts_held_elsewhere;
        if may_be_spread && self.partitions.startable() == 0 {
            return Some(Question::OtherWorkers);
        }
        let is_too_early = self.partitions.startable() > 0 || self.breaker.can_judge_at(now) > now;
        is_too_early.then_some(Question::ReadyRecords)
    }

    fn next_after(&self, verdict: Verdict) -> Next {
        match verdict {
            Verdict::DeadLetter => Next::DeadLetter,
            Verdict::Leave => Next::VisibilityTimeout,
            Verdict::Bisect(_) => Next::Split,
            Verdict::RetryInPlace { delay, spends_attempt: false } => Next::FreeRetry(delay),
            Verdict::Nack(delay) | Verdict::RetryInPlace { delay, .. } => {
                match self.policy.capabilities.retry_limit {
                    RetryLimit::Never => Next::EndlessRetry(delay),
                    _ => Next::Retry(delay),
                }
            }
        }
    }

    /// Keeps the counts that the next backoff and the next batch depend on.
    fn note_retry(&mut self, job: &mut Job, failure: &Failure) {
        let is_unavailable = failure.kind() == FailureKind::Unavailable;
        if !is_unavailable && !failure.is_postponement {
            job.backoffs = job.backoffs.saturating_add(1);
        }
        if is_unavailable && job.is_blamed {
            // It shares a batch only with others like it, and so takes no healthy record down.
            job.split_size = Some(usize::MAX);
        }
        if is_unavailable && !self.breaker.is_open() {
            job.free_retries = job.free_retries.saturating_add(1);
        }
        self.actions.extend(job.is_excused.then_some(Action::Park(job.token)));
    }
}
