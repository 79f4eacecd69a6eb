//! A message to send.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;

use super::{Attribute, message_size};

/// A message for a [`Sender`](crate::Sender).
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct Outgoing {
    pub(crate) body: Bytes,
    pub(crate) key: Option<String>,
    pub(crate) deduplication_id: Option<String>,
    pub(crate) delay: Duration,
    pub(crate) attributes: BTreeMap<String, Attribute>,
    pub(crate) trace_header: Option<String>,
    /// A broker's own properties and headers, as its source writes them. Other targets leave them out.
    pub(crate) properties: Option<Box<serde_json::Value>>,
}

impl Outgoing {
    /// A body as it is. A queue takes only text.
    pub fn new(body: impl Into<Bytes>) -> Self {
        Self { body: body.into(), ..Self::default() }
    }

    /// A value as JSON.
    pub fn json(body: &impl serde::Serialize) -> serde_json::Result<Self> {
        serde_json::to_vec(body).map(Self::new)
    }

    /// A queue's group, which a FIFO queue needs, or a stream's partition key, which is random by default.
    pub fn key(self, key: impl Into<String>) -> Self {
        Self { key: Some(key.into()), ..self }
    }

    /// A FIFO queue drops a message whose id it has seen in the last five minutes. By default each
    /// message gets a new one, so equal bodies all arrive.
    pub fn deduplication_id(self, id: impl Into<String>) -> Self {
        Self { deduplication_id: Some(id.into()), ..self }
    }

    /// Keeps the message hidden at first, for up to 15 minutes. Only for a standard queue.
    pub fn delay(self, delay: Duration) -> Self {
        Self { delay, ..self }
    }

    /// Adds an attribute. Only for a queue, which takes ten.
    pub fn attribute(mut self, name: impl Into<String>, value: impl Into<Attribute>) -> Self {
        self.attributes.insert(name.into(), value.into());
        self
    }

    /// Sets the X-Ray header. Only for a queue.
    pub fn trace_header(self, header: impl Into<String>) -> Self {
        Self { trace_header: Some(header.into()), ..self }
    }

    pub(crate) fn size(&self) -> usize {
        message_size(&self.body, &self.attributes)
    }
}
