//! A channel's consumers, and the calls that start them, cancel them and count the queue's backlog.

use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, StreamExt};
use lapin::message::Delivery;
use lapin::options::{BasicCancelOptions, BasicConsumeOptions, BasicQosOptions};
use lapin::types::FieldTable;
use lapin::{Channel, Consumer};
use tokio::time::Instant;

use super::connection::{explain, look_up};
use super::prefetch::{ConsumerId, Prefetch, PrefetchChange};
use crate::source::earliest;
use crate::sources::broker::{BrokerError, CALL_DEADLINE, Intake, in_time};

const BACKLOG_PERIOD: Duration = Duration::from_secs(30);

/// The answer to a call on the channel.
enum CallAnswer {
    Started(ConsumerId, Consumer),
    Cancelled(ConsumerId),
    Backlog(u64),
}

pub(super) struct AmqpConsumers {
    channel: Channel,
    queue: Arc<str>,
    streams: Vec<(ConsumerId, Consumer)>,
    pub prefetch: Prefetch,
    /// AMQP allows one call at a time.
    call: Option<BoxFuture<'static, Result<CallAnswer, BrokerError>>>,
    call_started_at: Instant,
    /// How long the queue took to start or cancel a consumer, which it writes to its log as it does an ack.
    pub round_trip: Duration,
    pub backlog: u64,
    backlog_due: Instant,
}

impl AmqpConsumers {
    pub fn new(channel: Channel, queue: Arc<str>, prefetch: Prefetch, backlog: u64) -> Self {
        let now = Instant::now();
        Self {
            channel,
            queue,
            streams: Vec::new(),
            prefetch,
            call: None,
            call_started_at: now,
            round_trip: Duration::ZERO,
            backlog,
            backlog_due: now + BACKLOG_PERIOD,
        }
    }

    /// Starts the next call, if one is due.
    pub fn work(&mut self, now: Instant, intake: Intake) {
        if self.call.is_some() {
            return;
        }
        let handles = || (self.channel.clone(), Arc::clone(&self.queue));
        let call = match self.prefetch.next_change(now, intake) {
            Some(PrefetchChange::Start(id, prefetch)) => consume(handles(), id, prefetch).boxed(),
            Some(PrefetchChange::Cancel(id)) => cancel(self.channel.clone(), id).boxed(),
            None if now >= self.backlog_due => {
                self.backlog_due = now + BACKLOG_PERIOD;
                count_backlog(handles()).boxed()
            }
            None => return,
        };
        self.call_started_at = now;
        self.call = Some(in_time(CALL_DEADLINE, call).map(Result::flatten).boxed());
    }

    /// Gives the next delivery, or `None` when a consumer has ended or a call has been answered.
    pub fn poll_next(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Option<(ConsumerId, Delivery)>, BrokerError>> {
        for place in 0..self.streams.len() {
            let (id, stream) = &mut self.streams[place];
            let id = *id;
            let Poll::Ready(next) = stream.poll_next_unpin(cx) else { continue };
            return Poll::Ready(match next {
                Some(Ok(delivery)) => {
                    // The next poll starts after it, so that no consumer waits behind a busier one.
                    self.streams.rotate_left(place + 1);
                    self.prefetch.delivered(Instant::now(), id);
                    Ok(Some((id, delivery)))
                }
                Some(Err(error)) => Err(explain(&error)),
                None if self.prefetch.is_staying(id) => Err(BrokerError::unavailable(
                    "the broker cancelled the consumer, as when its queue is deleted",
                )),
                None => {
                    self.streams.remove(place);
                    Ok(None)
                }
            });
        }
        self.poll_call(cx).map_ok(|()| None)
    }

    fn poll_call(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BrokerError>> {
        let Some(call) = &mut self.call else { return Poll::Pending };
        let answer = ready!(call.poll_unpin(cx));
        self.call = None;
        let answer = answer?;
        if !matches!(answer, CallAnswer::Backlog(_)) {
            self.round_trip = self.call_started_at.elapsed().max(self.round_trip / 2);
        }
        match answer {
            CallAnswer::Started(id, stream) => self.streams.push((id, stream)),
            CallAnswer::Cancelled(id) => self.prefetch.cancelled(id),
            CallAnswer::Backlog(messages) => self.backlog = messages,
        }
        Poll::Ready(Ok(()))
    }

    pub fn wake_at(&self) -> Option<Instant> {
        earliest([self.prefetch.wake_at(), Some(self.backlog_due)]).filter(|_| self.call.is_none())
    }
}

async fn consume(
    (channel, queue): (Channel, Arc<str>),
    id: ConsumerId,
    prefetch: u16,
) -> Result<CallAnswer, BrokerError> {
    channel.basic_qos(prefetch, BasicQosOptions::default()).await.map_err(|error| explain(&error))?;
    let consumer = channel.basic_consume(
        (*queue).into(),
        consumer_tag(id).into(),
        BasicConsumeOptions::default(),
        FieldTable::default(),
    );
    Ok(CallAnswer::Started(id, consumer.await.map_err(|error| explain(&error))?))
}

async fn count_backlog((channel, queue): (Channel, Arc<str>)) -> Result<CallAnswer, BrokerError> {
    Ok(CallAnswer::Backlog(look_up(&channel, &queue).await?.message_count().into()))
}

async fn cancel(channel: Channel, id: ConsumerId) -> Result<CallAnswer, BrokerError> {
    let cancelled = channel.basic_cancel(consumer_tag(id).into(), BasicCancelOptions::default()).await;
    cancelled.map(|()| CallAnswer::Cancelled(id)).map_err(|error| explain(&error))
}

fn consumer_tag(id: ConsumerId) -> String {
    format!("pollwright-{}", id.0)
}
