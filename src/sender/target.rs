//! What a queue and a stream each take, and their batch calls.

use std::time::Duration;

use crate::aws::sqs::{self, MAX_ENTRIES, MAX_MESSAGE_SIZE};
use crate::aws::{AwsError, QueueEndpoint};
use crate::record::Outgoing;

const DEADLINE: Duration = Duration::from_secs(15);

#[derive(Debug)]
pub(super) enum Target {
    Queue(QueueEndpoint),
    #[cfg(feature = "kinesis")]
    Stream {
        client: aws_sdk_kinesis::Client,
        arn: std::sync::Arc<str>,
        label: String,
    },
}

impl Target {
    pub fn is_ordered(&self) -> bool {
        !matches!(self, Self::Queue(queue) if !queue.is_fifo)
    }

    /// The most entries and bytes in a batch.
    pub fn limits(&self) -> (usize, usize) {
        match self {
            Self::Queue(_) => (MAX_ENTRIES, MAX_MESSAGE_SIZE),
            // Partition keys count too, and may take an eighth of a megabyte.
            #[cfg(feature = "kinesis")]
            Self::Stream { .. } => (500, 4 << 20),
        }
    }

    pub fn explain(&self, fault: &AwsError) -> String {
        match self {
            Self::Queue(queue) => fault.explain("sqs:SendMessage", &queue.label),
            #[cfg(feature = "kinesis")]
            Self::Stream { label, .. } => fault.explain("kinesis:PutRecords", label),
        }
    }

    /// Refuses what could never be sent, and fills in what must stay the same over retries.
    pub fn complete(&self, mut message: Outgoing) -> Result<Outgoing, String> {
        let random = || format!("{:032x}", fastrand::u128(..));
        let refusal = match self {
            Self::Queue(queue) => {
                let refusal = match () {
                    () if message.body.is_empty() || std::str::from_utf8(&message.body).is_err() => {
                        Some("a queue takes only text, and not empty")
                    }
                    () if message.size() > MAX_MESSAGE_SIZE => {
                        Some("a queue takes 1 MiB; offload larger messages to S3")
                    }
                    () if message.attributes.len() > 10 => {
                        Some("a queue takes ten attributes, of which offloading needs one")
                    }
                    () if message.delay > Duration::from_secs(15 * 60) => {
                        Some("a delay can be 15 minutes at most")
                    }
                    () if queue.is_fifo && message.key.is_none() => Some("a FIFO queue needs a key"),
                    () if queue.is_fifo && !message.delay.is_zero() => Some("a FIFO queue takes no delay"),
                    () if !queue.is_fifo && message.deduplication_id.is_some() => {
                        Some("only a FIFO queue deduplicates")
                    }
                    () => None,
                };
                message.deduplication_id = message.deduplication_id.or_else(|| queue.is_fifo.then(random));
                refusal
            }
            #[cfg(feature = "kinesis")]
            Self::Stream { .. } => {
                // The marker of an offloaded payload is the one attribute that a reader can do without.
                message.attributes.retain(|name, _| !crate::payload::Pointer::is_marker(name));
                let has_extras = !message.attributes.is_empty()
                    || !message.delay.is_zero()
                    || message.deduplication_id.is_some();
                match message.key.get_or_insert_with(random).chars().count() {
                    _ if has_extras => Some("a stream takes no attributes, delay or deduplication id"),
                    1..=256 => None,
                    _ => Some("a partition key has 1 to 256 characters"),
                }
            }
        };
        refusal.map_or(Ok(message), |refusal| Err(refusal.into()))
    }

    /// A result for each message.
    pub async fn send(&self, batch: &[&Outgoing]) -> Result<Vec<Result<(), AwsError>>, AwsError> {
        match self {
            Self::Queue(queue) => sqs::send_batch(queue, batch, DEADLINE).await,
            #[cfg(feature = "kinesis")]
            Self::Stream { client, arn, .. } => {
                let entry = |message: &&Outgoing| {
                    let entry = aws_sdk_kinesis::types::PutRecordsRequestEntry::builder()
                        .data(message.body.to_vec().into());
                    entry.set_partition_key(message.key.clone()).build().expect("the data is set")
                };
                let request = client
                    .put_records()
                    .stream_arn(&**arn)
                    .set_records(Some(batch.iter().map(entry).collect()));
                let mut results = crate::aws::call(DEADLINE, request.send()).await?.records.into_iter();
                let result = |_| match results.next() {
                    Some(entry) if entry.sequence_number.is_some() => Ok(()),
                    Some(entry) => Err(AwsError::of_entry(
                        entry.error_code().unwrap_or_default(),
                        entry.error_message().unwrap_or_default(),
                        false,
                    )),
                    None => Err(AwsError::transient("the reply left this entry out")),
                };
                Ok(batch.iter().map(result).collect())
            }
        }
    }
}
