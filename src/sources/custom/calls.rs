//! Makes a consumer's calls on its runtime, each with a deadline, and notices when that runtime is blocked.

use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::FutureExt;
use tokio::sync::SetOnce;
use tokio::task::{JoinError, JoinSet};
use tokio::time::Instant;

use super::open::{OpenConsumer, close};
use super::runtime::{BLOCKED_AFTER, Confined, ConsumerRuntime, guarded};
use crate::record::Message;
use crate::source::{Consumer, Inbox, InboxLimits, Settlement, SourceError, Token, earliest};

pub(super) type ReceiptOf<C> = Confined<<C as Consumer>::Receipt>;

pub(super) enum ConsumerReply<C: Consumer> {
    Received {
        messages: Vec<(Message, ReceiptOf<C>)>,
        is_full: bool,
        result: Result<(), SourceError>,
    },
    /// A success has the time at which the renewal was asked for.
    Renewed(Token, ReceiptOf<C>, Result<Instant, SourceError>),
    Settled(Token, Result<(), (ReceiptOf<C>, SourceError)>),
    Closed(Result<(), SourceError>),
}

pub(super) struct ConsumerCalls<C: Consumer> {
    /// `None` once it has been told to close.
    consumer: Option<Arc<Confined<C>>>,
    runtime: ConsumerRuntime,
    tasks: JoinSet<ConsumerReply<C>>,
    deadline: Duration,
    /// Asks a receive to stop waiting.
    shutdown: Arc<SetOnce<()>>,
    /// Drops a receive that has not.
    cancellation: Arc<SetOnce<()>>,
    receive_due: Option<Instant>,
    /// By then one of the other calls must have ended.
    reply_due: Option<Instant>,
    pub renewing: usize,
    pub settling: usize,
}

impl<C: Consumer> ConsumerCalls<C> {
    pub fn new(opened: OpenConsumer<C>) -> Self {
        Self {
            deadline: opened.deadline(),
            consumer: Some(opened.consumer),
            runtime: opened.runtime,
            tasks: JoinSet::new(),
            shutdown: Arc::default(),
            cancellation: Arc::default(),
            receive_due: None,
            reply_due: None,
            renewing: 0,
            settling: 0,
        }
    }

    pub fn receive(&mut self, limits: InboxLimits) {
        let Some(consumer) = self.consumer.clone() else { return };
        let due = *self.receive_due.insert(limits.closes_at + self.deadline);
        let mut inbox = Inbox::new(limits, Arc::clone(&self.shutdown));
        let cancellation = Arc::clone(&self.cancellation);
        let runtime = self.runtime.clone();
        let deadline = due - limits.opens_at;
        self.spawn(async move {
            let result = tokio::select! {
                biased;
                _ = cancellation.wait() => Ok(()),
                result = guarded(deadline, async { consumer.receive(&mut inbox).await }) => result,
            };
            let is_full = inbox.room() == 0;
            let confine = |(message, receipt)| (message, runtime.confine(receipt));
            let messages = inbox.into_messages().into_iter().map(confine).collect();
            ConsumerReply::Received { messages, is_full, result }
        });
    }

    pub fn renew(&mut self, now: Instant, token: Token, mut receipt: ReceiptOf<C>) {
        let Some(consumer) = self.consumer.clone() else { return };
        let deadline = self.expect_reply(now);
        self.renewing += 1;
        self.spawn(async move {
            let result = guarded(deadline, async { consumer.renew(&mut receipt).await }).await;
            ConsumerReply::Renewed(token, receipt, result.map(|()| now))
        });
    }

    pub fn settle(&mut self, now: Instant, token: Token, receipt: ReceiptOf<C>, settlement: Settlement) {
        let Some(consumer) = self.consumer.clone() else { return };
        let deadline = self.expect_reply(now);
        self.settling += 1;
        self.spawn(async move {
            let result = match guarded(deadline, async { consumer.settle(&receipt, settlement).await }).await
            {
                Ok(()) => {
                    receipt.drop_here();
                    Ok(())
                }
                Err(error) => Err((receipt, error)),
            };
            ConsumerReply::Settled(token, result)
        });
    }

    pub fn close(&mut self) {
        let Some(consumer) = self.consumer.take() else { return };
        self.spawn(close(consumer, self.deadline).map(ConsumerReply::Closed));
    }

    pub fn is_closed(&self) -> bool {
        self.consumer.is_none() && self.tasks.is_empty()
    }

    pub fn announce_shutdown(&self) {
        let _ = self.shutdown.set(());
    }

    pub fn cancel_receive(&self) {
        let _ = self.cancellation.set(());
    }

    /// If nothing has returned by then, the consumer's thread is blocked.
    pub fn blocked_at(&self) -> Option<Instant> {
        earliest([self.receive_due, self.reply_due]).map(|due| due + BLOCKED_AFTER)
    }

    pub fn poll_reply(&mut self, cx: &mut Context<'_>) -> Option<Result<ConsumerReply<C>, JoinError>> {
        let Poll::Ready(Some(reply)) = self.tasks.poll_join_next(cx) else { return None };
        match reply {
            Ok(ConsumerReply::Received { .. }) => self.receive_due = None,
            Ok(ConsumerReply::Renewed(..)) => self.renewing -= 1,
            Ok(ConsumerReply::Settled(..)) => self.settling -= 1,
            Ok(ConsumerReply::Closed(_)) | Err(_) => {}
        }
        self.reply_due = (self.renewing + self.settling > 0).then(|| Instant::now() + self.deadline);
        Some(reply)
    }

    fn expect_reply(&mut self, now: Instant) -> Duration {
        self.reply_due.get_or_insert(now + self.deadline);
        self.deadline
    }

    fn spawn(&mut self, call: impl Future<Output = ConsumerReply<C>> + Send + 'static) {
        self.tasks.spawn_on(call, self.runtime.handle());
    }
}
