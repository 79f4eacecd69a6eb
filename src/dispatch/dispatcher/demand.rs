//! How much more the handlers can take.

use std::time::Duration;

use tokio::time::Instant;

use super::{DispatchPhase, Dispatcher};
use crate::source::{Capacity, Demand, MAX_HELD_BACK, Partition, Token};

/// A record that will start within this time is worth fetching now.
pub(super) const SOON: Duration = Duration::from_secs(1);
/// The same, for a record that has to wait behind others of its key.
const SOON_IN_LINE: Duration = Duration::from_secs(2);

impl Demand for Dispatcher {
    fn capacity(&self, now: Instant, round_trip: Duration) -> Capacity {
        let startable = self.partitions.startable();
        let held_back = self.partitions.len() - startable;
        let some_wait = self.partitions.len() > 0;
        if self.phase != DispatchPhase::Running || held_back >= MAX_HELD_BACK {
            return Capacity::default();
        }
        let batch = self.policy.batch.records.min(self.throughput.records_in(self.policy.batch.bytes));
        let calls = self.expected_calls();
        let capacity = calls * batch;
        if self.next_slow_start().is_some() {
            return Capacity { records: usize::from(startable == 0), spare: 0, per_key: 1, some_wait };
        }

        let rate = self.throughput.rate(now, capacity);
        // The cap is for when fast records give way to slow ones, and the estimate is suddenly wrong.
        let prefetch = ((2.0 * rate * round_trip.as_secs_f64()).round() as usize).min((2 * capacity).max(20));
        let free = calls.saturating_sub(self.calls.len()) * batch;
        let allowed = |period| match self.rate_limit.allowance(now, period) {
            0 => 0,
            allowance => allowance.max(batch),
        };
        let overflow = self.lane_overflow(now);
        // Lanes take each call that comes free, so a worker that read only for free calls would find nobody else.
        let look_ahead =
            if overflow == 0 && self.is_any_at_limit() { self.policy.concurrency * batch } else { 0 };
        let wanted = (free + prefetch + look_ahead).min(allowed(SOON / 2 + 2 * round_trip));
        let at_most = (wanted + (rate * SOON.as_secs_f64()) as usize).min(allowed(SOON + 2 * round_trip));
        // In an outage, whatever is behind a failure will not start soon.
        let calls_in_line = if self.is_outage { 1 } else { self.throughput.calls_within(now, SOON_IN_LINE) };
        Capacity {
            records: wanted.saturating_sub(startable + overflow),
            spare: at_most.saturating_sub(wanted),
            per_key: calls_in_line.saturating_mul(self.policy.batch.records),
            some_wait,
        }
    }

    #[cfg(any(feature = "activemq", feature = "rabbitmq"))]
    fn prefetch(&self, now: Instant) -> crate::source::PrefetchDemand {
        /// Records for this long are fetched ahead, which covers a broker's round trip and its write to disk.
        const AHEAD: Duration = Duration::from_millis(100);
        const MOST_AHEAD: usize = 2_000;

        let batch = self.policy.batch.records.min(self.throughput.records_in(self.policy.batch.bytes)).max(1);
        let capacity = self.expected_calls() * batch;
        let ahead = (self.throughput.rate(now, capacity) * AHEAD.as_secs_f64()) as usize;
        let may_start = match self.next_slow_start() {
            Some(_) => 1,
            None => self.rate_limit.allowance(now, SOON).max(batch),
        };
        let overflow = self.lane_overflow(now);
        crate::source::PrefetchDemand {
            wanted: (capacity + ahead.min(MOST_AHEAD)).min(self.records_in_calls.saturating_add(may_start)),
            at_hand: self.records_in_calls + self.partitions.startable() + overflow,
            held_back: self.partitions.held_back() - overflow + self.deferrals.len(),
        }
    }

    fn wants(&self, partition: Partition) -> bool {
        let enough =
            if self.policy.takes_batches { self.policy.batch.records } else { 2 * self.expected_calls() };
        self.phase == DispatchPhase::Running
            && self
                .partitions
                .get(partition)
                .is_none_or(|backlog| backlog.startable().records + backlog.lane_overflow < enough)
    }

    fn is_filling(&self, partition: Partition) -> bool {
        let has_batch = self
            .partitions
            .get(partition)
            .is_some_and(|backlog| backlog.calls == 0 && backlog.startable().records > 0);
        has_batch && self.wants(partition)
    }

    fn running_calls(&self) -> Vec<(Partition, Instant)> {
        self.calls.values().map(|call| (call.jobs[0].partition, call.started_at)).collect()
    }

    fn is_running(&self, token: Token) -> bool {
        self.calls.values().flat_map(|call| &call.jobs).any(|job| job.token == token)
    }

    fn concurrency(&self) -> usize {
        self.calls_within_reach()
    }
}
