//! The held deliveries of each ordering key, and whether the key's order is still safe in this worker.

use std::collections::VecDeque;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::source::Token;

#[derive(Default)]
struct KeyLine {
    tokens: VecDeque<Token>,
    /// One has left without being acknowledged.
    has_gap: bool,
}

#[derive(Default)]
pub(super) struct KeyLines {
    lines: FxHashMap<Arc<str>, KeyLine>,
    /// The keys with a message that is going back to the source. Later ones must follow it there.
    broken: FxHashSet<Arc<str>>,
    /// The broken keys whose last message left after the latest receive began, which may thus hold later ones.
    lately_broken: FxHashSet<Arc<str>>,
}

impl KeyLines {
    pub fn receive_began(&mut self) {
        self.lately_broken.clear();
    }

    /// False if the delivery may have passed an earlier one.
    pub fn join(&mut self, key: &Arc<str>, token: Token) -> bool {
        self.lines.entry(Arc::clone(key)).or_default().tokens.push_back(token);
        !self.broken.contains(key) && !self.lately_broken.contains(key)
    }

    pub fn front(&self, key: &str) -> Option<Token> {
        self.lines.get(key)?.tokens.front().copied()
    }

    pub fn has_gap(&self, key: &str) -> bool {
        self.lines.get(key).is_some_and(|line| line.has_gap)
    }

    /// In no order.
    pub fn broken_fronts(&self) -> impl Iterator<Item = Token> {
        self.broken.iter().filter_map(|key| self.front(key))
    }

    pub fn break_line(&mut self, key: &Arc<str>) {
        self.broken.insert(Arc::clone(key));
    }

    /// Also returns this delivery, and those behind it.
    pub fn break_from(&mut self, key: &Arc<str>, first: Token) -> Vec<Token> {
        self.break_line(key);
        let tokens = self.lines.get(key).into_iter().flat_map(|line| &line.tokens);
        tokens.copied().filter(|&token| token >= first).collect()
    }

    /// Removes the key's first delivery, and returns the next.
    pub fn leave(&mut self, key: &Arc<str>, is_acknowledged: bool) -> Option<Token> {
        let line = self.lines.get_mut(key)?;
        line.tokens.pop_front();
        line.has_gap |= !is_acknowledged;
        if line.tokens.is_empty() {
            self.lines.remove(key);
            self.lately_broken.extend(self.broken.take(key));
        }
        self.front(key)
    }
}
