//! The one layer of retries: capped exponential backoff, with jitter.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder, Retryable};
use tokio::time::Instant;
use tracing::{error, info, warn};

use super::{AwsError, ErrorKind};
use crate::record::Error;
use crate::telemetry::{Count, Telemetry};

/// The deadline of each call at start, which includes the first search for credentials.
pub(crate) const START_DEADLINE: Duration = Duration::from_secs(10);
/// How long a call that someone is waiting for is retried.
pub(crate) const PATIENCE: Duration = Duration::from_secs(30);
/// How long a call that used to work may be refused before the worker stops.
const REFUSAL_PATIENCE: Duration = Duration::from_secs(60);
/// A retry is answered within this time of a pause. If none is, the call is no longer needed, and its
/// failure no longer counts.
const RETRY_WITHIN: Duration = Duration::from_secs(45);

/// The wait after this many failures in a row: from 50 ms, doubling, and never above `cap`.
pub(crate) fn retry_delay(failures: u32, cap: Duration, rng: &mut fastrand::Rng) -> Duration {
    // Jitter adds up to the delay again.
    let delays = ExponentialBuilder::new().with_min_delay(Duration::from_millis(50)).with_max_delay(cap / 2);
    let mut delays = delays.without_max_times().with_jitter().with_jitter_seed(rng.u64(..)).build();
    delays.nth(failures.saturating_sub(1).min(20) as usize).unwrap_or(cap)
}

/// Repeats a call that someone is waiting for, such as the start, while its faults may pass.
pub(crate) async fn retry_briefly<T, F>(
    rng: &mut fastrand::Rng,
    attempt: impl FnMut() -> F,
) -> Result<T, AwsError>
where
    F: Future<Output = Result<T, AwsError>>,
{
    let give_up_at = Instant::now() + PATIENCE;
    let delays: Vec<_> = (2..20).map(|failures| retry_delay(failures, Duration::from_secs(5), rng)).collect();
    attempt
        .retry(delays.into_iter())
        .when(|error| error.kind.is_retryable() && Instant::now() < give_up_at)
        .notify(|error, _| warn!(reason = error.to_string(), "a call to AWS failed; will retry"))
        .await
}

/// Paces all calls of one kind while they fail, so that many calls back off as one.
pub(crate) struct SharedBackoff {
    telemetry: Telemetry,
    permission: &'static str,
    resource: String,
    cap: Duration,
    rng: fastrand::Rng,
    failures: u32,
    paused_until: Option<Instant>,
    probe_is_out: bool,
    has_worked: bool,
    refused_since: Option<Instant>,
}

impl SharedBackoff {
    pub fn new(
        telemetry: Telemetry,
        permission: &'static str,
        resource: String,
        cap: Duration,
        rng: fastrand::Rng,
    ) -> Self {
        Self {
            telemetry,
            permission,
            resource,
            cap,
            rng,
            failures: 0,
            paused_until: None,
            probe_is_out: false,
            has_worked: false,
            refused_since: None,
        }
    }

    /// For a call that has worked already, at start.
    #[cfg(any(feature = "kinesis", feature = "dynamodb-streams"))]
    pub fn proven(self) -> Self {
        Self { has_worked: true, ..self }
    }

    pub fn paused_until(&self) -> Option<Instant> {
        self.paused_until
    }

    pub fn is_failing(&self) -> bool {
        self.failures > 0 && self.paused_until.is_some_and(|until| Instant::now() < until + RETRY_WITHIN)
    }

    /// After a pause, one call goes first. The others that have piled up wait for an answer.
    pub fn is_probing(&self) -> bool {
        self.probe_is_out
    }

    pub fn sent(&mut self) {
        self.probe_is_out = self.is_failing();
    }

    pub fn succeeded(&mut self) {
        self.probe_is_out = false;
        if self.failures > 2 {
            info!(mapping = self.telemetry.mapping(), "{} works again", self.permission);
        }
        self.failures = 0;
        self.has_worked = true;
        self.refused_since = None;
    }

    /// Pauses calls, and returns for how long. Calls that fail during a pause count as the one that began it.
    pub fn pause(&mut self, now: Instant, is_throttled: bool) -> Option<Duration> {
        self.probe_is_out = false;
        self.telemetry.count(Count::Throttles, usize::from(is_throttled));
        if self.paused_until.is_some_and(|until| now < until) {
            // A call from before the pause may have succeeded meanwhile.
            self.failures = self.failures.max(1);
            return None;
        }
        if !self.is_failing() {
            self.failures = 0;
        }
        // Throttling says that there are too many calls already, so it starts further along.
        self.failures = (self.failures + 1).max(if is_throttled { 3 } else { 1 });
        let delay = retry_delay(self.failures, self.cap, &mut self.rng);
        self.paused_until = Some(now + delay);
        Some(delay)
    }

    /// Pauses calls, and logs why.
    pub fn failed(&mut self, now: Instant, error: &AwsError) {
        let Some(delay) = self.pause(now, error.kind == ErrorKind::Throttled) else { return };
        let mapping = self.telemetry.mapping();
        let retry_in_ms = delay.as_millis() as u64;
        let reason = error.explain(self.permission, &self.resource);
        if error.kind.is_retryable() {
            warn!(mapping, retry_in_ms, reason, "a call to AWS failed; will retry");
        } else {
            error!(mapping, retry_in_ms, reason, "a call to AWS was refused; will retry");
        }
    }

    /// Whether to stop the worker. A call that has never worked is set up wrongly. One that has may
    /// be caught in a change of policy, so it gets a minute. So does a resource that is missing, since
    /// it was there at start.
    pub fn is_fatal(&mut self, now: Instant, error: &AwsError) -> bool {
        self.probe_is_out = false;
        if error.kind.is_retryable() || error.kind == ErrorKind::Credentials {
            self.refused_since = None;
            return false;
        }
        if !self.has_worked && error.kind != ErrorKind::Missing {
            return true;
        }
        // A refusal long ago, of a call that was then no longer needed, is not part of this one.
        if !self.is_failing() {
            self.refused_since = None;
        }
        now - *self.refused_since.get_or_insert(now) >= REFUSAL_PATIENCE
    }

    pub fn to_error(&self, error: &AwsError) -> Error {
        error.to_error(self.permission, &self.resource)
    }

    /// The wait before one entry of a batch is sent again.
    pub fn entry_delay(&mut self, failures: u32) -> Duration {
        retry_delay(failures, self.cap, &mut self.rng)
    }
}
