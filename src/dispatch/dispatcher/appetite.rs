//! How much more the handlers can take.

use std::time::Duration;

use tokio::time::Instant;

use super::{Dispatcher, Phase};
use crate::source::{Appetite, Partition, Room};

/// The most records that may wait out a backoff, or wait behind another of their key.
const MAX_HELD_BACK: usize = 10_000;
/// An open breaker draws no new record to probe with once this many have failed and wait.
const MAX_PROBED: usize = 100;
/// A record that will start within this time is worth fetching now.
pub(super) const SOON: Duration = Duration::from_secs(1);

impl Appetite for Dispatcher {
    fn room(&self, now: Instant, round_trip: Duration) -> Room {
        let startable = self.partitions.startable();
        let (held_back, some_wait) = (self.partitions.len() - startable, self.partitions.len() > 0);
        if self.phase != Phase::Running || held_back >= MAX_HELD_BACK {
            return Room::default();
        }
        let batch = self.policy.batch.records.min(self.demand.records_in(self.policy.batch.bytes));
        let capacity = self.policy.concurrency * batch;
        if self.breaker.is_open() {
            let needs_probe = self.partitions.len() < 3 * capacity + MAX_PROBED
                && self.partitions.ready().all(|job| job.failed_at.is_some());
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

    fn wants(&self, partition: Partition) -> bool {
        let enough =
            if self.policy.takes_batches { self.policy.batch.records } else { 2 * self.policy.concurrency };
        self.phase == Phase::Running
            && self.partitions.get(partition).is_none_or(|backlog| backlog.startable().records < enough)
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

    fn concurrency(&self) -> usize {
        self.policy.concurrency
    }
}
