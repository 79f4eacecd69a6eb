//! One consumer's rows in the DynamoDB table.

use std::time::Duration;

use aws_sdk_dynamodb::Client;
use aws_sdk_dynamodb::types::AttributeValue::{N, S};
use aws_sdk_dynamodb::types::{
    AttributeDefinition, BillingMode, KeySchemaElement, KeyType, ScalarAttributeType, TableDescription,
    TableStatus,
};
use tokio::time::{Instant, sleep};

use super::rows::Row;
use crate::Error;
use crate::aws::{self, Class, Fault, START_DEADLINE, retry_at_start};

/// A heartbeat that hangs must leave time for more before the leases run out.
const WRITE_DEADLINE: Duration = Duration::from_millis(2500);
const READ_DEADLINE: Duration = Duration::from_secs(5);
const CREATION_PATIENCE: Duration = Duration::from_secs(120);
const KEY: [(&str, KeyType); 2] = [("scope", KeyType::Hash), ("id", KeyType::Range)];

/// What must hold for a write to go through.
#[derive(Debug, Clone, Copy)]
pub(in crate::kinesis) enum Condition<'a> {
    Always,
    Absent,
    Revision(u64),
    /// This worker has the lease, and no later write of its own has landed.
    Owned {
        by: &'a str,
        below_revision: u64,
    },
}

pub(in crate::kinesis) struct Table {
    pub client: Client,
    pub name: String,
    /// The consumer, the stream's ARN and its creation time.
    pub scope: String,
}

impl Table {
    pub fn label(&self) -> String {
        format!("the lease table {}", self.name)
    }

    /// Reads what the last write left, which the expiry of leases depends on.
    pub async fn read<R: Row>(&self) -> Result<Vec<R>, Fault> {
        let query = (self.client.query().table_name(&self.name).consistent_read(true))
            .key_condition_expression("#scope = :scope AND begins_with(#id, :prefix)")
            .expression_attribute_names("#scope", "scope")
            .expression_attribute_names("#id", "id")
            .expression_attribute_values(":scope", S(self.scope.clone()))
            .expression_attribute_values(":prefix", S(R::PREFIX.into()));
        let (mut rows, mut after) = (Vec::new(), None);
        loop {
            let page = aws::call(READ_DEADLINE, query.clone().set_exclusive_start_key(after).send()).await;
            let page = page.map_err(|fault| fault.needing("dynamodb:Query"))?;
            for item in page.items() {
                rows.push(R::from_item(item).map_err(|fault| fault.needing("dynamodb:Query"))?);
            }
            after = page.last_evaluated_key;
            if after.is_none() {
                return Ok(rows);
            }
        }
    }

    /// False if the condition did not hold.
    pub async fn write(&self, row: &impl Row, condition: Condition<'_>) -> Result<bool, Fault> {
        let put = self.client.put_item().table_name(&self.name).set_item(Some(row.to_item(&self.scope)));
        let put = match condition {
            Condition::Always => put,
            Condition::Absent => {
                put.condition_expression("attribute_not_exists(#id)").expression_attribute_names("#id", "id")
            }
            Condition::Revision(revision) => (put.condition_expression("#revision = :revision"))
                .expression_attribute_names("#revision", "revision")
                .expression_attribute_values(":revision", N(revision.to_string())),
            Condition::Owned { by, below_revision } => (put
                .condition_expression("#owner = :owner AND #revision < :revision"))
            .expression_attribute_names("#owner", "owner")
            .expression_attribute_names("#revision", "revision")
            .expression_attribute_values(":owner", S(by.into()))
            .expression_attribute_values(":revision", N(below_revision.to_string())),
        };
        match aws::call(WRITE_DEADLINE, put.send()).await {
            Ok(_) => Ok(true),
            Err(fault) if fault.class == Class::Lost => Ok(false),
            Err(fault) => Err(fault.needing("dynamodb:PutItem")),
        }
    }

    pub async fn delete<R: Row>(&self, id: &str) -> Result<(), Fault> {
        let delete = self.client.delete_item().table_name(&self.name).key("scope", S(self.scope.clone()));
        let reply = aws::call(WRITE_DEADLINE, delete.key("id", S(format!("{}{id}", R::PREFIX))).send()).await;
        reply.map(drop).map_err(|fault| fault.needing("dynamodb:DeleteItem"))
    }

    /// Creates the table if it is missing, and waits until it can be used.
    pub async fn prepare(&self, rng: &mut fastrand::Rng) -> Result<(), Error> {
        let failed = |permission, fault: Fault| Error::Aws(fault.explain(permission, &self.label()));
        let give_up_at = Instant::now() + CREATION_PATIENCE;
        while Instant::now() < give_up_at {
            let describe =
                || aws::call(START_DEADLINE, self.client.describe_table().table_name(&self.name).send());
            match retry_at_start(rng, describe).await.map(|reply| reply.table) {
                Ok(Some(table)) if table.table_status != Some(TableStatus::Creating) => {
                    return self.check_shape(&table);
                }
                Ok(_) => {}
                Err(fault) if fault.class == Class::Missing => match self.create().await {
                    // Another worker may be creating it too.
                    Err(fault) if !fault.class.passes_by_itself() => {
                        return Err(failed("dynamodb:CreateTable", fault));
                    }
                    _ => {}
                },
                Err(fault) => return Err(failed("dynamodb:DescribeTable", fault)),
            }
            sleep(Duration::from_millis(500)).await;
        }
        Err(Error::Aws(format!("{} is still not ready after two minutes", self.label())))
    }

    async fn create(&self) -> Result<(), Fault> {
        let mut create =
            self.client.create_table().table_name(&self.name).billing_mode(BillingMode::PayPerRequest);
        for (name, role) in KEY {
            let definition = AttributeDefinition::builder()
                .attribute_name(name)
                .attribute_type(ScalarAttributeType::S)
                .build();
            let element = KeySchemaElement::builder().attribute_name(name).key_type(role).build();
            create = create
                .attribute_definitions(definition.expect("all fields are set"))
                .key_schema(element.expect("all fields are set"));
        }
        aws::call(START_DEADLINE, create.send()).await.map(drop)
    }

    fn check_shape(&self, table: &TableDescription) -> Result<(), Error> {
        let has = |(name, role): &(&str, KeyType)| {
            table.key_schema().iter().any(|key| key.attribute_name == *name && key.key_type == *role)
                && table
                    .attribute_definitions()
                    .iter()
                    .any(|it| it.attribute_name == *name && it.attribute_type == ScalarAttributeType::S)
        };
        if KEY.iter().all(has) {
            return Ok(());
        }
        let found: Vec<&str> = table.key_schema().iter().map(|key| &*key.attribute_name).collect();
        Err(Error::Aws(format!(
            "{} has another shape: its key is {found:?}, and must be the strings `scope` and `id`; name another `lease_table`",
            self.label()
        )))
    }
}
