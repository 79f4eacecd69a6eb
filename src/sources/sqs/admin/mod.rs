//! SQS's part of the `pollwright` command.

mod import;
mod resource;
mod samples;

use std::collections::HashMap;

use async_trait::async_trait;
use aws_sdk_sqs::types::QueueAttributeName;
use serde_json::{Value, json};

use super::config::QueueSettings;
use super::open::BACKSTOP;
use crate::aws::sqs::LiveQueue;
use crate::aws::{Clients, QueueAddress};
use crate::config::DEFAULT_MAX_ATTEMPTS;
use crate::record::Error;
use crate::source::MappingSettings;
use crate::source::admin::{Emulator, Figures, MappingImport, SampleFormat, SourceAdmin, SourceResource};
use resource::{DEPTH_FIGURES, SourceQueue};

/// The highest `maxReceiveCount` that SQS allows.
const MOST_RECEIVES: u32 = 1000;
/// This much of a name leaves room for `-dlq.fifo` within SQS's 80 characters.
const LONGEST_STEM: usize = 71;

#[async_trait(?Send)]
impl SourceAdmin for QueueSettings {
    fn service_name(&self) -> &'static str {
        "SQS"
    }

    async fn find(
        &self,
        clients: &mut Clients,
        mapping: &MappingSettings,
    ) -> Result<Option<Box<dyn SourceResource>>, Error> {
        let queue = LiveQueue::find(clients, &mapping.address).await?;
        Ok(Some(Box::new(SourceQueue { queue, own: self.clone() })))
    }

    fn blank_figures(&self) -> Figures {
        DEPTH_FIGURES.map(|name| (name, Value::Null)).into()
    }

    /// A mapping with no `dead_letter` gets a DLQ, and a redrive policy that leads there.
    async fn provision(&self, emulator: &mut Emulator, mapping: &MappingSettings) -> Result<(), Error> {
        let address: QueueAddress = mapping.address.parse().map_err(Error::settings)?;
        let mut attributes = HashMap::new();
        if mapping.dead_letter.is_none() {
            let dlq = QueueAddress { name: dlq_name(&address.name), ..address.clone() };
            let policy = json!({
                "deadLetterTargetArn": emulator.dead_letter_queue(&dlq).await?,
                "maxReceiveCount": max_receive_count(mapping, self),
            });
            attributes.insert(QueueAttributeName::RedrivePolicy, policy.to_string());
        }
        emulator.queue(&address, attributes).await.map(drop)
    }

    fn consumed_queue<'a>(&self, mapping: &'a MappingSettings) -> Option<&'a str> {
        Some(&mapping.address)
    }

    fn samples(&self) -> Option<&dyn SampleFormat> {
        Some(self)
    }

    fn import(&self) -> Option<&dyn MappingImport> {
        Some(self)
    }
}

fn dlq_name(queue: &str) -> String {
    let stem = queue.trim_end_matches(".fifo");
    let suffix = &queue[stem.len()..];
    format!("{}-dlq{suffix}", &stem[..stem.len().min(LONGEST_STEM)])
}

/// SQS counts deploys and outages too, so its limit is only a backstop, unless it is all that there is.
fn max_receive_count(mapping: &MappingSettings, own: &QueueSettings) -> u32 {
    if own.native_redrive {
        return DEFAULT_MAX_ATTEMPTS;
    }
    (4 * mapping.max_attempts.unwrap_or(0)).clamp(BACKSTOP, MOST_RECEIVES)
}
