//! `dlq import`

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;

use super::exported;
use super::restore::ChosenTarget;
use crate::aws::QueueAddress;
use crate::cli::delivery::BulkSend;
use crate::cli::input::{self, InputLocation, InputProblem, InputValue};
use crate::cli::output::warn;
use crate::cli::targets::{TargetArgs, Targets};
use crate::cli::{CommandResult, Output, config_error, not_blank};
use crate::dead_letter::hash;
use crate::record::Outgoing;
use crate::source::Registry;

const NO_GROUP: &str = "it is from a FIFO queue, and needs a key to keep its order; restore its `key`";
const NO_BODY: &str = "it has no body, as when `export` cannot read a dead letter and leaves it where it is";

#[derive(clap::Args)]
pub(in crate::cli) struct DlqImportArgs {
    /// What `dlq export` wrote, or - for standard input
    file: PathBuf,
    /// Send them to this queue, or this stream's ARN, instead
    #[arg(long, value_name = "TARGET", value_parser = not_blank)]
    to: Option<String>,
    /// Check the file and its targets, and send nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    settings: TargetArgs,
}

struct ImportedMessage {
    place: InputLocation,
    identity: Option<String>,
    /// The stream that it was in, and where.
    position: Option<(String, RecordOrder)>,
    /// It is from a FIFO queue, and an edit has removed its key.
    lacks_group: bool,
    message: Outgoing,
}

pub(super) async fn run(arguments: &DlqImportArgs, registry: Registry, out: Output) -> CommandResult {
    let targets = Targets::new(&arguments.settings, registry)?;
    let to = arguments.to.as_deref().map(|to| ChosenTarget::new(to, &targets)).transpose()?;
    let (by_target, bodiless) = read(&input::read(&arguments.file)?, to.as_ref())?;
    if by_target.is_empty() && bodiless.is_empty() {
        // An edit that failed leaves such a file, and success would invite deleting the export.
        return Err(config_error(format!("{} holds no dead letters", arguments.file.display())).into());
    }
    let mut batches = Vec::new();
    let mut problems = Vec::new();
    for (target, mut letters) in by_target {
        let sender = targets.sender(target.as_str().into()).await.map_err(|error| {
            let message = format!("nothing was sent, because of the target of {}: {error}", letters[0].place);
            if matches!(error, crate::record::Error::Settings(_)) {
                config_error(message)
            } else {
                crate::record::Error::aws(message)
            }
        })?;
        let unordered = letters.iter().filter(|letter| letter.lacks_group && sender.is_ordered());
        input::refuse_any(unordered.map(|letter| (letter.place, NO_GROUP.to_owned())))?;
        restore_stream_order(&mut letters);
        if sender.is_fifo() {
            prepare_for_fifo(&mut letters, arguments.to.is_some());
        }
        let rules = sender.rules().await;
        problems.extend(letters.iter().filter_map(|it| Some((it.place, rules.check(&it.message).err()?))));
        batches.push((target, sender, letters));
    }
    problems.sort();
    input::refuse_any(problems)?;

    if arguments.dry_run {
        let rows = batches
            .iter()
            .map(|(target, _, letters)| serde_json::json!({ "letters": letters.len(), "target": target }));
        out.table(&["letters", "target"], &rows.collect::<Vec<_>>())?;
        bodiless.iter().for_each(|place| warn(format!("{place} would not be sent: {NO_BODY}")));
        return Ok(bodiless.is_empty());
    }
    let mut sending = BulkSend::new();
    for place in bodiless {
        sending.fail(place, NO_BODY);
    }
    for (_, sender, letters) in batches {
        sending.send(&sender, letters.into_iter().map(|letter| (letter.place, letter.message))).await;
    }
    sending.finish(out)
}

type ByTarget = BTreeMap<String, Vec<ImportedMessage>>;

