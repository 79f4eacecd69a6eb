//! Where a consumer starts, and what stops it from starting.

use std::time::SystemTime;

use aws_sdk_dynamodb::Client;
use aws_sdk_dynamodb::types::AttributeValue::{N, S};
use aws_sdk_dynamodb::types::{AttributeDefinition, KeySchemaElement, KeyType, ScalarAttributeType};
use pollwright::sim::{Fault, Operation};
use pollwright::{StartingPosition, Stream};

use super::Rig;
use crate::support::{Logs, secs, sleep, succeed};

const DAY: u64 = 24 * 60 * 60;

#[tokio::test(start_paused = true)]
async fn latest_is_fixed_once_so_a_restart_or_a_reshard_skips_nothing() {
    for fan_out in [false, true] {
        let rig = Rig::new(1);
        rig.put("old");
        sleep(secs(1)).await;
        let mapping = rig.mapping().starting_position(StartingPosition::Latest).fan_out(fan_out);
        rig.start(mapping.clone(), succeed).await.shutdown().await.unwrap();
        rig.put_rounds(0..2);
        rig.stream.split(0);
        rig.put_rounds(2..4);
        sleep(secs(600)).await;

        let _worker = rig.start(mapping, succeed).await;
        rig.drained().await;
        assert_eq!(rig.repeats_in_rounds(4), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_timestamp_starts_at_the_first_record_after_it() {
    let (rig, began) = (Rig::new(1), SystemTime::now());
    rig.put("early");
    sleep(secs(100)).await;
    rig.put("late");
    let at = |seconds| rig.mapping().starting_position(StartingPosition::At(began + secs(seconds)));
    assert!(rig.start_error(at(1000)).await.contains("`starting_position` is in the future"));
    let _worker = rig.start(at(50), succeed).await;
    rig.drained().await;
    assert_eq!(rig.calls.bodies(), ["late"]);
}

#[tokio::test(start_paused = true)]
async fn a_stream_made_anew_has_checkpoints_of_its_own_and_stops_a_running_worker() {
    let rig = Rig::new(1);
    rig.put("first");
    let worker = rig.start(rig.mapping(), succeed).await;
    rig.drained().await;
    rig.stream.delete();
    sleep(secs(5)).await;
    rig.sim.stream("events", 1);
    assert!(worker.wait().await.unwrap_err().to_string().contains("deleted and made anew"));

    rig.put("second");
    let _worker = rig.start(rig.mapping(), succeed).await;
    rig.calls.reach(2).await;
    assert_eq!(rig.calls.bodies(), ["first", "second"]);
}

#[tokio::test(start_paused = true)]
async fn a_checkpoint_past_the_retention_is_logged_and_counted_and_reading_goes_on() {
    for (away_for, shard_expires, losses) in [(DAY / 2, false, 0), (2 * DAY, false, 1), (2 * DAY, true, 1)] {
        let (rig, logs) = (Rig::new(1), Logs::capture());
        rig.put("a1");
        let worker = rig.start(rig.mapping(), succeed).await;
        rig.drained().await;
        worker.shutdown().await.unwrap();
        rig.put("a2");
        shard_expires.then(|| rig.stream.split(0));
        sleep(secs(away_for)).await;
        rig.put("a3");

        let worker = rig.start(rig.mapping(), succeed).await;
        rig.drained().await;
        sleep(secs(100)).await;
        assert_eq!(rig.calls.bodies().join(" "), if losses == 0 { "a1 a2 a3" } else { "a1 a3" });
        assert_eq!(
            (worker.health().mappings[0].data_losses, logs.text().matches("data loss").count() as u64),
            (losses, losses)
        );
    }
}

async fn create_kcl_table(rig: &Rig, name: &str) -> Client {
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

/// The simulator numbers a stream's records from 1.
fn sequence(number: u64) -> String {
    format!("49{number:054}")
}

fn from_kcl(rig: &Rig) -> Stream {
    rig.mapping().starting_position(StartingPosition::Kcl("kcl".into()))
}

#[tokio::test(start_paused = true)]
async fn a_stopped_kcl_application_is_taken_over_at_its_checkpoints() {
    let multi_stream = "000000000000:events:1700000000:";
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
async fn what_is_missing_or_misshapen_stops_the_start_and_is_named() {
    let rig = Rig::new(1);
    create_kcl_table(&rig, "theirs").await;
    let absent = Stream::new("absent").consumer("app").starting_position(StartingPosition::Latest);
    for (mapping, message) in [
        (absent, "the stream absent in us-east-1 does not exist"),
        (rig.mapping().lease_table("theirs"), "the lease table theirs has another shape"),
        (rig.mapping().dead_letter("absent"), "the dead-letter queue absent"),
        (rig.mapping().dead_letter("s3://absent/x"), "the bucket absent does not exist"),
    ] {
        let error = rig.start_error(mapping).await;
        assert!(error.starts_with(message), "{error}");
    }
    for (operation, permission) in [
        (Operation::Manage, "kinesis:DescribeStreamSummary"),
        (Operation::ReadTable, "dynamodb:Query"),
        (Operation::WriteTable, "dynamodb:DeleteItem"),
    ] {
        rig.sim.fail(operation, Fault::Deny, 1);
        assert!(
            rig.start_error(rig.mapping())
                .await
                .starts_with(&format!("the permission {permission} is missing"))
        );
    }
    for (operation, permission) in
        [(Operation::GetIterator, "kinesis:GetShardIterator"), (Operation::ReadShard, "kinesis:GetRecords")]
    {
        rig.sim.fail(operation, Fault::Deny, 1);
        let error = rig.start(rig.mapping(), succeed).await.wait().await.unwrap_err().to_string();
        assert!(error.starts_with(&format!("the permission {permission} is missing")), "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_lease_of_a_newer_format_is_refused_plainly() {
    let rig = Rig::new(1);
    rig.put("a");
    let worker = rig.start(rig.mapping(), succeed).await;
    rig.drained().await;
    worker.shutdown().await.unwrap();
    let client = Client::new(&rig.sim.sdk_config());
    let lease = client.scan().table_name("pollwright-leases").send().await.unwrap().items.unwrap().remove(0);
    client
        .put_item()
        .table_name("pollwright-leases")
        .set_item(Some(lease))
        .item("version", N("2".into()))
        .send()
        .await
        .unwrap();
    assert!(rig.start_error(rig.mapping()).await.contains("has format 2, from a newer Pollwright"));
}
