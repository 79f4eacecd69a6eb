//! Turns `starting_position` into a stored start, once for all of a consumer's workers.

use tokio::time::Instant;

use super::api::KinesisApi;
use super::kcl::import_kcl;
use super::{StartingPosition, StreamSettings};
use crate::aws::AwsClock;
use crate::record::Error;
use crate::source::MappingSettings;
use crate::sources::sharded::leases::LeaseTable;
use crate::sources::sharded::stream::{ShardListing, Start};

/// Where a shard with no checkpoint starts. The first worker decides, and all others follow it.
pub(super) async fn initial_position(
    settings: &MappingSettings,
    own: &StreamSettings,
    clock: AwsClock,
    api: &KinesisApi,
    listing: &ShardListing,
    table: &LeaseTable,
    rng: &mut fastrand::Rng,
) -> Result<Start, Error> {
    let stored = table.read_start(rng).await?;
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
    table.store_start(wanted, rng).await
}

/// `None` for a time in the future.
pub(super) fn first_start(position: &StartingPosition, clock: AwsClock) -> Option<Start> {
    match position {
        StartingPosition::Latest => Some(Start::Time(clock.time)),
        StartingPosition::At(time) => (*time <= clock.at(Instant::now())).then_some(Start::Time(*time)),
        StartingPosition::TrimHorizon | StartingPosition::Kcl(_) => Some(Start::Oldest),
    }
}
