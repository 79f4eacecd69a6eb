//! The Kinesis calls about a stream as a whole.

use std::sync::Arc;
use std::time::Duration;

use aws_sdk_kinesis::Client;
use aws_sdk_kinesis::types::StreamDescriptionSummary;

use crate::aws::{self, AwsError, ErrorKind};
use crate::record::Error;
use crate::sources::sharded::stream::ShardListing;

pub(crate) const DEADLINE: Duration = Duration::from_secs(5);

pub(crate) struct KinesisApi {
    pub client: Client,
    pub arn: Arc<str>,
    /// Tells this stream from an earlier or later one of the same name.
    pub created_at: i64,
    pub retention: Duration,
    #[cfg(feature = "cli")]
    pub kms_key: Option<String>,
    /// Set for enhanced fan-out.
    pub consumer_arn: Option<String>,
    /// The stream as messages for people name it.
    pub label: String,
}

impl KinesisApi {
    pub fn new(client: Client, summary: &StreamDescriptionSummary, label: String) -> Self {
        let (arn, created_at) =
            (summary.stream_arn.as_str().into(), summary.stream_creation_timestamp.secs());
        Self {
            client,
            arn,
            created_at,
            retention: retention(summary),
            #[cfg(feature = "cli")]
            kms_key: summary.key_id.clone(),
            consumer_arn: None,
            label,
        }
    }

    /// The stream's retention, provided that it is still the same stream.
    pub async fn check_stream(&self) -> Result<Duration, AwsError> {
        let reply =
            aws::call(DEADLINE, self.client.describe_stream_summary().stream_arn(&*self.arn).send()).await;
        match reply
            .map_err(|error| error.needing("kinesis:DescribeStreamSummary"))?
            .stream_description_summary
        {
            Some(summary) if summary.stream_creation_timestamp.secs() == self.created_at => {
                Ok(retention(&summary))
            }
            _ => Err(AwsError::new(
                ErrorKind::Misconfigured,
                "it was deleted and made anew; restart to read the new one",
            )),
        }
    }

    /// For a start or a command, which waits for the answer.
    pub async fn find_shards(&self, rng: &mut fastrand::Rng) -> Result<ShardListing, Error> {
        let listing = aws::retry_briefly(rng, || self.list_shards()).await;
        listing.map_err(|error| Error::Aws(error.explain("kinesis:ListShards", &self.label)))
    }

    /// Pages by shard id, since a page token may not go with the ARN that another account's stream needs.
    pub async fn list_shards(&self) -> Result<ShardListing, AwsError> {
        let mut listing = ShardListing::new();
        loop {
            let (after, known) = (listing.keys().next_back().map(ToString::to_string), listing.len());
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
}

fn retention(summary: &StreamDescriptionSummary) -> Duration {
    Duration::from_secs(u64::from(summary.retention_period_hours.unsigned_abs()) * 60 * 60)
}
