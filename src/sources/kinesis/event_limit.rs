//! Bounds the memory of a subscription's events on their way in.
//!
//! A subscription sends events of any size. It has a connection of its own, so a large event can wait
//! there until it gets its bytes from the spare that the worker's streams share.

use std::sync::Arc;

use aws_sdk_kinesis::config::interceptors::BeforeDeserializationInterceptorContextMut;
use aws_sdk_kinesis::config::{ConfigBag, Intercept, RuntimeComponents};
use aws_sdk_kinesis::error::BoxError;
use aws_smithy_types::body::SdkBody;
use futures_util::{StreamExt, stream};
use http_body_util::{BodyExt, StreamBody};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::sources::sharded::SPARE_BYTES;
use crate::sources::sharded::reply_limit::LEAST_REPLY;

#[derive(Debug)]
pub(super) struct EventLimit(pub Arc<Semaphore>);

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
    fn events_are_followed_wherever_their_chunks_are_cut() {
        let bytes = [0, 0, 0, 6, 1, 1, 0, 0, 1, 4, 2, 2];
        for cut in 0..bytes.len() {
            let mut framing = Framing::default();
            let ends = [framing.pass(&bytes[..cut]), framing.pass(&bytes[cut..])];
            assert_eq!((ends, framing.left), ([cut >= 6, cut < 6], 254));
        }
    }
}
