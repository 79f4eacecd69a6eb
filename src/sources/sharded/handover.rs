//! Decides when a shard that is due to move may stop.
//!
//! A shard changes hands only while none of its calls runs, or a key could run on two workers at once.
//! Stopping it under a long call would hold up all its other keys, so it keeps working until a moment
//! when its calls are young. It then starts no more, and goes back to work if they do not end soon.

use std::time::Duration;

const LEAST_PATIENCE: Duration = Duration::from_secs(2);
/// A shard that always has a long call must still move in the end. So it may stop for this part of the
/// time that the rebalance has been due.
const PATIENCE_DIVISOR: u32 = 10;
const SLOW_CALL: Duration = Duration::from_secs(1);

/// How long each of some calls has run, and how many could run at once.
#[derive(Debug, Clone, Copy)]
pub(super) struct CallLoad<'a> {
    pub ages: &'a [Duration],
    pub capacity: usize,
}

impl CallLoad<'_> {
    /// Slow calls are the rule here, and nothing more can start anyway. Stopping costs little.
    pub fn is_clogged(self) -> bool {
        let slow = self.ages.iter().filter(|&&age| age >= SLOW_CALL).count();
        self.ages.len() >= self.capacity && 2 * slow > self.ages.len()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum HandoverPlan {
    /// Stop, and hand the shard over when its calls have ended.
    Now,
    /// Start no calls, for at most this long.
    Try(Duration),
    Later,
}

pub(super) fn plan(shard: CallLoad<'_>, worker: CallLoad<'_>, due_for: Duration) -> HandoverPlan {
    let patience = LEAST_PATIENCE.max(due_for / PATIENCE_DIVISOR);
    if shard.ages.is_empty() || shard.is_clogged() || worker.is_clogged() {
        HandoverPlan::Now
    } else if shard.ages.iter().all(|&age| age < patience) {
        HandoverPlan::Try(patience)
    } else {
        HandoverPlan::Later
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plan_for(ages: &[u64], capacity: usize, due_for: u64) -> HandoverPlan {
        let ages: Vec<_> = ages.iter().copied().map(Duration::from_secs).collect();
        let load = CallLoad { ages: &ages, capacity };
        plan(load, load, Duration::from_secs(due_for))
    }

    #[test]
    fn a_shard_with_a_long_call_moves_only_if_it_could_start_nothing_else() {
        assert_eq!(plan_for(&[], 10, 0), HandoverPlan::Now);
        assert_eq!(plan_for(&[0, 1], 10, 0), HandoverPlan::Try(LEAST_PATIENCE));
        assert_eq!(plan_for(&[0, 40], 2, 30), HandoverPlan::Later);
        assert_eq!(plan_for(&[0, 5, 40], 3, 0), HandoverPlan::Now);
    }

    #[test]
    fn a_shard_that_always_has_a_long_call_moves_in_the_end() {
        assert_eq!(plan_for(&[0, 40], 10, 500), HandoverPlan::Try(Duration::from_secs(50)));
    }
}
