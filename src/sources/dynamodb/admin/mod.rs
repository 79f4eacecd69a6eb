//! A table's part of the `pollwright` command.

mod import;
mod plain;
mod replaced;
mod samples;
mod target;

use std::time::Duration;

use async_trait::async_trait;
use aws_sdk_dynamodb::types::{AttributeDefinition, StreamSpecification, TableStatus};
use aws_sdk_dynamodbstreams::types::StreamViewType;
use tracing::warn;

pub(super) use samples::sample_insert;

use super::TableSettings;
use super::address::TableAddress;
use super::api::{self, TableEndpoint, TableStreamApi};
use super::key_schema::key_schema;
use super::succession::{LIST_STREAMS, streams_of};
use super::view;
use crate::aws::{self, Arn, Clients, START_DEADLINE, SendTarget};
use crate::record::{Error, Message};
use crate::source::MappingSettings;
use crate::source::admin::{
    CheckFindings, CheckpointAdmin, Emulator, Figures, Grants, MappingImport, SampleFormat, SourceAdmin,
    SourceResource, TargetName,
};
use crate::sources::sharded::admin::{ShardedAdmin, blank_figures, find_resource};
use crate::sources::sharded::config::ShardedSettings;
use target::TableTarget;

const READ_STREAM: [&str; 3] =
    ["dynamodb:DescribeStream", "dynamodb:GetShardIterator", "dynamodb:GetRecords"];
/// A new table is asked about for a minute.
const CREATION_POLLS: usize = 240;
const CREATION_POLL_GAP: Duration = Duration::from_millis(250);

#[async_trait(?Send)]
impl SourceAdmin for TableSettings {
    fn service_name(&self) -> &'static str {
        "DynamoDB"
    }

    async fn find(
        &self,
        clients: &mut Clients,
        mapping: &MappingSettings,
    ) -> Result<Option<Box<dyn SourceResource>>, Error> {
        let found = find_resource(self, clients, mapping).await;
        let newest_arn = found.as_ref().ok().and_then(|stream| stream.arn());
        // `check` and `status` report a lease table that cannot be read, and `policy` does not need it.
        let _ = replaced::warn_of_replaced_stream(self, clients, mapping, newest_arn).await;
        found.map(Some)
    }

    fn blank_figures(&self) -> Figures {
        blank_figures()
    }

    async fn provision(&self, emulator: &mut Emulator, mapping: &MappingSettings) -> Result<(), Error> {
        let TableAddress { name, .. } = mapping.address.parse().map_err(Error::settings)?;
        let mut table = TableEndpoint::new(&emulator.clients, &mapping.address)?;
        table.address = name;
        let stream = StreamSpecification::builder().stream_enabled(true);
        let stream = stream.stream_view_type(aws_sdk_dynamodb::types::StreamViewType::NewAndOldImages);
        let schema = key_schema(&self.table_keys);
        let names: Vec<&str> = schema.iter().map(|&(name, _)| name).collect();
        let define = |&(name, kind): &(&str, &str)| {
            let definition = AttributeDefinition::builder().attribute_name(name).attribute_type(kind.into());
            definition.build().expect("all fields are set")
        };
        let create = aws::create_table(&table.client, &table.address, &names);
        let create = create.set_attribute_definitions(Some(schema.iter().map(define).collect()));
        let create = create.stream_specification(stream.build().expect("all fields are set"));
        // An emulator may take a while to start its DynamoDB.
        let created = aws::call(3 * START_DEADLINE, create.send()).await;
        if created.is_ok() && self.table_keys.is_empty() {
            warn!(table = table.address, "the table has the string key `id`; set `table_keys` for another");
        }
        emulator.note("table", &table.address, created)?;
        for _ in 0..CREATION_POLLS {
            if table.describe(&mut emulator.clients.rng).await?.table_status != Some(TableStatus::Creating) {
                // A table that was there already may have no stream.
                return api::find(&mut emulator.clients, &table.address).await.map(drop);
            }
            tokio::time::sleep(CREATION_POLL_GAP).await;
        }
        Err(Error::aws(format!("{} is still being created after a minute", table.label)))
    }

    fn endpoint_variable(&self) -> Option<&'static str> {
        Some("AWS_ENDPOINT_URL_DYNAMODB")
    }

    async fn send_target(
        &self,
        clients: &mut Clients,
        target: TargetName<'_>,
    ) -> Result<Option<Box<dyn SendTarget>>, Error> {
        if target.source_key != Some("table") && Arn::service_of(target.address) != Some("dynamodb") {
            return Ok(None);
        }
        let TableAddress { name, stream_label, .. } = target.address.parse().map_err(Error::settings)?;
        if stream_label.is_some() {
            return Err(Error::settings(format!(
                "only DynamoDB writes to the stream of the table {name}. Replay its dead letters with \
                 `checkpoints reset`, or for a `Change<T>` handler redrive them with `--to QUEUE`. A Lambda \
                 function needs a table's event, so give an export's `body` to `invoke`, in `Records`. \
                 To put items, use `send --table {name}`"
            )));
        }
        Ok(Some(Box::new(TableTarget::find(clients, target.address).await?)))
    }

    fn checkpoints(&self) -> Option<&dyn CheckpointAdmin> {
        Some(self)
    }

    fn complete_sample(&self, message: &mut Message) {
        samples::add_keys(message, &key_schema(&self.table_keys));
    }

    fn samples(&self) -> Option<&dyn SampleFormat> {
        Some(self)
    }

    fn import(&self) -> Option<&dyn MappingImport> {
        Some(self)
    }
}

impl ShardedAdmin for TableSettings {
    type Stream = TableStreamApi;

    fn sharded(&self) -> &ShardedSettings {
        &self.sharded
    }

    /// A mapping that names the table also reads the streams that replace this one.
    fn grant_reading(&self, stream: &TableStreamApi, mapping: &MappingSettings, grants: &mut Grants) {
        match stream.arn.split_once("/stream/") {
            Some((table, _)) if mapping.address != *stream.arn => {
                grants.allow(table, &["dynamodb:DescribeTable"]);
                grants.allow(format!("{table}/stream/*"), &READ_STREAM);
                // IAM cannot narrow this action to a table.
                grants.allow("*", &[LIST_STREAMS]);
            }
            _ => grants.allow(&*stream.arn, &READ_STREAM),
        }
    }

    fn kms_key(stream: &TableStreamApi) -> Option<&str> {
        stream.kms_key.as_deref()
    }

    async fn findings(stream: &TableStreamApi, mapping: &MappingSettings) -> CheckFindings {
        let label = &stream.label;
        let lacks = match stream.view {
            Some(StreamViewType::KeysOnly) => Some("old or new items"),
            Some(StreamViewType::OldImage) => Some("new items"),
            _ => None,
        };
        let problem =
            stream.is_disabled.then(|| format!("{label} has been disabled, and takes no more changes"));
        let unfit_filter = view::check_filters(stream, &mapping.filters).err().map(|error| error.message);
        // A worker lists the streams only once this one is replaced, which is late to find that it may not.
        let mut unlistable = None;
        if mapping.address != *stream.arn {
            let listed = streams_of(&stream.client, &stream.table, &mut fastrand::Rng::new()).await;
            unlistable = listed.err().map(|error| error.to_string());
        }
        CheckFindings {
            problems: problem.into_iter().chain(unfit_filter).chain(unlistable).collect(),
            notes: lacks
                .map(|items| format!("by its view type, {label} has no {items}"))
                .into_iter()
                .collect(),
            ..CheckFindings::default()
        }
    }
}
