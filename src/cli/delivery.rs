//! Sends checked messages in order, and accounts for each one that its target did not take.

use std::collections::HashMap;

use indicatif::ProgressBar;
use serde_json::{Value, json};

use super::input::InputLocation;
use super::interrupt;
use super::output::{progress, warn};
use crate::record::Outgoing;
use crate::sender::{EARLIER_NOT_SENT, INTERRUPTED, Sender, StoppedKeys};

/// How many messages, or how many bytes, are read ahead in search of other keys to send.
const READ_AHEAD: (usize, usize) = (10_000, 8 << 20);
/// Messages are sent this many at a time.
const PART: usize = 1000;
/// The summary lists this many unsent messages. Standard error has them all.
const MAX_LISTED: usize = 1000;

type PlacedMessage = (InputLocation, Outgoing);

pub(super) struct BulkSend {
    bar: ProgressBar,
    unsent: usize,
    listed: Vec<Value>,
    /// The first and last of a run of lines that an interrupt left unsent, and that has yet to be named.
    left_lines: Option<(usize, usize)>,
}

impl BulkSend {
    pub fn new() -> Self {
        interrupt::listen();
        Self { bar: progress(None), unsent: 0, listed: Vec::new(), left_lines: None }
    }

    pub async fn send(&mut self, sender: &Sender, messages: impl IntoIterator<Item = PlacedMessage>) {
        let mut messages = messages.into_iter().peekable();
        let mut stopped = StoppedKeys::default();
        let mut has_given_up = false;
        while messages.peek().is_some() {
            let mut ahead = read_ahead(&mut messages);
            if sender.is_ordered() {
                interleave_keys(&mut ahead);
            }
            let mut failures = Vec::new();
            let mut ahead = ahead.into_iter();
            while ahead.len() > 0 {
                let mut places = Vec::new();
                let mut part = Vec::new();
                for (place, message) in ahead.by_ref().take(PART) {
                    if interrupt::has_come() {
                        failures.push((place, INTERRUPTED.into()));
                    } else if has_given_up {
                        failures.push((place, "sending had stopped, as nothing got through".into()));
                    } else if stopped.contains(message.key.as_deref()) {
                        failures.push((place, EARLIER_NOT_SENT.into()));
                    } else {
                        places.push(place);
                        part.push(message);
                    }
                }
                let sent = sender.send_part(part, &mut stopped, interrupt::has_come).await;
                let refused = sent.err().map(|error| error.unsent).unwrap_or_default();
                self.bar.inc((places.len() - refused.len()) as u64);
                has_given_up |= places.len() > 100 && refused.len() == places.len();
                failures.extend(refused.into_iter().map(|(index, reason)| (places[index], reason)));
            }
            failures.sort();
            failures.into_iter().for_each(|(place, reason)| self.fail(place, &reason));
        }
    }

    pub fn fail(&mut self, place: InputLocation, reason: &str) {
        match (place, &mut self.left_lines) {
            (InputLocation::Line(line), Some((_, last))) if reason == INTERRUPTED && line == *last + 1 => {
                *last = line
            }
            (InputLocation::Line(line), _) if reason == INTERRUPTED => {
                self.name_left_lines();
                self.left_lines = Some((line, line));
            }
            _ => {
                self.name_left_lines();
                self.bar.suspend(|| warn(format!("{place} was not sent: {reason}")));
            }
        }
        self.unsent += 1;
        if self.listed.len() < MAX_LISTED {
            self.listed.push(match place {
                InputLocation::Argument(number) => json!({ "argument": number, "reason": reason }),
                InputLocation::Line(line) => json!({ "line": line, "reason": reason }),
                InputLocation::Element { line, number } => {
                    json!({ "line": line, "element": number, "reason": reason })
                }
            });
        }
    }

    fn name_left_lines(&mut self) {
        let Some((first, last)) = self.left_lines.take() else { return };
        let lines =
            if first == last { format!("line {first} was") } else { format!("lines {first} to {last} were") };
        self.bar.suspend(|| warn(format!("{lines} not sent: {INTERRUPTED}")));
    }

    pub fn finish(mut self, out: super::Output) -> super::CommandResult {
        self.name_left_lines();
        self.bar.finish_and_clear();
        let sent = self.bar.position();
        let unsent = self.unsent;
        let summary = json!({ "sent": sent, "not_sent": unsent, "failures": self.listed });
        out.sum_up(&summary, format!("{sent} sent, {unsent} not sent"))?;
        Ok(unsent == 0)
    }
}

fn read_ahead(messages: &mut impl Iterator<Item = PlacedMessage>) -> Vec<PlacedMessage> {
    let mut ahead = Vec::new();
    let mut bytes = 0;
    while ahead.len() < READ_AHEAD.0
        && bytes < READ_AHEAD.1
        && let Some((place, message)) = messages.next()
    {
        bytes += message.body.len();
        ahead.push((place, message));
    }
    ahead
}

/// Puts every key's first message before any key's second. A key sends one message a round trip, so a file that is
/// sorted by key would otherwise have only a few under way.
fn interleave_keys(messages: &mut Vec<PlacedMessage>) {
    let mut counts = HashMap::new();
    let rank = |placed: PlacedMessage| {
        let count = counts.entry(placed.1.key.clone()).and_modify(|count| *count += 1).or_insert(0_usize);
        (*count, placed)
    };
    let mut ranked: Vec<_> = messages.drain(..).map(rank).collect();
    ranked.sort_by_key(|&(rank, _)| rank);
    messages.extend(ranked.into_iter().map(|(_, placed)| placed));
}
