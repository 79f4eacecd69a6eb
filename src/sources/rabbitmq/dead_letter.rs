//! Dead letters that stay on the broker: in a named queue, or wherever the queue's own exchange routes them.
//!
//! They are published, never rejected. A reject has no confirmation, and vanishes if the exchange is missing.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use lapin::options::ExchangeDeclareOptions;
use lapin::types::FieldTable;
use lapin::{Channel, ExchangeKind};

use super::arguments::QueueArguments;
use super::connection::{explain, look_up};
use super::publisher::{AmqpPublisher, Publication};
use crate::record::{Outgoing, SendResults};
use crate::source::{DeadLetterDestination, DestinationKind};
use crate::sources::broker::BrokerError;

#[derive(Debug, Clone)]
pub(super) enum DeadLetterPlace {
    Queue(String),
    /// With no routing key, each message keeps its own.
    Exchange {
        name: String,
        routing_key: Option<String>,
    },
}

impl DeadLetterPlace {
    /// The dead-letter exchange that a queue was declared with.
    pub fn of_queue(queue: &str, arguments: &QueueArguments) -> Option<Self> {
        let name = arguments.text("x-dead-letter-exchange").filter(|_| arguments.is_complete)?;
        let routing_key = arguments.text("x-dead-letter-routing-key");
        if name.is_empty() {
            // Otherwise the default exchange leads straight back to the queue.
            return routing_key.filter(|key| key != queue).map(Self::Queue);
        }
        Some(Self::Exchange { name, routing_key })
    }

    pub async fn check(&self, channel: &Channel) -> Result<(), BrokerError> {
        let found = match self {
            Self::Queue(name) => look_up(channel, name).await.map(drop),
            Self::Exchange { name, .. } => {
                let options = ExchangeDeclareOptions { passive: true, ..ExchangeDeclareOptions::default() };
                let found = channel.exchange_declare(
                    name.as_str().into(),
                    ExchangeKind::Direct,
                    options,
                    FieldTable::default(),
                );
                found.await.map_err(|error| explain(&error))
            }
        };
        found.map_err(|error| BrokerError::new(error.kind, format!("cannot use {}: {error}", self.label())))
    }

    fn label(&self) -> String {
        match self {
            Self::Queue(name) => format!("the dead-letter queue {name:?}"),
            Self::Exchange { name, .. } => format!("the dead-letter exchange {name:?}"),
        }
    }
}

pub(super) struct AmqpDeadLetters {
    pub place: DeadLetterPlace,
    pub publisher: Arc<AmqpPublisher>,
}

impl AmqpDeadLetters {
    async fn send_to(
        &self,
        exchange: &str,
        routing_key: &str,
        letters: &[Outgoing],
        deadline: Duration,
    ) -> SendResults {
        let publication = |letter| Publication::new(routing_key, letter).map(Publication::without_expiry);
        self.publisher
            .publish(exchange, letters.iter().map(publication).collect(), &self.label(), deadline)
            .await
    }
}

#[async_trait]
impl DeadLetterDestination for AmqpDeadLetters {
    fn kind(&self) -> DestinationKind {
        DestinationKind::Native
    }

    fn label(&self) -> String {
        self.place.label()
    }

    async fn send(&self, letters: &[Outgoing], deadline: Duration) -> SendResults {
        let exchange = match &self.place {
            DeadLetterPlace::Queue(name) => return self.send_to("", name, letters, deadline).await,
            DeadLetterPlace::Exchange { name, routing_key: Some(key) } => {
                return self.send_to(name, key, letters, deadline).await;
            }
            DeadLetterPlace::Exchange { name, routing_key: None } => name,
        };
        // Only some keys may be bound, and one that is not would fail all that are sent with it.
        let mut results = Vec::new();
        for letter in letters {
            let key = letter.properties.as_ref().and_then(|properties| properties["routing_key"].as_str());
            match self
                .send_to(exchange, key.unwrap_or_default(), std::slice::from_ref(letter), deadline)
                .await
            {
                Ok(sent) => results.extend(sent),
                Err(fault) if fault.is_retryable() => {
                    results.resize(letters.len(), Err(fault));
                    break;
                }
                Err(fault) => results.push(Err(fault)),
            }
        }
        Ok(results)
    }
}
