//! Makes a channel's prefetch follow demand. It does no I/O.
//!
//! A consumer's prefetch is fixed when it starts, and quorum queues have no other kind. So the channel has a few
//! consumers: one is added when their sum is too low, and one is cancelled when it is too high.

use std::time::Duration;

use tokio::time::Instant;

use crate::sources::broker::Intake;

/// Amazon MQ allows ten consumers on a channel.
const MOST_CONSUMERS: usize = 9;
/// From this many on, each new consumer replaces the smallest.
const MERGE_AT: usize = 6;
/// How long a small shortfall, or any excess, must last before a consumer is changed over it.
const PATIENCE: Duration = Duration::from_secs(1);
/// After this long with no delivery, none is on its way.
const QUIET: Duration = Duration::from_millis(250);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct ConsumerId(pub u64);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum PrefetchChange {
    Start(ConsumerId, u16),
    Cancel(ConsumerId),
}

struct ConsumerWindow {
    id: ConsumerId,
    prefetch: usize,
    unsettled: usize,
    active_at: Instant,
    /// It is about to be cancelled. A quorum queue counts a delivery that is on its way then as returned, so its
    /// acknowledgements wait until it is full or quiet, and gone.
    is_retiring: bool,
}

#[derive(Default)]
pub(super) struct Prefetch {
    /// For one consumer with at most this prefetch, which is never cancelled: a standby would take over at once.
    fixed: Option<usize>,
    consumers: Vec<ConsumerWindow>,
    started: u64,
    short_since: Option<Instant>,
    over_since: Option<Instant>,
}

impl Prefetch {
    pub fn new(fixed: Option<usize>) -> Self {
        Self { fixed, ..Self::default() }
    }

    /// It has started, and is not meant to end.
    pub fn is_staying(&self, id: ConsumerId) -> bool {
        self.staying().any(|consumer| consumer.id == id)
    }

    pub fn is_empty(&self) -> bool {
        self.consumers.is_empty()
    }

    pub fn is_retiring(&self, id: ConsumerId) -> bool {
        self.consumers.iter().any(|consumer| consumer.id == id && consumer.is_retiring)
    }

    pub fn is_any_retiring(&self) -> bool {
        self.consumers.iter().any(|consumer| consumer.is_retiring)
    }

    pub fn delivered(&mut self, now: Instant, id: ConsumerId) {
        self.count(now, id, 1);
    }

    pub fn settled(&mut self, now: Instant, id: ConsumerId) {
        self.count(now, id, -1);
    }

    fn count(&mut self, now: Instant, id: ConsumerId, change: isize) {
        if let Some(consumer) = self.consumers.iter_mut().find(|consumer| consumer.id == id) {
            consumer.unsettled = consumer.unsettled.saturating_add_signed(change);
            consumer.active_at = now;
        }
    }

    pub fn cancelled(&mut self, id: ConsumerId) {
        self.consumers.retain(|consumer| consumer.id != id);
    }

    pub fn retire_all(&mut self) {
        self.consumers.iter_mut().for_each(|consumer| consumer.is_retiring = true);
    }

    /// The next change, which the caller carries out before it asks again.
    pub fn next_change(&mut self, now: Instant, intake: Intake) -> Option<PrefetchChange> {
        if let Some(most) = self.fixed {
            let is_due = self.started == 0 && intake.limit > 0;
            return is_due.then(|| self.start(now, most.min(intake.fitting / 2).max(1)));
        }
        if intake.is_ending {
            self.retire_all();
        }
        let total = self.total(intake.held);
        let working = intake.limit.saturating_sub(intake.held_back);
        let is_over = self.staying().next().is_some() && total > intake.limit + working / 2;
        if has_lasted(&mut self.over_since, now, is_over) {
            self.retire_for(total - intake.limit);
        }
        let is_calm = |it: &&ConsumerWindow| it.unsettled >= it.prefetch || now >= it.active_at + QUIET;
        if let Some(consumer) = self.consumers.iter().filter(|it| it.is_retiring).find(is_calm) {
            return Some(PrefetchChange::Cancel(consumer.id));
        }

        let shortfall = intake.limit.saturating_sub(total);
        let may_grow = shortfall > 0 && !self.is_any_retiring() && self.consumers.len() < MOST_CONSUMERS;
        let is_due =
            has_lasted(&mut self.short_since, now, may_grow) || (may_grow && 4 * shortfall >= working);
        if !is_due {
            return None;
        }
        // Messages in backoff stay when their consumer goes, so only its working share is replaced.
        let extra = if self.consumers.len() >= MERGE_AT { self.retire_for(0).min(working) } else { 0 };
        Some(self.start(now, shortfall + extra))
    }

    fn staying(&self) -> impl Iterator<Item = &ConsumerWindow> {
        self.consumers.iter().filter(|consumer| !consumer.is_retiring)
    }

