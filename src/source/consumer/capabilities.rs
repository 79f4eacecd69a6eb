//! What a consumer says of its source.

use std::time::Duration;

use crate::config::Checked;
use crate::config::check::{MILLISECOND, TWELVE_HOURS, within};

const SHORTEST_LEASE: Duration = Duration::from_millis(100);
const LONGEST_LEASE: Duration = Duration::from_hours(24 * 365);

/// What a [`Consumer`](super::Consumer)'s source can do, and its limits. Values are checked at the start.
///
/// ```
/// use std::time::Duration;
/// use pollwright::source::ConsumerCapabilities;
///
/// let job_table = ConsumerCapabilities::new()
///     .lease(Duration::from_secs(30))
///     .redelivers_within(Duration::from_secs(3600));
/// ```
#[derive(Debug, Clone, Copy)]
#[must_use]
pub struct ConsumerCapabilities {
    pub(crate) lease: Option<Duration>,
    pub(crate) longest_delay: Option<Duration>,
    pub(crate) has_unique_ids: bool,
    pub(crate) call_timeout: Duration,
    pub(crate) idle_interval: Duration,
    pub(crate) calls_at_once: usize,
}

impl ConsumerCapabilities {
    /// A source whose deliveries never expire, and whose failed messages wait for their retry in the worker.
    pub const fn new() -> Self {
        Self {
            lease: None,
            longest_delay: None,
            has_unique_ids: false,
            call_timeout: Duration::from_secs(30),
            idle_interval: Duration::from_secs(1),
            calls_at_once: 64,
        }
    }

    /// The source takes a delivery back this long after it was received or last renewed. From 100 ms to a year.
    ///
    /// The engine calls [`renew`](super::Consumer::renew) halfway through, for as long as it holds the message.
    pub const fn lease(self, length: Duration) -> Self {
        Self { lease: Some(length), ..self }
    }

    /// The source can hold a message back for up to this long, and counts its deliveries.
    ///
    /// A failed message with no ordering key is then settled with [`Nack`](crate::source::Settlement::Nack),
    /// and waits for its retry in the source. One with no
    /// [delivery count](crate::source::Message::with_delivery_count) waits in the worker, which counts its attempts.
    pub const fn redelivers_within(self, longest_delay: Duration) -> Self {
        Self { longest_delay: Some(longest_delay), ..self }
    }

    /// No two messages have the same id, and each keeps its id when it is delivered again. The circuit breaker
    /// can then tell one message that keeps coming back from an outage.
    pub const fn unique_ids(self) -> Self {
        Self { has_unique_ids: true, ..self }
    }

    /// The deadline of each call: 30 seconds by default, from 1 ms to 12 hours.
    ///
    /// A receive has this long after its inbox closes. With a lease, a call has at most a quarter of that.
    pub const fn call_timeout(self, timeout: Duration) -> Self {
        Self { call_timeout: timeout, ..self }
    }

    /// The longest time between receives that find nothing: 1 second by default, from 1 ms to 12 hours.
    pub const fn idle_interval(self, interval: Duration) -> Self {
        Self { idle_interval: interval, ..self }
    }

    /// The most settlements at once, and likewise renewals: 64 by default, from 1 to 10,000.
    pub const fn calls_at_once(self, calls: usize) -> Self {
        Self { calls_at_once: calls, ..self }
    }

    pub(crate) fn check(&self) -> Checked {
        within("lease", &self.lease, SHORTEST_LEASE..=LONGEST_LEASE)?;
        within("call_timeout", &self.call_timeout, MILLISECOND..=TWELVE_HOURS)?;
        within("idle_interval", &self.idle_interval, MILLISECOND..=TWELVE_HOURS)?;
        within("calls_at_once", &self.calls_at_once, 1..=10_000)
    }

    /// Shortens a wait, so that a retry still fits into the lease.
    pub(crate) fn within_lease(&self, wait: Duration) -> Duration {
        self.lease.map_or(wait, |lease| wait.min(lease / 4))
    }
}

impl Default for ConsumerCapabilities {
    fn default() -> Self {
        Self::new()
    }
}
