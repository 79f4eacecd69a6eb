//! Watches the fleet and the shards, takes leases, and tells the source what to read.

mod whole_stream;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use futures_util::{StreamExt, stream};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};

use super::assignment::assign;
use super::descendants::Descendants;
use super::event::report_error;
use super::fleet::{Fleet, FleetFingerprint};
use super::heartbeat::LeaseRenewer;
use super::lineage::{ExpiryRule, Lineage};
use super::membership::process_of;
use super::rows::Heartbeat;
use super::{
    Lease, LeaseEvent, LeaseTable, Membership, StreamLease, StreamRole, TICK, WriteCondition, next_tick,
};
use crate::aws::{AwsError, ErrorKind, SharedBackoff};
use crate::record::Error;
use crate::sources::sharded::stream::{ShardListing, ShardedStream, Start};
use crate::telemetry::Telemetry;

/// The leases and the shards are read this often, even if nothing seems to have changed.
const REFRESH: Duration = Duration::from_secs(60);
/// Leases are taken for this long at a time, since the fleet, and with it the write rate, may have changed.
const TAKING_TIME: Duration = Duration::from_millis(300);
const TAKES_AT_ONCE: usize = 32;

pub(crate) struct Coordinator<S> {
    stream: Arc<S>,
    table: Arc<LeaseTable>,
    membership: Arc<Membership>,
    lease_events: mpsc::UnboundedSender<LeaseEvent>,
    fleet: Fleet,
    leases: BTreeMap<Arc<str>, Lease>,
    /// It is read only if windows span the stream.
    stream_lease: Option<StreamLease>,
    /// Since when the stream has been free, and workers that divide the shards have been in the way.
    blocked_since: Option<Instant>,
    /// The fleet, and this worker's own count of changes, when the leases were read.
    leases_as_of: Option<(FleetFingerprint, u64)>,
    listing: ShardListing,
    descendants: Descendants,
    expiry_rule: Box<ExpiryRule>,
    wants_listing: bool,
    refresh_at: Instant,
    table_backoff: SharedBackoff,
    stream_backoff: SharedBackoff,
    telemetry: Telemetry,
}

impl<S: ShardedStream> Coordinator<S> {
    /// The future ends once the worker is leaving, and has released all its leases.
    pub fn start(
        stream: Arc<S>,
        table: Arc<LeaseTable>,
        membership: Arc<Membership>,
        listing: ShardListing,
        telemetry: &Telemetry,
        rng: &mut fastrand::Rng,
    ) -> (impl Future<Output = ()> + Send + use<S>, mpsc::UnboundedReceiver<LeaseEvent>) {
        let mut backoff = |permission, label, cap| {
            SharedBackoff::new(telemetry.clone(), permission, label, cap, rng.fork()).proven()
        };
        let (lease_events, receiver) = mpsc::unbounded_channel();
        let renewer = LeaseRenewer {
            table: Arc::clone(&table),
            membership: Arc::clone(&membership),
            lease_events: lease_events.clone(),
            backoff: backoff("dynamodb:PutItem", table.label(), TICK),
        };
        let judge = Arc::clone(&stream);
        let coordinator = Self {
            expiry_rule: Box::new(move |listing, shard| judge.has_expired(listing, shard)),
            table_backoff: backoff("dynamodb:Query", table.label(), TICK),
            stream_backoff: backoff(S::LIST_PERMISSION, stream.label().into(), 10 * TICK),
            stream,
            table,
            membership,
            lease_events,
            fleet: Fleet::default(),
            leases: BTreeMap::new(),
            stream_lease: None,
            blocked_since: None,
            telemetry: telemetry.clone(),
            leases_as_of: None,
            listing,
            descendants: Descendants::default(),
            wants_listing: false,
            refresh_at: Instant::now() + REFRESH,
        };
        (coordinator.run(renewer), receiver)
    }

    /// The two loops run side by side, so that a slow scan cannot delay a heartbeat.
    async fn run(mut self, mut renewer: LeaseRenewer) {
        let may_take_more = AtomicBool::new(true);
        let scanning = async {
            self.scan_until_leaving().await;
            may_take_more.store(false, Relaxed);
            self.membership.heartbeat_now.notify_one();
        };
        tokio::join!(biased; renewer.run(&may_take_more), scanning);
        renewer.delete_heartbeat().await;
    }

    async fn scan_until_leaving(&mut self) {
        while !self.membership.is_leaving() {
            let result = self.scan().await;
            let is_failing = result.is_err() || self.stream_backoff.is_failing();
            let _ = self.lease_events.send(LeaseEvent::ScanFailing(is_failing));
            match result {
                Ok(()) => self.table_backoff.succeeded(),
                Err(error) => {
                    sleep_until(report_error(&mut self.table_backoff, &error, &self.lease_events)).await
                }
            }
            next_tick(&self.table, &self.membership.scan_now).await;
        }
    }

