//! Decides how many receives a command makes at once, and when its queue is empty.
//!
//! A wave is as slow as its slowest receive, so only a lone receive waits for messages.

use std::time::Duration;

use crate::aws::sqs::MAX_ENTRIES;

pub(super) const MOST_CALLS: usize = 32;
/// A FIFO queue has a quota of calls, which a redrive shares with the queue's producers.
const MOST_FIFO_CALLS: usize = 16;
/// About how much the dead letters of one wave may hold.
pub(super) const WAVE_BYTES: usize = 16 << 20;
const WAIT: Duration = Duration::from_secs(1);

pub(super) struct ReceiveWaves {
    width: usize,
    most: usize,
    /// How many more messages the queue's approximate depth promises.
    expected: u64,
    /// Long polls in a row that found nothing.
    empty_polls: u32,
}

impl ReceiveWaves {
    pub fn new(depth: u64, is_fifo: bool) -> Self {
        let most = if is_fifo { MOST_FIFO_CALLS } else { MOST_CALLS };
        Self { width: 1, most, expected: depth, empty_polls: 0 }
    }

    /// One empty reply can be chance, unless the depth agrees with it.
    pub fn is_over(&self) -> bool {
        self.empty_polls >= if self.expected == 0 { 1 } else { 2 }
    }

    /// How many messages each receive asks for, up to `count` in all, and how long they wait.
    pub fn next(&self, count: usize) -> (Vec<usize>, Duration) {
        let count = count.min(self.width * MAX_ENTRIES);
        let sizes: Vec<_> =
            (0..count).step_by(MAX_ENTRIES).map(|asked| MAX_ENTRIES.min(count - asked)).collect();
        let wait = if sizes.len() == 1 { WAIT } else { Duration::ZERO };
        (sizes, wait)
    }

    /// Takes the number of messages and of bytes in each reply of a wave.
    pub fn on_replies(&mut self, replies: &[(usize, usize)]) {
        let filled = replies.iter().filter(|&&(messages, _)| messages > 0).count();
        let largest = replies.iter().map(|&(_, bytes)| bytes).max().unwrap_or(0);
        let messages: usize = replies.iter().map(|&(messages, _)| messages).sum();
        self.expected = self.expected.saturating_sub(messages as u64);
        self.empty_polls = if filled == 0 && replies.len() == 1 { self.empty_polls + 1 } else { 0 };
        let wanted = if filled == replies.len() { 2 * filled } else { filled };
        self.width = wanted.min(WAVE_BYTES / largest.max(1)).clamp(1, self.most);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The width of each wave, if at most `filled` of its replies have messages.
    fn widths(filled: usize, bytes: usize) -> [usize; 7] {
        let mut waves = ReceiveWaves::new(1 << 20, false);
        std::array::from_fn(|_| {
            let width = waves.next(usize::MAX).0.len();
            let reply = |place| if place < filled { (10, bytes) } else { (0, 2) };
            waves.on_replies(&(0..width).map(reply).collect::<Vec<_>>());
            width
        })
    }

    #[test]
    fn waves_widen_only_while_every_reply_has_messages_and_they_fit_in_memory() {
        assert_eq!(widths(usize::MAX, 10 << 10), [1, 2, 4, 8, 16, 32, 32]);
        assert_eq!(widths(1, 10 << 10), [1, 2, 1, 2, 1, 2, 1]);
        assert_eq!(widths(usize::MAX, 5 << 20), [1, 2, 3, 3, 3, 3, 3]);
    }

    #[test]
    fn only_long_polls_end_a_pass_and_it_takes_two_while_more_are_expected() {
        for (depth, polls) in [(10, 1), (11, 2)] {
            let mut waves = ReceiveWaves::new(depth, false);
            waves.on_replies(&[(10, 100)]);
            assert_eq!(waves.next(15), (vec![10, 5], Duration::ZERO));
            waves.on_replies(&[(0, 2), (0, 2)]);
            for _ in 0..polls {
                assert!(!waves.is_over() && waves.next(15) == (vec![10], WAIT));
                waves.on_replies(&[(0, 2)]);
            }
            assert!(waves.is_over());
        }
    }
}
