//! Decides what to tell SQS about each held message, and when. It does no I/O.
//!
//! Two rules keep it safe:
//! - A message has one visibility call at a time, worded as it is sent. So an extension can never
//!   overwrite a retry delay.
//! - A FIFO group leaves in order. If a later message were deleted first and the worker then died,
//!   the earlier one would run again after it. SQS may fail any entry of a batch, so a group's
//!   deletes do not share one.

mod functions;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use tokio::time::Instant;
use tracing::warn;

pub(super) use self::functions::HandsOff;
use super::holds::{Fate, Hold, Holds, Renewal, Use, cost};
use super::polls::Ask;
use super::receive_count::ReceiveLimits;
use super::received::Received;
use crate::aws::sqs::MAX_ENTRIES;
use crate::aws::{AwsError, ErrorKind};
use crate::record::Message;
use crate::source::{Delivery, Outbox, Partition, Settlement, SourceEvent, Token, earliest};
use crate::telemetry::{Count, Telemetry};

/// A FIFO group is given up this long before SQS could hand it on, so that its call has stopped by then.
const TIME_TO_STOP: Duration = Duration::from_millis(50);
/// Twelve hours, less the time that a call may spend on its way.
const CEILING: Duration = Duration::from_secs(12 * 60 * 60 - 10);
/// A message that did not fit stays away until the polls that were sized for smaller ones have ended.
const EXCESS_DELAY: Duration = Duration::from_secs(2);
/// The longest extension of a message that waits out an outage, and so the longest that a crash delays it.
const LONGEST_PARKING: Duration = Duration::from_secs(5 * 60);

/// A kind of batch call.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Visibility,
    Delete,
}

#[derive(Clone)]
pub(super) enum Operation {
    Extend(Duration),
    Show(Duration),
    Delete,
}

pub(super) struct Entry {
    pub token: Token,
    pub receipt: Arc<str>,
    pub operation: Operation,
    pub sent_at: Instant,
}

/// What the queue and the mapping have fixed.
pub(super) struct Rules {
    pub visibility: Duration,
    pub is_fifo: bool,
    pub receives: ReceiveLimits,
    /// Whether anyone waits to hear of each confirmed delete.
    pub reports_deletes: bool,
    pub batch_group_deletes: bool,
    /// The handler is a Lambda function, which may delete its own messages.
    pub shares_receipts: bool,
    /// Set if its own changes of visibility must stand.
    pub hands_off: Option<HandsOff>,
}

impl Rules {
    /// Until when a message counts as hidden, if SQS hid it for `timeout` no earlier than `since`.
    fn hidden_until(&self, since: Instant, timeout: Duration) -> Instant {
        since + timeout.saturating_sub(if self.is_fifo { TIME_TO_STOP } else { Duration::ZERO })
    }
}

pub(super) struct Ledger {
    rules: Rules,
    holds: Holds,
    outboxes: [Outbox; 2],
    next_sweep: Option<Instant>,
    /// When a reply or a message was last lost.
    lost_at: Option<Instant>,
    events: VecDeque<SourceEvent>,
    telemetry: Telemetry,
}

impl Ledger {
    pub fn new(rules: Rules, telemetry: Telemetry) -> Self {
        let (holds, events) = Default::default();
        let outboxes = [Outbox::new(MAX_ENTRIES), Outbox::new(MAX_ENTRIES)];
        Self { rules, holds, outboxes, next_sweep: None, lost_at: None, events, telemetry }
    }

    pub fn holds(&self) -> &Holds {
        &self.holds
    }

    pub fn next_event(&mut self) -> Option<SourceEvent> {
        self.events.pop_front()
    }

    pub fn has_events(&self) -> bool {
        !self.events.is_empty()
    }

