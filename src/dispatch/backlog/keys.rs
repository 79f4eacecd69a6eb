//! The keys that are in use in one partition, and the records that wait behind the first of each.
//!
//! A record's key is looked up once, as it arrives. From then on the record carries its key's slot.

use std::collections::VecDeque;
use std::hash::BuildHasher;
use std::ops::{Index, IndexMut};
use std::sync::Arc;

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use hashbrown::hash_table::Entry;
use slab::Slab;

use crate::dispatch::job::Job;

/// Names a key for as long as it has a record that is not finished.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::dispatch) struct KeySlot(usize);

/// A key in use: its first record is ready, in backoff, a suspect or out, and the others wait here.
pub(super) struct KeyQueue {
    key: Arc<str>,
    hash: u64,
    pub behind: VecDeque<Job>,
    pub bytes_behind: usize,
    /// Records that were taken, and are neither finished nor put back.
    pub out: usize,
    pub head_is_ready: bool,
}

impl KeyQueue {
    pub fn pop(&mut self) -> Option<Job> {
        self.behind.pop_front().inspect(|job| self.bytes_behind -= job.size)
    }
}

#[derive(Default)]
pub(super) struct KeyQueues {
    queues: Slab<KeyQueue>,
    slots: HashTable<KeySlot>,
    /// Senders choose the keys, so this has a random seed.
    hasher: RandomState,
}

impl KeyQueues {
    pub fn is_empty(&self) -> bool {
        self.queues.is_empty()
    }

    pub fn find(&self, key: &str) -> Option<KeySlot> {
        self.slots.find(self.hasher.hash_one(key), |&slot| *self[slot].key == *key).copied()
    }

    /// Returns the key's slot, and whether it was in use already.
    pub fn find_or_add(&mut self, key: &Arc<str>) -> (KeySlot, bool) {
        let hash = self.hasher.hash_one(&**key);
        let queues = &mut self.queues;
        match self.slots.entry(hash, |slot| queues[slot.0].key == *key, |slot| queues[slot.0].hash) {
            Entry::Occupied(entry) => (*entry.get(), true),
            Entry::Vacant(entry) => {
                let queue = KeyQueue {
                    key: Arc::clone(key),
                    hash,
                    behind: VecDeque::new(),
                    bytes_behind: 0,
                    out: 0,
                    head_is_ready: false,
                };
                (*entry.insert(KeySlot(queues.insert(queue))).get(), false)
            }
        }
    }

    pub fn remove(&mut self, slot: KeySlot) {
        let hash = self.queues.remove(slot.0).hash;
        self.slots.find_entry(hash, |&other| other == slot).expect("each queue has its entry").remove();
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut KeyQueue> {
        self.queues.iter_mut().map(|(_, queue)| queue)
    }
}

impl Index<KeySlot> for KeyQueues {
    type Output = KeyQueue;

    fn index(&self, slot: KeySlot) -> &KeyQueue {
        &self.queues[slot.0]
    }
}

impl IndexMut<KeySlot> for KeyQueues {
    fn index_mut(&mut self, slot: KeySlot) -> &mut KeyQueue {
        &mut self.queues[slot.0]
    }
}
