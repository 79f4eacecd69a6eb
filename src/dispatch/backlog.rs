//! The records of one partition that wait for a call, and the rule that a key has one call at a time.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, HashMap, HashSet, VecDeque};
use std::sync::Arc;

use tokio::time::Instant;

use super::PerRecord;
use super::job::Job;
use crate::source::{Partition, Suspicion, Token};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Load {
    pub records: usize,
    pub bytes: usize,
}

impl Load {
    fn add(&mut self, job: &Job) {
        self.records += 1;
        self.bytes += job.size;
    }

    fn remove(&mut self, job: &Job) {
        self.records -= 1;
        self.bytes -= job.size;
    }
}

/// A key in use: its first record is ready, resting, a suspect or out, and the others wait here.
#[derive(Default)]
struct Lane {
    behind: VecDeque<Job>,
    bytes_behind: usize,
    /// Records that were taken, and are neither finished nor put back.
    out: usize,
    head_is_ready: bool,
}

impl Lane {
    fn pop(&mut self) -> Option<Job> {
        self.behind.pop_front().inspect(|job| self.bytes_behind -= job.size)
    }
}

#[derive(Default)]
pub(super) struct Backlog {
    /// Calls under way with records from here.
    pub calls: usize,
    /// The source wants no further call from here for now.
    pub is_suspended: bool,
    /// Records that may start, oldest first.
    ready: BTreeMap<Token, Job>,
    /// Records that wait out a backoff.
    resting: BTreeMap<(Instant, Token), Job>,
    /// Records that may have killed a worker, and wait to run apart from each other.
    suspects: BTreeMap<Token, Job>,
    /// Senders choose these keys, so the hasher has a random seed.
    lanes: HashMap<Arc<str>, Lane, foldhash::fast::RandomState>,
    /// Ready records, and those behind them.
    startable: Load,
    ready_retries: usize,
    len: usize,
}

impl Backlog {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_unused(&self) -> bool {
        self.len == 0 && self.calls == 0 && self.lanes.is_empty()
    }

    pub fn startable(&self) -> Load {
        self.startable
    }

    pub fn ready(&self) -> impl Iterator<Item = &Job> {
        self.ready.values()
    }

    pub fn ready_retries(&self) -> usize {
        self.ready_retries
    }

    /// The bytes of the resting records, and of those behind them.
    pub fn resting_bytes(&self) -> usize {
        let behind =
            |job: &Job| job.key().and_then(|key| self.lanes.get(key)).map_or(0, |lane| lane.bytes_behind);
        self.resting.values().map(|job| job.size + behind(job)).sum()
    }

    pub fn suspects(&self) -> impl ExactSizeIterator<Item = &Job> {
        self.suspects.values()
    }

    /// When the first backoff ends.
    pub fn next_to_wake(&self) -> Option<(Instant, Partition)> {
        self.resting.first_key_value().map(|(&(until, _), job)| (until, job.partition))
    }

    pub fn push(&mut self, job: Job) {
        self.len += 1;
        let Some(key) = job.key() else { return self.admit(job) };
        let Some(lane) = self.lanes.get_mut(key) else {
            self.lanes.insert(Arc::clone(key), Lane::default());
            return self.admit(job);
        };
        if lane.head_is_ready {
            self.startable.add(&job);
        }
        lane.bytes_behind += job.size;
        lane.behind.push_back(job);
    }

    /// Makes ready the record whose backoff ends first.
    pub fn wake_next(&mut self) {
        if let Some((_, job)) = self.resting.pop_first() {
            self.make_ready(job);
        }
    }

    /// Makes ready the resting records that are `wanted`, and returns them.
    pub fn wake_where(&mut self, mut wanted: impl FnMut(&Job) -> bool) -> Vec<(Partition, Token)> {
        let jobs: Vec<Job> = self.resting.extract_if(.., |_, job| wanted(job)).map(|(_, job)| job).collect();
        let woken = jobs.iter().map(|job| (job.partition, job.token)).collect();
        jobs.into_iter().for_each(|job| self.make_ready(job));
        woken
    }

