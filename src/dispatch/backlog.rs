//! The records of one partition that wait for a call, and the rule that a key has one call at a time.

mod keys;
mod lanes;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, HashSet};

use rustc_hash::FxHashMap;
use tokio::time::Instant;

use self::keys::KeyQueues;
pub(super) use self::keys::KeySlot;
use super::PerRecord;
use super::job::{Job, Turn};
use super::lane::{Lane, LaneId};
use crate::source::{Partition, Suspicion, Token};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct RecordLoad {
    pub records: usize,
    pub bytes: usize,
}

impl RecordLoad {
    fn add(&mut self, job: &Job) {
        self.records += 1;
        self.bytes += job.size;
    }

    fn remove(&mut self, job: &Job) {
        self.records -= 1;
        self.bytes -= job.size;
    }
}

#[derive(Default)]
pub(super) struct Backlog {
    /// Calls under way with records from here.
    pub calls: usize,
    /// The source wants no further call from here for now.
    pub is_suspended: bool,
    /// Records in lanes here that the worker does not read past, as of the last step.
    pub lane_overflow: usize,
    /// Records that may start, oldest first. One from a lane counts as having come when it was let out.
    ready: BTreeMap<Turn, Job>,
    /// The turns of the ready records that come from lanes.
    turns: FxHashMap<Token, Turn>,
    newest_token: Option<Token>,
    turns_given: u64,
    /// Records that wait out a backoff, by route, since each route's breaker paces its own.
    backing_off: BTreeMap<Option<usize>, BTreeMap<(Instant, Token), Job>>,
    /// Records that wait for their tenant or route to have room. No lane is empty.
    lanes: BTreeMap<LaneId, Lane>,
    /// Those that have joined a lane since this was last taken.
    newly_aside: Vec<Token>,
    /// Records that may have killed a worker, and wait to run apart from each other.
    suspects: BTreeMap<Token, Job>,
    key_queues: KeyQueues,
    /// Ready records, and those behind them.
    startable: RecordLoad,
    ready_retries: usize,
    len: usize,
}

impl Backlog {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_unused(&self) -> bool {
        self.len == 0 && self.calls == 0 && self.key_queues.is_empty()
    }

    pub fn startable(&self) -> RecordLoad {
        self.startable
    }

    pub fn ready(&self) -> impl Iterator<Item = &Job> {
        self.ready.values()
    }

    /// Every record that waits and is first in its key, or has no key.
    pub fn heads(&self) -> impl Iterator<Item = &Job> {
        let backing_off = self.backing_off.values().flat_map(BTreeMap::values);
        self.ready().chain(backing_off).chain(self.lanes.values().flat_map(Lane::jobs)).chain(self.suspects())
    }

    /// How many records wait behind the first of this key.
    pub fn behind(&self, key: &str) -> usize {
        self.key_queues.find(key).map_or(0, |slot| self.key_queues[slot].behind.len())
    }

    pub fn ready_retries(&self) -> usize {
        self.ready_retries
    }

    /// The bytes of the records in backoff, and of those behind them.
    pub fn backoff_bytes(&self) -> usize {
        let behind = |job: &Job| job.key_slot.map_or(0, |slot| self.key_queues[slot].bytes_behind);
        self.backing_off.values().flat_map(BTreeMap::values).map(|job| job.size + behind(job)).sum()
    }

    pub fn suspects(&self) -> impl ExactSizeIterator<Item = &Job> {
        self.suspects.values()
    }

    /// For each route, when its first backoff ends.
    pub fn next_to_wake(&self) -> impl Iterator<Item = (Instant, Partition, Option<usize>)> {
        let firsts = self.backing_off.values().filter_map(BTreeMap::first_key_value);
        firsts.map(|(&(until, _), job)| (until, job.partition, job.route))
    }

    pub fn push(&mut self, mut job: Job) {
        self.len += 1;
        self.newest_token = self.newest_token.max(Some(job.token));
        let Some(key) = job.key() else { return self.admit(job) };
        let (slot, is_in_use) = self.key_queues.find_or_add(key);
        job.key_slot = Some(slot);
        if !is_in_use {
            return self.admit(job);
        }
        let key_queue = &mut self.key_queues[slot];
        if key_queue.head_is_ready {
            self.startable.add(&job);
        }
        key_queue.bytes_behind += job.size;
        key_queue.behind.push_back(job);
    }

