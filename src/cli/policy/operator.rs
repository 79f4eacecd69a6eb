//! What a person needs in order to watch and steer a worker, and to get its dead letters back.

use super::role::{RolePolicy, bucket_arn};
use crate::aws::{Arn, Clients, SEND_KEY_ACTIONS};
use crate::cli::resources::MappingResources;
use crate::config::WorkerSettings;
use crate::control::{OVERRIDES_SCOPE, WORKERS_SCOPE};
use crate::record::Error;
use crate::source::MappingSettings;
use crate::source::admin::Grants;

const SEND_TO_QUEUE: [&str; 3] = ["sqs:GetQueueAttributes", "sqs:GetQueueUrl", "sqs:SendMessage"];
const READ_DEAD_LETTERS: [&str; 4] = [
    "sqs:ChangeMessageVisibility",
    "sqs:DeleteMessage",
    "sqs:ListDeadLetterSourceQueues",
    "sqs:ReceiveMessage",
];
/// Lag is measured by polling, even if the workers subscribe.
const USE_STREAM: [&str; 3] = ["kinesis:GetRecords", "kinesis:GetShardIterator", "kinesis:PutRecords"];
/// No command consumes a source, or starts a consumer.
const ONLY_FOR_WORKERS: [&str; 7] = [
    "dynamodb:CreateTable",
    "kinesis:DescribeStreamConsumer",
    "kinesis:RegisterStreamConsumer",
    "kinesis:SubscribeToShard",
    "sqs:ChangeMessageVisibility",
    "sqs:DeleteMessage",
    "sqs:ReceiveMessage",
];

pub(super) async fn grant(
    role: &mut RolePolicy<'_>,
    clients: &mut Clients,
    settings: &WorkerSettings,
) -> Result<(), Error> {
    for (mapping, found) in role.mappings() {
        role.allow_secret(found);
        grant_source(role, mapping, found);
        if let Some(queue) = found.dead_letter_queue.as_ref().map(|queue| &queue.about) {
            role.grants.allow(&queue.arn, &SEND_TO_QUEUE);
            role.grants.allow(&queue.arn, &READ_DEAD_LETTERS);
            role.allow_key(&queue.arn, queue.kms_key.as_deref(), SEND_KEY_ACTIONS);
        }
        if let Some((bucket, prefix)) = &found.dead_letter_bucket {
            role.grants.allow(bucket_arn(found, bucket), &["s3:ListBucket"]);
            let objects = bucket_arn(found, &format!("{bucket}/{prefix}*"));
            role.grants.allow(objects, &["s3:DeleteObject", "s3:GetObject"]);
            role.allow_bucket_key(clients, found, bucket, "kms:Decrypt").await?;
        }
    }
    if let Some(address) = settings.control_table() {
        let table = role.control_table_arn(clients, address)?;
        role.allow_rows(&table, OVERRIDES_SCOPE, &["dynamodb:GetItem", "dynamodb:PutItem"]);
        role.allow_rows(&table, WORKERS_SCOPE, &["dynamodb:Query"]);
    }
    Ok(())
}

/// `status` and `checkpoints` read a stream and its lease table as a worker does.
fn grant_source(role: &mut RolePolicy<'_>, mapping: &MappingSettings, found: &MappingResources) {
    let Some(source) = &found.source else { return };
    let mut of_worker = Grants::default();
    source.grant(mapping, &mut of_worker);
    for (arn, actions) in of_worker.iter() {
        for action in actions.iter().filter(|action| !ONLY_FOR_WORKERS.contains(action)) {
            role.grants.allow(arn, &[action]);
        }
    }
    let Some(arn) = source.arn() else { return };
    match Arn::service_of(arn) {
        Some("sqs") => role.grants.allow(arn, &SEND_TO_QUEUE),
        Some("kinesis") => role.grants.allow(arn, &USE_STREAM),
        _ => {}
    }
    role.allow_key(arn, source.kms_key(), SEND_KEY_ACTIONS);
}
