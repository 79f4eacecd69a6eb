//! What the brokers' readers of a dead-letter queue share.

use serde_json::Value;

use crate::dead_letter::FailureNote;
use crate::record::{Message, Outgoing};
use crate::source::admin::BrowsedMessage;

/// A worker's note is left only among the attributes, so that a redrive does not restore it with the headers.
pub(crate) fn browsed(tag: u64, message: Message, mut properties: Option<Value>) -> BrowsedMessage {
    if let Some(headers) = properties.as_mut().and_then(|json| json.get_mut("headers")?.as_object_mut()) {
        headers.remove(FailureNote::ATTRIBUTE);
    }
    let message = Outgoing {
        attributes: message.attributes,
        properties: properties.map(Box::new),
        ..Outgoing::new(message.body)
    };
    BrowsedMessage { tag, message, arrived_at: None, verdict: None, flaw: None }
}
