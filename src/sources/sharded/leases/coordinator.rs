//! Beats, watches the fleet and the shards, takes leases, and tells the source what to read.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use futures_util::{StreamExt, stream};
use tokio::sync::{Notify, mpsc};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::assignment::assign;
use super::fleet::{Fingerprint, Fleet};
use super::lineage::Lineage;
use super::membership::process_of;
use super::rows::Heartbeat;
use super::{Lease, LeaseTable, Membership, TICK, WriteCondition};
use crate::aws::{AwsError, ErrorKind, SharedBackoff};
use crate::record::Error;
use crate::sources::sharded::stream::{ShardListing, ShardedStream, Start};
use crate::telemetry::Telemetry;

/// The leases and the shards are read this often, even if nothing seems to have changed.
const REFRESH: Duration = Duration::from_secs(60);
/// Leases are taken for this long at a time, since the fleet, and with it the write rate, may have changed.
const TAKING_TIME: Duration = Duration::from_millis(300);
const TAKES_AT_ONCE: usize = 32;

pub(crate) enum LeaseEvent {
    /// This lease was taken: read its shard.
    Acquired(Box<Lease>),
    /// Where a shard with no checkpoint starts.
    InitialPosition(Start),
    /// Hand on all but this many shards.
    Quota(usize),
    /// This shard has passed the stream's retention. It may be this worker's, or nobody's.
    ShardExpired(Arc<str>),
    Retention(Duration),
    HeartbeatFailing(bool),
    ScanFailing(bool),
    Fatal(Error),
}

pub(crate) struct Coordinator<S> {
    stream: Arc<S>,
    table: Arc<LeaseTable>,
    membership: Arc<Membership>,
    lease_events: mpsc::UnboundedSender<LeaseEvent>,
    fleet: Fleet,
    leases: BTreeMap<Arc<str>, Lease>,
    /// The fleet, and this worker's own count of changes, when the leases were read.
    leases_as_of: Option<(Fingerprint, u64)>,
    listing: ShardListing,
    wants_listing: bool,
    refresh_at: Instant,
    heartbeat_backoff: Option<SharedBackoff>,
    table_backoff: SharedBackoff,
    stream_backoff: SharedBackoff,
}

impl<S: ShardedStream> Coordinator<S> {
    pub fn new(
        stream: Arc<S>,
        table: Arc<LeaseTable>,
        membership: Arc<Membership>,
        listing: ShardListing,
        telemetry: &Telemetry,
        rng: &mut fastrand::Rng,
    ) -> (Self, mpsc::UnboundedReceiver<LeaseEvent>) {
        let mut backoff = |permission, label, cap| {
            SharedBackoff::new(telemetry.clone(), permission, label, cap, rng.fork()).proven()
        };
        let (lease_events, receiver) = mpsc::unbounded_channel();
        let coordinator = Self {
            heartbeat_backoff: Some(backoff("dynamodb:PutItem", table.label(), TICK)),
            table_backoff: backoff("dynamodb:Query", table.label(), TICK),
            stream_backoff: backoff(S::LIST_PERMISSION, stream.label().into(), 10 * TICK),
            stream,
            table,
            membership,
            lease_events,
            fleet: Fleet::default(),
            leases: BTreeMap::new(),
            leases_as_of: None,
            listing,
            wants_listing: false,
            refresh_at: Instant::now() + REFRESH,
        };
        (coordinator, receiver)
    }

    /// Ends once the worker is leaving, and has given up all that it had.
    pub async fn run(mut self) {
        let (table, membership, lease_events) =
            (Arc::clone(&self.table), Arc::clone(&self.membership), self.lease_events.clone());
        let mut backoff = self.heartbeat_backoff.take().expect("a coordinator runs once");
        let may_take_more = AtomicBool::new(true);
        let beating = async {
            while may_take_more.load(Relaxed) || !membership.held().is_empty() {
                let sent_at = Instant::now();
                let result = table.write(&membership.next_heartbeat(sent_at), WriteCondition::Always).await;
                let _ = lease_events.send(LeaseEvent::HeartbeatFailing(result.is_err()));
                match result {
                    Ok(_) => {
                        membership.heartbeat_confirmed(sent_at, Instant::now());
                        backoff.succeeded();
                        next_tick(&table, &membership.heartbeat_now).await;
                    }
                    Err(error) => sleep_until(report_error(&mut backoff, &error, &lease_events)).await,
                }
            }
        };
        let scanning = async {
            while !membership.is_leaving() {
                let result = self.scan().await;
                let _ = lease_events
                    .send(LeaseEvent::ScanFailing(result.is_err() || self.stream_backoff.is_failing()));
                match result {
                    Ok(()) => self.table_backoff.succeeded(),
                    Err(error) => {
                        sleep_until(report_error(&mut self.table_backoff, &error, &lease_events)).await
                    }
                }
                next_tick(&table, &membership.scan_now).await;
            }
            may_take_more.store(false, Relaxed);
            membership.heartbeat_now.notify_one();
        };
        tokio::join!(biased; beating, scanning);
        // If this fails, the row expires, and another worker deletes it.
        let _ = table.delete::<Heartbeat>(&membership.heartbeat().worker).await;
    }

