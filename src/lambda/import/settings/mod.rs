//! Writing the settings file.

mod function;
mod shared_queues;
mod source;

use std::collections::{BTreeMap, BTreeSet};

use super::Imported;
use super::join::Pair;
use super::source::ImportedSource;
use crate::source::Registry;
use crate::source::admin::import::draft::{self, Draft};
use crate::source::admin::import::fields::Maybe;
use crate::source::admin::import::unknown::{self, Unknowns};
use crate::source::admin::import::variables::VariableNames;
use crate::source::admin::import::{ImportReport, ImportResult};
use shared_queues::SharedQueues;

/// The worker reads no more than this.
const MAX_SIZE: usize = 1 << 20;

pub(super) fn write(
    pairs: &[Pair],
    unknowns: &Unknowns,
    registry: Registry,
    mut report: ImportReport,
) -> ImportResult<Imported> {
    let mut variables = VariableNames::new(unknowns);
    let mut toml = String::new();
    let mut names = Names::default();
    let mut owners = BTreeMap::new();
    let mut readers = BTreeMap::new();
    let mut queues = SharedQueues::default();
    for note in &report.notes {
        toml += &draft::comment(note);
    }
    for pair in pairs {
        let label = label(pair);
        let name = names.unique(&label[..label.len().min(120)]);
        if let Some(source) = pair.mapping.reader {
            // A function's mappings share its variables, which its first one names.
            let owner = owners.entry((pair.function_number, &pair.id.qualifier)).or_insert(name.clone());
            // The consumer holds the checkpoints, so it depends on no other mapping, unless a namesake has it.
            let reader =
                *readers.entry((pair.mapping.source(), label.clone())).or_insert(pair.function_number);
            let consumer = if reader == pair.function_number { &label } else { &name };
            let mut draft = Draft::new(&name, owner, &mut variables);
            let is_enabled = fill(&mut draft, source, pair, pairs, consumer)
                .map_err(|problem| format!("{name}: {problem}"))?;
            if is_enabled && let Some(other) = queues.rival(&name, pair.mapping, &draft.filters) {
                draft.lacks(format!(
                    "the worker will refuse it, since {other} reads the same queue with other filters, and each \
                     would delete messages that the other wants; give each its own queue"
                ));
            }
            toml += &draft.finish(&mut report);
        } else {
            let note = format!("{name}: skipped, since {}", pair.mapping.obstacle(registry));
            toml += &draft::comment(&note);
            report.lacks(note);
        }
        if toml.len() > MAX_SIZE {
            return Err(
                "the settings would be over 1 MiB, the limit for one file; pick functions with --function"
                    .into(),
            );
        }
    }
    let variables = variables.required();
    let is_complete = !report.is_incomplete && variables.is_empty();
    Ok(Imported { toml: toml.trim().into(), notes: report.notes, variables, is_complete })
}

/// Each alias reads a stream for itself. No function's name has a dot, so none can clash.
fn label(pair: &Pair) -> String {
    let qualifier = pair.id.qualifier.as_ref().filter(|qualifier| !unknown::is_in(qualifier));
    let label = qualifier.map_or(pair.label.clone(), |qualifier| format!("{}.{qualifier}", pair.label));
    let plain = |c: char| if c.is_ascii_alphanumeric() || "-_.".contains(c) { c } else { '-' };
    label.chars().map(plain).take(128).collect()
}

#[derive(Default)]
struct Names {
    taken: BTreeSet<String>,
    /// The last number tried after each label.
    counts: BTreeMap<String, usize>,
}

impl Names {
    fn unique(&mut self, label: &str) -> String {
        let count = self.counts.entry(label.into()).or_default();
        loop {
            *count += 1;
            let name = if *count == 1 { label.into() } else { format!("{label}-{count}") };
            if self.taken.insert(name.clone()) {
                return name;
            }
        }
    }
}

/// Returns whether the mapping may run.
fn fill(
    draft: &mut Draft,
    source: ImportedSource,
    pair: &Pair,
    pairs: &[Pair],
    consumer: &str,
) -> ImportResult<bool> {
    draft.doubts.extend(pair.mapping.doubts.iter().cloned());
    function::write(draft, pair, pairs)?;
    source::write(draft, source, pair, consumer)?;
    let reserved = pair.reservation.map(|fields| fields.number("ReservedConcurrentExecutions", 0..=i64::MAX));
    let reserved = reserved.transpose()?.flatten();
    concurrency(draft, pair, pairs, reserved.clone(), source)?;
    let is_enabled = enabled(draft, pair, reserved == Some(Maybe::Known(0)))?;
    function::write_environment(draft, pair)?;
    Ok(is_enabled)
}

fn concurrency(
    draft: &mut Draft,
    pair: &Pair,
    pairs: &[Pair],
    reserved: Option<Maybe<i64>>,
    source: ImportedSource,
) -> ImportResult<()> {
    let most = pair.mapping.fields.number("ScalingConfig.MaximumConcurrency", 1..=100_000)?;
    let most = most.or(source.import.fixed_concurrency().map(Maybe::Known));
    let sharers =
        pairs.iter().filter(|other| other.function_number == pair.function_number && other.is_supported());
    let sharers = sharers.count() as i64;
    let share = match reserved {
        None | Some(Maybe::Known(0)) => None,
        Some(Maybe::Known(reserved)) => {
            if sharers > 1 {
                draft.note(format!(
                    "its {sharers} mappings shared a reserved concurrency of {reserved}; here each has a part of it, and at least 1"
                ));
            }
            Some(Maybe::Known((reserved / sharers).clamp(1, 100_000)))
        }
        unknown => unknown,
    };
    match (most, share) {
        (Some(Maybe::Known(most)), Some(Maybe::Known(share))) => draft.plain("concurrency", most.min(share)),
        (Some(_), Some(_)) => {
            let unknown = draft.unknown("the lesser of MaximumConcurrency and the reserved concurrency");
            draft.text("concurrency", &unknown);
        }
        (Some(limit), None) | (None, Some(limit)) => draft.maybe("concurrency", limit),
        (None, None) => {
            let scaling = source.import.scaling();
            draft.note(format!("{scaling}; set `concurrency`, which is per worker, and 10 by default"));
        }
    }
    Ok(())
}

fn enabled(draft: &mut Draft, pair: &Pair, is_throttled: bool) -> ImportResult<bool> {
    let fields = &pair.mapping.fields;
    let state = fields.text("State")?.unwrap_or_default().to_lowercase();
    let is_stopped = match &*state {
        "" | "creating" | "enabling" | "enabled" | "updating" => false,
        "disabling" | "disabled" | "deleting" => true,
        _ => return Err("State is none of Lambda's states, such as Enabled or Disabled".into()),
    };
    let enabled = fields.switch("Enabled")?;
    let is_disabled = is_stopped || enabled == Some(Maybe::Known(false));
    let doubts = std::mem::take(&mut draft.doubts);
    let has_doubts = !doubts.is_empty();
    doubts.into_iter().for_each(|doubt| draft.lacks(doubt));
    if is_disabled || is_throttled {
        let why = if is_disabled { "it is disabled" } else { "its reserved concurrency of 0 stops it" };
        draft.note(format!("{why} in Lambda, and so here; remove `enabled = false` to run it"));
        draft.plain("enabled", false);
    } else if has_doubts {
        let unknown = draft.unknown("true, once you have seen to this mapping's notes");
        draft.text("enabled", &unknown);
    } else if let Some(Maybe::Unknown(text)) = enabled {
        draft.text("enabled", &text);
    }
    Ok(!is_disabled && !is_throttled)
}
