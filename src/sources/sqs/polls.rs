//! Decides how many polls are open, and what each asks for.

use std::time::Duration;

use tokio::time::Instant;

use crate::aws::sqs::MAX_MESSAGE_SIZE;
use crate::source::Capacity;

const MAX_OPEN: usize = 100;
/// Polls beyond the first are for a backlog. A short wait ends them soon after it does.
const EXTRA_POLL_WAIT: Duration = Duration::from_secs(1);
/// A shutdown releases nothing until its polls end, so they wait less while there is something to release.
const WAIT_WHILE_HOLDING: Duration = Duration::from_secs(3);
/// An endpoint that ignores the wait is asked no more often than this.
const EMPTY_POLL_GAP: Duration = Duration::from_millis(200);
/// A message that lay in the queue for this long, and for several round trips, was part of a backlog.
const LONG_IN_QUEUE: Duration = Duration::from_millis(100);
/// After a reply that did not fit, messages are expected to be as large for this long.
const WARINESS: Duration = Duration::from_secs(10);
/// After it was throttled, a FIFO queue is asked for full replies for this long.
const THRIFT: Duration = Duration::from_secs(60);
/// After a rest, this many polls go one at a time. What gathered during the rest is seldom more.
const SINGLE_POLLS_AFTER_REST: usize = 4;

/// What the queue and the mapping have fixed.
#[derive(Default)]
pub(super) struct PollLimits {
    pub most_per_poll: usize,
    /// The most messages in one call to the handler.
    pub most_per_call: usize,
    pub long_wait: Duration,
    /// The rest after a reply that shows no backlog.
    pub interval: Duration,
    pub is_fifo: bool,
    /// How long the queue hides each new message.
    pub delay: Duration,
}

/// What a poll brought.
#[derive(Debug, Clone, Copy)]
pub(super) struct PollResult {
    pub count: usize,
    /// How many FIFO groups the messages are of. A message with no order counts as a group.
    pub groups: usize,
    /// It is empty, and may be so only because this worker holds the groups that have messages.
    pub is_held_back: bool,
    pub largest: usize,
    pub time_in_queue: Option<Duration>,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct PollRequest {
    pub count: usize,
    pub wait: Duration,
    pub sent_at: Instant,
    pub reserved: usize,
    is_long: bool,
}

pub(super) struct Polls {
    limits: PollLimits,
    target: usize,
    /// The last reply left more in the queue, as far as can be told.
    has_backlog: bool,
    throttled_at: Option<Instant>,
    open: usize,
    long_is_open: bool,
    /// Messages that the open polls may bring, and the bytes set aside for them.
    asked: usize,
    reserved: usize,
    message_size: usize,
    /// The part of a reply that can start at once, and does not wait behind others of its group.
    startable_share: f64,
    wary_until: Option<Instant>,
    round_trip: Duration,
    quickest: Duration,
    empty_gap_until: Option<Instant>,
    /// Set by a reply that shows no backlog, until the next one that does.
    interval_until: Option<Instant>,
    single_polls_left: usize,
}

impl Polls {
    pub fn new(limits: PollLimits) -> Self {
        Self {
            limits,
            target: 1,
            has_backlog: false,
            throttled_at: None,
            open: 0,
            long_is_open: false,
            asked: 0,
            reserved: 0,
            message_size: MAX_MESSAGE_SIZE,
            startable_share: 1.0,
            wary_until: None,
            round_trip: Duration::from_millis(20),
            quickest: Duration::MAX,
            empty_gap_until: None,
            interval_until: None,
            single_polls_left: 0,
        }
    }

    /// How many messages a further poll should ask for, if there should be one.
    pub fn wanted(&self, now: Instant, room: Capacity) -> Option<usize> {
        let expected = (self.asked as f64 * self.startable_share).ceil() as usize;
        let count = (room.records + room.spare).saturating_sub(self.asked).min(self.limits.most_per_poll);
        if expected >= room.records || count == 0 || self.open >= self.target {
            return None;
        }
        // A FIFO reply may be all of one group, and each deploy spends a receive of those that have not
        // started. But small replies take more calls, and the queue has a quota of those.
        let has_calls_to_spare = self.throttled_at.is_none_or(|time| now - time >= THRIFT);
        Some(if self.limits.is_fifo && has_calls_to_spare { count.min(room.per_key) } else { count })
    }

    /// `own_bytes` is what the mapping can reserve without borrowing. A poll that may have to wait borrows
    /// nothing, or idle queues would hold the memory that busy ones need.
    pub fn open(&mut self, now: Instant, mut count: usize, room: Capacity, own_bytes: usize) -> PollRequest {
        let mut reserved = count * self.message_size;
        if !self.has_backlog && reserved > own_bytes {
            count = (own_bytes / self.message_size).max(1);
            reserved = own_bytes.min(count * self.message_size);
        }
        let is_long = reserved <= own_bytes && !std::mem::replace(&mut self.long_is_open, true);
        let wait = match (is_long, room.some_wait) {
            (true, false) => self.limits.long_wait,
            (true, true) => self.limits.long_wait.min(WAIT_WHILE_HOLDING),
            (false, _) => EXTRA_POLL_WAIT,
        };
        self.open += 1;
        self.asked += count;
        self.reserved += reserved;
        PollRequest { count, wait, sent_at: now, reserved, is_long }
    }