    async fn scan(&mut self) -> Result<(), AwsError> {
        let (asked_at, own_changes) = (Instant::now(), self.membership.heartbeat().changes);
        let heartbeats = self.table.read().await?;
        self.fleet.observe(asked_at, Instant::now(), heartbeats);
        self.table.rate.lock().set_workers(asked_at, self.fleet.size());
        let is_refresh = asked_at >= self.refresh_at;
        if is_refresh || self.leases_as_of != Some((self.fleet.fingerprint(), own_changes)) {
            self.read_leases(own_changes).await?;
        }

        self.wants_listing |=
            self.membership.take_wants_listing() || is_refresh || self.lineage().listing_is_stale();
        if self.wants_listing && self.stream_backoff.paused_until().is_none_or(|until| until <= asked_at) {
            // The shards that are known can be dealt meanwhile.
            match self.list_shards(is_refresh || self.stream_backoff.is_failing()).await {
                Ok(()) => self.stream_backoff.succeeded(),
                Err(error) => drop(report_error(&mut self.stream_backoff, &error, &self.lease_events)),
            }
        }
        if is_refresh {
            self.refresh_at = asked_at + REFRESH;
        }
        match self.membership.lease_validity(Instant::now()) {
            Some((me, _)) if self.membership.heartbeat().accepting => self.rebalance(&me).await,
            _ => Ok(()),
        }
    }

    async fn read_leases(&mut self, own_changes: u64) -> Result<(), AwsError> {
        let leases: Vec<Lease> = self.table.read().await?;
        let before = std::mem::replace(
            &mut self.leases,
            leases.into_iter().map(|lease| (Arc::clone(&lease.shard), lease)).collect(),
        );
        // A row is deleted when its shard expires. An old listing would make that shard look new.
        self.wants_listing |= before.keys().any(|shard| !self.leases.contains_key(shard));
        let owners = self.leases.values().filter_map(|lease| lease.owner.as_ref()).collect();
        self.fleet.note_owners(Instant::now(), &owners);
        self.leases_as_of = Some((self.fleet.fingerprint(), own_changes));
        Ok(())
    }

    async fn list_shards(&mut self, check_stream: bool) -> Result<(), AwsError> {
        let listing = self.stream.list_shards().await?;
        if check_stream {
            match self.stream.check_stream().await {
                // A whole account shares a small quota of these calls, and this one can wait.
                Err(error) if error.kind == ErrorKind::Throttled => {}
                retention => _ = self.lease_events.send(LeaseEvent::Retention(retention?)),
            }
        }
        (self.listing, self.wants_listing) = (listing, false);
        for shard in self.membership.held().into_iter().filter(|shard| self.lineage().has_expired(shard)) {
            let _ = self.lease_events.send(LeaseEvent::ShardExpired(shard));
        }
        Ok(())
    }

