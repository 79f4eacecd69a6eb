//! Dead letters that wait a moment, because their last failure may be due to an outage.
//!
//! A breaker knows only what its own worker has seen. After a restart, records bring their receive counts
//! with them. And a fleet may spread the failing keys too thinly to open any breaker.

use std::collections::HashSet;

use tokio::time::Instant;

use super::failures::Ending;
use super::{Action, Dispatcher};
use crate::dispatch::CallId;
use crate::dispatch::job::{Job, RetryCause};
use crate::record::Failure;
use crate::source::{Settlement, Token};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Question {
    /// Do the next records here fail too?
    NextRecords,
    /// Do the records that are ready to start fail too?
    ReadyRecords,
    /// Do other workers hold failing records too?
    OtherWorkers,
}

pub(super) struct Doubt {
    /// It still counts as taken from its backlog, so its key waits.
    pub job: Job,
    pub failure: Failure,
    pub question: Question,
    pub call: CallId,
    pub failed_at: Instant,
    pub until: Instant,
}

impl Dispatcher {
    pub(super) fn defer_dead_letter(
        &mut self,
        ending: &Ending,
        job: Job,
        failure: Failure,
        question: Question,
    ) {
        let until = ending.now + self.policy.doubt(&job, self.breaker.stopped_traffic() > 0);
        self.actions.push(Action::Park(job.token));
        if question == Question::OtherWorkers || job.has_unseen_attempts {
            self.actions.push(Action::CountHeldElsewhere);
        }
        self.doubts.push(Doubt { job, failure, question, call: ending.call, failed_at: ending.now, until });
    }

    pub(super) fn resolve_doubts(&mut self, now: Instant) {
        if !self.doubts.is_empty() && !self.breaker.is_open() {
            self.breaker.weigh_stopped_traffic(now);
            self.report_breaker(false);
        }
        for mut doubt in std::mem::take(&mut self.doubts) {
            if self.is_answered(doubt.question) {
                doubt.until = doubt.until.min(self.breaker.can_judge_at(now));
            }
            let has_success = self.successes.since(doubt.call);
            let is_ending = self.phase.is_ending();
            // With one attempt, a record gets one call.
            let may_run_again = doubt.job.attempt > 1;
            if self.breaker.is_open() || (is_ending && may_run_again && !doubt.job.is_last()) {
                let until = doubt.failed_at + self.policy.backoff.initial;
                self.spare(doubt, until);
            } else if has_success && may_run_again && !is_ending && doubt.question != Question::ReadyRecords {
                // The success may be the end of the outage, so the record gets a try of its own.
                self.spare(doubt, now);
            } else if has_success || is_ending || now >= doubt.until {
                let Doubt { job, failure, .. } = doubt;
                self.dead_letter(&job, failure, job.attempt);
            } else {
                self.doubts.push(doubt);
            }
        }
    }

    fn is_answered(&self, question: Question) -> bool {
        question == Question::ReadyRecords && self.calls.is_empty() && self.partitions.startable() == 0
    }

    fn spare(&mut self, Doubt { mut job, failed_at, .. }: Doubt, until: Instant) {
        job.wait_for_retry(failed_at, until, RetryCause { is_excused: true, is_blamed: true });
        self.partitions.of(job.partition).put_back(job);
    }

    pub fn held_elsewhere(&mut self, now: Instant, records: usize) {
        let was_open = self.breaker.is_open();
        let mut is_wanted = self.doubts.iter().any(|doubt| doubt.job.has_unseen_attempts);
        for doubt in self.doubts.iter_mut().filter(|doubt| doubt.question == Question::OtherWorkers) {
            doubt.until = self.breaker.can_judge_at(now);
            is_wanted = true;
        }
        if is_wanted {
            self.breaker.add_held_elsewhere(now, self.partitions.len() + self.doubts.len(), records);
            self.report_breaker(was_open);
        }
    }

    pub(super) fn recall_doubts(&mut self, recalled: &HashSet<Token>) {
        let leaving: Vec<_> =
            self.doubts.extract_if(.., |doubt| recalled.contains(&doubt.job.token)).collect();
        leaving.iter().for_each(|doubt| self.settle(&doubt.job, Settlement::Release));
    }
}
