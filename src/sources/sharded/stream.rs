//! What a stream of shards gives its reader.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use tokio::time::Instant;

use super::checkpoint::ShardPosition;

/// Each shard that still has records or can take them, and its parents.
pub(crate) type ShardListing = BTreeMap<Arc<str>, Vec<Arc<str>>>;

/// A Kinesis record, which may be an aggregate.
pub(crate) struct RawRecord {
    pub sequence: Arc<str>,
    pub key: Option<Arc<str>>,
    pub data: Bytes,
    pub arrived_at: SystemTime,
    pub is_encrypted: bool,
}

pub(crate) struct RecordPage {
    /// None at all means neither that the shard has ended, nor that reading has caught up.
    pub records: Vec<RawRecord>,
    pub behind: Duration,
    pub is_last: bool,
    /// Kinesis made the page no earlier than this. It may be read much later.
    pub asked_at: Instant,
}

/// Where in a shard to read from.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Start {
    Oldest,
    Time(SystemTime),
    At(Arc<str>),
    After(Arc<str>),
}

impl Start {
    /// Where to find what follows a position. With no position, the shard is read from `origin`.
    pub fn resuming(
        after: Option<&ShardPosition>,
        quiet_until: Option<SystemTime>,
        initial_position: &Self,
    ) -> Self {
        match (after, quiet_until, initial_position) {
            (None, Some(time), Self::Time(first)) => Self::Time(time.max(*first)),
            (_, Some(time), _) => Self::Time(time),
            (None, None, _) => initial_position.clone(),
            // Inside an aggregate, the whole record is read again.
            (Some(ShardPosition { sequence, sub_sequence: Some(_) }), ..) => Self::At(Arc::clone(sequence)),
            (Some(ShardPosition { sequence, sub_sequence: None }), ..) => Self::After(Arc::clone(sequence)),
        }
    }
}
