//! What one record's failure says about an outage, and where the record goes.

use tokio::time::Instant;

use super::deferrals::OutageCheck;
use super::free_retries::FreeRetries;
use super::{Action, Dispatcher};
use crate::dispatch::CallId;
use crate::dispatch::job::{Job, RetryCause};
use crate::dispatch::policy::{FailureContext, RetryDecision};
use crate::record::{Error, Failure, FailureKind};
use crate::source::{RetryLimit, Settlement};
use crate::telemetry::AfterFailure;

/// Halving a larger batch would flood a dependency that has said that it is down.
const SMALL_BATCH: usize = 10;

/// What the records of a call share.
pub(super) struct EndedCall {
    pub now: Instant,
    pub call: CallId,
    pub size: usize,
    pub any_done: bool,
    pub free_retries: FreeRetries,
    /// The call failed whole, and the breaker has been told so.
    pub is_counted: bool,
    pub was_bisected: bool,
    /// The jitter that the records which a sink has failed share.
    pub sink_jitter: Option<fastrand::Rng>,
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
    Defer(Failure, OutageCheck),
}

/// What a failure says about an outage.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum OutageEvidence {
    /// Others have succeeded since the record first failed.
    OthersSucceed,
    /// A reject or a named delay is the handler's considered answer, and no sign of an outage.
    Deliberate,
    /// It could be an outage, and the breaker has learnt nothing that leaves it undecided.
    Known,
    /// It could be an outage, but the breaker needs more.
    New,
}

impl OutageEvidence {
    fn could_be_outage(self) -> bool {
        matches!(self, Self::Known | Self::New)
    }
}

impl Dispatcher {
    pub(super) fn failed(
        &mut self,
        ended: &mut EndedCall,
        job: &mut Job,
        failure: Failure,
        together: bool,
    ) -> Route {
        self.actions.extend(failure.is_fatal.then(|| Action::Fail(Error::function(failure.to_string()))));
        let evidence = self.weigh(ended, job, &failure, together);
        let case = self.failure_context(ended, job, &failure, evidence, together);
        let decision = if failure.is_from_sink {
            // With a delay each, the records of one object would come back as many small ones.
            let mut jitter = ended.sink_jitter.get_or_insert_with(|| self.rng.fork()).clone();
            self.policy.judge(job, &failure, case, &mut jitter)
        } else {
            self.policy.judge(job, &failure, case, &mut self.rng)
        };
        // In a batch that is being split, most records have done nothing wrong.
        let is_split = matches!(decision, RetryDecision::Bisect(_));
        if !failure.is_postponement() && !is_split && !job.is_window_end() {
            self.actions.push(Action::Failed(job.token, self.call_record(ended.now, job), failure.clone()));
        }
        if let Some(outage_check) = (decision == RetryDecision::DeadLetter)
            .then(|| self.outage_check(ended.now, job, evidence))
            .flatten()
        {
            self.telemetry.failed(
                &job.message.id,
                job.attempt,
                &failure,
                AfterFailure::DeadLetterUnlessOutage,
            );
            return Route::Defer(failure, outage_check);
        }
        match self.next_after(decision) {
            AfterFailure::FreeRetry(delay) if ended.size > 1 && !failure.is_postponement() => {
                ended.free_retries.add(job, &failure, delay);
            }
            next => self.telemetry.failed(&job.message.id, job.attempt, &failure, next),
        }
        if matches!(decision, RetryDecision::Bisect(_)) && !ended.was_bisected {
            self.telemetry.split_batch(ended.size, &failure);
        }
        match decision {
            RetryDecision::DeadLetter => Route::DeadLetter { failure, attempts: job.attempt },
            RetryDecision::Nack(delay) => Route::Settle(Settlement::Nack(delay)),
            RetryDecision::Leave => Route::Leave,
            RetryDecision::Bisect(delay) => {
                ended.was_bisected = true;
                job.bisect_size = Some(ended.size.div_ceil(2));
                job.not_before = (!delay.is_zero()).then(|| ended.now + delay);
                Route::Stay
            }
            RetryDecision::RetryInPlace { delay, spends_attempt } => {
                job.attempt += u32::from(spends_attempt);
                job.is_owed_attempt = spends_attempt && job.attempt <= job.receives;
                let is_unavailable = failure.kind() == FailureKind::Unavailable;
                let cause = RetryCause {
                    is_excused: (case.saves_receives || !spends_attempt) && !failure.is_postponement(),
                    is_blamed: (!together && !failure.is_postponement()) || (job.is_blamed && is_unavailable),
                    is_postponed: failure.is_deliberate_wait(),
                };
                job.wait_for_retry(ended.now, ended.now + delay, cause);
                self.actions.push(Action::WillRetry(job.token, job.attempt, ended.now + delay));
                self.note_retry(job, &failure);
                Route::Stay
            }
        }
    }

