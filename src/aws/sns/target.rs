//! A topic as a `Sender`'s target.

use async_trait::async_trait;
use aws_sdk_sns::types::{MessageAttributeValue, PublishBatchRequestEntry};

use super::{DEFAULT_MAX_SIZE, TopicEndpoint};
use crate::aws::send_target::SEND_DEADLINE;
use crate::aws::sqs::batch::{ENTRY_IDS, Failed, by_entry};
use crate::aws::sqs::{MAX_ATTRIBUTES, MAX_ENTRIES, MAX_MESSAGE_SIZE};
use crate::aws::{self, BatchLimits, SendTarget, TraceCarrier, random_id, send_results};
use crate::record::{AttributeValue, Outgoing, SendResults, XRAY_HEADER, lossy_text};

#[async_trait]
impl SendTarget for TopicEndpoint {
    fn is_ordered(&self) -> bool {
        self.arn.ends_with(".fifo")
    }

    fn batch_limits(&self) -> BatchLimits {
        BatchLimits { entries: MAX_ENTRIES, bytes: self.max_size.unwrap_or(DEFAULT_MAX_SIZE) }
    }

    fn deduplication_scope(&self) -> Option<String> {
        self.is_ordered().then(|| self.arn.clone())
    }

    fn has_arn(&self, arn: &str) -> bool {
        self.arn == arn
    }

    fn trace_carrier(&self) -> Option<TraceCarrier> {
        Some(TraceCarrier::AttributesOnly)
    }

    fn takes_subjects(&self) -> bool {
        true
    }

    fn complete(&self, mut message: Outgoing) -> Result<Outgoing, String> {
        if let Some(reason) = refusal(&message, self.is_ordered()) {
            return Err(reason.into());
        }
        let most = self.max_size.unwrap_or(MAX_MESSAGE_SIZE);
        if message.size() > most {
            let size = message.size();
            return Err(format!(
                "it has {size} bytes, and the topic takes {most}; offload larger messages to S3"
            ));
        }
        if self.is_ordered() {
            message.deduplication_id.get_or_insert_with(random_id);
        }
        Ok(message)
    }

    async fn send(&self, batch: &[&Outgoing]) -> SendResults {
        let entries = batch.iter().zip(ENTRY_IDS).map(|(message, id)| entry(message, id)).collect();
        let request =
            self.client.publish_batch().topic_arn(&self.arn).set_publish_batch_request_entries(Some(entries));
        let header = shared_trace_header(batch);
        let request = request.customize().mutate_request(move |request| {
            if let Some(header) = &header {
                let _ = request.headers_mut().try_insert(XRAY_HEADER, header.clone());
            }
        });
        let results = aws::call(SEND_DEADLINE, request.send()).await.map(|reply| {
            let succeeded = reply.successful().iter().filter_map(|entry| entry.id());
            by_entry(batch.len(), succeeded, reply.failed().iter().map(Failed::from))
        });
        send_results(results, "sns:Publish", &self.label)
    }

    #[cfg(feature = "cli")]
    async fn max_message_size(&self) -> usize {
        self.max_size.unwrap_or(MAX_MESSAGE_SIZE)
    }

    #[cfg(feature = "cli")]
    fn check_content(&self, message: &Outgoing) -> Result<(), String> {
        aws::sqs::content::check(message, "topic")
    }
}

/// SNS takes one X-Ray header for a whole call, so it is set only if it is right for every message.
fn shared_trace_header(batch: &[&Outgoing]) -> Option<String> {
    let first = &batch.first()?.trace_header;
    first.clone().filter(|_| batch.iter().all(|message| message.trace_header == *first))
}

fn entry(message: &Outgoing, id: &str) -> PublishBatchRequestEntry {
    let mut entry = PublishBatchRequestEntry::builder()
        .id(id)
        .message(lossy_text(&message.body))
        .set_subject(message.subject.clone())
        .set_message_group_id(message.key.clone())
        .set_message_deduplication_id(message.deduplication_id.clone());
    for (name, attribute) in &message.attributes {
        let value = MessageAttributeValue::builder().data_type(&attribute.data_type);
        let value = match &attribute.value {
            AttributeValue::Text(text) => value.string_value(text),
            AttributeValue::Binary(bytes) => value.binary_value(bytes.clone().into()),
        };
        entry = entry.message_attributes(name, value.build().expect("the data type is set"));
    }
    entry.build().expect("the id and message are set")
}

fn refusal(message: &Outgoing, is_fifo: bool) -> Option<&'static str> {
    let is_subject =
        |text: &str| (1..100).contains(&text.chars().count()) && !text.contains(char::is_control);
    if message.body.is_empty() || std::str::from_utf8(&message.body).is_err() {
        Some("a topic takes only text, and not empty")
    } else if message.attributes.len() > MAX_ATTRIBUTES {
        // SNS would accept it, and then discard it for each queue with raw delivery.
        Some("a topic passes ten attributes on to a queue, of which offloading needs one")
    } else if !message.subject.as_deref().is_none_or(is_subject) {
        Some("a subject is 1 to 99 characters, on one line")
    } else if !message.delay.is_zero() {
        Some("a topic takes no delay")
    } else if is_fifo && message.key.is_none() {
        Some("a FIFO topic needs a key")
    } else if !is_fifo && message.deduplication_id.is_some() {
        Some("only a FIFO topic deduplicates")
    } else {
        None
    }
}

impl<'a> From<&'a aws_sdk_sns::types::BatchResultErrorEntry> for Failed<'a> {
    fn from(entry: &'a aws_sdk_sns::types::BatchResultErrorEntry) -> Self {
        Self::new(entry.id(), entry.code(), entry.message(), entry.sender_fault)
    }
}
