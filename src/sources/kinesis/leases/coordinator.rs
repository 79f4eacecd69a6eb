//! Beats, watches the fleet and the shards, takes leases, and tells the source what to read.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use futures_util::{StreamExt, stream};
use tokio::sync::{Notify, mpsc};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::deal::deal;
use super::fleet::{Fingerprint, Fleet};
use super::lineage::Lineage;
use super::rows::Heartbeat;
use super::seat::process_of;
use super::{Condition, Lease, Seat, TICK, Table};
use crate::aws::{AwsError, ErrorKind, SharedBackoff};
use crate::record::Error;
use crate::sources::kinesis::api::{Api, Listing, Start};
use crate::telemetry::Telemetry;

/// The leases and the shards are read this often, even if nothing seems to have changed.
const REFRESH: Duration = Duration::from_secs(60);
/// Leases are taken for this long at a time, since the fleet, and with it the write rate, may have changed.
const TAKING_TIME: Duration = Duration::from_millis(300);
const TAKES_AT_ONCE: usize = 32;

pub(in crate::sources::kinesis) enum Order {
    /// This lease was taken: read its shard.
    Open(Box<Lease>),
    /// Where a shard with no checkpoint starts.
    Origin(Start),
    /// Hand on all but this many shards.
    Keep(usize),
    /// This shard has passed the stream's retention. It may be this worker's, or nobody's.
    Expired(Arc<str>),
    Retention(Duration),
    BeatsFail(bool),
    LooksFail(bool),
    Fatal(Error),
}

pub(in crate::sources::kinesis) struct Coordinator {
    api: Arc<Api>,
    table: Arc<Table>,
    seat: Arc<Seat>,
    orders: mpsc::UnboundedSender<Order>,
    fleet: Fleet,
    leases: BTreeMap<Arc<str>, Lease>,
    /// The fleet, and this worker's own count of changes, when the leases were read.
    leases_as_of: Option<(Fingerprint, u64)>,
    listing: Listing,
    wants_listing: bool,
    refresh_at: Instant,
    beat_pacer: Option<SharedBackoff>,
    table_pacer: SharedBackoff,
    stream_pacer: SharedBackoff,
}

