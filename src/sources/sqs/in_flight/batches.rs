//! Fills batch calls. Each entry is worded as it is sent, from what its message needs at that moment.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::messages::{Disposition, RenewalState};
use super::{InFlight, max_extension, whole_seconds};
use crate::aws::sqs::MAX_ENTRIES;
use crate::source::{Token, earliest};

/// A kind of batch call.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::sources::sqs) enum BatchKind {
    Visibility,
    Delete,
}

#[derive(Debug, Clone, Copy)]
pub(in crate::sources::sqs) enum EntryAction {
    Extend(Duration),
    Release(Duration),
    Delete,
}

pub(in crate::sources::sqs) struct BatchEntry {
    pub token: Token,
    pub receipt: Arc<str>,
    pub action: EntryAction,
    pub sent_at: Instant,
}

impl InFlight {
    /// When the next batch of this kind should go.
    pub fn due_at(&self, now: Instant, kind: BatchKind) -> Option<Instant> {
        let outbox = &self.outboxes[kind as usize];
        match kind {
            BatchKind::Delete if self.config.batch_group_deletes => {
                earliest([outbox.due_at(now), self.gathering.front().map(|&(until, _)| until)])
            }
            // Each FIFO group has its one delete waiting, so no other can join them.
            BatchKind::Delete if (1..=outbox.filled()).contains(&self.messages.group_count()) => Some(now),
            _ => outbox.due_at(now),
        }
    }

    /// Takes the next batch, which is empty if none of the waiting entries is still needed.
    pub fn take_batch(&mut self, now: Instant, kind: BatchKind) -> Vec<BatchEntry> {
        self.stop_gathering(now);
        let mut batch = Vec::with_capacity(MAX_ENTRIES);
        while let Some(token) = self.outboxes[kind as usize].peek(now).filter(|_| batch.len() < MAX_ENTRIES) {
            let action = self.action(now, token, kind, &batch);
            let together = match &action {
                // A group goes back in one call. LocalStack, for one, unlocks a group as soon as any of
                // it is visible, and would deliver later messages past those still hidden.
                Some(EntryAction::Release(_)) => self.messages.group_from(token).count(),
                Some(EntryAction::Delete) if self.config.batch_group_deletes => self.deletes_from(token),
                _ => 1,
            };
            if batch.len() + together > MAX_ENTRIES && !batch.is_empty() {
                break;
            }
            self.outboxes[kind as usize].pop();
            let Some(held) = self.messages.get_mut(token) else { continue };
            if kind == BatchKind::Visibility && held.renewal == RenewalState::Wanted {
                held.renewal = RenewalState::Sent;
            }
            match action {
                Some(action) => {
                    batch.push(BatchEntry { token, receipt: Arc::clone(&held.receipt), action, sent_at: now })
                }
                None => {
                    held.busy[kind as usize] = false;
                    if kind == BatchKind::Visibility {
                        self.follow_renewal(now, token);
                    }
                }
            }
        }
        batch
    }

    fn action(
        &self,
        now: Instant,
        token: Token,
        kind: BatchKind,
        batch: &[BatchEntry],
    ) -> Option<EntryAction> {
        let held = self.messages.get(token)?;
        let is_leaving = |ahead| {
            batch.iter().any(|entry| entry.token == ahead && !matches!(entry.action, EntryAction::Extend(_)))
        };
        let is_its_turn = || self.messages.group_of(held).take_while(|&ahead| ahead != token).all(is_leaving);
        match (kind, &held.disposition) {
            (BatchKind::Delete, Disposition::Delete) if is_its_turn() => Some(EntryAction::Delete),
            (BatchKind::Visibility, Disposition::Release(time)) if is_its_turn() => {
                let quiet_until = self.messages.quiet_until(held);
                let time = quiet_until.map_or(*time, |quiet| quiet.max(*time));
                Some(EntryAction::Release(
                    whole_seconds(time.duration_since(now)).min(max_extension(now, held)),
                ))
            }
            (BatchKind::Visibility, _) => self.extension(now, held).map(EntryAction::Extend),
            _ => None,
        }
    }
}
