//! Where a receive puts its messages. It outlives the call, so no way of ending the call can lose them.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::SetOnce;
use tokio::time::{Instant, timeout_at};

use crate::record::Message;

/// Takes the messages of one [`receive`](super::Consumer::receive), each with its receipt.
pub struct Inbox<R> {
    messages: Vec<(Message, R)>,
    limits: InboxLimits,
    bytes: usize,
    shutdown: Arc<SetOnce<()>>,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct InboxLimits {
    pub messages: usize,
    pub bytes: usize,
    pub opens_at: Instant,
    pub closes_at: Instant,
}

impl<R> Inbox<R> {
    pub(crate) fn new(limits: InboxLimits, shutdown: Arc<SetOnce<()>>) -> Self {
        Self { messages: Vec::new(), limits, bytes: 0, shutdown }
    }

    /// An inbox that has closed already, for a unit test that calls `receive` itself.
    pub fn with_room(messages: usize) -> Self {
        let now = Instant::now();
        Self::new(InboxLimits { messages, bytes: usize::MAX, opens_at: now, closes_at: now }, Arc::default())
    }

    /// What was pushed, for such a test.
    pub fn into_messages(self) -> Vec<(Message, R)> {
        self.messages
    }

    /// How many more messages are wanted, from 1 to 1,000 at first.
    ///
    /// It follows what the handlers can take, and falls to 0 early if large messages use up the memory.
    pub fn room(&self) -> usize {
        if self.bytes >= self.limits.bytes {
            return 0;
        }
        self.limits.messages.saturating_sub(self.messages.len())
    }

    /// Hands a message over. One that there is no room for is kept too, beyond the worker's memory budget.
    pub fn push(&mut self, message: Message, receipt: R) {
        self.bytes += message.footprint();
        self.messages.push((message, receipt));
    }

    /// How much longer this receive may wait for a first message. It is at most 20 seconds.
    pub fn time_left(&self) -> Duration {
        if self.shutdown.initialized() {
            return Duration::ZERO;
        }
        self.limits.closes_at.duration_since(Instant::now())
    }

    /// Completes when the receive should stop waiting, because its time is up or the worker is shutting down.
    pub fn closed(&self) -> impl Future<Output = ()> + Send + use<R> {
        let closes_at = self.limits.closes_at;
        let shutdown = Arc::clone(&self.shutdown);
        async move { _ = timeout_at(closes_at, shutdown.wait()).await }
    }
}

impl<R> fmt::Debug for Inbox<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Inbox").field("room", &self.room()).finish_non_exhaustive()
    }
}
