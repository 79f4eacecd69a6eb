//! When records that have waited out a backoff run again. They may not crowd out new records.

use std::time::Duration;

use tokio::time::Instant;

use super::{DispatchPhase, Dispatcher};
use crate::source::Partition;

/// With one slot there is no half to keep free, so it is left to new records for up to this long.
const LONGEST_TURN: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Retries {
    /// Calls under way that hold a retry.
    running: usize,
    /// The last such call succeeded, as after an outage.
    are_passing: bool,
    next_turn: Option<Instant>,
}

impl Retries {
    pub fn started(&mut self) {
        self.running += 1;
    }

    pub fn returned(&mut self, now: Instant, took: Duration, passed: bool) {
        self.running -= 1;
        self.are_passing = passed;
        self.next_turn = (!passed).then(|| now + took.min(LONGEST_TURN));
    }

    /// Retries that keep failing get half of the slots.
    fn free_slots(&self, concurrency: usize) -> usize {
        let share = if self.are_passing { concurrency } else { (concurrency / 2).max(1) };
        share.saturating_sub(self.running)
    }
}

impl Dispatcher {
    /// Makes ready the retries that are due, as far as their share and the breaker allow.
    pub(super) fn admit_retries(&mut self, now: Instant) {
        while let Some((_, partition)) = self.next_retry().filter(|&(time, _)| time <= now) {
            self.partitions.of(partition).wake_next();
            if self.breaker.is_open() {
                self.breaker.probed(now);
                // These are only dead-lettered, so they need no probe of their own.
                self.partitions
                    .iter_mut()
                    .for_each(|backlog| _ = backlog.wake_where(|job| job.has_expired(now)));
            }
        }
    }

    /// When the next retry may be made ready, if only time stands in its way.
    pub(super) fn next_retry(&self) -> Option<(Instant, Partition)> {
        let backlogs = || self.partitions.iter().filter(|backlog| !backlog.is_suspended);
        let backing_off = backlogs().filter_map(|backlog| backlog.next_to_wake());
        let (due, partition) = backing_off.min().filter(|_| self.phase == DispatchPhase::Running)?;
        let ready: usize = backlogs().map(|backlog| backlog.ready_retries()).sum();
        if ready >= self.retries.free_slots(self.policy.concurrency) * self.policy.batch.records {
            return None;
        }
        let turn = self.retries.next_turn.filter(|_| self.policy.concurrency == 1);
        Some((Some(due).max(turn).max(self.breaker.next_probe())?, partition))
    }
}
