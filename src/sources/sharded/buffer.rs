//! The records of a shard that were read, and are not deliveries yet.
//!
//! A small record takes fifteen times the memory as a delivery that it takes inside an aggregate. So
//! pages are kept as they came, and aggregates are opened as room is made.

use std::collections::VecDeque;
use std::sync::Arc;

use super::checkpoint::ShardPosition;
use super::stream::RawRecord;
use crate::sources::kinesis::aggregate::{self, KplAggregate};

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
    /// Nothing more of its Kinesis record follows.
    pub is_last_sub_record: bool,
}

#[derive(Default)]
pub(crate) struct RecordBuffer {
    records: VecDeque<RawRecord>,
    /// The aggregate that is being taken apart, and its cost.
    open: Option<(RawRecord, KplAggregate, usize)>,
    bytes: usize,
}

impl RecordBuffer {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn is_empty(&self) -> bool {
        self.records.is_empty() && self.open.is_none()
    }

    /// Keeps the records after `last_read` that fit in `room` bytes, and always one. False if some were left.
    pub fn fill(&mut self, records: Vec<RawRecord>, last_read: Option<&ShardPosition>, room: usize) -> bool {
        let mut has_new_record = false;
        for raw in records {
            if Some(&ShardPosition { sequence: Arc::clone(&raw.sequence), sub_sequence: None }) <= last_read {
                continue;
            }
            if has_new_record && self.bytes + cost(&raw.data) > room {
                return false;
            }
            // The record that reading stopped inside may have nothing left.
            has_new_record |= last_read.is_none_or(|last| last.sequence != raw.sequence);
            self.bytes += cost(&raw.data);
            self.records.push_back(raw);
        }
        true
    }

    /// Whether taking the next record needs more memory than it frees.
    pub fn next_needs_room(&self) -> bool {
        self.open.is_some() || self.records.front().is_some_and(|raw| aggregate::has_magic(&raw.data))
    }

    pub fn take(&mut self, opens_aggregates: bool) -> Option<UserRecord> {
        if self.open.is_none() {
            let mut record = self.records.pop_front()?;
            self.bytes -= cost(&record.data);
            let Some(parts) = opens_aggregates.then(|| aggregate::open(&record.data)).flatten() else {
                return Some(UserRecord { record, sub_sequence: None, is_last_sub_record: true });
            };
            record.data = bytes::Bytes::new();
            let size = parts.size() + OVERHEAD;
            self.bytes += size;
            self.open = Some((record, parts, size));
        }
        let (outer, parts, size) = self.open.as_mut()?;
        let (sub_sequence, is_last_sub_record) = (parts.take()?, parts.is_empty());
        let (sequence, arrived_at, is_encrypted) =
            (Arc::clone(&outer.sequence), outer.arrived_at, outer.is_encrypted);
        if is_last_sub_record {
            self.bytes -= *size;
            self.open = None;
        }
        let record = RawRecord {
            sequence,
            key: Some(sub_sequence.key),
            data: sub_sequence.data,
            arrived_at,
            is_encrypted,
        };
        Some(UserRecord { record, sub_sequence: Some(sub_sequence.number), is_last_sub_record })
    }
}
