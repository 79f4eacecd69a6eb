//! A mapping's limits, and what a failure leads to under them.

use std::sync::Arc;
use std::time::Duration;

use super::AnyHandler;
use super::backlog::RecordLoad;
use super::job::{Job, RecordIdentity};
use super::limits::{ConfiguredLimits, LiveLimits};
use crate::config::Backoff;
use crate::config::check::TWELVE_HOURS;
use crate::handler::RouteTable;
use crate::record::{Failure, FailureKind};
use crate::source::event::EventFormat;
use crate::source::{Capabilities, HandlerKind, MappingSettings, RetryLimit};

/// Records that have failed together this often are parted, or with no last attempt they might never be.
const MOST_SHARED_FAILURES: u32 = 5;

/// A record that is unavailable is retried at least this often, unless the first backoff is longer.
const LONGEST_FREE_BACKOFF: Duration = Duration::from_secs(60);
/// A record that is always postponed must not keep a thread busy.
const SHORTEST_POSTPONEMENT: Duration = Duration::from_millis(100);
const LONGEST_DEFERRAL: Duration = Duration::from_secs(60);
/// How long a record is hidden when it is given back in an outage with one receive left.
const LAST_RECEIVE_DELAY: Duration = Duration::from_secs(8 * 60);

pub(crate) struct Policy {
    pub(super) configured: ConfiguredLimits,
    pub(super) concurrency: usize,
    /// Only once it has been below `concurrency`. It then stays, for the records that are in lanes.
    pub(super) tenant_concurrency: Option<usize>,
    pub(super) routes: Option<Arc<RouteTable>>,
    pub(super) batch: RecordLoad,
    pub(super) batching_window: Duration,
    pub(super) handler_timeout: Duration,
    pub(super) backoff: Backoff,
    pub(super) capabilities: Capabilities,
    pub(super) takes_batches: bool,
    pub(super) is_function: bool,
    /// For a Lambda function, whose batch is limited by the size of its event.
    pub event_format: Option<&'static dyn EventFormat>,
    pub(super) rate_limit: Option<f64>,
    pub(super) breaker: bool,
}

/// What surrounds a failure.
#[derive(Debug, Clone, Copy)]
pub(super) struct FailureContext {
    /// Other records were in the call, and failed with it.
    pub together: bool,
    /// It has failed before, and others have succeeded since.
    pub others_succeed: bool,
    /// There may be an outage, which the record has to outlast with the receives that it has left.
    pub saves_receives: bool,
    /// There seems to be an outage, so the record is probably not to blame.
    pub excused: bool,
    /// A batch that failed in an outage may still be halved, in search of a good record.
    pub may_bisect: bool,
    pub draining: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum RetryDecision {
    DeadLetter,
    /// The source delivers the record again after the delay, which spends an attempt.
    Nack(Duration),
    /// The queue delivers the message again when its visibility timeout ends.
    Leave,
    /// The record stays here, and runs again after the delay.
    RetryInPlace {
        delay: Duration,
        spends_attempt: bool,
    },
    /// The record runs again in a batch of half the size, to find the one at fault. Spends nothing.
    Bisect(Duration),
}

impl Policy {
    pub fn new(
        settings: &MappingSettings,
        handler: &dyn AnyHandler,
        capabilities: Capabilities,
        shared_limit: Option<usize>,
    ) -> Self {
        let batch_size = if handler.takes_batches() { settings.batch_size() } else { 1 };
        let is_function = handler.kind() == HandlerKind::Function;
        let batch_bytes =
            settings.batch_bytes - capabilities.window_state_bytes.min(settings.batch_bytes / 2);
        let routes = handler.routes();
        // A router's default is only there to raise the usual one, which a shared limit replaces.
        let handlers_default =
            handler.default_concurrency().filter(|_| routes.is_none() || shared_limit.is_none());
        let configured = ConfiguredLimits {
            concurrency: settings.most_calls(shared_limit, handlers_default),
            concurrency_ceiling: settings.concurrency_ceiling.min(shared_limit.unwrap_or(usize::MAX)),
            tenant_concurrency: settings.source.tenant_concurrency(),
            rate_limit: settings.rate_limit,
            batch_size,
        };
        let mut policy = Self {
            configured,
            concurrency: configured.concurrency,
            tenant_concurrency: None,
            routes,
            batch: RecordLoad { records: batch_size, bytes: batch_bytes },
            batching_window: settings.batching_window,
            handler_timeout: settings.handler_timeout,
            backoff: settings.backoff,
            capabilities,
            takes_batches: handler.takes_batches(),
            is_function,
            event_format: is_function.then(|| settings.source.event_format()),
            rate_limit: settings.rate_limit,
            breaker: settings.breaker,
        };
        policy.apply_limits(LiveLimits::default());
        policy
    }

