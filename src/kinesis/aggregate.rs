//! KPL aggregates: many user records inside one Kinesis record.

use std::sync::Arc;

use bytes::Bytes;
use md5::{Digest, Md5};
use prost::Message;

const MAGIC: [u8; 4] = [0xF3, 0x89, 0x9A, 0xC2];
const DIGEST_SIZE: usize = 16;

#[derive(Message)]
struct Aggregate {
    #[prost(string, repeated, tag = "1")]
    partition_keys: Vec<String>,
    #[prost(message, repeated, tag = "3")]
    records: Vec<Inner>,
}

#[derive(Message)]
struct Inner {
    #[prost(uint64, optional, tag = "1")]
    partition_key_index: Option<u64>,
    #[prost(bytes = "vec", optional, tag = "3")]
    data: Option<Vec<u8>>,
}

/// The partition key and data of each record inside, or `None` unless this is a sound aggregate.
///
/// The KCL drops an aggregate if a key in it belongs to another shard. Here nothing is ever dropped.
pub(super) fn open(data: &[u8]) -> Option<Vec<(Arc<str>, Bytes)>> {
    let (message, digest) = data.strip_prefix(&MAGIC)?.split_last_chunk::<DIGEST_SIZE>()?;
    if Md5::digest(message)[..] != digest[..] {
        return None;
    }
    let aggregate = Aggregate::decode(message).ok().filter(|aggregate| !aggregate.records.is_empty())?;
    let keys: Vec<Arc<str>> = aggregate.partition_keys.into_iter().map(Arc::from).collect();
    let unpack = |inner: Inner| {
        let key = keys.get(usize::try_from(inner.partition_key_index?).ok()?)?;
        Some((Arc::clone(key), inner.data?.into()))
    };
    aggregate.records.into_iter().map(unpack).collect()
}
