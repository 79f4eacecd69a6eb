//! A table as the target of `send`, which puts each value as an item.

use std::collections::HashMap;
use std::fmt;
use std::time::Duration;

use async_trait::async_trait;
use aws_sdk_dynamodb::types::{AttributeValue as SdkValue, ScalarAttributeType};
use serde_dynamo::AttributeValue;

use crate::aws::{self, AwsError, BatchLimits, Clients, ErrorKind, SendTarget, send_results};
use crate::record::{Error, Outgoing, SendResults};
use crate::sources::dynamodb::admin::plain::{PlainItem, parse_item};
use crate::sources::dynamodb::api::TableEndpoint;
use crate::sources::dynamodb::key::item_key;

const PUT_DEADLINE: Duration = Duration::from_secs(15);
const MAX_ITEM_SIZE: usize = 400 << 10;

pub(super) struct TableTarget {
    table: TableEndpoint,
    /// The name and type of each attribute of the key.
    key: Vec<(String, ScalarAttributeType)>,
}

impl TableTarget {
    pub async fn find(clients: &mut Clients, address: &str) -> Result<Self, Error> {
        let table = TableEndpoint::new(clients, address)?;
        let description = table.describe(&mut clients.rng).await?;
        let is_key = |name: &str| description.key_schema().iter().any(|key| key.attribute_name == name);
        let attributes = description.attribute_definitions().iter().filter(|it| is_key(&it.attribute_name));
        let key = attributes.map(|it| (it.attribute_name.clone(), it.attribute_type.clone())).collect();
        Ok(Self { table, key })
    }

    /// JSON has no binary, so a binary key is written in base64.
    fn item(&self, message: &Outgoing) -> Result<PlainItem, String> {
        let mut item = parse_item(&message.body)?;
        for (name, kind) in &self.key {
            let value = item.get_mut(name).ok_or_else(|| format!("it lacks {name:?}, a key of the table"))?;
            let unfit = |wanted| format!("its {name:?} must be {wanted}, in plain JSON with no type tag");
            match (kind, &*value) {
                (ScalarAttributeType::N, AttributeValue::N(_)) => {}
                (ScalarAttributeType::N, _) => return Err(unfit("a number")),
                (ScalarAttributeType::B, AttributeValue::S(text)) => {
                    *value = AttributeValue::B(
                        base64_simd::STANDARD.decode_to_vec(text).map_err(|_| unfit("base64"))?,
                    );
                }
                (_, AttributeValue::S(text)) if !text.is_empty() => {}
                _ => return Err(unfit("some text")),
            }
        }
        Ok(item)
    }

    async fn put(&self, message: &Outgoing) -> Result<(), AwsError> {
        let item = self.item(message).map_err(|problem| AwsError::new(ErrorKind::BadRequest, problem))?;
        let request =
            self.table.client.put_item().table_name(&self.table.address).set_item(Some(for_sdk(item)));
        aws::call(PUT_DEADLINE, request.send()).await.map(drop)
    }
}

#[async_trait]
impl SendTarget for TableTarget {
    fn is_ordered(&self) -> bool {
        true
    }

    fn ordering_key(&self, message: &Outgoing) -> Option<String> {
        let mut item = self.item(message).ok()?;
        item.retain(|name, _| self.key.iter().any(|(key, _)| key == name));
        Some(item_key(&serde_json::to_string(&item).ok()?).to_string())
    }

    fn batch_limits(&self) -> BatchLimits {
        BatchLimits { entries: 1, bytes: MAX_ITEM_SIZE }
    }

    fn complete(&self, message: Outgoing) -> Result<Outgoing, String> {
        if message.key.is_some() || !message.attributes.is_empty() || !message.delay.is_zero() {
            return Err("a table takes no attributes or delay, and its key is in the item".into());
        }
        self.item(&message).map(|_| message)
    }

    async fn send(&self, batch: &[&Outgoing]) -> SendResults {
        let mut results = Vec::new();
        for message in batch {
            results.push(self.put(message).await);
        }
        send_results(Ok(results), "dynamodb:PutItem", &self.table.label)
    }

    async fn max_message_size(&self) -> usize {
        MAX_ITEM_SIZE
    }
}

impl fmt::Debug for TableTarget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.table.label)
    }
}

fn for_sdk(item: PlainItem) -> HashMap<String, SdkValue> {
    item.into_iter().map(|(name, value)| (name, value_for_sdk(value))).collect()
}

fn value_for_sdk(value: AttributeValue) -> SdkValue {
    match value {
        AttributeValue::S(text) => SdkValue::S(text),
        AttributeValue::N(digits) => SdkValue::N(digits),
        AttributeValue::B(bytes) => SdkValue::B(bytes.into()),
        AttributeValue::Bool(switch) => SdkValue::Bool(switch),
        AttributeValue::Null(_) => SdkValue::Null(true),
        AttributeValue::M(map) => SdkValue::M(for_sdk(map)),
        AttributeValue::L(list) => SdkValue::L(list.into_iter().map(value_for_sdk).collect()),
        AttributeValue::Ss(_) | AttributeValue::Ns(_) | AttributeValue::Bs(_) => {
            unreachable!("JSON has no sets")
        }
    }
}
