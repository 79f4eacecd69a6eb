//! Decides which worker should have which shard. All workers with the same rows get the same answer.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Assignment<'a> {
    /// The free shards to take.
    pub take: Vec<&'a str>,
    /// The most shards to keep.
    pub quota: usize,
}

/// Divides `shards`, each with its live owner, between `workers`, and returns the assignment of `me`.
///
/// Counts end up within one of each other. The larger quotas go to those that have most already, so
/// that as few shards as possible move.
pub(super) fn assign<'a>(
    me: &str,
    workers: &BTreeSet<&str>,
    shards: &[(&'a str, Option<&str>)],
) -> Assignment<'a> {
    let mut counts: BTreeMap<&str, usize> = workers.iter().map(|&worker| (worker, 0)).collect();
    for owner in shards.iter().filter_map(|(_, owner)| *owner) {
        counts.entry(owner).and_modify(|count| *count += 1);
    }
    let free: Vec<&str> =
        shards.iter().filter(|(_, owner)| owner.is_none()).map(|&(shard, _)| shard).collect();
    let total = free.len() + counts.values().sum::<usize>();

    let mut ranking: Vec<_> = counts.into_iter().collect();
    ranking.sort_by_key(|&(_, count)| Reverse(count));
    let mut free = free.into_iter();
    for (rank, (worker, count)) in ranking.into_iter().enumerate() {
        let quota = total / workers.len() + usize::from(rank < total % workers.len());
        let take = free.by_ref().take(quota.saturating_sub(count)).collect();
        if worker == me {
            return Assignment { take, quota };
        }
    }
    Assignment { take: Vec::new(), quota: 0 }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_free_shard_goes_to_one_worker_and_quotas_are_even() {
        let names = ["a", "b", "c", "d", "e"];
        let ids = (0..40).map(|id| id.to_string()).collect::<Vec<_>>();
        for seed in 0..300 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let workers: BTreeSet<&str> = names[..rng.usize(1..=5)].iter().copied().collect();
            let shards: Vec<_> = ids[..rng.usize(..40)]
                .iter()
                .map(|id| (&**id, rng.choice(&workers).copied().filter(|_| rng.bool())))
                .collect();
            let assignments: Vec<Assignment<'_>> =
                workers.iter().map(|me| assign(me, &workers, &shards)).collect();

            let mut taken: Vec<&str> =
                assignments.iter().flat_map(|assignment| assignment.take.clone()).collect();
            taken.sort_by_key(|id| id.parse::<u8>().unwrap());
            assert_eq!(
                taken,
                shards.iter().filter(|(_, owner)| owner.is_none()).map(|(id, _)| *id).collect::<Vec<_>>()
            );
            assert_eq!(assignments.iter().map(|assignment| assignment.quota).sum::<usize>(), shards.len());
            assert!(
                assignments.iter().all(|assignment| assignment.quota.abs_diff(assignments[0].quota) <= 1)
            );
        }
    }
}
