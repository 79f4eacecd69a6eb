//! How long a call that succeeds may take, to judge by recent ones. It tells a slow call from one that hangs.

use std::time::Duration;

use tokio::time::Instant;

/// The longest success counts for half after this long.
const HALF_LIFE: Duration = Duration::from_secs(10 * 60);

/// The length of that call, and when it was set.
#[derive(Default)]
pub(super) struct LongestSuccess(Option<(Duration, Instant)>);

impl LongestSuccess {
    pub fn add(&mut self, now: Instant, took: Duration) {
        self.0 = Some(match self.0 {
            Some((longest, since)) if now - since >= HALF_LIFE => (took.max(longest / 2), now),
            Some((longest, since)) if longest > took => (longest, since),
            _ => (took, now),
        });
    }

    /// `None` until a call has succeeded.
    pub fn get(&self) -> Option<Duration> {
        self.0.map(|(longest, _)| longest)
    }
}
