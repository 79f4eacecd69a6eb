//! Decides which records start, and how each is settled. It takes the time and events, and returns actions.

mod breakers;
mod census;
mod deferrals;
mod demand;
mod failures;
mod free_retries;
mod lanes;
mod long_calls;
mod quarantine;
mod releases;
mod renewals;
mod retries;
mod returns;
mod sharing;
mod skipping;
mod starts;
mod treatment;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::time::SystemTime;

use rustc_hash::FxHashMap;
use tokio::time::Instant;

use self::census::AwayRecords;
use self::deferrals::Deferral;
use self::lanes::Absences;
use self::long_calls::LongCalls;
use self::quarantine::Quarantine;
use self::renewals::Renewals;
use self::retries::Retries;
use self::sharing::Sharing;
pub(crate) use self::skipping::DeadLetterEnd;
use super::breaker::Breaker;
use super::in_flight::{InFlightState, Unfinished};
use super::job::Job;
use super::partitions::Partitions;
use super::rate_limit::RateLimit;
use super::routes::Routes;
use super::skips::{SkipProgress, Skips};
use super::successes::Successes;
use super::tenants::Tenants;
use super::throughput::ThroughputEstimate;
use super::{CallId, CallRecord, LiveLimits, PerRecord, Policy};
use crate::record::Failure;
use crate::source::{DeadRecord, Delivery, Partition, Settlement, Token};
use crate::telemetry::{Count, Telemetry, Timing};

pub(crate) enum Action {
    Start(CallId, PerRecord<CallRecord>),
    Stop(CallId),
    Settle(Token, Settlement),
    /// For the hooks. What becomes of the record is another action.
    Failed(Token, CallRecord, Failure),
    /// Its key waits for [`Dispatcher::dead_letter_settled`].
    DeadLetter(DeadRecord),
    /// An operator would rather lose the record than wait any longer for its dead letter.
    DropDeadLetter(Token),
    /// The record stays here, for this attempt at this time.
    WillRetry(Token, u32, Instant),
    /// The record waits through no fault of its own, perhaps for long.
    Park(Token),
    Unpark(Token),
    Renew(Token),
    PrepareCall(Token),
    CountHeldElsewhere,
    /// Stop the worker.
    Fail(crate::record::Error),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum DispatchPhase {
    Running,
    Paused,
    /// Since then, only a record on its last delivery may start: once, or for each attempt that it is owed.
    Draining(Instant),
    /// Nothing may start.
    Halted,
}

impl DispatchPhase {
    fn is_ending(self) -> bool {
        matches!(self, Self::Draining(_) | Self::Halted)
    }
}

struct RunningCall {
    jobs: PerRecord<Job>,
    started_at: Instant,
}

pub(crate) struct Dispatcher {
    policy: Policy,
    phase: DispatchPhase,
    partitions: Partitions,
    calls: FxHashMap<CallId, RunningCall>,
    calls_started: u64,
    records_in_calls: usize,
    /// Records in calls that the source has revoked or lost.
    revoked: HashSet<Token>,
    /// The records whose keys wait for their dead letters to be accepted.
    dead_lettering: BTreeMap<Token, Unfinished>,
    away: AwayRecords,
    long_calls: LongCalls,
    skips: Skips,
    deferrals: Vec<Deferral>,
    breaker: Breaker,
    successes: Successes,
    /// The breaker is open, and not just for some of a router's routes.
    is_outage: bool,
    routes: Routes,
    tenants: Tenants,
    absences: Absences,
    sharing: Option<Sharing>,
    retries: Retries,
    renewals: Renewals,
    quarantine: Quarantine,
    /// The source has no more to give until a batch is done.
    skips_window: bool,
    /// The source has no room for more of these, so their batches do not wait.
    full_partitions: BTreeSet<Partition>,
    next_shed: Option<Instant>,
    /// When a failed message was last left to its queue.
    last_left: Option<Instant>,
    rate_limit: RateLimit,
    throughput: ThroughputEstimate,
    rng: fastrand::Rng,
    telemetry: Telemetry,
    actions: Vec<Action>,
}

impl Dispatcher {
    pub fn new(policy: Policy, telemetry: Telemetry, rng: fastrand::Rng) -> Self {
        Self {
            phase: DispatchPhase::Running,
            partitions: Partitions::default(),
            calls: FxHashMap::default(),
            calls_started: 0,
            records_in_calls: 0,
            revoked: HashSet::new(),
            dead_lettering: BTreeMap::new(),
            away: AwayRecords::default(),
            long_calls: LongCalls::default(),
            skips: Skips::default(),
            deferrals: Vec::new(),
            breaker: Breaker::new(policy.breaker, policy.backoff.initial),
            successes: Successes::default(),
            is_outage: false,
            routes: Routes::new(&policy),
            tenants: Tenants::new(policy.tenant_concurrency),
            absences: Absences::default(),
            sharing: None,
            retries: Retries::default(),
            renewals: Renewals::default(),
            quarantine: Quarantine::default(),
            skips_window: false,
            full_partitions: BTreeSet::new(),
            next_shed: None,
            last_left: None,
            rate_limit: RateLimit::new(policy.rate_limit),
            throughput: ThroughputEstimate::default(),
            actions: Vec::new(),
            policy,
            rng,
            telemetry,
        }
    }

