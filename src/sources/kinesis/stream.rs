//! Kinesis as a stream of shards: its quotas, and the calls that list and read them.

use std::sync::Arc;
use std::time::Duration;

use super::aggregate::KplAggregate;
use super::api::{DEADLINE, KinesisApi, retention};
use super::reader::{ShardReader, is_unknown_position};
use crate::aws::kinesis::{StreamDescription, describe};
use crate::aws::{self, AwsError, Clients, ErrorKind};
use crate::record::{Error, SourceDetails, StreamDetails};
use crate::sources::sharded::reply_limit::ReplyLimit;
use crate::sources::sharded::stream::{
    FoundStream, PageError, PageRequest, RawRecord, ReadLimits, RecordPage, ShardListing, ShardedStream,
    is_passed_over,
};

impl ShardedStream for KinesisApi {
    type Reader = ShardReader;
    type Aggregate = KplAggregate;

    const LIMITS: ReadLimits = ReadLimits {
        calls_a_second: 5.0,
        bytes_a_second: (2 << 20) as f64,
        is_backlog_unpaced: false,
        longest_gap: Duration::from_secs(6),
        page_records: 10_000,
        record_bytes: 1 << 20,
    };
    const LIST_PERMISSION: &'static str = "kinesis:ListShards";
    const READ_PERMISSION: &'static str = "kinesis:GetRecords";
    const TIME_PRECISION: Duration = Duration::from_millis(1);
    const TELLS_LAG: bool = true;
    const TELLS_EXPIRY: bool = false;

    async fn find(clients: &mut Clients, address: &str) -> Result<FoundStream<Self>, Error> {
        let address = address.parse().map_err(Error::settings)?;
        let StreamDescription { endpoint, summary, clock } = describe(clients, &address).await?;
        let stream = Self::new(endpoint.client, &summary, endpoint.label);
        Ok(FoundStream { stream, clock, region: endpoint.region })
    }

    fn arn(&self) -> &Arc<str> {
        &self.arn
    }

    fn name(&self) -> &str {
        self.arn.rsplit('/').next().unwrap_or_default()
    }

    fn event_source_arn(&self) -> Option<Arc<str>> {
        self.consumer_arn.clone().filter(|_| self.feeds_function)
    }

    fn details(&self, shard: &Arc<str>, record: &RawRecord, sub_sequence: Option<u32>) -> SourceDetails {
        SourceDetails::Stream(StreamDetails {
            stream_arn: Arc::clone(&self.arn),
            shard_id: Arc::clone(shard),
            sequence_number: Arc::clone(&record.sequence),
            sub_sequence,
            partition_key: record.key.clone(),
            arrived_at: record.arrived_at,
            is_encrypted: record.is_encrypted,
            consumer_arn: self.event_source_arn(),
        })
    }

    fn label(&self) -> &str {
        &self.label
    }

    fn identity(&self) -> String {
        format!("{} {}", self.arn, self.created_at)
    }

    fn retention(&self) -> Duration {
        self.retention
    }

    async fn check_stream(&self) -> Result<Duration, AwsError> {
        let request = self.client.describe_stream_summary().stream_arn(&*self.arn);
        let reply = aws::call(DEADLINE, request.send()).await;
        let reply = reply.map_err(|error| error.needing("kinesis:DescribeStreamSummary"))?;
        match reply.stream_description_summary {
            Some(summary) if summary.stream_creation_timestamp.secs() == self.created_at => {
                Ok(retention(&summary))
            }
            _ => Err(AwsError::new(
                ErrorKind::Misconfigured,
                "it was deleted and made anew; restart to read the new one",
            )),
        }
    }

    /// Pages by shard id, since a page token may not go with the ARN that another account's stream needs.
    async fn list_shards(&self) -> Result<ShardListing, AwsError> {
        let mut listing = ShardListing::new();
        loop {
            let after = listing.keys().next_back().map(ToString::to_string);
            let known = listing.len();
            let request =
                self.client.list_shards().stream_arn(&*self.arn).set_exclusive_start_shard_id(after);
            let page = aws::call(DEADLINE, request.send()).await?;
            for shard in page.shards.into_iter().flatten() {
                let parents = [shard.parent_shard_id, shard.adjacent_parent_shard_id].into_iter().flatten();
                listing.insert(shard.shard_id.into(), parents.map(Arc::from).collect());
            }
            match page.next_token {
                None => return Ok(listing),
                Some(_) if listing.len() == known => {
                    return Err(AwsError::transient("a page of shards had no new one"));
                }
                Some(_) => {}
            }
        }
    }

    fn has_expired(&self, listing: &ShardListing, shard: &str) -> bool {
        is_passed_over(listing, shard)
    }

    fn is_polled(&self) -> bool {
        self.consumer_arn.is_none()
    }

    async fn read_page(
        &self,
        reader: &mut ShardReader,
        request: PageRequest,
    ) -> Result<RecordPage, PageError> {
        let memory = ReplyLimit::new(request.reserved_bytes, request.spare_bytes);
        memory.judge(reader.read(self, &request.shard, request.from, request.limit, &memory).await)
    }

    fn rewind(reader: &mut ShardReader) {
        reader.rewind();
    }

    fn is_unknown_position(error: &AwsError) -> bool {
        is_unknown_position(error)
    }
}
