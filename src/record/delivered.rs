//! The argument of a handler.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::SystemTime;

use bytes::Bytes;
use http::Extensions;
use tokio::time::Instant;

use super::{Attribute, Message, QueueDetails, Signals, SnsDetails, SourceDetails, Window};

/// Tells the deliveries of one handler call apart, whatever their ids.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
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
    pub(crate) reruns: u32,
    signals: Signals,
    /// Set in a batch that the engine delivered.
    pub(crate) delivery: Option<DeliveryId>,
    pub(crate) is_last_attempt: bool,
    /// The values that middleware has passed on.
    pub(crate) extensions: Extensions,
}

impl<T> Record<T> {
    pub(crate) fn delivered(
        body: T,
        message: Arc<Message>,
        attempt: u32,
        reruns: u32,
        signals: Signals,
    ) -> Self {
        let extensions = Extensions::new();
        Self { body, message, attempt, reruns, signals, delivery: None, is_last_attempt: false, extensions }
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

    /// Whether a [retry](crate::Failure::retry) from this call would dead-letter the record.
    ///
    /// It is decided as the call starts. If an outage begins or ends during the call, or the failure proves to
    /// be the first of one, the circuit breaker has the last word. Work that must follow a dead letter belongs
    /// in [`on_dead_letter`](crate::Worker::on_dead_letter).
    pub fn is_last_attempt(&self) -> bool {
        self.is_last_attempt
    }

    /// The name of the mapping that delivered it.
    pub fn mapping(&self) -> &str {
        self.signals.mapping()
    }

    /// The bytes that the body was decoded from: outside any SNS envelope, and fetched if they were in S3.
    pub fn raw_body(&self) -> &Bytes {
        &self.message.body
    }

    /// When it was sent to its source, if the source tells.
    pub fn sent_at(&self) -> Option<SystemTime> {
        self.message.sent_at()
    }

    /// Its topic, subject and id in SNS, if it came in an envelope that was opened.
    pub fn sns(&self) -> Option<&SnsDetails> {
        self.message.sns.as_deref()
    }

    /// The value of this type that middleware has [passed on](crate::Call::insert).
    pub fn extension<V: Send + Sync + 'static>(&self) -> Option<&V> {
        self.extensions.get()
    }

    /// The same record with another body. It keeps its signals and details, and its place in a batch.
    pub fn map<U>(self, convert: impl FnOnce(T) -> U) -> Record<U> {
        let Self { body, message, attempt, reruns, signals, delivery, is_last_attempt, extensions } = self;
        let body = convert(body);
        Record { body, message, attempt, reruns, signals, delivery, is_last_attempt, extensions }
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

    /// The tumbling window that it falls in, if the mapping has them. All of a window is then one key.
    pub fn window(&self) -> Option<&Window> {
        self.message.window.as_ref()
    }

    pub(crate) fn send_origin(&self) -> super::SendOrigin {
        super::SendOrigin { message: Arc::clone(&self.message), signals: self.signals.clone() }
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
        let message = Message::new(id.into(), Bytes::new(), None, source);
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

    /// Says whether this is the last attempt.
    #[must_use]
    pub fn with_last_attempt(self, is_last_attempt: bool) -> Self {
        Self { is_last_attempt, ..self }
    }

    /// Sets the mapping's name.
    #[must_use]
    pub fn with_mapping(self, name: &str) -> Self {
        Self { signals: self.signals.of_mapping(name), ..self }
    }

    /// Sets the raw bytes, which are empty at first. The body stays as it is.
    #[must_use]
    pub fn with_raw_body(mut self, bytes: impl Into<Bytes>) -> Self {
        Arc::make_mut(&mut self.message).body = bytes.into();
        self
    }

    /// Sets when it was sent. This has no effect on a record that came from any source but SQS.
    #[must_use]
    pub fn with_sent_at(mut self, time: SystemTime) -> Self {
        if let SourceDetails::Queue(queue) = &mut Arc::make_mut(&mut self.message).source {
            queue.sent_at = Some(time);
        }
        self
    }

    /// Sets what SNS says about it.
    #[must_use]
    pub fn with_sns(mut self, details: SnsDetails) -> Self {
        Arc::make_mut(&mut self.message).sns = Some(Arc::new(details));
        self
    }

    /// Adds a value, as middleware would.
    #[must_use]
    pub fn with_extension<V: Clone + Send + Sync + 'static>(mut self, value: V) -> Self {
        self.extensions.insert(value);
        self
    }

    /// Adds an attribute.
    #[must_use]
    pub fn with_attribute(mut self, name: &str, value: impl Into<Attribute>) -> Self {
        Arc::make_mut(&mut self.message).attributes.insert(name.into(), value.into());
        self
    }

    /// Puts the record in a window. See [`Window::for_shard`].
    #[must_use]
    pub fn with_window(mut self, window: &Window) -> Self {
        Arc::make_mut(&mut self.message).window = Some(window.clone());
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
