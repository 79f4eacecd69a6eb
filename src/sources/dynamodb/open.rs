//! Opens a table's stream. A mapping that names the table goes from one of its streams to the next.

use std::sync::Arc;

use aws_sdk_dynamodb::types::AttributeValue;
use tracing::{info, warn};

use super::TableSettings;
use super::address::TableAddress;
use super::api::{TableStreamApi, find_stream};
use crate::aws::retry_briefly;
use crate::record::Error;
use crate::source::{OpenContext, OpenedSource};
use crate::sources::sharded::config::ShardedSettings;
use crate::sources::sharded::leases::{Lease, LeaseTable, Row, RowAttributes, WriteCondition, text};
use crate::sources::sharded::open::ShardedOpening;
use crate::sources::sharded::stream::{FoundStream, ShardedStream, Start, find_shards};

/// The ARN of the stream that a consumer last began to read. Its scope is the table, and not that stream.
struct CurrentStream(Arc<str>);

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
    // The same however the mapping spells the table, and for each of its streams.
    let scope = &format!("table/{}", table.name);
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

/// The earlier stream while it has changes to handle, since those of the newest come after them.
async fn next_to_read(
    own: &ShardedSettings,
    context: &mut OpenContext<'_>,
    region: &str,
    earlier_arn: &str,
    newest: Result<FoundStream<TableStreamApi>, Error>,
) -> Result<FoundStream<TableStreamApi>, Error> {
    let leases = leases_of(own, context, region, earlier_arn).await?;
    let clients = &mut *context.clients;
    let Some(earlier) = find_stream(clients, earlier_arn).await? else {
        let newest = newest?;
        for lease in leases.iter().filter(|lease| !lease.finished) {
            context.telemetry.data_lost(&lease.shard);
        }
        return Ok(newest);
    };
    let is_finished = |shard| leases.iter().any(|lease| lease.finished && lease.shard == shard);
    if find_shards(&earlier.stream, &mut clients.rng).await?.into_keys().all(is_finished) {
        return newest;
    }
    if earlier.stream.is_disabled {
        let mapping = context.telemetry.mapping();
        warn!(
            mapping,
            stream = earlier_arn,
            "the stream has been disabled; handling the rest of its changes"
        );
    }
    Ok(earlier)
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