    /// Makes ready every record that is first in its key.
    pub fn wake_all(&mut self) {
        self.wake_where(|_| true);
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

    /// Takes a ready record. Its key stays in use until it is finished or put back.
    pub fn take(&mut self, token: Token) -> Job {
        let job = self.ready.remove(&token).expect("only ready records are taken");
        self.len -= 1;
        self.startable.remove(&job);
        self.ready_retries -= usize::from(job.is_retry());
        if let Some(lane) = job.key().and_then(|key| self.lanes.get_mut(key)) {
            lane.head_is_ready = false;
            lane.out += 1;
            self.startable.records -= lane.behind.len();
            self.startable.bytes -= lane.bytes_behind;
        }
        job
    }

    /// Takes the record next behind one that was just taken, if `wanted` agrees.
    pub fn take_behind(&mut self, taken: &Job, wanted: impl FnOnce(&Job) -> bool) -> Option<Job> {
        let lane = self.lanes.get_mut(taken.key()?)?;
        let job = lane.behind.front().is_some_and(wanted).then(|| lane.pop())??;
        lane.out += 1;
        self.len -= 1;
        Some(job)
    }

    /// Takes the oldest records that may start, in order, up to the limits. The first is taken whatever its size.
    pub fn take_batch(&mut self, limit: Load) -> PerRecord<Job> {
        let split_size = self.ready().next().and_then(Job::size_limit);
        let most = split_size.unwrap_or(limit.records).min(limit.records);
        let fits = |load: Load, job: &Job| {
            load.records == 0
                || (load.records < most
                    && load.bytes + job.size <= limit.bytes
                    && job.size_limit() == split_size
                    && job.redelivery.suspicion == Suspicion::None)
        };
        let (mut batch, mut load) =
            (PerRecord::with_capacity(most.min(self.startable.records)), Load::default());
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
            let lane = job
                .key()
                .filter(|_| load.records < most && !job.is_blamed)
                .and_then(|key| self.lanes.get(key));
            followers.extend(
                lane.and_then(|lane| lane.behind.front()).map(|next| Reverse((next.token, batch.len()))),
            );
            batch.push(job);
        }
    }

    /// Returns a taken record to the front of its key. Of several, put the last back first.
    pub fn put_back(&mut self, job: Job) {
        self.len += 1;
        let Some(key) = job.key().cloned() else { return self.admit(job) };
        let lane = self.lanes.get_mut(&key).expect("a taken record keeps its lane");
        lane.bytes_behind += job.size;
        lane.behind.push_front(job);
        self.finish(&key);
    }

    /// One taken record of this key is out of the way. After the last, the next in line comes up.
    pub fn finish(&mut self, key: &str) {
        let lane = self.lanes.get_mut(key).expect("a taken record keeps its lane");
        lane.out -= 1;
        if lane.out > 0 {
            return;
        }
        match lane.pop() {
            Some(next) => self.admit(next),
            None => drop(self.lanes.remove(key)),
        }
    }

    /// Removes these records wherever they wait, and returns the tokens of those that were found.
    pub fn remove(&mut self, tokens: &HashSet<Token>) -> Vec<Token> {
        let mut removed = Vec::new();
        for lane in self.lanes.values_mut() {
            for job in std::mem::take(&mut lane.behind) {
                if !tokens.contains(&job.token) {
                    lane.behind.push_back(job);
                    continue;
                }
                if lane.head_is_ready {
                    self.startable.remove(&job);
                }
                lane.bytes_behind -= job.size;
                self.len -= 1;
                removed.push(job.token);
            }
        }
        self.wake_where(|job| tokens.contains(&job.token));
        let suspects: Vec<Token> =
            self.suspects.keys().copied().filter(|token| tokens.contains(token)).collect();
        suspects.into_iter().for_each(|token| self.clear_suspect(token));
        let heads: Vec<Token> = self.ready.keys().copied().filter(|token| tokens.contains(token)).collect();
        for token in heads {
            if let Some(key) = self.take(token).key() {
                self.finish(key);
            }
            removed.push(token);
        }
        removed.sort_unstable();
        removed
    }

    fn admit(&mut self, job: Job) {
        match job.not_before {
            _ if job.redelivery.suspicion != Suspicion::None => drop(self.suspects.insert(job.token, job)),
            Some(until) => drop(self.resting.insert((until, job.token), job)),
            None => self.make_ready(job),
        }
    }

    fn make_ready(&mut self, job: Job) {
        self.startable.add(&job);
        self.ready_retries += usize::from(job.is_retry());
        if let Some(lane) = job.key().and_then(|key| self.lanes.get_mut(key)) {
            lane.head_is_ready = true;
            self.startable.records += lane.behind.len();
            self.startable.bytes += lane.bytes_behind;
        }
        self.ready.insert(job.token, job);
    }
}

#[cfg(test)]
mod tests;
