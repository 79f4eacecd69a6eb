//! What a service must provide for its shards to be leased, read and checkpointed.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bytes::Bytes;
use tokio::sync::Semaphore;
use tokio::time::Instant;

use super::checkpoint::ShardPosition;
use crate::aws::{AwsClock, AwsError, Clients, retry_briefly};
use crate::record::{Error, SourceDetails};

/// One stream of one service. The source is generic over it, so a record costs no dynamic call.
pub(crate) trait ShardedStream: Sized + Send + Sync + 'static {
    /// A reader's place in one shard, such as an iterator. The default has none yet.
    type Reader: Default + Send + 'static;
    type Aggregate: Aggregate;

    const LIMITS: ReadLimits;
    /// The IAM actions to name when a listing or a read is refused.
    const LIST_PERMISSION: &'static str;
    const READ_PERMISSION: &'static str;

    /// Arrival times are rounded down to a multiple of this.
    #[cfg_attr(not(feature = "cli"), allow(dead_code))]
    const TIME_PRECISION: Duration;
    /// Whether a page's `behind` is the service's own word. No record is ever skipped on an estimate.
    const TELLS_LAG: bool;
    /// Whether the service refuses to read from a sequence number whose record has expired.
    const TELLS_EXPIRY: bool;

    /// Looks up the stream that a mapping names.
    fn find(
        clients: &mut Clients,
        address: &str,
    ) -> impl Future<Output = Result<FoundStream<Self>, Error>> + Send;

    fn arn(&self) -> &Arc<str>;

    /// The short name, under which a bucket keeps its dead letters.
    fn name(&self) -> &str;

    /// What a Lambda function's event names as its source, if that is not the stream.
    fn event_source_arn(&self) -> Option<Arc<str>> {
        None
    }

    /// What a handler is told about where a record came from.
    fn details(&self, shard: &Arc<str>, record: &RawRecord, sub_sequence: Option<u32>) -> SourceDetails;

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
    fn has_expired(&self, listing: &ShardListing, shard: &str) -> bool;

    /// If the last listing has all the shards that there will ever be, what to say once they are finished.
    fn closing_notice(&self) -> Option<String> {
        None
    }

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

pub(crate) struct FoundStream<S> {
    pub stream: S,
    pub clock: AwsClock,
    pub region: String,
}

/// Lists the shards for a start or a command, which waits for the answer.
pub(crate) async fn find_shards<S: ShardedStream>(
    stream: &S,
    rng: &mut fastrand::Rng,
) -> Result<ShardListing, Error> {
    let listing = retry_briefly(rng, || stream.list_shards()).await;
    listing.map_err(|error| error.to_error(S::LIST_PERMISSION, stream.label()))
}

/// Whether the listing lacks this shard and has a later one. Where ids rise, it is then not merely too old.
pub(crate) fn is_passed_over(listing: &ShardListing, shard: &str) -> bool {
    let has_later_shard = listing.keys().next_back().is_some_and(|last| **last > *shard);
    has_later_shard && !listing.contains_key(shard)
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
    /// The rates hold only while reads are throttled, or find nothing. The service publishes none.
    pub is_backlog_unpaced: bool,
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

/// A record with no time counts as new, so that it is never taken for too old.
pub(crate) fn arrival(seconds: Option<f64>) -> SystemTime {
    let time = seconds
        .and_then(|seconds| UNIX_EPOCH.checked_add(Duration::from_millis((seconds * 1000.0).round() as u64)));
    time.unwrap_or_else(SystemTime::now)
}

pub(crate) struct RecordPage {
    /// An empty page means neither that the shard has ended, nor that reading has caught up.
    pub records: Vec<RawRecord>,
    /// How far the page is behind the shard's newest record. Zero says that reading has caught up, which
    /// closes idle windows, and with [`ShardedStream::TELLS_LAG`] lets the next owner skip ahead.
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shard_has_expired_only_if_the_listing_lacks_it_and_has_a_later_one() {
        let listing: ShardListing = [("2".into(), Vec::new()), ("4".into(), Vec::new())].into();
        let expired = ["1", "2", "3", "4", "5"].map(|shard| is_passed_over(&listing, shard));
        assert_eq!(expired, [true, false, true, false, false]);
    }
}
