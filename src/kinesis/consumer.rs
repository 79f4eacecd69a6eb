//! A stream's consumer as an operator sees it, from outside the fleet.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::AwsClock;
use super::api::{Api, Start};
use super::checkpoint::time_of;
use super::describe::describe;
use super::feed::Feed;
use super::leases::{Condition, Heartbeat, LEASE_PERIOD, Lease, Row, Table};
use super::origin::first_start;
use crate::aws::{Class, Clients, Fault, retry_briefly};
use crate::observe::Journal;
use crate::settings::{MappingSettings, StreamSettings};
use crate::{Error, StartingPosition};

const MOST_EMPTY_PAGES: usize = 20;
/// This leaves the workers half of a shard's five calls a second.
const EMPTY_PAGE_GAP: Duration = Duration::from_millis(400);

pub(crate) struct Consumer {
    pub api: Api,
    table: Table,
    clock: AwsClock,
}

impl Consumer {
    pub async fn find(
        clients: &mut Clients,
        settings: &MappingSettings,
        own: &StreamSettings,
    ) -> Result<Self, Error> {
        let (api, clock, region) =
            describe(clients, &settings.address.parse().map_err(Error::Settings)?).await?;
        Ok(Self {
            table: Table::new(clients.dynamodb(&region)?, own, &api, Journal::new(settings.name())),
            api,
            clock,
        })
    }

    fn failed(&self, fault: &Fault) -> Error {
        Error::Aws(fault.explain("dynamodb:Query", &self.table.label()))
    }

    /// None if no worker has made the table yet.
    async fn rows<R: Row>(&self) -> Result<Vec<R>, Error> {
        let rows = retry_briefly(&mut fastrand::Rng::new(), || self.table.read()).await;
        rows.or_else(
            |fault| if fault.class == Class::Missing { Ok(Vec::new()) } else { Err(self.failed(&fault)) },
        )
    }

    pub async fn leases(&self) -> Result<usize, Error> {
        Ok(self.rows::<Lease>().await?.len())
    }

    /// A row for each shard. Its lag costs a read of the shard.
    pub async fn shards(&self, mapping: &str) -> Result<Vec<Value>, Error> {
        let listing = self.api.find_shards(&mut fastrand::Rng::new()).await?;
        let origin = self.rows::<Start>().await?.pop().unwrap_or(Start::Oldest);
        let leases: BTreeMap<_, _> =
            self.rows::<Lease>().await?.into_iter().map(|lease| (Arc::clone(&lease.shard), lease)).collect();
        let unread = Lease::default();
        let row = async |(shard, parents): (&Arc<str>, &Vec<Arc<str>>)| {
            let lease = leases.get(shard).unwrap_or(&unread);
            let is_open = |parent: &Arc<str>| {
                listing.contains_key(parent) && leases.get(parent).is_none_or(|lease| !lease.finished)
            };
            let state = match () {
                () if lease.finished => "finished",
                () if lease.owner.is_some() => "leased",
                () if parents.iter().any(is_open) => "waits for a parent",
                () => "free",
            };
            let after = lease.checkpoint.resume_after();
            let from = Start::resuming(after, lease.checkpoint.quiet_until_ms.and_then(time_of), &origin);
            let lag = if lease.finished { Duration::ZERO } else { self.lag(shard, from).await? };
            Ok(json!({
                "mapping": mapping, "shard": **shard, "state": state, "owner": lease.owner.as_deref(),
                "checkpoint": after, "keys_behind": lease.checkpoint.behind.len(), "lag_s": lag.as_secs(),
                "records_behind": lease.checkpoint.runs.as_ref().map(|runs| runs.lengths.unfinished()),
            }))
        };
        stream::iter(&listing).map(row).buffered(16).try_collect().await
    }

    /// The age of the first record that the checkpoint has not passed.
    async fn lag(&self, shard: &str, from: Start) -> Result<Duration, Error> {
        let page = retry_briefly(&mut fastrand::Rng::new(), || async {
            let mut feed = Feed::default();
            let mut page = feed.read(&self.api, shard, from.clone(), 1, None).await?;
            // From an old position in a quiet shard, Kinesis sends empty pages that seem far behind.
            for _ in 0..MOST_EMPTY_PAGES {
                if !page.records.is_empty() || page.behind.is_zero() || page.is_last {
                    break;
                }
                tokio::time::sleep(EMPTY_PAGE_GAP).await;
                page = feed.read(&self.api, shard, from.clone(), 1, None).await?;
            }
            Ok(page)
        })
        .await;
        let page = page.map_err(|fault| Error::Aws(fault.explain("kinesis:GetRecords", &self.api.label)))?;
        let now = self.clock.at(Instant::now());
        Ok(page
            .records
            .first()
            .map_or(page.behind, |record| now.duration_since(record.arrived_at).unwrap_or_default()))
    }

    /// Forgets every checkpoint, so that the stream is read again from `position`. Returns how many.
    pub async fn reset(&self, position: &StartingPosition) -> Result<usize, Error> {
        let start = first_start(position, self.clock)
            .ok_or_else(|| Error::Settings("that time is in the future".into()))?;
        // Rows of workers that crashed stay behind, so only a heartbeat that moves shows a live one.
        let (before, give_up_at) = (self.rows::<Heartbeat>().await?, Instant::now() + LEASE_PERIOD);
        while !before.is_empty() && Instant::now() < give_up_at {
            tokio::time::sleep(Duration::from_secs(1)).await;
            if self.rows::<Heartbeat>().await?.iter().any(|heartbeat| !before.contains(heartbeat)) {
                return Err(Error::Aws(format!(
                    "workers hold the leases of {}; stop them first",
                    self.api.label
                )));
            }
        }
        let (leases, rng) = (self.rows::<Lease>().await?, &mut fastrand::Rng::new());
        retry_briefly(rng, || self.table.write(&start, Condition::Always))
            .await
            .map_err(|fault| self.failed(&fault))?;
        for lease in &leases {
            retry_briefly(rng, || self.table.delete::<Lease>(&lease.shard))
                .await
                .map_err(|fault| self.failed(&fault))?;
        }
        Ok(leases.len())
    }
}
