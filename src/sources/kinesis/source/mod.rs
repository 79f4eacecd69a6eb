//! Reads the shards that this worker has the leases of, and settles their records.

mod pages;
mod reads;
mod rebalance;
mod tenures;
mod turns;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use rustc_hash::FxHashMap;
use tokio::sync::{OwnedSemaphorePermit, mpsc};
use tokio::time::Instant;

use self::turns::Turn;
use super::Shared;
use super::api::{Api, Listing, Start};
use super::buffer::cost;
use super::feed::{Feed, Page};
use super::leases::{Coordinator, Order, Seat, Table};
use super::letters::Letters;
use super::reading::{Intake, Slot};
use super::retention::Retention;
use super::shard::{LAG_LIMIT, Phase, Shard};
use crate::aws::{AwsError, SharedBackoff};
use crate::record::Message;
use crate::source::{Demand, Settlement, Share, Source, SourceEvent, Status, Token, earliest};
use crate::telemetry::Telemetry;

/// The size to expect of a record, until one has been seen.
const FIRST_GUESS: usize = 8 << 10;
/// At a shutdown, the last checkpoints are written within about this time, however many there are.
const TIME_TO_LEAVE: Duration = Duration::from_secs(10);

enum Reply {
    Read(Slot, Feed, Result<Page, AwsError>),
    /// A poll for `limit` records, whose reply was dropped unread.
    TooLarge {
        slot: Slot,
        feed: Feed,
        bytes: usize,
        limit: usize,
    },
    Turn(OwnedSemaphorePermit),
    /// A write of a lease, and whether it gave the lease up.
    Write(Slot, bool, Result<bool, AwsError>),
    Aborted,
    /// The coordinator has left the fleet.
    Left,
}

/// What `open` found out, and made.
pub(super) struct Parts {
    pub api: Api,
    pub table: Table,
    pub listing: Listing,
    /// Where a shard with no checkpoint starts.
    pub origin: Start,
    pub intake: Intake,
    pub letters: Option<Letters>,
    /// How many deaths under a record reject it. `None` if there is no destination for it.
    pub deaths_to_reject: Option<usize>,
    /// The most calls that one shard can have at once.
    pub calls_per_shard: usize,
    pub shared: Shared,
}

pub(super) struct StreamSource {
    api: Arc<Api>,
    table: Arc<Table>,
    seat: Arc<Seat>,
    orders: mpsc::UnboundedReceiver<Order>,
    origin: Start,
    retention: Retention,
    intake: Intake,
    letters: Option<Letters>,
    deaths_to_reject: Option<usize>,
    calls_per_shard: usize,
    shared: Shared,
    turn: Turn,
    /// The most shards to keep, if that is news, and since when there have been more.
    quota: Option<usize>,
    rebalance_due_since: Option<Instant>,
    shards: BTreeMap<Slot, Shard>,
    slots_issued: u64,
    in_hand: FxHashMap<Token, (Slot, Arc<Message>)>,
    calls: FuturesUnordered<BoxFuture<'static, Reply>>,
    events: VecDeque<SourceEvent>,
    budget: Share,
    record_size: usize,
    read_pacer: SharedBackoff,
    write_pacer: SharedBackoff,
    is_paused: bool,
    is_draining: bool,
    has_left: bool,
    beats_fail: bool,
    looks_fail: bool,
    starved: bool,
    lag: Duration,
    next_report: Instant,
    wake_at: Option<Instant>,
    telemetry: Telemetry,
    rng: fastrand::Rng,
}

