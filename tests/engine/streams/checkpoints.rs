//! What a checkpoint saves the next owner, and what it costs the lease table.

use std::collections::BTreeSet;

use aws_sdk_dynamodb::Client;
use aws_sdk_dynamodb::types::AttributeValue::{Bool, N, S};
use pollwright::{Outcomes, Record, Text};
use tokio::time::Instant;

use super::{CONSUMER, Rig, sequence};
use crate::support::{Call, all_succeed, millis, secs, sleep, succeed, succeed_after};

const HOUR: u64 = 60 * 60;

/// Leaves the table as a worker of the first release would, with this checkpoint in the only shard.
async fn store_version_1(rig: &Rig, checkpoint: String) {
    let worker = rig.start(rig.mapping(), succeed).await;
    sleep(secs(1)).await;
    worker.shutdown().await.unwrap();
    let (client, table) = (Client::new(&rig.sim.sdk_config()), "pollwright-leases");
    let scope = client.scan().table_name(table).send().await.unwrap().items()[0]["scope"].clone();
    let fields = [
        ("scope", scope),
        ("id", S("lease#shardId-000000000000".into())),
        ("version", N("1".into())),
        ("owner", S("5f2c0e1d9a7b3c48".into())),
        ("revision", N("41".into())),
        ("checkpoint", S(checkpoint)),
        ("finished", Bool(false)),
    ];
    let item = fields.map(|(name, value)| (name.to_owned(), value)).into();
    client.put_item().table_name(table).set_item(Some(item)).send().await.unwrap();
}

fn now_ms(rig: &Rig) -> u128 {
    rig.sim
        .sdk_config()
        .time_source()
        .unwrap()
        .now()
        .duration_since(std::time::UNIX_EPOCH)
        .unwrap()
        .as_millis()
}

