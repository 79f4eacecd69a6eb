//! Kinesis's part of the `pollwright` command.

mod import;
mod samples;

use std::time::Duration;

use async_trait::async_trait;
use aws_sdk_kinesis::types::StreamStatus;

use super::api::KinesisApi;
use super::config::StreamSettings;
use crate::aws::kinesis::StreamEndpoint;
use crate::aws::{self, Arn, Clients, START_DEADLINE, SendTarget, StreamAddress};
use crate::record::Error;
use crate::source::MappingSettings;
use crate::source::admin::{
    CheckpointAdmin, Emulator, Figures, Grants, MappingImport, SampleFormat, SourceAdmin, SourceResource,
    TargetName,
};
use crate::sources::sharded::admin::{ShardedAdmin, blank_figures, find_resource};
use crate::sources::sharded::config::ShardedSettings;

/// A new stream is asked about for a minute.
const CREATION_POLLS: usize = 120;
const CREATION_POLL_GAP: Duration = Duration::from_millis(500);

#[async_trait(?Send)]
impl SourceAdmin for StreamSettings {
    fn service_name(&self) -> &'static str {
        "Kinesis"
    }

    async fn find(
        &self,
        clients: &mut Clients,
        mapping: &MappingSettings,
    ) -> Result<Option<Box<dyn SourceResource>>, Error> {
        find_resource(self, clients, mapping).await.map(Some)
    }

    fn blank_figures(&self) -> Figures {
        blank_figures()
    }

    async fn provision(&self, emulator: &mut Emulator, mapping: &MappingSettings) -> Result<(), Error> {
        let address: StreamAddress = mapping.address.parse().map_err(Error::settings)?;
        let region = address.arn.as_ref().map(|(_, region)| &**region);
        let (client, _) = emulator.clients.kinesis(region, "the stream")?;
        let create = client.create_stream().stream_name(&address.name).shard_count(2);
        // An emulator may take a while to start its Kinesis.
        emulator.note("stream", &address.name, aws::call(3 * START_DEADLINE, create.send()).await)?;
        wait_until_created(&client, &address.name).await
    }

    fn endpoint_variable(&self) -> Option<&'static str> {
        Some("AWS_ENDPOINT_URL_KINESIS")
    }

    async fn send_target(
        &self,
        clients: &mut Clients,
        target: TargetName<'_>,
    ) -> Result<Option<Box<dyn SendTarget>>, Error> {
        if target.source_key != Some("stream") && Arn::service_of(target.address) != Some("kinesis") {
            return Ok(None);
        }
        Ok(Some(Box::new(StreamEndpoint::find(clients, target.address).await?)))
    }

    fn checkpoints(&self) -> Option<&dyn CheckpointAdmin> {
        Some(self)
    }

    fn samples(&self) -> Option<&dyn SampleFormat> {
        Some(self)
    }

    fn import(&self) -> Option<&dyn MappingImport> {
        Some(self)
    }
}

impl ShardedAdmin for StreamSettings {
    type Stream = KinesisApi;

    fn sharded(&self) -> &ShardedSettings {
        &self.sharded
    }

    fn grant_reading(&self, stream: &KinesisApi, _: &MappingSettings, grants: &mut Grants) {
        let arn = &*stream.arn;
        grants.allow(arn, &["kinesis:DescribeStreamSummary", "kinesis:ListShards"]);
        if !self.fan_out {
            grants.allow(arn, &["kinesis:GetShardIterator", "kinesis:GetRecords"]);
            return;
        }
        let consumer = format!("{arn}/consumer/{}", self.consumer.as_deref().unwrap_or_default());
        grants.allow(arn, &["kinesis:RegisterStreamConsumer", "kinesis:DescribeStreamConsumer"]);
        grants
            .allow(format!("{consumer}:*"), &["kinesis:DescribeStreamConsumer", "kinesis:SubscribeToShard"]);
        // A consumer that is described by its name is authorised without its time of creation.
        grants.allow(consumer, &["kinesis:DescribeStreamConsumer"]);
    }

    fn kms_key(stream: &KinesisApi) -> Option<&str> {
        stream.kms_key.as_deref()
    }
}

async fn wait_until_created(client: &aws_sdk_kinesis::Client, name: &str) -> Result<(), Error> {
    for _ in 0..CREATION_POLLS {
        let reply = aws::call(START_DEADLINE, client.describe_stream_summary().stream_name(name).send())
            .await
            .map_err(|error| error.to_error("kinesis:DescribeStreamSummary", "the stream"))?;
        let status = reply.stream_description_summary.map(|summary| summary.stream_status);
        if status != Some(StreamStatus::Creating) {
            return Ok(());
        }
        tokio::time::sleep(CREATION_POLL_GAP).await;
    }
    Err(Error::aws(format!("the stream {name:?} is still being created after a minute")))
}
