//! Decides which records start, and how each is settled. It takes the time and events, and returns actions.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;
use tokio::time::Instant;

use super::backlog::{Backlog, Job};
use super::breaker::Breaker;
use super::demand::Demand;
use super::policy::{Circumstances, Verdict};
use super::rate_limit::RateLimit;
use super::{CallId, Item, Outcome, PerRecord, Policy};
use crate::observe::{Journal, Next};
use crate::source::{Delivery, Exhaustion, Room, Settlement, Token, earliest};
use crate::{Failure, FailureKind};

/// The most records that may wait out a backoff, or wait behind another of their key.
const MAX_HELD_BACK: usize = 10_000;
/// An open breaker draws no new record to probe with once this many have failed and wait.
const MAX_PROBED: usize = 100;
/// A record that will start within this time is worth fetching now.
const SOON: Duration = Duration::from_secs(1);

pub(crate) enum Action {
    Start(CallId, PerRecord<Item>),
    Stop(CallId),
    Settle(Token, Settlement),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Phase {
    Running,
    Paused,
    /// Since then, only a record on its last delivery may start, and only once.
    Draining(Instant),
    /// Nothing may start.
    Halted,
}

impl Phase {
    fn is_ending(self) -> bool {
        matches!(self, Self::Draining(_) | Self::Halted)
    }
}

struct Call {
    jobs: PerRecord<Job>,
    started_at: Instant,
}

pub(crate) struct Dispatcher {
    policy: Policy,
    phase: Phase,
    backlog: Backlog,
    calls: FxHashMap<CallId, Call>,
    calls_started: u64,
    /// Records in calls that the source no longer holds.
    revoked: HashSet<Token>,
    /// The keys that wait for a dead letter to be accepted.
    dead_lettering: BTreeMap<Token, Arc<str>>,
    breaker: Breaker,
    rate_limit: RateLimit,
    demand: Demand,
    rng: fastrand::Rng,
    journal: Journal,
    actions: Vec<Action>,
}

impl Dispatcher {
    pub fn new(policy: Policy, journal: Journal, rng: fastrand::Rng) -> Self {
        Self {
            phase: Phase::Running,
            backlog: Backlog::default(),
            calls: FxHashMap::default(),
            calls_started: 0,
            revoked: HashSet::new(),
            dead_lettering: BTreeMap::new(),
            breaker: Breaker::new(policy.breaker, policy.backoff.initial),
            rate_limit: RateLimit::new(policy.rate_limit),
            demand: Demand::default(),
            actions: Vec::new(),
            policy,
            rng,
            journal,
        }
    }

    pub fn offered(&mut self, now: Instant, deliveries: Vec<Delivery>) {
        for delivery in deliveries {
            let job = Job::new(now, delivery);
            self.demand.offered(job.size);
            self.backlog.push(job);
        }
    }

    /// A revoked record that has not started never will. A running one may finish, unless it is
    /// ordered: then it could land after the records that another worker handles behind it.
    pub fn revoked(&mut self, tokens: &[Token]) {
        let revoked: HashSet<Token> = tokens.iter().copied().collect();
        let removed = self.backlog.remove(&revoked);
        self.actions.extend(removed.into_iter().map(|token| Action::Settle(token, Settlement::Unstarted)));
        for (&id, call) in &self.calls {
            let lost = || call.jobs.iter().filter(|job| revoked.contains(&job.token));
            self.revoked.extend(lost().map(|job| job.token));
            if lost().any(|job| job.key().is_some()) {
                self.actions.push(Action::Stop(id));
            }
        }
        tokens.iter().for_each(|&token| self.dead_lettered(token));
    }

    pub fn dead_lettered(&mut self, token: Token) {
        if let Some(key) = self.dead_lettering.remove(&token) {
            self.backlog.finish(&key);
        }
    }

