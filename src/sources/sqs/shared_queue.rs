//! Mappings that share a queue must agree on what to discard.

use std::collections::BTreeSet;

use super::QueueSettings;
use crate::aws::sqs::describe;
use crate::aws::{Clients, QueueAddress};
use crate::payload::canonical_pattern;
use crate::record::Error;
use crate::source::PlannedMapping;

/// Only SQS can tell whether two addresses are one queue. It is asked only about queues of the same name.
pub(super) async fn refuse_shared_queue(
    clients: &mut Clients,
    mapping: &PlannedMapping<'_>,
    earlier: &[PlannedMapping<'_>],
) -> Result<(), Error> {
    let address: QueueAddress = mapping.settings.address.parse().map_err(Error::settings)?;
    for other in earlier {
        if other.settings.source.downcast_ref::<QueueSettings>().is_none() {
            continue;
        }
        let other_address: QueueAddress = other.settings.address.parse().map_err(Error::settings)?;
        if other_address.name != address.name || Filtering::of(other) == Filtering::of(mapping) {
            continue;
        }
        if arn(clients, &other_address).await? == arn(clients, &address).await? {
            let message = format!(
                "the mapping {:?} reads the same queue and filters it differently, so one would delete \
                 messages that the other wants; give each its own queue, or use one mapping with all the filters",
                other.settings.name()
            );
            return Err(mapping.settings.config_error("filters", message));
        }
    }
    Ok(())
}

/// All that decides which messages a mapping discards.
#[derive(PartialEq)]
struct Filtering {
    patterns: BTreeSet<String>,
    sees_inside_envelopes: bool,
}

impl Filtering {
    fn of(mapping: &PlannedMapping<'_>) -> Self {
        let settings = mapping.settings;
        let patterns: BTreeSet<_> = settings.filters.iter().map(|text| canonical_pattern(text)).collect();
        let sees_inside_envelopes = !patterns.is_empty() && settings.unwrap && !mapping.wants_raw_bodies;
        Self { patterns, sees_inside_envelopes }
    }
}

async fn arn(clients: &mut Clients, address: &QueueAddress) -> Result<String, Error> {
    let queue = clients.queue(address).await?;
    Ok(describe(clients, &queue).await?.arn)
}
