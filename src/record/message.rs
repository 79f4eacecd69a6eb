//! A message as its source delivered it.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;
use std::num::NonZeroU128;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime};

use bytes::Bytes;

use super::{CustomDetails, Payload, SnsDetails, Window};

/// A message as its source has it, undecoded. A handler gets it as a [`Record`](crate::Record).
#[derive(Clone)]
pub struct Message {
    pub(crate) id: Arc<str>,
    /// Tells this delivery from any other in the process, whatever their ids. A retry in place keeps it.
    pub(crate) serial: u64,
    pub(crate) body: Bytes,
    /// The SNS envelope that the body came in, for filters that name its fields.
    pub(crate) envelope: Option<Bytes>,
    pub(crate) sns: Option<Arc<SnsDetails>>,
    pub(crate) attributes: BTreeMap<String, Attribute>,
    /// Messages with the same key are handled one after another.
    pub(crate) key: Option<Arc<str>>,
    pub(crate) source: SourceDetails,
    pub(crate) payload: Payload,
    pub(crate) window: Option<Window>,
}

impl Message {
    /// A message with only what every source has.
    pub(crate) fn new(id: Arc<str>, body: Bytes, key: Option<Arc<str>>, source: SourceDetails) -> Self {
        Self {
            id,
            serial: Self::next_serial(),
            body,
            envelope: None,
            sns: None,
            attributes: BTreeMap::new(),
            key,
            source,
            payload: Payload::Ready,
            window: None,
        }
    }

    pub(crate) fn next_serial() -> u64 {
        static DELIVERIES: AtomicU64 = AtomicU64::new(0);
        DELIVERIES.fetch_add(1, Ordering::Relaxed)
    }

    /// When any worker first received it, if its source keeps track of that.
    pub(crate) fn first_received_at(&self) -> Option<SystemTime> {
        match &self.source {
            SourceDetails::Queue(queue) => queue.first_received_at,
            _ => None,
        }
    }

    pub(crate) fn sent_at(&self) -> Option<SystemTime> {
        match &self.source {
            SourceDetails::Queue(queue) => queue.sent_at,
            SourceDetails::Stream(stream) => Some(stream.arrived_at),
            SourceDetails::Table(table) => Some(table.changed_at),
            #[cfg(feature = "rabbitmq")]
            SourceDetails::RabbitMq(message) => message.timestamp(),
            #[cfg(feature = "activemq")]
            SourceDetails::ActiveMq(message) => message.sent_at,
            SourceDetails::Custom(custom) => custom.sent_at,
        }
    }

    /// No other message has its id, and it keeps that id when it is delivered again.
    pub(crate) fn has_unique_id(&self) -> bool {
        match &self.source {
            SourceDetails::Custom(custom) => custom.has_unique_id,
            other => {
                matches!(other, SourceDetails::Queue(_) | SourceDetails::Stream(_) | SourceDetails::Table(_))
            }
        }
    }

    /// Its sender gave it no id, and the one that it has may not outlast this delivery.
    pub(crate) fn has_made_up_id(&self) -> bool {
        match &self.source {
            #[cfg(feature = "rabbitmq")]
            SourceDetails::RabbitMq(message) => message.message_id().is_none_or(str::is_empty),
            SourceDetails::Custom(custom) => custom.has_made_up_id,
            _ => false,
        }
    }

    /// Its source has not counted its deliveries, so giving it back would forget its attempts.
    pub(crate) fn lacks_delivery_count(&self) -> bool {
        self.custom_details().is_some_and(|custom| custom.delivery_count.is_none())
    }

    /// How long it lay in its queue before any worker received it, by the queue's clock.
    pub(crate) fn time_in_queue(&self) -> Option<Duration> {
        self.first_received_at()?.duration_since(self.sent_at()?).ok()
    }

    /// Its group, if it came from SQS.
    pub(crate) fn group_id(&self) -> Option<&Arc<str>> {
        match &self.source {
            SourceDetails::Queue(queue) => queue.group_id.as_ref(),
            _ => None,
        }
    }

    /// It stands for the end of a tumbling window, and is no record.
    pub(crate) fn is_window_end(&self) -> bool {
        matches!(self.payload, Payload::WindowEnd)
    }

    pub(crate) fn size(&self) -> usize {
        message_size(&self.body, &self.attributes)
    }
}

/// The size as SQS counts it: the body, and each attribute's name, type and value.
pub(crate) fn message_size(body: &[u8], attributes: &BTreeMap<String, Attribute>) -> usize {
    body.len() + attributes.iter().map(|(name, value)| name.len() + value.size()).sum::<usize>()
}

/// A body as text, with U+FFFD for what is not UTF-8. The standard library's conversion goes a byte at a time.
pub(crate) fn lossy_text(body: &[u8]) -> Cow<'_, str> {
    encoding_rs::UTF_8.decode_without_bom_handling(body).0
}

