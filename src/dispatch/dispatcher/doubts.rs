//! Dead letters that wait a moment, because their last failure may be the first sign of an outage.
//!
//! After a restart, records bring their receive counts with them, and the breaker knows nothing yet.

use std::collections::HashSet;

use tokio::time::Instant;

use super::Dispatcher;
use crate::Failure;
use crate::dispatch::CallId;
use crate::dispatch::job::Job;
use crate::source::{Settlement, Token};

pub(super) struct Doubt {
    /// It still counts as taken from its backlog, so its key waits.
    pub job: Job,
    pub failure: Failure,
    pub call: CallId,
    pub failed_at: Instant,
    pub until: Instant,
}

impl Dispatcher {
    /// The breaker's opening spares a record. A success, or the end of the wait, condemns it.
    pub(super) fn resolve_doubts(&mut self, now: Instant) {
        for doubt in std::mem::take(&mut self.doubts) {
            let is_ending = self.phase.is_ending();
            let is_own_failure = now >= doubt.until || self.successes.since(doubt.call);
            // Only a receive count that came from elsewhere is worth leaving to the next worker.
            let can_pass_on = is_ending && doubt.job.attempt > 1 && !doubt.job.is_last();
            if self.breaker.is_open() || (can_pass_on && !is_own_failure) {
                let Doubt { mut job, failed_at, .. } = doubt;
                (job.failed_at, job.is_excused, job.is_blamed) = (Some(failed_at), true, true);
                job.not_before = Some(failed_at + self.policy.backoff.initial);
                self.partitions.of(job.partition).put_back(job);
            } else if is_own_failure || is_ending {
                let Doubt { job, failure, .. } = doubt;
                self.settle(&job, Settlement::Dead { failure, attempts: job.attempt });
            } else {
                self.doubts.push(doubt);
            }
        }
    }

    pub(super) fn recall_doubts(&mut self, recalled: &HashSet<Token>) {
        let leaving: Vec<_> =
            self.doubts.extract_if(.., |doubt| recalled.contains(&doubt.job.token)).collect();
        leaving.iter().for_each(|doubt| self.settle_and_move_on(&doubt.job, Settlement::Unstarted));
    }
}
