//! `policy`

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::resources::{self, Config, Live, LiveSource};
use super::{Outcome, config_error, output};
use crate::aws::{Arn, Clients, START_DEADLINE, call, retry_briefly};
use crate::config::OnExhausted;
use crate::source::MappingSettings;
use crate::sources::SourceSettings;
use crate::sources::kinesis::StartingPosition;

const CONSUME: [&str; 4] =
    ["sqs:ReceiveMessage", "sqs:DeleteMessage", "sqs:ChangeMessageVisibility", "sqs:GetQueueAttributes"];

#[derive(clap::Args)]
pub(super) struct Arguments {
    #[command(flatten)]
    config: Config,
    /// Print instead each queue's own policy, by ARN, for a topic or bucket that feeds it, or for the
    /// worker's role in another account
    #[arg(long = "for", value_name = "ARN")]
    principal: Option<String>,
}

/// Actions, by resource.
#[derive(Default)]
struct Grants(BTreeMap<String, BTreeSet<&'static str>>);

impl Grants {
    fn allow(&mut self, resource: impl Into<String>, actions: &[&'static str]) {
        self.0.entry(resource.into()).or_default().extend(actions);
    }
}

pub(super) async fn run(arguments: &Arguments) -> Outcome {
    let ((worker, mappings), mut clients) = (arguments.config.read()?, resources::clients().await);
    let (mut grants, mut keys, mut sources) = (Grants::default(), Vec::new(), Vec::new());
    for mapping in &mappings {
        let live = resources::find(&mut clients, mapping).await?;
        keys.extend(grant(&mut grants, mapping, &live).into_iter().flatten());
        if arguments.principal.is_none() {
            keys.extend(bucket_keys(&mut clients, mapping, &live).await?);
        }
        sources.extend(if let LiveSource::Queue(queue) = live.source { Some(queue.about.arn) } else { None });
    }
    let policy = match &arguments.principal {
        Some(principal) => queue_policies(principal, &grants, &sources)?,
        None => {
            if let Some([partition, ..]) =
                grants.0.keys().filter(|_| worker.scale_in_protection).find_map(|arn| place(arn))
            {
                // The task need not be in its source's region or account.
                grants.allow(format!("arn:{partition}:ecs:*:*:task/*"), &["ecs:UpdateTaskProtection"]);
            }
            let statements = grants.0.iter().map(
                |(resource, actions)| json!({ "Effect": "Allow", "Action": actions, "Resource": resource }),
            );
            let mut seen = BTreeSet::new();
            document(statements.chain(keys).filter(|statement| seen.insert(statement.to_string())))
        }
    };
    output::print(serde_json::to_string_pretty(&policy)?)?;
    Ok(true)
}

fn document(statements: impl IntoIterator<Item = Value>) -> Value {
    json!({ "Version": "2012-10-17", "Statement": statements.into_iter().collect::<Value>() })
}

/// An ARN's partition, region and account, if it has all three.
fn place(arn: &str) -> Option<[String; 3]> {
    let Arn { partition, region, account, .. } = Arn::parse(arn)?;
    (!account.is_empty()).then(|| [partition, region, account].map(str::to_owned))
}

/// Adds what one mapping needs, and returns the statements for the keys of its source and its dead letters.
fn grant(grants: &mut Grants, mapping: &MappingSettings, live: &Live) -> [Option<Value>; 2] {
    let (arn, key) = match &live.source {
        LiveSource::Queue(queue) => (&*queue.about.arn, &queue.about.kms_key),
        LiveSource::Stream(consumer) => (&*consumer.api.arn, &consumer.api.kms_key),
    };
    let [partition, region, account] = place(arn).unwrap_or_default();
    let mut dead_letters = mapping.on_exhausted == OnExhausted::DeadLetter;
    let mut deletes_payloads = false;
    match mapping.source.view() {
        SourceSettings::Queue(queue) => {
            grants.allow(arn, &CONSUME);
            grants.allow(arn, if mapping.address.contains("://") { &[] } else { &["sqs:GetQueueUrl"] });
            (dead_letters, deletes_payloads) = (dead_letters && !queue.native_redrive, queue.delete_payloads);
        }
        SourceSettings::Stream(stream) => {
            grants.allow(arn, &["kinesis:DescribeStreamSummary", "kinesis:ListShards"]);
            if stream.fan_out {
                let consumer = format!("{arn}/consumer/{}", stream.consumer.as_deref().unwrap_or_default());
                grants.allow(arn, &["kinesis:RegisterStreamConsumer", "kinesis:DescribeStreamConsumer"]);
                grants.allow(
                    format!("{consumer}:*"),
                    &["kinesis:DescribeStreamConsumer", "kinesis:SubscribeToShard"],
                );
                // A consumer that is described by its name is authorised without its time of creation.
                grants.allow(consumer, &["kinesis:DescribeStreamConsumer"]);
            } else {
                grants.allow(arn, &["kinesis:GetShardIterator", "kinesis:GetRecords"]);
            }
            // The table is in the worker's account, which an ARN of the stream does not tell.
            let owner = if mapping.address.starts_with("arn:") { "*" } else { &account };
            let table = |name| format!("arn:{partition}:dynamodb:{region}:{owner}:table/{name}");
            grants.allow(
                table(&stream.lease_table),
                &[
                    "dynamodb:DescribeTable",
                    "dynamodb:CreateTable",
                    "dynamodb:Query",
                    "dynamodb:PutItem",
                    "dynamodb:DeleteItem",
                ],
            );
            if let Some(StartingPosition::Kcl(name)) = &stream.starting_position {
                grants.allow(table(name), &["dynamodb:Scan"]);
            }
        }
    }
    if let Some(bucket) = &mapping.payload_bucket {
        grants.allow(format!("arn:{partition}:s3:::{bucket}"), &["s3:ListBucket"]);
        grants.allow(
            format!("arn:{partition}:s3:::{bucket}/*"),
            &["s3:GetObject", "s3:DeleteObject"][..=usize::from(deletes_payloads)],
        );
    }
    if let Some((bucket, prefix)) = live.dead_letter_bucket.as_ref().filter(|_| dead_letters) {
        grants.allow(format!("arn:{partition}:s3:::{bucket}/{prefix}*"), &["s3:PutObject"]);
    }
    let target = live.dead_letter_queue.as_ref().map(|queue| &queue.about).filter(|_| dead_letters);
    target.inspect(|target| grants.allow(&target.arn, &["sqs:GetQueueUrl", "sqs:SendMessage"]));
    let target_key = target.and_then(|target| {
        key_statement(&target.arn, &target.kms_key, &["kms:Decrypt", "kms:GenerateDataKey"])
    });
    [key_statement(arn, key, &["kms:Decrypt"]), target_key]
}

/// The statements for the default keys of the mapping's buckets.
async fn bucket_keys(
    clients: &mut Clients,
    mapping: &MappingSettings,
    live: &Live,
) -> Result<Vec<Value>, crate::record::Error> {
    let source = match &live.source {
        LiveSource::Queue(queue) => &*queue.about.arn,
        LiveSource::Stream(consumer) => &*consumer.api.arn,
    };
    let letters =
        live.dead_letter_bucket.as_ref().filter(|_| mapping.on_exhausted == OnExhausted::DeadLetter);
    let uses = [
        (mapping.payload_bucket.as_ref(), "kms:Decrypt"),
        (letters.map(|(name, _)| name), "kms:GenerateDataKey"),
    ];
    let mut statements = Vec::new();
    for (bucket, action) in uses {
        let Some(bucket) = bucket else { continue };
        let region = place(source).map(|[_, region, _]| region);
        let request = clients.s3(region.as_deref())?.get_bucket_encryption().bucket(bucket);
        match retry_briefly(&mut clients.rng, || call(START_DEADLINE, request.clone().send())).await {
            Ok(reply) => {
                let rules = reply.server_side_encryption_configuration.into_iter().flat_map(|it| it.rules);
                let key = rules
                    .filter_map(|rule| rule.apply_server_side_encryption_by_default?.kms_master_key_id)
                    .next();
                statements.extend(key_statement(source, &key, &[action]));
            }
            // The bucket may be another account's, or not made yet. The rest of the policy is still of use.
            Err(fault) => {
                let reason = fault.explain("s3:GetEncryptionConfiguration", &format!("the bucket {bucket}"));
                eprintln!(
                    "note: if the bucket {bucket} has a KMS key, add {action} on it: {}",
                    output::inert(&reason)
                );
            }
        }
    }
    Ok(statements)
}

/// AWS's own keys need no grant. An alias cannot be a resource, so it becomes a condition.
fn key_statement(resource: &str, key: &Option<String>, actions: &[&str]) -> Option<Value> {
    let (key, [partition, region, account]) =
        (key.as_ref().filter(|key| !key.contains("alias/aws/"))?, place(resource)?);
    let [partition, region, account] = place(key).unwrap_or([partition, region, account]);
    let statement = |id: &str| json!({ "Effect": "Allow", "Action": actions, "Resource": format!("arn:{partition}:kms:{region}:{account}:key/{id}") });
    let Some((_, alias)) = key.split_once("alias/") else { return Some(statement(key.rsplit('/').next()?)) };
    let mut by_alias = statement("*");
    by_alias["Condition"] =
        json!({ "ForAnyValue:StringEquals": { "kms:ResourceAliases": format!("alias/{alias}") } });
    Some(by_alias)
}

fn queue_policies(
    principal: &str,
    grants: &Grants,
    sources: &[String],
) -> Result<Value, crate::record::Error> {
    let service = Arn::service_of(principal).filter(|service| ["sns", "s3", "iam"].contains(service));
    let service = service.ok_or_else(|| {
        config_error(format!("--for takes the ARN of a topic, a bucket or a role, and not {principal:?}"))
    })?;
    let queues = grants.0.iter().filter(|(arn, _)| {
        Arn::service_of(arn) == Some("sqs") && (service == "iam" || sources.contains(arn))
    });
    let policy = |(arn, actions): (&String, _)| {
        let mut statement = json!({ "Effect": "Allow", "Principal": { "AWS": principal }, "Action": actions, "Resource": arn });
        if service != "iam" {
            (statement["Principal"], statement["Action"]) =
                (json!({ "Service": format!("{service}.amazonaws.com") }), json!(["sqs:SendMessage"]));
            statement["Condition"] = json!({ "ArnEquals": { "aws:SourceArn": principal } });
        }
        // A bucket's ARN has no account, and its name could pass to a stranger.
        if let Some([_, _, account]) = place(arn).filter(|_| service == "s3") {
            statement["Condition"]["StringEquals"] = json!({ "aws:SourceAccount": account });
        }
        (arn.clone(), document([statement]))
    };
    Ok(queues.map(policy).collect())
}
