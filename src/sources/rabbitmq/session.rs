//! One channel that consumes a queue. It decides whether a message runs, goes back as it is, or goes back as a copy.

use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::BoxFuture;
use lapin::Channel;
use lapin::message::Delivery;
use tokio::time::Instant;
use tracing::error;

use super::acks::Unsettled;
use super::connection::AmqpConnection;
use super::consumers::AmqpConsumers;
use super::copies::{AmqpCopies, Requeue};
use super::deliveries::Returns;
use super::plan::QueuePlan;
use super::prefetch::{ConsumerId, Prefetch};
use super::received::ReceivedMessage;
use super::replies::AmqpReplies;
use crate::source::earliest;
use crate::sources::broker::{Arrival, BrokerError, Departure, Intake, Session, SessionEvent, Tag};

pub(super) struct AmqpSession {
    // It is dropped first, which cuts the socket before lapin can cancel a consumer.
    connection: AmqpConnection,
    plan: Arc<QueuePlan>,
    consumers: AmqpConsumers,
    replies: AmqpReplies,
    copies: AmqpCopies,
    is_ending: bool,
}

impl AmqpSession {
    pub fn new(connection: AmqpConnection, channel: Channel, plan: Arc<QueuePlan>, backlog: u64) -> Self {
        let prefetch = Prefetch::new(plan.ordered.as_ref().map(|ordered| ordered.lock().prefetch));
        Self {
            connection,
            consumers: AmqpConsumers::new(channel.clone(), Arc::clone(&plan.reader.queue), prefetch, backlog),
            replies: AmqpReplies::new(channel),
            copies: AmqpCopies::new(Arc::clone(&plan)),
            plan,
            is_ending: false,
        }
    }

    fn poll_channel(&mut self, cx: &mut Context<'_>) -> Result<Option<SessionEvent>, BrokerError> {
        match self.consumers.poll_next(cx)? {
            Poll::Ready(Some((consumer, delivery))) => return Ok(Some(self.delivered(consumer, delivery))),
            Poll::Ready(None) => return Ok(Some(SessionEvent::Progress)),
            Poll::Pending => {}
        }
        self.replies.poll_sending(cx)?;
        if let Poll::Ready(originals) = self.copies.poll_confirmed(cx) {
            self.replies.acks.extend(originals);
            return Ok(Some(SessionEvent::Progress));
        }
        // Closing the channel returns these. But a pause may end before that, and they must then run.
        if let Some(arrival) = self.copies.refused.pop_front_if(|_| !self.is_ending) {
            return Ok(Some(SessionEvent::Arrived(arrival)));
        }
        if Instant::now() >= self.connection.silent_at() {
            return Err(BrokerError::unavailable("the connection has gone silent"));
        }
        Ok(None)
    }

    fn delivered(&mut self, consumer: ConsumerId, delivery: Delivery) -> SessionEvent {
        let now = Instant::now();
        let tag = delivery.delivery_tag;
        let is_redelivered = delivery.redelivered;
        let ReceivedMessage { message, returns: counted, note } = self.plan.reader.read(delivery);
        let (attempt, earlier) =
            note.as_ref().map_or((1, 0), |note| (note.attempt.clamp(1, 1 << 20), note.returns.min(1 << 20)));
        let not_before = note.and_then(|note| note.not_before(now));
        // A copy whose backoff has not ended cannot have run.
        let is_resting = not_before.is_some() && self.plan.ordered.is_none();
        // Every deploy returns a message that has kept its place in an ordered queue, whether or not it has run.
        let has_kept_place = self.plan.ordered.is_some() && earlier == 0;
        let is_explained =
            is_resting || has_kept_place || (earlier + counted > 0 && self.plan.explains_returns(now));
        let returns = Returns { counted, earlier, is_explained };
        self.replies.ledger.delivered(tag, Unsettled { consumer, returns });
        let mut arrival = Arrival {
            tag: Tag(tag),
            message: Arc::new(message),
            attempt: attempt + counted,
            redelivery: self.plan.limit.judge(returns),
            not_before,
        };
        if let Some(ordered) = &self.plan.ordered {
            // All that was prefetched has gone back each time, though only the first can have run.
            (arrival.attempt, arrival.not_before) =
                ordered.lock().resume(&arrival.message).unwrap_or((attempt, None));
        }
        if is_redelivered && !is_resting && self.plan.counts_in_copies(now) {
            self.copies.waiting.push_back(Requeue { arrival, attempt, returns: earlier + 1 });
            return SessionEvent::Progress;
        }
        if !self.plan.limit.must_renew(counted) && !self.plan.limit.must_clear(returns) {
            return SessionEvent::Arrived(arrival);
        }
        if !self.can_release() {
            error!(
                mapping = self.plan.mapping,
                message_id = &*arrival.message.id,
                returns = counted,
                "order is lost: this message goes to the back of the queue, which would soon have dropped it"
            );
        }
        // One return marks it as a message that has lost its place.
        let returns = if has_kept_place { 1 } else { returns.carried() };
        self.copies.waiting.push_back(Requeue { arrival, attempt, returns });
        SessionEvent::Progress
    }
}

