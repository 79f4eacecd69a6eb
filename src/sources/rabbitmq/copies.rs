//! Publishes the copies of the messages that a session puts back. An original stays until its copy is confirmed.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tracing::warn;

use super::plan::QueuePlan;
use super::requeue::copy_of;
use crate::record::SendResults;
use crate::sources::broker::{Arrival, CALL_DEADLINE};

const COPIES_AT_ONCE: usize = 256;

/// A message that goes back as a copy. If the copy is not accepted, it stays as this arrival.
pub(super) struct Requeue {
    pub arrival: Arrival,
    /// What the copy carries.
    pub attempt: u32,
    pub returns: u32,
}

pub(super) struct AmqpCopies {
    plan: Arc<QueuePlan>,
    pub waiting: VecDeque<Requeue>,
    publishing: Option<BoxFuture<'static, (Vec<Requeue>, SendResults)>>,
    /// The messages whose copies were not accepted, in order.
    pub refused: VecDeque<Arrival>,
}

impl AmqpCopies {
    pub fn new(plan: Arc<QueuePlan>) -> Self {
        Self { plan, waiting: VecDeque::new(), publishing: None, refused: VecDeque::new() }
    }

    pub fn is_busy(&self) -> bool {
        self.publishing.is_some() || !self.waiting.is_empty()
    }

    /// Starts to publish the next batch, unless one is under way.
    pub fn work(&mut self) {
        if self.publishing.is_some() || self.waiting.is_empty() {
            return;
        }
        let batch: Vec<Requeue> = self.waiting.drain(..self.waiting.len().min(COPIES_AT_ONCE)).collect();
        let copy =
            |it: &Requeue| Ok(copy_of(&it.arrival.message, it.attempt, it.returns, it.arrival.not_before));
        let copies = batch.iter().map(copy).collect();
        let plan = Arc::clone(&self.plan);
        self.publishing = Some(Box::pin(async move {
            let label = format!("the queue {:?}", plan.reader.queue);
            (batch, plan.publisher.publish("", copies, &label, CALL_DEADLINE).await)
        }));
    }

    /// Gives the tags of the originals that may now be acknowledged.
    pub fn poll_confirmed(&mut self, cx: &mut Context<'_>) -> Poll<Vec<u64>> {
        let Some(publishing) = &mut self.publishing else { return Poll::Pending };
        let (batch, results) = ready!(publishing.poll_unpin(cx));
        self.publishing = None;
        let results = results.unwrap_or_else(|fault| vec![Err(fault); batch.len()]);
        if let Some(fault) = results.iter().find_map(|result| result.as_ref().err()) {
            let reason = fault.to_string();
            warn!(mapping = self.plan.mapping, reason, "cannot put messages back, so they wait here");
        }
        let mut confirmed = Vec::new();
        for (Requeue { arrival, .. }, result) in batch.into_iter().zip(results) {
            match result {
                Ok(()) => confirmed.push(arrival.tag.0),
                Err(_) => self.refused.push_back(arrival),
            }
        }
        Poll::Ready(confirmed)
    }
}
