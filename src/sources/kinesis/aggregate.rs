//! KPL aggregates: many user records inside one Kinesis record.

use std::sync::Arc;

use bytes::Bytes;
use md5::{Digest, Md5};
use prost::Message;

use crate::sources::sharded::stream::{Aggregate, SubRecord};

const MAGIC: [u8; 4] = [0xF3, 0x89, 0x9A, 0xC2];
const DIGEST_SIZE: usize = 16;

#[derive(Message)]
struct AggregateMessage {
    #[prost(string, repeated, tag = "1")]
    partition_keys: Vec<String>,
    #[prost(message, repeated, tag = "3")]
    records: Vec<AggregateEntry>,
}

#[derive(Message)]
struct AggregateEntry {
    #[prost(uint64, optional, tag = "1")]
    partition_key_index: Option<u64>,
    #[prost(bytes = "vec", optional, tag = "3")]
    data: Option<Vec<u8>>,
}

/// The records inside an aggregate that are not taken yet. They take about the room that it did.
pub(crate) struct KplAggregate {
    keys: Vec<Arc<str>>,
    data: Vec<u8>,
    /// For each record, the index of its key and the end of its data.
    records: Vec<(u32, u32)>,
    taken: usize,
}

impl Aggregate for KplAggregate {
    fn may_be(data: &[u8]) -> bool {
        data.starts_with(&MAGIC)
    }

    /// The KCL drops an aggregate if a key in it belongs to another shard. Here nothing is ever dropped.
    fn open(data: &[u8]) -> Option<Self> {
        let (message, digest) = data.strip_prefix(&MAGIC)?.split_last_chunk::<DIGEST_SIZE>()?;
        if Md5::digest(message)[..] != digest[..] {
            return None;
        }
        let aggregate =
            AggregateMessage::decode(message).ok().filter(|aggregate| !aggregate.records.is_empty())?;
        let keys: Vec<Arc<str>> = aggregate.partition_keys.into_iter().map(Arc::from).collect();
        let mut data = Vec::with_capacity(message.len());
        let mut records = Vec::with_capacity(aggregate.records.len());
        for entry in aggregate.records {
            let key = entry.partition_key_index.filter(|&index| index < keys.len() as u64)?;
            data.extend_from_slice(&entry.data?);
            records.push((key as u32, data.len() as u32));
        }
        data.shrink_to_fit();
        Some(Self { keys, data, records, taken: 0 })
    }

    /// The data is copied, so that a record that stays for long does not keep all the others'.
    fn take(&mut self) -> Option<SubRecord> {
        let &(key, end) = self.records.get(self.taken)?;
        let start = self.taken.checked_sub(1).map_or(0, |previous| self.records[previous].1);
        self.taken += 1;
        Some(SubRecord {
            sub_sequence: self.taken as u32 - 1,
            key: Arc::clone(&self.keys[key as usize]),
            data: Bytes::copy_from_slice(&self.data[start as usize..end as usize]),
        })
    }

    fn is_empty(&self) -> bool {
        self.taken == self.records.len()
    }

    fn size(&self) -> usize {
        let keys: usize = self.keys.iter().map(|key| key.len() + 48).sum();
        keys + self.data.len() + size_of_val(&self.records[..])
    }
}
