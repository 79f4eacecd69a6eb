//! Keeps a copy of each source record before it goes any further.

use std::collections::BTreeSet;

use async_trait::async_trait;
use parking_lot::Mutex;
use serde::Serialize;

use super::stage::{SinkStage, StagedSink, pass_on};
use crate::dead_letter::ExportedContent;
use crate::handler::{BatchHandler, Outcomes, RecordKey};
use crate::payload::Binary;
use crate::record::{Failure, Outgoing, Record, SourceDetails};
use crate::source::MappingSettings;

/// Beyond this many records, the oldest are forgotten, and so are copied again if they come back.
const MOST_REMEMBERED: usize = 250_000;

/// Stores each record in `backup`, and then passes it to `sink`. It is acknowledged only once both have stored it.
///
/// `backup`, usually an S3 sink, gets a line of JSON for each record, with its `id`, `arrived_at`, `key`,
/// `attributes` and a broker's `properties`, and its `body` as text or else as `body_base64`. So it can take any
/// record, such as one that `sink` will reject, and `pollwright dlq import` can send its lines again.
pub fn with_backup(
    backup: impl BatchHandler<Binary>,
    sink: impl BatchHandler<Binary>,
) -> impl BatchHandler<Binary> {
    StagedSink { stage: BackupStage { backup, copied: Mutex::default() }, sink }
}

struct BackupStage<B> {
    backup: B,
    /// The serial numbers of the deliveries that the backup has, and that may run again. Without them, each
    /// retry in an outage of the sink would write another copy.
    copied: Mutex<BTreeSet<u64>>,
}

#[async_trait]
impl<B: BatchHandler<Binary>> SinkStage for BackupStage<B> {
    async fn run(
        &self,
        records: Vec<Record<Binary>>,
        sink: &dyn BatchHandler<Binary>,
    ) -> Result<Outcomes, Failure> {
        let mut outcomes = Outcomes::new();
        let mut ready = Vec::with_capacity(records.len());
        let batch: Vec<_> = records.iter().map(|record| (RecordKey::of(record), serial(record))).collect();
        let copies = self.copy(&records).await?;
        for (record, copy) in records.into_iter().zip(copies) {
            match copy {
                Err(failure) => outcomes.set(&record, Err(failure)),
                Ok(()) if outcomes.is_blocked(&record) => outcomes.set(&record, Err(Failure::untried())),
                Ok(()) => ready.push(record),
            }
        }
        let outcomes = pass_on(sink, ready, outcomes).await?;
        // After a failure, even records that succeeded may run again, to keep their key's order.
        if batch.iter().all(|(key, _)| matches!(outcomes.of(&key.id, key.delivery), Some(Ok(())))) {
            let mut copied = self.copied.lock();
            batch.iter().for_each(|(_, serial)| _ = copied.remove(serial));
        }
        Ok(outcomes)
    }
}

impl<B: BatchHandler<Binary>> BackupStage<B> {
    /// Copies the records that have no copy yet. Returns, for every record, whether it now has one.
    async fn copy(&self, records: &[Record<Binary>]) -> Result<Vec<Result<(), Failure>>, Failure> {
        let is_new: Vec<bool> = {
            let copied = self.copied.lock();
            records.iter().map(|record| !copied.contains(&serial(record))).collect()
        };
        let new: Vec<_> =
            records.iter().zip(&is_new).filter(|(_, is_new)| **is_new).map(|(it, _)| it.clone()).collect();
        let encode = move || new.into_iter().map(as_line).collect::<serde_json::Result<Vec<_>>>();
        let lines = tokio::task::spawn_blocking(encode).await??;
        let stored = pass_on(&self.backup, lines, Outcomes::new()).await?;

        let mut copied = self.copied.lock();
        let mut results = Vec::with_capacity(records.len());
        for (record, is_new) in records.iter().zip(is_new) {
            let outcome = if is_new { stored.of(record.id(), record.delivery) } else { Some(Ok(())) };
            let result =
                outcome.unwrap_or_else(|| Err(Failure::retry("the backup gave no outcome for this record")));
            copied.extend(result.is_ok().then(|| serial(record)));
            results.push(result);
        }
        while copied.len() > MOST_REMEMBERED {
            copied.pop_first();
        }
        Ok(results)
    }
}

fn serial(record: &Record<Binary>) -> u64 {
    record.message().serial
}

/// The ordering key may be a whole shard's, as in a tumbling window.
fn producers_key(record: &Record<Binary>) -> Option<&str> {
    match record.source() {
        SourceDetails::Stream(stream) => stream.partition_key.as_deref(),
        SourceDetails::Queue(queue) => queue.group_id.as_deref().or(record.ordering_key()),
        _ => record.ordering_key(),
    }
}

/// Its fields are those of an exported dead letter.
#[derive(Serialize)]
struct BackupLine<'a> {
    id: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    arrived_at: Option<String>,
    #[serde(flatten)]
    content: ExportedContent<'a>,
}

/// The same record, with a line of the backup as its body.
fn as_line(record: Record<Binary>) -> serde_json::Result<Record<Binary>> {
    let (signals, message) = (record.signals(), record.message());
    let format = signals.settings::<MappingSettings>().map(|mapping| mapping.source.event_format());
    let original = Outgoing {
        key: producers_key(&record).map(str::to_owned),
        attributes: record.attributes().clone(),
        trace_header: format.and_then(|format| format.trace_header(message)).map(str::to_owned),
        properties: format.and_then(|format| format.properties(message)).map(Box::new),
        ..Outgoing::new(record.body.0.clone())
    };
    let time = record.sent_at().and_then(|time| jiff::Timestamp::try_from(time).ok());
    let arrived_at = time.map(|time| format!("{time:.3}"));
    let fields = BackupLine { id: record.id(), arrived_at, content: ExportedContent(&original) };
    let mut line = Vec::with_capacity(original.body.len() * 9 / 8 + 256);
    serde_json::to_writer(&mut line, &fields)?;
    Ok(record.map(|_| Binary(line.into())))
}
