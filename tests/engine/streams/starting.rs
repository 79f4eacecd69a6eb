//! Where a consumer starts, and what stops it from starting.

use std::time::SystemTime;

use aws_sdk_dynamodb::Client;
use aws_sdk_dynamodb::types::AttributeValue::N;
use pollwright::sim::{Fault, Operation};
use pollwright::{StartingPosition, Stream};

use super::Rig;
use super::kcl::create_kcl_table;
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
        rig.stream.stall_at_expired_positions();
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