    pub fn offered(&mut self, now: Instant, deliveries: Vec<Delivery>) {
        let time = SystemTime::now();
        let records = || deliveries.iter().map(|it| &it.message).filter(|it| !it.is_window_end());
        self.telemetry.count(Count::Polled, records().count());
        let ages = records()
            .filter_map(|it| it.sent_at())
            .map(|sent_at| time.duration_since(sent_at).unwrap_or_default());
        self.telemetry.metrics().time(Timing::MessageAge, ages);
        if let Some(sharing) = &mut self.sharing {
            sharing.offered(&deliveries);
        }
        for delivery in deliveries {
            let mut job = Job::new(now, delivery);
            if let Some(format) = self.policy.event_format {
                job.size = job.size.max(format.size(&job.message));
            }
            self.throughput.offered(job.size);
            self.away.arrived(&mut job);
            self.assign_lanes(now, &mut job);
            if job.receives == 1 {
                self.breakers_mut(job.route).for_each(|breaker| breaker.arrived(now));
            }
            let (partition, token, has_tenant) = (job.partition, job.token, job.tenant.is_some());
            self.partitions.of(partition).push(job);
            if has_tenant {
                self.set_aside_if_over_limit(now, partition, token);
            }
        }
    }

    pub fn filtered(&mut self, now: Instant, records: usize) {
        self.throughput.count(now, 0, records);
        self.telemetry.count(Count::Polled, records);
        self.telemetry.count(Count::FilteredOut, records);
    }

    /// A running call with a lost record may finish, unless the record is ordered: then it could
    /// land after the records that another worker handles behind it.
    pub fn lost(&mut self, tokens: &[Token]) {
        self.revoked(tokens);
        for &token in tokens {
            self.renewed(token);
            self.watch_again(token);
        }
        let lost: HashSet<&Token> = tokens.iter().collect();
        let is_lost = |job: &Job| job.key().is_some() && lost.contains(&job.token);
        let calls = self.calls.iter().filter(|(_, call)| call.jobs.iter().any(is_lost));
        self.actions.extend(calls.map(|(&id, _)| Action::Stop(id)));
    }

