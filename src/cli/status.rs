//! `status`

use std::io::IsTerminal;
use std::time::Duration;

use futures_util::future::join_all;
use serde_json::{Value, json};

use super::resources::{self, Config};
use super::{Outcome, Output, output};
use crate::aws::Clients;
use crate::aws::sqs::LiveQueue;
use crate::dead_letter::Destination;
use crate::record::Error;
use crate::source::MappingSettings;
use crate::sources::SourceSettings;
use crate::sources::kinesis::Consumer;

#[derive(clap::Args)]
pub(super) struct Arguments {
    #[command(flatten)]
    config: Config,
    /// Show it again every five seconds
    #[arg(long)]
    watch: bool,
}

pub(super) async fn run(arguments: &Arguments, out: Output) -> Outcome {
    let (mappings, mut clients) = (arguments.config.read_all()?.1, resources::clients().await);
    loop {
        let mut statuses = Vec::new();
        for mapping in &mappings {
            statuses.push(Status::find(&mut clients, mapping).await);
        }
        // Each stream may take a lease period to show a dead worker, so they are watched together.
        join_all(statuses.iter_mut().map(Status::add_shards)).await;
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

fn show(statuses: &[Status<'_>], out: Output) -> super::Fallible<()> {
    let rows: Vec<_> = statuses.iter().map(Status::row).collect();
    let mut columns = vec!["mapping", "state", "visible", "in_flight", "delayed", "lag_s", "dead_letters"];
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

/// What could be found out about one mapping, and why the rest could not.
struct Status<'a> {
    mapping: &'a MappingSettings,
    figures: Value,
    consumer: Option<Consumer>,
    is_unstarted: bool,
    problems: Vec<String>,
}

impl<'a> Status<'a> {
    async fn find(clients: &mut Clients, mapping: &'a MappingSettings) -> Self {
        let mut status =
            Self { mapping, figures: json!({}), consumer: None, is_unstarted: false, problems: Vec::new() };
        let mut queue = None;
        match mapping.source.view() {
            SourceSettings::Queue(_) => {
                queue = status.note("", LiveQueue::find(clients, &mapping.address).await);
                let depth = queue.as_ref().map(|queue| queue.about.depth);
                for (index, name) in ["visible", "in_flight", "delayed"].into_iter().enumerate() {
                    status.figures[name] = depth.map(|depth| depth[index]).into();
                }
            }
            SourceSettings::Stream(stream) => {
                status.consumer = status.note("", Consumer::find(clients, mapping, stream).await);
                status.figures = json!({ "lag_s": null, "shards": [] });
            }
        }
        status.figures["dead_letters"] = Value::Null;
        if let Some(address) = resources::dead_letter_address(mapping, queue.as_ref())
            && let Ok(Destination::Queue(_)) = address.parse()
            && let Some(dead) = status.note("dead letters: ", LiveQueue::find(clients, &address).await)
        {
            status.figures["dead_letters"] = dead.about.depth.iter().sum::<u64>().into();
        }
        status
    }

    fn note<T>(&mut self, prefix: &str, result: Result<T, Error>) -> Option<T> {
        result.map_err(|error| self.problems.push(format!("{prefix}{error}"))).ok()
    }

    async fn add_shards(&mut self) {
        let Some(consumer) = &self.consumer else { return };
        let report = consumer.report(self.mapping.name()).await;
        self.figures["lag_s"] = report.shards.iter().filter_map(|shard| shard["lag_s"].as_u64()).max().into();
        self.figures["shards"] = report.shards.into();
        self.is_unstarted = report.is_unstarted;
        self.problems.extend(report.problems);
    }

    fn row(&self) -> Value {
        let (mut row, has_problem) = (self.figures.clone(), !self.problems.is_empty());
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
