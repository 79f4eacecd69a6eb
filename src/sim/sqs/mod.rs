//! The simulated SQS service.

mod actions;
mod limits;
mod queue;
mod visibility;
mod wire;

use std::collections::BTreeMap;

use tokio::time::Instant;

pub(super) use actions::answer;
pub(super) use queue::{QueueStore, SimRedrivePolicy, size};

use super::reply::Refusal;
use super::{ACCOUNT, REGION, SimClock};

/// In-process calls never reach a socket. Any that strayed would stay on this machine.
pub(super) const ENDPOINT: &str = "http://127.0.0.1:9";

pub(super) fn arn(name: &str) -> String {
    format!("arn:aws:sqs:{REGION}:{ACCOUNT}:{name}")
}

pub(super) fn url(name: &str) -> String {
    format!("{ENDPOINT}/{ACCOUNT}/{name}")
}

pub(super) struct Queues {
    by_name: BTreeMap<String, QueueStore>,
    created: u32,
    clock: SimClock,
}

impl Queues {
    pub fn new(clock: SimClock) -> Self {
        Self { by_name: BTreeMap::new(), created: 0, clock }
    }

    pub fn create(&mut self, name: &str) -> &mut QueueStore {
        self.created += 1;
        self.by_name.entry(name.into()).or_insert_with(|| QueueStore::new(name, self.created))
    }

    pub fn delete(&mut self, name: &str) {
        self.by_name.remove(name);
    }

    /// The queue as it is at `now`, with lapsed messages visible again.
    pub fn get(&mut self, name: &str, now: Instant) -> Result<&mut QueueStore, Refusal> {
        let queue = self.by_name.get_mut(name).ok_or_else(Refusal::no_such_queue)?;
        queue.advance(now);
        Ok(queue)
    }
}