/// A message attribute, set by the sender.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Attribute {
    /// `String`, `Number` or `Binary`, with the sender's suffix if any, as in `Number.float`.
    pub data_type: String,
    /// The value. Numbers arrive as text.
    pub value: AttributeValue,
}

/// The value of an [`Attribute`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum AttributeValue {
    /// A `String` or a `Number`.
    Text(String),
    /// A `Binary`.
    Binary(Vec<u8>),
}

impl Attribute {
    /// The value of a `String` or `Number` attribute.
    pub fn as_str(&self) -> Option<&str> {
        match &self.value {
            AttributeValue::Text(text) => Some(text),
            AttributeValue::Binary(_) => None,
        }
    }

    /// The value's bytes, whatever its type.
    pub fn as_bytes(&self) -> &[u8] {
        match &self.value {
            AttributeValue::Text(text) => text.as_bytes(),
            AttributeValue::Binary(bytes) => bytes,
        }
    }

    pub(crate) fn size(&self) -> usize {
        self.data_type.len() + self.as_bytes().len()
    }
}

impl From<&str> for Attribute {
    fn from(text: &str) -> Self {
        text.to_owned().into()
    }
}

impl From<String> for Attribute {
    fn from(text: String) -> Self {
        Self { data_type: "String".into(), value: AttributeValue::Text(text) }
    }
}

impl From<&String> for Attribute {
    fn from(text: &String) -> Self {
        text.as_str().into()
    }
}

macro_rules! attribute_from_numbers {
    ($($number:ty),*) => {$(
        impl From<$number> for Attribute {
            fn from(number: $number) -> Self {
                Self { data_type: "Number".into(), value: AttributeValue::Text(number.to_string()) }
            }
        }
    )*};
}

attribute_from_numbers!(i8, i16, i32, i64, isize, u8, u16, u32, u64, usize, f32, f64);

impl From<&[u8]> for Attribute {
    fn from(bytes: &[u8]) -> Self {
        bytes.to_vec().into()
    }
}

impl From<Vec<u8>> for Attribute {
    fn from(bytes: Vec<u8>) -> Self {
        Self { data_type: "Binary".into(), value: AttributeValue::Binary(bytes) }
    }
}

/// Where a record came from, and what that source says about it.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum SourceDetails {
    /// An SQS queue.
    Queue(QueueDetails),
    /// A Kinesis stream.
    Stream(StreamDetails),
    /// A DynamoDB table's stream.
    Table(super::TableDetails),
    /// A RabbitMQ queue.
    #[cfg(feature = "rabbitmq")]
    RabbitMq(Box<super::RabbitMqDetails>),
    /// An ActiveMQ queue.
    #[cfg(feature = "activemq")]
    ActiveMq(Box<super::ActiveMqDetails>),
    /// A source of the program's own.
    Custom(CustomDetails),
}

/// What SQS says about a message.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct QueueDetails {
    /// The queue's ARN.
    pub queue_arn: Arc<str>,
    /// When the message was sent, by AWS's clock.
    pub sent_at: Option<SystemTime>,
    /// When it was first received.
    pub first_received_at: Option<SystemTime>,
    /// The sender's IAM user or role id.
    pub sender_id: Option<String>,
    /// How often SQS has delivered the message, this time included.
    pub receive_count: u32,
    /// The FIFO group, or on a standard queue the tenant of a fair queue.
    pub group_id: Option<Arc<str>>,
    /// On a FIFO queue, the id by which SQS drops repeated sends.
    pub deduplication_id: Option<String>,
    /// On a FIFO queue, the message's position.
    pub sequence_number: Option<String>,
    /// The queue that it came from, if SQS dead-lettered it.
    pub dead_letter_source_arn: Option<String>,
    /// The sender's X-Ray header.
    pub trace_header: Option<String>,
    pub(crate) receipt: Option<Receipt>,
}

/// What only a Lambda function's event shows of an SQS message.
#[derive(Clone)]
pub(crate) struct Receipt {
    pub handle: Arc<str>,
    pub md5_of_body: Option<NonZeroU128>,
    pub md5_of_attributes: Option<NonZeroU128>,
}

// A handler may log its record's details, and a receipt handle is enough to delete the message.
impl fmt::Debug for Receipt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}

/// What Kinesis says about a record.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct StreamDetails {
    /// The stream's ARN.
    pub stream_arn: Arc<str>,
    /// The shard, such as `shardId-000000000000`.
    pub shard_id: Arc<str>,
    /// The record's position in its shard: a decimal number, too long for any integer type.
    pub sequence_number: Arc<str>,
    /// Its place, from 0, if it came inside a KPL aggregate.
    pub sub_sequence: Option<u32>,
    /// Its partition key, if it has one.
    pub partition_key: Option<Arc<str>>,
    /// When Kinesis took it in, by AWS's clock.
    pub arrived_at: SystemTime,
    pub(crate) is_encrypted: bool,
    /// For a Lambda function on enhanced fan-out, whose event names the consumer as its source.
    pub(crate) consumer_arn: Option<Arc<str>>,
}
