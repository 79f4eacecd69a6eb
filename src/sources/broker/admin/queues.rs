//! A broker's queues, by name and by address.

use std::sync::Arc;

use async_trait::async_trait;
use percent_encoding::percent_decode_str;

use super::BrokerAdmin;
use super::target::BrokerTarget;
use crate::aws::{Clients, SendTarget};
use crate::record::Error;
use crate::source::MappingSettings;
use crate::source::admin::{NativeQueues, QueueBrowser};
use crate::sources::broker::{BrokerUrl, Connector};

#[async_trait(?Send)]
impl<B: BrokerAdmin> NativeQueues for B {
    fn consumed<'a>(&'a self, _mapping: &'a MappingSettings) -> &'a str {
        &self.broker().queue
    }

    fn default_dead_letter(&self) -> Option<&str> {
        self.default_dead_letter_queue()
    }

    fn address_of(&self, queue: &str) -> String {
        self.broker().origin(queue)
    }

    /// Any host of a failover stands for the broker.
    fn queue_at(&self, address: &str) -> Option<String> {
        let (place, queue) = address.split_once("?queue=")?;
        let [named] = &BrokerUrl::parse_list(place, self.broker().protocol).ok()?[..] else { return None };
        let is_same = |url: &BrokerUrl| {
            url.host.eq_ignore_ascii_case(&named.host)
                && url.port == named.port
                && url.virtual_host_or_default() == named.virtual_host_or_default()
        };
        let is_here = named.credentials.is_none() && self.broker().urls().ok()?.iter().any(is_same);
        let queue = percent_decode_str(queue).decode_utf8().ok()?;
        (is_here && !queue.is_empty()).then(|| queue.into())
    }

    async fn depth(
        &self,
        clients: &mut Clients,
        mapping: &MappingSettings,
        queue: &str,
    ) -> Result<Option<u64>, Error> {
        let connector = connector_for(self, clients, mapping, queue).await?;
        Ok(B::inspect(&connector, queue).await?.map(|figures| figures.ready))
    }

    async fn target(
        &self,
        clients: &mut Clients,
        mapping: &MappingSettings,
        queue: &str,
    ) -> Result<Box<dyn SendTarget>, Error> {
        let connector = connector_for(self, clients, mapping, queue).await?;
        // So that a wrong login or name is one error, and not one for each message.
        B::inspect(&connector, queue).await?;
        let publisher = B::publisher(Arc::new(connector), queue);
        Ok(Box::new(BrokerTarget { publisher, adapt: B::adapt }))
    }

    async fn browse(
        &self,
        clients: &mut Clients,
        mapping: &MappingSettings,
        queue: &str,
    ) -> Result<Box<dyn QueueBrowser>, Error> {
        let connector = connector_for(self, clients, mapping, queue).await?;
        self.browser(Arc::new(connector), queue).await
    }
}

/// The name may be from the command line, or from a dead letter.
async fn connector_for<B: BrokerAdmin>(
    own: &B,
    clients: &mut Clients,
    mapping: &MappingSettings,
    queue: &str,
) -> Result<Connector, Error> {
    B::check_name(queue)
        .map_err(|problem| Error::settings(format!("the queue's name {queue:.300?} {problem}")))?;
    Connector::new(own.broker(), mapping, clients).await
}
