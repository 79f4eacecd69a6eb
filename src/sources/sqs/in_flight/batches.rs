//! Fills batch calls. Each entry is worded as it is sent, from what its message needs at that moment.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::messages::{Fate, Renewal};
use super::{Ledger, headroom, whole_seconds};
use crate::aws::sqs::MAX_ENTRIES;
use crate::source::Token;

/// A kind of batch call.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::sources::sqs) enum Kind {
    Visibility,
    Delete,
}

#[derive(Debug, Clone, Copy)]
pub(in crate::sources::sqs) enum Operation {
    Extend(Duration),
    Show(Duration),
    Delete,
}

pub(in crate::sources::sqs) struct Entry {
    pub token: Token,
    pub receipt: Arc<str>,
    pub operation: Operation,
    pub sent_at: Instant,
}

impl Ledger {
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
}
