//! A message as it goes to the dead-letter queue: unchanged, with a note if one fits.

use crate::dead_letter::FailureNote;
use crate::record::{Message, Outgoing, SourceDetails};

#[derive(Clone)]
pub(super) struct Letter {
    pub content: Outgoing,
    pub attempts: u32,
}

impl Letter {
    pub fn new(message: &Message, reason: &str, attempts: u32, to_fifo: bool) -> Self {
        let SourceDetails::Queue(details) = &message.source else { unreachable!("a queue delivered it") };
        let id = to_fifo.then(|| message.id.to_string());
        let content = Outgoing {
            key: details.group_id.as_deref().map(str::to_owned).or(id.clone()),
            // By message id, a repeated send is dropped, but another message with the same body is not.
            deduplication_id: id,
            attributes: message.attributes.clone(),
            trace_header: details.trace_header.clone(),
            ..Outgoing::new(message.body.clone())
        };
        let note = FailureNote::new(reason, attempts, &details.queue_arn, &message.id);
        Self { content: note.attach_to(content), attempts }
    }

    /// False if there was none. A queue whose size limit is lower than usual may need this.
    pub fn drop_note(&mut self) -> bool {
        self.content.attributes.remove(FailureNote::ATTRIBUTE).is_some()
    }
}
