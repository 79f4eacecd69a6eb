//! A delivery, as a message.

use std::sync::Arc;

use lapin::message::Delivery;
use lapin::types::AMQPValue;

use super::mend::{HEADERS_UNREADABLE, RAW_PROPERTIES};
use super::properties::to_attribute;
use super::publisher::restore_set_aside;
use super::requeue::RequeueNote;
use super::route::FirstRoute;
use crate::record::{Failure, Message, RabbitMqDetails, SourceDetails};
use crate::sources::broker::{BrokerSettings, BrokerUrl};

const DELIVERY_COUNT: &str = "x-delivery-count";

/// What the messages of one queue share.
pub(super) struct DeliveryReader {
    pub queue: Arc<str>,
    virtual_host: Arc<str>,
    source_arn: Arc<str>,
    /// The whole queue is one key.
    is_ordered: bool,
    /// A classic queue keeps no count, so any that a message has is its publisher's.
    pub is_classic: bool,
}

pub(super) struct ReceivedMessage {
    pub message: Message,
    /// How often a quorum queue has taken it back.
    pub returns: u32,
    pub note: Option<RequeueNote>,
}

impl DeliveryReader {
    pub fn new(broker: &BrokerSettings, url: &BrokerUrl, queue: &str, is_ordered: bool) -> Self {
        Self {
            queue: queue.into(),
            virtual_host: url.virtual_host_or_default().into(),
            source_arn: broker.source_arn().into(),
            is_ordered,
            is_classic: false,
        }
    }

    /// The message is as its publisher sent it, without the headers that count its deliveries.
    pub fn read(&self, delivery: Delivery) -> ReceivedMessage {
        let Delivery { exchange, routing_key, redelivered, mut properties, data, .. } = delivery;
        let mut returns = 0;
        let mut note = None;
        let is_counted =
            |name| properties.headers().as_ref().is_some_and(|headers| headers.contains_key(name));
        if is_counted(DELIVERY_COUNT) || is_counted(RequeueNote::HEADER) {
            let mut headers = properties.headers().clone().unwrap_or_default().inner().clone();
            // On a first delivery, the count is one that a publisher has copied from another message.
            let count = headers.remove(DELIVERY_COUNT).filter(|_| redelivered && !self.is_classic);
            returns = count
                .as_ref()
                .and_then(AMQPValue::as_long_long_int)
                .map_or(0, |count| count.clamp(0, 1 << 20) as u32);
            note = headers
                .remove(RequeueNote::HEADER)
                .and_then(|header| RequeueNote::read(&header, &self.queue));
            properties = properties.with_headers(headers.into());
        }
        if note.is_some() {
            properties = restore_set_aside(properties);
        }
        let route = FirstRoute::take_from(&mut properties)
            .unwrap_or_else(|| FirstRoute { exchange: exchange.into(), routing_key: routing_key.into() });

        let headers = properties.headers().iter().flatten();
        let attributes = headers.map(|(name, value)| (name.to_string(), to_attribute(value))).collect();
        let details = RabbitMqDetails {
            queue: Arc::clone(&self.queue),
            virtual_host: Arc::clone(&self.virtual_host),
            exchange: note.as_ref().map_or(route.exchange, |note| note.exchange.clone()),
            routing_key: note.as_ref().map_or(route.routing_key, |note| note.routing_key.clone()),
            redelivered: redelivered || note.is_some(),
            properties,
            source_arn: Arc::clone(&self.source_arn),
        };
        // A digest of the body would make two equal messages look like one to an idempotent handler.
        let id = match (details.message_id().filter(|id| !id.is_empty()), &note) {
            (Some(id), _) => id.into(),
            (None, Some(note)) => note.id.as_str().into(),
            (None, None) => format!("{:032x}", fastrand::u128(..)).into(),
        };
        let key = self.is_ordered.then(|| Arc::clone(&self.queue));
        let source = SourceDetails::RabbitMq(Box::new(details));
        let mut message = Message { attributes, ..Message::new(id, data.into(), key, source) };
        if message.attributes.contains_key(HEADERS_UNREADABLE) {
            let reason = format!(
                "a header's name is not UTF-8, or the headers are too deep or too large; `{RAW_PROPERTIES}` has their bytes"
            );
            message.payload = Failure::reject(reason).into();
        }
        ReceivedMessage { message, returns, note }
    }
}

pub(super) fn details(message: &Message) -> Option<&RabbitMqDetails> {
    let SourceDetails::RabbitMq(details) = &message.source else { return None };
    Some(details)
}