    pub fn returned(&mut self, now: Instant, id: CallId, outcomes: PerRecord<Outcome>) {
        let Some(Call { jobs, started_at }) = self.calls.remove(&id) else { return };
        let size = jobs.len();
        self.demand.returned(now, size, now - started_at);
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
            let key = job.key().cloned();
            let among = |keys: &HashSet<Arc<str>>| key.as_ref().is_some_and(|key| keys.contains(key));
            let is_revoked = !self.revoked.is_empty() && self.revoked.remove(&job.token);
            let together = matches!(outcome, Outcome::FailedTogether(_));
            job.not_before = None;
            let is_suspect = matches!(&outcome, Outcome::FailedTogether(failure) if failure.kind() != FailureKind::Unavailable);
            job.split_size = is_suspect.then_some(size.div_ceil(2));
            let settlement = match outcome {
                // A success behind a record that will run again must run again too, to end up after it.
                Outcome::Done if !among(&held_keys) => {
                    self.journal.handled(&job.message.id, job.attempt);
                    self.settle(&job, Settlement::Done);
                    continue;
                }
                Outcome::Failed(failure) | Outcome::FailedTogether(failure) if !among(&failed_keys) => {
                    // To the breaker, a call that fails whole is one failure.
                    let is_repeat = together && std::mem::replace(&mut call_counted, true);
                    let counts = !any_done && !is_repeat;
                    self.failed(now, &mut job, &failure, together, counts)
                }
                _ => None,
            };
            failed_keys.extend(key.clone());
            match settlement.or(is_revoked.then_some(Settlement::Unstarted)) {
                Some(settlement) if is_revoked => self.settle_and_move_on(&job, settlement),
                Some(settlement) => self.settle(&job, settlement),
                None => {
                    held_keys.extend(key);
                    staying.push(job);
                }
            }
        }
        staying.into_iter().rev().for_each(|job| self.backlog.put_back(job));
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
        match failure.kind() {
            FailureKind::Unavailable => self.breaker.trip(now),
            FailureKind::Retry | FailureKind::RetryAfter(_) if counts => {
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
            Verdict::GiveBack(delay) | Verdict::Rest { delay, .. } => match self.policy.exhaustion {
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
                job.is_blamed = !together;
            }
        }
        None
    }

    fn settle(&mut self, job: &Job, settlement: Settlement) {
        match (job.key(), &settlement) {
            (Some(key), Settlement::Dead { .. }) => {
                self.dead_lettering.insert(job.token, Arc::clone(key));
                self.actions.push(Action::Settle(job.token, settlement));
            }
            _ => self.settle_and_move_on(job, settlement),
        }
    }

    fn settle_and_move_on(&mut self, job: &Job, settlement: Settlement) {
        self.actions.push(Action::Settle(job.token, settlement));
        if let Some(key) = job.key() {
            self.backlog.finish(key);
        }
    }

    pub fn set_paused(&mut self, paused: bool) {
        if !self.phase.is_ending() {
            self.phase = if paused { Phase::Paused } else { Phase::Running };
        }
    }

    /// From now on, records are given back instead of started.
    pub fn drain(&mut self, now: Instant) {
        if !self.phase.is_ending() {
            self.phase = Phase::Draining(now);
        }
    }

    /// Stops the calls that are still running.
    pub fn halt(&mut self) {
        self.phase = Phase::Halted;
        self.actions.extend(self.calls.keys().copied().map(Action::Stop));
    }

    /// Stops waiting for dead letters, so that the records behind them are given back too.
    pub fn wind_up(&mut self) {
        std::mem::take(&mut self.dead_lettering).values().for_each(|key| self.backlog.finish(key));
    }

    /// Starts what can start, and returns all that is to be done. `starved` closes a batch early.
    pub fn step(&mut self, now: Instant, starved: bool) -> impl Iterator<Item = Action> {
        if self.phase.is_ending() {
            self.give_back(now);
        }
        self.backlog.wake(Some(now));
        while self.next_start(now, starved).is_some_and(|time| time <= now) {
            let jobs = if self.is_probing() {
                self.take_probe(now)
            } else {
                self.backlog.take_batch(self.policy.batch)
            };
            self.rate_limit.started(now, jobs.len());
            self.calls_started += 1;
            let id = CallId(self.calls_started);
            let items =
                jobs.iter().map(|job| Item { message: Arc::clone(&job.message), attempt: job.attempt });
            self.actions.push(Action::Start(id, items.collect()));
            self.calls.insert(id, Call { jobs, started_at: now });
        }
        self.actions.drain(..)
    }

    fn is_probing(&self) -> bool {
        self.phase == Phase::Running && self.breaker.is_open()
    }

