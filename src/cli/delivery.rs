//! Sends checked messages in order, and accounts for each one that its target did not take.

use indicatif::ProgressBar;
use serde_json::{Value, json};

use super::input::InputLocation;
use super::interrupt;
use super::output::{progress, warn};
use crate::record::Outgoing;
use crate::sender::{EARLIER_NOT_SENT, INTERRUPTED, Sender, StoppedKeys};

/// Messages are sent this many, or this many bytes, at a time.
const CHUNK: (usize, usize) = (1000, 8 << 20);
/// The summary lists this many unsent messages. Standard error has them all.
const MAX_LISTED: usize = 1000;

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

    pub async fn send(
        &mut self,
        sender: &Sender,
        messages: impl IntoIterator<Item = (InputLocation, Outgoing)>,
    ) {
        let mut messages = messages.into_iter().peekable();
        let mut stopped = StoppedKeys::default();
        let mut has_given_up = false;
        while messages.peek().is_some() {
            let mut chunk = Vec::new();
            let mut failures = Vec::new();
            let mut bytes = 0;
            while let Some((place, message)) =
                messages.next_if(|_| chunk.len() + failures.len() < CHUNK.0 && bytes < CHUNK.1)
            {
                if interrupt::has_come() {
                    failures.push((place, INTERRUPTED.into()));
                } else if has_given_up {
                    failures.push((place, "sending had stopped, as nothing got through".into()));
                } else if stopped.contains(message.key.as_deref()) {
                    failures.push((place, EARLIER_NOT_SENT.into()));
                } else {
                    bytes += message.body.len();
                    chunk.push((place, message));
                }
            }
            let sent = sender
                .send_part(
                    chunk.iter().map(|(_, message)| message.clone()),
                    &mut stopped,
                    interrupt::has_come,
                )
                .await;
            let refused = sent.err().map(|error| error.unsent).unwrap_or_default();
            self.bar.inc((chunk.len() - refused.len()) as u64);
            has_given_up |= chunk.len() > 100 && refused.len() == chunk.len();
            failures.extend(refused.into_iter().map(|(index, reason)| (chunk[index].0, reason)));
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
