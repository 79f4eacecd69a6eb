//! `dlq peek`, `export`, `redrive` and `drop`

mod letter;
mod pass;
mod redrive;
mod shelf;

use std::collections::BTreeMap;
use std::io::Write;
use std::path::PathBuf;

use serde_json::{Value, json};

use super::output::{confirm, inert_json};
use super::{Outcome, Output, mistake};
use crate::Filter;
use letter::Letter;
use pass::pass;
use redrive::Redrive;
use shelf::Shelf;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Show a sample, grouped by reason
    Peek {
        #[command(flatten)]
        selection: Selection,
        /// How many letters to look at
        #[arg(long, default_value_t = 100)]
        limit: usize,
    },
    /// Write them all as JSON Lines
    Export {
        #[command(flatten)]
        selection: Selection,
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
        selection: Selection,
        /// Send them to this queue, or this stream's ARN, instead
        #[arg(long, value_name = "TARGET")]
        to: Option<String>,
        /// Letters a second
        #[arg(long, value_parser = redrive::rate)]
        rate: Option<f64>,
    },
    /// Delete them
    Drop {
        #[command(flatten)]
        selection: Selection,
        /// Do not ask first
        #[arg(long)]
        yes: bool,
    },
}

#[derive(clap::Args)]
pub(super) struct Selection {
    /// The dead-letter queue, or s3://BUCKET/PREFIX
    queue: String,
    /// Only letters whose reason has this text
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    /// Only letters that match this pattern, over "body", "key", "attributes" and "failure"
    #[arg(long, value_name = "PATTERN", value_parser = Filter::new)]
    filter: Option<Filter>,
}

impl Selection {
    fn takes(&self, letter: &Letter) -> bool {
        let matches = |filter: &Filter| {
            filter.matches_with_body(&letter.to_json().to_string(), letter.opened().as_deref()) == Ok(true)
        };
        self.reason.as_ref().is_none_or(|text| letter.reason().contains(text))
            && self.filter.as_ref().is_none_or(matches)
    }
}

const EVERYTHING: (usize, usize) = (100, usize::MAX);

pub(super) async fn run(command: Command, out: Output) -> Outcome {
    let (Command::Peek { selection, .. }
    | Command::Export { selection, .. }
    | Command::Redrive { selection, .. }
    | Command::Drop { selection, .. }) = &command;
    let shelf = Shelf::open(&selection.queue).await?;
    match &command {
        Command::Peek { limit, .. } => peek(selection, shelf, *limit, out).await,
        Command::Export { output, delete, .. } => {
            export(selection, shelf, output.as_ref(), *delete, out).await
        }
        Command::Redrive { to, rate, .. } => {
            let mut redrive = Redrive::new(to.clone(), shelf.only_source().await, *rate);
            let tally = pass(selection, shelf, (redrive.batch(), usize::MAX), async |letters| {
                Ok(redrive.send(letters).await)
            })
            .await?;
            let (sent, failed) = (tally.deleted, tally.chosen - tally.deleted);
            let summary = json!({ "redriven": sent, "failed": failed, "left": tally.met - sent });
            out.say(
                &summary,
                format!("{sent} redriven, {failed} failed, {} not chosen", tally.met - tally.chosen),
            )?;
            Ok(failed == 0 && !tally.was_interrupted)
        }
        Command::Drop { yes, .. } => {
            confirm(&format!("This deletes the chosen dead letters in {} for good.", selection.queue), *yes)?;
            // What is no dead letter at all, in a bucket, is somebody's file.
            let tally = pass(selection, shelf, EVERYTHING, async |letters| {
                Ok(letters.iter().map(|letter| letter.original.is_ok()).collect())
            })
            .await?;
            out.say(&json!({ "dropped": tally.deleted }), format!("{} dropped", tally.deleted))?;
            Ok(tally.deleted == tally.chosen && !tally.was_interrupted)
        }
    }
}

async fn peek(selection: &Selection, shelf: Shelf, limit: usize, out: Output) -> Outcome {
    let mut groups = BTreeMap::<String, (u64, Value)>::new();
    let count = async |letters: &[Letter]| {
        for letter in letters {
            let body = letter
                .original
                .as_ref()
                .map(|original| String::from_utf8_lossy(&original.body))
                .unwrap_or_default();
            let example = || json!({ "reason": letter.reason(), "origin": letter.origin, "example": body.chars().take(80).collect::<String>() });
            groups.entry(letter.reason().into()).or_insert_with(|| (0, example())).0 += 1;
        }
        Ok(vec![false; letters.len()])
    };
    pass(selection, shelf, (EVERYTHING.0, limit), count).await?;
    let mut groups: Vec<_> = groups.into_values().collect();
    groups.sort_by_key(|&(count, _)| std::cmp::Reverse(count));
    groups.iter_mut().for_each(|(count, row)| row["count"] = (*count).into());
    out.table(&["count", "reason", "example"], &groups.into_iter().map(|(_, row)| row).collect::<Vec<_>>())?;
    Ok(true)
}

async fn export(
    selection: &Selection,
    shelf: Shelf,
    path: Option<&PathBuf>,
    delete: bool,
    out: Output,
) -> Outcome {
    let create = |path: &PathBuf| {
        std::fs::File::create_new(path)
            .map_err(|error| mistake(format!("cannot create {}: {error}", path.display())))
    };
    let (mut file, mut unreadable) = (path.map(create).transpose()?, 0);
    let write = async |letters: &[Letter]| {
        let lines: String =
            letters.iter().map(|letter| inert_json(letter.to_json().to_string()) + "\n").collect();
        match &mut file {
            Some(file) => {
                file.write_all(lines.as_bytes()).and_then(|()| if delete { file.sync_data() } else { Ok(()) })
            }
            None => std::io::stdout().write_all(lines.as_bytes()),
        }?;
        unreadable += letters.iter().filter(|letter| letter.original.is_err()).count();
        Ok(letters.iter().map(|letter| delete && letter.original.is_ok()).collect())
    };
    let tally = pass(selection, shelf, EVERYTHING, write).await?;
    if path.is_some() {
        let summary = json!({ "exported": tally.chosen, "deleted": tally.deleted, "unreadable": unreadable });
        out.say(
            &summary,
            format!("{} exported, {} deleted, {unreadable} unreadable", tally.chosen, tally.deleted),
        )?;
    }
    Ok(unreadable == 0 && !tally.was_interrupted)
}
