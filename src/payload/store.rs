//! Fetches large payloads from the one bucket that a mapping trusts.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tracing::warn;

use super::{Filters, Payload, Pointer};
use crate::Failure;
use crate::aws::{self, Class, Fault};
use crate::dispatch::Item;
use crate::handler::Message;

const DEADLINE: Duration = Duration::from_secs(10);
const KIB: usize = 1024;

pub(crate) struct Store {
    /// Used on the handlers' runtime. The other is the engine's, which may share no connection with it.
    pub fetcher: aws_sdk_s3::Client,
    pub deleter: aws_sdk_s3::Client,
    pub filters: Arc<Filters>,
    /// The KiB that the whole worker may have fetched at once, and how many those are in all.
    pub memory: (Arc<Semaphore>, usize),
    pub max_size: usize,
    pub rng: fastrand::Rng,
}

enum Fetched {
    Body(Bytes),
    /// It is larger than was allowed for, and was left unread.
    Larger(usize),
}

impl Store {
    pub fn memory(bytes: usize) -> (Arc<Semaphore>, usize) {
        (Arc::new(Semaphore::new(bytes / KIB)), bytes / KIB)
    }

    /// Replaces each pointer with its payload or a failure. The permit stands for their memory.
    ///
    /// A call reserves for all its payloads at once, since calls that each held a part could wait on
    /// each other for ever. Payloads that need more than there is go alone.
    pub async fn fetch(&self, items: &mut [Item]) -> Option<OwnedSemaphorePermit> {
        let stored = |(place, item): (usize, &Item)| match &item.message.payload {
            Payload::Stored(pointer) => {
                Some((place, Pointer { size: pointer.size.min(self.max_size), ..Pointer::clone(pointer) }))
            }
            _ => None,
        };
        let mut pointers: Vec<_> = items.iter().enumerate().filter_map(stored).collect();
        'reserve: while !pointers.is_empty() {
            let kib = pointers
                .iter()
                .map(|(_, pointer)| pointer.size.div_ceil(KIB))
                .sum::<usize>()
                .min(self.memory.1);
            let permit = Arc::clone(&self.memory.0).acquire_many_owned(kib as u32).await.ok()?;
            let mut bodies = Vec::new();
            for (place, pointer) in &mut pointers {
                match self.get(pointer).await {
                    Ok(Fetched::Larger(size)) => {
                        pointer.size = size;
                        continue 'reserve;
                    }
                    Ok(Fetched::Body(body)) => bodies.push((*place, Ok(body))),
                    Err(failure) => bodies.push((*place, Err(failure))),
                }
            }
            for (place, body) in bodies {
                items[place].message = Arc::new(self.complete(&items[place].message, body));
            }
            return Some(permit);
        }
        None
    }

    fn complete(&self, message: &Message, body: Result<Bytes, Failure>) -> Message {
        let mut message = message.clone();
        let is_wanted = body.and_then(|body| {
            message.body = body;
            self.filters.admit(&message)
        });
        message.payload =
            is_wanted.map_or_else(
                Payload::from,
                |is_wanted| if is_wanted { Payload::Ready } else { Payload::Unwanted },
            );
        message
    }

    async fn get(&self, pointer: &Pointer) -> Result<Fetched, Failure> {
        let attempt = || async {
            let object = aws::call(
                DEADLINE,
                self.fetcher.get_object().bucket(&pointer.bucket).key(&pointer.key).send(),
            )
            .await?;
            let size = object.content_length.and_then(|size| usize::try_from(size).ok());
            let size = size.ok_or_else(|| Fault::transient("the reply has no length"))?;
            if size > self.max_size {
                let problem =
                    format!("it has {size} bytes, and `max_buffer` limits a payload to {}", self.max_size);
                return Err(Fault::new(Class::BadRequest, problem));
            }
            if size > pointer.size {
                return Ok(Fetched::Larger(size));
            }
            let (mut body, mut stream) = (Vec::with_capacity(size), object.body);
            let silent = |_| Fault::transient("the download stalled");
            while let Some(chunk) = tokio::time::timeout(DEADLINE, stream.next()).await.map_err(silent)? {
                body.extend_from_slice(
                    &chunk.map_err(|error| Fault::transient(crate::error::with_causes(&error)))?,
                );
            }
            Ok(Fetched::Body(body.into()))
        };
        aws::retry_briefly(&mut self.rng.clone(), attempt).await.map_err(|fault| {
            let reason = fault
                .explain("s3:GetObject", &format!("the payload s3://{}/{}", pointer.bucket, pointer.key));
            match fault.class {
                Class::Missing | Class::BadRequest => Failure::reject(reason),
                // Without the permission to list, S3 says the same of a missing object.
                Class::Denied => Failure::retry(reason),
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
