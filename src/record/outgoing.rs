//! A message to send.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;

use super::{Attribute, Record, SendOrigin, message_size};

/// A message for a [`Sender`](crate::Sender).
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct Outgoing {
    pub(crate) body: Bytes,
    pub(crate) key: Option<String>,
    pub(crate) deduplication_id: Option<String>,
    pub(crate) deduplication_name: Option<String>,
    pub(crate) origin: Option<SendOrigin>,
    pub(crate) subject: Option<String>,
    pub(crate) delay: Duration,
    pub(crate) attributes: BTreeMap<String, Attribute>,
    pub(crate) trace_header: Option<String>,
    /// A broker's own properties and headers, as its source writes them. Other targets leave them out.
    pub(crate) properties: Option<Box<serde_json::Value>>,
}

impl Outgoing {
    /// A body as it is. A queue or topic takes only text.
    pub fn new(body: impl Into<Bytes>) -> Self {
        Self { body: body.into(), ..Self::default() }
    }

    /// A value as JSON.
    pub fn json(body: &impl serde::Serialize) -> serde_json::Result<Self> {
        serde_json::to_vec(body).map(Self::new)
    }

    /// The message group, which a FIFO queue or topic needs, or a stream's partition key, which is random by default.
    pub fn key(self, key: impl Into<String>) -> Self {
        Self { key: Some(key.into()), ..self }
    }

    /// Sets the subject. Only for a topic.
    pub fn subject(self, subject: impl Into<String>) -> Self {
        Self { subject: Some(subject.into()), ..self }
    }

    /// Names the record that this message is sent for, so that it continues that record's trace, and a FIFO
    /// queue or topic drops its repeat on a retry.
    ///
    /// A handler of one record needs this only in a task that it has spawned. A batch handler always does.
    pub fn caused_by<T>(self, record: &Record<T>) -> Self {
        Self { origin: Some(record.send_origin()), ..self }
    }

    /// Recognises this message on a retry by its key and this name, and not by its content. Use it if the
    /// content differs between attempts, as a timestamp does. Only for a FIFO queue or topic.
    ///
    /// The name need only tell apart the messages that are sent for one record.
    pub fn deduplicate_as(self, name: impl Into<String>) -> Self {
        Self { deduplication_name: Some(name.into()), ..self }
    }

    /// A FIFO queue or topic drops a message whose id it has seen in the last five minutes.
    ///
    /// The default id is made from the handler's record and this message's content, so that a retry repeats it.
    /// In a hook, or outside a handler, it is random. Either way, equal messages that are sent on purpose all arrive.
    pub fn deduplication_id(self, id: impl Into<String>) -> Self {
        Self { deduplication_id: Some(id.into()), ..self }
    }

    /// Keeps the message hidden at first, for up to 15 minutes. Only for a standard queue.
    pub fn delay(self, delay: Duration) -> Self {
        Self { delay, ..self }
    }

    /// Adds an attribute. Only for a queue or topic, which takes ten.
    pub fn attribute(mut self, name: impl Into<String>, value: impl Into<Attribute>) -> Self {
        self.attributes.insert(name.into(), value.into());
        self
    }

    /// Sets the X-Ray header, in place of the record's. Only for a queue or topic.
    pub fn trace_header(self, header: impl Into<String>) -> Self {
        Self { trace_header: Some(header.into()), ..self }
    }

    pub(crate) fn size(&self) -> usize {
        message_size(&self.body, &self.attributes)
    }
}
