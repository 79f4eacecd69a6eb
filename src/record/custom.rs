//! A message as a source of the program's own builds and reads it.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;
use serde_json::{Map, Value};

use super::{Attribute, Message, SourceDetails};

/// What a held message costs beyond its own bytes: its receipt, and the bookkeeping.
const OVERHEAD: usize = 1024;

/// What a source of the program's own says about a message.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct CustomDetails {
    /// The source, as `KEY://ADDRESS`.
    pub origin: Arc<str>,
    /// How often the source has delivered the message, this time included.
    pub delivery_count: Option<u32>,
    /// When the message was sent.
    pub sent_at: Option<SystemTime>,
    /// The source's own fields, from [`Message::with_field`].
    pub fields: Map<String, Value>,
    pub(crate) has_unique_id: bool,
    pub(crate) has_made_up_id: bool,
}

impl Message {
    /// A message with nothing but a body, which may be any bytes.
    pub fn from_body(body: impl Into<Bytes>) -> Self {
        Self::new(Arc::default(), body.into(), None, SourceDetails::Custom(CustomDetails::default()))
    }

    /// Sets the id, which need not be unique. A message with none gets a random one for each delivery.
    #[must_use]
    pub fn with_id(self, id: impl Into<Arc<str>>) -> Self {
        Self { id: id.into(), ..self }
    }

    /// Messages with the same key are handled one after another, in the order that they were received.
    #[must_use]
    pub fn with_ordering_key(self, key: impl Into<Arc<str>>) -> Self {
        Self { key: Some(key.into()), ..self }
    }

    /// Adds one of the sender's attributes.
    #[must_use]
    pub fn with_attribute(mut self, name: impl Into<String>, value: impl Into<Attribute>) -> Self {
        self.attributes.insert(name.into(), value.into());
        self
    }

    /// Says how often the source has delivered the message, this time included. Each counts as an attempt, so leave
    /// out those that ended in a [`Release`](crate::source::Settlement::Release), or restarts will dead-letter it.
    #[must_use]
    pub fn with_delivery_count(self, count: u32) -> Self {
        self.with_details(|details| details.delivery_count = Some(count))
    }

    /// Says when the message was sent, for the metric of its age.
    #[must_use]
    pub fn with_sent_at(self, time: SystemTime) -> Self {
        self.with_details(|details| details.sent_at = Some(time))
    }

    /// Adds a field of the source's own, such as an offset. Handlers find it in [`CustomDetails`]. Filters and
    /// Lambda functions see it if the source's [`EventLayout`](crate::source::EventLayout) lists it.
    #[must_use]
    pub fn with_field(self, name: impl Into<String>, value: impl Into<Value>) -> Self {
        self.with_details(|details| _ = details.fields.insert(name.into(), value.into()))
    }

    /// The id, which is empty if there is none.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// The body.
    pub fn body(&self) -> &Bytes {
        &self.body
    }

    /// The key within which order holds.
    pub fn ordering_key(&self) -> Option<&str> {
        self.key.as_deref()
    }

    /// The sender's attributes, by name.
    pub fn attributes(&self) -> &BTreeMap<String, Attribute> {
        &self.attributes
    }

    /// A field that [`with_field`](Self::with_field) set.
    pub fn field(&self, name: &str) -> Option<&Value> {
        self.custom_details()?.fields.get(name)
    }

    pub(crate) fn custom_details(&self) -> Option<&CustomDetails> {
        let SourceDetails::Custom(details) = &self.source else { return None };
        Some(details)
    }

    pub(crate) fn with_details(mut self, change: impl FnOnce(&mut CustomDetails)) -> Self {
        if let SourceDetails::Custom(details) = &mut self.source {
            change(details);
        }
        self
    }

    /// The memory that holding it counts for. Nothing limits the size of a custom source's ids, keys and fields.
    pub(crate) fn footprint(&self) -> usize {
        let fields = self.custom_details().into_iter().flat_map(|details| &details.fields);
        let fields: usize = fields.map(|(name, value)| name.len() + value.to_string().len()).sum();
        OVERHEAD + self.size() + self.id.len() + self.ordering_key().map_or(0, str::len) + fields
    }
}

// Bodies and attributes stay out of logs.
impl fmt::Debug for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Message").field("id", &self.id).field("key", &self.key).finish_non_exhaustive()
    }
}
