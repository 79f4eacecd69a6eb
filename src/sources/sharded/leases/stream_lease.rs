//! The lease of a whole stream, for windows that span it.
//!
//! Shards' checkpoints are written one by one. This one row says at once, for all of them, which window has
//! closed. Their own leases only follow it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use aws_sdk_dynamodb::types::AttributeValue::{self, N, S};
use serde::{Deserialize, Serialize};

use super::rows::{Lease, Row, RowAttributes, number, text};
use crate::config::Checked;
use crate::config::check::refuse;
use crate::sources::sharded::checkpoint::{ShardPosition, time_of};
use crate::sources::sharded::stream::ShardListing;

/// A row may have 400 KB, and this one has up to two positions for each shard.
const MOST_OPEN_SHARDS: usize = 2_000;

pub(crate) type ShardPositions = BTreeMap<String, ShardPosition>;

/// A window, and its last record in each shard that gave it any.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct WindowCut {
    pub start_ms: u64,
    pub end_ms: u64,
    pub through: ShardPositions,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct WindowLog {
    /// The end of the last window that has closed.
    closed_until_ms: u64,
    /// Each shard's last record in a closed window.
    pub closed: ShardPositions,
    /// The window that may be closing. It must have the same records if it closes again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub closing: Option<WindowCut>,
}

impl WindowLog {
    pub fn closed_until(&self) -> SystemTime {
        time_of(self.closed_until_ms).unwrap_or(UNIX_EPOCH)
    }

    /// The result of the closing window has been stored.
    pub fn close(&mut self) {
        if let Some(cut) = self.closing.take() {
            self.closed_until_ms = cut.end_ms;
            self.closed.extend(cut.through);
        }
    }

    /// Moves a checkpoint past the closed windows, in case its own write never landed. True if it has moved.
    pub fn apply_to(&self, lease: &mut Lease) -> bool {
        let last = self.closed.get(&*lease.shard);
        last.is_some_and(|last| lease.checkpoint.advance_to(last, self.closed_until()))
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct StreamLease {
    pub owner: Option<Arc<str>>,
    /// Rises with every write, so that a late one cannot undo a later one.
    pub revision: u64,
    pub windows: WindowLog,
}

impl StreamLease {
    /// Refuses a stream whose windows could not be stored.
    pub fn check_room(listing: &ShardListing) -> Checked {
        let closed: BTreeSet<&Arc<str>> = listing.values().flatten().collect();
        let open = listing.keys().filter(|shard| !closed.contains(shard)).count();
        if open <= MOST_OPEN_SHARDS {
            return Ok(());
        }
        let message = format!(
            "a window can span {MOST_OPEN_SHARDS} shards, and this stream has {open} that are open; \
             use a window for each shard"
        );
        refuse("tumbling_window", message)
    }
}

impl Row for StreamLease {
    const PREFIX: &str = "windows";

    fn id(&self) -> &str {
        ""
    }

    fn fields(&self) -> Vec<(&'static str, AttributeValue)> {
        let windows = serde_json::to_string(&self.windows).expect("windows serialise");
        let always = [("revision", N(self.revision.to_string())), ("windows", S(windows))];
        let owner = self.owner.as_ref().map(|owner| ("owner", S(owner.to_string())));
        always.into_iter().chain(owner).collect()
    }

    fn from_fields(_: &str, item: &RowAttributes) -> Option<Self> {
        Some(Self {
            owner: text(item, "owner").map(Arc::from),
            revision: number(item, "revision")?,
            windows: serde_json::from_str(text(item, "windows")?).ok()?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_widest_stream_that_is_allowed_fits_in_the_row_and_closed_shards_do_not_count() {
        let shard = |number: usize| format!("shardId-{number:012}");
        let mut listing: ShardListing =
            (0..MOST_OPEN_SHARDS).map(|it| (shard(it).into(), Vec::new())).collect();
        let position = ShardPosition::whole(&"9".repeat(56).into());
        let closed: ShardPositions = listing.keys().map(|id| (id.to_string(), position.clone())).collect();
        let closing = Some(WindowCut { start_ms: 0, end_ms: 0, through: closed.clone() });
        let log = WindowLog { closed_until_ms: 0, closed, closing };
        assert!(serde_json::to_string(&log).unwrap().len() < 350_000);

        for (child, fits) in [(5000, true), (5001, false)] {
            listing.insert(shard(child).into(), vec![shard(0).into()]);
            assert_eq!(StreamLease::check_room(&listing).is_ok(), fits);
        }
    }

    #[test]
    fn the_windows_are_read_and_written_as_documented() {
        let json = r#"{"closed_until_ms":1769860800000,"closed":{"shardId-000000000003":"4977"},"closing":{"start_ms":1769860800000,"end_ms":1769860860000,"through":{"shardId-000000000004":"5310"}}}"#;
        assert!(include_str!("../../../../docs/formats.md").contains(json));
        let mut log: WindowLog = serde_json::from_str(json).unwrap();
        assert_eq!(serde_json::to_string(&log).unwrap(), json);
        log.close();
        assert_eq!((log.closed_until_ms, log.closed.len(), log.closing), (1_769_860_860_000, 2, None));
    }
}
