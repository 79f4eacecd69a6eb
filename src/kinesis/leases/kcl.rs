//! Starting from the checkpoints of a stopped KCL application. Its table is only read.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tracing::{info, warn};

use super::rows::{Item, number, text};
use super::{Condition, Lease, Table};
use crate::Error;
use crate::aws::{self, START_DEADLINE, retry_briefly};
use crate::kinesis::api::{Api, Listing};
use crate::kinesis::checkpoint::{Checkpoint, Position};

/// A running KCL renews each lease three times in its failover time, which is 10 s by default.
const WATCH: Duration = Duration::from_secs(11);

/// Writes a lease for each shard that the KCL has a checkpoint in, or has finished.
pub(in crate::kinesis) async fn import_kcl(
    kcl_table: &str,
    api: &Api,
    listing: &Listing,
    table: &Table,
    rng: &mut fastrand::Rng,
) -> Result<(), Error> {
    let label = format!("the KCL table {kcl_table}");
    let rows = scan(kcl_table, api, table, rng).await?;
    if !rows.keys().any(|shard| listing.contains_key(shard)) {
        return Err(Error::Aws(format!("{label} has no lease for a shard of {}", api.label)));
    }
    if rows.values().any(|row| row.contains_key("leaseOwner")) {
        info!("watching {label} for {WATCH:?}, to see that its application has stopped");
        tokio::time::sleep(WATCH).await;
        if scan(kcl_table, api, table, rng).await? != rows {
            return Err(Error::Aws(format!(
                "the leases in {label} are still being renewed; stop that application first"
            )));
        }
    }

    let mut leases = BTreeMap::new();
    for (shard, row) in rows.iter().filter(|(shard, _)| listing.contains_key(*shard)) {
        let unreadable = || Error::Aws(format!("cannot read the checkpoint of {shard} in {label}"));
        let mut lease = Lease { shard: Arc::clone(shard), ..Lease::default() };
        match text(row, "checkpoint").ok_or_else(unreadable)? {
            "SHARD_END" => lease.finished = true,
            "TRIM_HORIZON" => {}
            "LATEST" | "AT_TIMESTAMP" => warn!(
                shard = &**shard,
                "the KCL never checkpointed this shard, so it is read from its oldest record"
            ),
            sequence => {
                // A plain record has sub-sequence 0, which must cover all of it. See `Intake::deliver`.
                let position =
                    format!("{sequence}/{}", number(row, "checkpointSubSequenceNumber").unwrap_or(0));
                let through = Some(Position::try_from(position).map_err(|_| unreadable())?);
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
        let written = retry_briefly(rng, || table.write(lease, Condition::Absent)).await;
        written.map_err(|fault| Error::Aws(fault.explain("dynamodb:PutItem", &table.label())))?;
    }
    Ok(())
}

/// This stream's leases, by shard.
async fn scan(
    kcl_table: &str,
    api: &Api,
    table: &Table,
    rng: &mut fastrand::Rng,
) -> Result<BTreeMap<Arc<str>, Item>, Error> {
    let (mut rows, mut after) = (BTreeMap::new(), None);
    loop {
        let request =
            table.client.scan().table_name(kcl_table).consistent_read(true).set_exclusive_start_key(after);
        let page = retry_briefly(rng, || aws::call(START_DEADLINE, request.clone().send())).await;
        let page = page.map_err(|fault| {
            Error::Aws(fault.explain("dynamodb:Scan", &format!("the KCL table {kcl_table}")))
        })?;
        rows.extend(page.items.into_iter().flatten().filter_map(|row| Some((shard_of(&row, api)?, row))));
        after = page.last_evaluated_key;
        if after.is_none() {
            return Ok(rows);
        }
    }
}

/// A table may also hold other streams' leases, and rows that are no leases at all.
fn shard_of(row: &Item, api: &Api) -> Option<Arc<str>> {
    let key = text(row, "leaseKey").filter(|_| text(row, "entityType").is_none_or(|kind| kind == "LEASE"))?;
    match key.split(':').collect::<Vec<_>>()[..] {
        [shard] => Some(shard.into()),
        [account, stream, _created, shard] => {
            api.arn.ends_with(&format!(":{account}:stream/{stream}")).then(|| shard.into())
        }
        _ => None,
    }
}
