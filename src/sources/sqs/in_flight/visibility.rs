//! Extends visibility timeouts, and notices those that have run out.

use std::time::Duration;

use tokio::time::Instant;

use super::messages::{Hold, Renewal, Use};
use super::{Kind, Ledger, headroom, whole_seconds};
use crate::source::{Outbox, Token, earliest};

/// The longest extension of a message that waits out an outage, and so the longest that a crash delays it.
const LONGEST_PARKING: Duration = Duration::from_secs(5 * 60);

impl Ledger {
    /// The message waits out an outage or a search for a crash, with its group. The longer it waits, the less
    /// often it is extended.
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
    pub(super) fn extension(&self, now: Instant, hold: &Hold) -> Option<Duration> {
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
}
