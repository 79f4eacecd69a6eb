//! A broker's queue as a source. It holds what the current session has delivered, and loses it all with that.

use std::collections::VecDeque;
use std::task::{Context, Poll};

use tokio::time::Instant;

use super::held::{Custody, HeldMessage, HeldMessages, held_size};
use super::link::{Link, LinkEvent};
use super::recall::{Pressure, Recalls};
use super::renewal::Renewal;
use super::{Arrival, Intake, SessionEvent, Wear};
use crate::dead_letter::{FailureNote, MessageLetterEncoder};
use crate::record::Outgoing;
use crate::source::{
    BudgetShare, DeadRecord, Delivery, Demand, DestinationKind, MAX_HELD_BACK, Mode, PrefetchDemand,
    Settlement, Source, SourceEvent, SourceStatus, Suspicion, Token, earliest,
};

/// The size that is assumed until a message has been seen.
const FIRST_GUESS: usize = 16 << 10;
/// After a large message, the expected size halves in about 0.7 times this many smaller ones.
const SIZE_MEMORY: usize = 64;
/// A flood of arrivals must not keep the loop from its other work.
const EVENTS_PER_TURN: usize = 1024;

pub(super) struct BrokerSource {
    link: Link,
    held: HeldMessages,
    recalls: Recalls,
    renewal: Renewal,
    budget: BudgetShare,
    /// The queue as failure notes name it.
    origin: String,
    letters: MessageLetterEncoder,
    mode: Mode,
    /// The session has kept a message that it cannot release, so nothing after that may run. Only closing it
    /// gives the message back.
    is_spent: bool,
    is_starved: bool,
    expected_size: Option<usize>,
    offers: Vec<Delivery>,
    events: VecDeque<SourceEvent>,
}

impl BrokerSource {
    pub fn new(link: Link, budget: BudgetShare, origin: String, rng: &mut fastrand::Rng) -> Self {
        Self {
            letters: MessageLetterEncoder::new(&origin, rng),
            link,
            held: HeldMessages::default(),
            recalls: Recalls::default(),
            renewal: Renewal::default(),
            budget,
            origin,
            mode: Mode::Run,
            is_spent: false,
            is_starved: false,
            expected_size: None,
            offers: Vec::new(),
            events: VecDeque::new(),
        }
    }

    fn is_ending(&self) -> bool {
        self.mode != Mode::Run || self.is_spent || self.renewal.is_under_way()
    }

    /// A mapping that holds nothing may always take one message, or a large one would stall it for good.
    fn room(&self) -> usize {
        if self.held.len() == 0 { usize::MAX } else { self.budget.headroom() }
    }

    fn arrived(&mut self, now: Instant, arrival: Arrival) {
        let mut held = HeldMessage::new(now, arrival);
        if let Some(end) = held.message.key.as_deref().and_then(|key| self.held.ordered_rest(key)) {
            held.not_before = Some(end);
            held.custody = Custody::Resting;
        }
        let size = held_size(&held.message);
        self.expected_size = Some(self.expected_size.map_or(0, |last| last - last / SIZE_MEMORY).max(size));
        if self.is_ending() {
            return self.release(held);
        }
        if size > self.room() {
            if let Some(session) = self.link.session_mut() {
                self.is_spent |= !session.refuse(held.tag);
            }
            return;
        }
        if held.custody == Custody::Dispatch && held.attempt == 1 {
            self.recalls.saw_new_message();
        }
        self.offers.extend(self.held.add(held));
        self.budget.set_used(self.held.bytes());
    }

    fn release(&mut self, held: HeldMessage) {
        if let Some(session) = self.link.session_mut() {
            self.is_spent |= !session.release(held.into_departure());
        }
    }

    /// Takes messages back from dispatch, which lets their running calls finish.
    fn recall(&mut self, tokens: Vec<Token>) {
        let mut revoked = Vec::new();
        for token in tokens {
            match self.held.get(token).map(|held| held.custody) {
                Some(Custody::Dispatch) => {
                    self.held.update(token, |held| held.custody = Custody::Recalled);
                    revoked.push(token);
                }
                Some(Custody::Resting) => {
                    self.held.remove(token).into_iter().for_each(|held| self.release(held))
                }
                Some(Custody::Recalled | Custody::DeadLetter) | None => {}
            }
        }
        self.events.extend((!revoked.is_empty()).then_some(SourceEvent::Revoked(revoked)));
    }

