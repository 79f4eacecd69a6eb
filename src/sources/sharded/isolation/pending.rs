//! The records of a searching shard that dispatch does not have yet.
//!
//! A suspect could not start while an earlier record of its key is unsettled. So it is held back
//! until then, with the rest of its key, and the other keys go on.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use crate::source::{Delivery, Token};
use crate::sources::sharded::checkpoint::ShardPosition;

pub(super) type PendingRecord = (ShardPosition, Delivery);

#[derive(Default)]
pub(super) struct PendingRecords {
    waiting: VecDeque<PendingRecord>,
    /// By key, a suspect that is held back, and the records behind it.
    held: BTreeMap<Arc<str>, Vec<PendingRecord>>,
    /// The keys of the records that were taken from here and are not settled, and how many each key has.
    keys_out: BTreeMap<Token, Arc<str>>,
    counts_out: BTreeMap<Arc<str>, usize>,
}

impl PendingRecords {
    pub fn len(&self) -> usize {
        self.waiting.len() + self.held.values().map(Vec::len).sum::<usize>()
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty() && self.held.is_empty()
    }

    pub fn holds_suspects(&self) -> bool {
        !self.held.is_empty()
    }

    pub fn push(&mut self, entry: PendingRecord) {
        self.waiting.push_back(entry);
    }

    /// Goes ahead of the other keys, unless a record of its own key waits.
    pub fn push_ahead(&mut self, entry: PendingRecord) {
        let key = &entry.1.message.key;
        if key.is_some() && self.waiting.iter().any(|(_, other)| other.message.key == *key) {
            self.waiting.push_back(entry);
        } else {
            self.waiting.push_front(entry);
        }
    }

    pub fn front(&self) -> Option<&PendingRecord> {
        self.waiting.front()
    }

    /// Holds records back until the first is one that need not wait for its key.
    pub fn hold_blocked(&mut self, is_suspect: impl Fn(&PendingRecord) -> bool) {
        while let Some(entry) = self.waiting.front()
            && let Some(key) = entry.1.message.key.clone()
            && (self.held.contains_key(&key) || (self.counts_out.contains_key(&key) && is_suspect(entry)))
        {
            self.held.entry(key).or_default().extend(self.waiting.pop_front());
        }
    }

    pub fn pop(&mut self) -> Option<PendingRecord> {
        let (position, delivery) = self.waiting.pop_front()?;
        if let Some(key) = &delivery.message.key {
            self.keys_out.insert(delivery.token, Arc::clone(key));
            *self.counts_out.entry(Arc::clone(key)).or_default() += 1;
        }
        Some((position, delivery))
    }

    /// After the last record that is out of a key, those that waited for it take their places again.
    pub fn settled(&mut self, token: Token) {
        let Some(key) = self.keys_out.remove(&token) else { return };
        let count = self.counts_out.get_mut(&key).expect("a record that is out is counted");
        *count -= 1;
        if *count == 0 {
            self.counts_out.remove(&key);
            if let Some(held) = self.held.remove(&key) {
                for entry in held.into_iter().rev() {
                    self.waiting.push_front(entry);
                }
                self.waiting.make_contiguous().sort_by_key(|(_, delivery)| delivery.token);
            }
        }
    }

    pub fn withdraw(&mut self) -> Vec<Token> {
        let held = std::mem::take(&mut self.held).into_values().flatten();
        self.waiting.drain(..).chain(held).map(|(_, delivery)| delivery.token).collect()
    }
}
