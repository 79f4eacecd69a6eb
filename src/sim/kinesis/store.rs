//! One stream's shards and records, and the rules of resharding, retention and read limits.

use std::collections::{BTreeMap, VecDeque};
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use md5::{Digest, Md5};
use tokio::sync::Notify;
use tokio::time::Instant;

use super::quirks::Quirks;
use crate::sim::reply::Refusal;
use crate::sim::{ACCOUNT, REGION};

const MAX_PAGE_BYTES: usize = 10 << 20;
const SECOND: Duration = Duration::from_secs(1);

pub(in crate::sim) fn arn(name: &str) -> String {
    format!("arn:aws:kinesis:{REGION}:{ACCOUNT}:stream/{name}")
}

pub(in crate::sim) fn shard_id(index: usize) -> String {
    format!("shardId-{index:012}")
}

/// As long as a real one.
pub(in crate::sim) fn sequence_number(number: u64) -> String {
    format!("49{number:054}")
}

pub(in crate::sim) struct Stored {
    pub number: u64,
    pub key: Option<String>,
    pub data: Bytes,
    pub arrived_at: Instant,
}

pub(in crate::sim) struct ShardStore {
    pub parents: Vec<usize>,
    pub hashes: RangeInclusive<u128>,
    pub closed_at: Option<Instant>,
    pub records: VecDeque<Stored>,
    /// The number of the latest record that has expired.
    pub expired_through: Option<u64>,
    recent_reads: VecDeque<Instant>,
    /// When the bytes read so far have been paid for, at 2 MiB a second.
    paid_at: Option<Instant>,
}

pub(in crate::sim) struct StreamStore {
    pub shards: Vec<ShardStore>,
    pub created_at: SystemTime,
    pub retention: Duration,
    pub throttled_reads: usize,
    pub quirks: Quirks,
    /// The fan-out consumers, and when each last subscribed to each shard.
    pub consumers: BTreeMap<String, BTreeMap<usize, Instant>>,
    pub changed: Arc<Notify>,
    pub next_number: u64,
}

pub(super) struct StoredPage<'a> {
    pub records: Vec<&'a Stored>,
    /// Where to read on from, unless the shard has ended.
    pub next: Option<u64>,
    pub behind: Duration,
}

impl ShardStore {
    fn new(parents: Vec<usize>, hashes: RangeInclusive<u128>) -> Self {
        Self {
            parents,
            hashes,
            closed_at: None,
            records: VecDeque::new(),
            expired_through: None,
            recent_reads: VecDeque::new(),
            paid_at: None,
        }
    }

    pub(super) fn first_from(&self, from: u64) -> Option<&Stored> {
        self.records.get(self.records.partition_point(|record| record.number < from))
    }

    /// Up to `limit` records, from the number `from` on.
    pub(super) fn page(&self, now: Instant, from: u64, limit: usize) -> StoredPage<'_> {
        let first = self.records.partition_point(|record| record.number < from);
        let mut bytes = 0;
        let fits = |record: &&Stored| {
            bytes += record.data.len();
            bytes <= MAX_PAGE_BYTES
        };
        let records: Vec<_> = self.records.range(first..).take(limit).take_while(fits).collect();
        let unread = self.records.get(first + records.len());
        let next = (unread.is_some() || self.closed_at.is_none())
            .then(|| records.last().map_or(from, |last| last.number + 1));
        StoredPage {
            records,
            next,
            behind: unread
                .map_or(Duration::ZERO, |record| (now - record.arrived_at).max(Duration::from_millis(1))),
        }
    }

    /// Counts a poll against five calls and 2 MiB a second. False if it is over either.
    pub(super) fn admit_read(&mut self, now: Instant) -> bool {
        self.recent_reads.retain(|&time| now - time < SECOND);
        let is_allowed = self.recent_reads.len() < 5 && self.paid_at < Some(now + SECOND / 10);
        self.recent_reads.extend(is_allowed.then_some(now));
        is_allowed
    }

    pub(super) fn charge_read(&mut self, now: Instant, bytes: usize) {
        let owed_until = self.paid_at.map_or(now, |time| time.max(now));
        self.paid_at = Some(owed_until + SECOND.mul_f64(bytes as f64 / f64::from(2 << 20)));
    }
}

