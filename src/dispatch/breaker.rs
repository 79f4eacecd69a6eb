//! Tells an outage from bad records, so that an outage cannot empty a source into its dead letters.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

/// Different records that must fail, with no success between them, for the breaker to open.
const THRESHOLD: usize = 5;
/// After this long, probes spend attempts again: the cause may be a run of bad records after all.
const PATIENCE: Duration = Duration::from_secs(15 * 60);
const LONGEST_PROBE_GAP: Duration = Duration::from_secs(15);

pub(super) struct Breaker {
    enabled: bool,
    shortest_probe_gap: Duration,
    /// The ids that have failed since the last success.
    failing: Vec<Arc<str>>,
    open: Option<Open>,
}

struct Open {
    since: Instant,
    next_probe: Instant,
    probes: u64,
}

impl Breaker {
    pub fn new(enabled: bool, initial_backoff: Duration) -> Self {
        let shortest_probe_gap = initial_backoff.clamp(Duration::from_millis(100), Duration::from_secs(1));
        Self { enabled, shortest_probe_gap, failing: Vec::new(), open: None }
    }

    pub fn is_open(&self) -> bool {
        self.open.is_some()
    }

    /// Whether a failure at this time is put down to the outage rather than the record.
    pub fn excuses(&self, now: Instant) -> bool {
        self.open.as_ref().is_some_and(|open| now - open.since < PATIENCE)
    }

    pub fn succeeded(&mut self) {
        self.failing.clear();
        self.open = None;
    }

    pub fn failed(&mut self, now: Instant, id: &Arc<str>) {
        if self.failing.len() < THRESHOLD && !self.failing.contains(id) {
            self.failing.push(Arc::clone(id));
        }
        if self.failing.len() == THRESHOLD {
            self.trip(now);
        }
    }

    pub fn trip(&mut self, now: Instant) {
        if self.enabled && self.open.is_none() {
            self.open = Some(Open { since: now, next_probe: now + self.shortest_probe_gap, probes: 0 });
        }
    }

    pub fn next_probe(&self) -> Option<Instant> {
        self.open.as_ref().map(|open| open.next_probe)
    }

    /// Every other probe is an untried record, which finds a good one among bad. The others go round
    /// those that have failed, which finds a recovery when every record fails at its first try.
    pub fn wants_untried(&self) -> bool {
        self.open.as_ref().is_some_and(|open| open.probes.is_multiple_of(2))
    }

    /// Probes grow sparser as an outage lasts, adding at most a tenth to its length.
    pub fn probed(&mut self, now: Instant) {
        if let Some(open) = &mut self.open {
            open.probes += 1;
            open.next_probe =
                now + ((now - open.since) / 10).clamp(self.shortest_probe_gap, LONGEST_PROBE_GAP);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(failures: impl IntoIterator<Item = usize>) -> Breaker {
        let mut breaker = Breaker::new(true, Duration::from_secs(10));
        failures.into_iter().for_each(|id| breaker.failed(Instant::now(), &id.to_string().into()));
        breaker
    }

    #[test]
    fn it_takes_five_different_records_to_open() {
        assert!(!after([1, 2, 3, 4, 1, 2, 3, 4]).is_open());
        assert!(after(1..=5).is_open());
    }

    #[test]
    fn a_success_starts_the_count_again() {
        let mut breaker = after(1..=4);
        breaker.succeeded();
        breaker.failed(Instant::now(), &"5".into());
        assert!(!breaker.is_open());
    }

    #[test]
    fn probes_begin_after_a_pause_and_every_other_one_is_untried() {
        let (mut breaker, now) = (after([]), Instant::now());
        breaker.trip(now);
        assert_eq!(breaker.next_probe(), Some(now + Duration::from_secs(1)));
        for wants_untried in [true, false, true] {
            assert_eq!(breaker.wants_untried(), wants_untried);
            breaker.probed(now);
        }
    }
}
