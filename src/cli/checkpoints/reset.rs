//! `checkpoints reset`

use super::preview::Preview;
use super::{Selection, find, stream_of};
use crate::cli::output::{self, inert};
use crate::cli::{Outcome, Output, config_error, resources};
use crate::record::Error;
use crate::sources::kinesis::{Request, Target};

#[derive(clap::Args)]
pub(in crate::cli) struct Arguments {
    #[command(flatten)]
    selection: Selection,
    /// trim_horizon, latest, or a time such as 2026-01-31T12:00:00Z. With one --shard, also after:SEQUENCE
    #[arg(long, value_name = "POSITION", required_unless_present = "shard")]
    to: Option<Target>,
    /// Reset only this shard, to its own position or else to --to. May be repeated
    #[arg(long, value_name = "ID[=POSITION]", value_parser = parse_shard)]
    shard: Vec<(String, Option<Target>)>,
    /// Show what would be skipped or replayed, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Do not ask
    #[arg(long)]
    yes: bool,
}

fn parse_shard(text: &str) -> Result<(String, Option<Target>), String> {
    match text.split_once('=') {
        Some((shard, position)) => Ok((shard.into(), Some(position.parse()?))),
        None => Ok((text.into(), None)),
    }
}

impl Arguments {
    fn request(&self) -> Result<Request, Error> {
        let followers = self.shard.iter().filter(|(_, own)| own.is_none()).count();
        match &self.to {
            Some(Target::Exact(place)) if followers != 1 => {
                return Err(config_error(format!(
                    "{place} is a position in one shard; name it with --shard"
                )));
            }
            Some(target) if self.shard.is_empty() => return Ok(Request::Everything(target.clone())),
            Some(_) if followers == 0 => {
                return Err(config_error("every --shard has its own position, so --to would move none"));
            }
            _ => {}
        }
        let with_target = |(shard, own): &(String, Option<Target>)| match own.as_ref().or(self.to.as_ref()) {
            Some(target) => Ok((shard.clone(), target.clone())),
            None => Err(config_error(format!("{shard} has no position; add --to"))),
        };
        self.shard.iter().map(with_target).collect::<Result<_, _>>().map(Request::Shards)
    }
}

pub(super) async fn run(arguments: &Arguments, out: Output) -> Outcome {
    let (request, mapping) = (arguments.request()?, resources::only(arguments.selection.streams()?)?);
    let consumer = find(&mut resources::clients().await, &mapping).await?;
    let plan = consumer.plan(&request).await?;
    if plan.has_live_workers && !arguments.dry_run {
        return Err(consumer.workers_in_the_way().into());
    }
    let preview = Preview {
        plan: &plan,
        config: &arguments.selection.config.config,
        mapping: mapping.name(),
        stream: &consumer.api.arn,
        consumer: stream_of(&mapping).consumer.as_deref().unwrap_or_default(),
    };
    // This goes where the question goes, so that nobody is asked about a plan that went to a file.
    for line in preview.lines() {
        if arguments.dry_run && !out.json {
            output::print(inert(&line))?;
        } else {
            output::warn(line);
        }
    }
    if arguments.dry_run {
        out.say(&preview.json(true), "This was a dry run, so nothing was changed.")?;
        return Ok(true);
    }
    output::confirm(&inert(&preview.question()), arguments.yes)?;
    consumer.reset(&plan).await?;
    let done = format!("{}: {} checkpoints were reset", mapping.name(), plan.steps.len());
    out.sum_up(&preview.json(false), done)?;
    Ok(true)
}
