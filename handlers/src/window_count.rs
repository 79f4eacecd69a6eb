//! Counts each partition key's records in each tumbling window, and logs the counts.

use std::collections::BTreeMap;

use pollwright::{BatchHandler, Binary, Failure, Record, SourceDetails, Window, windowed};

type Counts = BTreeMap<String, u64>;

/// For a stream with a `tumbling_window`.
pub fn window_count() -> impl BatchHandler<Binary> {
    windowed(count, report)
}

async fn count(mut counts: Counts, records: Vec<Record<Binary>>) -> Result<Counts, Failure> {
    for record in &records {
        if let SourceDetails::Stream(details) = record.source() {
            *counts.entry(details.partition_key.as_deref().unwrap_or_default().into()).or_default() += 1;
        }
    }
    Ok(counts)
}

/// A window may close twice, after a crash. Whatever stores it should key it by shard and start.
async fn report(counts: Counts, window: Window) -> Result<(), Failure> {
    let start = jiff::Timestamp::try_from(window.start())?.to_string();
    tracing::info!(
        shard = window.shard_id(),
        start,
        counts = serde_json::to_string(&counts)?,
        "window closed"
    );
    Ok(())
}
