//! Shards change hands under slow calls, and when a worker is paused.

use std::time::Duration;

use tokio::time::Instant;

use super::{CONSUMER, Rig};
use crate::support::{Call, millis, secs, sleep, succeed, succeed_after};

fn slow_on_digits(call: Call) -> impl Future<Output = Result<(), pollwright::Failure>> {
    succeed_after(if call.body.starts_with(char::is_numeric) { secs(45) } else { millis(20) })
}

/// A key of each shard that no round uses.
fn put_slow_records(rig: &Rig) {
    let shards = ["0", "6"].map(|key| rig.stream.put(key, format!("{key}slow")));
    assert_ne!(shards[0], shards[1]);
}

/// Puts a round a second, and returns the longest that a record of one waited.
async fn longest_wait(rig: &Rig, rounds: std::ops::Range<usize>) -> Duration {
    let began = Instant::now();
    for round in rounds.clone() {
        rig.put_rounds(round..round + 1);
        sleep(secs(1)).await;
    }
    sleep(secs(50)).await;
    let wait = |call: Call| {
        Some(call.at - began - secs(call.body[1..].parse::<u64>().ok()? - 1000 - rounds.start as u64))
    };
    rig.calls.all().into_iter().filter_map(wait).max().unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_shard_keeps_working_under_a_long_call_and_moves_after_it() {
    // The second worker finds the calls old, or so young that they might end at once.
    for joins_after in [secs(5), millis(100)] {
        let rig = Rig::new(2);
        put_slow_records(&rig);
        let _first = rig.start(rig.mapping(), slow_on_digits).await;
        sleep(joins_after).await;
        let _second = rig.start(rig.mapping(), slow_on_digits).await;
        let wait = longest_wait(&rig, 0..60).await;
        assert!(wait < secs(5), "{wait:?}");
        assert_eq!((rig.stream.shares(CONSUMER), rig.calls.count()), (vec![1, 1], 60 * 26 + 2));
        let rounds: Vec<_> = rig.calls.bodies().into_iter().filter(|body| body.starts_with('k')).collect();
        assert!(rounds.is_sorted());
    }
}

#[tokio::test(start_paused = true)]
async fn shards_spread_even_if_every_call_is_slow() {
    for (concurrency, within) in [(5, 15), (100, 90)] {
        let rig = Rig::new(2);
        rig.put_rounds(0..25);
        let slowly =
            |call: Call| succeed_after(millis(4000 + 97 * u64::from(call.body.as_bytes()[0] - b'a')));
        let _first = rig.start(rig.mapping().concurrency(concurrency), slowly).await;
        sleep(secs(10)).await;
        let _second = rig.start(rig.mapping().concurrency(concurrency), slowly).await;
        sleep(secs(within)).await;
        assert_eq!(rig.stream.shares(CONSUMER), [1, 1]);
        rig.drained().await;
        assert_eq!(rig.repeats_in_rounds(25), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_paused_worker_reports_the_lag_of_the_shards_that_nobody_reads() {
    let rig = Rig::new(2);
    let lag_s = |worker: &pollwright::Handle| worker.health().mappings[0].lag.unwrap().as_secs();
    let first = rig.start(rig.mapping(), succeed).await;
    let second = rig.start(rig.mapping(), succeed).await;
    sleep(secs(30)).await;
    first.pause();
    sleep(secs(300)).await;
    assert_eq!(lag_s(&first), 0);
    second.pause();
    sleep(secs(600)).await;
    for worker in [&first, &second] {
        assert!((595..605).contains(&lag_s(worker)), "{}", lag_s(worker));
    }
    second.resume();
    sleep(secs(10)).await;
    assert_eq!([&first, &second].map(lag_s), [0, 0]);
}

#[tokio::test(start_paused = true)]
async fn a_paused_worker_gives_up_its_shards_and_takes_its_share_again() {
    let rig = Rig::new(4);
    let workers = [rig.start(rig.mapping(), succeed).await, rig.start(rig.mapping(), succeed).await];
    sleep(secs(10)).await;
    workers[0].pause();
    assert!(longest_wait(&rig, 0..10).await < secs(5));
    assert_eq!((rig.stream.shares(CONSUMER), rig.calls.count()), (vec![4], 260));

    workers[1].pause();
    sleep(secs(5)).await;
    rig.put_rounds(10..11);
    sleep(secs(60)).await;
    assert_eq!((rig.stream.shares(CONSUMER), rig.calls.count()), (vec![], 260));
    workers.iter().for_each(pollwright::Handle::resume);
    sleep(secs(10)).await;
    assert_eq!((rig.stream.shares(CONSUMER), rig.repeats_in_rounds(11)), (vec![2, 2], 0));
}
