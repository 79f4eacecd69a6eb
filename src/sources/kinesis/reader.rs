//! Pages of one shard's records, by polling or by enhanced fan-out.

use std::sync::Arc;
use std::time::Duration;

use aws_sdk_kinesis::primitives::DateTime;
use aws_sdk_kinesis::primitives::event_stream::EventReceiver;
use aws_sdk_kinesis::types::error::SubscribeToShardEventStreamError;
use aws_sdk_kinesis::types::{
    ShardIteratorType, StartingPosition, SubscribeToShardEvent, SubscribeToShardEventStream,
};
use tokio::time::{Instant, sleep_until, timeout};

use super::api::{DEADLINE, KinesisApi};
use super::event_limit::EventLimit;
use super::wire::{GetRecordsJson, GetRecordsRequest, KMS};
use crate::aws::{self, AwsError, ErrorKind};
use crate::record::with_causes;
use crate::sources::sharded::reply_limit::ReplyLimit;
use crate::sources::sharded::stream::{RawRecord, RecordPage, Start, arrival};

/// A page may be 10 MiB.
const READ_DEADLINE: Duration = Duration::from_secs(15);
/// A subscription sends an event every five seconds, even with no records.
const IDLE_LIMIT: Duration = Duration::from_secs(20);
/// Kinesis refuses a new subscription this soon after the last.
const RESUBSCRIBE_GAP: Duration = Duration::from_millis(5100);

type Subscription = Box<EventReceiver<SubscribeToShardEventStream, SubscribeToShardEventStreamError>>;

/// The place in a shard that Kinesis keeps for a reader. A new one has none, and starts where it is told.
#[derive(Default)]
pub(crate) struct ShardReader {
    iterator: Option<String>,
    events: Option<Subscription>,
    continuation: Option<Arc<str>>,
    subscribed_at: Option<Instant>,
    asked_at: Option<Instant>,
}

impl ShardReader {
    /// Gives up its place, so that records can be read again.
    pub fn rewind(&mut self) {
        *self = Self { subscribed_at: self.subscribed_at, ..Self::default() };
    }

    /// `from` is used whenever the place has to be found again, as when an iterator expires.
    pub async fn read(
        &mut self,
        api: &KinesisApi,
        shard: &str,
        from: Start,
        limit: usize,
        memory: &ReplyLimit,
    ) -> Result<RecordPage, AwsError> {
        match &api.consumer_arn {
            None => self.poll(api, shard, from, limit, memory).await,
            Some(consumer) => self
                .listen(api, consumer, shard, from, memory)
                .await
                .map_err(|error| error.needing("kinesis:SubscribeToShard")),
        }
    }

    async fn poll(
        &mut self,
        api: &KinesisApi,
        shard: &str,
        from: Start,
        limit: usize,
        memory: &ReplyLimit,
    ) -> Result<RecordPage, AwsError> {
        let asked_at = Instant::now();
        if self.iterator.is_none() {
            self.iterator = shard_iterator(api, shard, from).await?;
        }
        let request =
            GetRecordsRequest { shard_iterator: self.iterator.as_deref(), limit, stream_arn: &api.arn };
        let rehearse = |rehearsal| {
            api.client.get_records().stream_arn(&*api.arn).customize().interceptor(rehearsal).send()
        };
        let call = async { memory.read(api.reads.send(&request, rehearse).await?).await };
        let reply = aws::within(READ_DEADLINE, call).await;
        if reply.as_ref().is_err_and(|error| !error.kind.is_retryable()) {
            self.iterator = None;
        }
        let reply = reply?;
        let wire: GetRecordsJson = serde_json::from_slice(&reply).map_err(AwsError::unreadable)?;
        self.iterator = wire.next_shard_iterator;
        Ok(RecordPage {
            records: wire.records.into_iter().map(|record| record.0).collect(),
            behind: Duration::from_millis(wire.millis_behind_latest.unwrap_or(0)),
            is_last: self.iterator.is_none(),
            asked_at,
        })
    }

    async fn listen(
        &mut self,
        api: &KinesisApi,
        consumer: &str,
        shard: &str,
        from: Start,
        memory: &ReplyLimit,
    ) -> Result<RecordPage, AwsError> {
        loop {
            let mut events = match self.events.take() {
                Some(events) => events,
                None => self.subscribe(api, consumer, shard, &from, memory).await?,
            };
            let event = timeout(IDLE_LIMIT, events.recv())
                .await
                .map_err(|_| AwsError::transient("the subscription fell silent"))?;
            let event = event.map_err(|error| {
                let kind = error.as_service_error().map_or(ErrorKind::Transient, kind_in_subscription);
                AwsError::new(kind, with_causes(&error))
            })?;
            // No event means that the subscription's five minutes are over.
            self.events = event.is_some().then_some(events);
            if let Some(SubscribeToShardEventStream::SubscribeToShardEvent(event)) = event {
                return Ok(self.page_of(event));
            }
        }
    }

