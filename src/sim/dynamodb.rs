//! The simulated DynamoDB: string keys, whole items, and the conditions that the engine writes.

use std::cmp::Ordering;
use std::collections::{BTreeMap, VecDeque};
use std::ops::Bound;
use std::time::Duration;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::reply::{self, Refusal, SimResponse};
use super::table_streams::{ChangeLog, ItemChange};
use super::{ACCOUNT, REGION, Sim, SimClock, World};

/// Far below DynamoDB's megabyte, so that tests meet paging.
const ITEMS_PER_PAGE: usize = 1000;
const MAX_ITEM_SIZE: usize = 400 << 10;
/// What one partition key takes in a second. A unit writes 1 KB.
const WRITE_UNITS_A_SECOND: usize = 1000;
const UNSUPPORTED_FIELDS: &[&str] = &[
    "AttributesToGet",
    "Expected",
    "FilterExpression",
    "IndexName",
    "KeyConditions",
    "Limit",
    "ProjectionExpression",
    "QueryFilter",
    "ReturnValues",
    "ReturnValuesOnConditionCheckFailure",
    "ScanFilter",
    "ScanIndexForward",
    "Segment",
    "Select",
];

pub(super) type TableItem = BTreeMap<String, Value>;
pub(super) type Tables = BTreeMap<String, TableStore>;

pub(super) struct TableStore {
    description: Value,
    /// The last may be enabled.
    pub streams: Vec<ChangeLog>,
    key_names: Vec<String>,
    pub items: BTreeMap<Vec<String>, TableItem>,
    writes: Writes,
}

#[derive(Default)]
struct Writes {
    /// The last second's writes, each with its partition key and its units.
    recent: VecDeque<(Instant, String, usize)>,
    units: usize,
    peak: usize,
    throttled: usize,
}

impl Writes {
    fn charge(&mut self, partition: &str, units: usize) -> Result<(), Refusal> {
        let now = Instant::now();
        while self.recent.pop_front_if(|(time, ..)| now - *time >= Duration::from_secs(1)).is_some() {}
        let used: usize = self.recent.iter().filter(|write| write.1 == partition).map(|write| write.2).sum();
        if used + units > WRITE_UNITS_A_SECOND {
            self.throttled += 1;
            let message = "The partition key's write rate is exceeded.";
            return Err(Refusal::new(400, "ProvisionedThroughputExceededException", message));
        }
        self.recent.push_back((now, partition.into(), units));
        self.units += units;
        self.peak = self.peak.max(used + units);
        Ok(())
    }
}

impl Sim {
    /// The write units that DynamoDB has charged so far: one for each KB of the old or the new item,
    /// whichever is larger, even if the write's condition failed.
    pub fn write_units(&self) -> usize {
        self.world.lock().tables.values().map(|table| table.writes.units).sum()
    }

    /// The most write units that one partition key took in one second, since this was last asked.
    /// A write that would take it past 1,000 is throttled.
    pub fn take_peak_write_units(&self) -> usize {
        let tables = &mut self.world.lock().tables;
        tables.values_mut().map(|table| std::mem::take(&mut table.writes.peak)).max().unwrap_or(0)
    }

    /// How many writes were throttled for passing their partition key's limit.
    pub fn throttled_writes(&self) -> usize {
        self.world.lock().tables.values().map(|table| table.writes.throttled).sum()
    }
}

fn write_units(item: &TableItem) -> usize {
    let size = |value: &Value| value["S"].as_str().or(value["N"].as_str()).map_or(1, str::len);
    item.iter().map(|(name, value)| name.len() + size(value)).sum::<usize>().div_ceil(1024)
}

#[derive(Deserialize, Default)]
#[serde(rename_all = "PascalCase", default)]
struct DynamoDbRequest {
    table_name: String,
    key_schema: Vec<Value>,
    attribute_definitions: Value,
    stream_specification: Value,
    #[serde(alias = "Key")]
    item: TableItem,
    exclusive_start_key: Option<TableItem>,
    #[serde(alias = "KeyConditionExpression")]
    condition_expression: Option<String>,
    expression_attribute_names: BTreeMap<String, String>,
    expression_attribute_values: TableItem,
    #[serde(flatten)]
    others: BTreeMap<String, IgnoredAny>,
}

pub(super) fn answer(world: &mut World, action: &str, body: &[u8]) -> Result<SimResponse, Refusal> {
    let request: DynamoDbRequest = reply::parse(body)?;
    if let Some(field) = UNSUPPORTED_FIELDS.iter().find(|&&field| request.others.contains_key(field)) {
        return Err(Refusal::unsupported(field));
    }
    if action == "CreateTable" {
        return create(world, request);
    }
    // A table may be named by its ARN.
    let name = request.table_name.rsplit('/').next().unwrap_or_default();
    let table = world.tables.get_mut(name).ok_or_else(|| Refusal::not_found("such table"))?;
    match action {
        "DescribeTable" => reply::json(&json!({ "Table": table.describe() })),
        "UpdateTimeToLive" => reply::json(&json!({})),
        "GetItem" => reply::json(&json!({ "Item": table.items.get(&table.key_of(&request.item)?) })),
        "PutItem" | "DeleteItem" if body.len() > MAX_ITEM_SIZE => Err(invalid("The item is too large.")),
        "PutItem" | "DeleteItem" => {
            let key = table.key_of(&request.item)?;
            let units = write_units(&request.item).max(table.items.get(&key).map_or(0, write_units));
            table.writes.charge(&key[0], units)?;
            if !request.holds_for(table.items.get(&key).unwrap_or(&TableItem::new()))? {
                return Err(Refusal::new(
                    400,
                    "ConditionalCheckFailedException",
                    "The condition does not hold.",
                ));
            }
            table.set(key, (action == "PutItem").then_some(request.item), false);
            reply::json(&json!({}))
        }
        "Query" | "Scan" => {
            let after = request.exclusive_start_key.as_ref().map(|item| table.key_of(item)).transpose()?;
            let mut page = Vec::new();
            for (_, item) in
                table.items.range((after.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded))
            {
                page.extend(request.holds_for(item)?.then_some(item));
                if page.len() == ITEMS_PER_PAGE {
                    let last: TableItem =
                        table.key_names.iter().map(|name| (name.clone(), item[name].clone())).collect();
                    return reply::json(&json!({ "Items": page, "LastEvaluatedKey": last }));
                }
            }
            reply::json(&json!({ "Items": page }))
        }
        _ => Err(Refusal::unknown(action)),
    }
}

