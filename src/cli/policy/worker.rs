//! What a worker's role needs.

use super::role::{RolePolicy, bucket_arn, source_partition};
use crate::aws::{Clients, SEND_KEY_ACTIONS};
use crate::cli::resources::MappingResources;
use crate::config::WorkerSettings;
use crate::control::{OVERRIDES_SCOPE, WORKERS_SCOPE};
use crate::record::Error;
use crate::sinks::settings::{SinkGrants, SinkSettings};
use crate::source::MappingSettings;

/// The keys of buckets take a call each, so they are looked up only `with_bucket_keys`.
pub(super) async fn grant_mappings(
    role: &mut RolePolicy<'_>,
    clients: &mut Clients,
    with_bucket_keys: bool,
) -> Result<(), Error> {
    for (mapping, found) in role.mappings() {
        role.allow_secret(found);
        if let Some(source) = &found.source {
            source.grant(mapping, &mut role.grants);
            role.allow_key(source.arn().unwrap_or_default(), source.kms_key(), &["kms:Decrypt"]);
        }
        grant_payloads(role, mapping, found);
        grant_dead_letters(role, mapping, found);
        let sink_buckets = grant_sinks(role, clients, mapping, found).await?;
        if !with_bucket_keys {
            continue;
        }
        if let Some(bucket) = &mapping.payload_bucket {
            role.allow_bucket_key(clients, found, bucket, "kms:Decrypt").await?;
        }
        let letters = found.dead_letter_bucket.as_ref().filter(|_| mapping.uses_dead_letter_destination());
        for bucket in letters.map(|(name, _)| name).into_iter().chain(&sink_buckets) {
            role.allow_bucket_key(clients, found, bucket, "kms:GenerateDataKey").await?;
        }
    }
    Ok(())
}

/// What the top-level settings need. A worker can read the overrides, and cannot change them.
pub(super) fn grant_shared(
    role: &mut RolePolicy<'_>,
    clients: &Clients,
    settings: &WorkerSettings,
) -> Result<(), Error> {
    if settings.scale_in_protection {
        // The task need not be in its source's region or account.
        let tasks = format!("arn:{}:ecs:*:*:task/*", role.partition());
        role.grants.allow(tasks, &["ecs:UpdateTaskProtection"]);
    }
    if let Some(address) = settings.control_table() {
        let table = role.control_table_arn(clients, address)?;
        role.grants.allow(&table, &["dynamodb:CreateTable", "dynamodb:UpdateTimeToLive"]);
        role.allow_rows(&table, OVERRIDES_SCOPE, &["dynamodb:GetItem"]);
        role.allow_rows(&table, WORKERS_SCOPE, &["dynamodb:DeleteItem", "dynamodb:PutItem"]);
    }
    Ok(())
}

fn grant_payloads(role: &mut RolePolicy<'_>, mapping: &MappingSettings, found: &MappingResources) {
    let Some(bucket) = &mapping.payload_bucket else { return };
    let objects = bucket_arn(found, &format!("{bucket}/*"));
    role.grants.allow(bucket_arn(found, bucket), &["s3:ListBucket"]);
    role.grants.allow(&objects, &["s3:GetObject"]);
    if mapping.source.deletes_payloads() {
        role.grants.allow(objects, &["s3:DeleteObject"]);
    }
}

fn grant_dead_letters(role: &mut RolePolicy<'_>, mapping: &MappingSettings, found: &MappingResources) {
    let redrives_natively = found.source.as_ref().is_some_and(|source| source.redrives_natively());
    if !mapping.uses_dead_letter_destination() || (redrives_natively && !mapping.may_skip) {
        return;
    }
    if let Some((bucket, prefix)) = &found.dead_letter_bucket {
        role.grants.allow(bucket_arn(found, &format!("{bucket}/{prefix}*")), &["s3:PutObject"]);
    }
    if let Some(queue) = found.dead_letter_queue.as_ref().map(|queue| &queue.about) {
        role.grants.allow(&queue.arn, &["sqs:GetQueueUrl", "sqs:SendMessage"]);
        role.allow_key(&queue.arn, queue.kms_key.as_deref(), SEND_KEY_ACTIONS);
    }
}

/// Returns the buckets that the sinks write to.
async fn grant_sinks(
    role: &mut RolePolicy<'_>,
    clients: &mut Clients,
    mapping: &MappingSettings,
    found: &MappingResources,
) -> Result<Vec<String>, Error> {
    let mut grants = SinkGrants::new(source_partition(found));
    for destination in SinkSettings::destinations(mapping) {
        destination.config.grant(clients, &mut grants).await?;
    }
    for used in &grants.keys {
        role.allow_key(&used.resource_arn, Some(&used.key), used.actions);
    }
    for (arn, actions) in grants.actions {
        role.grants.allow(arn, &actions);
    }
    Ok(grants.buckets)
}
