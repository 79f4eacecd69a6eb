//! Opens a table's stream. A mapping that names the table goes from one of its streams to the next.

use std::collections::BTreeSet;
use std::sync::Arc;

use aws_sdk_dynamodb::types::AttributeValue;
use tracing::{info, warn};

use super::TableSettings;
use super::address::TableAddress;
use super::api::{TableStreamApi, find_stream};
use super::succession::streams_after;
use super::view;
use crate::aws::retry_briefly;
use crate::record::Error;
use crate::source::{OpenContext, OpenedSource};
use crate::sources::sharded::config::ShardedSettings;
use crate::sources::sharded::leases::{Lease, LeaseTable, Row, RowAttributes, WriteCondition, text};
use crate::sources::sharded::open::ShardedOpening;
use crate::sources::sharded::stream::{FoundStream, ShardedStream, Start, find_shards};

/// The ARN of the stream that a consumer last began to read. Its scope is the table, and not that stream.
pub(super) struct CurrentStream(pub Arc<str>);

impl CurrentStream {
    /// The same however the mapping spells the table, and for each of its streams.
    pub fn scope(table: &TableAddress) -> String {
        format!("table/{}", table.name)
    }
}

impl Row for CurrentStream {
    const PREFIX: &str = "stream";

    fn id(&self) -> &str {
        ""
    }

    fn fields(&self) -> Vec<(&'static str, AttributeValue)> {
        vec![("arn", AttributeValue::S(self.0.to_string()))]
    }

    fn from_fields(_: &str, item: &RowAttributes) -> Option<Self> {
        text(item, "arn").map(|arn| Self(arn.into()))
    }
}

pub(super) async fn open<'a>(
    own: &'a TableSettings,
    mut context: OpenContext<'a>,
) -> Result<OpenedSource, Error> {
    let own = &own.sharded;
    let settings = context.settings;
    let table: TableAddress = settings.address.parse().map_err(Error::settings)?;
    let region = context.clients.region(table.region.as_deref(), &format!("the table {}", table.name))?;
    let scope = &CurrentStream::scope(&table);
    let rows = LeaseTable::new(context.clients.dynamodb(&region)?, own, scope, context.telemetry.clone());

    let newest = TableStreamApi::find(context.clients, &settings.address).await;
    let earlier = match rows.read_if_made(&mut context.clients.rng).await {
        Ok(mut rows) => rows.pop().map(|CurrentStream(arn)| arn),
        Err(error) => return Err(newest.err().unwrap_or(error)),
    };
    // Another account may have a table of this name.
    let account = newest.as_ref().map_or(table.account.clone(), |newest| account_of(&newest.stream.arn));
    let earlier = earlier.filter(|arn| account.is_none() || account_of(arn) == account);
    let is_current = |arn: &Arc<str>| newest.as_ref().is_ok_and(|newest| newest.stream.arn == *arn);
    let replaced = earlier.clone().filter(|arn| !is_current(arn));
    let found = match &replaced {
        Some(arn) if table.stream_label.is_none() => {
            next_to_read(own, &mut context, &region, arn, newest).await?
        }
        Some(arn) => {
            let newest = newest?;
            warn_of_unfinished(own, &mut context, &region, arn).await?;
            newest
        }
        None => newest?,
    };

    view::check_filters(&found.stream, &settings.filters).map_err(|mut error| {
        if found.stream.is_disabled {
            error.message += ". That stream is disabled but not finished: finish it without this filter, or skip \
                              the rest of it by naming the new stream's ARN as `table`";
        }
        settings.locate(error)
    })?;

    let arn = Arc::clone(&found.stream.arn);
    let view = found.stream.view.as_ref().map(|view| view.as_str());
    info!(mapping = context.telemetry.mapping(), table = table.name, view, "found the table's stream");
    let mut opening = ShardedOpening::begin(own, context, found).await?;
    if replaced.is_some() {
        // `starting_position` has counted already, and nothing in the new stream has been read.
        opening.start.get_or_insert(Start::Oldest);
    }
    let start = opening.agree_on_start().await?;
    if earlier.as_ref() != Some(&arn) {
        if earlier.is_some() {
            warn!(
                mapping = opening.context.telemetry.mapping(),
                stream = &*arn,
                "going on to another of the table's streams; a change that was made while it had none is missing"
            );
        }
        let row = CurrentStream(arn);
        let written =
            retry_briefly(&mut opening.context.clients.rng, || rows.write(&row, WriteCondition::Always))
                .await;
        written.map_err(|error| error.to_error("dynamodb:PutItem", &rows.label()))?;
    }
    Ok(opening.finish(start))
}

