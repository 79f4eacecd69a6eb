//! Reads a dead-letter queue once through.
//!
//! A quorum queue counts each message that is given back, and drops it at a limit that a policy may have set
//! unseen. So unless the queue is known to be classic, a message that stays is replaced by a copy at the end of
//! the queue. All of them then are, which keeps their order.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use lapin::Channel;
use lapin::options::{BasicAckOptions, BasicGetOptions, BasicPublishOptions, ConfirmSelectOptions};
use lapin::types::AMQPValue;
use tokio::time::{Instant, sleep};
use tracing::warn;

use crate::record::{Error, Message, RabbitMqDetails};
use crate::source::admin::{BrowsedMessage, QueueBrowser, ServerVerdict};
use crate::sources::broker::admin::browsed;
use crate::sources::broker::{BrokerError, BrokerSettings, CALL_DEADLINE, Connector, Endpoint, in_time};
use crate::sources::rabbitmq::arguments::QueueArguments;
use crate::sources::rabbitmq::connection::{AmqpConnection, dial, explain, look_up, open_channel};
use crate::sources::rabbitmq::properties::to_json;
use crate::sources::rabbitmq::publisher::{AmqpPublisher, Publication};
use crate::sources::rabbitmq::received::{DeliveryReader, details};
use crate::sources::rabbitmq::route::FirstRoute;

/// Copies wait until the end, since a queue with priorities would deliver some of them again. Past this
/// many bytes they go sooner.
const MOST_KEPT: usize = 64 << 20;
/// The most bytes of messages that may yet be deleted.
const MOST_UNDECIDED: usize = 256 << 20;
/// About what a held message takes beside its body and headers.
const OVERHEAD: usize = 1 << 10;
const COPIES_AT_ONCE: usize = 100;
const ACK_POLL_GAP: Duration = Duration::from_millis(10);
/// Moving this many takes long enough to need a word.
const LONG_QUEUE: u64 = 5000;

pub(super) struct AmqpBrowser {
    connection: AmqpConnection,
    channel: Channel,
    reader: DeliveryReader,
    /// `None` for a classic queue, which takes its messages back in place.
    copier: Option<Arc<AmqpPublisher>>,
    depth: u64,
    unread: u64,
    /// The consumers that the queue had at the start.
    consumers: u32,
    unacknowledged: u32,
    /// What would need a copy, by delivery tag.
    undecided: PendingCopies,
    kept: PendingCopies,
    has_copied: bool,
}

#[derive(Default)]
struct PendingCopies {
    by_tag: BTreeMap<u64, Message>,
    bytes: usize,
}

impl PendingCopies {
    fn insert(&mut self, tag: u64, message: Message) {
        self.bytes += OVERHEAD + message.size();
        self.by_tag.insert(tag, message);
    }

    fn remove(&mut self, tag: u64) -> Option<Message> {
        self.by_tag.remove(&tag).inspect(|message| self.bytes -= OVERHEAD + message.size())
    }

    fn tags(&self) -> impl Iterator<Item = u64> {
        self.by_tag.keys().copied()
    }
}

impl AmqpBrowser {
    pub async fn open(
        broker: &BrokerSettings,
        connector: Arc<Connector>,
        queue: &str,
    ) -> Result<Self, Error> {
        let on_host = async |endpoint: Endpoint| {
            let connection = dial(endpoint).await?;
            let arguments = QueueArguments::find(&connection, queue).await?;
            let is_classic = arguments.is_classic(&connection, queue).await?;
            if !is_classic {
                try_publishing(&connection).await?;
            }
            let channel = open_channel(&connection).await?;
            let found = look_up(&channel, queue).await?;
            Ok((connection, channel, found, is_classic))
        };
        let (connection, channel, found, is_classic) = connector.connect_at_start(on_host).await?;
        let depth = found.message_count().into();
        Ok(Self {
            connection,
            channel,
            reader: DeliveryReader::new(broker, connector.url(), queue, false),
            copier: (!is_classic).then(|| Arc::new(AmqpPublisher::new(connector))),
            depth,
            unread: depth,
            consumers: found.consumer_count(),
            unacknowledged: 0,
            undecided: PendingCopies::default(),
            kept: PendingCopies::default(),
            has_copied: false,
        })
    }

