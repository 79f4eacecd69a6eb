//! Sends dead letters back. Each is deleted only after this says that it was sent.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use serde_json::json;
use tokio::time::{Instant, sleep_until};

use super::pass::{PassPlan, pass};
use super::{DlqMessage, DlqReader, DlqSelection};
use crate::cli::output::warn;
use crate::cli::targets::Targets;
use crate::cli::{CommandResult, Output, config_error, interrupt};
use crate::record::Outgoing;
use crate::sender::{INTERRUPTED, Sender, StoppedKeys};

/// When a whole queue fails alike, a line for each letter would bury the reason.
const MOST_COMPLAINTS: usize = 20;

pub(super) fn rate(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|rate| (0.1..=1e6).contains(rate)).ok_or("write a number from 0.1 to 1000000")
}

#[derive(Default)]
pub(super) struct RedrivePlan {
    pub to: Option<String>,
    pub rate: Option<f64>,
    /// Takes the place of the dead letter's own.
    pub body: Option<Bytes>,
}

pub(super) async fn run(
    selection: &DlqSelection,
    reader: &mut DlqReader<'_>,
    targets: &Targets,
    plan: RedrivePlan,
    out: Output,
) -> CommandResult {
    if let Some(to) = &plan.to {
        if reader.is_at(targets, to)? {
            return Err(config_error(
                "--to names the dead-letter queue itself, which would only erase each dead letter's reason and origin",
            )
            .into());
        }
        targets.refuse_unknown_queue(to).await?;
    }
    let mut redrive = Redriver::new(targets, plan);
    let plan = PassPlan { batch: redrive.batch(), ..PassPlan::deleting() };
    let tally = pass(selection, reader, plan, async |letters| Ok(redrive.send(letters).await)).await?;
    let sent = tally.deleted;
    let failed = redrive.failures;
    let summary = json!({ "redriven": sent, "failed": failed, "left": tally.met - sent });
    // On the page, the others were only in the way of the search.
    let others = selection.chosen.is_none().then(|| format!(", {} not chosen", tally.met - tally.chosen));
    out.sum_up(&summary, format!("{sent} redriven, {failed} failed{}", others.unwrap_or_default()))?;
    Ok(failed == 0 && tally.is_complete)
}

struct Redriver<'a> {
    targets: &'a Targets,
    plan: RedrivePlan,
    next_batch: Instant,
    senders: BTreeMap<String, Result<Sender, String>>,
    stopped: StoppedKeys,
    failures: usize,
}

impl<'a> Redriver<'a> {
    fn new(targets: &'a Targets, plan: RedrivePlan) -> Self {
        Self {
            targets,
            plan,
            next_batch: Instant::now(),
            senders: BTreeMap::new(),
            stopped: StoppedKeys::default(),
            failures: 0,
        }
    }

    /// No more than half a second's worth is held at once.
    fn batch(&self) -> usize {
        self.plan.rate.map_or(usize::MAX, |rate| ((rate / 2.0) as usize).max(1))
    }

    /// Whether each letter was sent.
    async fn send(&mut self, letters: &[DlqMessage]) -> Vec<bool> {
        sleep_until(self.next_batch).await;
        self.next_batch = Instant::now()
            + self
                .plan
                .rate
                .map_or(Duration::ZERO, |rate| Duration::from_secs_f64(letters.len() as f64 / rate));
        let mut results = vec![
            Err("it does not say where it came from; name a target with --to".to_owned());
            letters.len()
        ];
        let mut by_target = BTreeMap::<String, Vec<usize>>::new();
        for (place, letter) in letters.iter().enumerate() {
            match (&letter.original, self.plan.to.as_ref().or(letter.origin.as_ref())) {
                (Err(problem), _) => results[place] = Err(problem.clone()),
                (Ok(original), _) if self.stopped.contains(original.key.as_deref()) => {
                    results[place] = Err("an earlier dead letter of its key was not sent".into());
                }
                (Ok(_), Some(target)) => by_target.entry(target.clone()).or_default().push(place),
                (Ok(original), None) => self.stopped.stop(original.key.as_deref()),
            }
        }
        for (target, places) in by_target {
            let batch: Vec<&DlqMessage> = places.iter().map(|&place| &letters[place]).collect();
            places
                .into_iter()
                .zip(self.send_to(target, &batch).await)
                .for_each(|(place, result)| results[place] = result);
        }
        for (letter, result) in letters.iter().zip(&results) {
            let Some(reason) = result.as_ref().err().filter(|&reason| reason != INTERRUPTED) else {
                continue;
            };
            match self.failures {
                ..MOST_COMPLAINTS => warn(format!("{} was not redriven: {reason}", letter.id)),
                MOST_COMPLAINTS => warn("further failures are only counted; those dead letters stay too"),
                _ => {}
            }
            self.failures += 1;
        }
        results.iter().map(Result::is_ok).collect()
    }

    async fn send_to(&mut self, target: String, letters: &[&DlqMessage]) -> Vec<Result<(), String>> {
        if !self.senders.contains_key(&target) {
            self.senders.insert(
                target.clone(),
                self.targets.sender(target.as_str().into()).await.map_err(|error| error.to_string()),
            );
        }
        let sender = match &self.senders[&target] {
            Ok(sender) => sender,
            Err(problem) => return vec![Err(problem.clone()); letters.len()],
        };
        let prepare = |letter: &&DlqMessage| {
            let mut message: Outgoing = letter.original.clone().unwrap_or_default();
            if let Some(body) = &self.plan.body {
                message.body = body.clone();
            }
            if sender.is_fifo() {
                // Unlike any id that the message has had, yet the same if this command is killed and run again.
                message.deduplication_id =
                    Some(crate::dead_letter::hash(&format!("redrive {} {:?}", letter.id, letter.arrived_at)));
                message.key.get_or_insert_with(|| crate::dead_letter::hash(&letter.id));
            }
            message
        };
        let sent =
            sender.send_part(letters.iter().map(prepare), &mut self.stopped, interrupt::has_come).await;
        let mut results = vec![Ok(()); letters.len()];
        for (place, reason) in sent.err().into_iter().flat_map(|error| error.unsent) {
            results[place] = Err(reason);
        }
        results
    }
}
