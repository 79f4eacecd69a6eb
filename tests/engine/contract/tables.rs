//! DynamoDB, as leases use it.

use aws_sdk_dynamodb::Client;
use aws_sdk_dynamodb::error::ProvideErrorMetadata;
use aws_sdk_dynamodb::types::AttributeValue::{N, S};
use aws_sdk_dynamodb::types::{
    AttributeDefinition, BillingMode, KeySchemaElement, KeyType, ScalarAttributeType, TableStatus,
};

use super::until;

contract![a_write_goes_through_only_if_its_condition_holds, a_query_finds_a_prefix_within_one_partition];

async fn create(client: &Client) -> String {
    let name = format!("contract-{}", fastrand::u64(..));
    let mut create = client.create_table().table_name(&name).billing_mode(BillingMode::PayPerRequest);
    for (key, role) in [("pk", KeyType::Hash), ("sk", KeyType::Range)] {
        create = create
            .key_schema(KeySchemaElement::builder().attribute_name(key).key_type(role).build().unwrap());
        create = create.attribute_definitions(
            AttributeDefinition::builder()
                .attribute_name(key)
                .attribute_type(ScalarAttributeType::S)
                .build()
                .unwrap(),
        );
    }
    create.clone().send().await.unwrap();
    assert_eq!(create.send().await.unwrap_err().code(), Some("ResourceInUseException"));
    until(async || {
        client.describe_table().table_name(&name).send().await.unwrap().table.unwrap().table_status
            == Some(TableStatus::Active)
    })
    .await;
    name
}

async fn a_write_goes_through_only_if_its_condition_holds(client: Client) {
    let table = create(&client).await;
    for (condition, value, holds) in [
        ("rev = :v", 9, false),
        ("attribute_not_exists(sk) OR rev = :v", 0, true),
        ("attribute_not_exists(sk) OR rev = :v", 0, false),
        ("rev = :v", 9, true),
        ("rev < :v", 9, false),
        ("rev < :v AND attribute_not_exists(holder)", 10, true),
        ("rev < :v AND attribute_not_exists(sk)", 10, false),
    ] {
        let put = client
            .put_item()
            .table_name(&table)
            .item("pk", S("p".into()))
            .item("sk", S("s".into()))
            .item("rev", N("9".into()));
        let result = put
            .condition_expression(condition)
            .expression_attribute_values(":v", N(value.to_string()))
            .send()
            .await;
        let code = result.as_ref().err().and_then(|error| error.code());
        assert_eq!(code, (!holds).then_some("ConditionalCheckFailedException"), "{condition} with {value}");
    }
}

async fn a_query_finds_a_prefix_within_one_partition(client: Client) {
    let table = create(&client).await;
    for (partition, id) in [("p", "b#2"), ("p", "a#1"), ("q", "b#3"), ("p", "b#1"), ("p", "b#gone")] {
        client
            .put_item()
            .table_name(&table)
            .item("pk", S(partition.into()))
            .item("sk", S(id.into()))
            .send()
            .await
            .unwrap();
    }
    client
        .delete_item()
        .table_name(&table)
        .key("pk", S("p".into()))
        .key("sk", S("b#gone".into()))
        .send()
        .await
        .unwrap();
    let query = client.query().table_name(&table).key_condition_expression("pk = :p AND begins_with(sk, :s)");
    let found = query
        .expression_attribute_values(":p", S("p".into()))
        .expression_attribute_values(":s", S("b#".into()))
        .send()
        .await
        .unwrap();
    assert_eq!(
        found.items().iter().map(|item| item["sk"].as_s().unwrap()).collect::<Vec<_>>(),
        ["b#1", "b#2"]
    );
}

#[tokio::test(start_paused = true)]
async fn the_simulator_throttles_one_partition_key_past_a_thousand_units_a_second() {
    let sim = pollwright::sim::Sim::new();
    let client = Client::new(&sim.sdk_config());
    let table = create(&client).await;
    let put = |partition: &str| {
        let key =
            client.put_item().table_name(&table).item("pk", S(partition.into())).item("sk", S("s".into()));
        key.item("data", S("x".repeat(299 << 10))).send()
    };
    for partition in ["p", "p", "p", "q"] {
        put(partition).await.unwrap();
    }
    assert_eq!((sim.write_units(), sim.take_peak_write_units(), sim.throttled_writes()), (1200, 900, 0));
    let _ = put("p").await;
    assert!(sim.throttled_writes() > 0);
}
