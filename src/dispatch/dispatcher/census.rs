//! Finds the records that have started and not finished, and so the keys that are blocked.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use tokio::time::Instant;

use super::Dispatcher;
use crate::dispatch::in_flight::{Census, InFlightState, Unfinished};
use crate::dispatch::job::Job;
use crate::source::MAX_HELD_BACK;

/// A record that is due back has this long to arrive. After that, another worker probably has it.
const TIME_TO_RETURN: Duration = Duration::from_secs(5);

/// The failed records that block their keys from inside their queue, each with the time when it is due back.
#[derive(Default)]
pub(super) struct AwayRecords(BTreeMap<Arc<str>, (Unfinished, Instant)>);

impl AwayRecords {
    pub fn left(&mut self, now: Instant, job: &Job, delay: Duration) {
        let Some(key) = job.key().filter(|_| self.0.len() < MAX_HELD_BACK) else { return };
        let mut record = Unfinished::new(job, InFlightState::Retrying);
        record.attempt += 1;
        // Its earlier failures may have been in other workers.
        let first_received_at = job.message.first_received_at().filter(|_| job.receives > 1);
        let age = first_received_at.and_then(|time| SystemTime::now().duration_since(time).ok());
        record.since = age.and_then(|age| now.checked_sub(age)).unwrap_or(now).min(record.since);
        self.0.insert(Arc::clone(key), (record, now + delay));
    }

    /// Gives a record that has come back its history. Any other record of the key shows that the key has moved on.
    pub fn arrived(&mut self, job: &mut Job) {
        if let Some((record, _)) = job.key().and_then(|key| self.0.remove(key))
            && record.name.is(&job.message.id)
        {
            job.first_started_at = Some(record.since);
            job.last_error = record.last_error;
        }
    }
}

impl Dispatcher {
    /// Counts all unfinished records, and describes the first `most` of them.
    pub fn census(&mut self, now: Instant, most: usize) -> Census {
        self.away.0.retain(|_, (_, due_at)| now < *due_at + TIME_TO_RETURN);
        let mut all: Vec<Unfinished> = self.in_calls(now).chain(self.between_calls()).collect();
        all.sort_by_key(|record| (!record.is_blocked(now), record.since));
        let blocked = all.iter().take_while(|record| record.is_blocked(now));
        let blocked_keys =
            blocked.map(|record| (record.partition, &record.key)).collect::<HashSet<_>>().len();
        let describe = |record: &Unfinished| {
            let in_line = self.partitions.get(record.partition).zip(record.key.as_deref());
            record.to_record(now, in_line.map_or(0, |(backlog, key)| backlog.behind(key)))
        };
        Census { records: all.iter().take(most).map(describe).collect(), total: all.len(), blocked_keys }
    }

    /// The first record of each call, and the first of every other key that the call blocks.
    fn in_calls(&self, now: Instant) -> impl Iterator<Item = Unfinished> {
        self.calls.values().flat_map(move |call| {
            let mut keys = HashSet::new();
            let firsts = call
                .jobs
                .iter()
                .enumerate()
                .filter(move |&(place, job)| job.key().is_some_and(|key| keys.insert(key)) || place == 0);
            firsts.filter_map(move |(place, job)| {
                let mut record =
                    Unfinished { records: call.jobs.len(), ..Unfinished::new(job, InFlightState::Running) };
                let is_first_call = record.since == call.started_at;
                if is_first_call {
                    record.blocked_after = self.ordinary_time(job.route);
                }
                (place == 0 || record.is_blocked(now)).then_some(record)
            })
        })
    }

    fn between_calls(&self) -> impl Iterator<Item = Unfinished> {
        let waiting = self.partitions.heads().filter(|job| job.first_started_at.is_some()).map(|job| {
            let state = if job.is_postponed { InFlightState::Postponed } else { InFlightState::Retrying };
            Unfinished::new(job, state)
        });
        let deferred = self.deferrals.iter().map(|it| Unfinished::new(&it.job, InFlightState::DeadLettering));
        let away = self.away.0.values().map(|(record, _)| record);
        waiting.chain(deferred).chain(self.dead_lettering.values().chain(away).cloned())
    }
}
