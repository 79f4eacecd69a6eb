//! Empty pages, lag, the cost of polls, and trimmed changes.

use std::sync::{Arc, Mutex};
use std::time::UNIX_EPOCH;

use pollwright::sim::{Fault, Operation};
use pollwright::{Change, Failure, Record, Window, Worker, windowed};

use super::{Entry, Rig, hours, losses, mapping};
use crate::support::{fail_if, millis, secs, sleep, succeed};

#[tokio::test(start_paused = true)]
async fn a_change_behind_many_empty_pages_is_found_though_the_shard_moves_meanwhile() {
    let rig = Rig::new(1);
    // Far less than the worker takes an empty page to cross, so it believes that it has caught up.
    rig.table.set_silence_per_page(secs(5));
    rig.put("a1");
    sleep(hours(1)).await;
    rig.put("a2");
    let first = rig.start(mapping(), succeed).await;
    sleep(secs(60)).await;
    first.shutdown().await.unwrap();
    assert_eq!(rig.calls.bodies(), ["a1"]);
    let _second = rig.start(mapping(), succeed).await;
    rig.drained().await;
    assert_eq!(rig.calls.bodies(), ["a1", "a2"]);
}

#[tokio::test(start_paused = true)]
async fn a_shard_at_its_tip_costs_two_reads_a_second_and_shows_no_lag_even_as_it_rolls_over() {
    let rig = Rig::new(1);
    sleep(hours(4) - secs(300)).await;
    let worker = rig.start(mapping(), succeed).await;
    sleep(secs(60)).await;
    let before = rig.sim.calls(Operation::ReadShard);
    for second in 0..400 {
        if second < 100 {
            rig.put(&format!("a{second}"));
        }
        sleep(secs(1)).await;
        assert!(worker.health().mappings[0].lag.unwrap() < secs(5), "at second {second}");
    }
    let reads = rig.sim.calls(Operation::ReadShard) - before;
    assert!((780..=820).contains(&reads), "{reads}");
}

#[tokio::test(start_paused = true)]
async fn the_lag_is_the_age_of_a_stuck_change_and_other_items_go_on() {
    let rig = Rig::new(1);
    rig.put("a1");
    let worker = rig.start(mapping(), |call| fail_if(call.body == "a1")).await;
    sleep(secs(100)).await;
    rig.put("a2 b1");
    sleep(secs(5)).await;
    assert!((secs(100)..secs(110)).contains(&worker.health().mappings[0].lag.unwrap()));
    assert_eq!((rig.calls.of("a2").len(), rig.calls.of("b1").len()), (0, 1));
}

#[tokio::test(start_paused = true)]
async fn a_few_empty_pages_in_a_backlog_close_no_window() {
    let rig = Rig::new(1);
    sleep(secs(65 - UNIX_EPOCH.elapsed().unwrap().as_secs() % 60)).await;
    rig.put_rounds(0..50);
    sleep(secs(600)).await;
    let totals = Arc::new(Mutex::new(Vec::new()));
    let kept = Arc::clone(&totals);
    let add =
        async |total: usize, records: Vec<Record<Change<Entry>>>| Ok::<_, Failure>(total + records.len());
    let close = move |total: usize, _: Window| {
        kept.lock().unwrap().push(total);
        fail_if(false)
    };
    // The first page is whole, and the next four are empty.
    rig.sim.fail(Operation::ReadShard, Fault::Delay(millis(1)), 1);
    rig.sim.fail(Operation::ReadShard, Fault::EmptyPage, 4);
    let worker = Worker::new().map_batch(mapping().tumbling_window(secs(60)), windowed(add, close));
    let _worker = rig.sim.start(worker).await.unwrap();
    rig.drained().await;
    assert_eq!(*totals.lock().unwrap(), [26 * 50]);
}

#[tokio::test(start_paused = true)]
async fn changes_that_were_trimmed_are_reported_once_and_reading_goes_on_from_the_oldest() {
    let rig = Rig::new(1);
    rig.put("a1");
    let first = rig.start(mapping(), succeed).await;
    rig.drained().await;
    first.shutdown().await.unwrap();
    rig.put("a2");
    sleep(hours(2)).await;
    rig.put("a3");
    // Within the margin that a checkpoint's age alone would be given.
    sleep(hours(22) + secs(5)).await;
    let second = rig.start(mapping(), succeed).await;
    rig.drained().await;
    assert_eq!((rig.calls.bodies(), losses(&second)), (vec!["a1".into(), "a3".into()], 1));
}

#[tokio::test(start_paused = true)]
async fn a_checkpoint_holds_as_sequence_numbers_grow_longer_or_are_padded() {
    let rig = Rig::new(2);
    for round in 0..6 {
        rig.put_rounds(round * round..(round + 1) * (round + 1));
        let worker = rig.start(mapping(), succeed).await;
        rig.drained().await;
        worker.shutdown().await.unwrap();
    }
    assert_eq!(rig.repeats_in_rounds(36), 0);
}