/// Also returns the places of letters that were exported without a body.
fn read(
    text: &str,
    to: Option<&ChosenTarget<'_>>,
) -> Result<(ByTarget, Vec<InputLocation>), crate::record::Error> {
    let mut by_target = ByTarget::new();
    let mut bodiless = Vec::new();
    let mut add = |InputValue { place, text }: InputValue| -> Result<(), InputProblem> {
        let mut letter = exported::read(text).map_err(|problem| (place, problem))?;
        let Some(mut message) = letter.message.take() else {
            bodiless.push(place);
            return Ok(());
        };
        let no_origin = || (place, "it does not say where it came from; name a target with --to".to_owned());
        let target = to.map(|to| to.text).or(letter.origin.as_deref()).ok_or_else(no_origin)?.to_owned();
        if let Some(to) = to {
            message = to.prepare(&letter, message).map_err(|problem| (place, problem))?;
        }
        let is_from_fifo = letter.origin.as_ref().is_some_and(|origin| is_fifo_queue(origin));
        let lacks_group = is_from_fifo && message.key.is_none();
        let record = letter.position.and_then(|position| position.record);
        let position = letter.origin.zip(record.as_deref().and_then(RecordOrder::parse));
        by_target.entry(target).or_default().push(ImportedMessage {
            place,
            identity: letter.identity,
            position,
            lacks_group,
            message,
        });
        Ok(())
    };
    input::refuse_any(input::values(text).flat_map(|value| match value {
        Ok(item) => item.split().into_iter().filter_map(|item| add(item).err()).collect(),
        Err(problem) => vec![problem],
    }))?;
    Ok((by_target, bodiless))
}

fn is_fifo_queue(address: &str) -> bool {
    address.parse::<QueueAddress>().is_ok_and(|queue| queue.is_fifo())
}

/// Sorts as one key's records were put: a child shard has a higher id than its parents.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct RecordOrder {
    shard: String,
    digits: usize,
    sequence_number: String,
    sub_sequence: Option<u32>,
}

impl RecordOrder {
    fn parse(record: &str) -> Option<Self> {
        let mut parts = record.split(':');
        let shard = parts.next()?.to_owned();
        let sequence_number = parts.next()?.to_owned();
        let sub_sequence = parts.next().and_then(|number| number.parse().ok());
        Some(Self { shard, digits: sequence_number.len(), sequence_number, sub_sequence })
    }
}

/// A standard queue gives up a stream's letters in any order. Letters with no position keep their places.
fn restore_stream_order(letters: &mut Vec<ImportedMessage>) {
    let has_position: Vec<bool> = letters.iter().map(|letter| letter.position.is_some()).collect();
    let (mut records, others): (Vec<_>, Vec<_>) = letters.drain(..).partition(|it| it.position.is_some());
    records.sort_by(|a, b| a.position.cmp(&b.position));
    let mut records = records.into_iter();
    let mut others = others.into_iter();
    letters
        .extend(has_position.into_iter().filter_map(|has| if has { records.next() } else { others.next() }));
}

/// A deduplication id is new for each letter, each edit of it and each copy of its line. It is the same
/// when the same file is imported again, so a run that was cut short can be repeated.
fn prepare_for_fifo(letters: &mut [ImportedMessage], may_invent_groups: bool) {
    let mut copies = HashMap::<String, usize>::new();
    for ImportedMessage { identity, message, .. } in letters {
        let identity = identity.clone().unwrap_or_else(|| fastrand::u128(..).to_string());
        if may_invent_groups {
            message.key.get_or_insert_with(|| hash(&identity));
        }
        let attributes: Vec<_> = message
            .attributes
            .iter()
            .map(|(name, value)| (name, &value.data_type, value.as_bytes()))
            .collect();
        let content = (identity, &message.key, String::from_utf8_lossy(&message.body), attributes);
        let content = hash(&serde_json::to_string(&content).expect("strings and numbers always serialise"));
        let copy = copies.entry(content.clone()).or_default();
        *copy += 1;
        message.deduplication_id = Some(format!("import-{content}-{copy}"));
    }
}
