//! A reset's plan, in words and in JSON. It is no table, since a wrapped position could not be copied.

use std::path::Path;
use std::time::SystemTime;

use serde_json::{Value, json};

use crate::cli::output::shell_word;
use crate::source::admin::{RecordSpan, ResetPreview, ShardChange};

pub(super) struct Preview<'a> {
    pub plan: &'a ResetPreview,
    pub config: &'a Path,
    pub mapping: &'a str,
}

impl Preview<'_> {
    pub fn lines(&self) -> Vec<String> {
        let mut lines = vec![
            format!("Mapping:  {}", self.mapping),
            format!("Stream:   {}", self.plan.stream),
            format!("Consumer: {}", self.plan.consumer),
        ];
        for change in &self.plan.changes {
            lines.extend([String::new(), change.shard.clone()]);
            lines.extend(Self::describe(change).into_iter().map(|line| format!("  {line}")));
        }
        lines.extend([String::new(), format!("In all, this {}.", self.totals())]);
        if self.plan.has_live_workers {
            lines.push("Workers are running. A real reset is refused until they stop.".into());
        }
        lines.extend(["To go back afterwards:".into(), format!("  {}", self.undo()), String::new()]);
        lines
    }

    fn describe(change: &ShardChange) -> Vec<String> {
        let mut lines = vec![format!("from {}", change.from), format!("to   {}", change.to)];
        for (verb, span) in [("skips", &change.skipped), ("replays", &change.replayed)] {
            if !span.is_nothing() {
                lines.push(format!("{verb} {}{}", amount([span]), arrival(span)));
            }
        }
        if change.skipped.is_nothing() && change.replayed.is_nothing() {
            lines.push("skips and replays nothing".into());
        }
        if change.had_lagging_keys {
            lines.push("some keys were further on, so going back repeats their records".into());
        }
        if !change.waits_for.is_empty() {
            lines.push(format!("waits for {}, which this does not reset", change.waits_for.join(" and ")));
        }
        lines
    }

    fn totals(&self) -> String {
        let skipped = amount(self.plan.changes.iter().map(|change| &change.skipped));
        let replayed = amount(self.plan.changes.iter().map(|change| &change.replayed));
        format!("skips {skipped} and replays {replayed}")
    }

    pub fn question(&self) -> String {
        let name = self.plan.stream.rsplit('/').next().unwrap_or(&self.plan.stream);
        format!("Reset the consumer {} of the stream {name}, which {}?", self.plan.consumer, self.totals())
    }

    fn undo(&self) -> String {
        let config = self.config.to_string_lossy();
        let start = ["pollwright", "checkpoints", "reset", "--config", &config, "--mapping", self.mapping];
        let shards =
            self.plan.changes.iter().map(|change| format!("--shard {}={}", change.shard, change.from));
        start.into_iter().map(shell_word).chain(shards).collect::<Vec<_>>().join(" ")
    }

    pub fn json(&self, is_dry_run: bool) -> Value {
        let span = |span: &RecordSpan| {
            let first = span.first.map(timestamp);
            let last = span.last.map(timestamp);
            json!({ "records": span.records, "exact": !span.is_cut_short, "first": first, "last": last })
        };
        let describe = |change: &ShardChange| {
            json!({
                "shard": change.shard, "from": change.from, "to": change.to,
                "skipped": span(&change.skipped), "replayed": span(&change.replayed),
            })
        };
        json!({
            "mapping": self.mapping, "stream": self.plan.stream, "consumer": self.plan.consumer,
            "shards": self.plan.changes.len(), "dry_run": is_dry_run, "undo": self.undo(),
            "changes": self.plan.changes.iter().map(describe).collect::<Value>(),
        })
    }
}

fn amount<'a>(spans: impl IntoIterator<Item = &'a RecordSpan>) -> String {
    let mut records = 0;
    let mut is_cut_short = false;
    for span in spans {
        records += span.records;
        is_cut_short |= span.is_cut_short;
    }
    match (records, is_cut_short) {
        (0, true) => "an unknown number of records".into(),
        (_, true) => format!("{records} or more records"),
        (1, false) => "1 record".into(),
        (_, false) => format!("{records} records"),
    }
}

fn arrival(span: &RecordSpan) -> String {
    match (span.first.map(timestamp), span.last.map(timestamp)) {
        (Some(first), Some(last)) => format!(", from {first} to {last}"),
        (Some(first), None) => format!(", from {first} on"),
        (None, Some(last)) => format!(", up to {last}"),
        (None, None) => String::new(),
    }
}

fn timestamp(time: SystemTime) -> String {
    jiff::Timestamp::try_from(time).unwrap_or_default().to_string()
}
