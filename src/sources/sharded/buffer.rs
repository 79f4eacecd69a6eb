//! The records of a shard that were read, and are not deliveries yet.
//!
//! A small record takes fifteen times the memory as a delivery that it takes inside an aggregate. So
//! pages are kept as they came, and aggregates are opened as room is made.

use std::collections::VecDeque;
use std::fmt::Write;
use std::sync::Arc;
use std::time::SystemTime;

use super::checkpoint::ShardPosition;
use super::stream::{Aggregate, RawRecord};

/// What a record costs beyond its data: its id, key and position, and the bookkeeping.
const OVERHEAD: usize = 768;

pub(crate) fn cost(data: &[u8]) -> usize {
    data.len() + OVERHEAD
}

/// A user's record.
pub(crate) struct UserRecord {
    pub record: RawRecord,
    /// Its number, if it was inside an aggregate.
    pub sub_sequence: Option<u32>,
    /// Nothing more of its record in the stream follows.
    is_last_sub_record: bool,
}

impl UserRecord {
    pub fn position(&self) -> ShardPosition {
        let sub_sequence = self.sub_sequence.filter(|_| !self.is_last_sub_record);
        ShardPosition { sequence: Arc::clone(&self.record.sequence), sub_sequence }
    }

    /// A KCL checkpoint names a record's last sub-record by its number, and a plain record as number 0.
    pub fn has_number(&self, position: &ShardPosition) -> bool {
        position.sub_sequence == Some(self.sub_sequence.unwrap_or(0))
            && position.sequence == self.record.sequence
    }

    /// Replaces the text with its id, which is `SHARD:SEQUENCE`, and inside an aggregate also `:SUB_SEQUENCE`.
    pub fn write_id(&self, shard: &str, id: &mut String) {
        id.clear();
        id.extend([shard, ":", &self.record.sequence]);
        if let Some(number) = self.sub_sequence {
            write!(id, ":{number}").expect("a string grows");
        }
    }
}

/// An aggregate that is being taken apart.
struct OpenAggregate<A> {
    /// The record that held it, without its data.
    outer: RawRecord,
    rest: A,
    cost: usize,
}

pub(crate) struct RecordBuffer<A> {
    records: VecDeque<RawRecord>,
    open: Option<OpenAggregate<A>>,
    bytes: usize,
}

impl<A> Default for RecordBuffer<A> {
    fn default() -> Self {
        Self { records: VecDeque::new(), open: None, bytes: 0 }
    }
}

impl<A: Aggregate> RecordBuffer<A> {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// An aggregate counts as one.
    pub fn len(&self) -> usize {
        self.records.len() + usize::from(self.open.is_some())
    }

    pub fn is_empty(&self) -> bool {
        self.records.is_empty() && self.open.is_none()
    }

    /// Keeps the records after `last_read` that fit in `room` bytes, and always one. False if some were left.
    pub fn fill(&mut self, records: Vec<RawRecord>, last_read: Option<&ShardPosition>, room: usize) -> bool {
        self.records.reserve(records.len());
        let mut has_new_record = false;
        for raw in records {
            if !has_new_record && Some(&ShardPosition::whole(&raw.sequence)) <= last_read {
                continue;
            }
            if has_new_record && self.bytes + cost(&raw.data) > room {
                return false;
            }
            // The record that reading stopped inside may have nothing left.
            has_new_record = has_new_record || last_read.is_none_or(|last| last.sequence != raw.sequence);
            self.bytes += cost(&raw.data);
            self.records.push_back(raw);
        }
        true
    }

    /// The sequence number and the arrival time of the next record.
    pub fn peek(&self) -> Option<(&Arc<str>, SystemTime)> {
        let next = self.open.as_ref().map(|open| &open.outer).or(self.records.front())?;
        Some((&next.sequence, next.arrived_at))
    }

    /// Whether taking the next record needs more memory than it frees.
    pub fn next_needs_room(&self) -> bool {
        self.open.is_some() || self.records.front().is_some_and(|raw| A::may_be(&raw.data))
    }

    pub fn take(&mut self, opens_aggregates: bool) -> Option<UserRecord> {
        if self.open.is_none() {
            let mut record = self.records.pop_front()?;
            self.bytes -= cost(&record.data);
            let aggregate = if opens_aggregates { A::open(&record.data) } else { None };
            let Some(aggregate) = aggregate else {
                return Some(UserRecord { record, sub_sequence: None, is_last_sub_record: true });
            };
            record.data = bytes::Bytes::new();
            let cost = aggregate.size() + OVERHEAD;
            self.bytes += cost;
            self.open = Some(OpenAggregate { outer: record, rest: aggregate, cost });
        }
        self.take_sub_record()
    }

    fn take_sub_record(&mut self) -> Option<UserRecord> {
        let open = self.open.as_mut()?;
        let inner = open.rest.take()?;
        let record = RawRecord {
            sequence: Arc::clone(&open.outer.sequence),
            key: Some(inner.key),
            data: inner.data,
            arrived_at: open.outer.arrived_at,
            is_encrypted: open.outer.is_encrypted,
        };
        let is_last_sub_record = open.rest.is_empty();
        if is_last_sub_record {
            self.bytes -= open.cost;
            self.open = None;
        }
        Some(UserRecord { record, sub_sequence: Some(inner.sub_sequence), is_last_sub_record })
    }
}
