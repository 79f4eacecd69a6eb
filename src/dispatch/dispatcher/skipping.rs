//! Takes a record out of its key's way, on an operator's order. The next of its key waits until it has gone.

use std::collections::HashSet;
use std::time::Duration;

use tokio::time::Instant;

use super::{Action, Dispatcher};
use crate::dispatch::in_flight::RecordName;
use crate::dispatch::job::Job;
use crate::dispatch::skips::{Skip, SkipOrder, SkipProgress};
use crate::record::Failure;
use crate::source::{Settlement, Token};

/// A call that began after its order, for a record that may have healthy twins, is stopped once it is this old.
const HUNG_AFTER: Duration = Duration::from_secs(10);

impl Dispatcher {
    /// Replaces the standing orders. One that was here before keeps its progress.
    pub fn set_skips(&mut self, now: Instant, orders: Vec<SkipOrder>, can_dead_letter: bool) {
        self.skips.can_dead_letter = can_dead_letter;
        self.skips.all.retain(|skip| orders.contains(&skip.order));
        for order in orders {
            if self.skips.all.iter().any(|skip| skip.order == order) {
                continue;
            }
            let progress =
                if can_dead_letter || order.discard { SkipProgress::Watching } else { SkipProgress::Refused };
            self.skips.all.push(Skip { order, progress, token: None });
            self.carry_out(now, self.skips.all.len() - 1, Duration::ZERO);
        }
    }

    pub fn carry_out_skips(&mut self, now: Instant) {
        (0..self.skips.all.len()).for_each(|place| self.carry_out(now, place, HUNG_AFTER));
    }

    pub fn skip_progress(&self) -> Vec<(SkipOrder, SkipProgress)> {
        self.skips.all.iter().map(|skip| (skip.order.clone(), skip.progress)).collect()
    }

    /// Looks for an order's record among those that are here already. Of twins, the oldest is the one that is stuck.
    fn carry_out(&mut self, now: Instant, place: usize, least_call_age: Duration) {
        let skip = &mut self.skips.all[place];
        if skip.progress != SkipProgress::Watching {
            return;
        }
        let id = &skip.order.id;
        if let Some((&token, _)) = self.dead_lettering.iter().find(|(_, record)| record.name.is(id)) {
            self.actions.extend(skip.order.discard.then_some(Action::DropDeadLetter(token)));
            return skip.advance(SkipProgress::Sending, Some(token));
        }
        let deferred = self.deferrals.iter().map(|deferral| &deferral.job);
        let waiting =
            self.partitions.heads().chain(deferred).filter(|job| may_be_stuck(job)).map(|job| (job, None));
        let old_calls = self.calls.iter().filter(|(_, call)| now - call.started_at >= least_call_age);
        let running = old_calls.flat_map(|(&id, call)| call.jobs.iter().map(move |job| (job, Some(id))));
        let named = waiting.chain(running).filter(|(job, _)| RecordName::of(job).is(id));
        match named.min_by_key(|(job, _)| job.token) {
            None => {}
            Some((job, _)) if job.is_window_end() => skip.advance(SkipProgress::WindowEnd, None),
            Some((job, Some(call))) => {
                skip.advance(SkipProgress::Stopping, Some(job.token));
                self.actions.push(Action::Stop(call));
            }
            Some((job, None)) => {
                let token = job.token;
                skip.token = Some(token);
                let job = self.take_waiting(token);
                self.skip(&job, job.attempts_made(), false);
            }
        }
    }

    fn take_waiting(&mut self, token: Token) -> Job {
        let deferred = self.deferrals.extract_if(.., |deferral| deferral.job.token == token).next();
        let tokens = HashSet::from([token]);
        let from_backlog =
            || self.partitions.iter_mut().find_map(|backlog| backlog.take_heads(&tokens).pop());
        deferred.map(|deferral| deferral.job).or_else(from_backlog).expect("it was just seen waiting")
    }

    /// Dead-letters or discards a record that was taken from its backlog, and that an order names.
    pub(super) fn skip(&mut self, job: &Job, attempts: u32, is_revoked: bool) {
        self.quarantine.end_trial(None, job.token);
        let is_discarded = !self.skips.can_dead_letter;
        let skip = self.skips.of(job).expect("only a record that an order names is skipped");
        self.telemetry.skipped(&job.message.id, &skip.order.by, is_discarded);
        if is_discarded {
            skip.advance(SkipProgress::Discarded, None);
            return self.settle(job, Settlement::Ack);
        }
        skip.advance(SkipProgress::Sending, Some(job.token));
        let after = job.last_error.as_ref().map(|error| format!(", after: {error}")).unwrap_or_default();
        let failure = Failure::reject(format!("skipped by {}{after}", skip.order.by));
        if is_revoked {
            self.dead_letter_revoked(job, failure, attempts);
        } else {
            self.dead_letter(job, failure, attempts);
        }
    }

    /// The source has been told what became of a record that was to be dead-lettered.
    pub fn dead_letter_settled(&mut self, token: Token, end: DeadLetterEnd) {
        if let Some(skip) = self.skips.of_token(token) {
            let progress = match end {
                DeadLetterEnd::Accepted => SkipProgress::DeadLettered,
                DeadLetterEnd::GivenBack => SkipProgress::Watching,
                DeadLetterEnd::Dropped => {
                    self.telemetry.skipped(&skip.order.id, &skip.order.by, true);
                    SkipProgress::Discarded
                }
            };
            skip.advance(progress, None);
        }
        self.dead_letter_ended(token);
    }

    /// The record has left this worker unfinished. It is skipped if it comes back.
    pub(super) fn watch_again(&mut self, token: Token) {
        if let Some(skip) = self.skips.of_token(token) {
            skip.advance(SkipProgress::Watching, None);
        }
    }
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum DeadLetterEnd {
    Accepted,
    GivenBack,
    /// The record was acknowledged with no dead letter, after [`Action::DropDeadLetter`].
    Dropped,
}

/// Where ids can repeat, a record that has yet to run for the first time is not the one that is stuck.
fn may_be_stuck(job: &Job) -> bool {
    job.message.has_unique_id() || job.first_started_at.is_some() || job.receives > 1
}
