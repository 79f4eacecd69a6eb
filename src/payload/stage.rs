//! What is done to each delivery on its way from the source to dispatch.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use tracing::warn;

use super::reservation::MemoryPool;
use super::{Fetcher, Filters, PayloadStore, Screen, sns, without_bom};
use crate::record::{Error, Failure, Message, Payload, Pointer};
use crate::source::event::EventSchema;
use crate::source::{Delivery, MappingSettings, Settlement, Token};

/// The memory for fetched payloads, which a worker's mappings share.
pub(crate) struct FetchMemory {
    pool: MemoryPool,
    max_size: usize,
}

impl FetchMemory {
    /// If any mapping fetches, half of `max_buffer` is set aside for that. Also returns what is left.
    pub fn split<'a>(
        max_buffer: usize,
        mut mappings: impl Iterator<Item = &'a MappingSettings>,
    ) -> (Self, usize) {
        let bytes = if mappings.any(|mapping| mapping.payload_bucket.is_some()) { max_buffer / 2 } else { 0 };
        let memory = Self { pool: MemoryPool::new(bytes), max_size: max_buffer };
        (memory, max_buffer - bytes)
    }
}

pub(crate) struct Payloads {
    mapping: Arc<str>,
    unwrapping: Unwrapping,
    bucket: Option<String>,
    pub screen: Arc<Screen>,
    pub fetcher: Option<Arc<Fetcher>>,
    /// If the mapping deletes payloads, those whose messages may yet be handled and deleted.
    to_delete: Option<BTreeMap<Token, Pointer>>,
    deletions: FuturesUnordered<BoxFuture<'static, ()>>,
}

impl Payloads {
    /// A mapping with a `payload_bucket` needs a `store`.
    pub fn new(
        settings: &MappingSettings,
        wants_raw_bodies: bool,
        store: Option<Arc<dyn PayloadStore>>,
        memory: &FetchMemory,
    ) -> Result<Self, Error> {
        let filters =
            Filters::compile(settings).map_err(|problem| settings.config_error("filters", problem))?;
        let screen = Arc::new(Screen::new(settings, filters));
        let fetcher = store.map(|store| Fetcher {
            store,
            screen: Arc::clone(&screen),
            memory: memory.pool.clone(),
            batch_bytes: settings.batch_bytes,
            max_size: memory.max_size,
        });
        let schema = settings.source.event_format().schema();
        let unwraps = settings.unwrap && !wants_raw_bodies;
        Ok(Self {
            mapping: settings.name().into(),
            unwrapping: Unwrapping::new(schema, unwraps, settings.payload_bucket.is_some()),
            bucket: settings.payload_bucket.clone(),
            screen,
            fetcher: fetcher.map(Arc::new),
            to_delete: settings.source.deletes_payloads().then(BTreeMap::new),
            deletions: FuturesUnordered::new(),
        })
    }

    /// Opens each delivery, and takes out those that match no filter.
    pub fn sift(&mut self, deliveries: &mut Vec<Delivery>) -> Vec<Token> {
        let unwanted = deliveries
            .extract_if(.., |delivery| !self.admit(&mut delivery.message))
            .map(|delivery| delivery.token)
            .collect();
        for delivery in deliveries {
            if let (Some(to_delete), Payload::Stored(pointer)) =
                (&mut self.to_delete, &delivery.message.payload)
            {
                to_delete.insert(delivery.token, Pointer::clone(pointer));
            }
        }
        unwanted
    }

    /// A dead letter or a retry still needs its payload.
    pub fn settled(&mut self, token: Token, settlement: &Settlement) {
        if !matches!(settlement, Settlement::Ack) {
            self.keep(token);
        }
    }

    pub fn keep(&mut self, token: Token) {
        self.to_delete.as_mut().and_then(|to_delete| to_delete.remove(&token));
    }

    /// Only now may the payload go: until its message was deleted, that could have come again.
    pub fn message_deleted(&mut self, token: Token) {
        let Some(pointer) = self.to_delete.as_mut().and_then(|to_delete| to_delete.remove(&token)) else {
            return;
        };
        let Some(fetcher) = &self.fetcher else { return };
        let store = Arc::clone(&fetcher.store);
        let mapping = Arc::clone(&self.mapping);
        self.deletions.push(Box::pin(async move {
            if let Err(reason) = store.delete(&pointer).await {
                warn!(
                    mapping = &*mapping,
                    key = pointer.key,
                    reason,
                    "a handled payload could not be deleted"
                );
            }
        }));
    }

    pub fn poll_progress(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if self.deletions.is_empty() { Poll::Pending } else { self.deletions.poll_next_unpin(cx).map(drop) }
    }

    pub fn is_busy(&self) -> bool {
        !self.deletions.is_empty()
    }

    pub fn warn_of_unmatched_filters(&self) {
        self.screen.filters.warn_of_unmatched(&self.mapping);
    }

    /// A message that cannot be opened goes on as a failure, so that it keeps its place in line.
    fn admit(&self, message: &mut Arc<Message>) -> bool {
        // A source may offer a record that it has rejected already.
        if message.is_window_end() || matches!(message.payload, Payload::Failed(_)) {
            return true;
        }
        let payload = match self.unwrapping.open(message) {
            Ok(Opened::Body) => self.screen.at_once(message),
            Ok(Opened::Pointer(pointer)) => follow(message, pointer, self.bucket.as_deref()),
            Err(failure) => failure.into(),
        };
        match payload {
            Payload::Unwanted => return false,
            Payload::Ready => {}
            payload => Arc::make_mut(message).payload = payload,
        }
        true
    }
}

/// Rejects a pointer that leads anywhere but to the mapping's bucket.
pub(crate) fn follow(message: &mut Arc<Message>, pointer: Pointer, bucket: Option<&str>) -> Payload {
    if bucket != Some(&pointer.bucket) {
        let problem = match bucket {
            Some(_) => "which is not this mapping's `payload_bucket`",
            None => "and this mapping sets no `payload_bucket`",
        };
        let reason = format!("the payload is in the bucket {:?}, {problem}", pointer.bucket);
        return Failure::reject(reason).into();
    }
    Arc::make_mut(message).attributes.retain(|name, _| !Pointer::is_marker(name));
    Payload::Stored(Box::new(pointer))
}

pub(crate) enum Opened {
    Body,
    Pointer(Pointer),
}

/// Which wrappings of a body a mapping opens.
#[derive(Clone, Copy)]
pub(crate) struct Unwrapping {
    envelopes: bool,
    pointers: bool,
}

impl Unwrapping {
    #[cfg(feature = "cli")]
    pub const ENVELOPES_ONLY: Self = Self { envelopes: true, pointers: false };

    /// A mapping that wants neither envelopes opened nor payloads fetched gets the body as it is.
    pub fn new(schema: &EventSchema, unwraps: bool, has_bucket: bool) -> Self {
        Self {
            envelopes: schema.has_envelopes && unwraps,
            pointers: schema.has_pointers && (unwraps || has_bucket),
        }
    }

    /// Takes a message out of its envelope, and says whether its body is here. `filter test` does the same.
    pub fn open(self, message: &mut Arc<Message>) -> Result<Opened, Failure> {
        if self.envelopes
            && let Some(unwrapped) = sns::unwrap(message)
        {
            *message = Arc::new(unwrapped?);
        }
        if self.pointers
            && let Some(pointer) = Pointer::read(without_bom(&message.body), &message.attributes)
        {
            return pointer.map(Opened::Pointer);
        }
        Ok(Opened::Body)
    }
}