    /// Takes in a reply. Messages past `room` bytes go straight back to the queue.
    pub fn received(
        &mut self,
        now: Instant,
        time: SystemTime,
        ask: Ask,
        messages: Vec<Received>,
        mut room: usize,
    ) {
        if messages.is_empty() {
            return;
        }
        // Nothing tells how long the reply was on its way, or lay unread in a suspended process. Order
        // needs the worst case. Without order, a wrong guess costs only a repeat.
        let hidden_since = match self.rules.is_fifo {
            true => ask.sent_at,
            false => now.min(ask.sent_at + ask.wait + Duration::from_secs(1)),
        };
        let hidden_until = self.rules.hidden_until(hidden_since, self.rules.visibility);
        if self.rules.is_fifo && hidden_until <= now {
            self.reply_lost(now);
            let (mapping, messages) = (self.telemetry.mapping(), messages.len());
            return warn!(
                mapping,
                messages, "a reply came so late that another worker may have its messages"
            );
        }
        let ceiling = ask.sent_at + CEILING;
        self.next_sweep = earliest([self.next_sweep, Some(hidden_since + self.rules.visibility / 2)]);
        let (mut deliveries, mut excess) = (Vec::with_capacity(messages.len()), Vec::new());
        for Received { message, receipt, receive_count } in messages {
            if let Some(token) = self.holds.token_of(&message.id) {
                let is_in_call = self.holds.get(token).is_some_and(|hold| self.is_in_call(hold));
                let hold = self.holds.get_mut(token).expect("every id has its hold");
                // A second copy of a message still in hand only renews the hold, and does not run again.
                if !matches!(hold.fate, Fate::Show(_)) {
                    (hold.receipt, hold.hidden_until, hold.ceiling) = (receipt, Some(hidden_until), ceiling);
                    hold.is_gone = false;
                    if let (true, Fate::Undecided(held)) = (is_in_call, &mut hold.fate) {
                        (*held, hold.came_during_call) = (message, true);
                    }
                    continue;
                }
                self.forget(now, token);
            }
            let (redelivery, quiet_until) =
                self.rules.receives.judge(&message, receive_count, (now, time), self.lost_at);
            let is_alone = self.holds.is_light() || self.holds.decided() == self.holds.len();
            let must_stay = is_alone || redelivery.left == Some(0);
            let is_same_group =
                |&token: &Token| self.holds.get(token).is_some_and(|hold| hold.group == message.key);
            let is_behind_excess = self.rules.is_fifo && excess.iter().any(is_same_group);
            let stays = !is_behind_excess && (cost(&message) <= room || must_stay);
            let mut hold = Hold::new(Arc::clone(&message), receipt, hidden_until, ceiling);
            hold.quiet_until = quiet_until;
            hold.came_during_call = self.is_in_call(&hold);
            let token = self.holds.insert(hold);
            if !stays {
                excess.push(token);
                continue;
            }
            room = room.saturating_sub(cost(&message));
            deliveries.push(Delivery {
                token,
                message,
                attempt: receive_count,
                redelivery,
                partition: Partition::default(),
                expires_at: None,
            });
        }
        excess.into_iter().for_each(|token| self.decide(now, token, Fate::Show(now + EXCESS_DELAY)));
        if !deliveries.is_empty() {
            self.events.push_back(SourceEvent::Records(deliveries));
        }
    }

    /// A poll may have taken messages that never arrived.
    pub fn reply_lost(&mut self, now: Instant) {
        self.lost_at = Some(now);
    }

    pub fn settle(&mut self, now: Instant, token: Token, settlement: Settlement) {
        let Some(hold) = self.holds.get(token) else { return };
        let fate = match (&hold.fate, settlement) {
            (Fate::Delete, _) => return,
            (_, Settlement::Ack) => Fate::Delete,
            (Fate::Show(_), _) => return,
            (_, Settlement::Nack(delay)) => Fate::Show(now + delay),
            (_, Settlement::Release) => Fate::Show(now),
            (_, Settlement::Leave) => return self.leave(now, token),
        };
        self.decide(now, token, fate);
    }

    pub fn hold_for_dead_letter(&mut self, token: Token) {
        if let Some(Hold { fate: Fate::Undecided(message), .. }) = self.holds.get(token) {
            self.holds.decide(token, Fate::DeadLetter(Arc::clone(message)));
        }
    }

    /// The message, if it is held for its dead letter.
    pub fn dead_message(&self, token: Token) -> Option<&Message> {
        match &self.holds.get(token)?.fate {
            Fate::DeadLetter(message) => Some(message),
            _ => None,
        }
    }

    /// The message waits out an outage or a search for a crash, with its group. The longer it waits, the less often it is extended.
    pub fn park(&mut self, now: Instant, token: Token) {
        let members: Vec<Token> = self.holds.group_from(token).chain([token]).collect();
        for member in members {
            if let Some(hold) = self.holds.get_mut(member) {
                hold.parked_at.get_or_insert(now);
                self.next_sweep = earliest([self.next_sweep, hold.quiet_until.map(|_| now + Outbox::LINGER)]);
            }
        }
    }

