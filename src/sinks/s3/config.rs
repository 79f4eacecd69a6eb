//! `sink = { s3 = … }` in a settings file.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use super::prefix::S3Location;
use super::{S3Format, S3Sink, S3SinkBuilder};
use crate::aws::Clients;
use crate::config::check::refuse;
use crate::config::{Checked, TableReader};
use crate::handler::Outcomes;
use crate::payload::Binary;
use crate::record::{Error, Failure, Record};
use crate::sinks::OpenSink;
use crate::sinks::settings::{SinkBatching, SinkConfig, SinkContext, SinkGrants, SinkInput, SinkKind};
use crate::source::admin::Emulator;

pub(in crate::sinks) const KIND: SinkKind = SinkKind { key: "s3", read };

fn read(table: &mut TableReader<'_>) -> Result<Box<dyn SinkConfig>, Error> {
    let mut sink = S3Sink::builder("");
    let mut format = String::from("jsonl");
    table.set("s3", &mut sink.location)?;
    table.set("format", &mut format)?;
    sink.format =
        format.parse().map_err(|error| table.config_error("format", format!("`format`: {error}")))?;
    table.set_entries("partition_keys", &mut sink.partition_keys)?;
    table.set("max_open_partitions", &mut sink.max_open_partitions)?;
    table.set("allow_text", &mut sink.allow_text)?;
    table.set("deaggregate", &mut sink.deaggregate)?;
    Ok(Box::new(sink))
}

impl S3SinkBuilder {
    fn valid_location(&self) -> Result<S3Location, Error> {
        self.checked_location().map_err(|error| Error::settings(error.message))
    }
}

#[async_trait(?Send)]
impl SinkConfig for S3SinkBuilder {
    fn validate(&self, input: SinkInput) -> Checked {
        let prefix = self.checked_location()?.prefix;
        if input.is_backup && (prefix.fields().next().is_some() || prefix.needs_transform()) {
            let message = "a `backup` keeps any record, so its prefix cannot depend on what is in one; \
                           remove the partition key, or use `!{timestamp:yyyy/MM/dd}`";
            return refuse("s3", message);
        }
        if prefix.needs_transform() && !input.has_partition_keys {
            let message = "`s3` has a `partitionKeyFromLambda`, but no transform comes right before it to set one; \
                           for a field of the record, use `partitionKeyFromQuery`";
            return refuse("s3", message);
        }
        self.check_format(input.has_schema && self.takes_schema())
    }

    fn needed_fields(&self) -> Vec<String> {
        let location = self.checked_location().ok();
        location.iter().flat_map(|location| location.prefix.fields()).map(String::from).collect()
    }

    fn takes_schema(&self) -> bool {
        self.format != S3Format::JsonLines
    }

    fn keeps_order(&self) -> bool {
        false
    }

    fn fixed_place(&self) -> Option<(String, String)> {
        let S3Location { bucket, prefix } = self.checked_location().ok()?;
        Some((bucket, prefix.fixed_start().into()))
    }

    /// As large as a batch can be, with room for several in the default `max_buffer`.
    fn batching(&self) -> SinkBatching {
        SinkBatching { records: 10_000, bytes: 32 << 20, window: Duration::from_secs(60) }
    }

    async fn open(&self, context: SinkContext<'_>) -> Result<Arc<dyn OpenSink>, Error> {
        let mut builder = self.clone();
        builder.schema = context.schema.filter(|_| self.takes_schema()).cloned();
        builder.follows_transform = context.follows_transform();
        // Firehose's transforms often return several lines for one record.
        builder.deaggregate.get_or_insert(builder.follows_transform);
        let sink = builder.build_with(context.clients)?;
        context.clients.check_bucket(&sink.0.bucket.name, None).await?;
        Ok(Arc::new(sink))
    }

    async fn grant(&self, _: &mut Clients, grants: &mut SinkGrants) -> Result<(), Error> {
        let S3Location { bucket, prefix } = self.valid_location()?;
        // Reading is for asking whether an upload that got no reply was stored.
        grants.allow_objects(&bucket, prefix.fixed_start(), &["s3:GetObject", "s3:PutObject"]);
        Ok(())
    }

    async fn provision(&self, emulator: &mut Emulator) -> Result<(), Error> {
        emulator.bucket(&self.valid_location()?.bucket).await
    }
}

#[async_trait]
impl OpenSink for S3Sink {
    async fn replace(&self, name: &str, rows: Vec<Record<Binary>>) -> Result<Outcomes, Failure> {
        S3Sink::replace(self, name, rows).await
    }

    fn replaces_whole(&self) -> bool {
        true
    }
}