    /// None of these records will start, or run again.
    pub fn revoked(&mut self, tokens: &[Token]) {
        let revoked: HashSet<Token> = tokens.iter().copied().collect();
        for backlog in self.partitions.iter_mut() {
            for token in backlog.remove(&revoked) {
                self.quarantine.end_trial(None, token);
                self.actions.push(Action::Settle(token, Settlement::Release));
            }
        }
        self.revoke_deferrals(&revoked);
        let running = self.calls.values().flat_map(|call| &call.jobs).map(|job| job.token);
        self.revoked.extend(running.filter(|token| revoked.contains(token)));
        tokens.iter().for_each(|&token| self.dead_letter_ended(token));
    }

    /// The record's dead letter was accepted or given up on, so the next of its key may come up.
    fn dead_letter_ended(&mut self, token: Token) {
        if let Some(Unfinished { partition, key_slot: Some(slot), .. }) = self.dead_lettering.remove(&token) {
            self.partitions.of(partition).finish(slot);
        }
    }

    fn dead_letter(&mut self, job: &Job, failure: Failure, attempts: u32) {
        let record = self.policy.identity(job);
        for breaker in self.breakers_mut(job.route).filter(|breaker| breaker.has_seen_fail(&record)) {
            breaker.dead_lettered();
        }
        self.actions.push(Action::DeadLetter(job.dead_record(failure, attempts)));
        if job.key().is_some() {
            self.dead_lettering.insert(job.token, Unfinished::new(job, InFlightState::DeadLettering));
        }
        if let Some(skip) = self.skips.of(job) {
            skip.advance(SkipProgress::Sending, Some(job.token));
        }
    }

    fn settle(&mut self, job: &Job, settlement: Settlement) {
        if let Some(skip) = self.skips.of(job) {
            let is_finished = settlement == Settlement::Ack;
            if is_finished {
                self.telemetry.handled_before_skip(&job.message.id, &skip.order.by);
            }
            skip.advance(if is_finished { SkipProgress::Handled } else { SkipProgress::Watching }, None);
        }
        self.actions.push(Action::Settle(job.token, settlement));
        self.free_key(job);
    }

    fn free_key(&mut self, job: &Job) {
        if let Some(slot) = job.key_slot {
            self.partitions.of(job.partition).finish(slot);
        }
    }

    pub fn set_suspended(&mut self, partition: Partition, is_suspended: bool) {
        self.partitions.of(partition).is_suspended = is_suspended;
    }

    pub fn set_paused(&mut self, paused: bool) {
        if !self.phase.is_ending() {
            self.phase = if paused { DispatchPhase::Paused } else { DispatchPhase::Running };
        }
    }

    /// Calls that are running finish, whatever the new limits.
    pub fn set_limits(&mut self, now: Instant, limits: LiveLimits) {
        self.policy.apply_limits(limits);
        self.tenants.set_limit(self.policy.tenant_concurrency);
        self.routes.apply_limits(&self.policy);
        self.rate_limit.set(now, self.policy.rate_limit);
    }

    /// The `concurrency` and the `rate_limit` that are in force.
    pub fn limits(&self) -> (usize, Option<f64>) {
        (self.policy.concurrency, self.policy.rate_limit)
    }

    /// From now on, records are given back instead of started.
    pub fn drain(&mut self, now: Instant) {
        if !self.phase.is_ending() {
            self.phase = DispatchPhase::Draining(now);
        }
    }

    /// Stops the calls that are still running.
    pub fn halt(&mut self) {
        self.phase = DispatchPhase::Halted;
        self.actions.extend(self.calls.keys().copied().map(Action::Stop));
    }

    /// Stops waiting for dead letters, so that the records behind them are given back too.
    pub fn flush(&mut self) {
        while let Some(&token) = self.dead_lettering.keys().next() {
            self.dead_letter_ended(token);
        }
    }

    pub fn running(&self) -> usize {
        self.calls.len()
    }

    pub fn breaker_is_open(&self) -> bool {
        self.is_outage
    }

    pub fn is_empty(&self) -> bool {
        self.calls.is_empty() && self.deferrals.is_empty() && self.partitions.len() == 0
    }
}

#[cfg(test)]
mod tests;
