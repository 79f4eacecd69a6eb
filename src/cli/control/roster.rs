//! The fleet, as the control table shows it at one moment.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::time::Duration;

use serde_json::{Value, json};

use crate::control::{ControlError, MappingReport, Overrides, ROUND, UnreadableReport, WorkerReport};
use crate::dispatch::{InFlightRecord, SkipOrder, SkipProgress};
use crate::telemetry::MappingState;

/// A worker that is throttled waits half a round longer.
const OVERDUE_AFTER: Duration = ROUND.saturating_add(Duration::from_secs(3));
/// A worker that has missed this much has died, or cannot reach the table.
const SILENT_AFTER: Duration = Duration::from_secs(20);
/// After this much, it is taken to have died.
const GONE_AFTER: Duration = Duration::from_mins(2);

pub(super) const LOST_OVERRIDES: &str = "the overrides have been deleted from the table, and running workers still obey \
                                         them; `pause` or `unset all` replaces them, and then you can give the others again";

pub(in crate::cli) struct Roster {
    /// Workers can still be listed when these cannot be read.
    pub overrides: Result<Overrides, ControlError>,
    pub workers: Vec<SeenWorker>,
    /// A sentence for each row that cannot be read.
    unreadable: Vec<String>,
    pub now_ms: u64,
}

pub(in crate::cli) struct SeenWorker {
    pub report: WorkerReport,
    /// The age of its report.
    pub silence: Duration,
}

pub(in crate::cli) struct SeenRecord<'a> {
    pub worker: &'a str,
    pub mapping: &'a MappingReport,
    pub record: &'a InFlightRecord,
}

impl Roster {
    pub fn new(
        overrides: Result<Overrides, ControlError>,
        rows: Vec<Result<WorkerReport, UnreadableReport>>,
        now_ms: u64,
    ) -> Self {
        let mut roster = Self { overrides, workers: Vec::new(), unreadable: Vec::new(), now_ms };
        let age = |written_at_ms| Duration::from_millis(now_ms.saturating_sub(written_at_ms));
        for row in rows {
            match row {
                Ok(report) if age(report.written_at_ms) < GONE_AFTER => {
                    roster.workers.push(SeenWorker { silence: age(report.written_at_ms), report });
                }
                Err(row) if age(row.written_at_ms) < GONE_AFTER => {
                    roster
                        .unreadable
                        .push(format!("the report of {} cannot be read: {}", row.worker, row.problem));
                }
                _ => {}
            }
        }
        roster
    }

    pub fn live(&self) -> impl Iterator<Item = &SeenWorker> {
        self.workers.iter().filter(|worker| !worker.is_silent())
    }

    /// Each live worker's part of one mapping.
    pub fn parts<'a>(&'a self, mapping: &'a str) -> impl Iterator<Item = &'a MappingReport> + Clone {
        let live = self.workers.iter().filter(|worker| !worker.is_silent());
        live.flat_map(|worker| &worker.report.mappings).filter(move |part| part.name == mapping)
    }

    /// Those of the parts whose workers have missed no report, so that their rates still hold.
    pub fn current_parts<'a>(&'a self, mapping: &'a str) -> impl Iterator<Item = &'a MappingReport> {
        let current = self.workers.iter().filter(|worker| worker.silence < OVERDUE_AFTER);
        current.flat_map(|worker| &worker.report.mappings).filter(move |part| part.name == mapping)
    }