impl StreamStore {
    pub fn new(shards: usize, created_at: SystemTime) -> Self {
        let width = u128::MAX / shards as u128;
        let hashes = |index: usize| {
            index as u128 * width..=if index + 1 == shards {
                u128::MAX
            } else {
                (index as u128 + 1) * width - 1
            }
        };
        Self {
            shards: (0..shards).map(|index| ShardStore::new(Vec::new(), hashes(index))).collect(),
            created_at,
            retention: 24 * 60 * 60 * SECOND,
            throttled_reads: 0,
            quirks: Quirks::default(),
            consumers: BTreeMap::new(),
            changed: Arc::default(),
            next_number: 1,
        }
    }

    /// The shards that have not expired, by index.
    pub fn listed(&self, now: Instant) -> impl Iterator<Item = (usize, &ShardStore)> {
        self.shards
            .iter()
            .enumerate()
            .filter(move |(_, shard)| shard.closed_at.is_none_or(|time| now - time < self.retention))
    }

    /// A shard as it is at `now`, without its expired records.
    pub fn shard(&mut self, now: Instant, index: usize) -> Result<&mut ShardStore, Refusal> {
        let is_kept = |time: Instant| now - time < self.retention;
        let shard = self.shards.get_mut(index).filter(|shard| shard.closed_at.is_none_or(is_kept));
        let shard = shard.ok_or_else(|| Refusal::not_found("such shard"))?;
        while let Some(expired) = shard.records.pop_front_if(|record| !is_kept(record.arrived_at)) {
            shard.expired_through = Some(expired.number);
        }
        Ok(shard)
    }

    pub(super) fn children(&self, parent: usize) -> impl Iterator<Item = (usize, &ShardStore)> {
        self.shards.iter().enumerate().filter(move |(_, shard)| shard.parents.contains(&parent))
    }

    /// Returns the shard, and the record's number. One with no key may go to any shard.
    pub fn put(&mut self, now: Instant, key: Option<String>, data: Bytes) -> (usize, u64) {
        let number = self.next_number;
        let hash = u128::from_be_bytes(
            key.as_ref().map_or_else(|| Md5::digest(number.to_be_bytes()), Md5::digest).into(),
        );
        let index =
            self.shards.iter().position(|shard| shard.closed_at.is_none() && shard.hashes.contains(&hash));
        let index = index.expect("the open shards cover every hash");
        self.shards[index].records.push_back(Stored { number, key, data, arrived_at: now });
        self.next_number += 1;
        self.changed.notify_waiters();
        (index, number)
    }

    /// Splits at this hash, or else in the middle.
    pub fn split(&mut self, now: Instant, index: usize, at: Option<u128>) -> Result<(), Refusal> {
        let (start, end) = self.open_range(index)?;
        let at = Some(at.unwrap_or(start.midpoint(end) + 1))
            .filter(|at| (start + 1..=end).contains(at))
            .ok_or_else(cannot_reshard)?;
        self.replace(now, &[index], vec![start..=at - 1, at..=end]);
        Ok(())
    }

    pub fn merge(&mut self, now: Instant, first: usize, second: usize) -> Result<(), Refusal> {
        let a = self.open_range(first)?;
        let b = self.open_range(second)?;
        let (low, high) = (a.min(b), a.max(b));
        if low.1.checked_add(1) != Some(high.0) {
            return Err(cannot_reshard());
        }
        self.replace(now, &[first, second], vec![low.0..=high.1]);
        Ok(())
    }

    fn open_range(&self, index: usize) -> Result<(u128, u128), Refusal> {
        let shard =
            self.shards.get(index).filter(|shard| shard.closed_at.is_none()).ok_or_else(cannot_reshard)?;
        Ok(shard.hashes.clone().into_inner())
    }

    fn replace(&mut self, now: Instant, parents: &[usize], children: Vec<RangeInclusive<u128>>) {
        parents.iter().for_each(|&parent| self.shards[parent].closed_at = Some(now));
        self.shards.extend(children.into_iter().map(|hashes| ShardStore::new(parents.to_vec(), hashes)));
        self.changed.notify_waiters();
    }
}

fn cannot_reshard() -> Refusal {
    Refusal::new(
        400,
        "InvalidArgumentException",
        "Only an open shard splits, and only open neighbours merge.",
    )
}
