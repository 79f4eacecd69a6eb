//! Reads a time range of every shard, with no lease and no checkpoint.

use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures_util::{StreamExt, stream};
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep_until};

use crate::aws::{AwsClock, AwsError, Clients, ErrorKind, retry_briefly};
use crate::record::Error;
use crate::source::admin::{ScannedRecord, StreamScan, TimeRange};
use crate::sources::sharded::buffer::RecordBuffer;
use crate::sources::sharded::consumer::read_page;
use crate::sources::sharded::stream::{
    FoundStream, RawRecord, RecordPage, ShardedStream, Start, find_shards,
};

const SHARDS_AT_ONCE: usize = 16;
/// The share of a shard's read limits that a scan takes. The rest is left to the workers.
const SHARE_OF_LIMITS: f64 = 0.5;
/// A large page would get the shard's other readers throttled for seconds.
const PAGE_BYTES: usize = 1 << 20;
const FIRST_PAGE_RECORDS: usize = 100;
/// AWS's clock is known only to the second, and a record that was just sent must be in the range.
const CLOCK_MARGIN: Duration = Duration::from_secs(2);

/// A range with no end stops at the present, so that a busy stream cannot keep the scan going.
pub(crate) async fn scan<S: ShardedStream>(
    clients: &mut Clients,
    address: &str,
    range: TimeRange,
) -> Result<StreamScan, Error> {
    let FoundStream { stream, clock, .. } = S::find(clients, address).await?;
    let shards = find_shards(&stream, &mut clients.rng).await?;
    let now = clock.at(Instant::now()) + CLOCK_MARGIN;
    let until = range.until.map_or(now, |until| until.min(now));
    let (arn, retention) = (Arc::clone(stream.arn()), stream.retention());
    let stream = Rc::new(stream);
    let pages_of = move |shard| {
        let scan = ShardScan {
            stream: Rc::clone(&stream),
            shard,
            clock,
            reader: Mutex::default(),
            from: range.since.map_or(Start::Oldest, Start::Time),
            since: range.since,
            until,
            limit: FIRST_PAGE_RECORDS,
            next_read: Some(Instant::now()),
        };
        stream::try_unfold(scan, async |mut scan| Ok(scan.next_page().await?.map(|page| (page, scan))))
            .boxed_local()
    };
    // A few shards at a time, each group to its end.
    let groups = stream::iter(shards.into_keys()).map(pages_of).chunks(SHARDS_AT_ONCE);
    Ok(StreamScan { arn, retention, pages: groups.flat_map(stream::select_all).boxed_local() })
}

struct ShardScan<S: ShardedStream> {
    stream: Rc<S>,
    shard: Arc<str>,
    clock: AwsClock,
    reader: Mutex<S::Reader>,
    from: Start,
    since: Option<SystemTime>,
    until: SystemTime,
    limit: usize,
    /// `None` once the range has been read.
    next_read: Option<Instant>,
}

impl<S: ShardedStream> ShardScan<S> {
    async fn next_page(&mut self) -> Result<Option<Vec<ScannedRecord>>, Error> {
        let Some(next_read) = self.next_read else { return Ok(None) };
        sleep_until(next_read).await;
        let read = || async {
            let reader = &mut *self.reader.lock().await;
            let page = read_page(&*self.stream, reader, &self.shard, self.from.clone(), self.limit).await;
            // The reader replaces an iterator that has expired.
            page.map_err(|error| match error.kind {
                ErrorKind::Lost => AwsError::transient(error.to_string()),
                _ => error,
            })
        };
        let page = retry_briefly(&mut fastrand::Rng::new(), read).await;
        let page = page.map_err(|error| error.to_error(S::READ_PERMISSION, self.stream.label()))?;

        let bytes: usize = page.records.iter().map(|record| record.data.len()).sum();
        if let Some(last) = page.records.last() {
            self.from = Start::After(Arc::clone(&last.sequence));
            self.limit = (PAGE_BYTES / (bytes / page.records.len()).max(1)).max(1);
        }
        let seconds = f64::max(1.0 / S::LIMITS.calls_a_second, bytes as f64 / S::LIMITS.bytes_a_second);
        let pause = Duration::from_secs_f64(seconds / SHARE_OF_LIMITS);
        self.next_read = (!self.is_last(&page)).then(|| page.asked_at + pause);
        Ok(Some(self.in_range(page.records)))
    }

    fn is_last(&self, page: &RecordPage) -> bool {
        let is_past_range = match page.records.last() {
            Some(last) => last.arrived_at >= self.until,
            // A quiet stretch takes many empty pages to cross.
            None => {
                let read_up_to = self.clock.at(page.asked_at).checked_sub(page.behind);
                page.behind.is_zero() || read_up_to > Some(self.until + CLOCK_MARGIN)
            }
        };
        page.is_last || is_past_range
    }

    fn in_range(&self, mut records: Vec<RawRecord>) -> Vec<ScannedRecord> {
        let range = TimeRange { since: self.since, until: Some(self.until) };
        records.retain(|record| range.contains(Some(record.arrived_at)));
        let mut buffer = RecordBuffer::<S::Aggregate>::default();
        buffer.fill(records, None, usize::MAX);
        let mut scanned = Vec::new();
        while let Some(next) = buffer.take(true) {
            let mut id = String::new();
            next.write_id(&self.shard, &mut id);
            let RawRecord { key, data, arrived_at, .. } = next.record;
            scanned.push(ScannedRecord { id, key, arrived_at, body: data });
        }
        scanned
    }
}