    /// The blocked first, and then the oldest.
    pub fn records(&self, mappings: &[String]) -> Vec<SeenRecord<'_>> {
        let mut records = Vec::new();
        for SeenWorker { report, .. } in self.live() {
            for mapping in report.mappings.iter().filter(|part| mappings.contains(&part.name)) {
                records.extend(mapping.records.iter().map(|record| SeenRecord {
                    worker: &report.worker,
                    mapping,
                    record,
                }));
            }
        }
        records.sort_by_key(|seen| Reverse((seen.record.is_blocked, seen.record.age)));
        records
    }

    /// How many records the workers had no room to list.
    pub fn unlisted(&self, mappings: &[String], only_blocked: bool) -> usize {
        let of_part = |part: &MappingReport| match only_blocked {
            true => part.blocked_keys.saturating_sub(part.records.iter().filter(|it| it.is_blocked).count()),
            false => part.unfinished.saturating_sub(part.records.len()),
        };
        mappings.iter().flat_map(|mapping| self.parts(mapping)).map(of_part).fold(0, usize::saturating_add)
    }

    /// What keeps the picture of these mappings from being whole.
    pub fn doubts(&self, mappings: &[String]) -> Vec<String> {
        let silent = self.workers.iter().filter(|worker| worker.is_silent() && worker.runs_any(mappings));
        let silent = silent.map(|SeenWorker { report, silence }| {
            format!(
                "{} has been silent for {} s: it has died, or cannot reach the table",
                report.worker,
                silence.as_secs()
            )
        });
        silent.chain(self.unreadable.iter().cloned()).collect()
    }

    pub fn has_lost_overrides(&self) -> bool {
        self.overrides.as_ref().is_ok_and(|it| it.revision == 0)
            && self.live().any(|it| it.report.revision > 0)
    }

    /// Why the stored overrides may not be those that are in force.
    pub fn trouble(&self) -> Option<String> {
        let unreadable = self.overrides.as_ref().err().map(ToString::to_string);
        unreadable.or_else(|| self.has_lost_overrides().then(|| LOST_OVERRIDES.into()))
    }

    /// The state that most needs attention, of all the mapping's workers'.
    pub fn state(&self, mapping: &str) -> Option<MappingState> {
        use MappingState::{BreakerOpen, Draining, Paused, Running, SourceFailing};
        let is_seen = |state: &MappingState| self.parts(mapping).any(|part| part.state == *state);
        [BreakerOpen, SourceFailing, Running, Paused, Draining].into_iter().find(is_seen)
    }

    /// Each worker's own name, by its name in the lease table.
    pub fn lease_owners(&self) -> HashMap<&str, &str> {
        let reports = self.workers.iter().map(|worker| &worker.report);
        let parts =
            reports.flat_map(|report| report.mappings.iter().map(move |part| (part, &*report.worker)));
        parts.filter_map(|(part, worker)| Some((part.lease_owner.as_deref()?, worker))).collect()
    }

    pub fn has_unreadable_rows(&self) -> bool {
        !self.unreadable.is_empty()
    }

    /// The furthest that any worker has come with this order, and which worker that is.
    pub fn skip_progress(&self, mapping: &str, order: &SkipOrder) -> Option<(SkipProgress, &str)> {
        let reports = self.workers.iter().flat_map(|SeenWorker { report, .. }| {
            let skips =
                report.mappings.iter().filter(|part| part.name == mapping).flat_map(|part| &part.skips);
            let own = skips.filter(|skip| skip.id == order.id && skip.at_ms == order.at_ms);
            own.map(|skip| (skip.progress, &*report.worker))
        });
        reports.max_by_key(|&(progress, _)| match progress {
            SkipProgress::Watching => 0,
            SkipProgress::Refused => 1,
            _ => 2 + u8::from(progress.is_over()),
        })
    }

    pub fn is_skip_over(&self, mapping: &str, order: &SkipOrder) -> bool {
        self.skip_progress(mapping, order).is_some_and(|(progress, _)| progress.is_over())
    }

    /// The mappings that have anything in force, whether or not any worker runs them now.
    pub fn overridden(&self) -> impl Iterator<Item = &String> {
        let names = self.overrides.iter().flat_map(|overrides| overrides.mappings.keys());
        names.filter(|name| !self.standing(name).is_empty())
    }

    /// What is in force for a mapping: each override, and each skip that has not been withdrawn.
    pub fn standing(&self, mapping: &str) -> Vec<Value> {
        let overrides = self.overrides.as_ref().map(|overrides| overrides.of(mapping)).unwrap_or_default();
        let row = |key: &str, value: Value, by: &str, at_ms: u64| {
            let at = i64::try_from(at_ms / 1000)
                .ok()
                .and_then(|seconds| jiff::Timestamp::from_second(seconds).ok());
            json!({ "mapping": mapping, "override": key, "value": value, "by": by, "at": at.map(|at| at.to_string()) })
        };
        let keys = overrides.keys().into_iter().filter_map(|(key, change)| {
            let change = change?;
            Some(row(key, change.value?, &change.by, change.at_ms))
        });
        let skips = overrides.skips.iter().map(|order| {
            let mut row = row("skip", order.id.as_str().into(), &order.by, order.at_ms);
            row["progress"] = match self.skip_progress(mapping, order).map(|(progress, _)| progress) {
                None | Some(SkipProgress::Watching) => "waiting",
                Some(SkipProgress::Stopping) => "stopping its call",
                Some(SkipProgress::Sending) => "sending its dead letter",
                Some(SkipProgress::DeadLettered) => "dead-lettered",
                Some(SkipProgress::Discarded) => "discarded",
                Some(SkipProgress::Handled) => "it succeeded first",
                Some(SkipProgress::Refused | SkipProgress::WindowEnd) => "refused",
            }
            .into();
            row
        });
        keys.chain(skips).collect()
    }
}

impl SeenWorker {
    pub fn is_silent(&self) -> bool {
        self.silence >= SILENT_AFTER
    }

    pub fn runs_any(&self, mappings: &[String]) -> bool {
        self.report.mappings.iter().any(|part| mappings.contains(&part.name))
    }
}

impl SeenRecord<'_> {
    pub fn row(&self) -> Value {
        let InFlightRecord { id, key, state, is_blocked, age, attempt, last_error, records, behind } =
            self.record;
        json!({
            "mapping": self.mapping.name, "id": id, "key": key, "state": state, "blocked": is_blocked, "age_s": age.as_secs(),
            "attempt": attempt, "records": records, "behind": behind, "worker": self.worker, "last_error": last_error,
        })
    }
}