    pub(super) fn apply_limits(&mut self, limits: LiveLimits) {
        let configured = self.configured;
        self.concurrency = limits
            .concurrency
            .map_or(configured.concurrency, |calls| calls.min(configured.concurrency_ceiling));
        let binding = configured.tenant_concurrency.filter(|&limit| limit < self.concurrency);
        self.tenant_concurrency = self.tenant_concurrency.or(binding);
        self.rate_limit = limits.rate_limit.or(configured.rate_limit);
        // A batch starts all its records at once, so it may not hold more than a second's allowance.
        let per_second = self.rate_limit.map_or(usize::MAX, |rate| (rate as usize).max(1));
        self.batch.records = configured.batch_size.min(per_second);
    }

    pub(super) fn has_lanes(&self) -> bool {
        self.tenant_concurrency.is_some() || self.routes.is_some()
    }

    /// Whether a tenant's message may be given back without that counting as an attempt. Its retries are then
    /// made in place, since a receive count could not tell the two apart.
    pub(super) fn has_free_receives(&self) -> bool {
        !self.capabilities.leaves_failures && self.capabilities.retry_limit != RetryLimit::LeftToSource
    }

    pub(super) fn identity(&self, job: &Job) -> RecordIdentity {
        if job.message.has_unique_id() {
            RecordIdentity::Id(job.message.id.clone())
        } else {
            RecordIdentity::Delivery(job.token)
        }
    }

    /// Whether the handler gets receipts, and so may delete messages or change their visibility.
    pub(super) fn shares_receipts(&self) -> bool {
        self.is_function && self.capabilities.has_receipts
    }

    /// Where failures are left to the queue: whether this one is dead-lettered instead. An outage cannot
    /// excuse the last receive, after which the queue would move the message, with no reason attached.
    pub(super) fn is_final(&self, job: &Job, excused: bool) -> bool {
        match self.capabilities.retry_limit {
            RetryLimit::DeadLetterAfter(most) => job.is_last() || (job.attempt >= most && !excused),
            RetryLimit::Never | RetryLimit::LeftToSource => false,
        }
    }

    /// Whether a plain retry would lead to a dead letter, from the worker or from the source itself.
    pub(super) fn is_last_attempt(&self, job: &Job, excused: bool, draining: bool) -> bool {
        if self.capabilities.leaves_failures {
            return self.is_final(job, excused) || job.is_last();
        }
        !excused && !job.is_window_end() && self.is_out_of_attempts(job, draining)
    }

    fn is_out_of_attempts(&self, job: &Job, draining: bool) -> bool {
        match self.capabilities.retry_limit {
            RetryLimit::DeadLetterAfter(most) => {
                // A count past the last attempt is made of deploys and crashes, so it earns a second try.
                let is_first_real_failure = most > 1 && job.attempt > most && !job.has_failed_here;
                let cannot_return = job.is_last() && draining && job.attempt >= job.receives;
                (job.attempt >= most && !is_first_real_failure) || cannot_return
            }
            RetryLimit::LeftToSource => job.is_last(),
            RetryLimit::Never => false,
        }
    }

    /// Whether this failure leaves the message alone. One that names a delay or an outage is obeyed as usual.
    pub(super) fn leaves(&self, job: &Job, failure: &Failure) -> bool {
        match failure.kind() {
            _ if !self.capabilities.leaves_failures || job.is_final => false,
            FailureKind::Retry => true,
            FailureKind::Reject => self.capabilities.retry_limit == RetryLimit::Never,
            FailureKind::Postpone(_) => failure.is_untried(),
            FailureKind::RetryAfter(_) | FailureKind::Unavailable => false,
        }
    }

    /// Whether this is a function's last failure, where failures are left to the queue. Halving the batch would
    /// run its messages more often than the queue allows, and a function may rely on that limit.
    pub(super) fn ends_as_in_lambda(&self, job: &Job, failure: &Failure) -> bool {
        job.is_final
            && self.is_function
            && failure.kind() != FailureKind::Unavailable
            && !failure.is_deliberate_wait()
    }

