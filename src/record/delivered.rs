//! The argument of a handler.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use tokio::time::Instant;

use super::{Attribute, Message, QueueDetails, Signals, SourceDetails, Window};

/// Tells the deliveries of one handler call apart, whatever their ids.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct DeliveryId(pub usize);

/// One message, with its body decoded as `T`.
///
/// `T` is any type that serde can read from JSON, or [`Text`](crate::Text) or [`Binary`](crate::Binary).
#[derive(Clone)]
pub struct Record<T> {
    /// The decoded body.
    pub body: T,
    message: Arc<Message>,
    attempt: u32,
    /// The retries in place that a Lambda function sees as receives.
    #[cfg_attr(not(any(feature = "lambda", feature = "cli")), expect(dead_code))]
    pub(crate) reruns: u32,
    signals: Signals,
    /// Set in a batch that the engine delivered.
    pub(crate) delivery: Option<DeliveryId>,
}

impl<T> Record<T> {
    pub(crate) fn delivered(
        body: T,
        message: Arc<Message>,
        attempt: u32,
        reruns: u32,
        signals: Signals,
    ) -> Self {
        Self { body, message, attempt, reruns, signals, delivery: None }
    }

    /// The same on every attempt: a queue's message id, or for a stream `SHARD:SEQUENCE`, followed by
    /// `:SUB_SEQUENCE` inside a KPL aggregate.
    pub fn id(&self) -> &str {
        &self.message.id
    }

    /// Which attempt this is, from 1: the receive count plus the retries made in place.
    pub fn attempt(&self) -> u32 {
        self.attempt
    }

    /// The sender's attribute of this name.
    pub fn attribute(&self, name: &str) -> Option<&Attribute> {
        self.message.attributes.get(name)
    }

    /// All the sender's attributes, by name.
    pub fn attributes(&self) -> &BTreeMap<String, Attribute> {
        &self.message.attributes
    }

    /// The key within which order holds: a FIFO queue's group, or a stream's partition key. `None` on a
    /// standard queue, and for a stream record that has no key.
    pub fn ordering_key(&self) -> Option<&str> {
        self.message.key.as_deref()
    }

    /// Where the record came from.
    pub fn source(&self) -> &SourceDetails {
        &self.message.source
    }

    /// The tumbling window that it falls in, if the mapping has them. The whole shard is then one key.
    pub fn window(&self) -> Option<&Window> {
        self.message.window.as_ref()
    }

    pub(crate) fn message(&self) -> &Message {
        &self.message
    }

    /// When this call times out.
    pub fn deadline(&self) -> Instant {
        self.signals.deadline()
    }

    /// Whether the worker is shutting down. This call may finish, but should not start long work.
    pub fn is_draining(&self) -> bool {
        self.signals.is_draining()
    }

    /// Whether this call must stop now. See [`Signals::must_stop`].
    pub fn must_stop(&self) -> bool {
        self.signals.must_stop()
    }

    /// The same signals as a value of their own, to await or to pass to another task or thread.
    pub fn signals(&self) -> Signals {
        self.signals.clone()
    }
}

/// Building a record by hand, to call a handler in a unit test.
impl<T> Record<T> {
    /// A first attempt, with an id of its own and no attributes.
    ///
    /// ```
    /// let record = pollwright::Record::new(7).with_attempt(3).with_attribute("tenant", "acme");
    /// assert_eq!(record.attribute("tenant").and_then(|tenant| tenant.as_str()), Some("acme"));
    /// ```
    pub fn new(body: T) -> Self {
        static BUILT: AtomicU64 = AtomicU64::new(1);
        let id = format!("record-{}", BUILT.fetch_add(1, Ordering::Relaxed));
        let source = SourceDetails::Queue(QueueDetails { receive_count: 1, ..QueueDetails::default() });
        let message = Message::new(id.into(), bytes::Bytes::new(), None, source);
        Self::delivered(body, Arc::new(message), 1, 0, Signals::detached())
    }

    /// Sets the id.
    #[must_use]
    pub fn with_id(mut self, id: &str) -> Self {
        Arc::make_mut(&mut self.message).id = id.into();
        self.delivery = None;
        self
    }

    /// Sets the attempt.
    #[must_use]
    pub fn with_attempt(self, attempt: u32) -> Self {
        Self { attempt, ..self }
    }

    /// Adds an attribute.
    #[must_use]
    pub fn with_attribute(mut self, name: &str, value: impl Into<Attribute>) -> Self {
        Arc::make_mut(&mut self.message).attributes.insert(name.into(), value.into());
        self
    }

    /// Sets the ordering key.
    #[must_use]
    pub fn with_ordering_key(mut self, key: &str) -> Self {
        Arc::make_mut(&mut self.message).key = Some(key.into());
        self
    }

    /// Makes the record say that the worker is draining, and that the call must stop, or not.
    #[must_use]
    pub fn with_signals(self, is_draining: bool, must_stop: bool) -> Self {
        Self { signals: self.signals.raised(is_draining, must_stop), ..self }
    }
}

impl<T: fmt::Debug> fmt::Debug for Record<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Record")
            .field("id", &self.id())
            .field("attempt", &self.attempt)
            .field("body", &self.body)
            .finish_non_exhaustive()
    }
}
