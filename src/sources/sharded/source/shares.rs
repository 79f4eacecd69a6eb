//! How much of the memory budget each shard may fill.
//!
//! Each has an even share, so one that is stuck cannot starve the others. Where that is less than a page, a part of
//! the budget is set aside and lent to the shards that are behind. Otherwise they would need many small reads.

use crate::sources::sharded::shard::LeasedShard;
use crate::sources::sharded::stream::ShardedStream;

const MAX_SHARD_BYTES: usize = 32 << 20;
/// About what one read of a backlog brings. A loan raises a shard's share to no more than this.
const PAGE_BYTES: usize = 2 << 20;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct ShardShares {
    /// The bytes that each shard may hold without a loan.
    pub allowance: usize,
    /// The most that all shards together may borrow.
    lendable: usize,
}

impl ShardShares {
    /// `most_lendable` is the part of the budget to set aside, if the shares are small.
    pub fn new(budget_bytes: usize, most_lendable: usize, shards: usize) -> Self {
        let shards = shards.max(1);
        let lendable = if budget_bytes / shards < PAGE_BYTES { most_lendable } else { 0 };
        Self { allowance: ((budget_bytes - lendable) / shards).min(MAX_SHARD_BYTES), lendable }
    }

    /// The loan for a shard's next read, while the other shards owe `lent` bytes.
    pub fn loan_for<S: ShardedStream>(self, shard: &LeasedShard<S>, lent: usize) -> usize {
        let wanted = if shard.reading.is_caught_up { 0 } else { PAGE_BYTES.saturating_sub(self.allowance) };
        wanted.min(self.lendable.saturating_sub(lent))
    }

    /// What a shard still owes. It repays nothing until its page has been opened, since aggregates grow then.
    pub fn debt_of<S: ShardedStream>(self, shard: &LeasedShard<S>) -> usize {
        if shard.reading.is_busy() || !shard.buffer.is_empty() {
            return shard.reading.loan;
        }
        shard.reading.loan.min(shard.memory().saturating_sub(self.allowance))
    }

    /// Whether what is left of a shard's allowance is worth a read.
    pub fn has_room<S: ShardedStream>(self, shard: &LeasedShard<S>, is_polled: bool) -> bool {
        // A page of a record or two would waste one of the shard's few calls a second. An event that does not fit
        // costs more: a new subscription.
        let least_room = self.allowance / if is_polled { 8 } else { 2 };
        // The size is a guess, and one above the allowance would let any record in flight stop the shard.
        let wanted_room = shard.reading.record_size.unwrap_or(0).clamp(least_room, self.allowance / 2);
        shard.in_flight.records == 0 || shard.in_flight.bytes + wanted_room <= self.allowance
    }
}
