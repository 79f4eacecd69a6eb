//! Sends a channel's acknowledgements and returns.

use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use lapin::Channel;
use lapin::options::{BasicAckOptions, BasicNackOptions};
use tokio::time::{Instant, sleep_until};

use super::acks::{AckFrame, Ledger};
use super::connection::{close_channel, explain};
use super::prefetch::Prefetch;
use crate::sources::broker::BrokerError;

/// A channel holds back acknowledgements while its quorum queue is busy, and loses them if it closes. Nothing
/// in AMQP tells when they have been passed on, so a close waits for several of the queue's round trips.
const LINGER_ROUND_TRIPS: u32 = 4;
const SHORTEST_LINGER: Duration = Duration::from_millis(300);
const LONGEST_LINGER: Duration = Duration::from_secs(3);

pub(super) struct AmqpReplies {
    channel: Channel,
    pub ledger: Ledger,
    /// The tags that have been settled, and whose frames have yet to be sent.
    pub acks: Vec<u64>,
    pub returns: Vec<u64>,
    sending: FuturesUnordered<BoxFuture<'static, lapin::Result<()>>>,
    last_sent_at: Option<Instant>,
}

impl AmqpReplies {
    pub fn new(channel: Channel) -> Self {
        Self {
            channel,
            ledger: Ledger::default(),
            acks: Vec::new(),
            returns: Vec::new(),
            sending: FuturesUnordered::new(),
            last_sent_at: None,
        }
    }

    /// Sends what has been settled, apart from what has to wait for a consumer to be cancelled. True if any
    /// message was returned.
    pub fn send(&mut self, now: Instant, prefetch: &mut Prefetch, is_closing: bool) -> bool {
        if self.acks.is_empty() && self.returns.is_empty() {
            return false;
        }
        // A returned message would come straight back to a consumer that still has room.
        let may_return = is_closing || !prefetch.is_any_retiring();
        let mut take = |tag: &mut u64| {
            let consumer = self.ledger.get(*tag).map(|entry| entry.consumer);
            let Some(consumer) = consumer.filter(|&id| is_closing || !prefetch.is_retiring(id)) else {
                return false;
            };
            self.ledger.remove(*tag);
            prefetch.settled(now, consumer);
            true
        };
        let returns: Vec<u64> = self.returns.extract_if(.., |tag| may_return && take(tag)).collect();
        let acks: Vec<u64> = self.acks.extract_if(.., take).collect();
        let has_returned = !returns.is_empty();
        // The returns go first, or an acknowledgement of several deliveries would cover them.
        for frame in returns.into_iter().map(AckFrame::Return).chain(self.ledger.acks(acks)) {
            self.last_sent_at = Some(now);
            self.sending.push(send_frame(self.channel.clone(), frame).boxed());
        }
        has_returned
    }

    pub fn poll_sending(&mut self, cx: &mut Context<'_>) -> Result<(), BrokerError> {
        while let Poll::Ready(Some(sent)) = self.sending.poll_next_unpin(cx) {
            sent.map_err(|error| explain(&error))?;
        }
        Ok(())
    }

    /// Closes the channel once the queue has what was sent. Only a quorum queue needs its `round_trip` for that.
    pub async fn close(&mut self, round_trip: Option<Duration>) {
        while self.sending.next().await.is_some() {}
        if let Some((sent_at, round_trip)) = self.last_sent_at.zip(round_trip) {
            let linger = (round_trip * LINGER_ROUND_TRIPS).clamp(SHORTEST_LINGER, LONGEST_LINGER);
            sleep_until(sent_at + linger).await;
        }
        close_channel(&self.channel).await;
    }
}

async fn send_frame(channel: Channel, frame: AckFrame) -> lapin::Result<()> {
    match frame {
        AckFrame::Ack(tag) => channel.basic_ack(tag, BasicAckOptions { multiple: false }).await,
        AckFrame::AckUpTo(tag) => channel.basic_ack(tag, BasicAckOptions { multiple: true }).await,
        AckFrame::Return(tag) => {
            channel.basic_nack(tag, BasicNackOptions { multiple: false, requeue: true }).await
        }
    }
}
