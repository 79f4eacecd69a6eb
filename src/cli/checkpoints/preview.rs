//! A reset's plan, in words and in JSON. It is no table, since a wrapped position could not be copied.

use std::path::Path;
use std::time::SystemTime;

use serde_json::{Value, json};

use crate::cli::output::shell_word;
use crate::sources::kinesis::{Plan, Span, Step};

pub(super) struct Preview<'a> {
    pub plan: &'a Plan,
    pub config: &'a Path,
    pub mapping: &'a str,
    pub stream: &'a str,
    pub consumer: &'a str,
}

impl Preview<'_> {
    pub fn lines(&self) -> Vec<String> {
        let mut lines = vec![
            format!("Mapping:  {}", self.mapping),
            format!("Stream:   {}", self.stream),
            format!("Consumer: {}", self.consumer),
        ];
        for step in &self.plan.steps {
            lines.extend([String::new(), step.shard.to_string()]);
            lines.extend(self.describe(step).into_iter().map(|line| format!("  {line}")));
        }
        lines.extend([String::new(), format!("In all, this {}.", self.totals())]);
        if self.plan.has_live_workers {
            lines.push("Workers are running. A real reset is refused until they stop.".into());
        }
        lines.extend(["To go back afterwards:".into(), format!("  {}", self.undo()), String::new()]);
        lines
    }

    fn describe(&self, step: &Step) -> Vec<String> {
        let mut lines = vec![format!("from {}", step.from), format!("to   {}", step.to)];
        for (verb, span) in [("skips", &step.skipped), ("replays", &step.replayed)] {
            if !span.is_nothing() {
                lines.push(format!("{verb} {}{}", amount([span]), arrival(span)));
            }
        }
        if step.skipped.is_nothing() && step.replayed.is_nothing() {
            lines.push("skips and replays nothing".into());
        }
        if step.had_lagging_keys {
            lines.push("some keys were further on, so going back repeats their records".into());
        }
        let ancestors = self.plan.waits_for(step);
        if !ancestors.is_empty() {
            lines.push(format!("waits for {}, which this does not reset", ancestors.join(" and ")));
        }
        lines
    }

    fn totals(&self) -> String {
        let skipped = amount(self.plan.steps.iter().map(|step| &step.skipped));
        let replayed = amount(self.plan.steps.iter().map(|step| &step.replayed));
        format!("skips {skipped} and replays {replayed}")
    }

    pub fn question(&self) -> String {
        let name = self.stream.rsplit('/').next().unwrap_or(self.stream);
        format!("Reset the consumer {} of the stream {name}, which {}?", self.consumer, self.totals())
    }

    fn undo(&self) -> String {
        let config = self.config.to_string_lossy();
        let start = ["pollwright", "checkpoints", "reset", "--config", &config, "--mapping", self.mapping];
        let shards = self.plan.steps.iter().map(|step| format!("--shard {}={}", step.shard, step.from));
        start.into_iter().map(shell_word).chain(shards).collect::<Vec<_>>().join(" ")
    }

    pub fn json(&self, is_dry_run: bool) -> Value {
        let span = |span: &Span| {
            let (first, last) = (span.first.map(timestamp), span.last.map(timestamp));
            json!({ "records": span.records, "exact": !span.is_cut_short, "first": first, "last": last })
        };
        let change = |step: &Step| {
            json!({
                "shard": *step.shard, "from": step.from.to_string(), "to": step.to.to_string(),
                "skipped": span(&step.skipped), "replayed": span(&step.replayed),
            })
        };
        json!({
            "mapping": self.mapping, "stream": self.stream, "consumer": self.consumer,
            "shards": self.plan.steps.len(), "dry_run": is_dry_run, "undo": self.undo(),
            "changes": self.plan.steps.iter().map(change).collect::<Value>(),
        })
    }
}

fn amount<'a>(spans: impl IntoIterator<Item = &'a Span>) -> String {
    let (mut records, mut is_cut_short) = (0, false);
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

fn arrival(span: &Span) -> String {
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