fn create(world: &mut World, request: DynamoDbRequest) -> Result<SimResponse, Refusal> {
    if world.tables.contains_key(&request.table_name) {
        return Err(Refusal::new(400, "ResourceInUseException", "The table exists."));
    }
    let mut table = TableStore::new(&request.table_name, request.key_schema, request.attribute_definitions);
    if let Some(view_type) = request.stream_specification["StreamViewType"].as_str() {
        table.enable_stream(view_type, 1, world.clock);
    }
    world.tables.insert(request.table_name, table);
    reply::json(&json!({}))
}

pub(super) fn invalid(message: &str) -> Refusal {
    Refusal::new(400, "ValidationException", message)
}

impl TableStore {
    pub fn new(name: &str, key_schema: Vec<Value>, attribute_definitions: Value) -> Self {
        let key_names =
            key_schema.iter().filter_map(|key| key["AttributeName"].as_str().map(str::to_owned)).collect();
        let description = json!({
            "TableArn": format!("arn:aws:dynamodb:{REGION}:{ACCOUNT}:table/{name}"), "TableStatus": "ACTIVE",
            "KeySchema": key_schema, "AttributeDefinitions": attribute_definitions,
        });
        Self {
            description,
            streams: Vec::new(),
            key_names,
            items: BTreeMap::new(),
            writes: Writes::default(),
        }
    }

    pub fn enable_stream(&mut self, view_type: &str, shards: usize, clock: SimClock) {
        let table = self.description["TableArn"].as_str().unwrap_or_default();
        let arn = format!("{table}/stream/2026-01-01T00:00:00.{:03}", self.streams.len());
        let mut log = ChangeLog::new(arn, view_type, shards, clock);
        log.key_schema = self.description["KeySchema"].clone();
        self.streams.push(log);
    }

    fn describe(&self) -> Value {
        let mut description = self.description.clone();
        if let Some(log) = self.streams.last() {
            description["LatestStreamArn"] = log.arn.clone().into();
            if log.disabled_at.is_none() {
                description["StreamSpecification"] =
                    json!({ "StreamEnabled": true, "StreamViewType": log.view });
            }
        }
        description
    }

    /// Puts an item, or with `None` deletes it.
    pub fn set(&mut self, key: Vec<String>, new: Option<TableItem>, is_expiry: bool) {
        let old = self.items.remove(&key);
        if let Some(log) = self.streams.last_mut().filter(|_| old != new) {
            let keys =
                self.key_names.iter().cloned().zip(key.iter().map(|part| json!({ "S": part }))).collect();
            log.record(Instant::now(), &ItemChange { keys, old: old.as_ref(), new: new.as_ref(), is_expiry });
        }
        self.items.extend(new.map(|item| (key, item)));
    }

    pub fn key_of(&self, item: &TableItem) -> Result<Vec<String>, Refusal> {
        let parts = self.key_names.iter().map(|name| item.get(name)?["S"].as_str().map(str::to_owned));
        parts.collect::<Option<_>>().ok_or_else(|| invalid("The key does not fit the table."))
    }
}

impl DynamoDbRequest {
    /// Understands tests joined by `AND` and `OR`, with no brackets around them.
    fn holds_for(&self, item: &TableItem) -> Result<bool, Refusal> {
        let Some(expression) = &self.condition_expression else { return Ok(true) };
        let all_hold =
            |tests: &str| tests.split(" AND ").try_fold(true, |all, test| Some(all & self.test(test, item)?));
        let any_holds = expression.split(" OR ").try_fold(false, |any, tests| Some(any | all_hold(tests)?));
        any_holds.ok_or_else(|| Refusal::unsupported("this expression"))
    }

    fn test(&self, test: &str, item: &TableItem) -> Option<bool> {
        // Such a bracket is around several tests.
        if test.matches('(').count() != test.matches(')').count() {
            return None;
        }
        let field =
            |name: &str| item.get(self.expression_attribute_names.get(name).map_or(name, String::as_str));
        let value = |name: &str| self.expression_attribute_values.get(name);
        let number = |value: &Value| value["N"].as_str()?.parse::<f64>().ok();
        Some(match test.split([' ', '(', ')', ',']).filter(|word| !word.is_empty()).collect::<Vec<_>>()[..] {
            ["attribute_not_exists", name] => field(name).is_none(),
            ["begins_with", name, prefix] => {
                field(name).and_then(|field| field["S"].as_str())?.starts_with(value(prefix)?["S"].as_str()?)
            }
            [name, "=", other] => field(name) == Some(value(other)?),
            [name, "<", other] => {
                let other = number(value(other)?)?;
                field(name).and_then(number).and_then(|field| field.partial_cmp(&other))
                    == Some(Ordering::Less)
            }
            _ => return None,
        })
    }
}
