//! Reads a dead-letter queue once through.
//!
//! A browse would stop at the broker's page size, and cannot delete. So this subscribes, and what it has not
//! acknowledged goes back in order when the connection ends.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use tokio::time::{Instant, timeout_at};

use crate::record::Error;
use crate::source::admin::{BrowsedMessage, QueueBrowser, ServerVerdict};
use crate::sources::activemq::connection::Connection;
use crate::sources::activemq::frame::Frame;
use crate::sources::activemq::properties::to_json;
use crate::sources::activemq::received::{Receiver, may_hide_body};
use crate::sources::broker::admin::{CALL_DEADLINE, browsed, in_time};
use crate::sources::broker::{BrokerSettings, Connector};

/// The broker sends no more than this beyond what is acknowledged.
const PREFETCH: usize = 30_000;
/// The broker does not say when a queue is empty.
const SILENCE: Duration = Duration::from_secs(2);
const WAKE_GAP: Duration = Duration::from_millis(200);
/// The last receipt comes behind all that the broker has sent meanwhile.
const CLOSE_DEADLINE: Duration = Duration::from_mins(5);

const NO_BODY: &str = "STOMP shows no body for it, as for a map, object or stream message";

pub(super) struct StompBrowser {
    connection: Connection,
    receiver: Receiver,
    queue: String,
    opened_at: SystemTime,
    is_subscribed: bool,
    /// Messages that came ahead of a receipt.
    ahead: VecDeque<Frame>,
    /// The `ack` header of each message that is held.
    held: BTreeMap<u64, String>,
    last_tag: u64,
    wakes: u64,
    is_over: bool,
    has_deleted: bool,
}

impl StompBrowser {
    pub async fn open(broker: &BrokerSettings, connector: &Connector, queue: &str) -> Result<Self, Error> {
        Ok(Self {
            connection: connector.connect_at_start(Connection::open).await?,
            receiver: Receiver::new(broker, queue),
            queue: queue.into(),
            opened_at: SystemTime::now(),
            is_subscribed: false,
            ahead: VecDeque::new(),
            held: BTreeMap::new(),
            last_tag: 0,
            wakes: 0,
            is_over: false,
            has_deleted: false,
        })
    }

    /// `None` once nothing has come by the deadline.
    async fn frame(&mut self, deadline: Instant) -> Result<Option<Frame>, Error> {
        if let Some(frame) = self.ahead.pop_front() {
            return Ok(Some(frame));
        }
        loop {
            let wake_at = deadline.min(Instant::now() + WAKE_GAP);
            match timeout_at(wake_at, self.connection.next_frame()).await.ok().transpose()? {
                Some(frame) if frame.get("subscription") == Some("0") => return Ok(Some(frame)),
                Some(_) => {}
                None if wake_at == deadline => return Ok(None),
                None => self.wake_queue(),
            }
        }
    }

    /// The broker loads the next page of a queue only when something happens to it, such as a new subscription.
    fn wake_queue(&mut self) {
        self.wakes += 1;
        self.connection.queue(&Frame::probe(self.wakes, &self.queue));
        self.connection.queue(&Frame::unsubscribe(self.wakes));
    }

    fn hold(&mut self, frame: Frame) -> BrowsedMessage {
        self.last_tag += 1;
        self.held.insert(self.last_tag, frame.get("ack").unwrap_or_default().into());
        let (flaw, verdict) = (may_hide_body(&frame).then_some(NO_BODY), verdict(&frame));
        let message = self.receiver.message(frame);
        let (arrived_at, properties) = (message.sent_at(), to_json(&message));
        BrowsedMessage { arrived_at, verdict, flaw, ..browsed(self.last_tag, message, properties) }
    }
}

#[async_trait(?Send)]
impl QueueBrowser for StompBrowser {
    fn obstacle(&self) -> Option<String> {
        (self.held.len() >= PREFETCH).then(|| {
            format!(
                "reading stopped at {PREFETCH} dead letters that stay in the queue; take them all with \
                 `export --delete` or `redrive`"
            )
        })
    }

    async fn next(&mut self, count: usize) -> Result<Vec<BrowsedMessage>, Error> {
        if !std::mem::replace(&mut self.is_subscribed, true) {
            let subscribe = self.connection.confirm(Frame::subscribe(0, &self.queue, PREFETCH));
            self.ahead = in_time(CALL_DEADLINE, subscribe).await??.into();
        }
        let mut messages = Vec::new();
        let mut deadline = Instant::now() + SILENCE;
        while messages.len() < count && !self.is_over && self.held.len() < PREFETCH {
            let Some(frame) = self.frame(deadline).await? else {
                self.is_over = true;
                break;
            };
            let message = self.hold(frame);
            // A worker that keeps rejecting must not keep the command going.
            if message.arrived_at <= Some(self.opened_at) {
                deadline = Instant::now() + SILENCE;
                messages.push(message);
            }
        }
        Ok(messages)
    }

    /// A receipt for each would wait behind the messages on their way, so [`close`](Self::close) asks for one.
    async fn delete(&mut self, tags: &[u64]) -> Result<(), Error> {
        for ack in tags.iter().filter_map(|tag| self.held.remove(tag)) {
            self.connection.queue(&Frame::ack(ack));
            self.has_deleted = true;
        }
        Ok(())
    }

    async fn close(self: Box<Self>) -> Result<(), Error> {
        let deadline = if self.has_deleted { CLOSE_DEADLINE } else { SILENCE };
        let closed = in_time(deadline, self.connection.close()).await.flatten();
        // With nothing to acknowledge, a cut gives the messages back just as well.
        if self.has_deleted { Ok(closed?) } else { Ok(()) }
    }
}

fn verdict(frame: &Frame) -> Option<ServerVerdict> {
    let queue = frame.get("original-destination")?.strip_prefix("/queue/")?;
    let cause = frame.get("dlqDeliveryFailureCause").unwrap_or("no cause was given");
    Some(ServerVerdict { queue: queue.into(), reason: format!("ActiveMQ dead-lettered it: {cause}") })
}
