//! Sends one caller's messages in rounds, each with at most one message of a key. A batch can fail one entry and pass the
//! next, so two of a key in one batch could not be retried in order.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::prepare::Prepared;
use super::shared_calls::SharedCalls;
use super::stopped_keys::{EARLIER_NOT_SENT, StoppedKeys};
use crate::aws::{BatchLimits, PATIENCE, retry_delay};
use crate::record::{Outgoing, SendFault, SendFaultKind};

const CALLS_AT_ONCE: usize = 32;
pub(crate) const INTERRUPTED: &str = "the command was interrupted";

/// A key, and its next message.
type Head<'a> = (Option<&'a str>, &'a Outgoing);
/// The index of a message that was not sent, and the reason.
pub(crate) type Unsent = (usize, SendFault);

/// The messages of one key, or one that has none, each with its index.
struct KeySequence {
    key: Option<String>,
    messages: VecDeque<(usize, Prepared)>,
    failing_since: Option<Instant>,
}

impl KeySequence {
    /// Returns whether the head is to be tried again.
    fn on_result(&mut self, result: Result<(), SendFault>, now: Instant) -> bool {
        let Err(error) = result else {
            self.messages.pop_front();
            self.failing_since = None;
            return false;
        };
        if error.is_refusal()
            && let Ok(head) = &mut self.messages[0].1
            && let Some(untraced) = head.untraced.take()
        {
            head.message = *untraced;
            return true;
        }
        let failing_since = *self.failing_since.get_or_insert(now);
        let will_retry = error.is_retryable() && now - failing_since < PATIENCE;
        if !will_retry {
            self.messages[0].1 = Err(error);
        }
        will_retry
    }

    /// If the head has failed for good, gives it up with all that is behind it.
    fn stop_if_failed(&mut self, stopped: &mut StoppedKeys, unsent: &mut Vec<Unsent>) {
        let Some((index, Err(reason))) = self.messages.front() else { return };
        unsent.push((*index, reason.clone()));
        let later = self.messages.drain(..).skip(1);
        unsent.extend(later.map(|(index, _)| (index, untried(EARLIER_NOT_SENT))));
        stopped.stop(self.key.as_deref());
    }

    fn head(&self) -> Option<Head<'_>> {
        Some((self.key.as_deref(), &self.messages.front()?.1.as_ref().ok()?.message))
    }

    fn interrupt(self, unsent: &mut Vec<Unsent>) {
        let mut indexes = self.messages.into_iter().map(|(index, _)| index);
        if self.failing_since.is_some() {
            let reason = "interrupted after a call that failed, and that may have delivered it";
            unsent.extend(
                indexes.next().map(|index| (index, SendFault::new(SendFaultKind::Unavailable, reason))),
            );
        }
        unsent.extend(indexes.map(|index| (index, untried(INTERRUPTED))));
    }
}

fn untried(reason: &str) -> SendFault {
    SendFault::new(SendFaultKind::Untried, reason)
}

/// Returns the messages that were not sent. No round starts once `must_stop` says so.
pub(super) async fn send(
    calls: &SharedCalls,
    messages: Vec<(Option<String>, Prepared)>,
    stopped: &mut StoppedKeys,
    must_stop: fn() -> bool,
) -> Vec<Unsent> {
    let mut sequences = by_key(messages);
    let mut unsent = Vec::new();
    let mut failed_rounds = 0;
    let mut rng = fastrand::Rng::new();
    loop {
        for sequence in &mut sequences {
            sequence.stop_if_failed(stopped, &mut unsent);
        }
        sequences.retain(|sequence| !sequence.messages.is_empty());
        if must_stop() {
            sequences.drain(..).for_each(|sequence| sequence.interrupt(&mut unsent));
        }
        if sequences.is_empty() {
            unsent.sort_unstable_by_key(|(index, _)| *index);
            return unsent;
        }
        if failed_rounds > 0 {
            sleep(retry_delay(failed_rounds, Duration::from_secs(5), &mut rng)).await;
        }

        let mut results = Vec::new();
        for portion in portions(calls.target.batch_limits(), sequences.iter().filter_map(KeySequence::head)) {
            results.extend(calls.send(portion).await);
        }
        let now = Instant::now();
        let mut any_to_retry = false;
        for (sequence, result) in sequences.iter_mut().zip(results) {
            any_to_retry |= sequence.on_result(result, now);
        }
        failed_rounds = if any_to_retry { failed_rounds + 1 } else { 0 };
    }
}

/// In the order of each key's first message.
fn by_key(messages: Vec<(Option<String>, Prepared)>) -> Vec<KeySequence> {
    let mut sequences = Vec::new();
    let mut places = HashMap::new();
    for (index, (key, message)) in messages.into_iter().enumerate() {
        let place = key.clone().map_or(sequences.len(), |key| *places.entry(key).or_insert(sequences.len()));
        if place == sequences.len() {
            sequences.push(KeySequence { key, messages: VecDeque::new(), failing_since: None });
        }
        sequences[place].messages.push_back((index, message));
    }
    sequences
}

/// Splits a round, so that one caller has only a few calls' worth under way.
fn portions<'a>(limits: BatchLimits, heads: impl Iterator<Item = Head<'a>>) -> Vec<Vec<Head<'a>>> {
    let limits = BatchLimits {
        entries: limits.entries.saturating_mul(CALLS_AT_ONCE),
        bytes: limits.bytes.saturating_mul(CALLS_AT_ONCE),
    };
    let mut portions = Vec::<Vec<_>>::new();
    let mut bytes = 0;
    for (key, message) in heads {
        bytes += message.size();
        match portions.last_mut().filter(|portion| limits.allow(portion.len() + 1, bytes)) {
            Some(portion) => portion.push((key, message)),
            None => {
                portions.push(vec![(key, message)]);
                bytes = message.size();
            }
        }
    }
    portions
}
