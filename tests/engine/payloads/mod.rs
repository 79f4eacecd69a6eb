//! What sits between a message and its handler, and what is sent on.

mod envelopes;
mod filters;
#[cfg(feature = "dynamodb")]
mod idempotency;
mod large;
mod sender;

use serde_json::{Value, json};

/// As SNS delivers `message` without raw delivery.
fn envelope(message: &str) -> Value {
    json!({ "Type": "Notification", "MessageId": "1", "TopicArn": "arn:aws:sns:us-east-1:000000000000:t", "Message": message })
}
