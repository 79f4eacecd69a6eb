//! The latest that is known of each mapping, and the last ten minutes of its figures.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::sync::Arc;

use serde_json::Value;
use tokio::time::Instant;

use crate::cli::control::Roster;
use crate::control::{ControlError, MappingReport};
use crate::source::MappingSettings;

/// At one for each round of the workers.
pub(super) const MOST_SAMPLES: usize = 120;

#[derive(Clone)]
pub(super) struct Board {
    /// The file's mappings.
    pub sources: Vec<SourceEntry>,
    /// `None` until the control table has been read.
    pub roster: Option<Result<Arc<Roster>, ControlError>>,
    /// When the read of the roster began.
    roster_read_at: Option<Instant>,
    /// By the mapping's name, the oldest first.
    pub history: BTreeMap<String, VecDeque<ChartSample>>,
    pub last_visit: Instant,
}

#[derive(Clone)]
pub(super) struct SourceEntry {
    pub name: String,
    pub service: &'static str,
    pub address: String,
    pub is_enabled: bool,
    /// The mapping's row of `status`, or null until it has been made.
    pub status: Arc<Value>,
    pub dead_letter_address: Option<String>,
}

/// A figure that is not known leaves a gap in its chart.
#[derive(Clone, Copy, Default)]
pub(super) struct ChartSample {
    pub depth: Option<f64>,
    pub lag_seconds: Option<f64>,
    pub handled: Option<f64>,
    pub failed: Option<f64>,
    pub call_seconds: Option<f64>,
}

impl Board {
    pub fn new(mappings: &[MappingSettings]) -> Self {
        let entry = |mapping: &MappingSettings| SourceEntry {
            name: mapping.name().into(),
            service: mapping.source.admin().map_or("", |admin| admin.service_name()),
            address: mapping.address.clone(),
            is_enabled: mapping.enabled,
            status: Arc::default(),
            dead_letter_address: None,
        };
        Self {
            sources: mappings.iter().map(entry).collect(),
            roster: None,
            roster_read_at: None,
            history: BTreeMap::new(),
            last_visit: Instant::now(),
        }
    }

    /// A slow read must not undo a later one, which shows an order's effect.
    pub fn set_roster(&mut self, read_at: Instant, roster: Result<Roster, ControlError>) {
        if self.roster_read_at <= Some(read_at) {
            self.roster_read_at = Some(read_at);
            self.roster = Some(roster.map(Arc::new));
        }
    }

    pub fn roster(&self) -> Option<&Roster> {
        self.roster.as_ref()?.as_deref().ok()
    }

    pub fn source(&self, name: &str) -> Option<&SourceEntry> {
        self.sources.iter().find(|source| source.name == name)
    }

    /// The file's mappings, and then the others of `reported`.
    pub fn names(&self, reported: Vec<String>) -> Vec<String> {
        let others = reported.into_iter().filter(|name| self.source(name).is_none());
        self.sources.iter().map(|source| source.name.clone()).chain(others).collect()
    }

    pub fn latest(&self, name: &str) -> ChartSample {
        let parts: Vec<&MappingReport> =
            self.roster().into_iter().flat_map(|roster| roster.current_parts(name)).collect();
        let sum =
            |figure: fn(&MappingReport) -> f64| parts.iter().map(|part| figure(part)).reduce(|a, b| a + b);
        let time_in_calls = sum(|part| part.rates.calls * part.rates.call_seconds.unwrap_or_default());
        let calls = sum(|part| part.rates.calls).filter(|&calls| calls > 0.0);
        let status = self.source(name).map_or(&Value::Null, |source| &source.status);
        let depths =
            ["visible", "in_flight", "delayed"].into_iter().filter_map(|figure| status[figure].as_f64());
        // Workers' lag is fresher, but says nothing of a shard that none of them holds.
        let reported = parts.iter().filter_map(|part| part.lag_seconds).reduce(f64::max);
        let shards = status["shards"].as_array().into_iter().flatten();
        let readers = parts.iter().filter(|part| part.lag_seconds.is_some());
        let readers: HashSet<&str> = readers.filter_map(|part| part.lease_owner.as_deref()).collect();
        let unseen =
            shards.filter(|shard| shard["owner"].as_str().is_none_or(|owner| !readers.contains(owner)));
        ChartSample {
            depth: depths.reduce(|a, b| a + b),
            lag_seconds: unseen.filter_map(|shard| shard["lag_s"].as_f64()).chain(reported).reduce(f64::max),
            handled: sum(|part| part.rates.handled),
            failed: sum(|part| part.rates.failed),
            call_seconds: time_in_calls.zip(calls).map(|(time, calls)| time / calls),
        }
    }

    pub fn take_samples(&mut self, names: Vec<String>) {
        let mut earlier = std::mem::take(&mut self.history);
        // While the table fails, a mapping that only workers know has no name here, and keeps its past.
        if self.roster().is_none() {
            self.history = earlier.clone();
        }
        for name in names {
            let mut samples = earlier.remove(&name).unwrap_or_default();
            samples.push_back(self.latest(&name));
            samples.drain(..samples.len().saturating_sub(MOST_SAMPLES));
            self.history.insert(name, samples);
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::control::{Rates, WorkerReport};
    use crate::telemetry::MappingState;

    #[test]
    fn a_worker_that_has_missed_a_report_adds_nothing_to_the_rates() {
        let part = json!({
            "name": "jobs", "state": MappingState::Running, "concurrency": 1, "can_dead_letter": true, "calls": 0,
            "held": 0, "rates": Rates { handled: 10.0, ..Rates::default() }, "blocked_keys": 0, "unfinished": 0,
            "records": [], "skips": [],
        });
        let mappings = vec![serde_json::from_value(part).unwrap()];
        let report = |written_at_ms| {
            Ok(WorkerReport { written_at_ms, mappings: mappings.clone(), ..Default::default() })
        };
        let mut board = Board::new(&[]);
        let roster = Roster::new(Ok(Default::default()), [1_000, 4_000, 9_000].map(report).into(), 10_000);
        board.set_roster(Instant::now(), Ok(roster));
        assert_eq!(board.latest("jobs").handled, Some(20.0));
    }
}
