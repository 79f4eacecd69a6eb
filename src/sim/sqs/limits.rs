//! The ways in which SQS gives less than was asked for: short replies, and a FIFO queue's quota of calls.

use std::collections::VecDeque;
use std::ops::RangeInclusive;
use std::time::Duration;

use tokio::time::Instant;

use super::Refusal;
use crate::sim::Operation;

pub(in crate::sim) struct QueueQuotas {
    /// The most messages in a reply is drawn from this range.
    pub reply_sizes: RangeInclusive<usize>,
    /// Calls a second, for each action.
    pub call_quota: Option<usize>,
    /// The calls of the last second.
    recent_calls: Vec<(Operation, VecDeque<Instant>)>,
    rng: fastrand::Rng,
}

impl QueueQuotas {
    pub fn new(seed: u64) -> Self {
        let rng = fastrand::Rng::with_seed(seed);
        Self { reply_sizes: 10..=10, call_quota: None, recent_calls: Vec::new(), rng }
    }

    pub fn reply_size(&mut self, asked: usize) -> usize {
        asked.min(self.rng.usize(self.reply_sizes.clone()))
    }

    pub fn admit(&mut self, now: Instant, operation: Operation) -> Result<(), Refusal> {
        let Some(quota) = self.call_quota else { return Ok(()) };
        let place = self.recent_calls.iter().position(|(kind, _)| *kind == operation).unwrap_or_else(|| {
            self.recent_calls.push((operation, VecDeque::new()));
            self.recent_calls.len() - 1
        });
        let calls = &mut self.recent_calls[place].1;
        while calls.front().is_some_and(|&then| now - then >= Duration::from_secs(1)) {
            calls.pop_front();
        }
        if calls.len() >= quota {
            return Err(Refusal::new(400, "RequestThrottled", "The queue's quota of calls is used up."));
        }
        calls.push_back(now);
        Ok(())
    }
}
