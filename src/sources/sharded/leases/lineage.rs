//! Decides which shards may be read: a child waits for every parent, whichever worker has it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::SystemTime;

use super::fleet::Fleet;
use super::rows::Lease;
use crate::sources::sharded::checkpoint::time_of;
use crate::sources::sharded::stream::ShardListing;

pub(super) type ExpiryRule = dyn Fn(&ShardListing, &str) -> bool + Send + Sync;

pub(super) struct Lineage<'a> {
    pub listing: &'a ShardListing,
    pub leases: &'a BTreeMap<Arc<str>, Lease>,
    pub fleet: &'a Fleet,
    /// The service's way to tell an expired shard from one that is newer than the listing.
    pub expiry_rule: &'a ExpiryRule,
}

impl<'a> Lineage<'a> {
    pub fn live_owner(&self, shard: &str) -> Option<&'a str> {
        self.leases.get(shard)?.owner.as_deref().filter(|owner| !self.fleet.is_expired(owner))
    }

    fn is_finished(&self, shard: &str) -> bool {
        self.leases.get(shard).is_some_and(|lease| lease.finished)
    }

    pub fn has_expired(&self, shard: &str) -> bool {
        (self.expiry_rule)(self.listing, shard)
    }

    /// Whether no worker will handle another record of this shard.
    pub fn is_over(&self, shard: &str) -> bool {
        self.is_finished(shard) || (self.has_expired(shard) && self.live_owner(shard).is_none())
    }

    /// The shards that should be being read, each with its live owner.
    pub fn readable(&self) -> Vec<(&'a str, Option<&'a str>)> {
        let expired_but_held: Vec<_> =
            self.leases.keys().filter(|shard| self.has_expired(shard) && !self.is_over(shard)).collect();
        // Past a parent that expired unread, only a held shard's own lease says whether it is an ancestor.
        let may_be_below_held = |parent: &str| {
            let mut lines = expired_but_held.iter().map(|&held| &self.leases[held].descendants);
            lines.any(|line| line.as_ref().is_none_or(|line| line.contains(parent)))
        };
        let may_descend_from_held = |shard: &str| {
            self.is_unread_with_parent(shard, |parent| {
                may_be_below_held(parent) && self.expired_unread(parent)
            })
        };
        let is_due = |shard, parents: &[Arc<str>]| {
            !self.is_finished(shard)
                && parents.iter().all(|parent| self.is_over(parent))
                && !may_descend_from_held(shard)
        };
        let due = self.listing.iter().filter(|(shard, parents)| is_due(shard, parents));
        due.map(|(shard, _)| shard)
            .chain(expired_but_held.iter().copied())
            .map(|shard| (&**shard, self.live_owner(shard)))
            .collect()
    }

    /// How far back the checkpoints of the unfinished shards that no live worker holds go.
    pub fn unread_since(&self) -> Option<SystemTime> {
        let is_unread = |shard: &str| !self.is_over(shard) && self.live_owner(shard).is_none();
        let unread = self.leases.values().filter(|lease| is_unread(&lease.shard));
        unread.filter_map(|lease| lease.checkpoint.as_of_ms).min().and_then(time_of)
    }

    fn expired_unread(&self, shard: &str) -> bool {
        !self.leases.contains_key(shard) && self.has_expired(shard)
    }

    /// Whether records expired before a shard was first read: its own, or those of a parent that nobody read.
    pub fn was_left_too_long(&self, shard: &str) -> bool {
        let has_read_older_shards = || self.leases.keys().any(|leased| self.has_expired(leased));
        self.is_unread_with_parent(shard, |parent| {
            (self.is_finished(parent) && self.has_expired(parent))
                || (self.expired_unread(parent) && has_read_older_shards())
        })
    }

    fn is_unread_with_parent(&self, shard: &str, condition: impl Fn(&str) -> bool) -> bool {
        let mut parents = self.listing.get(shard).into_iter().flatten();
        !self.leases.contains_key(shard) && parents.any(|parent| condition(parent))
    }

    pub fn is_all_finished(&self) -> bool {
        self.listing.keys().all(|shard| self.is_finished(shard))
    }

    /// Whether the leases tell of shards that the listing lacks.
    pub fn listing_is_stale(&self) -> bool {
        let parents: BTreeSet<&Arc<str>> = self.listing.values().flatten().collect();
        self.leases.values().any(|lease| match self.listing.contains_key(&lease.shard) {
            true => lease.finished && !parents.contains(&lease.shard),
            false => !self.has_expired(&lease.shard),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Shards with their parents, and leases with whether they are finished. The others have an owner.
    fn with<T>(shards: &[(&str, &[&str])], leases: &[(&str, bool)], ask: impl Fn(Lineage<'_>) -> T) -> T {
        let listed = |&(shard, parents): &(&str, &[&str])| {
            (shard.into(), parents.iter().map(|&it| it.into()).collect())
        };
        let lease = |&(shard, finished): &(&str, bool)| {
            let owner = (!finished).then(|| "live".into());
            (shard.into(), Lease { shard: shard.into(), owner, finished, ..Lease::default() })
        };
        let listing = shards.iter().map(listed).collect();
        let leases = leases.iter().map(lease).collect();
        let expiry_rule =
            |listing: &ShardListing, shard: &str| listing.keys().all(|listed| **listed > *shard);
        ask(Lineage {
            listing: &listing,
            leases: &leases,
            fleet: &Fleet::default(),
            expiry_rule: &expiry_rule,
        })
    }

    #[test]
    fn a_listing_is_stale_if_it_lacks_a_finished_shards_children_or_a_newer_shard() {
        let is_stale = |shards, leases| with(shards, leases, |lineage| lineage.listing_is_stale());
        assert!(is_stale(&[("1", &[])], &[("1", true)]));
        assert!(is_stale(&[("1", &[])], &[("2", false)]));
        assert!(!is_stale(&[("1", &[])], &[("1", false)]));
        assert!(!is_stale(&[("1", &[]), ("2", &["1"])], &[("0", true), ("1", true)]));
    }

    #[test]
    fn a_grandchild_waits_for_a_stuck_shard_past_a_parent_that_expired_unread_and_reports_the_loss() {
        let ask = |leases| {
            with(&[("3", &["2"])], leases, |lineage| {
                (lineage.readable()[0].0.to_owned(), lineage.was_left_too_long("3"))
            })
        };
        assert_eq!(ask(&[("1", false)]).0, "1");
        assert_eq!(ask(&[("1", true)]), ("3".into(), true));
        assert_eq!(ask(&[]), ("3".into(), false));
    }

    #[test]
    fn a_child_waits_for_an_expired_parent_that_a_worker_still_has() {
        let readable = |is_finished| {
            with(&[("2", &["1"])], &[("1", is_finished)], |lineage| format!("{:?}", lineage.readable()))
        };
        assert_eq!([readable(false), readable(true)], [r#"[("1", Some("live"))]"#, r#"[("2", None)]"#]);
    }
}
