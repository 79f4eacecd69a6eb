//! A mapping's stream, as `check`, `policy` and `status` see it.

use std::time::Duration;

use async_trait::async_trait;

use crate::aws::Arn;
use crate::aws::sqs::LiveQueue;
use crate::source::MappingSettings;
use crate::source::admin::{CheckFindings, Grants, SourceReport, SourceResource};
use crate::sources::kinesis::StartingPosition;
use crate::sources::kinesis::config::StreamSettings;
use crate::sources::kinesis::consumer::StreamConsumer;

const USE_LEASE_TABLE: [&str; 5] = [
    "dynamodb:DescribeTable",
    "dynamodb:CreateTable",
    "dynamodb:Query",
    "dynamodb:PutItem",
    "dynamodb:DeleteItem",
];

pub(super) struct SourceStream {
    pub consumer: StreamConsumer,
    pub own: StreamSettings,
}

#[async_trait(?Send)]
impl SourceResource for SourceStream {
    fn arn(&self) -> Option<&str> {
        Some(&self.consumer.api.arn)
    }

    fn kms_key(&self) -> Option<&str> {
        self.consumer.api.kms_key.as_deref()
    }

    fn retention(&self) -> Option<Duration> {
        Some(self.consumer.api.retention)
    }

    async fn check(
        &self,
        _mapping: &MappingSettings,
        _dead_letter_queue: Option<&LiveQueue>,
    ) -> CheckFindings {
        let unreadable_table = self.consumer.leases_by_shard().await.err();
        let problems = unreadable_table.iter().map(ToString::to_string).collect();
        CheckFindings { problems, ..CheckFindings::default() }
    }

    fn grant(&self, mapping: &MappingSettings, grants: &mut Grants) {
        self.grant_reading(grants);
        self.grant_tables(mapping, grants);
    }

    async fn status(&self, mapping: &MappingSettings) -> SourceReport {
        let report = self.consumer.report(mapping.name()).await;
        let lag = report.shards.iter().filter_map(|shard| shard["lag_s"].as_u64()).max();
        SourceReport {
            figures: vec![("lag_s", lag.into()), ("shards", report.shards.into())],
            problems: report.problems,
            is_unstarted: report.is_unstarted,
        }
    }
}

impl SourceStream {
    fn grant_reading(&self, grants: &mut Grants) {
        let arn = &*self.consumer.api.arn;
        grants.allow(arn, &["kinesis:DescribeStreamSummary", "kinesis:ListShards"]);
        if !self.own.fan_out {
            grants.allow(arn, &["kinesis:GetShardIterator", "kinesis:GetRecords"]);
            return;
        }
        let consumer = format!("{arn}/consumer/{}", self.own.consumer.as_deref().unwrap_or_default());
        grants.allow(arn, &["kinesis:RegisterStreamConsumer", "kinesis:DescribeStreamConsumer"]);
        grants
            .allow(format!("{consumer}:*"), &["kinesis:DescribeStreamConsumer", "kinesis:SubscribeToShard"]);
        // A consumer that is described by its name is authorised without its time of creation.
        grants.allow(consumer, &["kinesis:DescribeStreamConsumer"]);
    }

    fn grant_tables(&self, mapping: &MappingSettings, grants: &mut Grants) {
        let Arn { partition, region, account, .. } = Arn::parse(&self.consumer.api.arn).unwrap_or_default();
        // The table is in the worker's account, which an ARN of the stream does not tell.
        let owner = if mapping.address.starts_with("arn:") { "*" } else { account };
        let table = |name| format!("arn:{partition}:dynamodb:{region}:{owner}:table/{name}");
        grants.allow(table(&self.own.lease_table), &USE_LEASE_TABLE);
        if let Some(StartingPosition::Kcl(name)) = &self.own.starting_position {
            grants.allow(table(name), &["dynamodb:Scan"]);
        }
    }
}
