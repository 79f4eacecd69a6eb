//! Reads a custom source once through, for the `dlq` commands. It holds all that it reads until the end.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::Mutex;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};
use tracing::warn;

use crate::record::Error;
use crate::source::admin::{BrowsedMessage, QueueBrowser};
use crate::source::{Consumer, Inbox, InboxLimits, Settlement};
use crate::sources::custom::dead_letter::to_outgoing;
use crate::sources::custom::open::OpenConsumer;
use crate::sources::custom::runtime::guarded;

/// A source that has nothing for this long is taken to be empty.
const WAIT: Duration = Duration::from_secs(1);
const PAGE_BYTES: usize = 16 << 20;

type Receipts<C> = Arc<Mutex<BTreeMap<u64, <C as Consumer>::Receipt>>>;

pub(super) struct ConsumerBrowser<C: Consumer> {
    opened: OpenConsumer<C>,
    depth: Option<u64>,
    receipts: Receipts<C>,
    tags_issued: u64,
    renewal: JoinSet<()>,
}

impl<C: Consumer> ConsumerBrowser<C> {
    pub fn new(opened: OpenConsumer<C>, depth: Option<u64>) -> Self {
        let receipts = Receipts::<C>::default();
        let mut renewal = JoinSet::new();
        if let Some(lease) = opened.capabilities.lease {
            renewal.spawn_on(
                keep_renewing(opened.clone(), Arc::clone(&receipts), lease),
                opened.runtime.handle(),
            );
        }
        Self { opened, depth, receipts, tags_issued: 0, renewal }
    }

    async fn settle(&self, tag: u64, settlement: Settlement) -> Result<(), Error> {
        let Some(receipt) = self.receipts.lock().await.remove(&tag) else { return Ok(()) };
        let consumer = Arc::clone(&self.opened.consumer);
        let call = async move { consumer.settle(&receipt, settlement).await };
        self.opened.call("settle a message of", self.opened.deadline(), call).await
    }
}

async fn keep_renewing<C: Consumer>(opened: OpenConsumer<C>, receipts: Receipts<C>, lease: Duration) {
    loop {
        sleep(lease / 4).await;
        for receipt in receipts.lock().await.values_mut() {
            if let Err(error) = guarded(opened.deadline(), opened.consumer.renew(receipt)).await {
                warn!(
                    reason = error.to_string(),
                    "a lease could not be renewed, so its message may be read twice"
                );
            }
        }
    }
}

#[async_trait(?Send)]
impl<C: Consumer> QueueBrowser for ConsumerBrowser<C> {
    fn depth(&self) -> Option<u64> {
        self.depth
    }

    async fn next(&mut self, count: usize) -> Result<Vec<BrowsedMessage>, Error> {
        let now = Instant::now();
        let wait = self.opened.capabilities.within_lease(WAIT);
        let limits = InboxLimits { messages: count, bytes: PAGE_BYTES, opens_at: now, closes_at: now + wait };
        let consumer = Arc::clone(&self.opened.consumer);
        let receive = async move {
            let mut inbox = Inbox::new(limits, Arc::default());
            let result = consumer.receive(&mut inbox).await;
            Ok((inbox.into_messages(), result))
        };
        let (messages, result) = self.opened.call("read", wait + self.opened.deadline(), receive).await?;
        let mut receipts = self.receipts.lock().await;
        let mut page = Vec::new();
        for (message, receipt) in messages {
            self.tags_issued += 1;
            receipts.insert(self.tags_issued, receipt);
            let arrived_at = message.sent_at();
            page.push(BrowsedMessage {
                tag: self.tags_issued,
                message: to_outgoing(&message),
                arrived_at,
                verdict: None,
                flaw: None,
            });
        }
        result.map_err(|error| error.into_error(format!("cannot read {}", self.opened.origin)))?;
        Ok(page)
    }

    async fn delete(&mut self, tags: &[u64]) -> Result<(), Error> {
        for &tag in tags {
            self.settle(tag, Settlement::Ack).await?;
        }
        Ok(())
    }

    async fn close(mut self: Box<Self>) -> Result<(), Error> {
        for tag in 1..=self.tags_issued {
            self.settle(tag, Settlement::Release).await?;
        }
        self.renewal.shutdown().await;
        self.opened.close().await
    }
}