impl Coordinator {
    pub fn new(
        api: Arc<Api>,
        table: Arc<Table>,
        seat: Arc<Seat>,
        listing: Listing,
        telemetry: &Telemetry,
        rng: &mut fastrand::Rng,
    ) -> (Self, mpsc::UnboundedReceiver<Order>) {
        let mut pacer = |permission, label, cap| {
            SharedBackoff::new(telemetry.clone(), permission, label, cap, rng.fork()).proven()
        };
        let (orders, receiver) = mpsc::unbounded_channel();
        let coordinator = Self {
            beat_pacer: Some(pacer("dynamodb:PutItem", table.label(), TICK)),
            table_pacer: pacer("dynamodb:Query", table.label(), TICK),
            stream_pacer: pacer("kinesis:ListShards", api.label.clone(), 10 * TICK),
            api,
            table,
            seat,
            orders,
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
        let (table, seat, orders) = (Arc::clone(&self.table), Arc::clone(&self.seat), self.orders.clone());
        let mut pacer = self.beat_pacer.take().expect("a coordinator runs once");
        let may_take_more = AtomicBool::new(true);
        let beating = async {
            while may_take_more.load(Relaxed) || !seat.held().is_empty() {
                let sent_at = Instant::now();
                let result = table.write(&seat.next_beat(sent_at), Condition::Always).await;
                let _ = orders.send(Order::BeatsFail(result.is_err()));
                match result {
                    Ok(_) => {
                        seat.beat_landed(sent_at, Instant::now());
                        pacer.succeeded();
                        next_tick(&table, &seat.beat_now).await;
                    }
                    Err(fault) => sleep_until(note_fault(&mut pacer, &fault, &orders)).await,
                }
            }
        };
        let looking = async {
            while !seat.is_leaving() {
                let result = self.look().await;
                let _ = orders.send(Order::LooksFail(result.is_err() || self.stream_pacer.is_failing()));
                match result {
                    Ok(()) => self.table_pacer.succeeded(),
                    Err(fault) => sleep_until(note_fault(&mut self.table_pacer, &fault, &orders)).await,
                }
                next_tick(&table, &seat.look_now).await;
            }
            may_take_more.store(false, Relaxed);
            seat.beat_now.notify_one();
        };
        tokio::join!(biased; beating, looking);
        // If this fails, the row expires, and another worker deletes it.
        let _ = table.delete::<Heartbeat>(&seat.heartbeat().worker).await;
    }

    async fn look(&mut self) -> Result<(), AwsError> {
        let (asked_at, own_changes) = (Instant::now(), self.seat.heartbeat().changes);
        let heartbeats = self.table.read().await?;
        self.fleet.observe(asked_at, Instant::now(), heartbeats);
        self.table.rate.lock().set_workers(asked_at, self.fleet.size());
        let is_refresh = asked_at >= self.refresh_at;
        if is_refresh || self.leases_as_of != Some((self.fleet.fingerprint(), own_changes)) {
            self.read_leases(own_changes).await?;
        }

        self.wants_listing |=
            self.seat.take_wants_listing() || is_refresh || self.lineage().listing_is_stale();
        if self.wants_listing && self.stream_pacer.paused_until().is_none_or(|until| until <= asked_at) {
            // The shards that are known can be dealt meanwhile.
            match self.list_shards(is_refresh || self.stream_pacer.is_failing()).await {
                Ok(()) => self.stream_pacer.succeeded(),
                Err(fault) => drop(note_fault(&mut self.stream_pacer, &fault, &self.orders)),
            }
        }
        if is_refresh {
            self.refresh_at = asked_at + REFRESH;
        }
        match self.seat.tenure(Instant::now()) {
            Some((me, _)) if self.seat.heartbeat().accepting => self.play(&me).await,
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
        let listing = self.api.list_shards().await?;
        if check_stream {
            match self.api.check_stream().await {
                // A whole account has only 20 of these calls a second, and this one can wait.
                Err(fault) if fault.class == ErrorKind::Throttled => {}
                retention => _ = self.orders.send(Order::Retention(retention?)),
            }
        }
        (self.listing, self.wants_listing) = (listing, false);
        for shard in self.seat.held().into_iter().filter(|shard| self.lineage().has_expired(shard)) {
            let _ = self.orders.send(Order::Expired(shard));
        }
        Ok(())
    }

    fn lineage(&self) -> Lineage<'_> {
        Lineage { listing: &self.listing, leases: &self.leases, fleet: &self.fleet }
    }

    async fn play(&mut self, me: &Arc<str>) -> Result<(), AwsError> {
        let workers: BTreeSet<&str> = self.fleet.accepting().chain([me]).map(|worker| &**worker).collect();
        let (shards, held) = (self.lineage().readable(), self.seat.held());
        let hand = deal(me, &workers, &shards);
        // A take whose reply was lost leaves a row that names this worker, which is not reading it.
        let strays = shards.iter().filter(|(_, owner)| *owner == Some(me)).map(|&(shard, _)| shard);
        let wanted: Vec<_> = strays.chain(hand.take).filter(|shard| !held.contains(*shard)).collect();
        self.refresh_origin(&wanted).await?;
        let stop_at = Instant::now() + TAKING_TIME;
        let takes: Vec<_> = wanted.into_iter().map(|shard| self.take(shard, me, stop_at)).collect();
        let results: Vec<_> = stream::iter(takes).buffered(TAKES_AT_ONCE).collect().await;
        let _ = self.orders.send(Order::Keep(hand.quota));

        let tidied = if workers.first() == Some(&&**me) { self.tidy().await } else { Ok(false) };
        if !results.is_empty() || !matches!(tidied, Ok(false)) {
            self.leases_as_of = None;
        }
        results.into_iter().chain([tidied.map(drop)]).collect()
    }

    /// A reset may have moved the start since this worker read it. It leaves leases with no checkpoint.
    async fn refresh_origin(&self, shards: &[&str]) -> Result<(), AwsError> {
        let mut leases = shards.iter().filter_map(|&shard| self.leases.get(shard));
        if leases.any(|lease| lease.checkpoint.resume_after().is_none())
            && let Some(origin) = self.table.read::<Start>().await?.pop()
        {
            let _ = self.orders.send(Order::Origin(origin));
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
        let condition = seen.map_or(Condition::Absent, |lease| Condition::Revision(lease.revision));
        let mut lease = seen.cloned().unwrap_or_else(|| Lease { shard: shard.into(), ..Lease::default() });
        let has_survived = |owner: &str| process_of(owner) == process_of(me) || self.fleet.has_renamed(owner);
        lease.crashes.take_over(lease.owner.as_deref(), has_survived);
        (lease.owner, lease.revision) = (Some(Arc::clone(me)), lease.revision + 1);
        self.table.pace(&lease).await;
        if self.table.write(&lease, condition).await? {
            self.seat.took(&lease.shard);
            let _ = self.orders.send(Order::Open(Box::new(lease)));
        }
        Ok(())
    }

    /// Deletes one row of a dead worker or an expired shard, if there is one.
    async fn tidy(&self) -> Result<bool, AwsError> {
        let lineage = self.lineage();
        let owns_nothing =
            |worker: &&Arc<str>| self.leases.values().all(|lease| lease.owner.as_ref() != Some(worker));
        if let Some(ghost) = self.fleet.ghosts().find(owns_nothing) {
            return self.table.delete::<Heartbeat>(ghost).await.map(|()| true);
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
            let _ = self.orders.send(Order::Expired(Arc::clone(&lease.shard)));
        }
        Ok(true)
    }
}

async fn next_tick(table: &Table, news: &Notify) {
    let shortest = table.rate.lock().shortest_tick();
    sleep(shortest).await;
    let _ = timeout(TICK - shortest, news.notified()).await;
}

/// Reports a fault, and returns when to try again.
fn note_fault(pacer: &mut SharedBackoff, fault: &AwsError, orders: &mpsc::UnboundedSender<Order>) -> Instant {
    let now = Instant::now();
    if pacer.is_fatal(now, fault) {
        let _ = orders.send(Order::Fatal(Error::Aws(pacer.explain(fault))));
    }
    pacer.failed(now, fault);
    pacer.paused_until().unwrap_or(now)
}
