//! What the brokers share of the `pollwright` command. Each supplies its own part as a [`BrokerAdmin`].

mod browsing;
mod import;
mod provision;
mod queues;
mod resource;
mod samples;
mod target;

use std::sync::Arc;

use async_trait::async_trait;
use serde_json::Value;

pub(crate) use browsing::browsed;
pub(crate) use import::LambdaEngine;
pub(crate) use samples::{queue_in_sample_arn, sample_arn};

use super::{BrokerSettings, Connector};
use crate::aws::Clients;
use crate::record::{Error, Message, Outgoing};
use crate::source::admin::{
    CheckFindings, Emulator, Figures, MappingImport, NativeQueues, QueueBrowser, SampleFormat, SourceAdmin,
    SourceResource,
};
use crate::source::{DeadLetterDestination, MappingSettings, SourceConfig};
use resource::BrokerQueue;

/// A broker's settings, as the commands use them.
#[async_trait(?Send)]
pub(crate) trait BrokerAdmin: SourceConfig + Clone {
    /// The product in a sentence.
    const PRODUCT: &'static str;
    /// How Lambda's mappings treat it.
    const IN_LAMBDA: LambdaEngine;
    /// A field of a record in Lambda's event that no other source's has.
    const TELLING_FIELD: &'static str;

    fn broker(&self) -> &BrokerSettings;

    /// Where dead letters go on the broker if `dead_letter` is not set.
    fn default_dead_letter_queue(&self) -> Option<&'static str> {
        None
    }

    /// Refuses a name that the broker would not take for one queue. The problem follows "the name".
    fn check_name(queue: &str) -> Result<(), &'static str>;

    /// Makes a record of `invoke` one from the mapping's own queue.
    fn place_sample(&self, message: &mut Message);

    /// Logs in, and fails if the queue is known not to exist. It takes no message.
    async fn inspect(connector: &Connector, queue: &str) -> Result<Option<QueueFigures>, Error>;

    /// What else `check` finds, once the mapping's queue has passed [`inspect`](Self::inspect).
    async fn check(&self, connector: &Connector, mapping: &MappingSettings) -> Result<CheckFindings, Error>;

    /// Creates a queue unless it exists, and returns its state for the table of `dev up`.
    async fn declare(connector: &Connector, queue: &str) -> Result<&'static str, Error>;

    /// It waits for the broker to confirm each message.
    fn publisher(connector: Arc<Connector>, queue: &str) -> Box<dyn DeadLetterDestination>;

    /// The message as this broker is to get it, or why it cannot.
    fn adapt(message: Outgoing) -> Result<Outgoing, String>;

    async fn browser(&self, connector: Arc<Connector>, queue: &str) -> Result<Box<dyn QueueBrowser>, Error>;
}

#[derive(Clone, Copy)]
pub(crate) struct QueueFigures {
    /// The messages that no consumer holds.
    pub ready: u64,
    pub consumers: u64,
}

#[async_trait(?Send)]
impl<B: BrokerAdmin> SourceAdmin for B {
    fn service_name(&self) -> &'static str {
        B::PRODUCT
    }

    /// It connects to nothing yet, since `policy` is often run where the broker cannot be reached.
    async fn find(
        &self,
        clients: &mut Clients,
        _mapping: &MappingSettings,
    ) -> Result<Option<Box<dyn SourceResource>>, Error> {
        Ok(Some(Box::new(BrokerQueue::new(self.clone(), clients))))
    }

    fn blank_figures(&self) -> Figures {
        resource::FIGURES.map(|name| (name, Value::Null)).into()
    }

    async fn provision(&self, emulator: &mut Emulator, mapping: &MappingSettings) -> Result<(), Error> {
        provision::run(self, emulator, mapping).await
    }

    fn provisions_in_aws(&self) -> bool {
        self.broker().secret.is_some()
    }

    fn endpoint_variable(&self) -> Option<&'static str> {
        Some("AWS_ENDPOINT_URL_SECRETS_MANAGER")
    }

    fn native_queues(&self) -> Option<&dyn NativeQueues> {
        Some(self)
    }

    fn complete_sample(&self, message: &mut Message) {
        self.place_sample(message);
    }

    fn samples(&self) -> Option<&dyn SampleFormat> {
        Some(self)
    }

    fn import(&self) -> Option<&dyn MappingImport> {
        Some(self)
    }
}
