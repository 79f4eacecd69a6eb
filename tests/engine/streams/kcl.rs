//! Taking over from a KCL application.

use aws_sdk_dynamodb::Client;
use aws_sdk_dynamodb::types::AttributeValue::{N, S};
use aws_sdk_dynamodb::types::{AttributeDefinition, KeySchemaElement, KeyType, ScalarAttributeType};
use pollwright::{StartingPosition, Stream};

use super::{Rig, sequence};
use crate::support::{secs, sleep, succeed};

const FIRST_SHARD: &str = "shardId-000000000000";

pub async fn create_kcl_table(rig: &Rig, name: &str) -> Client {
    let client = Client::new(&rig.sim.sdk_config());
    let key = KeySchemaElement::builder().attribute_name("leaseKey").key_type(KeyType::Hash).build().unwrap();
    let kind = AttributeDefinition::builder()
        .attribute_name("leaseKey")
        .attribute_type(ScalarAttributeType::S)
        .build()
        .unwrap();
    client.create_table().table_name(name).key_schema(key).attribute_definitions(kind).send().await.unwrap();
    client
}

async fn put_kcl_lease(client: &Client, key: &str, checkpoint: &str, sub_sequence: u32, counter: u32) {
    let lease = client
        .put_item()
        .table_name("kcl")
        .item("leaseKey", S(key.into()))
        .item("leaseOwner", S("java".into()));
    let lease = lease.item("checkpoint", S(checkpoint.into())).item("leaseCounter", N(counter.to_string()));
    lease.item("checkpointSubSequenceNumber", N(sub_sequence.to_string())).send().await.unwrap();
}

/// The start of a key in a multi-stream table, for a stream that was created so long before this one.
async fn prefix_of(rig: &Rig, seconds_earlier: i64) -> String {
    let client = aws_sdk_kinesis::Client::new(&rig.sim.sdk_config());
    let reply = client.describe_stream_summary().stream_name("events").send().await.unwrap();
    let created_at = reply.stream_description_summary.unwrap().stream_creation_timestamp.secs();
    format!("000000000000:events:{}:", created_at - seconds_earlier)
}

fn from_kcl(rig: &Rig) -> Stream {
    rig.mapping().starting_position(StartingPosition::Kcl("kcl".into()))
}

#[tokio::test(start_paused = true)]
async fn a_stopped_kcl_application_is_taken_over_at_its_checkpoints() {
    let multi_stream = "000000000000:events:1:";
    for (prefix, last_handled, part, rest) in
        [("", 3, 0, "a1 b1 a2 b2 a3 a6"), (multi_stream, 4, 1, "a2 b2 a3 a6"), ("", 4, 4, "a6")]
    {
        let rig = Rig::new(2);
        rig.put("old1");
        rig.stream.merge(0, 1);
        rig.put("old2 old3");
        rig.stream.put("a", super::aggregates::aggregate());
        rig.put("a6");
        let client = create_kcl_table(&rig, "kcl").await;
        put_kcl_lease(&client, &format!("{prefix}shardId-000000000001"), "SHARD_END", 0, 1).await;
        put_kcl_lease(&client, &format!("{prefix}shardId-000000000002"), &sequence(last_handled), part, 1)
            .await;
        put_kcl_lease(&client, "000000000000:other:1:shardId-000000000000", "TRIM_HORIZON", 0, 1).await;
        let scan = async || client.scan().table_name("kcl").send().await.unwrap().items;
        let before = scan().await;

        let _worker = rig.start(from_kcl(&rig).concurrency(1), succeed).await;
        rig.calls.reach(rest.split(' ').count()).await;
        sleep(secs(10)).await;
        assert_eq!((rig.calls.bodies().join(" "), scan().await), (rest.into(), before));
    }
}

#[tokio::test(start_paused = true)]
async fn a_kcl_application_that_still_runs_is_not_taken_over() {
    let rig = Rig::new(1);
    assert!(rig.start_error(from_kcl(&rig)).await.starts_with("the KCL table kcl does not exist"));
    let client = create_kcl_table(&rig, "kcl").await;
    assert!(rig.start_error(from_kcl(&rig)).await.contains("has no lease for a shard of the stream events"));
    let renewing = async {
        for counter in 0..5 {
            put_kcl_lease(&client, "shardId-000000000000", "TRIM_HORIZON", 0, counter).await;
            sleep(secs(3)).await;
        }
    };
    let (_, message) = tokio::join!(biased; renewing, rig.start_error(from_kcl(&rig)));
    assert!(message.contains("are still being renewed"), "{message}");
}

#[tokio::test(start_paused = true)]
async fn a_kcl_application_with_a_long_failover_time_is_not_taken_over() {
    for (failover, has_owner) in [(60, true), (300, true), (360, true), (60, false)] {
        let rig = Rig::new(1);
        let client = create_kcl_table(&rig, "kcl").await;
        let free = client.put_item().table_name("kcl").item("leaseKey", S(FIRST_SHARD.into()));
        free.item("checkpoint", S("TRIM_HORIZON".into())).send().await.unwrap();
        if has_owner {
            put_kcl_lease(&client, FIRST_SHARD, "TRIM_HORIZON", 0, 1).await;
        }
        let next_write = async {
            sleep(secs(if has_owner { failover / 3 } else { 2 * failover })).await;
            put_kcl_lease(&client, FIRST_SHARD, "TRIM_HORIZON", 0, 2).await;
        };
        let (_, message) = tokio::join!(biased; next_write, rig.start_error(from_kcl(&rig)));
        assert!(message.contains("are still being renewed"), "{message}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_leases_of_an_older_stream_of_the_same_name_finish_no_shard() {
    let rig = Rig::new(1);
    rig.put("a1 a2");
    rig.stream.split(0);
    rig.put("a3");
    let client = create_kcl_table(&rig, "kcl").await;
    let older = format!("{}{FIRST_SHARD}", prefix_of(&rig, 86_400).await);
    put_kcl_lease(&client, &older, "SHARD_END", 0, 1).await;
    assert!(rig.start_error(from_kcl(&rig)).await.contains("has no lease for a shard of the stream"));

    put_kcl_lease(&client, &format!("000000000000:events:9:{FIRST_SHARD}"), "SHARD_END", 0, 1).await;
    put_kcl_lease(&client, &format!("{}{FIRST_SHARD}", prefix_of(&rig, 0).await), &sequence(1), 0, 1).await;
    let _worker = rig.start(from_kcl(&rig), succeed).await;
    rig.drained().await;
    assert_eq!(rig.calls.bodies(), ["a2", "a3"]);
}

#[tokio::test(start_paused = true)]
async fn a_table_that_cannot_be_told_to_be_this_streams_is_refused() {
    let rig = Rig::new(1);
    let client = create_kcl_table(&rig, "kcl").await;
    put_kcl_lease(&client, &format!("000000000000:events:1:{FIRST_SHARD}"), "SHARD_END", 0, 1).await;
    assert!(rig.start_error(from_kcl(&rig)).await.contains("it is open; the table is of another stream"));
    put_kcl_lease(&client, &format!("000000000000:events:2:{FIRST_SHARD}"), "TRIM_HORIZON", 0, 1).await;
    assert!(rig.start_error(from_kcl(&rig)).await.contains("has leases of several streams"));
}