    /// Undoes [`park`](Self::park). The next extension, which is made due, puts the usual timeout back.
    pub fn unpark(&mut self, now: Instant, token: Token) {
        let members: Vec<Token> = self.holds.group_from(token).chain([token]).collect();
        let visibility = self.rules.visibility;
        for member in members {
            let Some(hold) = self.holds.get_mut(member) else { continue };
            hold.parked_at = None;
            if hold.hidden_until > Some(now + visibility) {
                hold.hidden_until = Some(now + visibility / 2);
                self.enqueue(member, Kind::Visibility, now);
            }
        }
    }

    fn decide(&mut self, now: Instant, token: Token, fate: Fate) {
        self.holds.decide(token, fate);
        self.pursue(now, token);
    }

    /// Queues the call that a message's fate needs.
    fn pursue(&mut self, now: Instant, token: Token) {
        let Some(hold) = self.holds.get(token) else { return };
        let (kind, holds_up_group) = match hold.fate {
            Fate::Undecided(_) | Fate::DeadLetter(_) => return,
            // It is visible already, and an old receipt could upset the worker that has it now.
            Fate::Show(_) if hold.hidden_until.is_none() => return self.forget(now, token),
            Fate::Show(_) => (Kind::Visibility, false),
            Fate::Delete if self.rules.batch_group_deletes => {
                (Kind::Delete, self.holds.group_of(hold).last() == Some(token))
            }
            Fate::Delete if self.holds.group_of(hold).next().is_some_and(|first| first != token) => return,
            Fate::Delete => (Kind::Delete, hold.group.is_some()),
        };
        self.enqueue(token, kind, now + if holds_up_group { Outbox::SHORT_LINGER } else { Outbox::LINGER });
    }

    fn enqueue(&mut self, token: Token, kind: Kind, send_by: Instant) {
        if self
            .holds
            .get_mut(token)
            .is_some_and(|hold| !std::mem::replace(&mut hold.busy[kind as usize], true))
        {
            self.outboxes[kind as usize].push(token, send_by);
        }
    }

    /// Drops a message from the books, which lets the rest of its group leave.
    fn forget(&mut self, now: Instant, token: Token) {
        let Some(hold) = self.holds.remove(token) else { return };
        for next in self.holds.group_of(&hold).collect::<Vec<_>>() {
            self.pursue(now, next);
        }
    }

    /// The message may be visible to others. In a FIFO group, they would then take those behind it too.
    fn lose(&mut self, now: Instant, token: Token, reason: &str) {
        let Some(hold) = self.holds.get_mut(token) else { return };
        (hold.hidden_until, self.lost_at) = (None, Some(now));
        warn!(
            mapping = self.telemetry.mapping(),
            message_id = &*hold.id,
            reason,
            "lost hold of a message, which may run again"
        );
        let mut revoked: Vec<Token> = self.holds.group_from(token).collect();
        revoked.iter().for_each(|&member| drop(self.holds.remove(member)));
        if revoked.is_empty() {
            revoked.push(token);
            self.pursue(now, token);
        }
        match self.events.back_mut() {
            Some(SourceEvent::Lost(earlier)) => earlier.extend(revoked),
            _ => self.events.push_back(SourceEvent::Lost(revoked)),
        }
    }

    pub fn next_sweep(&self) -> Option<Instant> {
        self.next_sweep
    }

    /// Extends the messages that are past half their visibility, and gives up on those past all of it.
    /// Sweeping ten times a timeout, rather than timing each message, is what fills the batches.
    pub fn sweep(&mut self, now: Instant) {
        if self.next_sweep.is_none_or(|time| now < time) {
            return;
        }
        let mut next_sweep = now + self.rules.visibility / 10;
        let mut lapsed = Vec::new();
        let mut due = Vec::new();
        for (token, hold) in self.holds.iter() {
            match hold.hidden_until {
                Some(until) if until <= now => lapsed.push(token),
                Some(until) => next_sweep = next_sweep.min(until.max(now + Outbox::SHORT_LINGER)),
                None => {}
            }
            let late_extension = self.lead(hold).and_then(|lead| hold.hidden_until?.checked_sub(lead));
            next_sweep =
                late_extension.filter(|&time| time > now).map_or(next_sweep, |time| time.min(next_sweep));
            due.extend(self.extension(now, hold).map(|_| token));
        }
        lapsed.into_iter().for_each(|token| self.lose(now, token, "its visibility timeout ran out"));
        due.into_iter().for_each(|token| self.enqueue(token, Kind::Visibility, now));
        self.next_sweep = (self.holds.len() > 0).then_some(next_sweep);
    }

