//! Turns `starting_position` into a stored start, once for all of a consumer's workers.

use tokio::time::Instant;

use super::clock::AwsClock;
use super::leases::{Lease, LeaseTable, WriteCondition};
use super::stream::{ShardListing, Start};
use crate::aws::{AwsError, retry_briefly};
use crate::record::Error;
use crate::source::MappingSettings;
use crate::sources::kinesis::api::KinesisApi;
use crate::sources::kinesis::kcl::import_kcl;
use crate::sources::kinesis::{StartingPosition, StreamSettings};

/// Where a shard with no checkpoint starts. The first worker decides, and all others follow it.
///
/// This also tries each permission on the table, and finds rows of a newer format.
pub(crate) async fn initial_position(
    settings: &MappingSettings,
    own: &StreamSettings,
    clock: AwsClock,
    api: &KinesisApi,
    listing: &ShardListing,
    table: &LeaseTable,
    rng: &mut fastrand::Rng,
) -> Result<Start, Error> {
    let failed = |error: AwsError| Error::Aws(error.explain("dynamodb:Query", &table.label()));
    retry_briefly(rng, || table.read::<Lease>()).await.map_err(failed)?;
    retry_briefly(rng, || table.delete::<Lease>("none")).await.map_err(failed)?;
    let stored = retry_briefly(rng, || table.read::<Start>()).await.map_err(failed)?.pop();
    let wanted = match (stored, &own.starting_position) {
        (Some(stored), _) => stored,
        (None, Some(StartingPosition::Kcl(kcl_table))) => {
            import_kcl(kcl_table, api, listing, table, rng).await.map(|()| Start::Oldest)?
        }
        (None, position) => (position.as_ref().and_then(|position| first_start(position, clock)))
            .ok_or_else(|| {
                settings.config_error(
                    "starting_position",
                    "`starting_position` is in the future; use a time that has passed",
                )
            })?,
    };
    retry_briefly(rng, || table.write(&wanted, WriteCondition::Absent)).await.map_err(failed)?;
    Ok(retry_briefly(rng, || table.read::<Start>()).await.map_err(failed)?.pop().unwrap_or(wanted))
}

/// `None` for a time in the future.
pub(crate) fn first_start(position: &StartingPosition, clock: AwsClock) -> Option<Start> {
    match position {
        StartingPosition::Latest => Some(Start::Time(clock.0)),
        StartingPosition::At(time) => (*time <= clock.at(Instant::now())).then_some(Start::Time(*time)),
        StartingPosition::TrimHorizon | StartingPosition::Kcl(_) => Some(Start::Oldest),
    }
}
