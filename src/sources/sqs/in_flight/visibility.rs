//! Extends visibility timeouts, and notices those that have run out.

use std::time::Duration;

use tokio::time::Instant;

use super::messages::{CallState, InFlightMessage, RenewalState};
use super::{BatchKind, InFlight, max_extension, whole_seconds};
use crate::source::{Outbox, Token, earliest};

/// The longest extension of a message that waits out an outage, and so the longest that a crash delays it.
const LONGEST_PARKING: Duration = Duration::from_secs(5 * 60);

impl InFlight {
    /// The message waits out an outage or a search for a crash, with its group. The longer it waits, the less
    /// often it is extended.
    pub fn park(&mut self, now: Instant, token: Token) {
        let members: Vec<Token> = self.messages.group_from(token).chain([token]).collect();
        for member in members {
            if let Some(held) = self.messages.get_mut(member) {
                held.parked_at.get_or_insert(now);
                self.next_sweep = earliest([self.next_sweep, held.quiet_until.map(|_| now + Outbox::LINGER)]);
            }
        }
    }

    /// Undoes [`park`](Self::park). The next extension, which is made due, puts the usual timeout back.
    pub fn unpark(&mut self, now: Instant, token: Token) {
        let members: Vec<Token> = self.messages.group_from(token).chain([token]).collect();
        let visibility = self.config.visibility;
        for member in members {
            let Some(held) = self.messages.get_mut(member) else { continue };
            held.parked_at = None;
            if held.visibility_deadline > Some(now + visibility) {
                held.visibility_deadline = Some(now + visibility / 2);
                self.enqueue(member, BatchKind::Visibility, now);
            }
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
        let mut next_sweep = now + self.config.visibility / 10;
        let mut lapsed = Vec::new();
        let mut due = Vec::new();
        for (token, held) in self.messages.iter() {
            match held.visibility_deadline {
                Some(until) if until <= now => lapsed.push(token),
                Some(until) => next_sweep = next_sweep.min(until.max(now + Outbox::SHORT_LINGER)),
                None => {}
            }
            let late_extension = self.lead(held).and_then(|lead| held.visibility_deadline?.checked_sub(lead));
            next_sweep =
                late_extension.filter(|&time| time > now).map_or(next_sweep, |time| time.min(next_sweep));
            due.extend(self.extension(now, held).map(|_| token));
        }
        lapsed.into_iter().for_each(|token| self.mark_lost(now, token, "its visibility timeout ran out"));
        due.into_iter().for_each(|token| self.enqueue(token, BatchKind::Visibility, now));
        self.next_sweep = (self.messages.len() > 0).then_some(next_sweep);
    }

    /// How long before it would reappear a message is extended, if that is put off for a function's sake.
    fn lead(&self, held: &InFlightMessage) -> Option<Duration> {
        self.config.hands_off.filter(|_| held.call_state == CallState::InCall).map(|hands_off| hands_off.lead)
    }

    /// The timeout to extend a message by, if it needs that and SQS would allow it.
    pub(super) fn extension(&self, now: Instant, held: &InFlightMessage) -> Option<Duration> {
        let left = held.visibility_deadline?.checked_duration_since(now)?;
        let mut is_due = left <= self.lead(held).unwrap_or(self.config.visibility / 2);
        let mut timeout = self.config.visibility;
        if let Some(parked_at) = held.parked_at {
            // It is not running, so the worker's death must not be held against it.
            let quiet_until = self.messages.quiet_until(held);
            let quiet_for = quiet_until.map_or(Duration::ZERO, |time| time.duration_since(now));
            is_due |= left + Duration::from_secs(1) < quiet_for;
            timeout = whole_seconds(((now - parked_at) / 2).min(LONGEST_PARKING).max(quiet_for)).max(timeout);
        }
        let timeout = timeout.min(max_extension(now, held));
        let is_asked_for = held.renewal != RenewalState::None && !timeout.is_zero();
        (is_asked_for || (is_due && timeout > left)).then_some(timeout)
    }
}
