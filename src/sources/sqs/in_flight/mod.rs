//! Decides what to tell SQS about each message in flight, and when. It does no I/O.
//!
//! Two rules keep it safe:
//! - A message has one visibility call at a time, worded as it is sent. So an extension can never
//!   overwrite a retry delay.
//! - A FIFO group leaves in order. If a later message were deleted first and the worker then died,
//!   the earlier one would run again after it. SQS may fail any entry of a batch, so a group's
//!   deletes do not share one.

mod batches;
mod functions;
mod group_deletes;
mod messages;
mod receives;
mod replies;
mod visibility;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;
use tracing::warn;

pub(super) use self::batches::{BatchEntry, BatchKind, EntryAction};
pub(super) use self::functions::HandsOff;
pub(super) use self::messages::cost;
use self::messages::{Disposition, InFlightMessage, InFlightMessages};
use super::receive_count::ReceiveLimits;
use crate::aws::sqs::MAX_ENTRIES;
use crate::record::Message;
use crate::source::{Outbox, Settlement, SourceEvent, Token};
use crate::telemetry::Telemetry;

/// A FIFO group is given up this long before SQS could hand it on, so that its call has stopped by then.
const TIME_TO_STOP: Duration = Duration::from_millis(50);

/// What the queue and the mapping have fixed.
pub(super) struct InFlightConfig {
    pub visibility: Duration,
    pub is_fifo: bool,
    pub receives: ReceiveLimits,
    /// Whether anyone waits to hear of each confirmed delete.
    pub reports_deletes: bool,
    /// How long a delete waits for others to fill its batch, unless it holds up a FIFO group.
    pub delete_linger: Duration,
    pub batch_group_deletes: bool,
    /// The handler is a Lambda function, which may delete its own messages.
    pub shares_receipts: bool,
    /// Set if its own changes of visibility must stand.
    pub hands_off: Option<HandsOff>,
}

impl InFlightConfig {
    /// Until when a message counts as hidden, if SQS hid it for `timeout` no earlier than `since`.
    fn visibility_deadline(&self, since: Instant, timeout: Duration) -> Instant {
        since + timeout.saturating_sub(if self.is_fifo { TIME_TO_STOP } else { Duration::ZERO })
    }
}

pub(super) struct InFlight {
    config: InFlightConfig,
    messages: InFlightMessages,
    outboxes: [Outbox; 2],
    /// Under `batch_group_deletes`: the deletes that wait for the rest of their group, and until when.
    gathering: VecDeque<(Instant, Token)>,
    next_sweep: Option<Instant>,
    /// When a reply or a message was last lost.
    lost_at: Option<Instant>,
    events: VecDeque<SourceEvent>,
    telemetry: Telemetry,
}

impl InFlight {
    pub fn new(config: InFlightConfig, telemetry: Telemetry) -> Self {
        let outboxes = [Outbox::new(MAX_ENTRIES), Outbox::new(MAX_ENTRIES)];
        Self {
            config,
            messages: InFlightMessages::default(),
            outboxes,
            gathering: VecDeque::new(),
            next_sweep: None,
            lost_at: None,
            events: VecDeque::new(),
            telemetry,
        }
    }

    pub fn messages(&self) -> &InFlightMessages {
        &self.messages
    }

    pub fn next_event(&mut self) -> Option<SourceEvent> {
        self.events.pop_front()
    }

    pub fn has_events(&self) -> bool {
        !self.events.is_empty()
    }

    /// A poll may have taken messages that never arrived.
    pub fn reply_lost(&mut self, now: Instant) {
        self.lost_at = Some(now);
    }

    pub fn settle(&mut self, now: Instant, token: Token, settlement: Settlement) {
        let Some(held) = self.messages.get(token) else { return };
        let disposition = match (&held.disposition, settlement) {
            (Disposition::Delete, _) => return,
            (_, Settlement::Ack) => Disposition::Delete,
            (Disposition::Release(_), _) => return,
            (_, Settlement::Nack(delay)) => Disposition::Release(now + delay),
            (_, Settlement::Release) => Disposition::Release(now),
            (_, Settlement::Leave) => return self.leave(now, token),
        };
        self.decide(now, token, disposition);
    }