    pub(super) fn judge(
        &self,
        job: &Job,
        failure: &Failure,
        case: FailureContext,
        rng: &mut fastrand::Rng,
    ) -> RetryDecision {
        let kind = failure.kind();
        if self.leaves(job, failure) {
            return RetryDecision::Leave;
        }
        if self.ends_as_in_lambda(job, failure) {
            return RetryDecision::DeadLetter;
        }
        // It waits here, since its source would count another delivery as an attempt.
        if let FailureKind::Postpone(delay) = kind {
            let shortest = if failure.is_untried() { Duration::ZERO } else { SHORTEST_POSTPONEMENT };
            let delay = delay.clamp(shortest, TWELVE_HOURS);
            return RetryDecision::RetryInPlace { delay, spends_attempt: false };
        }
        if self.capabilities.leaves_failures && kind == FailureKind::Retry {
            return if case.together {
                RetryDecision::Bisect(Duration::ZERO)
            } else {
                RetryDecision::DeadLetter
            };
        }
        let rejected = kind == FailureKind::Reject;
        let left_to_source = self.capabilities.retry_limit == RetryLimit::LeftToSource;
        let can_redeliver = self.capabilities.can_redeliver && !job.message.lacks_delivery_count();
        let is_in_line = job.key().is_some() || !can_redeliver;
        let named_delay = match kind {
            FailureKind::RetryAfter(delay) => Some(delay.min(self.capabilities.longest_delay)),
            _ => None,
        };
        if kind == FailureKind::Unavailable || (kind == FailureKind::Retry && case.excused) {
            let has_failed_alone = kind == FailureKind::Unavailable && job.is_blamed;
            if self.capabilities.bisects && case.together && case.may_bisect && !has_failed_alone {
                return RetryDecision::Bisect(Duration::ZERO);
            }
            let longest = LONGEST_FREE_BACKOFF.max(self.backoff.initial.mul_f64(1.25));
            let delay = self.backoff_after(1 + u32::from(job.free_retries), rng).min(longest);
            return RetryDecision::RetryInPlace { delay, spends_attempt: false };
        }
        let delay = named_delay.unwrap_or_else(|| self.backoff_after(job.attempt, rng));
        if case.excused && !rejected {
            return RetryDecision::RetryInPlace { delay, spends_attempt: false };
        }

        // There is no record to dead-letter, and giving up would lose the window's result.
        if job.is_window_end() {
            return RetryDecision::RetryInPlace { delay, spends_attempt: true };
        }
        let is_final = rejected || self.is_out_of_attempts(job, case.draining);
        // Only a failure of its own may end a record, or make its key wait out a backoff.
        let must_part = is_in_line || case.others_succeed || job.attempt >= MOST_SHARED_FAILURES;
        if self.capabilities.bisects && case.together && (is_final || (must_part && named_delay.is_none())) {
            return RetryDecision::Bisect(named_delay.unwrap_or_default());
        }
        match self.capabilities.retry_limit {
            RetryLimit::DeadLetterAfter(_) if is_final => RetryDecision::DeadLetter,
            RetryLimit::DeadLetterAfter(most) if job.attempt > most => RetryDecision::RetryInPlace {
                delay: named_delay.unwrap_or_else(|| self.backoff_after(1, rng)),
                spends_attempt: true,
            },
            // The quickest way to the source's dead-letter queue is to use up the deliveries.
            RetryLimit::LeftToSource if is_final => RetryDecision::Nack(delay.min(Duration::from_secs(1))),
            // Giving these back would spend the attempts of those behind, or end a record early.
            _ if !left_to_source && (is_in_line || job.is_last() || case.saves_receives) => {
                RetryDecision::RetryInPlace { delay, spends_attempt: true }
            }
            _ if job.tenant.is_some() && self.has_free_receives() => {
                RetryDecision::RetryInPlace { delay, spends_attempt: true }
            }
            _ => RetryDecision::Nack(delay),
        }
    }

    /// How long a dead letter waits to see whether its failure was the first of an outage.
    pub(super) fn deferral_time(&self, job: &Job, has_traffic_stopped: bool) -> Duration {
        match job.attempt {
            _ if has_traffic_stopped || job.redelivery.round > 0 => LONGEST_DEFERRAL,
            1 => Duration::from_secs(1),
            // The others of an outage come back spread over their backoff.
            attempt => self.middle_backoff(attempt).clamp(Duration::from_secs(10), LONGEST_DEFERRAL),
        }
    }

    /// The least time that a record stays hidden when it is given back without having spent an attempt.
    pub(super) fn release_delay(&self, job: &Job, is_shed: bool) -> Duration {
        if !job.is_excused && !job.is_postponed {
            return Duration::ZERO;
        }
        // A queue counts every receive, so the last few have to last the outage.
        let sparing = match job.redelivery.left {
            Some(left @ 1..=4) => LAST_RECEIVE_DELAY / 2_u32.pow(left - 1),
            _ => Duration::ZERO,
        };
        let making_room = if is_shed { self.time_to_make_room(job) } else { Duration::ZERO };
        sparing.max(making_room)
    }

    /// A record that made room must not take it back before new ones have had a turn.
    pub(super) fn time_to_make_room(&self, job: &Job) -> Duration {
        self.middle_backoff(job.attempt.saturating_add(4))
    }

    fn middle_backoff(&self, attempt: u32) -> Duration {
        let Backoff { initial, max } = self.backoff;
        initial.saturating_mul(2_u32.saturating_pow(attempt.saturating_sub(1))).min(max)
    }

    /// Doubles with each attempt, give or take a quarter, and never passes the maximum.
    fn backoff_after(&self, attempt: u32, rng: &mut fastrand::Rng) -> Duration {
        let middle = self.middle_backoff(attempt);
        let least = middle.mul_f64(0.75);
        let most = middle.mul_f64(1.25).min(self.backoff.max);
        least + (most - least).mul_f64(rng.f64())
    }
}