    fn lineage(&self) -> Lineage<'_> {
        Lineage {
            listing: &self.listing,
            leases: &self.leases,
            fleet: &self.fleet,
            expiry_rule: S::has_expired,
        }
    }

    async fn rebalance(&mut self, me: &Arc<str>) -> Result<(), AwsError> {
        let workers: BTreeSet<&str> = self.fleet.accepting().chain([me]).map(|worker| &**worker).collect();
        let (shards, held) = (self.lineage().readable(), self.membership.held());
        let assignment = assign(me, &workers, &shards);
        // A take whose reply was lost leaves a row that names this worker, which is not reading it.
        let strays = shards.iter().filter(|(_, owner)| *owner == Some(me)).map(|&(shard, _)| shard);
        let wanted: Vec<_> = strays.chain(assignment.take).filter(|shard| !held.contains(*shard)).collect();
        self.refresh_initial_position(&wanted).await?;
        let stop_at = Instant::now() + TAKING_TIME;
        let takes: Vec<_> = wanted.into_iter().map(|shard| self.take(shard, me, stop_at)).collect();
        let results: Vec<_> = stream::iter(takes).buffered(TAKES_AT_ONCE).collect().await;
        let _ = self.lease_events.send(LeaseEvent::Quota(assignment.quota));

        let deleted = if workers.first() == Some(&&**me) { self.delete_stale_row().await } else { Ok(false) };
        if !results.is_empty() || !matches!(deleted, Ok(false)) {
            self.leases_as_of = None;
        }
        results.into_iter().chain([deleted.map(drop)]).collect()
    }

    /// A reset may have moved the start since this worker read it. It leaves leases with no checkpoint.
    async fn refresh_initial_position(&self, shards: &[&str]) -> Result<(), AwsError> {
        let mut leases = shards.iter().filter_map(|&shard| self.leases.get(shard));
        if leases.any(|lease| lease.checkpoint.resume_after().is_none())
            && let Some(initial_position) = self.table.read::<Start>().await?.pop()
        {
            let _ = self.lease_events.send(LeaseEvent::InitialPosition(initial_position));
        }
        Ok(())
    }

    /// The write holds only if the row is as it was read, so its checkpoint is the latest.
    async fn take(&self, shard: &str, me: &Arc<str>, stop_at: Instant) -> Result<(), AwsError> {
        let next_write = self.table.rate.lock().next_write(Instant::now());
        if next_write > stop_at {
            return Ok(());
        }
        let seen = self.leases.get(shard);
        let condition = seen.map_or(WriteCondition::Absent, |lease| WriteCondition::Revision(lease.revision));
        let mut lease = seen.cloned().unwrap_or_else(|| Lease { shard: shard.into(), ..Lease::default() });
        let has_survived = |owner: &str| process_of(owner) == process_of(me) || self.fleet.has_renamed(owner);
        lease.crashes.take_over(lease.owner.as_deref(), has_survived);
        (lease.owner, lease.revision) = (Some(Arc::clone(me)), lease.revision + 1);
        self.table.wait_for_capacity(&lease).await;
        if self.table.write(&lease, condition).await? {
            self.membership.lease_acquired(&lease.shard);
            let _ = self.lease_events.send(LeaseEvent::Acquired(Box::new(lease)));
        }
        Ok(())
    }

    /// Deletes one row of a dead worker or an expired shard, if there is one.
    async fn delete_stale_row(&self) -> Result<bool, AwsError> {
        let lineage = self.lineage();
        let owns_nothing =
            |worker: &&Arc<str>| self.leases.values().all(|lease| lease.owner.as_ref() != Some(worker));
        if let Some(expired) = self.fleet.expired_workers().find(owns_nothing) {
            return self.table.delete::<Heartbeat>(expired).await.map(|()| true);
        }
        let Some(lease) = self
            .leases
            .values()
            .find(|lease| lineage.has_expired(&lease.shard) && lineage.is_over(&lease.shard))
        else {
            return Ok(false);
        };
        self.table.delete::<Lease>(&lease.shard).await?;
        if !lease.finished {
            let _ = self.lease_events.send(LeaseEvent::ShardExpired(Arc::clone(&lease.shard)));
        }
        Ok(true)
    }
}

async fn next_tick(table: &LeaseTable, news: &Notify) {
    let shortest = table.rate.lock().shortest_tick();
    sleep(shortest).await;
    let _ = timeout(TICK - shortest, news.notified()).await;
}

/// Reports a fault, and returns when to try again.
fn report_error(
    backoff: &mut SharedBackoff,
    error: &AwsError,
    lease_events: &mpsc::UnboundedSender<LeaseEvent>,
) -> Instant {
    let now = Instant::now();
    if backoff.is_fatal(now, error) {
        let _ = lease_events.send(LeaseEvent::Fatal(Error::Aws(backoff.explain(error))));
    }
    backoff.failed(now, error);
    backoff.paused_until().unwrap_or(now)
}
