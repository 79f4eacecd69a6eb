//! Sending to queues, topics and streams.

mod batcher;
mod deduplication;
#[cfg(feature = "s3")]
mod offload;
mod prepare;
mod rounds;
#[cfg(feature = "cli")]
mod rules;
mod shared_calls;
mod stopped_keys;
mod trace;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use aws_config::SdkConfig;
use serde::Serialize;

pub(crate) use deduplication::FieldHasher;
#[cfg(feature = "cli")]
pub(crate) use rounds::INTERRUPTED;
use shared_calls::SharedCalls;
#[cfg(feature = "cli")]
pub(crate) use stopped_keys::EARLIER_NOT_SENT;
pub(crate) use stopped_keys::StoppedKeys;

#[cfg(feature = "kinesis")]
use crate::aws::kinesis::StreamEndpoint;
#[cfg(feature = "sns")]
use crate::aws::sns::TopicEndpoint;
use crate::aws::{Aws, Clients, SendTarget};
use crate::record::{Error, Outgoing};

/// Sends to one queue, topic or stream, in batches, with retries. Cheap to clone.
///
/// Concurrent sends through one sender and its clones share calls. A message that a handler sends continues its
/// record's trace, and on a FIFO queue or topic a retry of that handler [does not repeat it](Outgoing::deduplication_id).
///
/// ```no_run
/// use pollwright::{Outgoing, Sender};
///
/// # async fn example(config: aws_config::SdkConfig) -> Result<(), Box<dyn std::error::Error>> {
/// let invoices = Sender::queue(&config, "invoices.fifo").await?;
/// invoices.send(Outgoing::json(&[17, 250])?.key("customer-9")).await?;
/// # Ok(()) }
/// ```
#[derive(Debug, Clone)]
pub struct Sender {
    calls: Arc<SharedCalls>,
    has_warned: Arc<AtomicBool>,
    #[cfg(feature = "s3")]
    offload: Option<(aws_sdk_s3::Client, String)>,
    #[cfg(feature = "s3")]
    aws: Aws,
}

/// Some messages were not sent. All the others were.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{} not sent; the first, at index {}, because {}", unsent.len(), unsent[0].0, unsent[0].1)]
#[non_exhaustive]
pub struct SendError {
    /// The index of each, in order, and the reason. One that timed out may have arrived all the same.
    pub unsent: Vec<(usize, String)>,
}

impl Sender {
    /// Finds a queue by name, URL or ARN.
    pub async fn queue(config: &SdkConfig, queue: &str) -> Result<Self, Error> {
        let aws = Aws::new(config.clone());
        let queue = Clients::new(aws.clone(), fastrand::Rng::new())
            .queue(&queue.parse().map_err(Error::settings)?)
            .await?;
        Ok(Self::new(Box::new(queue), aws))
    }

    /// Finds an SNS topic by name or ARN.
    ///
    /// With an ARN, `sns:Publish` is the only permission needed. A name also needs `sns:ListTopics`.
    #[cfg(feature = "sns")]
    pub async fn topic(config: &SdkConfig, topic: &str) -> Result<Self, Error> {
        let aws = Aws::new(config.clone());
        let topic = TopicEndpoint::find(&mut Clients::new(aws.clone(), fastrand::Rng::new()), topic).await?;
        Ok(Self::new(Box::new(topic), aws))
    }

    /// Finds a stream by name or ARN.
    #[cfg(feature = "kinesis")]
    pub async fn stream(config: &SdkConfig, stream: &str) -> Result<Self, Error> {
        let aws = Aws::new(config.clone());
        let stream =
            StreamEndpoint::find(&mut Clients::new(aws.clone(), fastrand::Rng::new()), stream).await?;
        Ok(Self::new(Box::new(stream), aws))
    }

    pub(crate) fn new(
        target: Box<dyn SendTarget>,
        #[cfg_attr(not(feature = "s3"), expect(unused_variables))] aws: Aws,
    ) -> Self {
        Self {
            calls: Arc::new(SharedCalls::new(target.into())),
            has_warned: Arc::default(),
            #[cfg(feature = "s3")]
            offload: None,
            #[cfg(feature = "s3")]
            aws,
        }
    }

    pub(crate) fn target(&self) -> &dyn SendTarget {
        &*self.calls.target
    }

    /// Puts messages over 256 KiB in this bucket, and sends a pointer as AWS's extended clients do.
    #[cfg(feature = "s3")]
    pub fn offload_to(self, bucket: &str) -> Result<Self, Error> {
        let client = Clients::new(self.aws.clone(), fastrand::Rng::new()).s3(None)?;
        Ok(Self { offload: Some((client, bucket.into())), ..self })
    }

    /// Sends one message.
    pub async fn send(&self, message: Outgoing) -> Result<(), SendError> {
        self.send_all([message]).await
    }

    /// Sends one value as JSON, to a standard queue or topic, or with a random key to a stream.
    pub async fn send_json(&self, body: &impl Serialize) -> Result<(), SendError> {
        self.send(Outgoing::json(body).map_err(|error| SendError { unsent: vec![(0, error.to_string())] })?)
            .await
    }

    /// Sends many messages. On a FIFO queue or topic, or a stream, each key's arrive in this order, and none is
    /// sent after one of its key has failed for good.
    ///
    /// Faults are retried for about half a minute. A retry can duplicate a message, except on a FIFO queue or topic.
    pub async fn send_all(&self, messages: impl IntoIterator<Item = Outgoing>) -> Result<(), SendError> {
        self.send_part(messages, &mut StoppedKeys::default(), || false).await
    }

    /// Sends one part of a longer input, and adds the keys that fail to `stopped`, to be left out of later parts.
    ///
    /// Once `must_stop` says so, the calls under way are finished, and the other messages are left unsent.
    pub(crate) async fn send_part(
        &self,
        messages: impl IntoIterator<Item = Outgoing>,
        stopped: &mut StoppedKeys,
        must_stop: fn() -> bool,
    ) -> Result<(), SendError> {
        let faults = self.send_each(messages, stopped, must_stop).await;
        let unsent: Vec<_> = faults.into_iter().map(|(index, fault)| (index, fault.to_string())).collect();
        if unsent.is_empty() { Ok(()) } else { Err(SendError { unsent }) }
    }

    /// Like [`send_part`](Self::send_part), but it tells what kind of fault each unsent message met.
    pub(crate) async fn send_each(
        &self,
        messages: impl IntoIterator<Item = Outgoing>,
        stopped: &mut StoppedKeys,
        must_stop: fn() -> bool,
    ) -> Vec<rounds::Unsent> {
        let prepared = self.prepare_all(messages.into_iter().collect()).await;
        rounds::send(&self.calls, prepared, stopped, must_stop).await
    }
}