    /// How long before it would reappear a message is extended, if that is put off for a function's sake.
    fn lead(&self, hold: &Hold) -> Option<Duration> {
        self.rules.hands_off.filter(|_| hold.usage == Use::InCall).map(|hands_off| hands_off.lead)
    }

    /// The timeout to extend a message by, if it needs that and SQS would allow it.
    fn extension(&self, now: Instant, hold: &Hold) -> Option<Duration> {
        let left = hold.hidden_until?.checked_duration_since(now)?;
        let mut is_due = left <= self.lead(hold).unwrap_or(self.rules.visibility / 2);
        let mut timeout = self.rules.visibility;
        if let Some(parked_at) = hold.parked_at {
            // It is not running, so the worker's death must not be held against it.
            let quiet_until = self.holds.quiet_until(hold);
            let quiet_for = quiet_until.map_or(Duration::ZERO, |time| time.duration_since(now));
            is_due |= left + Duration::from_secs(1) < quiet_for;
            timeout = whole_seconds(((now - parked_at) / 2).min(LONGEST_PARKING).max(quiet_for)).max(timeout);
        }
        let timeout = timeout.min(headroom(now, hold));
        let is_asked_for = hold.renewal != Renewal::None && !timeout.is_zero();
        (is_asked_for || (is_due && timeout > left)).then_some(timeout)
    }

    /// When the next batch of this kind should go.
    pub fn due_at(&self, now: Instant, kind: Kind) -> Option<Instant> {
        self.outboxes[kind as usize].due_at(now)
    }

    /// Takes the next batch, which is empty if none of the waiting entries is still needed.
    pub fn take_batch(&mut self, now: Instant, kind: Kind) -> Vec<Entry> {
        let mut batch = Vec::with_capacity(MAX_ENTRIES);
        while let Some(token) = self.outboxes[kind as usize].peek(now).filter(|_| batch.len() < MAX_ENTRIES) {
            let operation = self.operation(now, token, kind, &batch);
            let overflows = match &operation {
                // A group goes back in one call. LocalStack, for one, unlocks a group as soon as any of
                // it is visible, and would deliver later messages past those still hidden.
                Some(Operation::Show(_)) => batch.len() + self.holds.group_from(token).count() > MAX_ENTRIES,
                _ => false,
            };
            if overflows && !batch.is_empty() {
                break;
            }
            self.outboxes[kind as usize].pop();
            let Some(hold) = self.holds.get_mut(token) else { continue };
            if kind == Kind::Visibility && hold.renewal == Renewal::Wanted {
                hold.renewal = Renewal::Sent;
            }
            match operation {
                Some(operation) => {
                    batch.push(Entry { token, receipt: Arc::clone(&hold.receipt), operation, sent_at: now })
                }
                None => {
                    hold.busy[kind as usize] = false;
                    if kind == Kind::Visibility {
                        self.follow_renewal(now, token);
                    }
                }
            }
        }
        batch
    }

    fn operation(&self, now: Instant, token: Token, kind: Kind, batch: &[Entry]) -> Option<Operation> {
        let hold = self.holds.get(token)?;
        let is_leaving = |ahead| {
            batch.iter().any(|entry| entry.token == ahead && !matches!(entry.operation, Operation::Extend(_)))
        };
        let is_its_turn = || self.holds.group_of(hold).take_while(|&ahead| ahead != token).all(is_leaving);
        match (kind, &hold.fate) {
            (Kind::Delete, Fate::Delete) if is_its_turn() => Some(Operation::Delete),
            (Kind::Visibility, Fate::Show(time)) if is_its_turn() => {
                let quiet_until = self.holds.quiet_until(hold);
                let time = quiet_until.map_or(*time, |quiet| quiet.max(*time));
                Some(Operation::Show(whole_seconds(time.duration_since(now)).min(headroom(now, hold))))
            }
            (Kind::Visibility, _) => self.extension(now, hold).map(Operation::Extend),
            _ => None,
        }
    }

