//! Starting from the checkpoints of a stopped KCL application. Its table is only read.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;
use tracing::{info, warn};

use super::api::KinesisApi;
use crate::aws::{self, START_DEADLINE, retry_briefly};
use crate::record::Error;
use crate::sources::sharded::checkpoint::{Checkpoint, ShardPosition};
use crate::sources::sharded::leases::{Lease, LeaseTable, RowAttributes, WriteCondition, number, text};
use crate::sources::sharded::stream::{ShardListing, find_shards};

/// A table does not say whether its application runs: a stopped KCL leaves its owners there, and a live
/// one may have none for a while. Only a change shows life. A KCL renews a lease three times in its
/// `failoverTimeMillis` and takes a free one within twice that, and the table does not hold that setting.
/// This outlasts the renewals at a setting of six minutes. Nothing reads the stream meanwhile.
const WATCH: Duration = Duration::from_secs(125);
const SCAN_GAP: Duration = Duration::from_secs(5);
/// A `creationEpoch` below this is a number that somebody chose, and no time.
const FIRST_STREAM: i64 = 1_380_000_000;

/// Writes a lease for each shard that the KCL has a checkpoint in, or has finished.
pub(super) async fn import_kcl(
    kcl_table: &str,
    api: &KinesisApi,
    listing: &ShardListing,
    table: &LeaseTable,
    rng: &mut fastrand::Rng,
) -> Result<(), Error> {
    let label = format!("the KCL table {kcl_table}");
    let rows = scan(kcl_table, api, table, rng).await?;
    if !rows.keys().any(|shard| listing.contains_key(shard)) {
        return Err(Error::aws(format!(
            "{label} has no lease for a shard of {}, which was created at {}",
            api.label, api.created_at
        )));
    }
    info!("watching {label} for {WATCH:?}, to see that its application has stopped");
    let watch_until = Instant::now() + WATCH;
    while Instant::now() < watch_until {
        tokio::time::sleep(SCAN_GAP).await;
        if scan(kcl_table, api, table, rng).await? != rows {
            return Err(Error::aws(format!(
                "the leases in {label} are still being renewed; stop that application first"
            )));
        }
    }
    // A shard may have closed meanwhile.
    let listing = &find_shards(api, rng).await?;
    let is_closed = |shard| listing.values().any(|parents| parents.contains(shard));

    let mut leases = BTreeMap::new();
    for (shard, row) in rows.iter().filter(|(shard, _)| listing.contains_key(*shard)) {
        let unreadable = || Error::aws(format!("cannot read the checkpoint of {shard} in {label}"));
        let mut lease = Lease { shard: Arc::clone(shard), ..Lease::default() };
        match text(row, "checkpoint").ok_or_else(unreadable)? {
            "SHARD_END" if is_closed(shard) => lease.finished = true,
            "SHARD_END" => {
                return Err(Error::aws(format!(
                    "{label} says that {shard} has ended, but in {} it is open; the table is of another stream",
                    api.label
                )));
            }
            "TRIM_HORIZON" => {}
            "LATEST" | "AT_TIMESTAMP" => warn!(
                shard = &**shard,
                "the KCL never checkpointed this shard, so it is read from its oldest record"
            ),
            sequence => {
                // A plain record has sub-sequence 0, which must cover all of it. See `RecordDecoder::deliver`.
                let position =
                    format!("{sequence}/{}", number(row, "checkpointSubSequenceNumber").unwrap_or(0));
                let through = Some(ShardPosition::try_from(position).map_err(|_| unreadable())?);
                lease.checkpoint = Checkpoint { through, ..Checkpoint::default() };
            }
        }
        leases.insert(Arc::clone(shard), lease);
    }
    // The KCL deletes a finished shard's lease once its children are under way. Ids rise, so going
    // backwards meets every child before its parents.
    for (shard, parents) in listing.iter().rev() {
        for parent in parents.iter().filter(|parent| listing.contains_key(*parent)) {
            if leases.contains_key(shard) && !leases.contains_key(parent) {
                leases.insert(
                    Arc::clone(parent),
                    Lease { shard: Arc::clone(parent), finished: true, ..Lease::default() },
                );
            }
        }
    }
    for lease in leases.values() {
        table.wait_for_capacity(lease).await;
        let written = retry_briefly(rng, || table.write(lease, WriteCondition::Absent)).await;
        written.map_err(|error| error.to_error("dynamodb:PutItem", &table.label()))?;
    }
    Ok(())
}

/// This stream's leases, by shard.
async fn scan(
    kcl_table: &str,
    api: &KinesisApi,
    table: &LeaseTable,
    rng: &mut fastrand::Rng,
) -> Result<BTreeMap<Arc<str>, RowAttributes>, Error> {
    let mut by_epoch = BTreeMap::<_, BTreeMap<_, _>>::new();
    let mut after = None;
    loop {
        let request =
            table.client.scan().table_name(kcl_table).consistent_read(true).set_exclusive_start_key(after);
        let page = retry_briefly(rng, || aws::call(START_DEADLINE, request.clone().send())).await;
        let page =
            page.map_err(|error| error.to_error("dynamodb:Scan", &format!("the KCL table {kcl_table}")))?;
        for row in page.items.into_iter().flatten() {
            if let Some((epoch, shard)) = shard_of(&row, api) {
                by_epoch.entry(epoch).or_default().insert(shard, row);
            }
        }
        after = page.last_evaluated_key;
        if after.is_none() {
            break;
        }
    }
    if let Some(rows) = by_epoch.remove(&Some(api.created_at)) {
        return Ok(rows);
    }
    // The KCL takes any number for an epoch, so one that is not exact may still mean this stream.
    by_epoch.retain(|epoch, _| epoch.is_none_or(|epoch| !(FIRST_STREAM..api.created_at).contains(&epoch)));
    if by_epoch.len() > 1 {
        return Err(Error::aws(format!(
            "the KCL table {kcl_table} has leases of several streams with the name of {}, and none has its \
             creation time, {}; delete the rows of the others",
            api.label, api.created_at
        )));
    }
    Ok(by_epoch.into_values().next().unwrap_or_default())
}

/// The shard of a lease, and in a multi-stream table the stream's epoch in seconds. A table may also hold
/// other streams' leases, and rows that are no leases at all.
fn shard_of(row: &RowAttributes, api: &KinesisApi) -> Option<(Option<i64>, Arc<str>)> {
    let key = text(row, "leaseKey").filter(|_| text(row, "entityType").is_none_or(|kind| kind == "LEASE"))?;
    match key.split(':').collect::<Vec<_>>()[..] {
        [shard] => Some((None, shard.into())),
        [account, stream, epoch, shard] if api.arn.ends_with(&format!(":{account}:stream/{stream}")) => {
            let epoch: i64 = epoch.parse().ok()?;
            let is_in_ms = epoch >= FIRST_STREAM * 1000;
            Some((Some(if is_in_ms { epoch / 1000 } else { epoch }), shard.into()))
        }
        _ => None,
    }
}