    /// Makes ready the route's record whose backoff ends first. True if it had failed, and was not just postponed.
    pub fn wake_next(&mut self, route: Option<usize>) -> bool {
        let Some((_, job)) = self.backing_off.get_mut(&route).and_then(BTreeMap::pop_first) else {
            return false;
        };
        let had_failed = !job.is_postponed;
        self.make_ready(job);
        had_failed
    }

    /// Makes ready the records in backoff that are `wanted`, and returns them.
    pub fn wake_where(&mut self, mut wanted: impl FnMut(&Job) -> bool) -> Vec<(Partition, Token)> {
        let mut jobs = Vec::new();
        for of_route in self.backing_off.values_mut() {
            jobs.extend(of_route.extract_if(.., |_, job| wanted(job)).map(|(_, job)| job));
        }
        let woken = jobs.iter().map(|job| (job.partition, job.token)).collect();
        jobs.into_iter().for_each(|job| self.make_ready(job));
        woken
    }

    /// Makes ready every record that is first in its key.
    pub fn wake_all(&mut self) {
        self.wake_where(|_| true);
        self.let_out_where(|_| true);
        while let Some(&token) = self.suspects.keys().next() {
            self.clear_suspect(token);
        }
    }

    /// Makes a suspect ready, as an ordinary record.
    pub fn clear_suspect(&mut self, token: Token) {
        if let Some(mut job) = self.suspects.remove(&token) {
            job.redelivery.suspicion = Suspicion::None;
            self.make_ready(job);
        }
    }

    pub fn put_on_trial(&mut self, token: Token) {
        if let Some(job) = self.suspects.get_mut(&token) {
            job.is_on_trial = true;
        }
        self.clear_suspect(token);
    }

    /// Takes a ready record. Its key stays in use until it is finished or put back.
    pub fn take(&mut self, token: Token) -> Job {
        let job = self.make_unready(token);
        self.len -= 1;
        if let Some(key_queue) = job.key_slot.map(|slot| &mut self.key_queues[slot]) {
            key_queue.out += 1;
        }
        job
    }

    fn turn_of(&self, token: Token) -> Turn {
        self.turns.get(&token).copied().unwrap_or((token, 0))
    }

    fn make_unready(&mut self, token: Token) -> Job {
        let turn = self.turn_of(token);
        let job = self.ready.remove(&turn).expect("only ready records are taken");
        if job.turn.is_some() {
            self.turns.remove(&token);
        }
        self.startable.remove(&job);
        self.ready_retries -= usize::from(job.is_retry());
        if let Some(key_queue) = job.key_slot.map(|slot| &mut self.key_queues[slot]) {
            key_queue.head_is_ready = false;
            self.startable.records -= key_queue.behind.len();
            self.startable.bytes -= key_queue.bytes_behind;
        }
        job
    }

    /// Takes the record next behind one that was just taken, if `wanted` agrees.
    pub fn take_behind(&mut self, taken: &Job, wanted: impl FnOnce(&Job) -> bool) -> Option<Job> {
        let key_queue = &mut self.key_queues[taken.key_slot?];
        let job = key_queue.behind.front().is_some_and(wanted).then(|| key_queue.pop())??;
        key_queue.out += 1;
        self.len -= 1;
        Some(job)
    }