    /// A consumer would be sent more than it reads, and have to give those back.
    async fn get(&mut self) -> Result<Option<(u64, Message)>, BrokerError> {
        if self.unread == 0 {
            return Ok(None);
        }
        let request = self.channel.basic_get((*self.reader.queue).into(), BasicGetOptions::default());
        let Some(reply) = in_time(CALL_DEADLINE, request).await?.map_err(|error| explain(&error))? else {
            self.unread = 0;
            return Ok(None);
        };
        self.unread -= 1;
        self.unacknowledged += 1;
        let tag = reply.delivery.delivery_tag;
        let message = self.reader.read(reply.delivery).message;
        if self.copier.is_some() {
            self.undecided.insert(tag, message.clone());
        }
        Ok(Some((tag, message)))
    }

    async fn ack(&mut self, tag: u64) -> Result<(), BrokerError> {
        self.unacknowledged -= 1;
        let request = self.channel.basic_ack(tag, BasicAckOptions::default());
        in_time(CALL_DEADLINE, request).await?.map_err(|error| explain(&error))
    }

    async fn hold_for_copy(&mut self, tags: &[u64]) -> Result<(), BrokerError> {
        for &tag in tags {
            let Some(message) = self.undecided.remove(tag) else { continue };
            self.kept.insert(tag, message);
        }
        if self.kept.bytes > MOST_KEPT { self.copy_kept().await } else { Ok(()) }
    }

    /// Each original is acknowledged only once its copy is confirmed.
    async fn copy_kept(&mut self) -> Result<(), BrokerError> {
        let Some(copier) = self.copier.clone() else { return Ok(()) };
        let queue = Arc::clone(&self.reader.queue);
        let label = format!("the queue {queue:?}");
        while !self.kept.by_tag.is_empty() {
            let tags: Vec<u64> = self.kept.tags().take(COPIES_AT_ONCE).collect();
            let messages = tags.iter().filter_map(|&tag| self.kept.remove(tag));
            let copies: Vec<_> = messages.map(|message| Ok(copy(&queue, &message))).collect();
            let sent = copier.publish("", copies, &label, CALL_DEADLINE).await;
            let results = sent.unwrap_or_else(|fault| vec![Err(fault)]);
            self.has_copied = true;
            for (&tag, _) in tags.iter().zip(&results).filter(|(_, result)| result.is_ok()) {
                self.ack(tag).await?;
            }
            if let Some(fault) = results.into_iter().find_map(Result::err) {
                return Err(BrokerError::unavailable(format_args!(
                    "{fault}. The dead letters that got no copy go back as they are, which counts toward a \
                     quorum queue's delivery limit"
                )));
            }
        }
        Ok(())
    }

    /// A channel holds back a quorum queue's acknowledgements while many are under way, and closing it loses
    /// them. The queue counts each message that was fetched as a consumer until it is settled.
    async fn wait_for_acks(&self) -> Result<(), BrokerError> {
        let give_up_at = Instant::now() + CALL_DEADLINE;
        loop {
            let found = in_time(CALL_DEADLINE, look_up(&self.channel, &self.reader.queue)).await??;
            if self.copier.is_none() || found.consumer_count() <= self.consumers + self.unacknowledged {
                return Ok(());
            }
            if Instant::now() > give_up_at {
                return Err(BrokerError::unavailable(
                    "the queue did not confirm its deletions, or has a new consumer; some dead letters may be in it twice",
                ));
            }
            sleep(ACK_POLL_GAP).await;
        }
    }

