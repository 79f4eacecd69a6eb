//! The times in which a shard took no record.
//!
//! An iterator that is made from a sequence number starts at that record's time, and crosses a silence
//! in many empty pages. One that is made from a time at the end of the silence does not have to.

use std::collections::VecDeque;
use std::time::{Duration, SystemTime};

use super::checkpoint::ShardPosition;

/// Arrival times are approximate, and a record is stamped a little before it can be read.
const MARGIN: Duration = Duration::from_secs(60);

pub(super) struct Silences {
    /// Each with the position that it follows, in order.
    known: VecDeque<(Option<ShardPosition>, SystemTime)>,
    /// When the last record arrived, or a guess at that. Starting any earlier would read records again.
    last_arrival: Option<SystemTime>,
}

impl Silences {
    pub fn resume(
        after: Option<&ShardPosition>,
        until: Option<SystemTime>,
        as_of: Option<SystemTime>,
    ) -> Self {
        Self { known: until.map(|until| (after.cloned(), until)).into_iter().collect(), last_arrival: as_of }
    }

    pub fn record_arrived(&mut self, previous: Option<&ShardPosition>, time: SystemTime) {
        if self.last_arrival.is_some() {
            self.nothing_before(previous, time);
        }
        self.last_arrival = Some(time);
    }

    /// No record after this position arrived before this time.
    pub fn nothing_before(&mut self, after: Option<&ShardPosition>, time: SystemTime) {
        let Some(until) = time.checked_sub(MARGIN).filter(|&until| Some(until) > self.last_arrival) else {
            return;
        };
        match self.known.back_mut() {
            Some((position, end)) if position.as_ref() == after => *end = until.max(*end),
            _ => self.known.push_back((after.cloned(), until)),
        }
    }

    /// When the silence after this position ends, if there is one.
    pub fn end_after(&self, after: Option<&ShardPosition>) -> Option<SystemTime> {
        self.known.iter().find(|(position, _)| position.as_ref() == after).map(|&(_, end)| end)
    }

    pub fn forget_before(&mut self, mark: Option<&ShardPosition>) {
        self.known.retain(|(position, _)| position.as_ref() >= mark);
    }
}
