//! Puts a listing together from `DescribeStream`'s pages, and reads what a shard's id tells.

use std::time::SystemTime;

use crate::sources::sharded::checkpoint::time_of;
use crate::sources::sharded::stream::ShardListing;

/// When the shard was opened, if its id is like AWS's `shardId-00000001769860800000-2bac9cd2`.
pub(super) fn opened_at(shard: &str) -> Option<SystemTime> {
    let (ms, suffix) = shard.strip_prefix("shardId-")?.split_once('-')?;
    time_of(ms.parse::<i64>().ok().filter(|_| ms.len() == 20 && suffix.len() == 8)?.unsigned_abs())
}

/// A busy table has thousands of shards, at a hundred a page and ten pages a second for all its readers.
/// So a pass over them outlasts a throttled call, and may take several listings.
#[derive(Default)]
pub(super) struct ListingPasses {
    last_whole: Option<ShardListing>,
    current: ShardListing,
    /// Where the pass goes on. `None` before its first page.
    pub after: Option<String>,
    began_disabled: bool,
    /// The last whole pass began after the stream was disabled, so no shard will follow.
    pub is_final: bool,
}

impl ListingPasses {
    pub fn add_page(&mut self, shards: ShardListing, next: Option<String>, is_disabled: bool) {
        if self.after.is_none() {
            self.began_disabled = is_disabled;
        }
        self.current.extend(shards);
        self.after = next;
        if self.after.is_none() {
            self.last_whole = Some(std::mem::take(&mut self.current));
            self.is_final = self.began_disabled;
        }
    }

    /// What this pass has found, and the rest from the last. `None` until one pass is whole.
    pub fn listing(&self) -> Option<ShardListing> {
        let mut listing = self.last_whole.clone()?;
        if let Some(after) = &self.after {
            listing.retain(|shard, _| **shard > **after);
            listing.extend(self.current.clone());
        }
        Some(listing)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pass_under_way_replaces_only_the_part_of_the_listing_that_it_has_been_through() {
        let mut passes = ListingPasses::default();
        let mut add = |shards: &str, next: Option<&str>, is_disabled| {
            let shards = shards.chars().map(|id| (id.to_string().into(), Vec::new())).collect();
            passes.add_page(shards, next.map(str::to_owned), is_disabled);
            (
                passes.listing().map(|listing| listing.keys().map(|id| &**id).collect::<String>()),
                passes.is_final,
            )
        };
        assert_eq!(add("12", Some("2"), false), (None, false));
        assert_eq!(add("34", None, true), (Some("1234".into()), false));
        assert_eq!(add("23", Some("3"), true), (Some("234".into()), false));
        assert_eq!(add("45", None, true), (Some("2345".into()), true));
    }
}
