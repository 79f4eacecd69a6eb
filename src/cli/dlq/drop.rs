//! `dlq drop`

use std::io::IsTerminal;
use std::time::Duration;

use serde_json::json;
use tokio::time::{Instant, sleep_until};

use super::pass::{PassPlan, pass};
use super::queue::KEPT_VISIBILITY;
use super::waves::MOST_CALLS;
use super::{DlqMessage, DlqReader, DlqSelection};
use crate::aws::sqs::MAX_ENTRIES;
use crate::cli::output::{confirm, inert, warn};
use crate::cli::{CliResult, CommandResult, Output, config_error, interrupt};

/// Counted letters must still be in flight when they are deleted.
const TIME_TO_ANSWER: Duration = KEPT_VISIBILITY.saturating_sub(Duration::from_secs(5 * 60));

pub(super) async fn run(
    selection: &DlqSelection,
    reader: &mut DlqReader<'_>,
    is_agreed: bool,
    out: Output,
) -> CommandResult {
    let mut plan = PassPlan::deleting();
    let deadline = Instant::now() + TIME_TO_ANSWER;
    let depth = reader.uncountable_depth().filter(|_| selection.is_everything());
    let counts_first = !is_agreed && depth.is_none();
    if let Some(depth) = depth.filter(|_| !is_agreed) {
        ask(format!("all {depth} dead letters in {}", selection.queue), deadline).await?;
        plan.limit = depth as usize;
    }

    let mut counted = Vec::new();
    let mut unreadable = 0;
    let judge = async |letters: &[DlqMessage]| {
        // What is no dead letter at all, in a bucket, is somebody's file.
        let is_letter = |letter: &DlqMessage| letter.original.is_ok();
        unreadable += letters.iter().filter(|letter| !is_letter(letter)).count();
        if counts_first {
            counted.extend(letters.iter().filter(|letter| is_letter(letter)).map(|letter| letter.id.clone()));
        }
        Ok(letters.iter().map(|letter| is_letter(letter) && !counts_first).collect())
    };
    let tally = pass(selection, reader, PassPlan { counts_first, ..plan }, judge).await?;
    if counts_first && tally.was_interrupted {
        return Err("interrupted, so nothing was dropped".into());
    }
    let mut deleted = 0;
    if !counted.is_empty() {
        let what = format!("{} of the {} dead letters read in {}", counted.len(), tally.met, selection.queue);
        ask(what, deadline).await?;
        for ids in counted.chunks(MOST_CALLS * MAX_ENTRIES) {
            if interrupt::has_come() {
                warn(format!("interrupted, so {} of the {} stay", counted.len() - deleted, counted.len()));
                break;
            }
            reader
                .delete(ids)
                .await
                .map_err(|error| format!("stopped after at least {deleted} were dropped: {error}"))?;
            deleted += ids.len();
        }
    }
    if unreadable > 0 {
        warn(format!("{unreadable} could not be read as dead letters, and stay"));
    }
    let dropped = tally.deleted + deleted as u64;
    out.sum_up(&json!({ "dropped": dropped }), format!("{dropped} dropped"))?;
    Ok(unreadable == 0 && tally.is_complete && deleted == counted.len())
}

async fn ask(what: String, deadline: Instant) -> CliResult<()> {
    if !std::io::stdin().is_terminal() {
        let advice = "nothing was changed, as there is no terminal to ask on; pass --yes to go on";
        return Err(config_error(format!("this would delete {what}; {advice}")).into());
    }
    // On a thread of its own, so that Ctrl-C still makes the dead letters visible again.
    let (answer, answered) = tokio::sync::oneshot::channel();
    std::thread::spawn(move || {
        answer.send(confirm(&inert(&format!("This deletes {what}, for good.")), false))
    });
    tokio::select! {
        biased;
        () = interrupt::wait() => Err("interrupted, so nothing was dropped".into()),
        () = sleep_until(deadline) => Err("the count is ten minutes old, so nothing was dropped".into()),
        answer = answered => Ok(answer??),
    }
}
