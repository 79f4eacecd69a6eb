//! Gives waiting records back to their source: at a shutdown, and when they leave no room for new ones.

use std::time::Duration;

use tokio::time::Instant;

use super::{Action, DispatchPhase, Dispatcher};
use crate::dispatch::job::Job;
use crate::source::{MAX_HELD_BACK, Partition, Settlement, Token};

/// How often to look for records to shed, while there are none.
const SHED_GAP: Duration = Duration::from_secs(1);

impl Dispatcher {
    /// Settles every waiting record, except those that the source would dead-letter for it.
    pub(super) fn release_all(&mut self, now: Instant) {
        self.partitions.iter_mut().for_each(|backlog| backlog.wake_all());
        let gets_a_try = |job: &Job| match self.phase {
            DispatchPhase::Draining(since) => {
                job.is_last() && (job.is_owed_attempt || job.failed_at.is_none_or(|time| time < since))
            }
            _ => false,
        };
        let leaving = self.partitions.ready().filter(|job| !gets_a_try(job));
        for (partition, token) in leaving.map(|job| (job.partition, job.token)).collect::<Vec<_>>() {
            self.release(now, partition, token, false, Duration::ZERO);
        }
    }

    /// When records that cannot start fill the worker, half of them wait in their queue instead. That costs each a receive.
    pub(super) fn shed(&mut self, now: Instant, starved: bool) {
        let is_full = self.partitions.held_back() >= MAX_HELD_BACK;
        if !(is_full || starved)
            || !self.policy.capabilities.can_redeliver
            || self.next_shed.is_some_and(|time| now < time)
        {
            return;
        }
        // What was just settled may free the memory by itself.
        if self.actions.iter().any(|action| matches!(action, Action::Settle(..) | Action::DeadLetter(_))) {
            return;
        }
        self.next_shed = Some(now + SHED_GAP);
        if !is_full && !self.is_mostly_held_back(now) {
            return;
        }
        let has_shed_lanes = self.shed_lanes(now);
        let mut leaving = Vec::new();
        let mut takes_turn = false;
        // Nothing slows a failing route while others work, so it could hide more messages than its queue allows.
        let counts_absences = self.policy.routes.is_some() && !self.is_outage;
        let mut room = if counts_absences { self.absences.room(now) } else { usize::MAX };
        for backlog in self.partitions.iter_mut() {
            leaving.extend(backlog.wake_where(|job| {
                let can_leave = room > 0 && job.can_spare_receives(1);
                takes_turn ^= can_leave;
                room -= usize::from(can_leave && takes_turn);
                can_leave && takes_turn
            }));
        }
        if has_shed_lanes || !leaving.is_empty() {
            self.next_shed = None;
        }
        for (partition, token) in leaving {
            let delay = self.release(now, partition, token, true, Duration::ZERO);
            if counts_absences {
                self.absences.add(now + delay);
            }
        }
    }

    /// Healthy traffic can fill the memory too, and then shedding would gain nothing.
    fn is_mostly_held_back(&self, now: Instant) -> bool {
        let running: usize = self.calls.values().flat_map(|call| &call.jobs).map(|job| job.size).sum();
        let startable: usize = self.partitions.iter().map(|backlog| backlog.startable().bytes).sum();
        let backing_off: usize = self.partitions.iter().map(|backlog| backlog.backoff_bytes()).sum();
        backing_off + self.sheddable_lane_bytes(now) >= running + startable
    }

    /// Settles a ready record and all behind it. They stay away for the rest of its backoff, or `at_least`.
    /// Returns for how long.
    pub(super) fn release(
        &mut self,
        now: Instant,
        partition: Partition,
        token: Token,
        is_shed: bool,
        at_least: Duration,
    ) -> Duration {
        let head = self.partitions.of(partition).take(token);
        self.quarantine.end_trial(None, token);
        let backoff = head.not_before.map_or(Duration::ZERO, |until| until.duration_since(now));
        let delay = backoff.max(self.policy.release_delay(&head, is_shed)).max(at_least);
        let settlement = if delay.is_zero() { Settlement::Release } else { Settlement::Nack(delay) };
        let mut next = Some(head);
        while let Some(job) = next {
            next = self.partitions.of(partition).take_behind(&job, |_| true);
            self.settle(&job, settlement);
        }
        delay
    }
}
