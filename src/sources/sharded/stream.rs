//! What a service must provide for its shards to be leased, read and checkpointed.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use tokio::sync::Semaphore;
use tokio::time::Instant;

use super::checkpoint::ShardPosition;
use crate::aws::AwsError;

/// One stream of one service. The source is generic over it, so a record costs no dynamic call.
pub(crate) trait ShardedStream: Send + Sync + 'static {
    /// A reader's place in one shard, such as an iterator. The default has none yet.
    type Reader: Default + Send + 'static;
    type Aggregate: Aggregate;

    const LIMITS: ReadLimits;
    /// The IAM actions to name when a listing or a read is refused.
    const LIST_PERMISSION: &'static str;
    const READ_PERMISSION: &'static str;

    /// The stream as messages for people name it.
    fn label(&self) -> &str;

    /// Tells this stream from all others, even from an earlier one of its name. The lease table stores it.
    fn identity(&self) -> String;

    /// How long the stream kept its records when it was opened.
    fn retention(&self) -> Duration;

    /// The retention now. It is an error if the stream has been replaced by another of its name.
    fn check_stream(&self) -> impl Future<Output = Result<Duration, AwsError>> + Send;

    fn list_shards(&self) -> impl Future<Output = Result<ShardListing, AwsError>> + Send;

    /// Whether the listing lacks this shard because it has expired, and not because it is too new.
    fn has_expired(listing: &ShardListing, shard: &str) -> bool;

    /// False if the service pushes pages of a size that it chooses. The limits then do not apply.
    fn is_polled(&self) -> bool;

    fn read_page(
        &self,
        reader: &mut Self::Reader,
        request: PageRequest,
    ) -> impl Future<Output = Result<RecordPage, PageError>> + Send;

    /// Makes the reader forget its place, so that its next read starts where the request says.
    fn rewind(reader: &mut Self::Reader);

    /// Whether the service refused the sequence number that a read was to start at.
    fn is_unknown_position(error: &AwsError) -> bool;
}

/// Many user records that were packed into one record of the stream, and are not all taken yet.
pub(crate) trait Aggregate: Sized + Send + 'static {
    /// A quick test, made for every record. If it is false, the data is surely no aggregate.
    fn may_be(data: &[u8]) -> bool;

    /// `None` unless the data is a sound aggregate, with at least one record.
    fn open(data: &[u8]) -> Option<Self>;

    fn take(&mut self) -> Option<SubRecord>;

    fn is_empty(&self) -> bool;

    /// About how much memory it holds.
    fn size(&self) -> usize;
}

pub(crate) struct SubRecord {
    pub sub_sequence: u32,
    pub key: Arc<str>,
    pub data: Bytes,
}

/// A service's quotas for one shard, which all its polling consumers share.
#[derive(Debug, Clone, Copy)]
pub(crate) struct ReadLimits {
    pub calls_a_second: f64,
    pub bytes_a_second: f64,
    /// The longest that the service itself throttles a shard after a large page.
    pub longest_gap: Duration,
    /// The most records that one call may ask for.
    pub page_records: usize,
    /// The size of the largest record that a stream usually takes.
    pub record_bytes: usize,
}

/// Each shard that still has records or can take them, and its parents.
pub(crate) type ShardListing = BTreeMap<Arc<str>, Vec<Arc<str>>>;

pub(crate) struct PageRequest {
    pub shard: Arc<str>,
    /// Used only if the reader has no place, as when its iterator has expired.
    pub from: Start,
    /// The most records to return.
    pub limit: usize,
    /// The memory that is set aside for the records.
    pub reserved_bytes: usize,
    /// A larger reply may borrow the difference here, at one permit for each byte.
    pub spare_bytes: Arc<Semaphore>,
}

pub(crate) enum PageError {
    /// The reply had about this many bytes of records. There was no memory for it, so it was dropped unread.
    TooLarge(usize),
    Aws(AwsError),
}

/// A record as the stream holds it. It may be an aggregate.
pub(crate) struct RawRecord {
    /// A decimal number of any length, which rises within the shard.
    pub sequence: Arc<str>,
    pub key: Option<Arc<str>>,
    pub data: Bytes,
    pub arrived_at: SystemTime,
    pub is_encrypted: bool,
}

pub(crate) struct RecordPage {
    /// An empty page means neither that the shard has ended, nor that reading has caught up.
    pub records: Vec<RawRecord>,
    /// How far the page is behind the shard's newest record. Zero promises that reading has caught up, which
    /// closes idle windows and lets the next owner skip ahead. An estimate must therefore err high.
    pub behind: Duration,
    /// The shard is closed, and no page follows.
    pub is_last: bool,
    /// The service made the page no earlier than this. It may be read much later.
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