    /// Takes in the result of one entry. `retry_delay` gives the wait after so many failures in a row.
    pub fn answered(
        &mut self,
        now: Instant,
        kind: Kind,
        entry: Entry,
        result: Result<(), AwsError>,
        retry_delay: impl FnOnce(u32) -> Duration,
    ) {
        let token = entry.token;
        let Some(hold) = self.holds.get_mut(token) else { return };
        // A call with an old receipt may pass and yet do nothing.
        let is_outdated = !Arc::ptr_eq(&hold.receipt, &entry.receipt);
        let is_transient = |fault: &AwsError| !matches!(fault.class, ErrorKind::Lost | ErrorKind::BadRequest);
        if !is_outdated && result.as_ref().is_err_and(is_transient) {
            hold.failures += 1;
            self.outboxes[kind as usize].push_later(token, now + retry_delay(hold.failures));
            return;
        }
        (hold.busy[kind as usize], hold.failures) = (false, 0);
        // Once its time has run out, SQS refuses a message that exists in the same words.
        let is_hidden = hold.hidden_until.is_some_and(|until| until > now);
        let is_gone =
            |fault: &AwsError| self.rules.shares_receipts && is_hidden && fault.says_message_is_gone();
        match (entry.operation, result) {
            _ if is_outdated => self.pursue(now, token),
            (Operation::Delete, Err(fault)) if hold.is_gone || is_gone(&fault) => self.deleted(now, token),
            (Operation::Extend(_) | Operation::Show(_), Err(fault)) if is_gone(&fault) => {
                self.mark_gone(now, token)
            }
            (Operation::Show(delay), Ok(())) => {
                if hold.quiet_until.is_some_and(|until| until > now) {
                    let (message_id, hidden_s) = (&*hold.id, delay.as_secs());
                    warn!(
                        mapping = self.telemetry.mapping(),
                        message_id,
                        hidden_s,
                        "this message has been received many times in a short while, so it stays hidden for longer"
                    );
                }
                self.forget(now, token)
            }
            (Operation::Delete, Ok(())) => self.deleted(now, token),
            (Operation::Extend(timeout), Ok(())) => {
                self.telemetry.count(Count::Extensions, 1);
                if hold.usage == Use::InCall && hold.renewal == Renewal::None {
                    hold.usage = Use::InLongCall;
                }
                hold.hidden_until =
                    hold.hidden_until.map(|_| self.rules.hidden_until(entry.sent_at, timeout));
                self.pursue(now, token);
            }
            // The delete overtook the extension, which is no fault.
            (Operation::Extend(_), Err(_)) if matches!(hold.fate, Fate::Delete) => {}
            // The message stays hidden for what is left of its time, but nothing will add to that.
            (Operation::Extend(_), Err(fault)) if fault.class == ErrorKind::BadRequest => {
                hold.ceiling = now;
                let (message_id, reason) = (&*hold.id, fault.to_string());
                warn!(
                    mapping = self.telemetry.mapping(),
                    message_id, reason, "SQS refuses to hide this message for longer"
                );
                self.pursue(now, token);
            }
            (Operation::Extend(_), Err(fault)) => self.lose(now, token, &fault.to_string()),
            (Operation::Delete | Operation::Show(_), Err(fault)) => {
                self.holds.decide(token, Fate::Show(now));
                self.lose(now, token, &fault.to_string());
            }
        }
        if kind == Kind::Visibility {
            self.follow_renewal(now, token);
        }
    }

    fn deleted(&mut self, now: Instant, token: Token) {
        self.telemetry.count(Count::Deleted, 1);
        self.events.extend(self.rules.reports_deletes.then_some(SourceEvent::Deleted(token)));
        self.forget(now, token);
    }
}

/// Rounds up.
fn whole_seconds(time: Duration) -> Duration {
    Duration::from_secs(time.as_secs_f64().ceil() as u64)
}

/// The longest that SQS will still hide this message, in whole seconds.
fn headroom(now: Instant, hold: &Hold) -> Duration {
    Duration::from_secs(hold.ceiling.duration_since(now).as_secs())
}

#[cfg(test)]
mod tests;
