//! Holding messages for a Lambda function, which gets their receipts and may use them.
//!
//! SQS cannot be asked about one message. The only sign that a function has deleted one is that a change
//! of its visibility is refused, and such a change replaces any that the function made.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::messages::{CallState, Disposition, InFlightMessage, RenewalState};
use super::{BatchKind, InFlight};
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

impl InFlight {
    /// Answers with [`SourceEvent::Renewed`] once the message is hidden for the whole of [`HandsOff`], and no
    /// extension is under way that could land after the function's own change.
    pub fn prepare_call(&mut self, now: Instant, token: Token) {
        for member in self.messages.group_from(token).chain([token]).collect::<Vec<_>>() {
            if let Some(held) = self.messages.get_mut(member) {
                held.came_during_call = false;
            }
        }
        let (Some(held), Some(HandsOff { period, lead })) =
            (self.messages.get_mut(token), self.config.hands_off)
        else {
            return self.events.push_back(SourceEvent::Renewed(token));
        };
        held.call_state = CallState::InCall;
        if held.busy[BatchKind::Visibility as usize] || held.visibility_deadline < Some(now + period + lead) {
            self.renew(now, token);
        } else {
            self.events.push_back(SourceEvent::Renewed(token));
        }
    }

    /// Extends the message now. Answers with [`SourceEvent::Renewed`], unless it is gone or lost first.
    pub fn renew(&mut self, now: Instant, token: Token) {
        match self.messages.get_mut(token) {
            Some(held) if held.visibility_deadline.is_some() => {
                held.renewal = RenewalState::Wanted;
                self.enqueue(token, BatchKind::Visibility, now);
            }
            _ => self.events.push_back(SourceEvent::Renewed(token)),
        }
    }

    /// A visibility call has ended. One that was sent before the renewal was asked for does not count.
    pub(super) fn follow_renewal(&mut self, now: Instant, token: Token) {
        let Some(held) = self.messages.get_mut(token) else { return };
        match std::mem::take(&mut held.renewal) {
            RenewalState::None => {}
            RenewalState::Wanted => self.renew(now, token),
            RenewalState::Sent => self.events.push_back(SourceEvent::Renewed(token)),
        }
    }

    /// SQS no longer has the message. The rest of its group is still held.
    pub(super) fn mark_gone(&mut self, now: Instant, token: Token) {
        let Some(held) = self.messages.get_mut(token) else { return };
        held.visibility_deadline = None;
        held.is_gone = true;
        if matches!(held.disposition, Disposition::Unsettled(_)) {
            self.events.push_back(SourceEvent::Gone(token));
        }
        self.schedule_call(now, token);
    }

    /// Whether a function's call has this message, or one of its FIFO group.
    pub(super) fn is_in_call(&self, held: &InFlightMessage) -> bool {
        self.config.hands_off.is_some()
            && (self.messages.group_of(held).filter_map(|member| self.messages.get(member)))
                .chain([held])
                .any(|member| member.call_state != CallState::Waiting)
    }

    /// Stops holding the message, and tells SQS nothing.
    pub(super) fn leave(&mut self, now: Instant, token: Token) {
        let Some(held) = self.messages.get(token) else { return };
        self.telemetry.count(Count::Deleted, usize::from(held.is_gone));
        // The function made the message visible, or deleted those ahead of it, and it has been received
        // since. No call has had that receive, so it is not one that failed.
        let unused = match (&held.disposition, held.visibility_deadline) {
            (Disposition::Unsettled(message), Some(until)) if held.came_during_call => {
                Some((Arc::clone(message), Arc::clone(&held.receipt), until, held.ceiling))
            }
            _ => None,
        };
        self.forget(now, token);
        let Some((message, receipt, visibility_deadline, ceiling)) = unused else { return };
        let SourceDetails::Queue(details) = &message.source else { unreachable!("a queue delivered it") };
        let attempt = details.receive_count;
        let redelivery = self.config.receives.plain(attempt);
        let token = self.messages.insert(InFlightMessage::new(
            Arc::clone(&message),
            receipt,
            visibility_deadline,
            ceiling,
        ));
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
