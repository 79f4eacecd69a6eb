//! Several workers share a stream, through joins, deploys, crashes and outages.

use pollwright::sim::{Fault, Operation};
use pollwright::{Handle, Outcomes};
use tokio::time::Instant;

use super::{CONSUMER, Rig};
use crate::support::{Calls, millis, secs, sleep, succeed, succeed_after};

async fn join(rig: &Rig) -> Handle {
    rig.start(rig.mapping(), |_| succeed_after(millis(150))).await
}

/// A round a second.
async fn traffic(rig: &Rig, rounds: std::ops::Range<usize>) {
    for round in rounds {
        rig.put_rounds(round..round + 1);
        sleep(secs(1)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn shards_spread_evenly_as_workers_come_and_go_and_nothing_repeats() {
    let rig = Rig::new(8);
    rig.sim.set_latency(millis(10));
    let first = join(&rig).await;
    traffic(&rig, 0..10).await;
    assert_eq!(rig.stream.shares(CONSUMER), [8]);
    let _others = [join(&rig).await, join(&rig).await];
    traffic(&rig, 10..20).await;
    assert_eq!(rig.stream.shares(CONSUMER), [2, 3, 3]);
    tokio::join!(first.shutdown(), traffic(&rig, 20..25)).0.unwrap();
    assert_eq!(rig.stream.shares(CONSUMER), [4, 4]);
    rig.drained().await;
    assert_eq!(rig.repeats_in_rounds(25), 0);
}

#[tokio::test(start_paused = true)]
async fn a_shard_moves_only_after_its_slow_call_has_ended() {
    let rig = Rig::new(2);
    rig.put_rounds(0..2);
    let slowly = |_| async { succeed_after(secs(120)).await.map(Outcomes::from) };
    let _first = rig.start_batch(rig.mapping().batch_size(5), slowly).await;
    sleep(secs(5)).await;
    let _second = rig.start_batch(rig.mapping(), slowly).await;
    sleep(secs(100)).await;
    assert_eq!(rig.stream.shares(CONSUMER), [2]);
    sleep(secs(25)).await;
    assert_eq!(rig.stream.shares(CONSUMER), [1, 1]);
    rig.drained().await;
    assert_eq!(rig.repeats_in_rounds(2), 0);
}

#[tokio::test(start_paused = true)]
async fn a_child_waits_for_every_parent_whichever_worker_has_it() {
    let rig = Rig::new(2);
    let slow_on_first_shard =
        |call: crate::support::Call| succeed_after(secs(if call.body == "a1002" { 200 } else { 0 }));
    let _workers = [
        rig.start(rig.mapping(), slow_on_first_shard).await,
        rig.start(rig.mapping(), slow_on_first_shard).await,
    ];
    sleep(secs(10)).await;
    assert_eq!(rig.stream.shares(CONSUMER), [1, 1]);
    rig.put_rounds(0..5);
    rig.stream.merge(0, 1);
    rig.put_rounds(5..10);
    rig.stream.split(2);
    rig.put_rounds(10..15);
    sleep(secs(190)).await;
    assert!(rig.calls.bodies().iter().all(|body| &body[1..] < "1005"));
    rig.drained().await;
    assert_eq!((rig.repeats_in_rounds(15), rig.stream.shares(CONSUMER)), (0, vec![1, 1]));
}

#[tokio::test(start_paused = true)]
async fn after_a_crash_every_shard_works_again_within_twenty_seconds() {
    for survivor_was_running in [true, false] {
        let rig = Rig::new(40);
        let crashing = rig.machine();
        let _crashed = join(&crashing).await;
        let early = if survivor_was_running { Some(join(&rig).await) } else { None };
        traffic(&rig, 0..10).await;
        crashing.sim.cut_off(true);
        let crashed_at = Instant::now();
        let _survivor = if let Some(early) = early { early } else { join(&rig).await };
        rig.put_rounds(10..11);
        rig.drained().await;
        let last_call = rig.calls.all().pop().unwrap().at;
        assert!(last_call - crashed_at < secs(16), "{:?}", last_call - crashed_at);
        assert!(rig.repeats_in_rounds(11) <= 3 * 26 && rig.stream.shares(CONSUMER) == [40]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_worker_that_cannot_renew_stops_before_another_starts_and_cannot_move_the_checkpoint() {
    let rig = Rig::new(1);
    (0..1000).for_each(|number| rig.put(&format!("a{}", 1000 + number)));
    let cut_off = Rig { calls: Calls::default(), ..rig.machine() };
    let _first = join(&cut_off).await;
    sleep(secs(5)).await;
    let _second = join(&rig).await;
    cut_off.sim.cut_off(true);
    rig.drained().await;
    assert!(cut_off.calls.all().pop().unwrap().at + millis(150) <= rig.calls.all()[0].at);

    let calls_before = (cut_off.calls.count(), rig.calls.count());
    cut_off.sim.cut_off(false);
    sleep(secs(60)).await;
    assert!(rig.stream.is_drained(CONSUMER));
    assert_eq!((cut_off.calls.count(), rig.calls.count()), calls_before);
}

#[tokio::test(start_paused = true)]
async fn after_every_worker_loses_dynamodb_each_shard_has_an_owner_again_and_nothing_repeats() {
    for fault in [Fault::ServerError, Fault::Hang] {
        let rig = Rig::new(6);
        let workers = [rig.start(rig.mapping(), succeed).await, rig.start(rig.mapping(), succeed).await];
        traffic(&rig, 0..10).await;
        rig.sim.fail(Operation::ReadTable, fault, usize::MAX);
        rig.sim.fail(Operation::WriteTable, fault, usize::MAX);
        traffic(&rig, 10..100).await;
        assert!(
            rig.calls.count() <= 21 * 26
                && workers.iter().all(|worker| worker.health().is_live() && !worker.health().is_ready())
        );

        rig.sim.heal();
        let healed_at = Instant::now();
        rig.drained().await;
        assert!(healed_at.elapsed() < secs(25), "{:?}", healed_at.elapsed());
        assert_eq!((rig.repeats_in_rounds(100), rig.stream.shares(CONSUMER)), (0, vec![3, 3]));
    }
}

#[tokio::test(start_paused = true)]
async fn a_lease_taken_by_a_write_whose_reply_was_lost_is_still_read() {
    for passing_writes in 0..6 {
        let rig = Rig::new(2);
        rig.put_rounds(0..1);
        rig.sim.fail(Operation::WriteTable, Fault::Delay(millis(1)), passing_writes);
        rig.sim.fail(Operation::WriteTable, Fault::LoseReply, 1);
        let _worker = rig.start(rig.mapping(), succeed).await;
        sleep(secs(10)).await;
        assert_eq!(rig.repeats_in_rounds(1), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn an_idle_fleet_writes_no_lease_and_a_finished_shards_row_goes_once_it_expires() {
    let rig = Rig::new(1);
    rig.stream.split(0);
    let worker = rig.start(rig.mapping(), succeed).await;
    sleep(secs(30)).await;
    let writes_before = rig.sim.calls(Operation::WriteTable);
    sleep(secs(60)).await;
    assert_eq!(rig.sim.calls(Operation::WriteTable) - writes_before, 30);
    worker.shutdown().await.unwrap();

    let table = aws_sdk_dynamodb::Client::new(&rig.sim.sdk_config());
    let rows = async || table.scan().table_name("pollwright-leases").send().await.unwrap().items().len();
    assert_eq!(rows().await, 4, "three leases and the starting position");
    sleep(secs(24 * 60 * 60)).await;
    let worker = rig.start(rig.mapping(), succeed).await;
    sleep(secs(10)).await;
    worker.shutdown().await.unwrap();
    assert_eq!(rows().await, 3);
}

#[tokio::test(start_paused = true)]
async fn a_failing_heartbeat_shows_in_health_and_the_sdk_retries_nothing_itself() {
    let rig = Rig::new(1);
    let worker = rig.start(rig.mapping(), succeed).await;
    sleep(secs(5)).await;
    // Retries by the SDK would use these up inside one call, which would then pass.
    rig.sim.fail(Operation::WriteTable, Fault::ServerError, 3);
    let writes = rig.sim.calls(Operation::WriteTable);
    while rig.sim.calls(Operation::WriteTable) == writes {
        sleep(millis(10)).await;
    }
    assert!(!worker.health().is_ready());
    sleep(secs(5)).await;
    assert!(worker.health().is_ready());
}
