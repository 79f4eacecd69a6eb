//! `dlq peek`

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::pass::{PassPlan, pass};
use super::{DlqMessage, DlqReader, DlqSelection};
use crate::cli::output::warn;
use crate::cli::{CommandResult, Output};
use crate::record::without_middle;

const EXAMPLE_LENGTH: usize = 80;
/// A longer line of a reason is shown by its two ends.
const LONGEST_LINE: usize = 200;

pub(super) async fn run(
    selection: &DlqSelection,
    reader: &mut DlqReader<'_>,
    limit: usize,
    out: Output,
) -> CommandResult {
    let mut groups = BTreeMap::<String, (u64, Value)>::new();
    let mut any_cut = false;
    let mut describe = |letter: &DlqMessage| {
        let body = letter.original.as_ref().map(|original| String::from_utf8_lossy(&original.body));
        let body = body.unwrap_or_default();
        let mut example: String = body.chars().take(EXAMPLE_LENGTH).collect();
        if example.len() < body.len() && !out.json {
            example.push('…');
            any_cut = true;
        }
        any_cut |= !out.json && in_short(letter.reason()) != letter.reason().trim_end();
        let reason = letter.reason();
        json!({ "reason": in_short(reason), "example_reason": reason, "origin": letter.origin, "example": example })
    };
    let count = async |letters: &[DlqMessage]| {
        for letter in letters {
            groups.entry(in_short(letter.reason())).or_insert_with(|| (0, describe(letter))).0 += 1;
        }
        Ok(vec![false; letters.len()])
    };
    let tally =
        pass(selection, reader, PassPlan { limit, is_sample: true, ..PassPlan::reading() }, count).await?;
    let mut groups: Vec<_> = groups.into_values().collect();
    groups.sort_by_key(|&(count, _)| std::cmp::Reverse(count));
    groups.iter_mut().for_each(|(count, row)| row["count"] = (*count).into());
    out.table(&["count", "reason", "example"], &groups.into_iter().map(|(_, row)| row).collect::<Vec<_>>())?;
    if any_cut {
        warn("`dlq export` prints the bodies and reasons in full");
    }
    Ok(tally.is_complete)
}

/// A traceback's frames are indented. Its cause is the first of the other lines, or in Python the last.
fn in_short(reason: &str) -> String {
    let mut lines = reason.trim().lines().filter(|line| line.starts_with(|c: char| !c.is_whitespace()));
    let ends = [lines.next(), lines.next_back()];
    ends.into_iter().flatten().map(|line| without_middle(line, LONGEST_LINE)).collect::<Vec<_>>().join("\n")
}
