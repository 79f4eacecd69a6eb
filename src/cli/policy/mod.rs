//! `policy`

mod operator;
mod role;
mod worker;

use serde_json::{Value, json};

use super::output::{print, warn};
use super::resources::{self, ConfigArgs, MappingResources};
use super::{CommandResult, config_error};
use crate::aws::Arn;
use crate::record::Error;
use crate::source::Registry;
use crate::source::admin::Grants;
use role::{RolePolicy, document, with_account};

#[derive(clap::Args)]
pub(super) struct PolicyArgs {
    #[command(flatten)]
    config: ConfigArgs,
    /// Print instead each queue's own policy, by ARN, for a topic or bucket that feeds it, or for the
    /// worker's role in another account
    #[arg(long = "for", value_name = "ARN")]
    principal: Option<String>,
    /// Print instead the policy for a person who runs `status`, `ui`, `send`, `dlq`, `checkpoints` and `pause`
    #[arg(long, conflicts_with = "principal")]
    operator: bool,
}

pub(super) async fn run(arguments: &PolicyArgs, registry: Registry) -> CommandResult {
    let config = &arguments.config;
    let (settings, mappings) =
        if arguments.operator { config.read_watched(registry) } else { config.read(registry) }?;
    let mut clients = resources::clients_for_worker(&settings, &mappings).await;
    let mut resources = Vec::new();
    for mapping in &mappings {
        let mut found = MappingResources::find(&mut clients, mapping).await?;
        if let Some(source) = &found.source {
            found.secret = source.secret().await?;
        }
        resources.push(found);
    }
    let mut role = RolePolicy::new(&mappings, &resources);
    if arguments.operator {
        operator::grant(&mut role, &mut clients, &settings).await?;
    } else {
        worker::grant_mappings(&mut role, &mut clients, arguments.principal.is_none()).await?;
    }
    let policy = match &arguments.principal {
        Some(principal) => {
            let sources: Vec<_> = resources.iter().filter_map(MappingResources::source_arn).collect();
            queue_policies(principal, &role.grants, &sources)?
        }
        None => {
            if !arguments.operator {
                worker::grant_shared(&mut role, &clients, &settings)?;
            }
            if role.is_empty() {
                warn("note: no permission in AWS is needed, and IAM takes no empty policy");
            }
            role.into_document()
        }
    };
    print(serde_json::to_string_pretty(&policy)?)?;
    Ok(true)
}

fn queue_policies(principal: &str, grants: &Grants, sources: &[&str]) -> Result<Value, Error> {
    let service = Arn::service_of(principal).filter(|service| ["sns", "s3", "iam"].contains(service));
    let service = service.ok_or_else(|| {
        config_error(format!("--for takes the ARN of a topic, a bucket or a role, and not {principal:?}"))
    })?;
    let queues = grants.iter().filter(|(arn, _)| {
        Arn::service_of(arn) == Some("sqs") && (service == "iam" || sources.contains(&arn.as_str()))
    });
    let policy = |(arn, actions): (&String, _)| {
        let mut statement = json!({ "Effect": "Allow", "Principal": { "AWS": principal }, "Action": actions, "Resource": arn });
        if service != "iam" {
            statement["Principal"] = json!({ "Service": format!("{service}.amazonaws.com") });
            statement["Action"] = json!(["sqs:SendMessage"]);
            statement["Condition"] = json!({ "ArnEquals": { "aws:SourceArn": principal } });
        }
        // A bucket's ARN has no account, and its name could pass to a stranger.
        if let Some(Arn { account, .. }) = with_account(arn).filter(|_| service == "s3") {
            statement["Condition"]["StringEquals"] = json!({ "aws:SourceAccount": account });
        }
        (arn.clone(), document([statement]))
    };
    Ok(queues.map(policy).collect())
}
