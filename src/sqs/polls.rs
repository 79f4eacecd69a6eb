//! Decides how many polls are open, and what each asks for.

use std::time::Duration;

use tokio::time::Instant;

use super::MAX_MESSAGE_SIZE;
use crate::source::Room;

const MAX_OPEN: usize = 100;
/// Polls beyond the first are for a backlog. A short wait ends them soon after it does.
const EXTRA_POLL_WAIT: Duration = Duration::from_secs(1);
/// A shutdown releases nothing until its polls end, so they wait less while there is something to release.
const WAIT_WHILE_HOLDING: Duration = Duration::from_secs(3);
/// An endpoint that ignores the wait is asked no more often than this.
const EMPTY_POLL_GAP: Duration = Duration::from_millis(200);

#[derive(Debug, Clone, Copy)]
pub(super) struct Ask {
    pub count: usize,
    pub wait: Duration,
    pub sent_at: Instant,
    is_long: bool,
    reserved: usize,
}

pub(super) struct Polls {
    most_per_poll: usize,
    long_wait: Duration,
    target: usize,
    open: usize,
    long_is_open: bool,
    /// Messages that the open polls may bring, and the bytes set aside for them.
    asked: usize,
    reserved: usize,
    message_size: usize,
    round_trip: Duration,
    quickest: Duration,
    resting_until: Option<Instant>,
}

impl Polls {
    pub fn new(most_per_poll: usize, long_wait: Duration) -> Self {
        Self {
            most_per_poll,
            long_wait,
            target: 1,
            open: 0,
            long_is_open: false,
            asked: 0,
            reserved: 0,
            message_size: MAX_MESSAGE_SIZE,
            round_trip: Duration::from_millis(20),
            quickest: Duration::MAX,
            resting_until: None,
        }
    }

    /// How many messages a further poll should ask for, if there should be one.
    pub fn wanted(&self, room: Room) -> Option<usize> {
        let missing =
            room.records.checked_sub(self.asked).filter(|&missing| missing > 0 && self.open < self.target)?;
        Some((missing + room.spare).min(self.most_per_poll))
    }

    pub fn open(&mut self, now: Instant, count: usize, room: Room) -> Ask {
        let is_long = !std::mem::replace(&mut self.long_is_open, true);
        let wait = match (is_long, room.some_wait) {
            (true, false) => self.long_wait,
            (true, true) => self.long_wait.min(WAIT_WHILE_HOLDING),
            (false, _) => EXTRA_POLL_WAIT,
        };
        let ask = Ask { count, wait, sent_at: now, is_long, reserved: count * self.message_size };
        self.open += 1;
        self.asked += count;
        self.reserved += ask.reserved;
        ask
    }

    /// A full reply makes way for two polls, so their number doubles each round trip under a backlog.
    /// Any other reply takes one away.
    pub fn answered(&mut self, now: Instant, ask: Ask, count: usize, largest: usize) {
        let was_open = self.open;
        self.close(ask);
        let took = now - ask.sent_at;
        if count >= ask.count {
            self.target = (self.target + 1).min(MAX_OPEN);
            // A poll may have waited before it filled, so one sample counts for little.
            let sample = took.min(2 * self.round_trip + Duration::from_millis(5));
            self.round_trip = (3 * self.round_trip + sample) / 4;
            self.quickest = self.quickest.min(took);
        } else {
            self.target = (self.target.min(was_open) - 1).max(1);
        }
        if count > 0 {
            self.message_size = largest.max(self.message_size / 4);
        } else if took < EMPTY_POLL_GAP {
            self.resting_until = Some(ask.sent_at + EMPTY_POLL_GAP);
        }
    }

    pub fn failed(&mut self, ask: Ask) {
        self.close(ask);
        self.target = 1;
    }

    fn close(&mut self, ask: Ask) {
        self.open -= 1;
        self.asked -= ask.count;
        self.reserved -= ask.reserved;
        self.long_is_open &= !ask.is_long;
    }

    pub fn any_open(&self) -> bool {
        self.open > 0
    }

    pub fn reserved(&self) -> usize {
        self.reserved
    }

    /// The size to expect: that of the largest recent message.
    pub fn message_size(&self) -> usize {
        self.message_size
    }

    /// When this worker's CPU is the limit, replies queue up and seem slow. Fetching further ahead
    /// would only lengthen that queue, so the estimate stays near the quickest reply seen.
    pub fn round_trip(&self) -> Duration {
        self.round_trip.min(self.quickest.saturating_mul(4))
    }

    pub fn resting_until(&self) -> Option<Instant> {
        self.resting_until
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Opens a poll for ten, which brings `count` messages of this size after so many milliseconds.
    fn poll(polls: &mut Polls, ms: u64, count: usize, size: usize) -> Instant {
        let ask = polls.open(Instant::now(), 10, Room::default());
        polls.answered(ask.sent_at + Duration::from_millis(ms), ask, count, size);
        ask.sent_at
    }

    fn polls() -> Polls {
        Polls::new(10, Duration::from_secs(20))
    }

    #[test]
    fn only_an_empty_reply_that_ignored_the_wait_earns_a_rest() {
        for (ms, count, rests) in [(1, 0, true), (200, 0, false), (20_000, 0, false), (1, 1, false)] {
            let mut polls = polls();
            let sent_at = poll(&mut polls, ms, count, 100);
            assert_eq!(polls.resting_until(), rests.then(|| sent_at + EMPTY_POLL_GAP));
        }
    }

    #[test]
    fn the_size_to_expect_rises_at_once_and_falls_by_steps() {
        let mut polls = polls();
        let sizes = [(1, 100), (0, 0), (1, 100), (1, 900_000)].map(|(count, size)| {
            poll(&mut polls, 1000, count, size);
            polls.message_size()
        });
        assert_eq!(sizes, [256 << 10, 256 << 10, 64 << 10, 900_000]);
    }

    #[test]
    fn the_round_trip_follows_full_replies_but_stays_near_the_quickest() {
        let mut polls = polls();
        (0..40).for_each(|_| _ = poll(&mut polls, 100, 10, 100));
        assert_eq!(polls.round_trip().as_millis(), 99);
        poll(&mut polls, 5, 10, 100);
        assert_eq!(polls.round_trip(), Duration::from_millis(20));
    }
}