    /// Takes the oldest records that may start, in order, up to the limits. The first is taken whatever its size.
    /// `set_aside` is called after each, to move out of the way the records that may not join.
    pub fn take_batch(&mut self, limit: RecordLoad, mut set_aside: impl FnMut(&mut Self)) -> PerRecord<Job> {
        let bisect_size = self.ready().next().and_then(Job::size_limit);
        let most = bisect_size.unwrap_or(limit.records).min(limit.records);
        let fits = |load: RecordLoad, job: &Job| {
            load.records == 0
                || (load.records < most
                    && load.bytes + job.size <= limit.bytes
                    && job.size_limit() == bisect_size
                    && job.redelivery.suspicion == Suspicion::None)
        };
        let mut batch = PerRecord::with_capacity(most.min(self.startable.records));
        let mut load = RecordLoad::default();
        // For each key in the batch, the record next in line, and the place of the one ahead of it.
        let mut followers = BinaryHeap::new();
        loop {
            let head = self.ready().next().filter(|job| fits(load, job)).map(|job| job.token);
            let job = match (head, followers.peek()) {
                (_, Some(&Reverse((next, ahead)))) if head.is_none_or(|head| next < head) => {
                    followers.pop();
                    let Some(job) = self.take_behind(&batch[ahead], |job| fits(load, job)) else { continue };
                    job
                }
                (Some(head), _) => self.take(head),
                (None, _) => return batch,
            };
            load.add(&job);
            let slot = job.key_slot.filter(|_| load.records < most && !job.is_blamed);
            if let Some(next) = slot.and_then(|slot| self.key_queues[slot].behind.front()) {
                followers.push(Reverse((next.token, batch.len())));
            }
            batch.push(job);
            set_aside(self);
        }
    }

    /// Returns a taken record to the front of its key. Of several, put the last back first.
    pub fn put_back(&mut self, job: Job) {
        self.len += 1;
        let Some(slot) = job.key_slot else { return self.admit(job) };
        let key_queue = &mut self.key_queues[slot];
        key_queue.bytes_behind += job.size;
        key_queue.behind.push_front(job);
        self.finish(slot);
    }

    /// One taken record of this key is out of the way. After the last, the next in line comes up.
    pub fn finish(&mut self, slot: KeySlot) {
        let key_queue = &mut self.key_queues[slot];
        key_queue.out -= 1;
        if key_queue.out > 0 {
            return;
        }
        match key_queue.pop() {
            Some(next) => self.admit(next),
            None => self.key_queues.remove(slot),
        }
    }

    /// Removes these records wherever they wait, and returns the tokens of those that were found.
    pub fn remove(&mut self, tokens: &HashSet<Token>) -> Vec<Token> {
        let mut removed = Vec::new();
        for key_queue in self.key_queues.iter_mut() {
            for job in std::mem::take(&mut key_queue.behind) {
                if !tokens.contains(&job.token) {
                    key_queue.behind.push_back(job);
                    continue;
                }
                if key_queue.head_is_ready {
                    self.startable.remove(&job);
                }
                key_queue.bytes_behind -= job.size;
                self.len -= 1;
                removed.push(job.token);
            }
        }
        for job in self.take_heads(tokens) {
            if let Some(slot) = job.key_slot {
                self.finish(slot);
            }
            removed.push(job.token);
        }
        removed.sort_unstable();
        removed
    }

    /// Takes those of these records that are [`heads`](Self::heads), whatever they wait for.
    pub fn take_heads(&mut self, tokens: &HashSet<Token>) -> Vec<Job> {
        self.wake_where(|job| tokens.contains(&job.token));
        self.let_out_where(|job| tokens.contains(&job.token));
        let suspects: Vec<Token> =
            self.suspects.keys().copied().filter(|token| tokens.contains(token)).collect();
        suspects.into_iter().for_each(|token| self.clear_suspect(token));
        let heads: Vec<Token> =
            self.ready().map(|job| job.token).filter(|token| tokens.contains(token)).collect();
        heads.into_iter().map(|token| self.take(token)).collect()
    }

    fn admit(&mut self, job: Job) {
        match job.not_before {
            _ if job.redelivery.suspicion != Suspicion::None => drop(self.suspects.insert(job.token, job)),
            Some(until) => {
                drop(self.backing_off.entry(job.route).or_default().insert((until, job.token), job))
            }
            None => self.make_ready(job),
        }
    }

    fn make_ready(&mut self, job: Job) {
        self.startable.add(&job);
        self.ready_retries += usize::from(job.is_retry());
        if let Some(key_queue) = job.key_slot.map(|slot| &mut self.key_queues[slot]) {
            key_queue.head_is_ready = true;
            self.startable.records += key_queue.behind.len();
            self.startable.bytes += key_queue.bytes_behind;
        }
        if let Some(turn) = job.turn {
            self.turns.insert(job.token, turn);
        }
        self.ready.insert(job.turn.unwrap_or((job.token, 0)), job);
    }
}

#[cfg(test)]
mod tests;
