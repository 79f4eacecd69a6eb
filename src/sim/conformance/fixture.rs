//! How the suite creates and fills a source.

use async_trait::async_trait;

use crate::record::Message;
use crate::sim::Sim;
use crate::source::{Consumer, ConsumerConfig, Mapping, SourceError};

/// Creates and fills the sources of a [`Conformance`](super::Conformance) run.
///
/// Each check has its own `name`, and its own simulator, which holds its dead letters.
#[async_trait(?Send)]
pub trait Fixture {
    /// Creates an empty source, and returns a mapping that several workers can use.
    ///
    /// The suite sets the mapping's concurrency, backoff, attempts and dead-letter destination.
    async fn create(&self, sim: &Sim, name: &str) -> Result<Mapping, SourceError>;

    /// Adds these messages to that source, in order.
    async fn send(&self, sim: &Sim, name: &str, messages: &[Message]) -> Result<(), SourceError>;
}

pub(super) struct ConfigFixture<F>(pub F);

#[async_trait(?Send)]
impl<S: ConsumerConfig, F: Fn(&str) -> S> Fixture for ConfigFixture<F> {
    async fn create(&self, _: &Sim, name: &str) -> Result<Mapping, SourceError> {
        let config = self.0(name);
        config.provision().await?;
        Ok(config.into())
    }

    async fn send(&self, _: &Sim, name: &str, messages: &[Message]) -> Result<(), SourceError> {
        let consumer = self.0(name).open().await?;
        for message in messages {
            consumer.send(message).await?;
        }
        consumer.close().await
    }
}
