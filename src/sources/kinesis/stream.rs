//! Kinesis as a stream of shards: its quotas, and the calls that list and read them.

use std::sync::Arc;
use std::time::Duration;

use super::aggregate::KplAggregate;
use super::api::{DEADLINE, KinesisApi, retention};
use super::reader::{ShardReader, is_unknown_position};
use super::reply_limit::ReplyLimit;
use crate::aws::{self, AwsError, ErrorKind};
use crate::sources::sharded::stream::{
    PageError, PageRequest, ReadLimits, RecordPage, ShardListing, ShardedStream,
};

impl ShardedStream for KinesisApi {
    type Reader = ShardReader;
    type Aggregate = KplAggregate;

    const LIMITS: ReadLimits = ReadLimits {
        calls_a_second: 5.0,
        bytes_a_second: (2 << 20) as f64,
        longest_gap: Duration::from_secs(6),
        page_records: 10_000,
        record_bytes: 1 << 20,
    };
    const LIST_PERMISSION: &'static str = "kinesis:ListShards";
    const READ_PERMISSION: &'static str = "kinesis:GetRecords";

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

    /// Shard ids rise, so a listing that has a later one is not merely too old to have this one.
    fn has_expired(listing: &ShardListing, shard: &str) -> bool {
        let has_later_shard = listing.keys().next_back().is_some_and(|last| **last > *shard);
        has_later_shard && !listing.contains_key(shard)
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
        let result = reader.read(self, &request.shard, request.from, request.limit, Some(&memory)).await;
        match memory.refused_bytes() {
            Some(bytes) => Err(PageError::TooLarge(bytes)),
            None => result.map_err(PageError::Aws),
        }
    }

    fn rewind(reader: &mut ShardReader) {
        reader.rewind();
    }

    fn is_unknown_position(error: &AwsError) -> bool {
        is_unknown_position(error)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shard_has_expired_only_if_the_listing_lacks_it_and_has_a_later_one() {
        let listing: ShardListing = [("2".into(), Vec::new()), ("4".into(), Vec::new())].into();
        let expired = ["1", "2", "3", "4", "5"].map(|shard| KinesisApi::has_expired(&listing, shard));
        assert_eq!(expired, [true, false, true, false, false]);
    }
}