fn account_of(stream_arn: &str) -> Option<String> {
    stream_arn.parse::<TableAddress>().ok()?.account
}

/// The table's oldest stream that has changes to handle, from the one that was last read on.
async fn next_to_read(
    own: &ShardedSettings,
    context: &mut OpenContext<'_>,
    region: &str,
    earlier_arn: &str,
    newest: Result<FoundStream<TableStreamApi>, Error>,
) -> Result<FoundStream<TableStreamApi>, Error> {
    let mut lost_shards = Vec::new();
    match examine(own, context, region, earlier_arn).await? {
        OldStream::Unfinished(earlier) => return Ok(*earlier),
        OldStream::Finished => {}
        OldStream::Expired(shards) => lost_shards.extend(shards),
    }
    let later = streams_after(context.clients, region, earlier_arn).await?;
    let newest_arn = newest.as_ref().ok().map(|newest| Arc::clone(&newest.stream.arn));
    if newest_arn.is_some() && later.is_empty() {
        warn!(
            mapping = context.telemetry.mapping(),
            "the table's streams cannot be listed, as from another account; if it had one between the last that \
             was read and its newest, run a worker with that ARN within a day"
        );
    }
    let mut next = newest;
    for arn in later.iter().take_while(|&arn| newest_arn.as_deref() != Some(arn.as_str())) {
        match examine(own, context, region, arn).await? {
            OldStream::Unfinished(between) => {
                next = Ok(*between);
                break;
            }
            OldStream::Finished => {}
            OldStream::Expired(shards) => lost_shards.extend(shards),
        }
    }
    let next = next?;
    lost_shards.iter().for_each(|shard| context.telemetry.data_lost(shard));
    Ok(next)
}

/// What is left of a stream that is not the table's newest.
enum OldStream {
    Unfinished(Box<FoundStream<TableStreamApi>>),
    Finished,
    /// With what to report as lost.
    Expired(Vec<Arc<str>>),
}

async fn examine(
    own: &ShardedSettings,
    context: &mut OpenContext<'_>,
    region: &str,
    arn: &str,
) -> Result<OldStream, Error> {
    let leases = leases_of(own, context, region, arn).await?;
    let clients = &mut *context.clients;
    let Some(found) = find_stream(clients, arn).await? else {
        let mut lost: Vec<_> = leases.into_iter().filter(|it| !it.finished).map(|it| it.shard).collect();
        // A stream that followed it may have expired too, and is then no longer listed.
        if lost.is_empty() {
            lost.push(format!("any that followed {arn}").into());
        }
        return Ok(OldStream::Expired(lost));
    };
    let finished: BTreeSet<_> = leases.into_iter().filter(|it| it.finished).map(|it| it.shard).collect();
    if find_shards(&found.stream, &mut clients.rng).await?.keys().all(|shard| finished.contains(shard)) {
        return Ok(OldStream::Finished);
    }
    if found.stream.is_disabled {
        let mapping = context.telemetry.mapping();
        warn!(mapping, stream = arn, "the stream has been disabled; handling the rest of its changes");
    }
    Ok(OldStream::Unfinished(Box::new(found)))
}

/// A mapping that names a stream reads no other, and may have no permission to.
async fn warn_of_unfinished(
    own: &ShardedSettings,
    context: &mut OpenContext<'_>,
    region: &str,
    earlier_arn: &str,
) -> Result<(), Error> {
    let leases = leases_of(own, context, region, earlier_arn).await?;
    let shards = leases.iter().filter(|lease| !lease.finished).count();
    if shards > 0 {
        warn!(
            mapping = context.telemetry.mapping(),
            stream = earlier_arn,
            shards,
            "the table's earlier stream was left unfinished; to handle the rest, run a worker with its ARN within a day"
        );
    }
    Ok(())
}

async fn leases_of(
    own: &ShardedSettings,
    context: &mut OpenContext<'_>,
    region: &str,
    stream_arn: &str,
) -> Result<Vec<Lease>, Error> {
    let rows = LeaseTable::new(context.clients.dynamodb(region)?, own, stream_arn, context.telemetry.clone());
    rows.read_if_made(&mut context.clients.rng).await
}