    async fn scan(&mut self) -> Result<(), AwsError> {
        let asked_at = Instant::now();
        let own_changes = self.membership.heartbeat().changes;
        let heartbeats = self.table.read().await?;
        self.fleet.observe(asked_at, Instant::now(), heartbeats);
        self.table.rate.lock().set_workers(asked_at, self.fleet.size());
        self.table.rate.lock().is_sole_writer =
            matches!(self.membership.role(), StreamRole::Holder | StreamRole::Releasing);
        let is_refresh = asked_at >= self.refresh_at;
        if is_refresh || self.leases_as_of != Some((self.fleet.fingerprint(), own_changes)) {
            self.read_leases(own_changes).await?;
        }

        let was_requested = self.membership.take_wants_listing();
        self.wants_listing |= was_requested || is_refresh || self.lineage().listing_is_stale();
        if self.wants_listing && self.stream_backoff.paused_until().is_none_or(|until| until <= asked_at) {
            // The shards that are known can be assigned meanwhile.
            match self.list_shards(is_refresh || self.stream_backoff.is_failing()).await {
                Ok(()) => self.stream_backoff.succeeded(),
                Err(error) => drop(report_error(&mut self.stream_backoff, &error, &self.lease_events)),
            }
        }
        if is_refresh {
            self.refresh_at = asked_at + REFRESH;
        }
        if !self.membership.heartbeat().accepting {
            let _ = self.lease_events.send(LeaseEvent::UnreadSince(self.lineage().unread_since()));
            return Ok(());
        }
        let Some((me, _)) = self.membership.lease_validity(Instant::now()) else { return Ok(()) };
        match self.membership.role() {
            StreamRole::Sharer => self.rebalance(&me).await,
            StreamRole::Standby => self.stand_by(&me).await,
            StreamRole::Holder => self.hold_stream(&me).await,
            StreamRole::Releasing => Ok(()),
        }
    }

    async fn read_leases(&mut self, own_changes: u64) -> Result<(), AwsError> {
        let leases: Vec<Lease> = self.table.read().await?;
        if self.membership.role() != StreamRole::Sharer {
            self.stream_lease = self.table.read().await?.pop();
        }
        let before = std::mem::replace(
            &mut self.leases,
            leases.into_iter().map(|lease| (Arc::clone(&lease.shard), lease)).collect(),
        );
        // A row is deleted when its shard expires. An old listing would make that shard look new.
        self.wants_listing |= before.keys().any(|shard| !self.leases.contains_key(shard));
        let holder = self.stream_lease.as_ref().and_then(|lease| lease.owner.as_ref());
        let owners = self.leases.values().filter_map(|lease| lease.owner.as_ref()).chain(holder).collect();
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
                Err(error) => return Err(error),
                Ok(retention) => _ = self.lease_events.send(LeaseEvent::Retention(retention)),
            }
        }
        let held = self.membership.held();
        self.descendants.follow(&held, &self.listing, &listing);
        self.listing = listing;
        self.wants_listing = false;
        for shard in held.into_iter().filter(|shard| self.lineage().has_expired(shard)) {
            let descendants = self.descendants.of(&shard);
            let _ = self.lease_events.send(LeaseEvent::Descendants(Arc::clone(&shard), descendants));
            let _ = self.lease_events.send(LeaseEvent::ShardExpired(shard));
        }
        if let Some(notice) = self.stream.closing_notice().filter(|_| self.lineage().is_all_finished()) {
            let _ = self.lease_events.send(LeaseEvent::Fatal(Error::aws(notice)));
        }
        Ok(())
    }

    fn lineage(&self) -> Lineage<'_> {
        Lineage {
            listing: &self.listing,
            leases: &self.leases,
            fleet: &self.fleet,
            expiry_rule: &*self.expiry_rule,
        }
    }

    async fn rebalance(&mut self, me: &Arc<str>) -> Result<(), AwsError> {
        let workers: BTreeSet<&str> = self.fleet.accepting().chain([me]).map(|worker| &**worker).collect();
        let shards = self.lineage().readable();
        let held = self.membership.held();
        let assignment = assign(me, &workers, &shards);
        // A take whose reply was lost leaves a row that names this worker, which is not reading it.
        let strays = shards.iter().filter(|(_, owner)| *owner == Some(me)).map(|&(shard, _)| shard);
        let wanted: Vec<_> = strays.chain(assignment.take).filter(|shard| !held.contains(*shard)).collect();
        let results = self.take_each(wanted, me).await?;
        let _ = self.lease_events.send(LeaseEvent::Quota(assignment.quota));

        // One worker is enough to clean up.
        let is_first_worker = workers.first() == Some(&&**me);
        self.end_round(results, is_first_worker).await
    }

    /// Takes as many of these shards as there is time for, and returns the result of each write.
    async fn take_each(
        &self,
        shards: Vec<&str>,
        me: &Arc<str>,
    ) -> Result<Vec<Result<(), AwsError>>, AwsError> {
        self.refresh_initial_position(&shards).await?;
        let stop_at = Instant::now() + TAKING_TIME;
        let takes: Vec<_> = shards.into_iter().map(|shard| self.take(shard, me, stop_at)).collect();
        Ok(stream::iter(takes).buffered(TAKES_AT_ONCE).collect().await)
    }

    async fn end_round(
        &mut self,
        results: Vec<Result<(), AwsError>>,
        cleans_up: bool,
    ) -> Result<(), AwsError> {
        let deleted = if cleans_up { self.delete_stale_row().await } else { Ok(false) };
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
        let condition = WriteCondition::unchanged(seen.map(|lease| lease.revision));
        let mut lease = seen.cloned().unwrap_or_else(|| Lease { shard: shard.into(), ..Lease::default() });
        let has_survived = |owner: &str| process_of(owner) == process_of(me) || self.fleet.has_renamed(owner);
        lease.crashes.take_over(lease.owner.as_deref(), has_survived);
        lease.owner = Some(Arc::clone(me));
        lease.revision += 1;
        self.table.wait_for_capacity(&lease).await;
        if self.table.write(&lease, condition).await? {
            self.membership.lease_acquired(&lease.shard);
            if self.lineage().was_left_too_long(shard) {
                let _ = self.lease_events.send(LeaseEvent::StartExpired(Arc::clone(&lease.shard)));
            }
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
