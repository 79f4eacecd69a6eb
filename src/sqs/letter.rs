//! A message as it goes to the dead-letter queue: unchanged, with a note if one fits.

use std::sync::Arc;

use aws_sdk_sqs::primitives::Blob;
use aws_sdk_sqs::types::{
    MessageAttributeValue, MessageSystemAttributeNameForSends, MessageSystemAttributeValue,
    SendMessageBatchRequestEntry,
};

use super::MAX_MESSAGE_SIZE;
use crate::handler::Message;
use crate::{Attribute, AttributeValue, FailureNote, QueueDetails, SourceDetails};

const MAX_ATTRIBUTES: usize = 10;

#[derive(Clone)]
pub(super) struct Letter {
    message: Arc<Message>,
    pub attempts: u32,
    note: Option<Attribute>,
}

impl Letter {
    pub fn new(message: Arc<Message>, reason: &str, attempts: u32) -> Self {
        let note = FailureNote::new(reason, attempts, &details(&message).queue_arn, &message.id).to_json();
        let mut letter = Self { message, attempts, note: Some(note.as_str().into()) };
        if letter.attributes().count() > MAX_ATTRIBUTES || letter.size() > MAX_MESSAGE_SIZE {
            letter.note = None;
        }
        letter
    }

    /// Leaves the note out, for a queue whose size limit is lower than usual. False if there was none.
    pub fn drop_note(&mut self) -> bool {
        self.note.take().is_some()
    }

    pub fn size(&self) -> usize {
        self.message.body.len()
            + self.attributes().map(|(name, value)| name.len() + value.size()).sum::<usize>()
    }

    /// A note from an earlier failure is replaced, or else dropped: it would give the wrong reason.
    fn attributes(&self) -> impl Iterator<Item = (&str, &Attribute)> {
        let own = self.message.attributes.iter().map(|(name, value)| (name.as_str(), value));
        own.filter(|(name, _)| *name != FailureNote::ATTRIBUTE)
            .chain(self.note.iter().map(|note| (FailureNote::ATTRIBUTE, note)))
    }

    pub fn to_request(&self, entry_id: &str, to_fifo: bool) -> SendMessageBatchRequestEntry {
        let details = details(&self.message);
        let id = &*self.message.id;
        let mut request = SendMessageBatchRequestEntry::builder()
            .id(entry_id)
            .message_body(String::from_utf8_lossy(&self.message.body))
            .set_message_group_id(details.group_id.as_deref().or(to_fifo.then_some(id)).map(str::to_owned))
            // By message id, a repeated send is dropped, but another message with the same body is not.
            .set_message_deduplication_id(to_fifo.then(|| id.to_owned()));
        for (name, attribute) in self.attributes() {
            let value = MessageAttributeValue::builder().data_type(&attribute.data_type);
            let value = match &attribute.value {
                AttributeValue::Text(text) => value.string_value(text),
                AttributeValue::Binary(bytes) => value.binary_value(Blob::new(bytes.clone())),
            };
            request = request.message_attributes(name, value.build().expect("the data type is set"));
        }
        if let Some(header) = &details.trace_header {
            let value = MessageSystemAttributeValue::builder().data_type("String").string_value(header);
            let name = MessageSystemAttributeNameForSends::AwsTraceHeader;
            request = request.message_system_attributes(name, value.build().expect("the data type is set"));
        }
        request.build().expect("the id and body are set")
    }
}

fn details(message: &Message) -> &QueueDetails {
    let SourceDetails::Queue(details) = &message.source else { unreachable!("a queue delivered it") };
    details
}
