//! A consumer whose calls fail, panic or hang.

use std::error::Error as _;
use std::future::pending;

use pollwright::{Error, Instant, MappingState};

use super::jobs::{LEASE, Method, PASSING_UPSETS, Upset};
use super::{JobsRig, until_state};
use crate::support::*;

#[tokio::test(start_paused = true)]
async fn an_upset_receive_keeps_what_it_pushed_and_shows_in_health() {
    for upset in PASSING_UPSETS {
        let rig = JobsRig::new("x");
        rig.jobs.upset(Method::Receive, upset, 6);
        let worker = rig.start(rig.mapping(), succeed).await;
        until_state(&worker, MappingState::SourceFailing).await;
        until_state(&worker, MappingState::Running).await;
        rig.jobs.add_words("y");
        rig.jobs.drained().await;
        assert_eq!([rig.calls.attempts("x"), rig.calls.attempts("y")], [[1], [1]], "{upset:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn failing_receives_back_off_and_are_logged() {
    let logs = Logs::capture();
    let rig = JobsRig::new("");
    rig.jobs.upset(Method::Receive, Upset::Fail, 10_000);
    let _worker = rig.start(rig.mapping(), succeed).await;
    sleep(secs(600)).await;
    let receives = rig.jobs.database().receives;
    assert!((30..80).contains(&receives), "{receives}");
    assert!(
        logs.text().contains("the consumer's `receive` failed")
            && logs.text().contains("the database is down")
    );
}

#[tokio::test(start_paused = true)]
async fn an_upset_acknowledgement_is_retried_and_its_keys_next_waits_for_it() {
    for upset in PASSING_UPSETS {
        let rig = JobsRig::new("a:1 a:2");
        // The retries outlast a lease, which has to be renewed between them.
        rig.jobs.upset(Method::Settle, upset, 15);
        let worker = rig.start(rig.mapping(), succeed).await;
        until_state(&worker, MappingState::SourceFailing).await;
        rig.jobs.drained().await;
        until_state(&worker, MappingState::Running).await;
        assert_eq!(rig.calls.bodies(), ["a:1", "a:2"], "{upset:?}");
        assert_eq!(rig.settled(), ["a:1 Ack", "a:2 Ack"]);
    }
}

#[tokio::test(start_paused = true)]
async fn an_upset_renewal_is_retried_within_the_lease() {
    for upset in PASSING_UPSETS {
        let rig = JobsRig::new("x");
        rig.jobs.upset(Method::Renew, upset, 1);
        let _worker = rig.start(rig.mapping(), |_| succeed_after(LEASE * 3)).await;
        rig.jobs.drained().await;
        assert_eq!(rig.calls.attempts("x"), [1], "{upset:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_lost_lease_stops_its_call_and_its_key_starts_again_in_order() {
    for (upset, times) in [(Upset::Lose, 1), (Upset::Fail, 1000)] {
        let rig = JobsRig::new("a:1 a:2 a:3");
        rig.jobs.upset(Method::Renew, upset, times);
        let slow_at_first = |call: Call| succeed_after(LEASE * if call.attempt == 1 { 10 } else { 0 });
        let _worker = rig.start(rig.mapping(), slow_at_first).await;
        let began = Instant::now();
        rig.jobs.drained().await;
        assert_eq!(rig.calls.bodies(), ["a:1", "a:1", "a:2", "a:3"]);
        assert!(began.elapsed() < LEASE * 2);
    }
}

#[tokio::test(start_paused = true)]
async fn after_an_acknowledgement_that_came_too_late_the_rest_of_its_key_is_given_back() {
    let rig = JobsRig::new("a:1 a:2");
    rig.jobs.upset(Method::Settle, Upset::Fail, 3);
    rig.jobs.upset(Method::Settle, Upset::Lose, 1);
    let _worker = rig.start(rig.mapping(), succeed).await;
    rig.jobs.drained().await;
    assert_eq!(rig.calls.bodies(), ["a:1", "a:2", "a:1", "a:2"]);
    assert_eq!(rig.settled()[0], "a:2 Release");
}

#[tokio::test(start_paused = true)]
async fn a_receive_that_a_shutdown_cancels_gives_back_what_it_had_pushed() {
    let rig = JobsRig::new("a:1 a:2");
    rig.jobs.upset(Method::Receive, Upset::Hang, 1);
    let worker =
        pollwright::Worker::new().shutdown_grace(secs(5)).map(rig.mapping(), rig.calls.handler(succeed));
    let worker = rig.sim.start(worker).await.unwrap();
    sleep(secs(1)).await;
    worker.shutdown().await.unwrap();
    assert_eq!(rig.calls.count(), 0);
    assert_eq!(rig.settled(), ["a:1 Release", "a:2 Release"]);
}

#[tokio::test(start_paused = true)]
async fn a_shutdown_ends_within_its_grace_though_no_settlement_returns() {
    let rig = JobsRig::new("x");
    rig.jobs.upset(Method::Settle, Upset::Hang, 1000);
    let worker = rig.start(rig.mapping(), |_| pending()).await;
    rig.calls.reach(1).await;
    let began = Instant::now();
    worker.shutdown().await.unwrap();
    assert!(began.elapsed() <= secs(25));
    assert_eq!(rig.jobs.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_fatal_error_stops_the_worker_and_keeps_its_cause() {
    for method in [Method::Receive, Method::Settle, Method::Renew] {
        let rig = JobsRig::new("x");
        rig.jobs.upset(method, Upset::Fatal, 1);
        let worker = rig.start(rig.mapping(), |_| succeed_after(LEASE)).await;
        let error = worker.wait().await.unwrap_err();
        let name = format!("{method:?}").to_lowercase();
        assert_eq!(
            error.to_string(),
            format!("`{name}` failed for good on jobs://jobs: the table was dropped")
        );
        assert!(matches!(error, Error::Source(_)) && error.source().is_some());
    }
}

#[tokio::test(start_paused = true)]
async fn a_message_is_kept_until_its_own_destination_takes_its_dead_letter() {
    for upset in [Upset::Fail, Upset::Panic, Upset::Hang, Upset::Fatal] {
        let rig = JobsRig::new("bad good");
        rig.jobs.upset(Method::Send, upset, 1000);
        let _worker =
            rig.start(rig.mapping().dead_letter("dead"), |call| reject_if(call.body == "bad")).await;
        sleep(LEASE * 5).await;
        assert_eq!(rig.settled(), ["good Ack"], "{upset:?}");
        rig.jobs.heal();
        rig.jobs.drained().await;
        assert_eq!((rig.jobs.named("dead").len(), rig.calls.count()), (1, 2));
    }
}
