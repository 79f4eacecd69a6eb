//! A role's IAM policy, and the statements that workers and operators both need.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::aws::{Arn, Clients, START_DEADLINE, call, retry_briefly};
use crate::cli::output::warn;
use crate::cli::resources::MappingResources;
use crate::control::ControlTable;
use crate::record::Error;
use crate::source::MappingSettings;
use crate::source::admin::Grants;

pub(super) struct RolePolicy<'a> {
    pub grants: Grants,
    /// Those for keys and for rows, which may have conditions.
    statements: Vec<Value>,
    mappings: &'a [MappingSettings],
    resources: &'a [MappingResources],
}

impl<'a> RolePolicy<'a> {
    pub fn new(mappings: &'a [MappingSettings], resources: &'a [MappingResources]) -> Self {
        Self { grants: Grants::default(), statements: Vec::new(), mappings, resources }
    }

    pub fn mappings(&self) -> impl Iterator<Item = (&'a MappingSettings, &'a MappingResources)> + use<'a> {
        self.mappings.iter().zip(self.resources)
    }

    /// The first source, secret or dead-letter queue. A sink may be in any account, so it tells nothing of the worker's.
    fn home(&self) -> Option<Arn<'a>> {
        let arns = self.resources.iter().flat_map(|found| {
            [
                found.source_arn(),
                found.dead_letter_queue.as_ref().map(|queue| &*queue.about.arn),
                found.home_arn(),
            ]
        });
        arns.flatten().find_map(with_account)
    }

    pub fn partition(&self) -> &'a str {
        self.home().map_or("aws", |arn| arn.partition)
    }

    pub fn allow_key(&mut self, resource: &str, key: Option<&str>, actions: &[&str]) {
        self.statements.extend(key.and_then(|key| key_statement(resource, key, actions)));
    }

    pub fn allow_secret(&mut self, found: &MappingResources) {
        let Some(secret) = &found.secret else { return };
        self.grants.allow(&secret.arn, &["secretsmanager:GetSecretValue"]);
        self.allow_key(&secret.arn, secret.kms_key.as_deref(), &["kms:Decrypt"]);
    }

    /// Allows an action on the default key of one of a mapping's buckets.
    pub async fn allow_bucket_key(
        &mut self,
        clients: &mut Clients,
        found: &MappingResources,
        bucket: &str,
        action: &str,
    ) -> Result<(), Error> {
        let source = found.home_arn().unwrap_or_default();
        let region = with_account(source).map(|arn| arn.region);
        let request = clients.s3(region)?.get_bucket_encryption().bucket(bucket);
        match retry_briefly(&mut clients.rng, || call(START_DEADLINE, request.clone().send())).await {
            Ok(reply) => {
                let mut rules =
                    reply.server_side_encryption_configuration.into_iter().flat_map(|it| it.rules);
                let key =
                    rules.find_map(|rule| rule.apply_server_side_encryption_by_default?.kms_master_key_id);
                let Some(key) = key else { return Ok(()) };
                if with_account(&key).or(with_account(source)).is_none() && !key.contains("alias/aws/") {
                    warn(format!(
                        "note: add {action} on the KMS key of the bucket {bucket}, whose account is unknown"
                    ));
                }
                self.allow_key(source, Some(&key), &[action]);
            }
            // The bucket may be another account's, or not made yet. The rest of the policy is still of use.
            Err(error) => {
                let reason = error.explain("s3:GetEncryptionConfiguration", &format!("the bucket {bucket}"));
                warn(format!("note: if the bucket {bucket} has a KMS key, add {action} on it: {reason}"));
            }
        }
        Ok(())
    }

    pub fn control_table_arn(&self, clients: &Clients, address: &str) -> Result<String, Error> {
        if Arn::parse(address).is_some() {
            return Ok(address.into());
        }
        // The table is in the worker's account, which only resources that have bare names tell.
        let is_bare = |address: &str| !address.contains(':');
        let is_local = self
            .mappings
            .iter()
            .all(|it| is_bare(&it.address) && it.dead_letter.as_deref().is_none_or(is_bare));
        let home = self.home().filter(|arn| is_local && arn.service != "secretsmanager");
        let account = home.map_or("*", |arn| arn.account);
        let region = ControlTable::new(clients, address)?.region().to_owned();
        Ok(format!("arn:{}:dynamodb:{region}:{account}:table/{address}", self.partition()))
    }

    pub fn allow_rows(&mut self, table: &str, scope: &str, actions: &[&str]) {
        let condition = json!({ "ForAllValues:StringEquals": { "dynamodb:LeadingKeys": [scope] } });
        self.statements
            .push(json!({ "Effect": "Allow", "Action": actions, "Resource": table, "Condition": condition }));
    }

    pub fn is_empty(&self) -> bool {
        self.grants.iter().next().is_none() && self.statements.is_empty()
    }

    pub fn into_document(self) -> Value {
        let plain =
            |(resource, actions)| json!({ "Effect": "Allow", "Action": actions, "Resource": resource });
        let statements = self.grants.iter().map(plain).chain(self.statements);
        let mut seen = BTreeSet::new();
        document(statements.filter(|statement| seen.insert(statement.to_string())))
    }
}

pub(super) fn document(statements: impl IntoIterator<Item = Value>) -> Value {
    json!({ "Version": "2012-10-17", "Statement": statements.into_iter().collect::<Value>() })
}

/// The ARN, if it has an account. A bucket's has none.
pub(super) fn with_account(arn: &str) -> Option<Arn<'_>> {
    Arn::parse(arn).filter(|arn| !arn.account.is_empty())
}

pub(super) fn source_partition(found: &MappingResources) -> &str {
    found.home_arn().and_then(Arn::parse).map_or("aws", |arn| arn.partition)
}

/// A bucket is taken to be in its source's partition.
pub(super) fn bucket_arn(found: &MappingResources, path: &str) -> String {
    format!("arn:{}:s3:::{path}", source_partition(found))
}

/// AWS's own keys need no grant. An alias cannot be a resource, so it becomes a condition.
fn key_statement(resource: &str, key: &str, actions: &[&str]) -> Option<Value> {
    if key.contains("alias/aws/") {
        return None;
    }
    // A key that is not named by its ARN is beside the resource that it encrypts.
    let Arn { partition, region, account, .. } = with_account(key).or_else(|| with_account(resource))?;
    let statement = |id: &str| json!({ "Effect": "Allow", "Action": actions, "Resource": format!("arn:{partition}:kms:{region}:{account}:key/{id}") });
    let Some((_, alias)) = key.split_once("alias/") else { return Some(statement(key.rsplit('/').next()?)) };
    let mut by_alias = statement("*");
    by_alias["Condition"] =
        json!({ "ForAnyValue:StringEquals": { "kms:ResourceAliases": format!("alias/{alias}") } });
    Some(by_alias)
}
