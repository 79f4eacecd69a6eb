//! What the result of one entry of a batch call means for its message.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;
use tracing::warn;

use super::messages::{CallState, Disposition, RenewalState};
use super::{BatchEntry, BatchKind, EntryAction, InFlight};
use crate::aws::{AwsError, ErrorKind};
use crate::source::{SourceEvent, Token};
use crate::telemetry::Count;

/// How SQS answered an entry.
#[derive(Debug, Clone, Copy)]
enum EntryStatus {
    Accepted,
    /// The same entry may pass next time.
    Failed,
    /// It was refused in the words for a deleted message, while a function may have deleted it.
    MessageGone,
    InvalidReceipt,
    BadRequest,
}

/// What has happened to a message since its entry was sent.
#[derive(Debug, Clone, Copy, Default)]
struct SinceSent {
    has_new_receipt: bool,
    is_acked: bool,
    is_gone: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum EntryEffect {
    /// A call with an old receipt may pass and yet do nothing, so the message needs another.
    Outdated,
    Retry,
    Deleted,
    Released(Duration),
    Extended(Duration),
    Gone,
    /// The delete overtook the extension, which is no fault.
    Overtaken,
    /// The message stays hidden for what is left of its time, but nothing will add to that.
    CannotExtend,
    /// Another worker may have the message, while dispatch or the dead-letter sender still does.
    Lost,
    /// The message cannot be deleted or released, so it comes back by itself.
    CannotSettle,
}

impl EntryEffect {
    fn of(action: EntryAction, status: EntryStatus, since: SinceSent) -> Self {
        match (action, status) {
            _ if since.has_new_receipt => Self::Outdated,
            (_, EntryStatus::Failed) => Self::Retry,
            (EntryAction::Delete, EntryStatus::Accepted | EntryStatus::MessageGone) => Self::Deleted,
            (EntryAction::Delete, _) if since.is_gone => Self::Deleted,
            (EntryAction::Release(delay), EntryStatus::Accepted) => Self::Released(delay),
            (EntryAction::Extend(timeout), EntryStatus::Accepted) => Self::Extended(timeout),
            (_, EntryStatus::MessageGone) => Self::Gone,
            (EntryAction::Delete | EntryAction::Release(_), _) => Self::CannotSettle,
            (EntryAction::Extend(_), _) if since.is_acked => Self::Overtaken,
            (EntryAction::Extend(_), EntryStatus::BadRequest) => Self::CannotExtend,
            (EntryAction::Extend(_), EntryStatus::InvalidReceipt) => Self::Lost,
        }
    }
}

impl EntryStatus {
    fn of(result: &Result<(), AwsError>, may_be_deleted: bool) -> Self {
        let Err(error) = result else { return Self::Accepted };
        match error.kind {
            ErrorKind::Lost | ErrorKind::BadRequest if may_be_deleted && error.says_message_is_gone() => {
                Self::MessageGone
            }
            ErrorKind::Lost => Self::InvalidReceipt,
            ErrorKind::BadRequest => Self::BadRequest,
            _ => Self::Failed,
        }
    }
}

impl InFlight {
    /// Takes in the result of one entry. `retry_delay` gives the wait after so many failures in a row.
    pub fn answered(
        &mut self,
        now: Instant,
        kind: BatchKind,
        entry: BatchEntry,
        result: Result<(), AwsError>,
        retry_delay: impl FnOnce(u32) -> Duration,
    ) {
        let token = entry.token;
        let Some(held) = self.messages.get_mut(token) else { return };
        // Once its time has run out, SQS refuses a message that exists in the same words as a deleted one.
        let may_be_deleted =
            self.config.shares_receipts && held.visibility_deadline.is_some_and(|until| until > now);
        let since = SinceSent {
            has_new_receipt: !Arc::ptr_eq(&held.receipt, &entry.receipt),
            is_acked: matches!(held.disposition, Disposition::Delete),
            is_gone: held.is_gone,
        };
        let effect = EntryEffect::of(entry.action, EntryStatus::of(&result, may_be_deleted), since);
        if effect != EntryEffect::Retry {
            held.busy[kind as usize] = false;
            held.failures = 0;
        }
        let reason = || result.as_ref().err().map(AwsError::to_string).unwrap_or_default();
        match effect {
            EntryEffect::Retry => {
                held.failures += 1;
                return self.outboxes[kind as usize].push_later(token, now + retry_delay(held.failures));
            }
            EntryEffect::Outdated => self.schedule_call(now, token),
            EntryEffect::Deleted => self.deleted(now, token),
            EntryEffect::Released(delay) => self.released(now, token, delay),
            EntryEffect::Extended(timeout) => {
                self.extended(now, token, self.config.visibility_deadline(entry.sent_at, timeout))
            }
            EntryEffect::Gone => self.mark_gone(now, token),
            EntryEffect::Overtaken => {}
            EntryEffect::CannotExtend => {
                held.ceiling = now;
                warn!(
                    mapping = self.telemetry.mapping(),
                    message_id = &*held.id,
                    reason = reason(),
                    "SQS refuses to hide this message for longer"
                );
                self.schedule_call(now, token);
            }
            EntryEffect::Lost => self.mark_lost(now, token, &reason()),
            EntryEffect::CannotSettle => {
                self.messages.decide(token, Disposition::Release(now));
                self.mark_lost(now, token, &reason());
            }
        }
        if kind == BatchKind::Visibility {
            self.follow_renewal(now, token);
        }
    }

