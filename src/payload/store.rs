//! Fetches large payloads from the one bucket that a mapping trusts.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tracing::warn;

use super::Screen;
use super::reservation::{Pool, Reservation};
use crate::aws::{self, AwsError, ErrorKind};
use crate::dispatch::Item;
use crate::record::{Failure, FailureKind, Message, Payload, Pointer};

const DEADLINE: Duration = Duration::from_secs(10);

pub(crate) struct Store {
    /// Used on the handlers' runtime. The other is the engine's, which may share no connection with it.
    pub(super) fetcher: aws_sdk_s3::Client,
    pub(super) deleter: aws_sdk_s3::Client,
    pub(super) screen: Arc<Screen>,
    pub(super) memory: Pool,
    pub(super) batch_bytes: usize,
    pub(super) max_size: usize,
    pub(super) rng: fastrand::Rng,
}

enum Fetched {
    Body(Bytes),
    /// There is no room for this many bytes, so it was left unread.
    NoRoom(usize),
}

impl Store {
    /// Replaces pointers with their payloads or failures, in order, for as long as the payloads fit in
    /// memory and in `batch_bytes`. The rest stay pointers, and so are unfinished. The first always fits.
    pub async fn fetch(&self, items: &mut [Item]) -> Option<Reservation> {
        let first = items.iter().position(|item| pointer_of(&item.message).is_some())?;
        let mut reservation = self.memory.reserve(self.expected_bytes(&items[first..])).await;
        let (mut held, mut failed_keys) = (0, HashSet::new());
        for item in items {
            let message = Arc::clone(&item.message);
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
                item.message = Arc::new(self.complete(&message, body).await);
            }
            match &item.message.payload {
                // Each further pointer would wait as long to learn the same.
                Payload::Failed(failure) if failure.kind() == FailureKind::Unavailable => break,
                Payload::Failed(_) => failed_keys.extend(message.key.clone()),
                Payload::Ready if pointer_of(&message).is_some() => held += item.message.body.len(),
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
    fn expected_bytes(&self, items: &[Item]) -> usize {
        let pointers = items.iter().filter_map(|item| pointer_of(&item.message));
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

    /// The reply's headers give the size, and the body is read only if `make_room` finds memory for it.
    async fn get(&self, pointer: &Pointer, make_room: impl FnMut(usize) -> bool) -> Result<Fetched, Failure> {
        let make_room = Mutex::new(make_room);
        let attempt = || async {
            let object = aws::call(
                DEADLINE,
                self.fetcher.get_object().bucket(&pointer.bucket).key(&pointer.key).send(),
            )
            .await?;
            let size = object.content_length.and_then(|size| usize::try_from(size).ok());
            let size = size.ok_or_else(|| AwsError::transient("the reply has no length"))?;
            if size > self.max_size {
                let problem =
                    format!("it has {size} bytes, and `max_buffer` limits a payload to {}", self.max_size);
                return Err(AwsError::new(ErrorKind::BadRequest, problem));
            }
            let _ = pointer.measured.set(size);
            let has_room = make_room.lock()(size);
            if !has_room {
                return Ok(Fetched::NoRoom(size));
            }
            let (mut body, mut stream) = (Vec::with_capacity(size), object.body);
            let silent = |_| AwsError::transient("the download stalled");
            while let Some(chunk) = tokio::time::timeout(DEADLINE, stream.next()).await.map_err(silent)? {
                body.extend_from_slice(
                    &chunk.map_err(|error| AwsError::transient(crate::record::with_causes(&error)))?,
                );
            }
            Ok(Fetched::Body(body.into()))
        };
        aws::retry_briefly(&mut self.rng.clone(), attempt).await.map_err(|fault| {
            let reason = fault
                .explain("s3:GetObject", &format!("the payload s3://{}/{}", pointer.bucket, pointer.key));
            match fault.class {
                ErrorKind::Missing | ErrorKind::BadRequest => Failure::reject(reason),
                // Without the permission to list, S3 says the same of a missing object.
                ErrorKind::Denied => Failure::retry(reason),
                _ => Failure::unavailable(reason),
            }
        })
    }

    pub async fn delete(&self, mapping: &str, pointer: &Pointer) {
        let request = self.deleter.delete_object().bucket(&pointer.bucket).key(&pointer.key);
        if let Err(fault) =
            aws::retry_briefly(&mut self.rng.clone(), || aws::call(DEADLINE, request.clone().send())).await
        {
            let reason = fault.explain("s3:DeleteObject", &format!("the bucket {}", pointer.bucket));
            warn!(mapping, key = pointer.key, reason, "a handled payload could not be deleted");
        }
    }
}

fn pointer_of(message: &Message) -> Option<&Pointer> {
    match &message.payload {
        Payload::Stored(pointer) => Some(pointer),
        _ => None,
    }
}
