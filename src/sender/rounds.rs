//! Sends in rounds, each with at most one message of a key. A batch can fail one entry and pass the
//! next, so two of a key in one batch could not be retried in order.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use futures_util::{StreamExt, stream};
use tokio::time::{Instant, sleep};

use super::target::Target;
use crate::aws::{AwsError, ErrorKind, PATIENCE, retry_delay};
use crate::record::Outgoing;

const CALLS_AT_ONCE: usize = 16;
pub(crate) const INTERRUPTED: &str = "the command was interrupted";

/// The messages of one key, or one that has none, each with its index.
struct Lane {
    messages: VecDeque<(usize, Result<Outgoing, String>)>,
    failing_since: Option<Instant>,
}

impl Lane {
    fn head(&self) -> Option<&Outgoing> {
        self.messages.front()?.1.as_ref().ok()
    }
}

/// Returns the messages that were not sent. No round starts once `must_stop` says so.
pub(super) async fn send(
    target: &Target,
    messages: Vec<(Option<String>, Result<Outgoing, String>)>,
    must_stop: fn() -> bool,
) -> Vec<(usize, String)> {
    let (mut lanes, mut places) = (Vec::new(), HashMap::new());
    for (index, (key, message)) in messages.into_iter().enumerate() {
        let place = key.map_or(lanes.len(), |key| *places.entry(key).or_insert(lanes.len()));
        if place == lanes.len() {
            lanes.push(Lane { messages: VecDeque::new(), failing_since: None });
        }
        lanes[place].messages.push_back((index, message));
    }

    let (mut unsent, mut failed_rounds, mut rng) = (Vec::new(), 0, fastrand::Rng::new());
    loop {
        for lane in lanes.extract_if(.., |lane| lane.head().is_none()) {
            let mut messages = lane.messages.into_iter();
            unsent.extend(messages.next().and_then(|(index, message)| Some((index, message.err()?))));
            unsent.extend(
                messages.map(|(index, _)| (index, "an earlier message of its key was not sent".to_owned())),
            );
        }
        if must_stop() {
            for lane in lanes.drain(..) {
                let mut messages = lane.messages.into_iter();
                if lane.failing_since.is_some() {
                    let reason = "interrupted after a call that failed, and that may have delivered it";
                    unsent.extend(messages.next().map(|(index, _)| (index, reason.to_owned())));
                }
                unsent.extend(messages.map(|(index, _)| (index, INTERRUPTED.to_owned())));
            }
        }
        if lanes.is_empty() {
            unsent.sort_unstable();
            return unsent;
        }
        if failed_rounds > 0 {
            sleep(retry_delay(failed_rounds, Duration::from_secs(5), &mut rng)).await;
        }

        let calls: Vec<_> = batches(target, lanes.iter().filter_map(Lane::head))
            .into_iter()
            .map(|batch| send_batch(target, batch))
            .collect();
        let results: Vec<Vec<_>> = stream::iter(calls).buffered(CALLS_AT_ONCE).collect().await;
        let (now, mut any_to_retry) = (Instant::now(), false);
        for (lane, result) in lanes.iter_mut().zip(results.into_iter().flatten()) {
            match result {
                Ok(()) => (_, lane.failing_since) = (lane.messages.pop_front(), None),
                Err(fault)
                    if fault.class.is_retryable()
                        && now - *lane.failing_since.get_or_insert(now) < PATIENCE =>
                {
                    any_to_retry = true
                }
                Err(fault) => lane.messages[0].1 = Err(target.explain(&fault)),
            }
        }
        failed_rounds = if any_to_retry { failed_rounds + 1 } else { 0 };
    }
}

fn batches<'a>(target: &Target, messages: impl Iterator<Item = &'a Outgoing>) -> Vec<Vec<&'a Outgoing>> {
    let ((most_entries, most_bytes), mut batches, mut bytes) = (target.limits(), Vec::<Vec<_>>::new(), 0);
    for message in messages {
        bytes += message.size();
        match batches.last_mut().filter(|batch| batch.len() < most_entries && bytes <= most_bytes) {
            Some(batch) => batch.push(message),
            None => {
                batches.push(vec![message]);
                bytes = message.size();
            }
        }
    }
    batches
}

/// One bad message can get a whole batch refused, so each of such a batch is tried alone.
async fn send_batch(target: &Target, batch: Vec<&Outgoing>) -> Vec<Result<(), AwsError>> {
    match target.send(&batch).await {
        Ok(results) => results,
        Err(fault) if fault.class == ErrorKind::BadRequest && batch.len() > 1 => {
            let mut results = Vec::new();
            for message in batch {
                results.push(target.send(&[message]).await.and_then(|mut only| only.remove(0)));
            }
            results
        }
        Err(fault) => vec![Err(fault); batch.len()],
    }
}