    /// Tells the breaker of the failure, if it could be part of an outage.
    fn weigh(
        &mut self,
        ended: &mut EndedCall,
        job: &mut Job,
        failure: &Failure,
        together: bool,
    ) -> OutageEvidence {
        // Successes after a postponement must not make the record look bad when it does fail.
        if failure.is_deliberate_wait() {
            return OutageEvidence::Deliberate;
        }
        let record = self.policy.identity(job);
        let is_first_here = job.first_failed_call.is_none()
            && !self.breakers(job.route).any(|breaker| breaker.has_seen_fail(&record));
        job.has_unseen_attempts |= is_first_here && job.attempt > 1;
        if self.successes_of(job.route).judge(ended.call, job) || ended.any_done {
            return OutageEvidence::OthersSucceed;
        }
        if !matches!(failure.kind(), FailureKind::Retry | FailureKind::Unavailable) {
            return OutageEvidence::Deliberate;
        }
        // To the breaker, a call that fails whole is one failure.
        if together && std::mem::replace(&mut ended.is_counted, true) {
            return OutageEvidence::Known;
        }
        let is_unavailable = failure.kind() == FailureKind::Unavailable;
        let is_new = self.count_failure(ended.now, ended.call, job, is_unavailable);
        if is_new { OutageEvidence::New } else { OutageEvidence::Known }
    }

    fn failure_context(
        &self,
        ended: &EndedCall,
        job: &Job,
        failure: &Failure,
        evidence: OutageEvidence,
        together: bool,
    ) -> FailureContext {
        let is_open = self.breaker_for(job.route).is_open();
        let others_succeed = evidence == OutageEvidence::OthersSucceed;
        // After a restart, the records of an outage may come back too few at a time to open the breaker.
        let failed_elsewhere = evidence == OutageEvidence::New && job.attempt > 1;
        let may_bisect = match failure.kind() {
            // It may hold good records beside those of a tenant that is down.
            FailureKind::Unavailable if !is_open => others_succeed,
            FailureKind::Unavailable if ended.size > SMALL_BATCH => false,
            _ => self.breaker.allows_bisect(),
        };
        FailureContext {
            together,
            others_succeed,
            saves_receives: is_open || failed_elsewhere || (evidence.could_be_outage() && job.is_excused),
            excused: self.is_excused(ended.now, job),
            may_bisect,
            draining: self.phase.is_ending(),
        }
    }

    /// What has to be known before this record is dead-lettered.
    fn outage_check(&self, now: Instant, job: &Job, evidence: OutageEvidence) -> Option<OutageCheck> {
        if !evidence.could_be_outage() || !self.policy.breaker || self.breaker_for(job.route).is_open() {
            return None;
        }
        // Waiting here, and perhaps running again, would not be leaving the message to its queue.
        if self.policy.capabilities.leaves_failures {
            return None;
        }
        if evidence == OutageEvidence::New || job.has_unseen_attempts || self.stopped_traffic(job.route) > 0 {
            return Some(OutageCheck::NextRecords);
        }
        let may_be_spread = job.key().is_some() && self.policy.capabilities.counts_held_elsewhere;
        if may_be_spread && self.partitions.startable() == 0 {
            return Some(OutageCheck::OtherWorkers);
        }
        let is_too_early = self.partitions.startable() > 0 || self.can_judge_at(now, job.route) > now;
        is_too_early.then_some(OutageCheck::ReadyRecords)
    }

    fn next_after(&self, decision: RetryDecision) -> AfterFailure {
        match decision {
            RetryDecision::DeadLetter => AfterFailure::DeadLetter,
            RetryDecision::Leave => AfterFailure::VisibilityTimeout,
            RetryDecision::Bisect(_) => AfterFailure::Split,
            RetryDecision::RetryInPlace { delay, spends_attempt: false } => AfterFailure::FreeRetry(delay),
            RetryDecision::Nack(delay) | RetryDecision::RetryInPlace { delay, .. } => {
                match self.policy.capabilities.retry_limit {
                    RetryLimit::Never => AfterFailure::EndlessRetry(delay),
                    _ => AfterFailure::Retry(delay),
                }
            }
        }
    }

    /// Keeps the counts that the next backoff and the next batch depend on.
    fn note_retry(&mut self, job: &mut Job, failure: &Failure) {
        let is_unavailable = failure.kind() == FailureKind::Unavailable;
        if !is_unavailable && !failure.is_postponement() {
            job.backoffs = job.backoffs.saturating_add(1);
        }
        if is_unavailable && job.is_blamed {
            // It shares a batch only with others like it, and so takes no healthy record down.
            job.bisect_size = Some(usize::MAX);
        }
        if is_unavailable && !self.breaker_for(job.route).is_open() {
            job.free_retries = job.free_retries.saturating_add(1);
        }
        self.actions.extend((job.is_excused || job.is_postponed).then_some(Action::Park(job.token)));
    }
}
