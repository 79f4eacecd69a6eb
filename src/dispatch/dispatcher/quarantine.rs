//! Finds a record that kills its worker, and spares those that died with it.
//!
//! They have all been received equally often, so the count cannot tell them apart. They run one at a
//! time, forwards on one receive and backwards on the next, which lets each of the others finish.

use std::cmp::Ordering;
use std::time::Duration;

use tokio::time::Instant;

use super::{Dispatcher, Phase};
use crate::Failure;
use crate::dispatch::job::Job;
use crate::observe::Next;
use crate::source::{Partition, Settlement, Suspicion, Token};

/// How long a suspect waits for the others to arrive.
const GATHERING: Duration = Duration::from_secs(1);
/// The pause after one has returned, in which its delete gets out.
const TIME_TO_SETTLE: Duration = Duration::from_millis(300);
/// Each time that this many return, one more may run at once: high counts can have other causes.
const RETURNS_PER_SLOT: usize = 20;
/// The most suspects that wait, whatever the concurrency.
const MAX_SUSPECTS: usize = 3_000;

#[derive(Default)]
pub(super) struct Quarantine {
    /// The suspects that were let out, and have not returned.
    on_trial: Vec<Token>,
    returns: usize,
    last_return: Option<Instant>,
    /// A process dies once, so the worker that follows it blames one record.
    has_blamed: bool,
}

impl Quarantine {
    pub fn is_unused(&self) -> bool {
        self.on_trial.is_empty()
    }

    pub fn end_trial(&mut self, now: Option<Instant>, token: Token) {
        if let Some(place) = self.on_trial.iter().position(|&other| other == token) {
            self.on_trial.swap_remove(place);
            self.returns += usize::from(now.is_some());
            self.last_return = self.last_return.max(now);
        }
    }
}

/// The order in which suspects run on their `receive`th receive.
fn order(receive: u32, one: &Job, other: &Job) -> Ordering {
    let forwards = one.message.id.cmp(&other.message.id);
    if receive.is_multiple_of(2) { forwards } else { forwards.reverse() }
}

impl Dispatcher {
    pub(super) fn admit_suspects(&mut self, now: Instant) {
        if self.policy.terms.is_log {
            return;
        }
        self.clear_crowd();
        while self.next_trial().is_some_and(|time| time <= now) {
            if let Some((partition, token)) = self.culprit() {
                self.blame(now, partition, token);
                continue;
            }
            let receive = self.partitions.suspects().next().map_or(0, |job| job.attempt);
            let next = self.partitions.suspects().min_by(|one, other| order(receive, one, other));
            let Some((partition, token)) = next.map(|job| (job.partition, job.token)) else { return };
            self.partitions.of(partition).clear_suspect(token);
            self.quarantine.on_trial.push(token);
        }
    }

    /// More suspects than a worker can hold did not all die with one. Something else ran their counts up.
    fn clear_crowd(&mut self) {
        let most = (3 * self.policy.concurrency * self.policy.batch.records + 20).min(MAX_SUSPECTS);
        for backlog in self.partitions.iter_mut() {
            let excess = backlog.suspects().len().saturating_sub(most);
            let oldest: Vec<Token> = backlog.suspects().take(excess).map(|job| job.token).collect();
            oldest.into_iter().for_each(|token| backlog.clear_suspect(token));
            self.quarantine.has_blamed |= excess > 0;
        }
    }

    /// When the next suspect may be made ready, if only time stands in its way.
    pub(super) fn next_trial(&self) -> Option<Instant> {
        let gathered_at = self.partitions.suspects().next()?.arrived_at + GATHERING;
        let Quarantine { on_trial, returns, last_return, .. } = &self.quarantine;
        let slots = 1 + returns / RETURNS_PER_SLOT;
        if self.phase != Phase::Running || on_trial.len() >= slots {
            return None;
        }
        let settled_at = last_return.filter(|_| slots == 1).map(|time| time + TIME_TO_SETTLE);
        Some(gathered_at).max(settled_at)
    }

    /// Of those that are out of receives, the one that ran first last time. Any before it have finished.
    fn culprit(&self) -> Option<(Partition, Token)> {
        let accused =
            || self.partitions.suspects().filter(|job| job.redelivery.suspicion == Suspicion::Strong);
        let receive = accused().next().filter(|_| !self.quarantine.has_blamed)?.attempt - 1;
        accused().min_by(|one, other| order(receive, one, other)).map(|job| (job.partition, job.token))
    }

    fn blame(&mut self, now: Instant, partition: Partition, token: Token) {
        (self.quarantine.has_blamed, self.quarantine.last_return) = (true, Some(now));
        let backlog = self.partitions.of(partition);
        backlog.clear_suspect(token);
        let job = backlog.take(token);
        let attempts = job.attempt - 1;
        let failure = Failure::reject(format!(
            "it was received {attempts} times and no call ended; it probably kills the worker's process"
        ));
        self.journal.failed(&job.message.id, attempts, &failure, Next::DeadLetter);
        self.settle(&job, Settlement::Dead { failure, attempts });
    }
}