    fn recall_all(&mut self) {
        self.recall(self.held.tokens());
    }

    fn recall_due(&mut self, now: Instant, demand: PrefetchDemand) {
        let Some(session) = self.link.session().filter(|_| self.mode == Mode::Run) else {
            self.recalls = Recalls::default();
            return;
        };
        let can_release = session.can_release();
        let is_full = self.is_starved || demand.held_back + self.held.outside_dispatch() >= MAX_HELD_BACK;
        let pressure = Pressure { demand, is_full, can_release, longest_hold: session.longest_hold() };
        let due = self.recalls.due(now, &self.held, pressure);
        if can_release {
            self.recall(due);
        } else if !due.is_empty() {
            self.is_spent = true;
            self.recall_all();
        }
    }

    fn renew_if_worn(&mut self, now: Instant) {
        let wear = self.link.session().map_or(Wear::Fresh, |session| session.wear());
        self.renewal.update(now, wear, &self.held);
        if wear == Wear::Spent && !self.is_spent {
            self.is_spent = true;
            self.recall_all();
        }
    }

    fn lose_all(&mut self) {
        let tokens = self.held.tokens();
        tokens.iter().for_each(|&token| drop(self.held.remove(token)));
        self.offers.clear();
        self.is_spent = false;
        self.events.extend((!tokens.is_empty()).then_some(SourceEvent::Lost(tokens)));
    }

    fn intake(&mut self, demand: PrefetchDemand) -> Intake {
        let size = self.expected_size.unwrap_or(FIRST_GUESS);
        let held = self.held.len();
        let held_back = (demand.held_back + self.held.outside_dispatch()).min(held);
        let is_ending = self.is_ending() || self.link.session().is_none();
        let wanted = if is_ending { 0 } else { demand.wanted + held_back.min(MAX_HELD_BACK) };
        let mut limit = wanted;
        if wanted > held {
            limit = held + self.budget.afford(wanted - held, size);
        } else {
            self.budget.stop_waiting();
        }
        self.is_starved = (wanted > held && limit == held) || (self.is_spent && held > 0);
        let fitting = ((self.held.bytes() + self.budget.headroom()) / size).max(1);
        Intake { limit, held, held_back, fitting, room: self.room(), is_ending }
    }
}

impl Source for BrokerSource {
    fn next_event(&mut self, now: Instant) -> Option<SourceEvent> {
        while let Some(delivery) = self.held.wake(now) {
            self.offers.push(delivery);
        }
        // Offers go first, since dispatch can only give back what it has.
        if self.offers.is_empty() {
            return self.events.pop_front();
        }
        Some(SourceEvent::Records(std::mem::take(&mut self.offers)))
    }

    fn settle(&mut self, now: Instant, token: Token, settlement: Settlement) {
        if let Settlement::Nack(delay) = settlement {
            let may_rest =
                |held: &HeldMessage| held.custody != Custody::Recalled && held.message.key.is_none();
            let rests = !self.is_ending() && self.held.get(token).is_some_and(may_rest);
            self.held.update(token, |held| {
                held.not_before = Some(now + delay);
                held.custody = if rests { Custody::Resting } else { held.custody };
            });
            if rests {
                return;
            }
        }
        let Some(held) = self.held.remove(token) else { return };
        if let (Settlement::Ack, Some(session)) = (settlement, self.link.session_mut()) {
            return session.ack(held.tag);
        }
        let was_dead = held.custody == Custody::DeadLetter;
        self.release(held);
        // Dispatch is about to free its key, and what waits behind it must not run first.
        if was_dead && self.is_spent {
            self.recall_all();
        }
    }

    fn hold_for_dead_letter(&mut self, token: Token) {
        self.held.update(token, |held| {
            held.custody = Custody::DeadLetter;
            held.has_failed = true;
        });
    }

