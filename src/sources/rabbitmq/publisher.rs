//! Publishes messages, and succeeds only once the broker has routed and confirmed them.
//!
//! It has a connection of its own, since a broker that is short of memory stops reading from one that publishes.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use lapin::options::{BasicPublishOptions, ConfirmSelectOptions};
use lapin::types::{AMQPValue, ShortString};
use lapin::{BasicProperties, Channel, Confirmation};
use serde::Deserialize;
use tokio::sync::Mutex;
use tokio::time::timeout;

use super::connection::{AmqpConnection, dial, explain, open_channel};
use super::mend::{MAX_PROPERTIES, encode};
use super::properties::{from_json, to_attribute, to_header};
use super::route::FirstRoute;
use crate::record::{Outgoing, SendFault, SendFaultKind, SendResults};
use crate::sources::broker::{BrokerError, Connector, Endpoint};

const PERSISTENT: u8 = 2;
/// The headers that would route further copies, and the names under which they are set aside.
const ROUTING_HEADERS: [(&str, &str); 2] = [("CC", "pollwright.CC"), ("BCC", "pollwright.BCC")];
const EXPIRATION: &str = "pollwright.expiration";
const USER_ID: &str = "pollwright.user_id";

pub(super) struct Publication {
    pub routing_key: String,
    pub body: Bytes,
    pub properties: BasicProperties,
    pub first_route: Option<FirstRoute>,
}

impl Publication {
    /// With no properties of its own, the message is a new and persistent one.
    pub fn new(routing_key: &str, message: &Outgoing) -> Result<Self, SendFault> {
        let refused = |reason: &str| SendFault::new(SendFaultKind::Refused, reason);
        let mut properties = match &message.properties {
            Some(json) => from_json(json).ok_or_else(|| refused("its properties are not RabbitMQ's"))?,
            None => BasicProperties::default().with_delivery_mode(PERSISTENT),
        };
        let mut headers = properties.headers().clone().unwrap_or_default();
        for (name, attribute) in &message.attributes {
            // An attribute that was made from a header has lost that header's type.
            if headers.inner().get(name.as_str()).is_none_or(|header| to_attribute(header) != *attribute) {
                let name =
                    ShortString::try_new(name).map_err(|_| refused("a header's name is over 255 bytes"))?;
                headers.insert(name, to_header(attribute));
            }
        }
        if !message.attributes.is_empty() {
            properties = properties.with_headers(headers);
        }
        Ok(Self {
            routing_key: routing_key.into(),
            body: message.body.clone(),
            properties: restore_set_aside(properties),
            first_route: message.properties.as_deref().and_then(|json| FirstRoute::deserialize(json).ok()),
        })
    }

    /// For a dead letter, which must not expire.
    pub fn without_expiry(self) -> Self {
        Self { properties: set_aside(self.properties, "expiration", EXPIRATION), ..self }
    }
}

/// Moves a property into a header. lapin can set a property but not clear one, so this goes through serde.
fn set_aside(properties: BasicProperties, property: &str, header: &str) -> BasicProperties {
    let mut headers = properties.headers().clone().unwrap_or_default();
    let mut fields = serde_json::json!(properties.clone().with_headers(Default::default()));
    let serde_json::Value::String(value) = fields[property].take() else { return properties };
    headers.insert(header.into(), AMQPValue::LongString(value.into()));
    serde_json::from_value::<BasicProperties>(fields)
        .expect("every property is optional")
        .with_headers(headers)
}

/// Undoes what publishing set aside, except a `user_id`: any publisher could claim one in a header.
pub(super) fn restore_set_aside(mut properties: BasicProperties) -> BasicProperties {
    let Some(mut headers) = properties.headers().as_ref().map(|headers| headers.inner().clone()) else {
        return properties;
    };
    for (name, aside) in ROUTING_HEADERS {
        if let Some(value) = headers.remove(aside) {
            headers.insert(name.into(), value);
        }
    }
    // The broker closes the channel over an expiration that is no number.
    let expiration =
        headers.get(EXPIRATION).and_then(|value| value.as_long_string()?.to_string().parse::<u32>().ok());
    if let Some(milliseconds) = expiration {
        headers.remove(EXPIRATION);
        properties = properties.with_expiration(milliseconds.to_string().into());
    }
    properties.with_headers(headers.into())
}