    /// The most that may be unacknowledged as things are, with what cancelled consumers have left.
    fn total(&self, held: usize) -> usize {
        let left = held.saturating_sub(self.staying().map(|consumer| consumer.unsettled).sum());
        left + self.staying().map(|consumer| consumer.prefetch).sum::<usize>()
    }

    /// Retires the smallest consumer that covers the excess, or else the largest. Returns its prefetch.
    fn retire_for(&mut self, excess: usize) -> usize {
        let staying = self.consumers.iter_mut().filter(|consumer| !consumer.is_retiring);
        let chosen = staying.min_by_key(|it| (it.prefetch < excess, it.prefetch.abs_diff(excess)));
        chosen.map_or(0, |consumer| {
            consumer.is_retiring = true;
            consumer.prefetch
        })
    }

    fn start(&mut self, now: Instant, prefetch: usize) -> PrefetchChange {
        let prefetch = u16::try_from(prefetch).unwrap_or(u16::MAX);
        self.started += 1;
        self.short_since = None;
        let id = ConsumerId(self.started);
        self.consumers.push(ConsumerWindow {
            id,
            prefetch: prefetch.into(),
            unsettled: 0,
            active_at: now,
            is_retiring: false,
        });
        PrefetchChange::Start(id, prefetch)
    }

    pub fn wake_at(&self) -> Option<Instant> {
        let quiet = self.consumers.iter().filter(|it| it.is_retiring).map(|it| it.active_at + QUIET);
        quiet
            .chain([self.short_since, self.over_since].into_iter().flatten().map(|since| since + PATIENCE))
            .min()
    }
}

/// Whether a condition has held for [`PATIENCE`]. If so, its time starts again.
fn has_lasted(since: &mut Option<Instant>, now: Instant, holds: bool) -> bool {
    *since = holds.then(|| since.unwrap_or(now));
    let has_lasted = since.is_some_and(|since| now >= since + PATIENCE);
    if has_lasted {
        *since = Some(now);
    }
    has_lasted
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A channel on a queue that never runs dry, and whose messages are never settled unless a test says so.
    struct FullQueue {
        prefetch: Prefetch,
        now: Instant,
        held: usize,
        changes: usize,
    }

    impl FullQueue {
        fn new() -> Self {
            Self { prefetch: Prefetch::default(), now: Instant::now(), held: 0, changes: 0 }
        }

        fn run(&mut self, seconds: u32, working: usize, held_back: usize) {
            for _ in 0..10 * seconds {
                self.now += Duration::from_millis(100);
                let limit = working + held_back;
                let intake =
                    Intake { limit, held: self.held, held_back, fitting: 10_000, ..Intake::default() };
                let Some(change) = self.prefetch.next_change(self.now, intake) else { continue };
                self.changes += 1;
                match change {
                    PrefetchChange::Start(id, prefetch) => {
                        (0..prefetch).for_each(|_| self.prefetch.delivered(self.now, id));
                        self.held += usize::from(prefetch);
                    }
                    PrefetchChange::Cancel(id) => self.prefetch.cancelled(id),
                }
                assert!(self.prefetch.consumers.len() <= MOST_CONSUMERS);
            }
        }
    }

    #[test]
    fn steady_demand_needs_one_consumer() {
        let mut queue = FullQueue::new();
        queue.run(60, 10, 0);
        assert_eq!((queue.changes, queue.held), (1, 10));
    }

    #[test]
    fn messages_in_backoff_leave_room_for_new_ones() {
        let mut queue = FullQueue::new();
        for failed in (0..=900).step_by(10) {
            queue.run(2, 10, failed);
            assert!(queue.held >= failed + 10, "{} with {failed} failed", queue.held);
        }
    }

    #[test]
    fn the_prefetch_falls_with_demand() {
        let mut queue = FullQueue::new();
        queue.run(2, 1000, 0);
        queue.run(2, 10, 0);
        assert!(queue.prefetch.is_empty());
        queue.held = 0;
        queue.run(2, 10, 0);
        assert_eq!(queue.held, 10);
    }

    #[test]
    fn a_consumer_is_not_cancelled_while_a_delivery_may_be_on_its_way() {
        let mut prefetch = Prefetch::default();
        let now = Instant::now();
        let PrefetchChange::Start(id, _) = prefetch.start(now, 2) else { unreachable!() };
        let ending = Intake { is_ending: true, ..Intake::default() };
        prefetch.delivered(now, id);
        assert_eq!(prefetch.next_change(now, ending), None);
        assert_eq!(prefetch.wake_at(), Some(now + QUIET));
        prefetch.delivered(now, id);
        assert_eq!(prefetch.next_change(now, ending), Some(PrefetchChange::Cancel(id)));
    }

    #[test]
    fn a_single_active_consumer_is_never_replaced() {
        let mut queue = FullQueue { prefetch: Prefetch::new(Some(32)), ..FullQueue::new() };
        for working in [10, 1000, 0] {
            queue.run(5, working, 0);
        }
        assert_eq!((queue.changes, queue.held), (1, 32));
    }
}
