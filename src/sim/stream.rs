//! A test's view of one simulated stream.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::dynamodb::TableItem;
use super::kinesis::{StreamStore, arn, sequence_number, shard_id};
use super::{DRAIN_LIMIT, Sim};

/// A simulated stream, from [`Sim::stream`]. Its methods act at once, and count as no call.
///
/// Shards are numbered from 0, in the order that they were made. The methods panic if the stream has
/// been deleted, or if Kinesis would refuse what they ask.
#[derive(Debug, Clone)]
pub struct SimStream {
    pub(super) sim: Sim,
    pub(super) name: String,
}

impl SimStream {
    fn with<T>(&self, action: impl FnOnce(&mut StreamStore) -> T) -> T {
        action(
            self.sim
                .world
                .lock()
                .streams
                .get_mut(&self.name)
                .unwrap_or_else(|| panic!("{} was deleted", self.name)),
        )
    }

    /// The stream's ARN.
    pub fn arn(&self) -> String {
        arn(&self.name)
    }

    /// Puts a record, and returns its shard. It may have no partition key.
    pub fn put<'a>(&self, key: impl Into<Option<&'a str>>, data: impl Into<Bytes>) -> usize {
        self.with(|stream| stream.put(Instant::now(), key.into().map(str::to_owned), data.into()).0)
    }

    /// Puts a value as JSON, and returns its shard.
    pub fn put_json(&self, key: &str, body: &impl serde::Serialize) -> usize {
        self.put(key, serde_json::to_vec(body).expect("the body serialises as JSON"))
    }

    /// Closes a shard, and opens two in its place.
    pub fn split(&self, shard: usize) {
        self.with(|stream| stream.split(Instant::now(), shard, None))
            .unwrap_or_else(|refusal| panic!("{}", refusal.message));
    }

    /// Closes two neighbouring shards, and opens one in their place.
    pub fn merge(&self, first: usize, second: usize) {
        self.with(|stream| stream.merge(Instant::now(), first, second))
            .unwrap_or_else(|refusal| panic!("{}", refusal.message));
    }

    /// Deletes the stream.
    pub fn delete(&self) {
        self.sim.world.lock().streams.remove(&self.name);
    }

    /// Sets how long records are kept, in whole hours. It is a day at first.
    pub fn set_retention_hours(&self, hours: u32) {
        self.with(|stream| {
            // What has expired does not come back.
            (0..stream.shards.len()).for_each(|index| _ = stream.shard(Instant::now(), index));
            stream.retention = Duration::from_secs(60 * 60) * hours;
        });
    }

    /// From now on, each poll returns between one and `most` records, however many are there.
    pub fn shorten_replies(&self, most: usize) {
        self.with(|stream| stream.quirks.longest_reply = Some(most.max(1)));
    }

    /// From now on, a poll crosses at most this much of a time in which its shard took no record, and
    /// returns an empty page. Users of Kinesis report about 250 such pages in a row.
    pub fn set_silence_per_page(&self, silence: Duration) {
        self.with(|stream| stream.quirks.silence_per_page = Some(silence));
    }

    /// From now on, polling from the sequence number of an expired record gives no error, and nothing
    /// but empty pages that are a whole retention period behind.
    pub fn stall_at_expired_positions(&self) {
        self.with(|stream| stream.quirks.expired_positions_stall = true);
    }

    /// Answers the next `times` polls with HTTP 400 and an error code that no client knows.
    pub fn refuse_reads(&self, times: usize) {
        self.with(|stream| stream.quirks.reads_to_refuse = times);
    }

    /// How many polls came back empty for crossing a silence, or for starting at an expired record.
    pub fn empty_pages(&self) -> usize {
        self.with(|stream| stream.quirks.empty_pages)
    }

    /// How many polls were refused for passing a shard's limits.
    #[doc(hidden)]
    pub fn throttled_reads(&self) -> usize {
        self.with(|stream| stream.throttled_reads)
    }

    /// This consumer's lease rows, by shard id.
    fn leases(&self, consumer: &str) -> BTreeMap<String, TableItem> {
        let scope = format!("{consumer} {} ", self.arn());
        let world = self.sim.world.lock();
        let rows = world
            .tables
            .values()
            .flat_map(|table| &table.items)
            .filter(|(key, _)| key[0].starts_with(&scope));
        rows.filter_map(|(key, item)| Some((key.get(1)?.strip_prefix("lease#")?.to_owned(), item.clone())))
            .collect()
    }

    /// How many shards each of a consumer's workers has, fewest first.
    pub fn shares(&self, consumer: &str) -> Vec<usize> {
        let mut counts = BTreeMap::<String, usize>::new();
        self.leases(consumer)
            .values()
            .filter_map(|lease| lease.get("owner"))
            .for_each(|owner| *counts.entry(owner.to_string()).or_default() += 1);
        let mut shares: Vec<usize> = counts.into_values().collect();
        shares.sort_unstable();
        shares
    }

    /// Whether a consumer's checkpoints have passed the last record of every shard.
    pub fn is_drained(&self, consumer: &str) -> bool {
        let leases = self.leases(consumer);
        let has_passed = |index, last: u64| {
            let checkpoint =
                leases.get(&shard_id(index)).and_then(|lease| lease.get("checkpoint")?["S"].as_str());
            let checkpoint: Value =
                checkpoint.and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default();
            checkpoint["through"] == sequence_number(last) && checkpoint["behind"] == serde_json::json!({})
        };
        self.with(|stream| {
            stream
                .listed(Instant::now())
                .all(|(index, shard)| shard.records.back().is_none_or(|last| has_passed(index, last.number)))
        })
    }

    /// Waits until [`is_drained`](Self::is_drained). Panics after an hour on tokio's clock.
    pub async fn drained(&self, consumer: &str) {
        let give_up_at = Instant::now() + DRAIN_LIMIT / 24;
        while !self.is_drained(consumer) {
            assert!(Instant::now() < give_up_at, "{consumer} has not drained {} after an hour", self.name);
            sleep(Duration::from_millis(100)).await;
        }
    }
}
