//! What becomes of a record, given what the filters say of it.

use std::sync::Arc;

use tracing::warn;

use super::{Effort, Filters, Payload, Verdict};
use crate::Failure;
use crate::handler::Message;
use crate::lambda::event;
use crate::source::{Exhaustion, Terms};

pub(crate) struct Screen {
    pub(super) mapping: Arc<str>,
    pub(super) filters: Filters,
    pub(super) terms: Terms,
}

impl Screen {
    /// Safe on the engine's thread: it gives up, with [`Payload::Unfiltered`], on a record that is slow to match.
    pub(super) fn at_once(&self, message: &Message) -> Payload {
        let size = message.envelope.as_ref().map_or(0, |envelope| envelope.len()) + message.size();
        self.within(message, &Effort::brief(size))
    }

    /// For a call. A record that is slow to match gets a thread, so that other calls go on.
    pub async fn in_full(self: &Arc<Self>, mut message: Message) -> Message {
        message.payload = self.at_once(&message);
        if matches!(message.payload, Payload::Unfiltered) {
            let (screen, copy) = (Arc::clone(self), message.clone());
            let thread = tokio::task::spawn_blocking(move || screen.within(&copy, &Effort::unlimited()));
            message.payload = thread.await.unwrap_or_else(|error| Failure::retry(error).into());
        }
        message
    }

    fn within(&self, message: &Message, effort: &Effort) -> Payload {
        match self.filters.judge(message, &event::field, effort) {
            None => Payload::Unfiltered,
            Some(Verdict::Match) => Payload::Ready,
            Some(Verdict::Mismatch) => Payload::Unwanted,
            Some(Verdict::NearMiss(reason)) => self.keep(message, reason),
        }
    }

    /// A reject is dead-lettered at once, or else waits in its queue, and the breaker does not count it.
    /// But a record that can neither be dead-lettered nor step out of line would hold up those behind it.
    fn keep(&self, message: &Message, reason: String) -> Payload {
        let is_in_line = self.terms.is_log || message.key.is_some();
        if is_in_line && self.terms.exhaustion == Exhaustion::Never {
            warn!(
                mapping = &*self.mapping,
                message_id = &*message.id,
                reason,
                "a near miss goes to the handler, as this mapping dead-letters nothing"
            );
            return Payload::Ready;
        }
        Failure::reject(reason).into()
    }
}
