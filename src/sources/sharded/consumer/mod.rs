//! A stream's consumer as an operator sees it, from outside the fleet.

mod count;
mod plan;
mod reset;
mod resume_point;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use tokio::time::Instant;

pub(crate) use resume_point::ResetTarget;

use crate::aws::{AwsClock, AwsError, Clients, retry_briefly};
use crate::record::Error;
use crate::source::MappingSettings;
use crate::sources::sharded::SPARE_BYTES;
use crate::sources::sharded::checkpoint::{Checkpoint, ShardPosition, time_of};
use crate::sources::sharded::config::ShardedSettings;
use crate::sources::sharded::leases::{Heartbeat, LEASE_PERIOD, Lease, LeaseTable, Row, StreamLease};
use crate::sources::sharded::stream::{
    FoundStream, PageError, PageRequest, RecordPage, ShardedStream, Start, find_shards,
};
use crate::telemetry::Telemetry;

const MOST_EMPTY_PAGES: usize = 20;
const SHARDS_AT_ONCE: usize = 16;
const HEARTBEAT_POLL: Duration = Duration::from_millis(500);

type LeasesByShard = BTreeMap<Arc<str>, Lease>;

/// A row for each shard, and what could not be found out.
#[derive(Default)]
pub(crate) struct ConsumerReport {
    pub shards: Vec<Value>,
    pub problems: Vec<String>,
    /// No worker has run this consumer yet.
    pub is_unstarted: bool,
}

pub(crate) struct StreamConsumer<S> {
    pub stream: S,
    table: LeaseTable,
    clock: AwsClock,
    /// The length of a window, if windows span the stream.
    stream_window: Option<Duration>,
}

/// Reads a page for a command, which has no memory budget.
pub(super) async fn read_page<S: ShardedStream>(
    stream: &S,
    reader: &mut S::Reader,
    shard: &str,
    from: Start,
    limit: usize,
) -> Result<RecordPage, AwsError> {
    let request = PageRequest {
        shard: shard.into(),
        from,
        limit: limit.min(S::LIMITS.page_records),
        reserved_bytes: 0,
        spare_bytes: Arc::new(Semaphore::new(SPARE_BYTES)),
    };
    stream.read_page(reader, request).await.map_err(|error| match error {
        PageError::Aws(error) => error,
        PageError::TooLarge(_) => unreachable!("the read has the whole spare to itself"),
    })
}

impl<S: ShardedStream> StreamConsumer<S> {
    pub async fn find(
        clients: &mut Clients,
        settings: &MappingSettings,
        own: &ShardedSettings,
    ) -> Result<Self, Error> {
        let FoundStream { stream, clock, region } = S::find(clients, &settings.address).await?;
        let telemetry = Telemetry::new(settings.name());
        let table = LeaseTable::new(clients.dynamodb(&region)?, own, &stream.identity(), telemetry);
        Ok(Self { stream, table, clock, stream_window: own.stream_window() })
    }

    /// This leaves the workers half of a shard's calls.
    async fn pause_between_pages() {
        tokio::time::sleep(Duration::from_secs_f64(2.0 / S::LIMITS.calls_a_second)).await;
    }

    fn failed(&self, error: &AwsError) -> Error {
        error.to_error("dynamodb:Query", &self.table.label())
    }

    async fn rows<R: Row>(&self) -> Result<Vec<R>, Error> {
        self.table.read_if_made(&mut fastrand::Rng::new()).await
    }

    pub async fn leases_by_shard(&self) -> Result<LeasesByShard, Error> {
        Ok(self.all_leases().await?.0)
    }

    /// The shards' leases, as the next worker would resume them, and the stream's own if it has one.
    async fn all_leases(&self) -> Result<(LeasesByShard, Option<StreamLease>), Error> {
        let stream_lease = self.rows::<StreamLease>().await?.pop();
        let mut leases = LeasesByShard::new();
        for mut lease in self.rows::<Lease>().await? {
            if let Some(stream_lease) = &stream_lease {
                stream_lease.windows.apply_to(&mut lease);
            }
            leases.insert(Arc::clone(&lease.shard), lease);
        }
        Ok((leases, stream_lease))
    }

    /// A shard's lag costs a read of the shard.
    pub async fn report(&self, mapping: &str) -> ConsumerReport {
        let report = self.try_report(mapping).await;
        report.unwrap_or_else(|error| ConsumerReport {
            problems: vec![error.to_string()],
            ..ConsumerReport::default()
        })
    }

