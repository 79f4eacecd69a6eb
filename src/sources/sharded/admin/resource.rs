//! A mapping's stream, as `check`, `policy` and `status` see it.

use std::time::Duration;

use async_trait::async_trait;

use super::ShardedAdmin;
use crate::aws::sqs::LiveQueue;
use crate::aws::{Arn, Clients};
use crate::record::Error;
use crate::source::MappingSettings;
use crate::source::admin::{CheckFindings, Grants, SourceReport, SourceResource};
use crate::sources::sharded::StartingPosition;
use crate::sources::sharded::consumer::StreamConsumer;
use crate::sources::sharded::leases::StreamLease;
use crate::sources::sharded::stream::{ShardedStream, find_shards};

const USE_LEASE_TABLE: [&str; 5] = [
    "dynamodb:DescribeTable",
    "dynamodb:CreateTable",
    "dynamodb:Query",
    "dynamodb:PutItem",
    "dynamodb:DeleteItem",
];

struct SourceStream<A: ShardedAdmin> {
    consumer: StreamConsumer<A::Stream>,
    own: A,
}

pub(crate) async fn find_resource<A: ShardedAdmin>(
    own: &A,
    clients: &mut Clients,
    mapping: &MappingSettings,
) -> Result<Box<dyn SourceResource>, Error> {
    let consumer = StreamConsumer::find(clients, mapping, own.sharded()).await?;
    Ok(Box::new(SourceStream { consumer, own: own.clone() }))
}

#[async_trait(?Send)]
impl<A: ShardedAdmin> SourceResource for SourceStream<A> {
    fn arn(&self) -> Option<&str> {
        Some(self.consumer.stream.arn())
    }

    fn kms_key(&self) -> Option<&str> {
        A::kms_key(&self.consumer.stream)
    }

    fn retention(&self) -> Option<Duration> {
        Some(self.consumer.stream.retention())
    }

    async fn check(
        &self,
        mapping: &MappingSettings,
        _dead_letter_queue: Option<&LiveQueue>,
    ) -> CheckFindings {
        let unreadable_table = self.consumer.leases_by_shard().await.err();
        let mut findings = A::findings(&self.consumer.stream, mapping).await;
        findings.problems.extend(unreadable_table.iter().map(ToString::to_string));
        if self.own.sharded().stream_window().is_some() {
            findings.problems.extend(
                match find_shards(&self.consumer.stream, &mut fastrand::Rng::new()).await {
                    Ok(listing) => StreamLease::check_room(&listing).err().map(|error| error.message),
                    Err(error) => Some(error.to_string()),
                },
            );
        }
        findings
    }

    fn grant(&self, mapping: &MappingSettings, grants: &mut Grants) {
        self.own.grant_reading(&self.consumer.stream, mapping, grants);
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

impl<A: ShardedAdmin> SourceStream<A> {
    fn grant_tables(&self, mapping: &MappingSettings, grants: &mut Grants) {
        let Arn { partition, region, account, .. } =
            Arn::parse(self.consumer.stream.arn()).unwrap_or_default();
        // The table is in the worker's account, which an ARN of the stream does not tell.
        let owner = if mapping.address.starts_with("arn:") { "*" } else { account };
        let table = |name| format!("arn:{partition}:dynamodb:{region}:{owner}:table/{name}");
        grants.allow(table(&self.own.sharded().lease_table), &USE_LEASE_TABLE);
        if let Some(StartingPosition::Kcl(name)) = &self.own.sharded().starting_position {
            grants.allow(table(name), &["dynamodb:Scan"]);
        }
    }
}
