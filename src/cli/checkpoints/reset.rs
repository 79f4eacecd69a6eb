//! `checkpoints reset`

use super::preview::Preview;
use super::{StreamSelection, checkpoints_of};
use crate::cli::output::{self, inert};
use crate::cli::{CommandResult, Output, config_error, resources};
use crate::record::Error;
use crate::source::Registry;
use crate::source::admin::{PlannedReset, ResetPosition, ResetScope};

#[derive(clap::Args)]
pub(in crate::cli) struct ResetArgs {
    #[command(flatten)]
    selection: StreamSelection,
    /// trim_horizon, latest, or a time such as 2026-01-31T12:00:00Z. With one --shard, also after:SEQUENCE
    #[arg(long, value_name = "POSITION", required_unless_present = "shard", value_parser = parse_position)]
    to: Option<ResetPosition>,
    /// Reset only this shard, to its own position or else to --to. May be repeated
    #[arg(long, value_name = "ID[=POSITION]", value_parser = parse_shard)]
    shard: Vec<(String, Option<ResetPosition>)>,
    /// Show what would be skipped or replayed, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Do not ask
    #[arg(long)]
    yes: bool,
}

/// The settings are not read yet, so any built-in source's notation passes. The mapping's own source reads it again.
fn parse_position(text: &str) -> Result<ResetPosition, String> {
    let sources = crate::sources::built_in().admins().filter_map(|admin| admin.checkpoints());
    let parsed = sources.map(|source| source.parse_position(text)).reduce(|first, next| first.or(next));
    parsed.unwrap_or_else(|| Err("no source keeps checkpoints".into()))
}

fn parse_shard(text: &str) -> Result<(String, Option<ResetPosition>), String> {
    match text.split_once('=') {
        Some((shard, position)) => Ok((shard.into(), Some(parse_position(position)?))),
        None => Ok((text.into(), None)),
    }
}

impl ResetArgs {
    fn scope(&self) -> Result<ResetScope, Error> {
        let followers = self.shard.iter().filter(|(_, own)| own.is_none()).count();
        match &self.to {
            Some(ResetPosition { text, is_in_one_shard: true }) if followers != 1 => {
                return Err(config_error(format!("{text} is a position in one shard; name it with --shard")));
            }
            Some(position) if self.shard.is_empty() => return Ok(ResetScope::Everything(position.clone())),
            Some(_) if followers == 0 => {
                return Err(config_error("every --shard has its own position, so --to would move none"));
            }
            _ => {}
        }
        let with_position =
            |(shard, own): &(String, Option<ResetPosition>)| match own.as_ref().or(self.to.as_ref()) {
                Some(position) => Ok((shard.clone(), position.clone())),
                None => Err(config_error(format!("{shard} has no position; add --to"))),
            };
        self.shard.iter().map(with_position).collect::<Result<_, _>>().map(ResetScope::Shards)
    }
}

pub(super) async fn run(arguments: &ResetArgs, registry: Registry, out: Output) -> CommandResult {
    let scope = arguments.scope()?;
    let mapping = resources::only(arguments.selection.streams(registry)?)?;
    let mut clients = resources::clients().await;
    let PlannedReset { preview: plan, apply } =
        checkpoints_of(&mapping)?.plan_reset(&mut clients, &mapping, &scope, arguments.dry_run).await?;
    let preview =
        Preview { plan: &plan, config: &arguments.selection.config.config, mapping: mapping.name() };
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
    apply.await?;
    let done = format!("{}: {} checkpoints were reset", mapping.name(), plan.changes.len());
    out.sum_up(&preview.json(false), done)?;
    Ok(true)
}