    pub fn hold_for_dead_letter(&mut self, token: Token) {
        if let Some(InFlightMessage { disposition: Disposition::Unsettled(message), .. }) =
            self.messages.get(token)
        {
            self.messages.decide(token, Disposition::DeadLetter(Arc::clone(message)));
        }
    }

    /// The message, if it is held for its dead letter.
    pub fn dead_message(&self, token: Token) -> Option<&Message> {
        match &self.messages.get(token)?.disposition {
            Disposition::DeadLetter(message) => Some(message),
            _ => None,
        }
    }

    fn decide(&mut self, now: Instant, token: Token, disposition: Disposition) {
        self.messages.decide(token, disposition);
        self.schedule_call(now, token);
    }

    /// Queues the call that a message's disposition needs.
    fn schedule_call(&mut self, now: Instant, token: Token) {
        let Some(held) = self.messages.get(token) else { return };
        let (kind, linger) = match held.disposition {
            Disposition::Unsettled(_) | Disposition::DeadLetter(_) => return,
            // It is visible already, and an old receipt could upset the worker that has it now.
            Disposition::Release(_) if held.visibility_deadline.is_none() => return self.forget(now, token),
            Disposition::Release(_) => (BatchKind::Visibility, Outbox::LINGER),
            Disposition::Delete if held.group.is_none() => (BatchKind::Delete, self.config.delete_linger),
            Disposition::Delete if self.config.batch_group_deletes => return self.gather_delete(now, token),
            Disposition::Delete if self.messages.group_of(held).next() != Some(token) => return,
            Disposition::Delete => (BatchKind::Delete, Outbox::SHORT_LINGER),
        };
        self.enqueue(token, kind, now + linger);
    }

    fn enqueue(&mut self, token: Token, kind: BatchKind, send_by: Instant) {
        let Some(held) = self.messages.get_mut(token) else { return };
        if !held.busy[kind as usize] {
            held.busy[kind as usize] = true;
            self.outboxes[kind as usize].push(token, send_by);
        }
    }

    /// Stops tracking a message, which lets the rest of its group leave.
    fn forget(&mut self, now: Instant, token: Token) {
        let Some(held) = self.messages.remove(token) else { return };
        for next in self.messages.group_of(&held).collect::<Vec<_>>() {
            self.schedule_call(now, next);
        }
    }

    /// The message may be visible to others. In a FIFO group, they would then take those behind it too.
    fn mark_lost(&mut self, now: Instant, token: Token, reason: &str) {
        let Some(held) = self.messages.get_mut(token) else { return };
        held.visibility_deadline = None;
        self.lost_at = Some(now);
        warn!(
            mapping = self.telemetry.mapping(),
            message_id = &*held.id,
            reason,
            "lost hold of a message, which may run again"
        );
        let mut lost: Vec<Token> = self.messages.group_from(token).collect();
        lost.iter().for_each(|&member| drop(self.messages.remove(member)));
        if lost.is_empty() {
            lost.push(token);
            self.schedule_call(now, token);
        }
        match self.events.back_mut() {
            Some(SourceEvent::Lost(earlier)) => earlier.extend(lost),
            _ => self.events.push_back(SourceEvent::Lost(lost)),
        }
    }
}

/// Rounds up.
fn whole_seconds(time: Duration) -> Duration {
    Duration::from_secs(time.as_secs_f64().ceil() as u64)
}

/// The longest that SQS will still hide this message, in whole seconds.
fn max_extension(now: Instant, held: &InFlightMessage) -> Duration {
    Duration::from_secs(held.ceiling.duration_since(now).as_secs())
}

#[cfg(test)]
mod tests;