    /// Copies what stays, and then what was not read, since that would otherwise be ahead of it.
    async fn rotate(&mut self) -> Result<(), BrokerError> {
        self.hold_for_copy(&Vec::from_iter(self.undecided.tags())).await?;
        if self.kept.by_tag.is_empty() && !self.has_copied {
            return Ok(());
        }
        if self.unread > LONG_QUEUE {
            warn!(
                messages = self.unread,
                "moving the rest of the queue behind what was read, to keep its order"
            );
        }
        while let Some((tag, _)) = self.get().await? {
            self.hold_for_copy(&[tag]).await?;
        }
        self.copy_kept().await
    }
}

#[async_trait(?Send)]
impl QueueBrowser for AmqpBrowser {
    fn depth(&self) -> Option<u64> {
        Some(self.depth)
    }

    fn obstacle(&self) -> Option<String> {
        (self.undecided.bytes > MOST_UNDECIDED).then(|| {
            format!("counting stopped at {} MiB of dead letters; --yes needs no count", MOST_UNDECIDED >> 20)
        })
    }

    async fn next(&mut self, count: usize) -> Result<Vec<BrowsedMessage>, Error> {
        let mut messages = Vec::new();
        while messages.len() < count
            && let Some((tag, message)) = self.get().await?
        {
            let (properties, verdict) = (details(&message).map(to_json), details(&message).and_then(verdict));
            messages.push(BrowsedMessage { verdict, ..browsed(tag, message, properties) });
        }
        Ok(messages)
    }

    async fn keep(&mut self, tags: &[u64]) -> Result<(), Error> {
        Ok(self.hold_for_copy(tags).await?)
    }

    async fn delete(&mut self, tags: &[u64]) -> Result<(), Error> {
        for &tag in tags {
            self.ack(tag).await?;
            self.undecided.remove(tag);
        }
        Ok(())
    }

    async fn close(mut self: Box<Self>) -> Result<(), Error> {
        let rotated = self.rotate().await;
        let acknowledged = self.wait_for_acks().await;
        let _ = in_time(Duration::from_secs(5), self.connection.close()).await;
        Ok(rotated.and(acknowledged)?)
    }
}

/// Shows that copies can be made, before any message is taken. No queue gets what it sends.
async fn try_publishing(connection: &AmqpConnection) -> Result<(), BrokerError> {
    let channel = open_channel(connection).await?;
    let nowhere = format!("pollwright-{:032x}", fastrand::u128(..));
    let published = async {
        channel.confirm_select(ConfirmSelectOptions::default()).await?;
        let options = BasicPublishOptions::default();
        channel.basic_publish("".into(), nowhere.into(), options, &[], Default::default()).await?.await
    };
    published.await.map(drop).map_err(|error| {
        let need = "reading a queue that may be a quorum queue needs to publish copies to it";
        BrokerError::misconfigured(format_args!("{need}: {}", explain(&error)))
    })
}

fn copy(queue: &str, message: &Message) -> Publication {
    let properties = details(message).map(|details| details.properties.clone()).unwrap_or_default();
    let first_route = details(message).map(|details| FirstRoute {
        exchange: details.exchange.clone(),
        routing_key: details.routing_key.clone(),
    });
    Publication { routing_key: queue.into(), body: message.body.clone(), properties, first_route }
}

/// The first entry of `x-death` is the latest.
fn verdict(details: &RabbitMqDetails) -> Option<ServerVerdict> {
    let deaths = details.properties.headers().as_ref()?.inner().get("x-death")?.as_array()?;
    let death = deaths.as_slice().first()?.as_field_table()?.inner();
    let text = |name| death.get(name).and_then(AMQPValue::as_long_string).map(ToString::to_string);
    Some(ServerVerdict {
        queue: text("queue")?,
        reason: format!("RabbitMQ dead-lettered it: {}", text("reason")?),
    })
}
