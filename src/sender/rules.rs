//! What AWS would refuse, found without sending, so that a command can check a whole file first.

use std::time::Duration;

use aws_sdk_sqs::types::QueueAttributeName::MaximumMessageSize;

use super::Sender;
use super::offload::OFFLOAD_THRESHOLD;
use super::target::Target;
use crate::aws;
use crate::aws::sqs::MAX_MESSAGE_SIZE;
use crate::record::{Attribute, AttributeValue, Outgoing};

const DEADLINE: Duration = Duration::from_secs(5);
const MAX_RECORD_SIZE: usize = 10 << 20;

pub(crate) struct Rules<'a> {
    sender: &'a Sender,
    max_size: usize,
}

impl Sender {
    pub(crate) fn is_fifo(&self) -> bool {
        matches!(&*self.target, Target::Queue(queue) if queue.is_fifo)
    }

    /// Asks for the target's own size limit. A caller that may only send gets the service's.
    pub(crate) async fn rules(&self) -> Rules<'_> {
        let max_size = match &*self.target {
            Target::Queue(queue) => {
                let request = queue
                    .client
                    .get_queue_attributes()
                    .queue_url(&queue.url)
                    .attribute_names(MaximumMessageSize);
                let reply = aws::call(DEADLINE, request.send()).await.ok();
                let size = reply.and_then(|reply| reply.attributes?.get(&MaximumMessageSize)?.parse().ok());
                size.unwrap_or(MAX_MESSAGE_SIZE)
            }
            Target::Stream { client, arn, .. } => {
                let request = client.describe_stream_summary().stream_arn(&**arn);
                let reply = aws::call(DEADLINE, request.send()).await.ok();
                let kib = reply.and_then(|reply| reply.stream_description_summary?.max_record_size_in_kib);
                kib.map_or(MAX_RECORD_SIZE, |kib| (kib as usize) << 10)
            }
        };
        Rules { sender: self, max_size }
    }
}

impl Rules<'_> {
    pub fn check(&self, message: &Outgoing) -> Result<(), String> {
        let mut message = message.clone();
        if self.sender.offload.is_some() && message.size() > OFFLOAD_THRESHOLD {
            message = message.pointing_to(&crate::payload::Pointer {
                bucket: String::new(),
                key: String::new(),
                size: 0,
                measured: std::sync::OnceLock::new(),
            });
        }
        let message = self.sender.target.complete(message)?;
        if message.size() > self.max_size {
            return Err(format!("it has {} bytes, and its target takes {}", message.size(), self.max_size));
        }
        if !matches!(*self.sender.target, Target::Queue(_)) {
            return Ok(());
        }
        let is_group =
            |key: &str| (1..=128).contains(&key.len()) && key.chars().all(|c| c.is_ascii_graphic());
        if !message.key.as_deref().is_none_or(is_group) {
            return Err("a queue's group is 1 to 128 ASCII letters, digits and punctuation marks".into());
        }
        check_text(&String::from_utf8_lossy(&message.body))?;
        message.attributes.iter().try_for_each(|(name, attribute)| {
            check_attribute(name, attribute)
                .map_err(|problem| format!("in the attribute {name:?}, {problem}"))
        })
    }
}

fn check_text(text: &str) -> Result<(), String> {
    let is_forbidden =
        |c: &char| (*c < ' ' && !"\t\n\r".contains(*c)) || matches!(c, '\u{FFFE}' | '\u{FFFF}');
    match text.chars().find(is_forbidden) {
        Some(c) => Err(format!("a queue does not take the character U+{:04X}", c as u32)),
        None => Ok(()),
    }
}

fn check_attribute(name: &str, attribute: &Attribute) -> Result<(), String> {
    let is_word =
        |word: &str| !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    if name.len() > 256 || !name.split('.').all(is_word) {
        return Err("a name is up to 256 letters, digits, `-` and `_`, with single dots between".into());
    }
    if ["aws.", "amazon."].iter().any(|prefix| name.to_ascii_lowercase().starts_with(prefix)) {
        return Err("the name's prefix is reserved for AWS".into());
    }
    if attribute.as_bytes().is_empty() {
        return Err("the value is empty".into());
    }
    if attribute.data_type.ends_with('.') {
        return Err("the type ends in a dot".into());
    }
    let is_number = |text: &str| text.parse::<f64>().is_ok_and(f64::is_finite);
    match (attribute.data_type.split('.').next().unwrap_or_default(), &attribute.value) {
        ("String", AttributeValue::Text(text)) => check_text(text),
        ("Number", AttributeValue::Text(text)) if is_number(text) => Ok(()),
        ("Binary", AttributeValue::Binary(_)) => Ok(()),
        ("String" | "Number" | "Binary", _) => Err(format!("the value is no {}", attribute.data_type)),
        _ => Err("the type must be String, Number or Binary".into()),
    }
}
