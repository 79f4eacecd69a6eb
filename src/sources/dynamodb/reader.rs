//! Pages of one shard's changes.

use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use aws_sdk_dynamodbstreams::operation::get_shard_iterator::builders::GetShardIteratorFluentBuilder;
use aws_sdk_dynamodbstreams::types::ShardIteratorType;
use tokio::time::Instant;

use super::api::{DEADLINE, RETENTION, TableStreamApi};
use super::listing::opened_at;
use super::tip::TipEstimate;
use super::wire;
use crate::aws::{self, AwsError, ErrorKind};
use crate::sources::sharded::reply_limit::ReplyLimit;
use crate::sources::sharded::stream::{PageRequest, RawRecord, RecordPage, ShardedStream, Start};

const READ_DEADLINE: Duration = Duration::from_secs(10);
/// A page stops short of 1 MB, by up to one record. So one of this size may have been cut short.
const LARGE_PAGE: usize = 200 << 10;

/// A reader's place in a shard. A new one has none, and starts where it is told.
#[derive(Default)]
pub(crate) struct ChangeReader(Option<ShardCursor>);

struct ShardCursor {
    /// `None` if the shard has ended.
    iterator: Option<String>,
    /// What the iterator gives before the first record that is wanted.
    lead: Option<Lead>,
    estimate: TipEstimate,
}

enum Lead {
    /// The last record that was handled. It is read for its time, from which the estimate starts.
    Handled(Arc<str>),
    /// Older records, from a service that cannot start at a time.
    Before(SystemTime),
}

impl Lead {
    fn has(&self, record: &RawRecord) -> bool {
        match self {
            Self::Handled(sequence) => record.sequence == *sequence,
            Self::Before(time) => record.arrived_at < *time,
        }
    }
}

impl ChangeReader {
    pub async fn read(
        &mut self,
        api: &TableStreamApi,
        request: &PageRequest,
        memory: &ReplyLimit,
    ) -> Result<RecordPage, AwsError> {
        let cursor = match &mut self.0 {
            Some(cursor) => cursor,
            none => none.insert(ShardCursor::seek(api, &request.shard, &request.from).await?),
        };
        let page = cursor.next_page(api, request.limit, memory).await;
        if page.as_ref().is_err_and(|error| !error.kind.is_retryable()) {
            self.0 = None;
        }
        page
    }
}

impl ShardCursor {
    async fn seek(api: &TableStreamApi, shard: &str, from: &Start) -> Result<Self, AwsError> {
        let now = api.clock.at(Instant::now());
        let oldest = opened_at(shard).map_or(now, |time| time.clamp(now - RETENTION, now));
        let request = api.client.get_shard_iterator().stream_arn(&*api.arn).shard_id(shard);
        let of_type = |kind| request.clone().shard_iterator_type(kind);
        let send = |request: GetShardIteratorFluentBuilder, lead, start| async move {
            let reply = aws::call(DEADLINE, request.send()).await;
            let reply = reply.map_err(|error| error.needing("dynamodb:GetShardIterator"))?;
            Ok::<_, AwsError>(Self {
                iterator: reply.shard_iterator,
                lead,
                estimate: TipEstimate::new(start),
            })
        };
        match from {
            Start::Oldest => send(of_type(ShardIteratorType::TrimHorizon), None, oldest).await,
            Start::At(sequence) | Start::After(sequence) => {
                let lead = matches!(from, Start::After(_)).then(|| Lead::Handled(Arc::clone(sequence)));
                send(of_type(ShardIteratorType::AtSequenceNumber).sequence_number(&**sequence), lead, oldest)
                    .await
            }
            Start::Time(time) => {
                // A record's time is rounded down, so one that came after this time may seem to be earlier.
                let time = UNIX_EPOCH
                    + Duration::from_secs(time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs());
                // Emulators refuse a timestamp, or fail on it. Those that fail have shard ids of their own.
                if opened_at(shard).is_some() {
                    let request = of_type(ShardIteratorType::AtTimestamp).timestamp(time.into());
                    match send(request, None, time.max(oldest)).await {
                        Err(error) if error.kind == ErrorKind::BadRequest => {}
                        cursor => return cursor,
                    }
                }
                send(of_type(ShardIteratorType::TrimHorizon), Some(Lead::Before(time)), time.max(oldest))
                    .await
            }
        }
    }

    async fn next_page(
        &mut self,
        api: &TableStreamApi,
        limit: usize,
        memory: &ReplyLimit,
    ) -> Result<RecordPage, AwsError> {
        let asked_at = Instant::now();
        let Some(iterator) = &self.iterator else {
            return Ok(RecordPage { records: Vec::new(), behind: Duration::ZERO, is_last: true, asked_at });
        };
        let is_scanning = matches!(self.lead, Some(Lead::Before(_)));
        let limit = if is_scanning { TableStreamApi::LIMITS.page_records } else { limit };
        let request = wire::TableReadRequest { shard_iterator: iterator, limit };
        let rehearse = |rehearsal| api.client.get_records().customize().interceptor(rehearsal).send();
        let call = async { memory.read(api.reads.send(&request, rehearse).await?).await };
        let reply = aws::within(READ_DEADLINE, call).await?;
        let (mut records, next) = wire::read_page(&reply, &api.arn)?;
        self.iterator = next;

        let now = api.clock.at(asked_at);
        let is_full = records.len() >= limit || reply.len() >= LARGE_PAGE;
        match (records.last(), &self.lead) {
            (None, _) => self.estimate.read_nothing(now),
            (Some(last), Some(lead @ Lead::Before(_))) if lead.has(last) => {}
            (Some(last), _) => self.estimate.read_records(now, last.arrived_at, is_full),
        }
        self.drop_lead(&mut records);
        Ok(RecordPage {
            records,
            behind: self.estimate.behind(now),
            is_last: self.iterator.is_none(),
            asked_at,
        })
    }

    fn drop_lead(&mut self, records: &mut Vec<RawRecord>) {
        let Some(lead) = &self.lead else { return };
        let unwanted = records.iter().take_while(|record| lead.has(record)).count();
        records.drain(..unwanted);
        if !records.is_empty() {
            self.lead = None;
        }
    }
}