    async fn subscribe(
        &mut self,
        api: &KinesisApi,
        consumer: &str,
        shard: &str,
        from: &Start,
        memory: &ReplyLimit,
    ) -> Result<Subscription, AwsError> {
        if let Some(last) = self.subscribed_at {
            sleep_until(last + RESUBSCRIBE_GAP).await;
        }
        // At, and not after: if it names a record that was read, that one is dropped later.
        let start = self.continuation.clone().map_or(from.clone(), Start::At);
        let (kind, sequence, time) = position_fields(start);
        let position =
            StartingPosition::builder().r#type(kind).set_sequence_number(sequence).set_timestamp(time);
        let request = api.client.subscribe_to_shard().consumer_arn(consumer).shard_id(shard);
        let request = request.starting_position(position.build().expect("the type is set")).customize();
        let request = request.interceptor(EventLimit(Arc::clone(&memory.spare)));
        self.asked_at = Some(Instant::now());
        let reply = aws::call(IDLE_LIMIT, request.send()).await;
        if reply.as_ref().is_err_and(|error| error.kind == ErrorKind::BadRequest) {
            self.continuation = None;
        }
        let events = Box::new(reply?.event_stream);
        self.subscribed_at = Some(Instant::now());
        Ok(events)
    }

    fn page_of(&mut self, event: SubscribeToShardEvent) -> RecordPage {
        let is_last = event.continuation_sequence_number.is_empty() || !event.child_shards().is_empty();
        // LocalStack says 0 until it has sent a record.
        self.continuation =
            Some(event.continuation_sequence_number.into()).filter(|number: &Arc<str>| &**number != "0");
        let records = event.records.into_iter().map(|record| RawRecord {
            sequence: record.sequence_number.into(),
            key: record.partition_key.filter(|key| !key.is_empty()).map(Arc::from),
            data: record.data.into_inner().into(),
            arrived_at: arrival(record.approximate_arrival_timestamp.map(|time| time.as_secs_f64())),
            is_encrypted: record.encryption_type.is_some_and(|kind| kind.as_str() == KMS),
        });
        RecordPage {
            records: records.collect(),
            behind: Duration::from_millis(event.millis_behind_latest.unsigned_abs()),
            is_last,
            asked_at: self.asked_at.expect("an event comes from a subscription"),
        }
    }
}

async fn shard_iterator(api: &KinesisApi, shard: &str, from: Start) -> Result<Option<String>, AwsError> {
    let (kind, sequence, time) = position_fields(from);
    let request = api.client.get_shard_iterator().stream_arn(&*api.arn).shard_id(shard);
    let request =
        request.shard_iterator_type(kind).set_starting_sequence_number(sequence).set_timestamp(time);
    let reply = aws::call(DEADLINE, request.send()).await;
    Ok(reply.map_err(|error| error.needing("kinesis:GetShardIterator"))?.shard_iterator)
}

/// Whether Kinesis refused the sequence number that it was asked to start at.
pub(crate) fn is_unknown_position(error: &AwsError) -> bool {
    let text = error.to_string();
    text.starts_with("InvalidArgument") && text.to_lowercase().replace(' ', "").contains("sequencenumber")
}

/// Such an error is named in a header of its frame, and so may have no code.
fn kind_in_subscription(error: &SubscribeToShardEventStreamError) -> ErrorKind {
    use SubscribeToShardEventStreamError as Error;
    match error {
        Error::KmsThrottlingException(_) => ErrorKind::Throttled,
        Error::ResourceInUseException(_) => ErrorKind::Busy,
        Error::ResourceNotFoundException(_) => ErrorKind::Missing,
        Error::KmsAccessDeniedException(_)
        | Error::KmsDisabledException(_)
        | Error::KmsInvalidStateException(_)
        | Error::KmsNotFoundException(_)
        | Error::KmsOptInRequired(_) => ErrorKind::Misconfigured,
        _ => ErrorKind::Transient,
    }
}

fn position_fields(start: Start) -> (ShardIteratorType, Option<String>, Option<DateTime>) {
    match start {
        Start::Oldest => (ShardIteratorType::TrimHorizon, None, None),
        Start::Time(time) => (ShardIteratorType::AtTimestamp, None, Some(time.into())),
        Start::At(sequence) => (ShardIteratorType::AtSequenceNumber, Some(sequence.to_string()), None),
        Start::After(sequence) => (ShardIteratorType::AfterSequenceNumber, Some(sequence.to_string()), None),
    }
}
