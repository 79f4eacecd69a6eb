//! Makes a caller's messages ready to send: their ids, their payloads and their traces.

use std::sync::atomic::Ordering::Relaxed;

use futures_util::{StreamExt, stream};
use tracing::warn;

use super::{Sender, deduplication, trace};
use crate::record::{Outgoing, SendFault, SendFaultKind, SendOrigin};

const UPLOADS_AT_ONCE: usize = 16;

/// A message that is ready to send.
pub(super) struct ReadyMessage {
    pub message: Outgoing,
    /// Sent in its place if it is refused, since a queue's own size limit may leave no room for a trace.
    pub untraced: Option<Box<Outgoing>>,
}

/// A message that is ready to send, or why it cannot be sent.
pub(super) type Prepared = Result<ReadyMessage, SendFault>;

impl Sender {
    /// Returns each message with its ordering key. They begin in order, which numbers equal ones for their ids.
    pub(super) async fn prepare_all(&self, messages: Vec<Outgoing>) -> Vec<(Option<String>, Prepared)> {
        let preparing = stream::iter(messages).map(|message| async move {
            (self.target().ordering_key(&message), self.prepare(message).await)
        });
        preparing.buffered(UPLOADS_AT_ONCE).collect().await
    }

    async fn prepare(&self, mut message: Outgoing) -> Prepared {
        let origin = message.origin.take().or_else(SendOrigin::current);
        // Before offloading, which puts a random key in the body's place.
        if message.deduplication_id.is_none()
            && let Some(target) = self.target().deduplication_scope()
        {
            message.deduplication_id =
                origin.as_ref().and_then(|origin| deduplication::id_of(&message, origin, &target));
            // This is no error, since a unit test may call a handler directly.
            let is_name_unused = message.deduplication_name.is_some() && message.deduplication_id.is_none();
            if is_name_unused && !self.has_warned.swap(true, Relaxed) {
                warn!(
                    "`deduplicate_as` has no effect here, so a retry will send a duplicate; in a batch handler or a \
                     spawned task add `caused_by`, and elsewhere set `deduplication_id`"
                );
            }
        }
        #[cfg(feature = "s3")]
        if let Some((client, bucket)) = &self.offload {
            let offloaded = message.offloaded(client, bucket).await;
            message = offloaded.map_err(|reason| SendFault::new(SendFaultKind::Unavailable, reason))?;
        }
        let message =
            self.complete(message).map_err(|reason| SendFault::new(SendFaultKind::Refused, reason))?;
        let record = origin.as_ref().map(|origin| &*origin.message);
        Ok(match trace::with_trace(&message, record, self.target()) {
            Some(traced) => ReadyMessage { message: traced, untraced: Some(Box::new(message)) },
            None => ReadyMessage { message, untraced: None },
        })
    }

    /// Refuses what could never be sent, and fills in what must stay the same over retries.
    pub(super) fn complete(&self, message: Outgoing) -> Result<Outgoing, String> {
        if message.subject.is_some() && !self.target().takes_subjects() {
            return Err("only a topic takes a subject".into());
        }
        if message.deduplication_name.is_some() && self.target().deduplication_scope().is_none() {
            return Err("only a FIFO queue or topic deduplicates".into());
        }
        self.target().complete(message)
    }
}
