//! `checkpoints show` and `checkpoints reset`, on the lease table.

use async_trait::async_trait;
use serde_json::Value;

use super::ShardedAdmin;
use crate::aws::Clients;
use crate::record::Error;
use crate::source::MappingSettings;
use crate::source::admin::{CheckpointAdmin, PlannedReset, ResetPosition, ResetPreview, ResetScope};
use crate::sources::sharded::consumer::{ResetTarget, StreamConsumer};
use crate::sources::sharded::stream::ShardedStream;

#[async_trait(?Send)]
impl<A: ShardedAdmin> CheckpointAdmin for A {
    async fn show(
        &self,
        clients: &mut Clients,
        mapping: &MappingSettings,
    ) -> Result<(Vec<Value>, Vec<String>), Error> {
        let report = StreamConsumer::<A::Stream>::find(clients, mapping, self.sharded())
            .await?
            .report(mapping.name())
            .await;
        Ok((report.shards, report.problems))
    }

    fn parse_position(&self, text: &str) -> Result<ResetPosition, String> {
        Ok(match text.parse()? {
            ResetTarget::Exact(position) => {
                ResetPosition { text: position.to_string(), is_in_one_shard: true }
            }
            ResetTarget::Start(_) => ResetPosition { text: text.into(), is_in_one_shard: false },
        })
    }

    async fn plan_reset(
        &self,
        clients: &mut Clients,
        mapping: &MappingSettings,
        scope: &ResetScope,
        is_dry_run: bool,
    ) -> Result<PlannedReset, Error> {
        let scope = scope.parse().map_err(Error::settings)?;
        let consumer = StreamConsumer::<A::Stream>::find(clients, mapping, self.sharded()).await?;
        let plan = consumer.plan(&scope).await?;
        if plan.has_live_workers && !is_dry_run {
            return Err(consumer.workers_in_the_way());
        }
        let preview = ResetPreview {
            stream: consumer.stream.arn().to_string(),
            consumer: self.sharded().consumer.clone().unwrap_or_default(),
            has_live_workers: plan.has_live_workers,
            changes: plan.changes(),
        };
        Ok(PlannedReset { preview, apply: Box::pin(async move { consumer.reset(&plan).await }) })
    }
}
