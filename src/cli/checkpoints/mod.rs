//! `checkpoints show` and `checkpoints reset`

mod preview;
mod reset;

use futures_util::future::join_all;

use super::output::warn;
use super::resources::{self, ConfigArgs};
use super::{CommandResult, Output, config_error};
use crate::aws::{Aws, Clients};
use crate::record::Error;
use crate::source::admin::CheckpointAdmin;
use crate::source::{MappingSettings, Registry};

#[derive(clap::Subcommand)]
pub(super) enum CheckpointsCommand {
    /// Show each shard's checkpoint
    Show(StreamSelection),
    /// Replay or skip a stream's records, after showing which. Stop its workers first
    Reset(reset::ResetArgs),
}

#[derive(clap::Args)]
pub(super) struct StreamSelection {
    #[command(flatten)]
    config: ConfigArgs,
    /// The mapping, if the file has several streams. It may be disabled
    #[arg(long, value_name = "NAME")]
    mapping: Option<String>,
}

impl StreamSelection {
    /// At least one mapping, each of a source that keeps checkpoints.
    fn streams(&self, registry: Registry) -> Result<Vec<MappingSettings>, Error> {
        let mut mappings = resources::named(self.config.read_all(registry)?.1, self.mapping.as_deref())?;
        mappings.retain(|mapping| checkpoints_of(mapping).is_ok());
        match (&self.mapping, mappings.is_empty()) {
            (_, false) => Ok(mappings),
            (Some(name), true) => Err(has_no_checkpoints(name)),
            (None, true) => Err(config_error("the file has no stream mapping")),
        }
    }
}

fn checkpoints_of(mapping: &MappingSettings) -> Result<&dyn CheckpointAdmin, Error> {
    let checkpoints = mapping.source.admin().and_then(|admin| admin.checkpoints());
    checkpoints.ok_or_else(|| has_no_checkpoints(mapping.name()))
}

fn has_no_checkpoints(mapping: &str) -> Error {
    config_error(format!("{mapping:?} reads a queue, which has no checkpoints"))
}

pub(super) async fn run(command: CheckpointsCommand, registry: Registry, out: Output) -> CommandResult {
    match command {
        CheckpointsCommand::Show(selection) => show(&selection, registry, out).await,
        CheckpointsCommand::Reset(arguments) => reset::run(&arguments, registry, out).await,
    }
}

async fn show(selection: &StreamSelection, registry: Registry, out: Output) -> CommandResult {
    let mappings = selection.streams(registry)?;
    let aws = Aws::load(None).await;
    // Each stream may take a lease period to show a dead worker, so they are watched together.
    let reports = mappings.iter().map(async |mapping| {
        let mut clients = Clients::new(aws.clone(), fastrand::Rng::new());
        checkpoints_of(mapping)?.show(&mut clients, mapping).await
    });
    let mut rows = Vec::new();
    let mut is_whole = true;
    for (mapping, report) in mappings.iter().zip(join_all(reports).await) {
        let (shards, problems) = report.unwrap_or_else(|error| (Vec::new(), vec![error.to_string()]));
        rows.extend(shards);
        for problem in problems {
            warn(format!("{}: {problem}", mapping.name()));
            is_whole &= !mapping.enabled && selection.mapping.is_none();
        }
    }
    let columns =
        ["mapping", "shard", "state", "owner", "checkpoint", "keys_behind", "records_behind", "lag_s"];
    out.table(&columns, &rows)?;
    Ok(is_whole)
}
