//! `status`

use std::io::IsTerminal;
use std::time::Duration;

use futures_util::future::join_all;
use serde_json::{Value, json};

use super::control::{ControlDesk, Roster};
use super::resources::{self, ConfigArgs};
use super::targets::NativeQueue;
use super::{CommandResult, Output, output};
use crate::aws::sqs::LiveQueue;
use crate::aws::{Clients, ErrorKind};
use crate::dead_letter::Destination;
use crate::record::Error;
use crate::source::admin::{Figures, SourceAdmin, SourceResource};
use crate::source::{MappingSettings, Registry};
use crate::telemetry::MappingState;

#[derive(clap::Args)]
pub(super) struct StatusArgs {
    #[command(flatten)]
    config: ConfigArgs,
    /// Show it again every five seconds
    #[arg(long)]
    watch: bool,
}

pub(super) async fn run(arguments: &StatusArgs, registry: Registry, out: Output) -> CommandResult {
    let (worker, mappings) = arguments.config.read_watched(registry)?;
    let desk = ControlDesk::open(&worker, &mappings).await?;
    let mut clients = vec![resources::clients_for(&mappings).await; mappings.len()];
    loop {
        // Each stream may take a lease period to show a dead worker, so they are watched together.
        let reads = mappings.iter().zip(&mut clients).map(|(mapping, own)| MappingStatus::read(own, mapping));
        let mut rows: Vec<_> = join_all(reads).await.iter().map(MappingStatus::row).collect();
        if let Some(desk) = &desk {
            add_fleet(desk, &mut rows).await;
        }
        if arguments.watch && !out.json && std::io::stdout().is_terminal() {
            output::print("\x1b[2J\x1b[H")?;
        }
        show(&mappings, &rows, out)?;
        if !arguments.watch {
            // No worker needs what only a disabled mapping names.
            return Ok(rows.iter().all(|row| row["problem"].is_null() || row["state"] == "disabled"));
        }
        tokio::time::sleep(Duration::from_secs(5)).await;
    }
}

/// Adds what the control table says, and a row for each mapping that only the workers know.
async fn add_fleet(desk: &ControlDesk, rows: &mut Vec<Value>) {
    let roster = match desk.roster().await {
        // No worker has started yet.
        Err(error) if error.kind() == Some(ErrorKind::Missing) && !rows.is_empty() => {
            Ok(Roster::new(Ok(Default::default()), Vec::new(), 0))
        }
        read => read,
    };
    if let Ok(roster) = &roster {
        for name in desk.shown_mappings(roster) {
            if rows.iter().all(|row| row["mapping"] != name) {
                rows.push(json!({ "mapping": name, "state": "enabled", "problem": null }));
            }
        }
        rows.iter_mut().for_each(|row| add_workers(roster, row));
    }
    let trouble = roster.map_or_else(|error| Some(error.to_string()), |roster| roster.trouble());
    rows.extend(trouble.map(|problem| json!({ "mapping": null, "state": "problem", "problem": problem })));
}

fn add_workers(roster: &Roster, row: &mut Value) {
    let name = row["mapping"].as_str().unwrap_or_default().to_owned();
    let standing = roster.standing(&name);
    let state = match roster.state(&name) {
        _ if standing.iter().any(|it| it["override"] == "paused") => Some("paused"),
        Some(MappingState::Paused) => Some("paused"),
        Some(MappingState::BreakerOpen) => Some("breaker open"),
        Some(MappingState::SourceFailing) => Some("source failing"),
        _ => None,
    };
    if let Some(state) = state.filter(|_| row["state"] != "disabled" && row["state"] != "problem") {
        row["state"] = state.into();
    }
    row["overrides"] = standing.into();
    row["workers"] = roster.parts(&name).count().into();
    row["blocked_keys"] =
        roster.parts(&name).map(|part| part.blocked_keys).fold(0, usize::saturating_add).into();
    let workers = roster.lease_owners();
    for shard in row.get_mut("shards").and_then(Value::as_array_mut).into_iter().flatten() {
        shard["worker"] = shard["owner"].as_str().and_then(|owner| workers.get(owner).copied()).into();
    }
}