/// The properties without what the broker would refuse from this user, or route by.
fn sendable(mut properties: BasicProperties, username: &str) -> BasicProperties {
    if properties.user_id().as_ref().is_some_and(|user| user.as_str() != username) {
        properties = set_aside(properties, "user_id", USER_ID);
    }
    let Some(mut headers) = properties.headers().as_ref().map(|headers| headers.inner().clone()) else {
        return properties;
    };
    for (name, aside) in ROUTING_HEADERS {
        if let Some(value) = headers.remove(name) {
            headers.insert(aside.into(), value);
        }
    }
    properties.with_headers(headers.into())
}

/// It connects when it is first used, and again after a failure.
pub(super) struct AmqpPublisher {
    connector: Arc<Connector>,
    /// One call at a time, since lapin cannot tell which of several messages the broker has returned.
    line: Mutex<Option<(AmqpConnection, Channel)>>,
}

impl AmqpPublisher {
    pub fn new(connector: Arc<Connector>) -> Self {
        Self { connector, line: Mutex::new(None) }
    }

    /// `label` names the destination in a fault.
    pub async fn publish(
        &self,
        exchange: &str,
        publications: Vec<Result<Publication, SendFault>>,
        label: &str,
        deadline: Duration,
    ) -> SendResults {
        let mut line = self.line.lock().await;
        let sent = timeout(deadline, self.publish_on(&mut line, exchange, publications, label)).await;
        let sent = sent.unwrap_or_else(|_| {
            // A blocked connection still holds what was sent, and another would only be blocked too.
            line.take_if(|(connection, _)| !connection.status().blocked());
            Err(BrokerError::unavailable(format!("no confirmation within {deadline:?}")))
        });
        sent.map_err(|error| {
            BrokerError::new(error.kind, format!("cannot publish to {label}: {error}")).into()
        })
    }

    async fn publish_on(
        &self,
        line: &mut Option<(AmqpConnection, Channel)>,
        exchange: &str,
        publications: Vec<Result<Publication, SendFault>>,
        label: &str,
    ) -> Result<Vec<Result<(), SendFault>>, BrokerError> {
        line.take_if(|(_, channel)| !channel.status().connected());
        let (connection, channel) = match line {
            Some(line) => line,
            None => line.insert(self.connector.connect(open_line).await?),
        };
        if connection.status().blocked() {
            return Err(BrokerError::unavailable(
                "the broker is short of memory or disk, and takes no messages",
            ));
        }
        let username = connection.status().username();
        let options = BasicPublishOptions { mandatory: true, ..BasicPublishOptions::default() };
        let mut confirms = Vec::new();
        for publication in publications {
            confirms.push(
                match publication.and_then(|publication| fitted(publication, exchange, &username, label)) {
                    Ok(Publication { routing_key, body, properties, .. }) => {
                        let sent = channel.basic_publish(
                            exchange.into(),
                            routing_key.into(),
                            options,
                            &body,
                            properties,
                        );
                        Ok(sent.await.map_err(|error| explain(&error))?)
                    }
                    Err(fault) => Err(fault),
                },
            );
        }
        let mut results = Vec::new();
        let mut is_any_returned = false;
        for confirm in confirms {
            results.push(match confirm {
                Ok(confirm) => {
                    let confirmation: Confirmation = confirm.await.map_err(|error| explain(&error))?;
                    let is_accepted = confirmation.is_ack();
                    is_any_returned |= confirmation.take_message().is_some();
                    let is_full =
                        || SendFault::new(SendFaultKind::Throttled, format!("{label} is full, or is down"));
                    is_accepted.then_some(()).ok_or_else(is_full)
                }
                Err(fault) => Err(fault),
            });
        }
        if is_any_returned {
            return Err(BrokerError::misconfigured("no queue takes the message"));
        }
        Ok(results)
    }
}

/// A frame that is too large would cost the connection.
fn fitted(
    mut publication: Publication,
    exchange: &str,
    username: &str,
    label: &str,
) -> Result<Publication, SendFault> {
    let mut properties = sendable(publication.properties, username);
    if let Some(route) = publication.first_route.take() {
        properties = route.keep_in(properties, exchange, &publication.routing_key);
    }
    if encode(&properties).is_none_or(|bytes| bytes.len() > MAX_PROPERTIES) {
        return Err(SendFault::new(SendFaultKind::Refused, format!("the headers are too large for {label}")));
    }
    Ok(Publication { properties, ..publication })
}

async fn open_line(endpoint: Endpoint) -> Result<(AmqpConnection, Channel), BrokerError> {
    let connection = dial(endpoint).await?;
    let channel = open_channel(&connection).await?;
    channel.confirm_select(ConfirmSelectOptions::default()).await.map_err(|error| explain(&error))?;
    Ok((connection, channel))
}
