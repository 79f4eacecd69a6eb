//! Reads a dead-letter queue once through.
//!
//! A browse would stop at the broker's page size, and cannot delete. So this subscribes, and what it has not
//! acknowledged goes back in order when the connection ends.
//!
//! The broker does not say when a queue is empty. But a browse makes it load another page and send that to
//! subscribers before the browse's end, so browses that end with nothing sent show that there is no more.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use tracing::warn;

use crate::record::Error;
use crate::source::admin::{BrowsedMessage, QueueBrowser, ServerVerdict};
use crate::sources::activemq::connection::Connection;
use crate::sources::activemq::frame::Frame;
use crate::sources::activemq::history::fingerprint;
use crate::sources::activemq::marker::may_include_error;
use crate::sources::activemq::properties::to_json;
use crate::sources::activemq::received::{Receiver, may_hide_body};
use crate::sources::broker::admin::browsed;
use crate::sources::broker::{BrokerSettings, CALL_DEADLINE, Connector, in_time};

/// The broker sends no more than this beyond what is acknowledged.
const PREFETCH: usize = 30_000;
/// After this many browses in a row have brought no dead letter, there is none. The first may have overtaken acks.
const LAST_ROUND: u32 = 3;
const SHORT_CLOSE_DEADLINE: Duration = Duration::from_secs(2);
/// The last receipt comes behind all that the broker has sent meanwhile.
const CLOSE_DEADLINE: Duration = Duration::from_mins(5);

const NO_BODY: &str = "STOMP shows no body for it, as for a map, object or stream message";
const GARBLED: &str = "a property's name has a line feed, which STOMP cannot carry";
const DOUBTFUL_BODY: &str =
    "an ERROR frame follows it or is a part of its body, and STOMP does not show which";

pub(super) struct StompBrowser {
    connection: Connection,
    receiver: Receiver,
    queue: String,
    opened_at: SystemTime,
    is_subscribed: bool,
    /// Messages that came ahead of a receipt.
    ahead: VecDeque<Frame>,
    /// The `ack` header and the fingerprint of each message that is held.
    held: BTreeMap<u64, (String, u64)>,
    last_tag: u64,
    browses: u64,
    vain_rounds: u32,
    /// The fingerprints of the messages that the last browse showed.
    browsed: HashSet<u64>,
    /// How many were sent after the start.
    late: u64,
    held_elsewhere: u64,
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
            browses: 0,
            vain_rounds: 0,
            browsed: HashSet::new(),
            late: 0,
            held_elsewhere: 0,
            has_deleted: false,
        })
    }

    async fn frame(&mut self) -> Result<Frame, Error> {
        match self.ahead.pop_front() {
            Some(frame) => Ok(frame),
            None => Ok(in_time(CALL_DEADLINE, self.connection.next_frame()).await??),
        }
    }

    fn is_over(&self) -> bool {
        self.vain_rounds > LAST_ROUND
    }

    /// Only the last browse brings copies, which show what other consumers hold.
    fn start_round(&mut self) {
        self.browses += 1;
        self.browsed.clear();
        let browse = if self.vain_rounds == LAST_ROUND { Frame::browse } else { Frame::probe };
        self.connection.queue(browse(self.browses, &self.queue));
    }

    fn end_round(&mut self) {
        self.connection.queue(Frame::unsubscribe(self.browses));
        self.vain_rounds += 1;
        if !self.is_over() {
            return self.start_round();
        }
        let own: HashSet<u64> = self.held.values().map(|&(_, fingerprint)| fingerprint).collect();
        self.held_elsewhere = self.browsed.difference(&own).count() as u64;
    }

    /// Whether a message was sent during this pass, as one that it has redriven was. A time that has not come yet
    /// is from a producer whose clock is wrong.
    fn is_late(&self, sent_at: Option<SystemTime>) -> bool {
        sent_at.is_some_and(|time| self.opened_at < time && time <= SystemTime::now())
    }

    /// `None` for a late message, since a worker that keeps rejecting must not keep the command going.
    fn hold(&mut self, frame: Frame) -> Option<BrowsedMessage> {
        self.last_tag += 1;
        let ack = frame.get("ack").unwrap_or_default().into();
        let flaw = frame.get("ack").is_none().then_some(GARBLED);
        let flaw = flaw.or(may_hide_body(&frame).then_some(NO_BODY));
        let flaw = flaw.or(may_include_error(&frame).then_some(DOUBTFUL_BODY));
        let verdict = verdict(&frame);
        let message = self.receiver.message(frame);
        self.held.insert(self.last_tag, (ack, fingerprint(&message)));
        if self.is_late(message.sent_at()) {
            self.late += 1;
            return None;
        }
        self.vain_rounds = 0;
        let arrived_at = message.sent_at().filter(|&time| time <= self.opened_at);
        let properties = to_json(&message);
        Some(BrowsedMessage { arrived_at, verdict, flaw, ..browsed(self.last_tag, message, properties) })
    }

    fn note_copy(&mut self, frame: Frame) {
        let message = self.receiver.message(frame);
        if !self.is_late(message.sent_at()) {
            self.browsed.insert(fingerprint(&message));
        }
    }
}

#[async_trait(?Send)]
impl QueueBrowser for StompBrowser {
    /// It is known only at the end, and only if another consumer holds some.
    fn depth(&self) -> Option<u64> {
        (self.held_elsewhere > 0).then_some(self.last_tag - self.late + self.held_elsewhere)
    }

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
            self.start_round();
        }
        let mut messages = Vec::new();
        while messages.len() < count && !self.is_over() && self.held.len() < PREFETCH {
            match self.frame().await? {
                frame if frame.get("subscription") == Some("0") => messages.extend(self.hold(frame)),
                frame if frame.ends_browse() => self.end_round(),
                frame => self.note_copy(frame),
            }
        }
        Ok(messages)
    }

    /// A receipt for each would wait behind the messages on their way, so [`close`](Self::close) asks for one.
    async fn delete(&mut self, tags: &[u64]) -> Result<(), Error> {
        for (ack, _) in tags.iter().filter_map(|tag| self.held.remove(tag)) {
            self.connection.queue(Frame::ack(ack));
            self.has_deleted = true;
        }
        Ok(())
    }

    async fn close(self: Box<Self>) -> Result<(), Error> {
        if self.late > 0 {
            warn!(count = self.late, "dead letters that were sent after the command began stay in the queue");
        }
        let deadline = if self.has_deleted { CLOSE_DEADLINE } else { SHORT_CLOSE_DEADLINE };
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
