//! Bounds the memory of replies on their way in.
//!
//! A poll asks for a number of records, and their size is a guess, so any reply may be 10 MiB and a third
//! more as JSON. One that is larger than what was set aside for it borrows the difference from a spare
//! that the worker's streams share. If that is in use, the reply is dropped before its body is read.
//!
//! A subscription sends events of any size. It has a connection of its own, so a large event can wait
//! there until it gets its bytes from the spare.

use std::sync::Arc;

use aws_sdk_kinesis::config::interceptors::{
    BeforeDeserializationInterceptorContextMut, BeforeDeserializationInterceptorContextRef,
};
use aws_sdk_kinesis::config::{ConfigBag, Intercept, RuntimeComponents};
use aws_sdk_kinesis::error::BoxError;
use aws_smithy_types::body::SdkBody;
use futures_util::{StreamExt, stream};
use http_body_util::{BodyExt, StreamBody};
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::sources::sharded::SPARE_BYTES;

/// Room for a reply or an event that has few records or none.
const LEAST_REPLY: usize = 16 << 10;

/// The memory of one reply. What it borrowed goes back when it is dropped.
#[derive(Debug, Clone)]
pub(crate) struct ReplyLimit {
    own_bytes: usize,
    spare: Arc<Semaphore>,
    state: Arc<Mutex<ReplyLoan>>,
}

#[derive(Debug, Default)]
struct ReplyLoan {
    loan: Option<OwnedSemaphorePermit>,
    refused_bytes: Option<usize>,
}

impl ReplyLimit {
    /// For a reply whose records are expected to take so many bytes.
    pub fn new(record_bytes: usize, spare: Arc<Semaphore>) -> Self {
        Self { own_bytes: record_bytes / 3 * 4 + LEAST_REPLY, spare, state: Arc::default() }
    }

    /// If the reply was dropped, about how many bytes of records it had.
    pub fn refused_bytes(&self) -> Option<usize> {
        self.state.lock().refused_bytes
    }

    /// For a subscription, which outlasts this.
    pub fn for_events(&self) -> EventLimit {
        EventLimit(Arc::clone(&self.spare))
    }

    fn admits(&self, length: usize) -> bool {
        let excess = length.saturating_sub(self.own_bytes).min(SPARE_BYTES);
        if excess == 0 {
            return true;
        }
        let state = &mut *self.state.lock();
        state.loan = Arc::clone(&self.spare).try_acquire_many_owned(excess as u32).ok();
        state.refused_bytes = state.loan.is_none().then_some(length / 4 * 3);
        state.loan.is_some()
    }
}

impl Intercept for ReplyLimit {
    fn name(&self) -> &'static str {
        "ReplyLimit"
    }

    fn read_before_deserialization(
        &self,
        context: &BeforeDeserializationInterceptorContextRef<'_>,
        _: &RuntimeComponents,
        _: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        let response = context.response();
        let declared = response.headers().get("content-length").and_then(|length| length.parse().ok());
        let length = declared.or(response.body().content_length()).unwrap_or(0);
        if self.admits(length as usize) { Ok(()) } else { Err("there is no memory for this reply".into()) }
    }
}

#[derive(Debug)]
pub(crate) struct EventLimit(Arc<Semaphore>);

impl Intercept for EventLimit {
    fn name(&self) -> &'static str {
        "EventLimit"
    }

    fn modify_before_deserialization(
        &self,
        context: &mut BeforeDeserializationInterceptorContextMut<'_>,
        _: &RuntimeComponents,
        _: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        let response = context.response_mut();
        if response.status().is_success() {
            let events = EventBody {
                body: response.take_body(),
                spare: Arc::clone(&self.0),
                framing: Framing::default(),
                loan: None,
            };
            let chunks =
                stream::unfold(events, |mut events| async { Some((events.next_chunk().await?, events)) });
            *response.body_mut() = SdkBody::from_body_1_x(StreamBody::new(chunks.fuse()));
        }
        Ok(())
    }
}

struct EventBody {
    body: SdkBody,
    spare: Arc<Semaphore>,
    framing: Framing,
    loan: Option<OwnedSemaphorePermit>,
}

impl EventBody {
    async fn next_chunk(&mut self) -> Option<Result<hyper::body::Frame<bytes::Bytes>, BoxError>> {
        if self.loan.is_none() && self.framing.left > LEAST_REPLY {
            let bytes = self.framing.left.min(SPARE_BYTES) as u32;
            self.loan = Arc::clone(&self.spare).acquire_many_owned(bytes).await.ok();
        }
        let chunk = self.body.frame().await?;
        // The event is decoded, and its records counted, before any other is read on.
        if chunk.as_ref().ok().and_then(|chunk| chunk.data_ref()).is_none_or(|data| self.framing.pass(data)) {
            self.loan = None;
        }
        Some(chunk)
    }
}

/// Follows an event stream, in which each event starts with its whole length in four bytes.
#[derive(Default)]
struct Framing {
    length: Vec<u8>,
    /// The bytes of the current event that are still to come.
    left: usize,
}

impl Framing {
    /// True if an event ended in these bytes.
    fn pass(&mut self, mut bytes: &[u8]) -> bool {
        let mut has_ended = false;
        while let Some((&first, rest)) = bytes.split_first() {
            if self.left > 0 {
                let passed = self.left.min(bytes.len());
                self.left -= passed;
                bytes = &bytes[passed..];
                has_ended |= self.left == 0;
                continue;
            }
            self.length.push(first);
            bytes = rest;
            if let Ok(length) = <[u8; 4]>::try_from(&self.length[..]) {
                self.left = (u32::from_be_bytes(length) as usize).saturating_sub(length.len());
                self.length.clear();
            }
        }
        has_ended
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_reply_is_dropped_only_while_another_has_the_spare() {
        let spare = Arc::new(Semaphore::new(SPARE_BYTES));
        let limit = || ReplyLimit::new(3 << 20, Arc::clone(&spare));
        let first = limit();
        let second = limit();
        assert!(first.admits(13 << 20) && limit().admits(4 << 20) && !second.admits(12 << 20));
        assert_eq!((first.refused_bytes(), second.refused_bytes()), (None, Some(9 << 20)));
        drop(first);
        assert!(limit().admits(100 << 20));
    }

    #[test]
    fn events_are_followed_wherever_their_chunks_are_cut() {
        let bytes = [0, 0, 0, 6, 1, 1, 0, 0, 1, 4, 2, 2];
        for cut in 0..bytes.len() {
            let mut framing = Framing::default();
            let ends = [framing.pass(&bytes[..cut]), framing.pass(&bytes[cut..])];
            assert_eq!((ends, framing.left), ([cut >= 6, cut < 6], 254));
        }
    }
}
