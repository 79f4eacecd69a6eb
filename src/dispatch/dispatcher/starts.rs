//! Which records start, and when.

use std::collections::HashSet;
use std::sync::Arc;

use tokio::time::Instant;

use super::appetite::SOON;
use super::{Action, Call, Dispatcher, Phase};
use crate::Failure;
use crate::dispatch::backlog::{Backlog, Job};
use crate::dispatch::{CallId, Item, PerRecord};
use crate::observe::{Count, Next};
use crate::source::{Partition, Settlement, earliest};

impl Dispatcher {
    /// Starts what can start, and returns all that is to be done. `starved` closes a batch early.
    pub fn step(&mut self, now: Instant, starved: bool) -> impl Iterator<Item = Action> {
        if self.phase.is_ending() {
            self.give_back(now);
        }
        self.partitions.iter_mut().for_each(|backlog| backlog.wake(Some(now)));
        while let Some((_, partition)) = self.next_start(now, starved).filter(|&(time, _)| time <= now) {
            let mut jobs = if self.is_probing() {
                self.take_expired(now, partition).unwrap_or_else(|| self.take_probe(now))
            } else {
                self.partitions.of(partition).take_batch(self.policy.batch)
            };
            if jobs.iter().any(|job| job.has_expired(now)) {
                jobs = self.without_expired(now, jobs);
            }
            let Some(first) = jobs.first() else { continue };
            self.partitions.of(first.partition).calls += 1;
            self.rate_limit.started(now, jobs.len());
            self.journal.count(Count::Invoked, if first.is_window_end() { 0 } else { jobs.len() });
            self.calls_started += 1;
            let id = CallId(self.calls_started);
            let items =
                jobs.iter().map(|job| Item { message: Arc::clone(&job.message), attempt: job.attempt });
            self.actions.push(Action::Start(id, items.collect()));
            self.calls.insert(id, Call { jobs, started_at: now });
        }
        self.actions.drain(..)
    }

    pub fn wake_at(&self, now: Instant) -> Option<Instant> {
        // Under a slow rate limit, room opens shortly before the next start.
        let refill = self.rate_limit.next_start().and_then(|start| start.checked_sub(SOON / 2));
        let rested = self.partitions.iter().filter_map(Backlog::next_wake).min();
        earliest([
            self.next_start(now, false).map(|(time, _)| time),
            rested,
            refill.filter(|&time| time > now),
        ])
    }

    fn is_probing(&self) -> bool {
        self.phase == Phase::Running && self.breaker.is_open()
    }

    /// The backlogs that may have another call.
    fn free_backlogs(&self) -> impl Iterator<Item = &Backlog> {
        let one_at_a_time = self.policy.terms.is_log && self.policy.takes_batches;
        self.partitions
            .iter()
            .filter(move |backlog| !backlog.is_suspended && (!one_at_a_time || backlog.calls == 0))
    }

    /// When the next call may start, if only time stands in its way. The oldest record goes first.
    fn next_start(&self, now: Instant, starved: bool) -> Option<(Instant, Partition)> {
        if self.calls.len() >= self.policy.concurrency || matches!(self.phase, Phase::Paused | Phase::Halted)
        {
            return None;
        }
        let candidates = self.free_backlogs().filter_map(|backlog| {
            let first = backlog.ready().next()?;
            let (load, limit) = (backlog.startable(), self.policy.batch);
            let is_full = load.records >= limit.records || load.bytes >= limit.bytes;
            let has_run = first.failed_at.is_some() || first.split_size.is_some();
            let closes_at = if self.is_probing() {
                earliest([self.breaker.next_probe(), first.expires_at])?
            } else if is_full || has_run || starved || self.phase != Phase::Running {
                now
            } else {
                first.arrived_at + self.policy.batching_window
            };
            Some((closes_at.max(now), first.token, first.partition))
        });
        let (closes_at, _, partition) = candidates.min()?;
        Some((self.rate_limit.next_start().map_or(closes_at, |allowed| allowed.max(closes_at)), partition))
    }

    /// A record that is too old must not use up a probe, or after a long outage none would reach the handler.
    fn take_expired(&mut self, now: Instant, partition: Partition) -> Option<PerRecord<Job>> {
        let backlog = self.partitions.of(partition);
        let token = backlog.ready().next().filter(|job| job.has_expired(now))?.token;
        Some([backlog.take(token)].into())
    }

    fn take_probe(&mut self, now: Instant) -> PerRecord<Job> {
        let wants_untried = self.breaker.wants_untried();
        self.breaker.probed(now);
        let ready = self.free_backlogs().flat_map(Backlog::ready);
        let probe = ready.min_by_key(|job| {
            (job.has_expired(now), job.failed_at.is_none() != wants_untried, job.failed_at, job.token)
        });
        let probe = probe.map(|job| (job.partition, job.token));
        probe.map(|(partition, token)| self.partitions.of(partition).take(token)).into_iter().collect()
    }

    /// Dead-letters the records that are too old. Those behind them wait until the letters are accepted.
    fn without_expired(&mut self, now: Instant, jobs: PerRecord<Job>) -> PerRecord<Job> {
        let (mut starting, mut waiting, mut held_keys) = (PerRecord::new(), Vec::new(), HashSet::new());
        for job in jobs {
            if job.has_expired(now) {
                let failure = Failure::reject("the record is older than max_record_age");
                self.journal.failed(&job.message.id, job.attempt, &failure, Next::DeadLetter);
                self.settle(&job, Settlement::Dead { failure, attempts: job.attempt - 1 });
                held_keys.extend(job.key().cloned());
            } else if job.key().is_some_and(|key| held_keys.contains(key)) {
                waiting.push(job);
            } else {
                starting.push(job);
            }
        }
        waiting.into_iter().rev().for_each(|job| self.partitions.of(job.partition).put_back(job));
        starting
    }

    /// Settles every waiting record, keeping what is left of its backoff, except those that the
    /// source would dead-letter for it.
    fn give_back(&mut self, now: Instant) {
        self.partitions.iter_mut().for_each(|backlog| backlog.wake(None));
        let gets_a_try = |job: &Job| match self.phase {
            Phase::Draining(since) => job.is_last && job.failed_at.is_none_or(|time| time < since),
            _ => false,
        };
        let leaving =
            self.partitions.ready().filter(|job| !gets_a_try(job)).map(|job| (job.partition, job.token));
        for (partition, token) in leaving.collect::<Vec<_>>() {
            let mut next = Some(self.partitions.of(partition).take(token));
            let backoff = next.as_ref().and_then(|head| head.not_before).filter(|&until| until > now);
            while let Some(job) = next {
                next = self.partitions.of(partition).take_behind(&job, |_| true);
                self.settle(
                    &job,
                    backoff.map_or(Settlement::Unstarted, |until| Settlement::Retry(until - now)),
                );
            }
        }
    }
}