    fn encode_dead_letter(&self, record: &DeadRecord, destination: DestinationKind) -> Option<Outgoing> {
        let message = &self.held.get(record.token)?.message;
        let properties = self.link.broker().properties(message);
        if destination != DestinationKind::Native {
            return Some(self.letters.encode(message, properties, record, destination));
        }
        let note = FailureNote::new(record.failure.reason(), record.attempts, &self.origin, &message.id);
        let letter = Outgoing { properties: properties.map(Box::new), ..Outgoing::new(message.body.clone()) };
        Some(letter.attribute(FailureNote::ATTRIBUTE, note.to_json().as_str()))
    }

    /// A dead letter that cannot be sent waits until the session ends, or its message has been held too long.
    fn is_handing_over(&self, token: Token) -> bool {
        let longest_hold = self.link.session().and_then(|session| session.longest_hold());
        let is_overdue =
            |held: &HeldMessage| longest_hold.is_some_and(|most| held.arrived_at.elapsed() >= most);
        self.mode == Mode::Pause || self.is_spent || self.held.get(token).is_some_and(is_overdue)
    }

    fn waits_for_batch(&self, now: Instant) -> bool {
        self.link.session().is_some_and(|session| session.holds_up_others(now))
    }

    fn is_handing_over_any(&self) -> bool {
        let is_leaving = self.mode == Mode::Pause || self.is_spent;
        is_leaving || self.held.oldest_dead_letter().is_some_and(|token| self.is_handing_over(token))
    }

    fn will_retry(&mut self, token: Token, attempt: u32, not_before: Instant) {
        self.held.update(token, |held| {
            held.attempt = attempt;
            held.not_before = Some(not_before);
            held.has_failed = true;
        });
        // Its call has ended, so it kills no worker. The broker must be told before the next crash is held against it.
        let is_suspect =
            self.held.get(token).is_some_and(|held| held.redelivery.suspicion != Suspicion::None);
        if is_suspect && self.link.session().is_some_and(|session| session.release_clears_suspicion()) {
            self.recall(vec![token]);
        }
    }

    fn work(&mut self, now: Instant, demand: &dyn Demand) {
        self.budget.set_used(self.held.bytes());
        let demand = demand.prefetch(now);
        self.recall_due(now, demand);
        self.renew_if_worn(now);
        // What is left of a spent session may be stuck for long, and holds up all that the session has kept.
        if self.is_spent && demand.at_hand == 0 {
            self.recall_all();
        }
        let intake = self.intake(demand);
        if let Some(session) = self.link.session_mut() {
            session.work(now, intake);
            let is_done = intake.is_ending && self.held.len() == 0 && !session.is_busy();
            if is_done || self.mode == Mode::Flush {
                self.link.close(now);
                self.lose_all();
            }
        }
        self.link.work(now, self.mode == Mode::Run);
    }

    fn set_mode(&mut self, _now: Instant, mode: Mode) {
        if matches!(self.mode, Mode::Drain | Mode::Flush) && mode != Mode::Flush {
            return;
        }
        self.mode = mode;
        if mode != Mode::Run {
            self.recall_all();
        }
    }

    fn poll_progress(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let mut has_progressed = self.budget.poll_freed(cx).is_ready() || !self.events.is_empty();
        let now = Instant::now();
        for _ in 0..EVENTS_PER_TURN {
            let Poll::Ready(event) = self.link.poll_event(cx) else { break };
            has_progressed = true;
            match event {
                LinkEvent::Session(SessionEvent::Arrived(arrival)) => self.arrived(now, arrival),
                LinkEvent::Session(SessionEvent::Recall(tags)) => self.recall(self.held.tokens_of(tags)),
                LinkEvent::Session(SessionEvent::Progress) => {}
                LinkEvent::Dropped => self.lose_all(),
            }
        }
        if has_progressed { Poll::Ready(()) } else { Poll::Pending }
    }

    fn wake_at(&self) -> Option<Instant> {
        earliest([
            self.link.wake_at(),
            self.held.next_to_wake(),
            self.recalls.wake_at(),
            self.renewal.wake_at(),
        ])
    }

    fn status(&self) -> SourceStatus {
        SourceStatus {
            starved: self.is_starved,
            failing: self.link.is_failing(),
            held: self.held.len(),
            busy: self.link.is_open(),
            backlog: self.link.session().and_then(|session| session.backlog()),
            lag: None,
        }
    }
}
