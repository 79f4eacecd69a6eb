//! A custom source's dead letters, and another source of its type as their destination.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use serde_json::Value;

use super::open::OpenConsumer;
use crate::dead_letter::{FailureNote, MessageLetterEncoder};
use crate::record::{Message, Outgoing, SendFault, SendFaultKind, SendResults};
use crate::source::{Consumer, DeadLetterDestination, DeadRecord, DestinationKind, SourceErrorKind};

pub(super) struct CustomLetters {
    origin: Arc<str>,
    encoder: MessageLetterEncoder,
}

impl CustomLetters {
    pub fn new(origin: Arc<str>, rng: &mut fastrand::Rng) -> Self {
        Self { encoder: MessageLetterEncoder::new(&*origin, rng), origin }
    }

    pub fn encode(&self, message: &Message, record: &DeadRecord, destination: DestinationKind) -> Outgoing {
        if destination != DestinationKind::Native {
            return self.encoder.encode(message, own_fields(message), record, destination);
        }
        let note = FailureNote::new(record.failure.reason(), record.attempts, &self.origin, &message.id);
        to_outgoing(message).attribute(FailureNote::ATTRIBUTE, note.to_json().as_str())
    }
}

pub(super) fn own_fields(message: &Message) -> Option<Value> {
    let fields = &message.custom_details()?.fields;
    (!fields.is_empty()).then(|| fields.clone().into())
}

pub(super) fn to_outgoing(message: &Message) -> Outgoing {
    Outgoing {
        key: message.ordering_key().map(str::to_owned),
        attributes: message.attributes.clone(),
        properties: own_fields(message).map(Box::new),
        ..Outgoing::new(message.body.clone())
    }
}

/// The message has no id, so the source that takes it may choose one. A dead letter's note has its old id.
fn to_message(outgoing: &Outgoing) -> Message {
    let fields = outgoing.properties.as_deref().and_then(Value::as_object).cloned().unwrap_or_default();
    let mut message = Message::from_body(outgoing.body.clone()).with_details(|it| it.fields = fields);
    message.key = outgoing.key.as_deref().map(Arc::from);
    message.attributes = outgoing.attributes.clone();
    message
}

impl<C: Consumer> OpenConsumer<C> {
    pub async fn send_each(
        &self,
        messages: impl Iterator<Item = &Outgoing>,
        deadline: Duration,
    ) -> Vec<Result<(), SendFault>> {
        let mut results = Vec::new();
        for message in messages {
            results.push(self.send_one(message, deadline).await);
        }
        results
    }

    async fn send_one(&self, outgoing: &Outgoing, deadline: Duration) -> Result<(), SendFault> {
        let consumer = Arc::clone(&self.consumer);
        let message = to_message(outgoing);
        let sent = self.runtime.call(deadline, async move { consumer.send(&message).await }).await;
        sent.map_err(|error| {
            let is_refusal = error.kind == SourceErrorKind::Fatal;
            let kind = if is_refusal { SendFaultKind::Refused } else { SendFaultKind::Unavailable };
            SendFault::new(kind, format!("cannot send to {}: {error}", self.origin))
        })
    }
}

#[async_trait]
impl<C: Consumer> DeadLetterDestination for OpenConsumer<C> {
    fn kind(&self) -> DestinationKind {
        DestinationKind::Native
    }

    fn label(&self) -> String {
        self.origin.to_string()
    }

    async fn send(&self, letters: &[Outgoing], deadline: Duration) -> SendResults {
        Ok(self.send_each(letters.iter(), deadline).await)
    }
}