    async fn try_report(&self, mapping: &str) -> Result<ConsumerReport, Error> {
        let listing = find_shards(&self.stream, &mut fastrand::Rng::new()).await?;
        let mut report = ConsumerReport::default();
        let origin = self.rows::<Start>().await?.pop();
        let dead = self.dead_owners().await?;
        let leases = self.leases_by_shard().await?;
        let unread = Lease::default();
        report.is_unstarted = origin.is_none() && leases.is_empty();
        let origin = origin.unwrap_or(Start::Oldest);
        let is_unstarted = report.is_unstarted;
        let row = async |(shard, parents): (&Arc<str>, &Vec<Arc<str>>)| {
            let lease = leases.get(shard).unwrap_or(&unread);
            let is_open = |parent: &Arc<str>| {
                listing.contains_key(parent) && leases.get(parent).is_none_or(|lease| !lease.finished)
            };
            let state = match &lease.owner {
                _ if is_unstarted => "not started",
                _ if lease.finished => "finished",
                Some(owner) if dead.contains(owner) => "abandoned",
                Some(_) => "leased",
                None if parents.iter().any(is_open) => "waits for a parent",
                None => "free",
            };
            let lag = match resume_point::start_of(lease, &origin) {
                // The first worker decides where reading starts.
                _ if is_unstarted => Ok(None),
                Some(from) => self.lag(shard, from, &lease.checkpoint).await.map(Some),
                None => Ok(Some(Duration::ZERO)),
            };
            let row = json!({
                "mapping": mapping, "shard": **shard, "state": state, "owner": lease.owner.as_deref(),
                "checkpoint": lease.checkpoint.resume_after(), "keys_behind": lease.checkpoint.behind.len(),
                "lag_s": lag.as_ref().ok().and_then(|lag| lag.map(|lag| lag.as_secs())),
                "records_behind": lease.checkpoint.runs.as_ref().map(|runs| runs.lengths.unfinished()),
            });
            (row, lag.err())
        };
        let rows: Vec<_> = stream::iter(&listing).map(row).buffered(SHARDS_AT_ONCE).collect().await;
        // The shards of a stream nearly always fail alike.
        report.problems.extend(rows.iter().find_map(|(_, error)| error.as_ref()).map(Error::to_string));
        report.shards = rows.into_iter().map(|(row, _)| row).collect();
        Ok(report)
    }

    /// A heartbeat holds no time, so only watching it for a whole lease period shows that it has stopped.
    async fn dead_owners(&self) -> Result<BTreeSet<Arc<str>>, Error> {
        let mut silent: BTreeSet<_> =
            self.rows::<Lease>().await?.into_iter().filter_map(|lease| lease.owner).collect();
        let before = self.rows::<Heartbeat>().await?;
        let give_up_at = Instant::now() + LEASE_PERIOD;
        while !silent.is_empty() && Instant::now() < give_up_at {
            tokio::time::sleep(HEARTBEAT_POLL).await;
            for heartbeat in self.rows::<Heartbeat>().await? {
                if !before.contains(&heartbeat) {
                    silent.remove(&heartbeat.worker);
                }
            }
        }
        Ok(silent)
    }

    /// The age of the first record that the checkpoint has not passed.
    async fn lag(&self, shard: &str, from: Start, checkpoint: &Checkpoint) -> Result<Duration, Error> {
        let passed = checkpoint.resume_after();
        // An estimate needs too many pages to cross all the silence since the last record.
        let as_of = checkpoint.as_of_ms.and_then(time_of).filter(|_| !S::TELLS_LAG);
        let mut page = self.first_page(shard, as_of.map_or(from, Start::Time)).await?;
        // A silence is a time, and may be earlier than records that are finished.
        if let Some(record) = page.records.first()
            && Some(&ShardPosition::whole(&record.sequence)) <= passed
        {
            page = self.first_page(shard, Start::resuming(passed, None, &Start::Oldest)).await?;
        }
        let now = self.clock.at(Instant::now());
        Ok(page
            .records
            .first()
            .map_or(page.behind, |record| now.duration_since(record.arrived_at).unwrap_or_default()))
    }

    async fn first_page(&self, shard: &str, from: Start) -> Result<RecordPage, Error> {
        let read_from = async |from: &Start| {
            let mut reader = S::Reader::default();
            let mut page = read_page(&self.stream, &mut reader, shard, from.clone(), 1).await?;
            // From an old position in a quiet shard come empty pages that seem far behind.
            for _ in 0..MOST_EMPTY_PAGES {
                if !page.records.is_empty() || page.behind.is_zero() || page.is_last {
                    break;
                }
                Self::pause_between_pages().await;
                page = read_page(&self.stream, &mut reader, shard, from.clone(), 1).await?;
            }
            Ok(page)
        };
        let page = retry_briefly(&mut fastrand::Rng::new(), || async {
            match read_from(&from).await {
                Err(error) if S::TELLS_EXPIRY && S::is_unknown_position(&error) => {
                    read_from(&Start::Oldest).await
                }
                page => page,
            }
        })
        .await;
        page.map_err(|error| error.to_error(S::READ_PERMISSION, self.stream.label()))
    }
}
