//! Decides which workers are alive, from their heartbeats and this worker's own clock.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::LEASE_PERIOD;
use super::membership::process_of;
use super::rows::Heartbeat;

/// A worker that has been silent this long keeps its shards for now, but is assigned no more.
const UNASSIGNABLE_AFTER: Duration = Duration::from_secs(5);

struct ObservedWorker {
    /// `None` for an owner that has no row.
    heartbeat: Option<Heartbeat>,
    changed_at: Instant,
}

#[derive(Default)]
pub(super) struct Fleet {
    workers: BTreeMap<Arc<str>, ObservedWorker>,
    asked_at: Option<Instant>,
}

/// For each worker, its count of changes and whether it has expired.
pub(super) type FleetFingerprint = Vec<(Arc<str>, Option<u64>, bool)>;

impl Fleet {
    /// A heartbeat is dated by the reply, and silence by the request. So a worker expires here only after
    /// it has stopped by its own clock, however slow either call was.
    pub fn observe(&mut self, asked_at: Instant, now: Instant, heartbeats: Vec<Heartbeat>) {
        // After an outage, every worker gets a whole period to store its checkpoints before it loses its leases.
        let was_blind = self.asked_at.replace(asked_at).is_some_and(|last| asked_at - last >= LEASE_PERIOD);
        let mut rows: BTreeMap<_, _> =
            heartbeats.into_iter().map(|row| (Arc::clone(&row.worker), row)).collect();
        for (worker, observed) in &mut self.workers {
            let heartbeat = rows.remove(worker);
            if was_blind || (heartbeat.is_some() && heartbeat != observed.heartbeat) {
                observed.changed_at = now;
            }
            observed.heartbeat = heartbeat;
        }
        self.workers.extend(
            rows.into_iter()
                .map(|(worker, row)| (worker, ObservedWorker { heartbeat: Some(row), changed_at: now })),
        );
    }

    /// An owner with no row may have joined since the rows were read, so it too gets a whole period.
    pub fn note_owners(&mut self, now: Instant, owners: &BTreeSet<&Arc<str>>) {
        self.workers.retain(|worker, observed| observed.heartbeat.is_some() || owners.contains(worker));
        for &owner in owners {
            self.workers
                .entry(Arc::clone(owner))
                .or_insert(ObservedWorker { heartbeat: None, changed_at: now });
        }
    }

    fn silence(&self, observed: &ObservedWorker) -> Duration {
        self.asked_at.map_or(Duration::ZERO, |asked_at| asked_at - observed.changed_at)
    }

    pub fn is_expired(&self, worker: &str) -> bool {
        self.workers.get(worker).is_some_and(|observed| self.silence(observed) >= LEASE_PERIOD)
    }

    fn living(&self) -> impl Iterator<Item = &Arc<str>> {
        let beats =
            |observed: &ObservedWorker| observed.heartbeat.is_some() && self.silence(observed) < LEASE_PERIOD;
        self.workers.iter().filter(move |(_, observed)| beats(observed)).map(|(worker, _)| worker)
    }

    pub fn size(&self) -> usize {
        self.living().count()
    }

    /// Whether the process that had this name sends heartbeats under another.
    pub fn has_renamed(&self, worker: &str) -> bool {
        self.living().any(|other| **other != *worker && process_of(other) == process_of(worker))
    }

    /// The workers to assign shards to.
    pub fn accepting(&self) -> impl Iterator<Item = &Arc<str>> {
        let accepts =
            |observed: &ObservedWorker| observed.heartbeat.as_ref().is_some_and(|row| row.accepting);
        self.workers
            .iter()
            .filter(move |(_, observed)| accepts(observed) && self.silence(observed) < UNASSIGNABLE_AFTER)
            .map(|(worker, _)| worker)
    }

    /// The expired workers that still have a row.
    pub fn expired_workers(&self) -> impl Iterator<Item = &Arc<str>> {
        self.workers
            .iter()
            .filter(|(worker, observed)| observed.heartbeat.is_some() && self.is_expired(worker))
            .map(|(worker, _)| worker)
    }

    /// While this stays the same, no lease has changed hands.
    pub fn fingerprint(&self) -> FleetFingerprint {
        let print = |(worker, observed): (&Arc<str>, &ObservedWorker)| {
            (Arc::clone(worker), observed.heartbeat.as_ref().map(|row| row.changes), self.is_expired(worker))
        };
        self.workers.iter().map(print).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Reads the same rows every two seconds, from `now` on, for so long.
    fn watch(fleet: &mut Fleet, now: &mut Instant, rows: &[Heartbeat], seconds: u64) {
        for _ in 0..seconds / 2 {
            *now += Duration::from_secs(2);
            fleet.observe(*now, *now, rows.to_vec());
        }
    }

    #[test]
    fn an_owner_with_no_row_expires_after_a_whole_period_and_is_forgotten_with_its_leases() {
        let mut fleet = Fleet::default();
        let mut now = Instant::now();
        let owner = Arc::from("gone");
        fleet.note_owners(now, &[&owner].into());
        watch(&mut fleet, &mut now, &[], 8);
        assert!(!fleet.is_expired("gone"));
        watch(&mut fleet, &mut now, &[], 2);
        assert!(fleet.is_expired("gone") && fleet.expired_workers().next().is_none());
        fleet.note_owners(now, &BTreeSet::new());
        assert!(fleet.fingerprint().is_empty());
    }

    #[test]
    fn a_row_that_stops_changing_is_first_assigned_nothing_and_then_expires() {
        let mut fleet = Fleet::default();
        let mut now = Instant::now();
        let rows = [Heartbeat { worker: "quiet".into(), beat: 1, changes: 0, accepting: true }];
        let counts = [6, 2, 4].map(|seconds| {
            watch(&mut fleet, &mut now, &rows, seconds);
            (fleet.accepting().count(), fleet.expired_workers().count())
        });
        assert_eq!(counts, [(1, 0), (0, 0), (0, 1)]);
    }
}
