//! Where a table's change came from.

use std::sync::Arc;
use std::time::SystemTime;

/// What DynamoDB Streams says about a change.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct TableDetails {
    /// The ARN of the table's stream.
    pub stream_arn: Arc<str>,
    /// The shard, which lasts about four hours.
    pub shard_id: Arc<str>,
    /// The change's position in its shard: a decimal number, too long for any integer type.
    pub sequence_number: Arc<str>,
    /// The item's keys as compact JSON with type tags. It is the same text in all of an item's changes.
    pub item_key: Arc<str>,
    /// When the item changed, by AWS's clock, rounded down to the second.
    pub changed_at: SystemTime,
}
