//! How many processes fit in the worker's limit of open files.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Its port, connections, guard and handles, and its part of the engine's connections to AWS.
const PER_PROCESS: u64 = 8;
/// What the engine needs however few calls run.
const RESERVED: u64 = 128;
/// macOS reports no hard limit, and yet refuses more than this.
const MACOS_MOST: u64 = 10_240;

/// Raises the limit as far as it goes. Returns the old one, and the processes that now fit.
pub(super) fn raise_limit() -> (Option<u64>, usize) {
    let old = getrlimit(Resource::Nofile);
    let _ = setrlimit(
        Resource::Nofile,
        Rlimit { current: old.maximum.or(old.current.max(Some(MACOS_MOST))), ..old },
    );
    let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    (old.current, (limit.saturating_sub(RESERVED) / PER_PROCESS).try_into().unwrap_or(usize::MAX))
}

/// The most processes that any one mapping may have, so that the greedy leave room for the others.
pub(super) fn fair_share(mut wanted: Vec<usize>, mut room: usize) -> usize {
    wanted.sort_unstable();
    for (place, &count) in wanted.iter().enumerate() {
        let share = room / (wanted.len() - place);
        if count > share {
            return share.max(1);
        }
        room -= count;
    }
    usize::MAX
}

#[cfg(test)]
mod tests {
    use super::fair_share;

    #[test]
    fn only_the_mappings_that_want_most_are_cut() {
        assert_eq!(fair_share(vec![10, 90], 100), usize::MAX);
        assert_eq!(fair_share(vec![500, 10, 300], 100), 45);
        assert_eq!(fair_share(vec![5, 5], 0), 1);
    }
}