    /// When the next call may start, if only time stands in its way.
    fn next_start(&self, now: Instant, starved: bool) -> Option<Instant> {
        if self.calls.len() >= self.policy.concurrency || matches!(self.phase, Phase::Paused | Phase::Halted)
        {
            return None;
        }
        let first = self.backlog.ready().next()?;
        let (load, limit) = (self.backlog.startable(), self.policy.batch);
        let is_full = load.records >= limit.records || load.bytes >= limit.bytes;
        let has_run = first.failed_at.is_some() || first.split_size.is_some();
        let closes_at = if self.is_probing() {
            self.breaker.next_probe()?
        } else if is_full || has_run || starved || self.phase != Phase::Running {
            now
        } else {
            first.arrived_at + self.policy.batching_window
        };
        Some(closes_at).max(self.rate_limit.next_start())
    }

    fn take_probe(&mut self, now: Instant) -> PerRecord<Job> {
        let wants_untried = self.breaker.wants_untried();
        self.breaker.probed(now);
        let probe =
            self.backlog.ready().min_by_key(|job| (job.failed_at.is_none() != wants_untried, job.failed_at));
        probe.map(|job| job.token).map(|token| self.backlog.take(token)).into_iter().collect()
    }

    /// Settles every waiting record, keeping what is left of its backoff, except those that the
    /// source would dead-letter for it.
    fn give_back(&mut self, now: Instant) {
        self.backlog.wake(None);
        let gets_a_try = |job: &Job| match self.phase {
            Phase::Draining(since) => job.is_last && job.failed_at.is_none_or(|time| time < since),
            _ => false,
        };
        let leaving: Vec<Token> =
            self.backlog.ready().filter(|job| !gets_a_try(job)).map(|job| job.token).collect();
        for token in leaving {
            let mut next = Some(self.backlog.take(token));
            let backoff = next.as_ref().and_then(|head| head.not_before).filter(|&until| until > now);
            while let Some(job) = next {
                next = self.backlog.take_behind(&job, |_| true);
                self.settle(
                    &job,
                    backoff.map_or(Settlement::Unstarted, |until| Settlement::Retry(until - now)),
                );
            }
        }
    }

    /// What to fetch, given that a read takes `round_trip`.
    pub fn room(&self, now: Instant, round_trip: Duration) -> Room {
        let startable = self.backlog.startable().records;
        let (held_back, some_wait) = (self.backlog.len() - startable, self.backlog.len() > 0);
        if self.phase != Phase::Running || held_back >= MAX_HELD_BACK {
            return Room::default();
        }
        let batch = self.policy.batch.records.min(self.demand.records_in(self.policy.batch.bytes));
        let capacity = self.policy.concurrency * batch;
        if self.breaker.is_open() {
            let needs_probe = self.backlog.len() < 3 * capacity + MAX_PROBED && !self.has_untried();
            return Room { records: usize::from(needs_probe), spare: 0, some_wait };
        }

        let rate = self.demand.rate(now, capacity);
        // The cap is for when fast records give way to slow ones, and the estimate is suddenly wrong.
        let prefetch = ((2.0 * rate * round_trip.as_secs_f64()).round() as usize).min((2 * capacity).max(20));
        let free = (self.policy.concurrency - self.calls.len()) * batch;
        let allowed = |period| match self.rate_limit.allowance(now, period) {
            0 => 0,
            allowance => allowance.max(batch),
        };
        let wanted = (free + prefetch).min(allowed(SOON / 2 + 2 * round_trip));
        let at_most = (wanted + (rate * SOON.as_secs_f64()) as usize).min(allowed(SOON + 2 * round_trip));
        Room { records: wanted.saturating_sub(startable), spare: at_most.saturating_sub(wanted), some_wait }
    }

    fn has_untried(&self) -> bool {
        self.backlog.ready().any(|job| job.failed_at.is_none())
    }

    pub fn wake_at(&self, now: Instant) -> Option<Instant> {
        // Under a slow rate limit, room opens shortly before the next start.
        let refill = self
            .rate_limit
            .next_start()
            .and_then(|start| start.checked_sub(SOON / 2))
            .filter(|&time| time > now);
        earliest([self.next_start(now, false), self.backlog.next_wake(), refill])
    }

    pub fn running(&self) -> usize {
        self.calls.len()
    }

    pub fn breaker_is_open(&self) -> bool {
        self.breaker.is_open()
    }

    pub fn is_empty(&self) -> bool {
        self.calls.is_empty() && self.backlog.len() == 0
    }
}
