//! `checkpoints show` and `checkpoints reset`

mod preview;
mod reset;

use futures_util::future::join_all;

use super::output::inert;
use super::resources::{self, Config};
use super::{Outcome, Output, config_error};
use crate::aws::Clients;
use crate::record::Error;
use crate::source::MappingSettings;
use crate::sources::SourceSettings;
use crate::sources::kinesis::{Consumer, StreamSettings};

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Show each shard's checkpoint
    Show(Selection),
    /// Replay or skip a stream's records, after showing which. Stop its workers first
    Reset(reset::Arguments),
}

#[derive(clap::Args)]
pub(super) struct Selection {
    #[command(flatten)]
    config: Config,
    /// The mapping, if the file has several streams. It may be disabled
    #[arg(long, value_name = "NAME")]
    mapping: Option<String>,
}

impl Selection {
    /// At least one mapping, each of a stream.
    fn streams(&self) -> Result<Vec<MappingSettings>, Error> {
        let mut mappings = resources::named(self.config.read_all()?.1, self.mapping.as_deref())?;
        mappings.retain(|mapping| matches!(mapping.source.view(), SourceSettings::Stream(_)));
        match (&self.mapping, mappings.is_empty()) {
            (_, false) => Ok(mappings),
            (Some(name), true) => {
                Err(config_error(format!("{name:?} reads a queue, which has no checkpoints")))
            }
            (None, true) => Err(config_error("the file has no stream mapping")),
        }
    }
}

fn stream_of(mapping: &MappingSettings) -> &StreamSettings {
    match mapping.source.view() {
        SourceSettings::Stream(stream) => stream,
        SourceSettings::Queue(_) => unreachable!("only streams are selected"),
    }
}

async fn find(clients: &mut Clients, mapping: &MappingSettings) -> Result<Consumer, Error> {
    Consumer::find(clients, mapping, stream_of(mapping)).await
}

pub(super) async fn run(command: Command, out: Output) -> Outcome {
    match command {
        Command::Show(selection) => show(&selection, out).await,
        Command::Reset(arguments) => reset::run(&arguments, out).await,
    }
}

async fn show(selection: &Selection, out: Output) -> Outcome {
    let (mappings, mut clients) = (selection.streams()?, resources::clients().await);
    let mut reports = Vec::new();
    for mapping in &mappings {
        let consumer = find(&mut clients, mapping).await;
        reports.push(async move {
            let report = consumer?.report(mapping.name()).await;
            Ok::<_, Error>((report.shards, report.problems))
        });
    }
    let (mut rows, mut is_whole) = (Vec::new(), true);
    for (mapping, report) in mappings.iter().zip(join_all(reports).await) {
        let (shards, problems) = report.unwrap_or_else(|error| (Vec::new(), vec![error.to_string()]));
        rows.extend(shards);
        for problem in problems {
            eprintln!("{}", inert(&format!("{}: {problem}", mapping.name())));
            is_whole &= !mapping.enabled && selection.mapping.is_none();
        }
    }
    let columns =
        ["mapping", "shard", "state", "owner", "checkpoint", "keys_behind", "records_behind", "lag_s"];
    out.table(&columns, &rows)?;
    Ok(is_whole)
}