fn show(mappings: &[MappingSettings], rows: &[Value], out: Output) -> super::CliResult<()> {
    let mut columns = vec!["mapping", "state"];
    for (name, blank) in mappings.iter().flat_map(blank_figures) {
        if !blank.is_array() && !columns.contains(&name) {
            columns.push(name);
        }
    }
    columns.push("dead_letters");
    if rows.iter().any(|row| !row["workers"].is_null()) {
        columns.extend(["workers", "blocked_keys"]);
    }
    columns.retain(|&column| column != "state" || rows.iter().any(|row| row["state"] != "enabled"));
    if out.json {
        return out.table(&columns, rows);
    }
    out.table(&columns, &rows.iter().filter(|row| !row["mapping"].is_null()).cloned().collect::<Vec<_>>())?;
    let inner = |name| rows.iter().filter_map(|row| row[name].as_array()).flatten().cloned().collect();
    // A sentence beside six numbers would leave each only a few columns.
    let problems = rows.iter().filter(|row| !row["problem"].is_null()).cloned().collect();
    let tables: [(&[&str], Vec<Value>); 3] = [
        (&["mapping", "shard", "state", "owner", "worker", "lag_s"], inner("shards")),
        (&["mapping", "override", "value", "progress", "by", "at"], inner("overrides")),
        (&["mapping", "problem"], problems),
    ];
    for (columns, rows) in tables.iter().filter(|(_, rows)| !rows.is_empty()) {
        output::print("")?;
        let is_used = |column: &&str| {
            !["worker", "progress"].contains(column) || rows.iter().any(|it| !it[column].is_null())
        };
        out.table(&columns.iter().copied().filter(is_used).collect::<Vec<_>>(), rows)?;
    }
    Ok(())
}

fn blank_figures(mapping: &MappingSettings) -> Figures {
    mapping.source.admin().map(SourceAdmin::blank_figures).unwrap_or_default()
}

/// What could be found out about one mapping, and why the rest could not.
pub(super) struct MappingStatus<'a> {
    mapping: &'a MappingSettings,
    figures: Value,
    source: Option<Box<dyn SourceResource>>,
    is_unstarted: bool,
    problems: Vec<String>,
}

impl<'a> MappingStatus<'a> {
    pub async fn read(clients: &mut Clients, mapping: &'a MappingSettings) -> Self {
        let figures = blank_figures(mapping).into_iter().collect();
        let mut status = Self { mapping, figures, source: None, is_unstarted: false, problems: Vec::new() };
        status.source = status.note("", resources::find_source(clients, mapping).await).flatten();
        status.figures["dead_letters"] = Value::Null;
        if let Some(address) = resources::dead_letter_address(mapping, status.source.as_deref())
            && let Ok(Destination::Queue(_)) = address.parse()
            && let Some(dlq) = status.note("dead letters: ", LiveQueue::find(clients, &address).await)
        {
            status.figures["dead_letters"] = dlq.about.depth.iter().sum::<u64>().into();
        }
        if let Some(queue) = NativeQueue::dead_letters_of(mapping) {
            let depth = status.note("dead letters: ", queue.depth(clients).await);
            status.figures["dead_letters"] = depth.flatten().into();
        }
        status.ask_source().await;
        status
    }

    /// Where its dead letters go, as the `dlq` commands take it.
    pub fn dead_letter_address(&self) -> Option<String> {
        let native = NativeQueue::dead_letters_of(self.mapping).map(|queue| queue.address());
        native.or_else(|| resources::dead_letter_address(self.mapping, self.source.as_deref()))
    }

    fn note<T>(&mut self, prefix: &str, result: Result<T, Error>) -> Option<T> {
        result.map_err(|error| self.problems.push(format!("{prefix}{error}"))).ok()
    }

    async fn ask_source(&mut self) {
        let Some(source) = &self.source else { return };
        let report = source.status(self.mapping).await;
        for (name, figure) in report.figures {
            self.figures[name] = figure;
        }
        self.is_unstarted = report.is_unstarted;
        // A broker that is down is so for both of its queues.
        self.problems.retain(|known| !report.problems.iter().any(|problem| known.ends_with(problem)));
        self.problems.extend(report.problems);
    }

    pub fn row(&self) -> Value {
        let mut row = self.figures.clone();
        let has_problem = !self.problems.is_empty();
        row["mapping"] = self.mapping.name().into();
        row["state"] = match (self.mapping.enabled, has_problem) {
            (false, _) => "disabled",
            (true, true) => "problem",
            (true, false) if self.is_unstarted => "not started",
            (true, false) => "enabled",
        }
        .into();
        row["problem"] = has_problem.then(|| self.problems.join(". Also, ")).into();
        row
    }
}
