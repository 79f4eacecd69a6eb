//! Fetches a call's large payloads, within the memory that is set aside for them.

use std::collections::HashSet;
use std::sync::Arc;

use bytes::Bytes;

use super::Screen;
use super::reservation::{MemoryPool, Reservation};
use super::store::{Fetched, PayloadStore};
use crate::record::{Failure, FailureKind, Message, Payload, Pointer};

pub(crate) struct Fetcher {
    pub(super) store: Arc<dyn PayloadStore>,
    pub(super) screen: Arc<Screen>,
    pub(super) memory: MemoryPool,
    pub(super) batch_bytes: usize,
    pub(super) max_size: usize,
}

impl Fetcher {
    /// Replaces pointers with their payloads or failures, in order, for as long as the payloads fit in
    /// memory and in `batch_bytes`. The rest stay pointers, and so are unfinished. The first always fits.
    pub async fn fetch<T: AsRef<Arc<Message>> + AsMut<Arc<Message>>>(
        &self,
        items: &mut [T],
    ) -> Option<Reservation> {
        let first = items.iter().position(|item| pointer_of(item.as_ref()).is_some())?;
        let mut reservation = self.memory.reserve(self.expected_bytes(&items[first..])).await;
        let mut held = 0;
        let mut failed_keys = HashSet::new();
        for current in items.iter_mut().map(T::as_mut) {
            let message = Arc::clone(current);
            // What stands behind a failure will not run in this call.
            if message.key.as_ref().is_some_and(|key| failed_keys.contains(key)) {
                continue;
            }
            if let Some(pointer) = pointer_of(&message) {
                let body = if held == 0 {
                    let body;
                    (reservation, body) = self.get_first(pointer, reservation).await;
                    Some(body)
                } else {
                    self.get_further(pointer, &mut reservation, held).await
                };
                let Some(body) = body else { break };
                *current = Arc::new(self.complete(&message, body).await);
            }
            match &current.payload {
                // Each further pointer would wait as long to learn the same.
                Payload::Failed(failure) if failure.kind() == FailureKind::Unavailable => break,
                Payload::Failed(_) => failed_keys.extend(message.key.clone()),
                Payload::Ready if pointer_of(&message).is_some() => held += current.body.len(),
                _ => {}
            }
        }
        reservation.shrink_to(held);
        Some(reservation)
    }

    /// The most that a call with several payloads may hold.
    fn batch_limit(&self) -> usize {
        self.batch_bytes.min(self.memory.bytes())
    }

    fn expected_size(&self, pointer: &Pointer) -> usize {
        pointer.measured.get().copied().unwrap_or(pointer.size).min(self.max_size)
    }

    /// Reserving for all that is known at once keeps a batch whole while other calls want memory too.
    fn expected_bytes(&self, items: &[impl AsRef<Arc<Message>>]) -> usize {
        let pointers = items.iter().filter_map(|item| pointer_of(item.as_ref()));
        let mut total = 0;
        for size in pointers.map(|pointer| self.expected_size(pointer)) {
            if total > 0 && total + size > self.batch_limit() {
                break;
            }
            total += size;
        }
        total
    }

    /// The call holds no payload yet, so it can give up its reservation and wait for a larger one.
    async fn get_first(
        &self,
        pointer: &Pointer,
        mut reservation: Reservation,
    ) -> (Reservation, Result<Bytes, Failure>) {
        let mut size = self.expected_size(pointer);
        loop {
            if !reservation.try_cover(size) {
                drop(reservation);
                reservation = self.memory.reserve(size).await;
            }
            match self.get(pointer, |size| reservation.try_cover(size)).await {
                Ok(Fetched::NoRoom(actual)) => size = actual,
                Ok(Fetched::Body(body)) => return (reservation, Ok(body)),
                Err(failure) => return (reservation, Err(failure)),
            }
        }
    }

    /// `None` if it does not fit beside the bytes that the call holds.
    async fn get_further(
        &self,
        pointer: &Pointer,
        reservation: &mut Reservation,
        held: usize,
    ) -> Option<Result<Bytes, Failure>> {
        let mut make_room = |size| held + size <= self.batch_limit() && reservation.try_cover(held + size);
        if !make_room(self.expected_size(pointer)) {
            return None;
        }
        match self.get(pointer, make_room).await {
            Ok(Fetched::NoRoom(_)) => None,
            Ok(Fetched::Body(body)) => Some(Ok(body)),
            Err(failure) => Some(Err(failure)),
        }
    }

    async fn complete(&self, message: &Message, body: Result<Bytes, Failure>) -> Message {
        let payload = match body {
            Ok(body) => match self.screen.in_full(Message { body, ..message.clone() }).await {
                whole @ Message { payload: Payload::Ready, .. } => return whole,
                // The handler will not see it, so its bytes can go now.
                Message { payload, .. } => payload,
            },
            Err(failure) => failure.into(),
        };
        Message { payload, ..message.clone() }
    }

    async fn get(
        &self,
        pointer: &Pointer,
        mut make_room: impl FnMut(usize) -> bool + Send,
    ) -> Result<Fetched, Failure> {
        self.store.get(pointer, self.max_size, &mut make_room).await
    }
}

fn pointer_of(message: &Message) -> Option<&Pointer> {
    match &message.payload {
        Payload::Stored(pointer) => Some(pointer),
        _ => None,
    }
}