impl StreamSource {
    pub fn new(parts: Parts, budget: Share, telemetry: Telemetry, mut rng: fastrand::Rng) -> Self {
        let Parts { api, table, listing, origin, intake, letters, deaths_to_reject, calls_per_shard, shared } =
            parts;
        telemetry.metrics().set_retention(api.retention);
        let (api, table, seat) = (Arc::new(api), Arc::new(table), Arc::new(Seat::new(rng.fork())));
        let (coordinator, orders) = Coordinator::new(
            Arc::clone(&api),
            Arc::clone(&table),
            Arc::clone(&seat),
            listing,
            &telemetry,
            &mut rng,
        );
        let mut pacer = |permission, label, cap| {
            SharedBackoff::new(telemetry.clone(), permission, label, Duration::from_secs(cap), rng.fork())
        };
        Self {
            read_pacer: pacer("kinesis:GetRecords", api.label.clone(), 20),
            write_pacer: pacer("dynamodb:PutItem", table.label(), 2).proven(),
            retention: Retention(api.retention),
            api,
            table,
            seat,
            orders,
            origin,
            intake,
            letters,
            deaths_to_reject,
            calls_per_shard,
            shared,
            turn: Turn::Elsewhere,
            quota: None,
            rebalance_due_since: None,
            shards: BTreeMap::new(),
            slots_issued: 0,
            in_hand: FxHashMap::default(),
            calls: [coordinator.run().map(|()| Reply::Left).boxed()].into_iter().collect(),
            events: VecDeque::new(),
            budget,
            record_size: FIRST_GUESS,
            is_paused: false,
            is_draining: false,
            has_left: false,
            beats_fail: false,
            looks_fail: false,
            starved: false,
            lag: Duration::ZERO,
            next_report: Instant::now() + LAG_LIMIT,
            wake_at: None,
            telemetry,
            rng,
        }
    }

    /// Lets go of a record. One that is not finished stays in the checkpoint, for the next owner.
    fn let_go(&mut self, token: Token, is_finished: bool) {
        let Some((slot, message)) = self.in_hand.remove(&token) else { return };
        let shard = self.shards.get_mut(&slot).expect("a shard outlasts its records");
        shard.in_hand -= 1;
        shard.bytes -= cost(&message.body);
        shard.isolation.settled(token, is_finished);
        if is_finished && message.window.is_some() && !message.is_window_end() {
            shard.progress.fold(token);
        } else if is_finished {
            shard.progress.finish(token);
            shard.note_news();
        } else {
            shard.progress.leave_open(token);
            // Nothing behind it may pass it, so its shard has to start again from the checkpoint.
            self.hand_on(slot);
        }
    }

    fn send_letters(&mut self, now: Instant) -> Option<Instant> {
        let letters = self.letters.as_mut()?;
        let is_leaving = |token| {
            self.in_hand.get(&token).is_none_or(|(slot, _)| self.shards[slot].phase == Phase::Leaving)
        };
        let any_leaving = self.shards.values().any(|shard| shard.phase == Phase::Leaving);
        let abandoned = if any_leaving { letters.abandon(is_leaving) } else { Vec::new() };
        let due_at = letters.work(now);
        for token in abandoned {
            // A recall also frees the key, which would otherwise wait for this letter for ever.
            self.events.push_back(SourceEvent::Revoked(vec![token]));
            self.let_go(token, false);
        }
        due_at
    }
}

impl Source for StreamSource {
    fn next_event(&mut self, now: Instant) -> Option<SourceEvent> {
        self.revoke_lapsed(now);
        self.events.pop_front()
    }

    fn settle(&mut self, now: Instant, token: Token, settlement: Settlement) {
        match (settlement, &mut self.letters, self.in_hand.get(&token)) {
            (Settlement::Dead { failure, attempts }, Some(letters), Some((slot, message))) => {
                let shard = self.shards.get_mut(slot).expect("a shard outlasts its records");
                shard.progress.leave_open(token);
                shard.isolation.acquit(token);
                letters.push(now, token, message, &failure, attempts)
            }
            (settlement, ..) => self.let_go(token, matches!(settlement, Settlement::Ack)),
        }
    }

