//! Roll-over, splits, listings and old leases. Several of these are failures that other consumers have had.

use pollwright::StartingPosition;
use pollwright::sim::{Fault, Operation};

use super::{CONSUMER, Rig, hours, losses, mapping};
use crate::support::{fail_if, millis, secs, sleep, succeed, succeed_after};

#[tokio::test(start_paused = true)]
async fn each_items_changes_stay_in_order_through_roll_over_and_splits_on_two_workers() {
    let rig = Rig::new(2);
    let slow = |_| succeed_after(millis(300));
    let _workers = (rig.start(mapping(), slow).await, rig.machine().start(mapping(), slow).await);
    for round in 0..8 {
        rig.put_rounds(5 * round..5 * (round + 1));
        if round % 2 == 0 {
            rig.table.roll_over()
        } else {
            rig.table.split(0)
        }
        sleep(secs(1)).await;
    }
    rig.drained().await;
    assert_eq!(rig.repeats_in_rounds(40), 0);
    sleep(secs(30)).await;
    assert_eq!(rig.table.shares(CONSUMER), [3, 3]);
}

#[tokio::test(start_paused = true)]
async fn a_child_waits_for_a_parent_that_has_a_failing_change() {
    let rig = Rig::new(1);
    rig.put("a1");
    rig.table.roll_over();
    rig.put("a2");
    let _worker = rig.start(mapping(), |call| fail_if(call.body == "a1" && call.attempt < 8)).await;
    rig.drained().await;
    assert_eq!(rig.calls.bodies(), [&["a1"; 8][..], &["a2"]].concat());
}

#[tokio::test(start_paused = true)]
async fn shards_on_every_page_are_read_though_the_listing_is_throttled() {
    let rig = Rig::new(330);
    for id in 0..2000 {
        rig.table.put(&super::Entry { id: id.to_string(), word: id.to_string() });
    }
    let starts = (0..4).map(async |_| rig.machine().start(mapping(), succeed).await);
    let _workers = futures_util::future::join_all(starts).await;
    rig.drained().await;
    assert_eq!(rig.calls.count(), 2000);
}

#[tokio::test(start_paused = true)]
async fn a_child_that_is_born_after_a_start_at_latest_is_read_from_its_first_change() {
    let rig = Rig::new(1);
    let _worker = rig.start(mapping().starting_position(StartingPosition::Latest), succeed).await;
    sleep(secs(10)).await;
    rig.table.delay_listing(secs(20));
    rig.table.split(0);
    rig.put_rounds(0..2);
    rig.drained().await;
    assert_eq!(rig.repeats_in_rounds(2), 0);
}

#[tokio::test(start_paused = true)]
async fn a_closed_shard_whose_child_is_not_listed_yet_holds_up_no_other_shard() {
    let rig = Rig::new(2);
    let worker = rig.start(mapping(), succeed).await;
    sleep(secs(10)).await;
    rig.table.delay_listing(secs(300));
    rig.table.split(0);
    rig.put_rounds(0..1);
    sleep(secs(200)).await;
    assert!((1..26).contains(&rig.calls.count()) && worker.health().is_ready());
    rig.drained().await;
    assert_eq!((rig.repeats_in_rounds(1), losses(&worker)), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn a_parent_that_was_trimmed_unread_is_reported_and_its_child_goes_on() {
    let rig = Rig::new(1);
    rig.put("a1");
    let first = rig.start(mapping(), succeed).await;
    rig.drained().await;
    first.shutdown().await.unwrap();
    rig.put("a2");
    sleep(hours(30)).await;
    rig.put("a3");
    let second = rig.start(mapping(), succeed).await;
    rig.drained().await;
    assert_eq!((rig.calls.bodies(), losses(&second)), (vec!["a1".into(), "a3".into()], 1));
}

#[tokio::test(start_paused = true)]
async fn a_child_whose_changes_expired_while_it_waited_is_reported() {
    let rig = Rig::new(1);
    rig.put("a1");
    rig.table.roll_over();
    rig.put("a2");
    let first = rig.start(mapping(), succeed).await;
    // The parent is finished, and the worker is gone before it can take the child.
    rig.calls.reach(1).await;
    rig.sim.fail(Operation::ReadTable, Fault::ServerError, usize::MAX);
    sleep(secs(5)).await;
    first.shutdown().await.unwrap();
    rig.sim.heal();
    sleep(hours(25)).await;
    rig.put("a3");
    let second = rig.start(mapping(), succeed).await;
    rig.drained().await;
    assert_eq!((rig.calls.bodies(), losses(&second)), (vec!["a1".into(), "a3".into()], 1));
}

#[tokio::test(start_paused = true)]
async fn the_leases_of_expired_shards_are_deleted_and_nothing_is_taken_for_lost() {
    let rig = Rig::new(1);
    let mut round = 0;
    // A worker that runs for a few minutes in every six hours, which spares the test two days of polls.
    for _ in 0..10 {
        rig.put_rounds(round..round + 1);
        round += 1;
        let worker = rig.start(mapping(), succeed).await;
        rig.drained().await;
        sleep(secs(90)).await;
        assert!(rig.table.lease_count(CONSUMER) <= 8 && losses(&worker) == 0, "in round {round}");
        worker.shutdown().await.unwrap();
        sleep(hours(6)).await;
    }
    assert_eq!((rig.repeats_in_rounds(round), rig.table.lease_count(CONSUMER)), (0, 7));
}