    fn deleted(&mut self, now: Instant, token: Token) {
        self.telemetry.count(Count::Deleted, 1);
        self.events.extend(self.config.reports_deletes.then_some(SourceEvent::Deleted(token)));
        self.forget(now, token);
    }

    fn released(&mut self, now: Instant, token: Token, delay: Duration) {
        if let Some(held) = self.messages.get(token).filter(|held| held.quiet_until > Some(now)) {
            warn!(
                mapping = self.telemetry.mapping(),
                message_id = &*held.id,
                hidden_s = delay.as_secs(),
                "this message has been received many times in a short while, so it stays hidden for longer"
            );
        }
        self.forget(now, token);
    }

    fn extended(&mut self, now: Instant, token: Token, deadline: Instant) {
        let Some(held) = self.messages.get_mut(token) else { return };
        self.telemetry.count(Count::Extensions, 1);
        if held.call_state == CallState::InCall && held.renewal == RenewalState::None {
            held.call_state = CallState::InLongCall;
        }
        // A message that was lost meanwhile stays lost.
        held.visibility_deadline = held.visibility_deadline.and(Some(deadline));
        self.schedule_call(now, token);
    }
}

#[cfg(test)]
mod tests {
    use super::EntryEffect::*;
    use super::*;

    const TIME: Duration = Duration::from_secs(30);
    const STATUSES: [EntryStatus; 5] = [
        EntryStatus::Accepted,
        EntryStatus::Failed,
        EntryStatus::MessageGone,
        EntryStatus::InvalidReceipt,
        EntryStatus::BadRequest,
    ];

    #[test]
    fn each_answer_to_each_entry_has_its_effect() {
        let unchanged = SinceSent::default();
        let acked = SinceSent { is_acked: true, ..unchanged };
        let gone = SinceSent { is_gone: true, ..acked };
        for (action, since, expected) in [
            (EntryAction::Delete, acked, [Deleted, Retry, Deleted, CannotSettle, CannotSettle]),
            (EntryAction::Delete, gone, [Deleted, Retry, Deleted, Deleted, Deleted]),
            (
                EntryAction::Release(TIME),
                unchanged,
                [Released(TIME), Retry, Gone, CannotSettle, CannotSettle],
            ),
            (EntryAction::Extend(TIME), unchanged, [Extended(TIME), Retry, Gone, Lost, CannotExtend]),
            (EntryAction::Extend(TIME), acked, [Extended(TIME), Retry, Gone, Overtaken, Overtaken]),
        ] {
            let effects = STATUSES.map(|status| EntryEffect::of(action, status, since));
            assert_eq!(effects, expected, "{action:?} {since:?}");
        }
    }

    #[test]
    fn no_answer_counts_for_an_old_receipt() {
        let since = SinceSent { has_new_receipt: true, ..SinceSent::default() };
        for action in [EntryAction::Delete, EntryAction::Release(TIME), EntryAction::Extend(TIME)] {
            assert_eq!(STATUSES.map(|status| EntryEffect::of(action, status, since)), [Outdated; 5]);
        }
    }
}
