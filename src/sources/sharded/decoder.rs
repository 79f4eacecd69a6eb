//! Turns a shard's records into deliveries.

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use rustc_hash::FxBuildHasher;
use tokio::time::Instant;

use super::buffer::UserRecord;
use super::shard::LeasedShard;
use super::stream::{Aggregate, RawRecord, ShardedStream};
use super::stream_windows::OpenWindow;
use crate::aws::AwsClock;
use crate::record::{Message, Payload, Window};
use crate::source::{Delivery, Demand, Partition, Token};

/// Names one holding of a shard's lease, so that nothing left over from an earlier one is mistaken for it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct LeaseEpoch(pub u64);

/// No shard has this epoch.
const WHOLE_STREAM: LeaseEpoch = LeaseEpoch(0);

pub(crate) type CallAges = BTreeMap<LeaseEpoch, Vec<Duration>>;

pub(crate) struct RecordDecoder<S> {
    pub stream: Arc<S>,
    /// A shard is cut into this many partitions, by key.
    pub parallelism: u32,
    pub opens_aggregates: bool,
    /// The whole shard is handled in order, and not only each of its keys.
    pub is_one_key: bool,
    pub max_record_age: Option<Duration>,
    pub tumbling_window: Option<Duration>,
    /// If windows span the stream, the key of every record. They are then all in one partition too.
    pub stream_key: Option<Arc<str>>,
    pub clock: AwsClock,
    pub tokens_issued: u64,
    /// Kept, so that an id costs one allocation.
    pub id_buffer: String,
}

impl<S: ShardedStream> RecordDecoder<S> {
    pub fn partitions(&self, epoch: LeaseEpoch) -> impl Iterator<Item = Partition> + use<S> {
        let count = u64::from(self.parallelism);
        let first = self.calling_epoch(epoch).0 * count;
        (first..first + count).map(Partition)
    }

    /// Under which epoch a shard's calls run. One call of a whole stream's window has records of many shards.
    pub fn calling_epoch(&self, epoch: LeaseEpoch) -> LeaseEpoch {
        if self.stream_key.is_some() { WHOLE_STREAM } else { epoch }
    }

    fn epoch_of(&self, partition: Partition) -> LeaseEpoch {
        LeaseEpoch(partition.0 / u64::from(self.parallelism))
    }

    /// How long each running call has run, by shard.
    pub fn call_ages(&self, now: Instant, demand: &dyn Demand) -> CallAges {
        let mut ages = CallAges::new();
        for (partition, started_at) in demand.running_calls() {
            ages.entry(self.epoch_of(partition)).or_default().push(now - started_at);
        }
        ages
    }

    /// Takes records out of the shard's buffer, while the shard holds less than `limit` bytes. The buffer
    /// alone may pass that, so deliveries may always take `least` bytes, or else batches would be of one.
    /// If windows span the stream, only the records of `open` are taken.
    pub(super) fn admit(
        &mut self,
        now: Instant,
        epoch: LeaseEpoch,
        shard: &mut LeasedShard<S>,
        least: usize,
        limit: usize,
        open: Option<&OpenWindow>,
    ) -> Vec<Delivery> {
        // Aggregates and windows may take only a few records at a time.
        let takes_all = open.is_none() && !shard.reading.has_aggregates;
        let expected = if takes_all { shard.buffer.len() } else { 0 };
        let mut deliveries = Vec::with_capacity(expected);
        shard.tracker.reserve(expected);
        while shard.in_flight.bytes <= least || shard.memory() < limit || !shard.buffer.next_needs_room() {
            if open.is_some_and(|open| !open.takes_next_of(shard)) {
                break;
            }
            let Some(next) = shard.buffer.take(self.opens_aggregates) else { break };
            if shard.windows.is_open() {
                deliveries.extend(self.close_window(epoch, shard, Some(next.record.arrived_at)));
            }
            deliveries.extend(self.deliver(now, epoch, shard, next, open));
        }
        deliveries
    }

