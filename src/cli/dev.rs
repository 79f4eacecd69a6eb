//! `dev up`

use super::resources::{self, ConfigArgs};
use super::{CommandResult, Output, config_error};
use crate::aws::may_be_aws;
use crate::control::ControlTable;
use crate::dead_letter::Destination;
use crate::record::Error;
use crate::sinks::settings::SinkSettings;
use crate::source::admin::{Emulator, SourceAdmin};
use crate::source::{MappingSettings, Registry};

/// The services that hold dead letters, payloads, the control table and what sinks write, whatever the source.
const DESTINATION_ENDPOINTS: [&str; 4] =
    ["AWS_ENDPOINT_URL_DYNAMODB", "AWS_ENDPOINT_URL_SQS", "AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL_SNS"];

#[derive(clap::Subcommand)]
pub(super) enum DevCommand {
    /// Create the file's queues, dead-letter queues, streams, buckets and control table in an emulator or a local broker
    Up(ConfigArgs),
}

pub(super) async fn run(
    DevCommand::Up(config): DevCommand,
    registry: Registry,
    out: Output,
) -> CommandResult {
    let (worker, mappings) = config.read(registry)?;
    if worker.control_table().is_some() || mappings.iter().any(provisions_in_aws) {
        refuse_aws(registry).await?;
    }
    let mut emulator = Emulator::new(resources::clients_for_worker(&worker, &mappings).await);
    for mapping in &mappings {
        provision(&mut emulator, mapping).await?;
    }
    // Sinks come last, since one may write to another mapping's source, which has settings of its own.
    for destination in mappings.iter().flat_map(SinkSettings::destinations) {
        destination.config.provision(&mut emulator).await?;
    }
    if let Some(address) = worker.control_table() {
        let created = ControlTable::new(&emulator.clients, address)?.create().await;
        emulator.note("control table", address, created)?;
    }
    out.table(&["kind", "name", "state"], emulator.rows())?;
    Ok(true)
}

fn provisions_in_aws(mapping: &MappingSettings) -> bool {
    mapping.source.admin().is_some_and(SourceAdmin::provisions_in_aws)
        || resources::aws_dead_letter(mapping).is_some()
        || mapping.payload_bucket.is_some()
        || SinkSettings::calls_aws(mapping)
}

/// A variable for one service wins over the general one, so each has to lead away from AWS.
async fn refuse_aws(registry: Registry) -> Result<(), Error> {
    let general = resources::environment().await.endpoint_url().map(str::to_owned);
    let of_sources = registry.admins().filter_map(SourceAdmin::endpoint_variable);
    let mut special = of_sources.chain(DESTINATION_ENDPOINTS).filter_map(|name| std::env::var(name).ok());
    if general.is_none_or(|url| may_be_aws(&url)) || special.any(|url| may_be_aws(&url)) {
        return Err(config_error(
            "`dev up` works only on an emulator; set AWS_ENDPOINT_URL, as to http://127.0.0.1:4566",
        ));
    }
    Ok(())
}

async fn provision(emulator: &mut Emulator, mapping: &MappingSettings) -> Result<(), Error> {
    if let Some(address) = resources::aws_dead_letter(mapping) {
        match address.parse().map_err(Error::settings)? {
            Destination::Queue(address) => _ = emulator.dead_letter_queue(&address).await?,
            Destination::Bucket { name, .. } => emulator.bucket(&name).await?,
        }
    }
    if let Some(bucket) = &mapping.payload_bucket {
        emulator.bucket(bucket).await?;
    }
    let Some(admin) = mapping.source.admin() else { return Ok(()) };
    admin.provision(emulator, mapping).await
}