impl Session for AmqpSession {
    fn poll_event(&mut self, cx: &mut Context<'_>) -> Poll<Result<SessionEvent, BrokerError>> {
        let event =
            self.poll_channel(cx).inspect_err(|error| self.plan.lost_connection(Instant::now(), error));
        event.transpose().map_or(Poll::Pending, Poll::Ready)
    }

    fn work(&mut self, now: Instant, intake: Intake) {
        self.is_ending = intake.is_ending;
        self.consumers.work(now, intake);
        if self.replies.send(now, &mut self.consumers.prefetch, false) {
            *self.plan.returned_at.lock() = Some(now);
        }
        self.copies.work();
    }

    fn ack(&mut self, tag: Tag) {
        self.replies.acks.push(tag.0);
    }

    /// A message that is returned by itself may go to the back of a quorum queue. Closing keeps the order.
    fn can_release(&self) -> bool {
        self.plan.ordered.is_none()
    }

    fn release(&mut self, departure: Departure) -> bool {
        let Some(entry) = self.replies.ledger.get(departure.tag.0) else { return false };
        // One that has lost its place leaves as a copy with no count, so only crashes can get it blamed.
        let is_ordered = self.plan.ordered.is_some();
        if let Some(ordered) = self.plan.ordered.as_ref().filter(|_| entry.returns.earlier == 0) {
            ordered.lock().released(departure);
            return false;
        }
        let Departure { tag, message, attempt, has_failed, not_before } = departure;
        // A returned message goes to the front, where one in backoff would hold up the others.
        if !is_ordered && !has_failed && not_before.is_none() && self.plan.limit.may_return(entry.returns) {
            self.replies.returns.push(tag.0);
            return true;
        }
        // A call that has ended did not kill its worker, and one return is what a deploy costs.
        let (carried_attempt, returns) = match entry.returns.counted {
            _ if has_failed || is_ordered => (attempt, 0),
            1 => (attempt - 1, entry.returns.earlier),
            _ => (attempt, entry.returns.carried()),
        };
        let arrival = Arrival { tag, message, attempt, redelivery: Default::default(), not_before };
        self.copies.waiting.push_back(Requeue { arrival, attempt: carried_attempt, returns });
        !is_ordered
    }

    fn release_clears_suspicion(&self) -> bool {
        self.can_release()
    }

    fn refuse(&mut self, tag: Tag) -> bool {
        if self.can_release() {
            self.consumers.prefetch.retire_all();
            self.replies.returns.push(tag.0);
        }
        self.can_release()
    }

    fn longest_hold(&self) -> Option<Duration> {
        Some(*self.plan.longest_hold.lock())
    }

    fn is_busy(&self) -> bool {
        let is_consuming = self.can_release() && !self.consumers.prefetch.is_empty();
        is_consuming || self.copies.is_busy()
    }

    fn wake_at(&self) -> Option<Instant> {
        earliest([self.consumers.wake_at(), Some(self.connection.silent_at())])
    }

    fn backlog(&self) -> Option<u64> {
        Some(self.consumers.backlog)
    }

    fn close(mut self: Box<Self>) -> BoxFuture<'static, ()> {
        let now = Instant::now();
        self.replies.send(now, &mut self.consumers.prefetch, true);
        // Closing returns all that is unsettled.
        *self.plan.returned_at.lock() = Some(now);
        let round_trip = (!self.plan.reader.is_classic).then_some(self.consumers.round_trip);
        Box::pin(async move {
            self.replies.close(round_trip).await;
            self.connection.close().await;
        })
    }
}
