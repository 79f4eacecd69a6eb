//! RabbitMQ's part of the `pollwright` command.

mod browser;
mod target;

use std::sync::Arc;

use async_trait::async_trait;
use lapin::options::QueueDeclareOptions;
use lapin::types::FieldTable;

use super::arguments::QueueArguments;
use super::config::RabbitMqSettings;
use super::connection::{AmqpConnection, dial, explain, look_up, open_channel};
use super::open::{QueueTerms, settle_terms};
use super::publisher::AmqpPublisher;
use crate::record::{Error, Message, Outgoing, SourceDetails};
use crate::source::admin::{CheckFindings, QueueBrowser};
use crate::source::{DeadLetterDestination, MappingSettings};
use crate::sources::broker::admin::{BrokerAdmin, LambdaEngine, QueueFigures};
use crate::sources::broker::{BrokerError, BrokerErrorKind, BrokerSettings, Connector};
use browser::AmqpBrowser;
use target::AmqpTarget;

#[async_trait(?Send)]
impl BrokerAdmin for RabbitMqSettings {
    const PRODUCT: &'static str = "RabbitMQ";
    const IN_LAMBDA: LambdaEngine =
        LambdaEngine { concurrency: 1, has_virtual_hosts: true, deliveries: None };
    const TELLING_FIELD: &'static str = "basicProperties";

    fn broker(&self) -> &BrokerSettings {
        &self.broker
    }

    fn check_name(queue: &str) -> Result<(), &'static str> {
        if queue.len() > usize::from(u8::MAX) { Err("is over 255 bytes") } else { Ok(()) }
    }

    fn place_sample(&self, message: &mut Message) {
        let (SourceDetails::RabbitMq(details), Ok(urls)) = (&mut message.source, self.broker.urls()) else {
            return;
        };
        details.queue = self.broker.queue.as_str().into();
        details.virtual_host = urls[0].virtual_host_or_default().into();
        details.source_arn = self.broker.source_arn().into();
    }

    async fn inspect(connector: &Connector, queue: &str) -> Result<Option<QueueFigures>, Error> {
        let found =
            ask(connector, async |connection| look_up(&open_channel(connection).await?, queue).await).await?;
        Ok(Some(QueueFigures {
            ready: found.message_count().into(),
            consumers: found.consumer_count().into(),
        }))
    }

    async fn check(&self, connector: &Connector, mapping: &MappingSettings) -> Result<CheckFindings, Error> {
        let QueueTerms { limit, dead_letters, .. } = settle_terms(self, mapping, connector).await?;
        let queue = &self.broker.queue;
        let may_drop = ask(connector, async |connection| {
            let arguments = QueueArguments::find(connection, queue).await?;
            let has_no_exchange = arguments.is_complete && arguments.text("x-dead-letter-exchange").is_none();
            Ok(has_no_exchange && !arguments.is_classic(connection, queue).await?)
        });
        let may_drop = may_drop.await?;
        let warning = limit.most_returns().filter(|_| may_drop).map(|limit| {
            format!(
                "the queue has a delivery limit of {limit} and no dead-letter exchange, so RabbitMQ drops a message \
                 that comes back more often, as after crashes; give it an exchange, unless a policy does"
            )
        });
        let has_own_destination = dead_letters.is_some();
        Ok(CheckFindings {
            notes: warning.into_iter().collect(),
            has_own_destination,
            ..CheckFindings::default()
        })
    }

    async fn declare(connector: &Connector, queue: &str) -> Result<&'static str, Error> {
        ask(connector, async |connection| {
            match look_up(&open_channel(connection).await?, queue).await {
                Ok(_) => return Ok("exists"),
                Err(error) if error.kind == BrokerErrorKind::Unavailable => return Err(error),
                Err(_) => {}
            }
            let options = QueueDeclareOptions { durable: true, ..QueueDeclareOptions::default() };
            let channel = open_channel(connection).await?;
            let declared = channel.queue_declare(queue.into(), options, FieldTable::default()).await;
            declared.map(|_| "created").map_err(|error| explain(&error))
        })
        .await
    }

    fn publisher(connector: Arc<Connector>, queue: &str) -> Box<dyn DeadLetterDestination> {
        Box::new(AmqpTarget { publisher: AmqpPublisher::new(connector), queue: queue.into() })
    }

    fn adapt(message: Outgoing) -> Result<Outgoing, String> {
        target::adapt(message)
    }

    async fn browser(&self, connector: Arc<Connector>, queue: &str) -> Result<Box<dyn QueueBrowser>, Error> {
        Ok(Box::new(AmqpBrowser::open(&self.broker, connector, queue).await?))
    }
}

/// Asks on a connection of its own, within the deadline that a host has to answer.
async fn ask<T>(
    connector: &Connector,
    question: impl AsyncFn(&AmqpConnection) -> Result<T, BrokerError>,
) -> Result<T, Error> {
    let on_host = |endpoint| async {
        let connection = dial(endpoint).await?;
        let answer = question(&connection).await;
        connection.close().await;
        answer
    };
    connector.connect_at_start(on_host).await
}
