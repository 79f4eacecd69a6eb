//! Mappings that share a queue must agree on what to discard.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::aws::Clients;
use crate::config::address::QueueAddress;
use crate::config::{MappingSettings, SourceSettings};
use crate::record::Error;
use crate::sources::sqs::describe;

/// Takes each mapping, and whether its handler wants raw bodies.
///
/// Only SQS can tell whether two addresses are one queue. It is asked only about queues of the same name.
pub(crate) async fn refuse_shared_queues(
    clients: &mut Clients,
    mappings: &[(&MappingSettings, bool)],
) -> Result<(), Error> {
    let mut earlier = Vec::<(&MappingSettings, QueueAddress, _)>::new();
    for &(mapping, wants_raw_bodies) in mappings {
        let SourceSettings::Queue(_) = mapping.source else { continue };
        let address: QueueAddress = mapping.address.parse().map_err(Error::Settings)?;
        let patterns: BTreeSet<_> = mapping.filters.iter().map(|text| canonical_pattern(text)).collect();
        let filters_opened_bodies = !patterns.is_empty() && mapping.unwrap && !wants_raw_bodies;
        let choice = (patterns, filters_opened_bodies);
        for (other, other_address, other_choice) in &earlier {
            if other_address.name != address.name || *other_choice == choice {
                continue;
            }
            if arn(clients, other_address).await? == arn(clients, &address).await? {
                let message = format!(
                    "the mapping {:?} reads the same queue and filters it differently, so one would delete \
                     messages that the other wants; give each its own queue, or use one mapping with all the filters",
                    other.name()
                );
                return Err(mapping.config_error("filters", message));
            }
        }
        earlier.push((mapping, address, choice));
    }
    Ok(())
}

/// Spaces and the order of keys make no difference.
pub(crate) fn canonical_pattern(pattern: &str) -> String {
    let Ok(mut json) = serde_json::from_str::<Value>(pattern) else { return pattern.into() };
    json.sort_all_objects();
    json.to_string()
}

async fn arn(clients: &mut Clients, address: &QueueAddress) -> Result<String, Error> {
    let queue = clients.queue(address).await?;
    Ok(describe(clients, &queue).await?.arn)
}
