//! A Firehose transform function in front of a sink.

#[cfg(feature = "lambda")]
mod adapter;
mod event;
mod reply;

use std::collections::VecDeque;
use std::sync::atomic::{AtomicUsize, Ordering};

use async_trait::async_trait;
use bytes::Bytes;

#[cfg(feature = "lambda")]
pub use adapter::{firehose_transform, firehose_transform_service};
#[cfg(all(feature = "cli", unix))]
pub(crate) use event::MAX_EVENT_BYTES;
use event::TransformEvent;
use reply::Transformed;

use super::stage::{SinkStage, StagedSink, pass_on_explaining};
use crate::handler::{BatchHandler, Outcomes, RecordKey};
use crate::lambda::{Invoke, settings_of};
use crate::payload::Binary;
use crate::record::{Failure, FailureKind, Record, Signals};

/// A function may return more than it got, and `max_buffer` counts only what it got. Once a batch has grown to this
/// many times its size, the rest of it waits for the next call.
const MOST_GROWTH: usize = 2;
/// A small batch may grow to this.
const FREE_BYTES: usize = 8 << 20;
/// Half of Lambda's limit.
const WANTED_REPLY_BYTES: f64 = (3 << 20) as f64;
const SMALLEST_EVENT_BYTES: usize = 16 << 10;

#[derive(Clone, Copy)]
pub(crate) struct TransformRules {
    /// An event is closed at this size, or sooner if the function's replies are large.
    pub most_event_bytes: usize,
    /// Whether a key goes on after one of its records is `ProcessingFailed`.
    pub passes_rejects: bool,
}

impl TransformRules {
    /// The size is Firehose's default. It leaves a function room to return several times what it got.
    pub const USUAL: Self = Self { most_event_bytes: 1 << 20, passes_rejects: false };
}

/// `sink`, behind `function`.
pub(crate) fn transformed(
    function: impl Invoke,
    rules: TransformRules,
    sink: impl BatchHandler<Binary>,
) -> impl BatchHandler<Binary> {
    let event_bytes = AtomicUsize::new(rules.most_event_bytes);
    StagedSink { stage: TransformStage { function, rules, event_bytes }, sink }
}

struct TransformStage<I> {
    function: I,
    rules: TransformRules,
    /// The size at which the next event is closed.
    event_bytes: AtomicUsize,
}

impl<I: Invoke> TransformStage<I> {
    /// Also sizes the next event, so that its reply fits even if the function multiplies its data.
    async fn invoke(&self, event: Vec<u8>, source_arn: &str, signals: &Signals) -> Result<Bytes, Failure> {
        let sent = event.len();
        let reply = self.function.invoke(event, source_arn, signals).await;
        let fitting = match &reply {
            Ok(reply) => (sent as f64 * WANTED_REPLY_BYTES / reply.len().max(1) as f64) as usize,
            // The reply may have been too large.
            Err(_) => sent / 2,
        };
        self.event_bytes
            .store(fitting.clamp(SMALLEST_EVENT_BYTES, self.rules.most_event_bytes), Ordering::Relaxed);
        reply
    }
}

#[async_trait]
impl<I: Invoke> SinkStage for TransformStage<I> {
    /// A sink's batch may be far larger than a function's event, so it takes several calls. If one fails whole, so
    /// does the batch, before anything is stored, and the engine halves it to find the record at fault.
    async fn run(
        &self,
        records: Vec<Record<Binary>>,
        sink: &dyn BatchHandler<Binary>,
    ) -> Result<Outcomes, Failure> {
        let Some(signals) = records.first().map(Record::signals) else { return Ok(Outcomes::new()) };
        let mapping = settings_of(&signals);
        let source_arn = mapping.source.event_format().source_arn(records[0].message()).to_owned();
        let size: usize = records.iter().map(|record| record.body.0.len()).sum();
        let most_bytes = FREE_BYTES.max(MOST_GROWTH * size);
        let mut waiting = VecDeque::from(records);
        let mut progress = TransformProgress::default();
        while !waiting.is_empty() && progress.bytes < most_bytes {
            let event_bytes = self.event_bytes.load(Ordering::Relaxed);
            let event = TransformEvent::fill(&mut waiting, event_bytes, &mut progress.outcomes)?;
            if event.records.is_empty() {
                continue;
            }
            let json = event.to_json(signals.mapping(), &source_arn)?;
            let reply = self.invoke(json, &source_arn, &signals).await?;
            let results = reply::read(&reply, &event.places)?;
            for (record, result) in event.records.into_iter().zip(results) {
                progress.add(record, result, self.rules);
            }
        }
        for record in waiting {
            progress.outcomes.set(&record, Err(Failure::untried()));
        }
        pass_on_explaining(sink, progress.outputs, progress.outcomes, blame_output).await
    }
}

/// A dead letter has the source's body, which is not what the sink rejected.
fn blame_output(failure: Failure) -> Failure {
    if failure.kind() != FailureKind::Reject {
        return failure;
    }
    failure.reworded(|reason| match reason.strip_prefix("the body ") {
        Some(problem) => format!("the transform's output {problem}"),
        None => format!("the transform's output was rejected: {reason}"),
    })
}

#[derive(Default)]
struct TransformProgress {
    /// Those of the records that will not reach the sink.
    outcomes: Outcomes,
    outputs: Vec<Record<Binary>>,
    bytes: usize,
}

impl TransformProgress {
    fn add(&mut self, record: Record<Binary>, result: Result<Transformed, Failure>, rules: TransformRules) {
        match result {
            _ if self.outcomes.is_blocked(&record) => self.outcomes.set(&record, Err(Failure::untried())),
            Err(mut failure) if rules.passes_rejects && failure.kind() == FailureKind::Reject => {
                failure.is_from_sink = true;
                self.outcomes.insert(RecordKey::of(&record), Err(failure));
            }
            Err(failure) => self.outcomes.set(&record, Err(failure)),
            Ok(Transformed::Dropped) => self.outcomes.set(&record, Ok(())),
            Ok(Transformed::Kept { data, partition_keys }) => {
                self.bytes += data.len();
                let mut output = record.map(|_| Binary(data));
                if !partition_keys.0.is_empty() {
                    output = output.with_extension(partition_keys);
                }
                self.outputs.push(output);
            }
        }
    }
}
