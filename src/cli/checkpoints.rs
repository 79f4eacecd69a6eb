//! `checkpoints show` and `checkpoints reset`

use serde_json::json;

use super::resources::{self, Config};
use super::{Outcome, Output, mistake};
use crate::StartingPosition;
use crate::kinesis::Consumer;
use crate::settings::SourceSettings;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Show each shard's checkpoint
    Show(Selection),
    /// Replay a stream from a time. Stop its workers first
    Reset {
        #[command(flatten)]
        selection: Selection,
        /// trim_horizon, latest, or a time such as 2026-01-31T12:00:00Z
        #[arg(long, value_name = "POSITION", value_parser = crate::settings::parse_position)]
        to: StartingPosition,
    },
}

#[derive(clap::Args)]
pub(super) struct Selection {
    #[command(flatten)]
    config: Config,
    /// The mapping, if the file has several streams
    #[arg(long, value_name = "NAME")]
    mapping: Option<String>,
}

pub(super) async fn run(command: Command, out: Output) -> Outcome {
    let (Command::Show(selection) | Command::Reset { selection, .. }) = &command;
    let (mut clients, mut consumers) = (resources::clients().await, Vec::new());
    for mapping in selection
        .config
        .read()?
        .1
        .iter()
        .filter(|mapping| selection.mapping.as_ref().is_none_or(|name| name == mapping.name()))
    {
        if let SourceSettings::Stream(stream) = &mapping.source {
            consumers.push((mapping.name().to_owned(), Consumer::find(&mut clients, mapping, stream).await?));
        }
    }
    match (&command, &consumers[..]) {
        (_, []) => return Err(mistake("the file has no such stream mapping").into()),
        (Command::Show(_), _) => {
            let mut rows = Vec::new();
            for (name, consumer) in &consumers {
                rows.extend(consumer.shards(name).await?);
            }
            out.table(
                &[
                    "mapping",
                    "shard",
                    "state",
                    "owner",
                    "checkpoint",
                    "keys_behind",
                    "records_behind",
                    "lag_s",
                ],
                &rows,
            )?;
        }
        (Command::Reset { to, .. }, [(name, consumer)]) => {
            let shards = consumer.reset(to).await?;
            out.say(
                &json!({ "mapping": name, "shards": shards }),
                format!("{name}: {shards} checkpoints were reset"),
            )?;
        }
        (Command::Reset { .. }, _) => {
            return Err(mistake("the file has several streams; name one with --mapping").into());
        }
    }
    Ok(true)
}
