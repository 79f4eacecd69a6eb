//! Gathers the entries of one kind of batch call, and decides when to send them.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use tokio::time::Instant;

use super::{Token, earliest};

pub(crate) struct Outbox {
    batch_size: usize,
    /// Each entry, and the time until which it may wait for others to fill its batch.
    waiting: VecDeque<(Token, Instant)>,
    /// Entries that failed, and when to send them again.
    delayed: BTreeSet<(Instant, Token)>,
}

impl Outbox {
    /// How long an entry waits for others to fill its batch.
    pub const LINGER: Duration = Duration::from_millis(50);
    /// The same, for an entry that holds up the records behind it.
    pub const SHORT_LINGER: Duration = Duration::from_millis(5);

    pub fn new(batch_size: usize) -> Self {
        Self { batch_size, waiting: VecDeque::new(), delayed: BTreeSet::new() }
    }

    pub fn push(&mut self, token: Token, send_by: Instant) {
        self.waiting.push_back((token, send_by));
    }

    pub fn push_later(&mut self, token: Token, not_before: Instant) {
        self.delayed.insert((not_before, token));
    }

    /// The entries that wait only for their batch to fill.
    pub fn filled(&self) -> usize {
        self.waiting.len()
    }

    /// When a batch should go: at once if it is full.
    pub fn due_at(&self, now: Instant) -> Option<Instant> {
        let is_full = self.waiting.len() >= self.batch_size;
        let filling =
            if is_full { Some(now) } else { self.waiting.iter().map(|&(_, send_by)| send_by).min() };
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
