//! Whole workers on a table's stream in LocalStack.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use aws_sdk_dynamodb::types::AttributeValue::{N, S};
use aws_sdk_dynamodb::types::{
    AttributeDefinition, BillingMode, KeySchemaElement, KeyType, ScalarAttributeType, StreamSpecification,
    StreamViewType, TableStatus,
};
use aws_sdk_kinesis::types::StreamStatus;

use crate::support::{Site, config, localstack, unique};

const ITEMS: usize = 6;

struct Table {
    client: aws_sdk_dynamodb::Client,
    /// LocalStack keeps the changes in a Kinesis stream, whose shards are the table's.
    kinesis: aws_sdk_kinesis::Client,
    name: String,
    site: Site,
    rounds: usize,
}

impl Table {
    async fn create(starting_position: &str) -> Self {
        let config = config(&localstack());
        let (client, name) = (aws_sdk_dynamodb::Client::new(&config), unique("table"));
        let key = KeySchemaElement::builder().attribute_name("item").key_type(KeyType::Hash);
        let attribute =
            AttributeDefinition::builder().attribute_name("item").attribute_type(ScalarAttributeType::N);
        let stream = StreamSpecification::builder()
            .stream_enabled(true)
            .stream_view_type(StreamViewType::NewAndOldImages);
        let create = client.create_table().table_name(&name).billing_mode(BillingMode::PayPerRequest);
        let create =
            create.key_schema(key.build().unwrap()).attribute_definitions(attribute.build().unwrap());
        create.stream_specification(stream.build().unwrap()).send().await.unwrap();
        let settings = format!(
            "[[mapping]]\nhandler = 'drill_table'\ntable = '{name}'\nconsumer = 'app'\nstarting_position = '{starting_position}'"
        );
        let site = Site::new(&localstack(), &settings);
        let table = Self { client, kinesis: aws_sdk_kinesis::Client::new(&config), name, site, rounds: 0 };
        table.settled().await;
        table
    }

    fn backing_stream(&self) -> String {
        format!("__ddb_stream_{}", self.name)
    }

    async fn settled(&self) {
        let is_settled = async || {
            let table =
                self.client.describe_table().table_name(&self.name).send().await.unwrap().table.unwrap();
            let stream =
                self.kinesis.describe_stream_summary().stream_name(self.backing_stream()).send().await;
            table.table_status == Some(TableStatus::Active)
                && stream.unwrap().stream_description_summary.unwrap().stream_status == StreamStatus::Active
        };
        self.site.until(is_settled).await;
    }

    async fn put(&self, item: usize, id: String) {
        let put = self.client.put_item().table_name(&self.name).item("item", N(item.to_string()));
        put.item("id", S(id)).item("sleep_ms", N("20".into())).send().await.unwrap();
    }

    /// Changes each item once, to the id `ITEM-ROUND`.
    async fn put_round(&mut self) {
        for item in 0..ITEMS {
            self.put(item, format!("{item}-{}", self.rounds)).await;
        }
        self.rounds += 1;
    }

    /// Puts rounds until the log has `text` this many times more.
    async fn traffic_until(&mut self, text: &str, times: usize) {
        let wanted = self.site.log().matches(text).count() + times;
        for _ in 0..200 {
            self.put_round().await;
            if self.site.log().matches(text).count() >= wanted {
                return;
            }
            tokio::time::sleep(Duration::from_millis(400)).await;
        }
        panic!("the log never had {text:?} {wanted} times:\n{}", self.site.log());
    }

    /// LocalStack drops a change that it forwards during a split, so all are handled first.
    async fn split(&self, shard: usize, at: u128) {
        self.repeats().await;
        let split = self.kinesis.split_shard().stream_name(self.backing_stream());
        split
            .shard_to_split(format!("shardId-{shard:012}"))
            .new_starting_hash_key(at.to_string())
            .send()
            .await
            .unwrap();
        self.settled().await;
    }

    /// Waits for every round so far, checks that no item skipped ahead, and returns how many changes ran again.
    async fn repeats(&self) -> usize {
        let changes = self.rounds * ITEMS;
        self.site.until(async || BTreeSet::from_iter(self.site.ids("ok")).len() >= changes).await;
        let finished = self.site.ids("ok");
        let mut next = BTreeMap::new();
        for id in &finished {
            let (item, round) = id.split_once('-').unwrap_or_else(|| panic!("{id} is of no round"));
            let round: usize = round.parse().unwrap();
            assert!(round <= next.insert(item, round + 1).unwrap_or(0), "{id} ran too early");
        }
        finished.len() - changes
    }
}

#[tokio::test]
#[ignore = "needs LocalStack: run tests/run"]
async fn every_change_runs_in_its_items_order_through_splits_a_deploy_and_two_crashes() {
    let mut table = Table::create("trim_horizon").await;
    let first = table.site.start();
    table.traffic_until("took a shard", 1).await;
    table.split(0, u128::MAX / 2).await;
    table.put_round().await;
    table.site.until(async || table.site.log().matches("took a shard").count() == 3).await;
    let mut worker = table.site.start();
    table.traffic_until("took a shard", 1).await;
    first.terminate().await;
    table.put_round().await;
    assert_eq!(table.repeats().await, 0);

    for crash in 0..2 {
        if crash == 1 {
            table.split(1, u128::MAX / 4).await;
            table.split(2, u128::MAX / 4 * 3).await;
        }
        table.put_round().await;
        worker.signal("KILL").await;
        worker = table.site.start();
        table.traffic_until("took a shard", 2).await;
        table.repeats().await;
    }
    worker.terminate().await;
    assert!(!table.site.log().contains("data loss"), "{}", table.site.log());
}

#[tokio::test]
#[ignore = "needs LocalStack: run tests/run"]
async fn latest_skips_what_came_before_and_nothing_after_even_across_a_restart() {
    let mut table = Table::create("latest").await;
    table.put(0, "before".into()).await;
    // A change's time is rounded down to the second, and so may AWS's clock be.
    tokio::time::sleep(Duration::from_millis(2100)).await;
    let worker = table.site.start();
    table.site.until(async || table.site.log().contains("consuming")).await;
    worker.terminate().await;
    table.put_round().await;
    let worker = table.site.start();
    assert_eq!(table.repeats().await, 0);
    worker.terminate().await;
}
