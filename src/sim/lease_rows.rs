//! What the lease table says of one consumer of one stream, for the test kits.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::dynamodb::TableItem;
use super::{DRAIN_LIMIT, Sim};

/// By shard id.
pub(super) struct LeaseRows(pub BTreeMap<String, TableItem>);

impl LeaseRows {
    pub fn read(sim: &Sim, consumer: &str, stream_arn: &str) -> Self {
        let world = sim.world.lock();
        let is_in_scope = |scope: &str| scope.split(' ').take(2).eq([consumer, stream_arn]);
        let rows =
            world.tables.values().flat_map(|table| &table.items).filter(|(key, _)| is_in_scope(&key[0]));
        Self(
            rows.filter_map(|(key, item)| {
                Some((key.get(1)?.strip_prefix("lease#")?.to_owned(), item.clone()))
            })
            .collect(),
        )
    }

    /// How many shards each worker has, fewest first.
    pub fn shares(&self) -> Vec<usize> {
        let mut counts = BTreeMap::<String, usize>::new();
        for owner in self.0.values().filter_map(|lease| lease.get("owner")) {
            *counts.entry(owner.to_string()).or_default() += 1;
        }
        let mut shares: Vec<usize> = counts.into_values().collect();
        shares.sort_unstable();
        shares
    }

    /// Whether a shard's checkpoint is at this record, with no key behind.
    pub fn has_passed(&self, shard: &str, sequence_number: &str) -> bool {
        let checkpoint = self.0.get(shard).and_then(|lease| lease.get("checkpoint")?["S"].as_str());
        let checkpoint: Value =
            checkpoint.and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default();
        checkpoint["through"] == sequence_number && checkpoint["behind"] == json!({})
    }
}

/// Panics after an hour on tokio's clock.
pub(super) async fn until_drained(consumer: &str, source: &str, is_drained: impl Fn() -> bool) {
    let give_up_at = Instant::now() + DRAIN_LIMIT / 24;
    while !is_drained() {
        assert!(Instant::now() < give_up_at, "{consumer} has not drained {source} after an hour");
        sleep(Duration::from_millis(100)).await;
    }
}
