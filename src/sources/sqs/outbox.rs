//! Gathers the entries of one kind of batch call, and decides when to send them.

use std::collections::{BTreeSet, VecDeque};

use tokio::time::Instant;

use crate::aws::sqs::MAX_ENTRIES;
use crate::source::{Token, earliest};

#[derive(Default)]
pub(super) struct Outbox {
    /// Each entry, and the time until which it may wait for others to fill its batch.
    waiting: VecDeque<(Token, Instant)>,
    /// Entries that failed, and when to send them again.
    delayed: BTreeSet<(Instant, Token)>,
}

impl Outbox {
    pub fn push(&mut self, token: Token, send_by: Instant) {
        self.waiting.push_back((token, send_by));
    }

    pub fn push_later(&mut self, token: Token, not_before: Instant) {
        self.delayed.insert((not_before, token));
    }

    /// When a batch should go: at once if it is full.
    pub fn due_at(&self, now: Instant) -> Option<Instant> {
        let filling = match self.waiting.len() {
            ..MAX_ENTRIES => self.waiting.iter().map(|&(_, send_by)| send_by).min(),
            _ => Some(now),
        };
        earliest([filling, self.delayed.first().map(|&(time, _)| time)])
    }

    pub fn peek(&mut self, now: Instant) -> Option<Token> {
        while let Some(&(time, token)) = self.delayed.first().filter(|(time, _)| *time <= now) {
            self.delayed.pop_first();
            self.waiting.push_back((token, time));
        }
        self.waiting.front().map(|&(token, _)| token)
    }

    pub fn pop(&mut self) {
        self.waiting.pop_front();
    }
}
