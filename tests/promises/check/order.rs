//! Promise 2. A key has one record running at a time, and each follows the one before it. A key may go
//! back and replay, but then it skips nothing, and so ends on its newest record.
//!
//! A call that was under way when its worker froze goes on when it thaws, whatever the engine does. Only
//! such a call may run out of turn.

use std::collections::BTreeMap;

use super::story::Story;
use super::{Verdict, require};
use crate::history::Fact;
use crate::scenario::Outcome;

#[derive(Default)]
struct Key {
    /// The record that succeeded most recently.
    latest: Option<usize>,
    /// The call that is running one of its records.
    running: Option<usize>,
}

pub fn check(story: &Story<'_>) -> Verdict {
    let records = &story.scenario.records;
    let mut keys: BTreeMap<&str, Key> = BTreeMap::new();
    let mut has_left: Vec<bool> = records.iter().map(|record| record.is_filtered_out).collect();
    let last_in_line = |key: &str, before: usize, has_left: &[bool]| {
        (0..before).rfind(|&record| records[record].key.as_deref() == Some(key) && !has_left[record])
    };
    for (at, fact) in story.facts() {
        let was_frozen =
            |call: usize| story.was_still(story.calls[&call].worker, &(story.calls[&call].span.start..at));
        match *fact {
            Fact::DeadLettered { record, .. } => has_left[record] = true,
            Fact::RunBegan { call, record, .. } if !was_frozen(call) => {
                let Some(name) = records[record].key.as_deref() else { continue };
                let key = keys.entry(name).or_default();
                let rival = key.running.replace(call).filter(|&other| !was_frozen(other));
                require!(rival.is_none(), at, "record {record} began while another call had {name}");
                let (before, latest) = (last_in_line(name, record, &has_left), key.latest);
                require!(
                    latest >= before,
                    at,
                    "record {record} of {name} ran after {latest:?}, not {before:?}"
                );
            }
            Fact::RunEnded { call, record, outcome } => {
                let Some(name) = records[record].key.as_deref() else { continue };
                let key = keys.entry(name).or_default();
                key.running.take_if(|running| *running == call);
                if outcome == Outcome::Success {
                    key.latest = key.latest.filter(|_| was_frozen(call)).max(Some(record));
                }
            }
            Fact::CallEnded { call, .. } => {
                keys.values_mut().for_each(|key| _ = key.running.take_if(|running| *running == call));
            }
            Fact::Rested => {
                for (name, Key { latest, .. }) in &keys {
                    let newest = last_in_line(name, story.puts.len(), &has_left);
                    require!(*latest >= newest, at, "{name} ended on record {latest:?}, not {newest:?}");
                }
            }
            _ => {}
        }
    }
    Ok(())
}
