//! What one session on an ordered queue passes to the next. It does no I/O.
//!
//! Such a queue's messages go back only by closing the channel, and the broker remembers nothing of their failures.

use tokio::time::Instant;

use super::received::details;
use crate::record::Message;
use crate::sources::broker::Departure;

/// A classic queue's prefetch, unless two batches are more.
const CLASSIC_PREFETCH: usize = 32;

pub(super) struct OrderedReading {
    pub prefetch: usize,
    /// The message at the front, if it was given back in a backoff.
    failing: Option<Departure>,
    has_given_back: bool,
}

impl OrderedReading {
    /// A quorum queue gets no more than one call takes. What waits behind a slow call would spend its delivery
    /// limit, and a lower prefetch later is no cure: the queue puts a returned message behind those returned before.
    pub fn new(batch: usize, is_classic: bool) -> Self {
        let prefetch = if is_classic { CLASSIC_PREFETCH.max(2 * batch) } else { batch };
        Self { prefetch, failing: None, has_given_back: false }
    }

    /// This worker has raised counts itself, so they are no sign of crashes. A crash would have ended it.
    pub fn has_given_back(&self) -> bool {
        self.has_given_back
    }

    pub fn released(&mut self, departure: Departure) {
        self.has_given_back = true;
        if departure.not_before.is_some() && self.failing.is_none() {
            self.failing = Some(departure);
        }
    }

    /// The attempt and the end of the backoff, if the message is the one that was failing.
    pub fn resume(&mut self, message: &Message) -> Option<(u32, Option<Instant>)> {
        let failing = self.failing.take()?;
        let (before, now) = (details(&failing.message)?, details(message)?);
        let is_same = now.redelivered
            && message.body == failing.message.body
            && now.message_id() == before.message_id();
        is_same.then_some((failing.attempt, failing.not_before))
    }
}