    /// A reply from a backlog makes way for two polls, so their number doubles each round trip.
    /// Any other reply takes one away.
    pub fn answered(&mut self, now: Instant, poll: PollRequest, brought: PollResult) {
        let was_open = self.open;
        self.close(poll);
        let took = now - poll.sent_at;
        // SQS cuts replies short at any depth, so their size alone does not show a backlog.
        let is_full = brought.count >= poll.count;
        let is_old = self.has_waited(brought);
        let is_prompt = took <= 2 * self.round_trip();
        self.has_backlog = is_full || (is_old && is_prompt);
        self.single_polls_left = self.single_polls_left.saturating_sub(1);
        // If this poll had to wait for a group to come free, another would only wait beside it.
        let is_held_by_groups = self.limits.is_fifo && !is_prompt;
        if !self.has_backlog {
            self.target = (self.target.min(was_open) - 1).max(1);
        } else if self.single_polls_left == 0 && !is_held_by_groups {
            self.target = (self.target + 1).min(MAX_OPEN);
        }
        if is_full || is_old {
            self.interval_until = None;
            // A poll may have waited before it filled, so one sample counts for little.
            let sample = took.min(2 * self.round_trip + Duration::from_millis(5));
            self.round_trip = (3 * self.round_trip + sample) / 4;
            self.quickest = self.quickest.min(took);
        } else if self.target == 1 && !brought.is_held_back && !self.limits.interval.is_zero() {
            self.interval_until = Some(now + self.limits.interval);
            self.single_polls_left = SINGLE_POLLS_AFTER_REST;
        }
        if brought.count > 0 {
            let is_wary = self.wary_until.is_some_and(|until| now < until);
            self.message_size = brought.largest.max(self.message_size / if is_wary { 1 } else { 4 });
            let startable = (brought.groups * self.limits.most_per_call).min(brought.count);
            self.startable_share = (startable as f64 / brought.count as f64).max(self.startable_share / 2.0);
        } else if took < EMPTY_POLL_GAP {
            self.empty_gap_until = Some(poll.sent_at + EMPTY_POLL_GAP);
        }
    }

    /// Whether the messages may have waited for a poll, rather than the poll for them.
    fn has_waited(&self, brought: PollResult) -> bool {
        let rest = self.interval_until.map_or(Duration::ZERO, |_| self.limits.interval);
        let long = self.limits.delay + rest + LONG_IN_QUEUE.max(4 * self.round_trip());
        brought.count > 0 && brought.time_in_queue.is_none_or(|time| time >= long)
    }

    /// Part of a reply had to go back, which cost those messages a receive.
    pub fn overflowed(&mut self, now: Instant) {
        self.wary_until = Some(now + WARINESS);
    }

    pub fn failed(&mut self, now: Instant, poll: PollRequest, is_throttled: bool) {
        self.close(poll);
        self.target = 1;
        self.throttled_at = is_throttled.then_some(now).or(self.throttled_at);
    }

    fn close(&mut self, poll: PollRequest) {
        self.open -= 1;
        self.asked -= poll.count;
        self.reserved -= poll.reserved;
        self.long_is_open &= !poll.is_long;
    }

    pub fn any_open(&self) -> bool {
        self.open > 0
    }

    pub fn longest_wait(&self) -> Duration {
        self.limits.long_wait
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
        self.empty_gap_until.max(self.interval_until)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Opens a poll for ten, which brings `count` messages of this size after so many milliseconds.
    fn poll(polls: &mut Polls, ms: u64, count: usize, size: usize) -> Instant {
        let request = polls.open(Instant::now(), 10, Capacity::default(), usize::MAX);
        let brought = PollResult {
            count,
            groups: count,
            is_held_back: false,
            largest: size,
            time_in_queue: Some(Duration::ZERO),
        };
        polls.answered(request.sent_at + Duration::from_millis(ms), request, brought);
        request.sent_at
    }

    fn polls() -> Polls {
        let long_wait = Duration::from_secs(20);
        let delay = Duration::from_secs(5);
        Polls::new(PollLimits {
            most_per_poll: 10,
            most_per_call: 1,
            long_wait,
            delay,
            ..PollLimits::default()
        })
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
    fn a_short_reply_shows_a_backlog_if_it_came_at_once_with_messages_that_had_waited() {
        for (took_ms, in_queue_ms, grows) in [(20, 5200, true), (20, 5020, false), (900, 5200, false)] {
            let mut polls = polls();
            let request = polls.open(Instant::now(), 10, Capacity::default(), usize::MAX);
            let brought = PollResult {
                count: 3,
                groups: 3,
                is_held_back: false,
                largest: 100,
                time_in_queue: Some(Duration::from_millis(in_queue_ms)),
            };
            polls.answered(request.sent_at + Duration::from_millis(took_ms), request, brought);
            assert_eq!(polls.target > 1, grows, "{took_ms} {in_queue_ms}");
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