    fn work(&mut self, now: Instant, demand: &dyn Demand) {
        let time = self.intake.clock.at(now);
        self.lag = self.shards.values().map(|shard| shard.lag(time)).max().unwrap_or_default();
        if now >= self.next_report {
            self.next_report = now + LAG_LIMIT;
            for shard in self.shards.values_mut() {
                shard.report(self.telemetry.mapping(), time);
                // A shard that is full reads no page, and the retention may have been raised by its next.
                shard.doubt_runs(self.retention, time);
            }
        }
        let lapse = self.seat.tenure(now).map(|(_, until)| until);
        let rebalance = self.rebalance(now, demand);
        self.empty_buffers(now);
        let (step, letter) = (self.isolate(now, demand), self.send_letters(now));
        let (write, read) = (self.write_leases(now), self.start_reads(now, demand));
        // The records of a step do not wait for their batch to fill.
        self.starved |= matches!(self.turn, Turn::Taken(..));
        self.wake_at = earliest([rebalance, step, letter, write, read, lapse]);
    }

    fn set_paused(&mut self, paused: bool) {
        if std::mem::replace(&mut self.is_paused, paused) != paused {
            self.seat.set_paused(paused);
        }
        if paused {
            self.hand_all_on();
        }
    }

    fn drain(&mut self) {
        self.is_draining = true;
        self.seat.leave();
        let units: usize = self.shards.values().map(|shard| shard.stored_units).sum();
        self.table.rate.lock().hurry(units as f64 / TIME_TO_LEAVE.as_secs_f64());
        self.hand_all_on();
    }

    fn flush(&mut self, _: Instant) {
        // The last checkpoints cannot wait for the write rate, a call that is stuck, or a letter that hangs.
        self.table.rate.lock().hurry(f64::INFINITY);
        self.in_hand
            .keys()
            .copied()
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|token| self.let_go(token, false));
    }

    fn poll_progress(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let mut progressed = !self.events.is_empty() || self.budget.poll_freed(cx).is_ready();
        while let Poll::Ready(Some(reply)) = self.calls.poll_next_unpin(cx) {
            match reply {
                Reply::Read(slot, feed, result) => match (self.end_read(slot, feed), result) {
                    (Some(reserved), Ok(page)) => self.take_page(Instant::now(), slot, page, reserved),
                    (Some(_), Err(fault)) => self.read_failed(Instant::now(), slot, &fault),
                    (None, _) => {}
                },
                Reply::TooLarge { slot, feed, bytes, limit } => {
                    if self.end_read(slot, feed).is_some() {
                        self.reply_dropped(Instant::now(), slot, bytes, limit);
                    }
                }
                Reply::Turn(permit) => self.turn = Turn::Granted(permit),
                Reply::Write(slot, gave_up, result) => {
                    self.write_answered(Instant::now(), slot, gave_up, result)
                }
                Reply::Aborted => {}
                Reply::Left => self.has_left = true,
            }
            progressed = true;
        }
        while let Poll::Ready(Some(order)) = self.orders.poll_recv(cx) {
            self.obey(Instant::now(), order);
            progressed = true;
        }
        while let Some(Poll::Ready(accepted)) = self.letters.as_mut().map(|letters| letters.poll_sent(cx)) {
            if let Some(token) = accepted {
                self.let_go(token, true);
                self.events.push_back(SourceEvent::DeadLettered(token));
            }
            progressed = true;
        }
        if progressed { Poll::Ready(()) } else { Poll::Pending }
    }

    fn wake_at(&self) -> Option<Instant> {
        self.wake_at
    }

    fn status(&self) -> Status {
        let letters_fail = self.letters.as_ref().is_some_and(Letters::is_failing);
        Status {
            starved: self.starved,
            failing: self.beats_fail
                || self.looks_fail
                || self.read_pacer.is_failing()
                || self.write_pacer.is_failing()
                || letters_fail,
            held: self.in_hand.len(),
            busy: !self.has_left,
            // A paused worker has no shard to measure.
            lag: (!self.is_paused).then_some(self.lag),
        }
    }
}
