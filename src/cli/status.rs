//! `status`

use std::io::IsTerminal;
use std::time::Duration;

use futures_util::future::join_all;
use serde_json::Value;

use super::resources::{self, ConfigArgs};
use super::targets::NativeQueue;
use super::{CommandResult, Output, output};
use crate::aws::Clients;
use crate::aws::sqs::LiveQueue;
use crate::dead_letter::Destination;
use crate::record::Error;
use crate::source::admin::{Figures, SourceAdmin, SourceResource};
use crate::source::{MappingSettings, Registry};

#[derive(clap::Args)]
pub(super) struct StatusArgs {
    #[command(flatten)]
    config: ConfigArgs,
    /// Show it again every five seconds
    #[arg(long)]
    watch: bool,
}

pub(super) async fn run(arguments: &StatusArgs, registry: Registry, out: Output) -> CommandResult {
    let mappings = arguments.config.read_all(registry)?.1;
    let mut clients = resources::clients_for(&mappings).await;
    loop {
        let mut statuses = Vec::new();
        for mapping in &mappings {
            statuses.push(MappingStatus::find(&mut clients, mapping).await);
        }
        // Each stream may take a lease period to show a dead worker, so they are watched together.
        join_all(statuses.iter_mut().map(MappingStatus::ask_source)).await;
        if arguments.watch && !out.json && std::io::stdout().is_terminal() {
            output::print("\x1b[2J\x1b[H")?;
        }
        show(&statuses, out)?;
        if !arguments.watch {
            // No worker needs what only a disabled mapping names.
            return Ok(statuses.iter().all(|status| status.problems.is_empty() || !status.mapping.enabled));
        }
        tokio::time::sleep(Duration::from_secs(5)).await;
    }
}

fn show(statuses: &[MappingStatus<'_>], out: Output) -> super::CliResult<()> {
    let rows: Vec<_> = statuses.iter().map(MappingStatus::row).collect();
    let mut columns = vec!["mapping", "state"];
    for (name, blank) in statuses.iter().flat_map(|status| blank_figures(status.mapping)) {
        if !blank.is_array() && !columns.contains(&name) {
            columns.push(name);
        }
    }
    columns.push("dead_letters");
    columns.retain(|&column| column != "state" || rows.iter().any(|row| row["state"] != "enabled"));
    out.table(&columns, &rows)?;
    if out.json {
        return Ok(());
    }
    let shards: Vec<_> = rows.iter().filter_map(|row| row["shards"].as_array()).flatten().cloned().collect();
    if !shards.is_empty() {
        output::print("")?;
        out.table(&["mapping", "shard", "state", "owner", "lag_s"], &shards)?;
    }
    // A sentence beside six numbers would leave each only a few columns.
    let problems: Vec<_> = rows.into_iter().filter(|row| !row["problem"].is_null()).collect();
    if !problems.is_empty() {
        output::print("")?;
        out.table(&["mapping", "problem"], &problems)?;
    }
    Ok(())
}

fn blank_figures(mapping: &MappingSettings) -> Figures {
    mapping.source.admin().map(SourceAdmin::blank_figures).unwrap_or_default()
}

/// What could be found out about one mapping, and why the rest could not.
struct MappingStatus<'a> {
    mapping: &'a MappingSettings,
    figures: Value,
    source: Option<Box<dyn SourceResource>>,
    is_unstarted: bool,
    problems: Vec<String>,
}

impl<'a> MappingStatus<'a> {
    async fn find(clients: &mut Clients, mapping: &'a MappingSettings) -> Self {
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
        status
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

    fn row(&self) -> Value {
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