    fn window_for(&self, shard: &mut LeasedShard<S>, arrived_at: SystemTime) -> Option<Window> {
        let length = self.tumbling_window?;
        let open = |start, end| {
            Window::new(
                Arc::clone(self.stream.arn()),
                self.stream.event_source_arn(),
                Some(Arc::clone(&shard.id)),
                start,
                end,
            )
        };
        Some(shard.windows.join(arrived_at, length, open))
    }

    /// The marker that closes the open window, if reading has passed its end. `None` is the shard's end.
    pub(super) fn close_window(
        &mut self,
        epoch: LeaseEpoch,
        shard: &mut LeasedShard<S>,
        read_up_to: Option<SystemTime>,
    ) -> Option<Delivery> {
        let window = shard.windows.close(read_up_to)?;
        let sequence = Arc::clone(&shard.tracker.last_read()?.sequence);
        let end = window.end();
        let marker = self.window_end(epoch, &shard.id, sequence, window);
        shard.tracker.mark(marker.token, end);
        shard.in_flight.add(&[]);
        Some(marker)
    }

    /// The marker that closes a window of the whole stream. `None` if windows do not span it.
    pub(super) fn close_stream_window(&mut self, window: Window) -> Option<Delivery> {
        let key = self.stream_key.clone()?;
        Some(self.window_end(WHOLE_STREAM, &key, Arc::default(), window))
    }

    fn window_end(
        &mut self,
        epoch: LeaseEpoch,
        key: &Arc<str>,
        sequence: Arc<str>,
        window: Window,
    ) -> Delivery {
        self.tokens_issued += 1;
        let id = format!("{key}:window-end");
        let end = RawRecord {
            sequence,
            key: None,
            data: Bytes::new(),
            arrived_at: window.end(),
            is_encrypted: false,
        };
        let details = self.stream.details(key, &end, None);
        let marker = Message::new(id.into(), end.data, Some(Arc::clone(key)), details);
        let message = Arc::new(Message { payload: Payload::WindowEnd, window: Some(window), ..marker });
        Delivery {
            token: Token(self.tokens_issued),
            message,
            attempt: 1,
            redelivery: Default::default(),
            partition: Partition(epoch.0),
            expires_at: None,
        }
    }

    fn deliver(
        &mut self,
        now: Instant,
        epoch: LeaseEpoch,
        shard: &mut LeasedShard<S>,
        next: UserRecord,
        open: Option<&OpenWindow>,
    ) -> Option<Delivery> {
        if !self.opens_aggregates && S::Aggregate::may_be(&next.record.data) {
            shard.tracker.keep_to_low_water_mark();
        } else if shard.tracker.last_read().is_some_and(|last| next.has_number(last)) {
            return None;
        }
        self.tokens_issued += 1;
        let token = Token(self.tokens_issued);
        if !shard.tracker.read(token, next.record.key.as_ref(), next.position(), next.record.arrived_at) {
            return None;
        }
        next.write_id(&shard.id, &mut self.id_buffer);
        let source = self.stream.details(&shard.id, &next.record, next.sub_sequence);
        let RawRecord { key, data: body, arrived_at, .. } = next.record;
        shard.in_flight.add(&body);

        let count = u64::from(self.parallelism);
        let hash = || key.as_ref().map_or(token.0, |key| FxBuildHasher.hash_one(key));
        let lane = if count > 1 { hash() % count } else { 0 };
        let age = || self.clock.at(now).duration_since(arrived_at).unwrap_or_default();
        let expires_at = self.max_record_age.map(|most| now + most.saturating_sub(age()));
        let window = match open {
            Some(open) => Some(open.window.clone()),
            None => self.window_for(shard, arrived_at),
        };
        let key = if self.is_one_key {
            Some(Arc::clone(self.stream_key.as_ref().unwrap_or(&shard.id)))
        } else {
            key
        };
        let message =
            Arc::new(Message { window, ..Message::new(self.id_buffer.as_str().into(), body, key, source) });
        Some(Delivery {
            token,
            message,
            attempt: 1,
            redelivery: Default::default(),
            partition: Partition(self.calling_epoch(epoch).0 * count + lane),
            expires_at,
        })
    }
}
