//! A queue that the commands send to.

use std::time::Duration;

use async_trait::async_trait;

use crate::dead_letter::FailureNote;
use crate::record::{Outgoing, SendResults};
use crate::source::{DeadLetterDestination, DestinationKind};
use crate::sources::rabbitmq::properties::from_json;
use crate::sources::rabbitmq::publisher::{AmqpPublisher, Publication};

pub(super) struct AmqpTarget {
    pub publisher: AmqpPublisher,
    pub queue: String,
}

#[async_trait]
impl DeadLetterDestination for AmqpTarget {
    fn kind(&self) -> DestinationKind {
        DestinationKind::Native
    }

    fn label(&self) -> String {
        format!("the queue {:?}", self.queue)
    }

    async fn send(&self, messages: &[Outgoing], deadline: Duration) -> SendResults {
        let publication = |message: &Outgoing| {
            let publication = Publication::new(&self.queue, message)?;
            let is_dead_letter = message.attributes.contains_key(FailureNote::ATTRIBUTE);
            Ok(if is_dead_letter { publication.without_expiry() } else { publication })
        };
        self.publisher.publish("", messages.iter().map(publication).collect(), &self.label(), deadline).await
    }
}

/// Another kind of broker's properties are left out. RabbitMQ's own, if an edit has spoilt them, are an error.
pub(super) fn adapt(mut message: Outgoing) -> Result<Outgoing, String> {
    message.properties.take_if(|json| json.get("routing_key").is_none() && from_json(json).is_none());
    Publication::new("", &message).map_err(|fault| fault.to_string())?;
    Ok(message)
}
