//! A settings file, and the live resources that it names.

use std::path::PathBuf;

use crate::Error;
use crate::aws::{Aws, Clients, QueueEndpoint};
use crate::kinesis::Consumer;
use crate::settings::address::Destination;
use crate::settings::{self, MappingSettings, SourceSettings, WorkerSettings};
use crate::sqs::{Description, describe};

#[derive(clap::Args)]
pub(super) struct Config {
    /// The worker's settings file
    #[arg(long, value_name = "FILE", env = "POLLWRIGHT_CONFIG")]
    pub config: PathBuf,
}

impl Config {
    /// The checked settings, with only the mappings that are enabled.
    pub fn read(&self) -> Result<(WorkerSettings, Vec<MappingSettings>), Error> {
        let mut worker = WorkerSettings::default();
        let mappings: Vec<_> = settings::read_file(&self.config, &mut worker)?
            .into_iter()
            .map(|mapping| mapping.settings)
            .collect();
        settings::check(&worker, &mappings)?;
        if mappings.is_empty() {
            return Err(super::mistake(format!("{} has no mappings", self.config.display())));
        }
        if !mappings.iter().any(|mapping| mapping.enabled) {
            return Err(super::mistake(format!(
                "every mapping in {} has `enabled = false`",
                self.config.display()
            )));
        }
        Ok((worker, mappings.into_iter().filter(|mapping| mapping.enabled).collect()))
    }
}

pub(super) async fn environment() -> aws_config::SdkConfig {
    aws_config::load_defaults(aws_config::BehaviorVersion::latest()).await
}

pub(super) async fn clients() -> Clients {
    Clients::new(Aws::load(None).await, fastrand::Rng::new())
}

pub(super) struct LiveQueue {
    pub endpoint: QueueEndpoint,
    pub about: Description,
}

pub(super) async fn queue(clients: &mut Clients, address: &str) -> Result<LiveQueue, Error> {
    let endpoint = clients.queue(&address.parse().map_err(Error::Settings)?).await?;
    Ok(LiveQueue { about: describe(clients, &endpoint).await?, endpoint })
}

pub(super) enum LiveSource {
    Queue(Box<LiveQueue>),
    Stream(Box<Consumer>),
}

/// What one mapping reads, and where its dead letters go.
pub(super) struct Live {
    pub source: LiveSource,
    pub dead_letter_queue: Option<LiveQueue>,
    /// The bucket and the prefix.
    pub dead_letter_bucket: Option<(String, String)>,
}

pub(super) async fn find(clients: &mut Clients, mapping: &MappingSettings) -> Result<Live, Error> {
    let (source, redrive_target) = match &mapping.source {
        SourceSettings::Queue(_) => {
            let queue = queue(clients, &mapping.address).await?;
            let target = queue.about.redrive.as_ref().map(|redrive| redrive.target.clone());
            (LiveSource::Queue(Box::new(queue)), target)
        }
        SourceSettings::Stream(stream) => {
            (LiveSource::Stream(Box::new(Consumer::find(clients, mapping, stream).await?)), None)
        }
    };
    let mut live = Live { source, dead_letter_queue: None, dead_letter_bucket: None };
    if let Some(address) = mapping.dead_letter.clone().or(redrive_target) {
        match address.parse().map_err(Error::Settings)? {
            Destination::Queue(_) => live.dead_letter_queue = Some(queue(clients, &address).await?),
            Destination::Bucket { name, prefix } => live.dead_letter_bucket = Some((name, prefix)),
        }
    }
    Ok(live)
}
