//! `dlq peek`, `export`, `import`, `redrive` and `drop`

mod bucket;
mod count_reset;
mod drop;
mod export;
pub(super) mod exported;
mod guard;
mod import;
mod message;
mod native;
mod page;
mod pass;
mod pattern;
mod peek;
mod queue;
mod reader;
mod receipts;
mod redrive;
mod restore;
mod waves;

use std::num::NonZeroUsize;
use std::path::PathBuf;

use super::targets::{TargetArgs, Targets};
use super::{CommandResult, Output, config_error, not_blank};
use crate::source::Registry;
pub(super) use exported::is_exported_letter;
pub(super) use message::DlqMessage;
use page::ChosenLetters;
pub(super) use page::{DlqPlace, LetterAction};
use pattern::DlqFilter;
pub(super) use peek::ReasonGroup;
use reader::DlqReader;

#[derive(clap::Subcommand)]
pub(super) enum DlqCommand {
    #[command(flatten)]
    Read(DlqReadCommand),
    /// Send an export's dead letters back to where they came from, edited or not
    Import(import::DlqImportArgs),
}

/// The commands that read dead letters where they lie.
#[derive(clap::Subcommand)]
pub(super) enum DlqReadCommand {
    /// Show a sample, grouped by reason
    Peek {
        #[command(flatten)]
        selection: DlqSelection,
        /// How many dead letters to look at
        #[arg(long, default_value = "100")]
        limit: NonZeroUsize,
    },
    /// Write them all as JSON Lines
    Export {
        #[command(flatten)]
        selection: DlqSelection,
        /// A new file to write to, instead of standard output
        #[arg(long, short, value_name = "FILE")]
        output: Option<PathBuf>,
        /// Delete each once it is on disk. Only so can more than ten of a FIFO group be read
        #[arg(long, requires = "output")]
        delete: bool,
    },
    /// Send them back to where they came from
    Redrive {
        #[command(flatten)]
        selection: DlqSelection,
        /// Send them to this queue, or this stream's ARN, instead
        #[arg(long, value_name = "TARGET", value_parser = not_blank)]
        to: Option<String>,
        /// Dead letters a second
        #[arg(long, value_parser = redrive::rate)]
        rate: Option<f64>,
    },
    /// Delete them
    Drop {
        #[command(flatten)]
        selection: DlqSelection,
        /// Do not ask first
        #[arg(long)]
        yes: bool,
    },
}

#[derive(clap::Args)]
pub(super) struct DlqSelection {
    /// The dead-letter queue, in SQS or on a broker of --config, or s3://BUCKET/PREFIX
    #[arg(value_parser = not_blank)]
    queue: String,
    /// Only dead letters whose reason has this text, in the same case
    #[arg(long, value_name = "TEXT", value_parser = not_blank)]
    reason: Option<String>,
    /// Only dead letters that match this pattern, over "body", "key", "attributes", "failure" and an export's other keys
    #[arg(long, value_name = "PATTERN", value_parser = DlqFilter::new)]
    filter: Option<DlqFilter>,
    #[arg(skip)]
    chosen: Option<ChosenLetters>,
    #[command(flatten)]
    settings: TargetArgs,
    /// Take every message for a dead letter, even if the queue looks like a live one
    #[arg(long)]
    assume_dlq: bool,
}

impl DlqSelection {
    fn takes(&self, letter: &DlqMessage) -> bool {
        self.reason.as_ref().is_none_or(|text| letter.reason().contains(text))
            && self.filter.as_ref().is_none_or(|pattern| pattern.matches(letter))
            && self.chosen.as_ref().is_none_or(|chosen| chosen.take(letter))
    }

    fn is_everything(&self) -> bool {
        self.reason.is_none() && self.filter.is_none() && self.chosen.is_none()
    }

    /// Whether all of the dead letters that the page chose have been met.
    fn is_spent(&self) -> bool {
        self.chosen.as_ref().is_some_and(|chosen| chosen.left() == 0)
    }

    /// What `s3://BUCKET/$PREFIX/$CONSUMER` becomes when a variable is unset.
    fn has_blank_part(&self) -> bool {
        self.queue
            .strip_prefix("s3://")
            .is_some_and(|path| path.split('/').any(|part| part.trim().is_empty()))
    }
}

pub(super) async fn run(command: DlqCommand, registry: Registry, out: Output) -> CommandResult {
    let command = match command {
        DlqCommand::Import(arguments) => return import::run(&arguments, registry, out).await,
        DlqCommand::Read(command) => command,
    };
    let (selection, deletes) = match &command {
        DlqReadCommand::Peek { selection, .. } => (selection, false),
        DlqReadCommand::Export { selection, delete, .. } => (selection, *delete),
        DlqReadCommand::Redrive { selection, .. } | DlqReadCommand::Drop { selection, .. } => {
            (selection, true)
        }
    };
    if deletes && selection.has_blank_part() {
        return Err(config_error(format!(
            "{} has a blank part; is a shell variable unset? To take every dead letter under a prefix or in a bucket, \
             write it with no slash at the end",
            selection.queue
        ))
        .into());
    }
    let targets = Targets::new(&selection.settings, registry)?;
    let mut reader = DlqReader::open(&targets, selection, deletes).await?;
    let outcome = match &command {
        DlqReadCommand::Peek { limit, .. } => peek::run(selection, &mut reader, limit.get(), out).await,
        DlqReadCommand::Export { output, delete, .. } => {
            export::run(selection, &mut reader, output.as_deref(), *delete, out).await
        }
        DlqReadCommand::Redrive { to, rate, .. } => {
            let plan = redrive::RedrivePlan { to: to.clone(), rate: *rate, body: None };
            redrive::run(selection, &mut reader, &targets, plan, out).await
        }
        DlqReadCommand::Drop { yes, .. } => drop::run(selection, &mut reader, *yes, out).await,
    };
    let closed = reader.close().await;
    Ok(outcome? & closed?)
}
