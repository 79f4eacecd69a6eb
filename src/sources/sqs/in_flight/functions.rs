//! Holding messages for a Lambda function, which gets their receipts and may use them.
//!
//! SQS cannot be asked about one message. The only sign that a function has deleted one is that a change
//! of its visibility is refused, and such a change replaces any that the function made.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::messages::{Fate, Hold, Renewal, Use};
use super::{Kind, Ledger};
use crate::record::SourceDetails;
use crate::source::{Delivery, Partition, SourceEvent, Token};
use crate::sources::sqs::MAX_VISIBILITY;
use crate::telemetry::Count;

/// What a message may lose between its receive and its call, without needing an extension first.
const SLACK: Duration = Duration::from_secs(1);

/// The first part of a call, in which nothing may touch the visibility of its messages.
#[derive(Debug, Clone, Copy)]
pub(in crate::sources::sqs) struct HandsOff {
    period: Duration,
    /// A call that outlasts the period is extended this long before its messages would reappear.
    pub lead: Duration,
}

impl HandsOff {
    /// It covers every call that Lambda would allow: one within the queue's visibility timeout.
    pub fn new(visibility: Duration, handler_timeout: Duration) -> Self {
        let period = super::whole_seconds(handler_timeout.saturating_add(SLACK).min(visibility));
        Self { period, lead: Duration::from_secs((visibility.as_secs() / 6).clamp(1, 10)) }
    }

    /// The timeout to receive with. It is the queue's own, unless a call could use nearly all of that.
    pub fn visibility(&self, own: Duration) -> Duration {
        own.max(self.period + self.lead + SLACK).min(MAX_VISIBILITY)
    }
}

impl Ledger {
    /// Answers with [`SourceEvent::Renewed`] once the message is hidden for the whole of [`HandsOff`], and no
    /// extension is under way that could land after the function's own change.
    pub fn prepare_call(&mut self, now: Instant, token: Token) {
        for member in self.holds.group_from(token).chain([token]).collect::<Vec<_>>() {
            if let Some(hold) = self.holds.get_mut(member) {
                hold.came_during_call = false;
            }
        }
        let (Some(hold), Some(HandsOff { period, lead })) = (self.holds.get_mut(token), self.rules.hands_off)
        else {
            return self.events.push_back(SourceEvent::Renewed(token));
        };
        hold.usage = Use::InCall;
        if hold.busy[Kind::Visibility as usize] || hold.hidden_until < Some(now + period + lead) {
            self.renew(now, token);
        } else {
            self.events.push_back(SourceEvent::Renewed(token));
        }
    }

    /// Extends the message now. Answers with [`SourceEvent::Renewed`], unless it is gone or revoked first.
    pub fn renew(&mut self, now: Instant, token: Token) {
        match self.holds.get_mut(token) {
            Some(hold) if hold.hidden_until.is_some() => {
                hold.renewal = Renewal::Wanted;
                self.enqueue(token, Kind::Visibility, now);
            }
            _ => self.events.push_back(SourceEvent::Renewed(token)),
        }
    }

    /// A visibility call has ended. One that was sent before the renewal was asked for does not count.
    pub(super) fn follow_renewal(&mut self, now: Instant, token: Token) {
        let Some(hold) = self.holds.get_mut(token) else { return };
        match std::mem::take(&mut hold.renewal) {
            Renewal::None => {}
            Renewal::Wanted => self.renew(now, token),
            Renewal::Sent => self.events.push_back(SourceEvent::Renewed(token)),
        }
    }

    /// SQS no longer has the message. The rest of its group is still held.
    pub(super) fn mark_gone(&mut self, now: Instant, token: Token) {
        let Some(hold) = self.holds.get_mut(token) else { return };
        hold.hidden_until = None;
        hold.is_gone = true;
        if matches!(hold.fate, Fate::Undecided(_)) {
            self.events.push_back(SourceEvent::Gone(token));
        }
        self.pursue(now, token);
    }

    /// Whether a function's call has this message, or one of its FIFO group.
    pub(super) fn is_in_call(&self, hold: &Hold) -> bool {
        self.rules.hands_off.is_some()
            && (self.holds.group_of(hold).filter_map(|member| self.holds.get(member)))
                .chain([hold])
                .any(|member| member.usage != Use::Waiting)
    }

    /// Stops holding the message, and tells SQS nothing.
    pub(super) fn leave(&mut self, now: Instant, token: Token) {
        let Some(hold) = self.holds.get(token) else { return };
        self.telemetry.count(Count::Deleted, usize::from(hold.is_gone));
        // The function made the message visible, or deleted those ahead of it, and it has been received
        // since. No call has had that receive, so it is not one that failed.
        let unused = match (&hold.fate, hold.hidden_until) {
            (Fate::Undecided(message), Some(until)) if hold.came_during_call => {
                Some((Arc::clone(message), Arc::clone(&hold.receipt), until, hold.ceiling))
            }
            _ => None,
        };
        self.forget(now, token);
        let Some((message, receipt, hidden_until, ceiling)) = unused else { return };
        let SourceDetails::Queue(details) = &message.source else { unreachable!("a queue delivered it") };
        let attempt = details.receive_count;
        let redelivery = self.rules.receives.plain(attempt);
        let token = self.holds.insert(Hold::new(Arc::clone(&message), receipt, hidden_until, ceiling));
        let delivery = Delivery {
            token,
            message,
            attempt,
            redelivery,
            partition: Partition::default(),
            expires_at: None,
        };
        self.events.push_back(SourceEvent::Records(vec![delivery]));
    }
}
