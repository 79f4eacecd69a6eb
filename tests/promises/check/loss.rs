//! Promise 1. A message is deleted, and a checkpoint passes a record, only after it was handled, filtered
//! out, or accepted as a dead letter. And a worker dead-letters a record only for a failure of its own.

use std::time::Duration;

use md5::{Digest, Md5};
use serde_json::Value;

use super::story::Story;
use super::{Verdict, require};
use crate::history::{Fact, Place};
use crate::scenario::{Exit, Outcome, secs};

pub fn check(story: &Story<'_>) -> Verdict {
    let records = &story.scenario.records;
    let mut is_safe: Vec<bool> = records.iter().map(|record| record.is_filtered_out).collect();
    let mut puts = Vec::new();
    for (at, fact) in story.facts() {
        match *fact {
            Fact::Put { ref place, .. } => puts.push((at, place.as_ref())),
            Fact::RunBegan { record, .. } => {
                require!(!records[record].is_filtered_out, at, "record {record} ran, and matches no filter");
            }
            Fact::CallEnded { ref succeeded, .. } => {
                succeeded.iter().flatten().for_each(|&it| is_safe[it] = true)
            }
            Fact::DeadLettered { record, by, is_intact } => {
                require!(is_intact, at, "the dead letter of record {record} has another body");
                let is_earned =
                    by.is_none_or(|worker| has_earned_letter(story, worker, record, puts[record].0..at));
                require!(is_earned, at, "record {record} was dead-lettered with no last failure of its own");
                is_safe[record] = true;
            }
            Fact::Deleted { record } => {
                require!(is_safe[record], at, "record {record} was deleted unhandled");
            }
            Fact::Checkpointed { shard, ref checkpoint, finished, .. } => {
                let checkpoint = serde_json::from_str(checkpoint).unwrap();
                for (record, place) in
                    puts.iter().enumerate().filter_map(|(record, put)| Some((record, put.1?)))
                {
                    let is_passed = || finished || passes(&checkpoint, records[record].key.as_deref(), place);
                    let is_lost = place.shard == shard && !is_safe[record] && is_passed();
                    require!(
                        !is_lost,
                        at,
                        "the checkpoint of shard {shard} passed record {record} unhandled"
                    );
                }
            }
            Fact::Drained => {
                let lost = is_safe.iter().position(|is_safe| !is_safe);
                require!(lost.is_none(), at, "the source is empty, and record {} is nowhere", lost.unwrap());
            }
            _ => {}
        }
    }
    Ok(())
}

fn has_earned_letter(
    story: &Story<'_>,
    worker: usize,
    record: usize,
    life: std::ops::Range<Duration>,
) -> bool {
    let (Exit::DeadLetter { max_attempts }
    | Exit::RedrivePolicy { max_receives: max_attempts, is_native: false }) = story.scenario.exit
    else {
        return false;
    };
    // The worker reads AWS's clock to within a second.
    let is_too_old = story.scenario.max_record_age.is_some_and(|age| life.end - life.start + secs(1) >= age);
    let mut own_runs =
        story.runs_of(record).filter(|(call, run)| call.worker == worker && run.span.end <= life.end);
    is_too_old
        || own_runs.any(|(call, run)| match run.outcome {
            Some(Outcome::Success | Outcome::Unavailable) => false,
            Some(Outcome::Reject) => true,
            Some(Outcome::Panic) => call.records.len() == 1 && run.attempt >= max_attempts,
            None => call.records.len() == 1 && story.timed_out(call) && run.attempt >= max_attempts,
            Some(_) => run.attempt >= max_attempts,
        })
}

/// Reads a checkpoint as `docs/formats.md` describes it.
fn passes(checkpoint: &Value, key: Option<&str>, place: &Place) -> bool {
    let reaches = |mark: &Value| {
        let Some(mark) = mark.as_str() else { return false };
        let (sequence, part) =
            mark.split_once('/').map_or((mark, u32::MAX), |(whole, part)| (whole, part.parse().unwrap()));
        // The simulator's sequence numbers all have the same length.
        (sequence, part) >= (&place.sequence, place.part.unwrap_or(u32::MAX))
    };
    let digest = Md5::digest(key.unwrap_or(&place.sequence));
    let hash: String = digest[..8].iter().map(|byte| format!("{byte:02x}")).collect();
    reaches(&checkpoint["through"]) && checkpoint["behind"].get(hash).is_none_or(reaches)
}