#[tokio::test(start_paused = true)]
async fn a_lease_of_version_1_is_taken_over_with_its_lagging_keys() {
    let rig = Rig::new(1);
    let (through, behind, as_of) = (sequence(4), sequence(2), now_ms(&rig));
    let checkpoint =
        format!(r#"{{"through":"{through}","behind":{{"0cc175b9c0f1b6a8":"{behind}"}},"as_of_ms":{as_of}}}"#);
    store_version_1(&rig, checkpoint).await;
    rig.put("a1 b1 a2 b2 b3");
    let _worker = rig.start(rig.dead_lettering(), succeed).await;
    rig.drained().await;
    assert_eq!(rig.calls.bodies(), ["a2", "b3"]);
}

#[tokio::test(start_paused = true)]
async fn a_quiet_shard_resumes_after_its_silence() {
    for fan_out in [false, true] {
        let rig = Rig::new(1);
        rig.stream.set_silence_per_page(secs(60));
        rig.put("a1");
        let worker = rig.start(rig.mapping().fan_out(fan_out), succeed).await;
        sleep(secs(HOUR / 2)).await;
        worker.shutdown().await.unwrap();

        // This one reads a record and leaves it unfinished.
        rig.put("a2");
        let began = Instant::now();
        let worker = rig.start(rig.mapping(), |_| succeed_after(secs(600))).await;
        rig.calls.reach(2).await;
        assert!(began.elapsed() < secs(2), "{:?}", began.elapsed());
        worker.shutdown().await.unwrap();
        let _worker = rig.start(rig.mapping(), succeed).await;
        rig.drained().await;
        assert_eq!(rig.calls.bodies(), ["a1", "a2", "a2"]);
        assert!(rig.stream.empty_pages() <= 15, "{}", rig.stream.empty_pages());
    }
}

#[tokio::test(start_paused = true)]
async fn a_position_that_expired_in_a_quiet_shard_is_no_loss_and_no_stall() {
    let rig = Rig::new(1);
    rig.stream.stall_at_expired_positions();
    rig.put("a1");
    let as_of = now_ms(&rig) + u128::from(30 * HOUR * 1000);
    store_version_1(&rig, format!(r#"{{"through":"{}","behind":{{}},"as_of_ms":{as_of}}}"#, sequence(1)))
        .await;
    sleep(secs(30 * HOUR)).await;
    rig.put("a2");
    let worker = rig.start(rig.mapping(), succeed).await;
    sleep(secs(20)).await;
    assert_eq!((rig.calls.bodies().join(" "), worker.health().mappings[0].data_losses), ("a1 a2".into(), 0));
}

#[tokio::test(start_paused = true)]
async fn an_unknown_refusal_does_not_rewind_a_shard() {
    let rig = Rig::new(1);
    (0..300).for_each(|_| rig.put(&"a".repeat(100 << 10)));
    let _worker = rig.start_batch(rig.mapping(), all_succeed).await;
    rig.drained().await;
    rig.stream.refuse_reads(1);
    rig.put("a1");
    sleep(secs(3)).await;
    assert_eq!((rig.calls.count(), rig.calls.of("a1").len()), (301, 1));
}

#[tokio::test(start_paused = true)]
async fn a_deploy_repeats_nothing_though_thousands_of_keys_wait_behind_a_slow_call() {
    let rig = Rig::new(1);
    (0..12_000).for_each(|number| _ = rig.stream.put(&*format!("key{number}"), number.to_string()));
    let first_is_slow = |records: Vec<Record<Text>>| async move {
        succeed_after(if records[0].body.0 == "0" { secs(40) } else { millis(5) }).await.map(Outcomes::from)
    };
    let worker = rig.start_batch(rig.mapping().parallelism(2), first_is_slow).await;
    sleep(secs(30)).await;
    worker.shutdown().await.unwrap();
    assert!((5500..6500).contains(&rig.calls.count()), "{}", rig.calls.count());

    // The second hands the shard on before it has read all that the first had.
    let worker = rig.start_batch(rig.mapping(), first_is_slow).await;
    sleep(millis(300)).await;
    worker.shutdown().await.unwrap();
    let _worker = rig.start_batch(rig.mapping().parallelism(3), all_succeed).await;
    rig.drained().await;
    assert_eq!((rig.calls.count(), BTreeSet::from_iter(rig.calls.bodies()).len()), (12_000, 12_000));
}

#[tokio::test(start_paused = true)]
async fn records_are_not_counted_once_some_may_have_expired() {
    let rig = Rig::new(1);
    let put = |numbers: std::ops::Range<usize>| {
        numbers.for_each(|n| _ = rig.stream.put(&*n.to_string(), n.to_string()))
    };
    put(0..21);
    sleep(secs(12 * HOUR)).await;
    put(21..40);
    let is_stuck = |call: &Call| call.body.parse::<u8>().unwrap().is_multiple_of(2);
    let worker = rig
        .start(rig.mapping().concurrency(40), move |call| {
            succeed_after(secs(if is_stuck(&call) { 600 } else { 0 }))
        })
        .await;
    sleep(secs(5)).await;
    worker.shutdown().await.unwrap();
    sleep(secs(13 * HOUR)).await;
    let _worker = rig.start(rig.mapping(), succeed).await;
    rig.drained().await;
    assert!((22..40).step_by(2).all(|number| rig.calls.of(&number.to_string()).len() == 2));
}

#[tokio::test(start_paused = true)]
async fn lagging_keys_in_many_shards_take_under_half_the_tables_write_limit() {
    let rig = Rig::new(130);
    (0..30_000).for_each(|number| _ = rig.stream.put(&*format!("key{number}"), "stuck"));
    let stuck_wait = |records: Vec<Record<Text>>| async move {
        let outcome = |record: &Record<Text>| match &*record.body.0 {
            "stuck" => Err(pollwright::Failure::retry_after(secs(600), "not yet")),
            _ => Ok(()),
        };
        let mut outcomes = Outcomes::new();
        records.iter().for_each(|record| outcomes.set(record, outcome(record)));
        Ok(outcomes)
    };
    let mapping = rig.mapping().breaker(false).batch_size(1000);
    let workers =
        [rig.start_batch(mapping.clone(), stuck_wait).await, rig.start_batch(mapping, stuck_wait).await];
    for round in 0..8 {
        (0..400).for_each(|number| _ = rig.stream.put(&*format!("{round}-{number}"), "good"));
        sleep(secs(1)).await;
    }
    sleep(secs(2)).await;
    for worker in workers {
        worker.shutdown().await.unwrap();
    }
    let peak = rig.sim.take_peak_write_units();
    assert!(peak < 500 && rig.calls.of("good").len() == 3200, "{peak} {}", rig.calls.of("good").len());
}

#[tokio::test(start_paused = true)]
async fn a_thousand_busy_shards_take_under_half_the_tables_write_limit() {
    let rig = Rig::new(1100);
    let mut workers = Vec::new();
    for _ in 0..8 {
        workers.push(rig.start(rig.mapping(), succeed).await);
    }
    for round in 0..5 {
        (0..2000).for_each(|number| _ = rig.stream.put(&*format!("{round}-{number}"), "good"));
        sleep(secs(1)).await;
    }
    rig.drained().await;
    let peak = rig.sim.take_peak_write_units();
    assert!(peak < 500 && rig.stream.shares(CONSUMER).len() == 8, "{peak}");
    assert_eq!(rig.calls.count(), 10_000);
}

#[tokio::test(start_paused = true)]
async fn runs_skip_nothing_when_retention_is_raised_after_their_records_expired() {
    let rig = Rig::new(1);
    let put = |numbers: std::ops::Range<usize>| {
        numbers.for_each(|n| _ = rig.stream.put(&*n.to_string(), n.to_string()))
    };
    put(0..200);
    let is_stuck = |call: &Call| call.body.parse::<u8>().unwrap() < 10;
    let ten_are_stuck = move |call| succeed_after(secs(if is_stuck(&call) { 600 } else { 0 }));
    let worker = rig.start(rig.mapping().concurrency(40), ten_are_stuck).await;
    sleep(secs(5)).await;
    worker.shutdown().await.unwrap();
    sleep(secs(12 * HOUR)).await;
    put(200..300);
    sleep(secs(13 * HOUR)).await;
    rig.stream.set_retention_hours(7 * 24);
    let _worker = rig.start(rig.mapping(), succeed).await;
    rig.drained().await;
    assert_eq!((200..300).filter(|number| rig.calls.of(&number.to_string()).is_empty()).count(), 0);
}
