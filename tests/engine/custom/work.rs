//! What the engine does for a consumer whose calls all work.

use std::future::pending;

use pollwright::source::{Message, Settlement};
use pollwright::{Binary, Failure, FailureNote, Instant, MessageLetter, Record, SourceDetails, Worker};

use super::jobs::{Flaw, LEASE};
use super::{JobsRig, until};
use crate::support::*;

#[tokio::test(start_paused = true)]
async fn a_failure_waits_in_a_source_that_redelivers_and_otherwise_in_the_worker() {
    for (redelivers, word, settled) in
        [(true, "x", &["x Nack", "x Ack"][..]), (false, "x", &["x Ack"]), (true, "a:1", &["a:1 Ack"])]
    {
        let mut rig = JobsRig::new(word);
        rig.jobs.redelivers = redelivers;
        let _worker =
            rig.start(rig.mapping().backoff(secs(100), secs(100)), |it| fail_if(it.attempt == 1)).await;
        rig.jobs.drained().await;
        assert_eq!(rig.settled(), settled);
        assert_eq!(rig.calls.attempts(word), [1, 2]);
        assert!(rig.calls.gaps(word)[0] >= secs(75));
    }
}

#[tokio::test(start_paused = true)]
async fn a_message_with_no_delivery_count_still_runs_out_of_attempts() {
    let mut rig = JobsRig::new("x");
    rig.jobs.flaw = Some(Flaw::CountsNoDeliveries);
    let _worker = rig.start(rig.mapping().dead_letter("dead").max_attempts(3), |_| fail_if(true)).await;
    rig.jobs.drained().await;
    assert_eq!((rig.calls.attempts("x"), rig.jobs.named("dead").len()), (vec![1, 2, 3], 1));
}

#[tokio::test(start_paused = true)]
async fn a_source_that_cannot_delay_is_never_asked_to() {
    let mut rig = JobsRig::new("x");
    rig.jobs.redelivers = false;
    let worker = rig.start(rig.mapping(), |_| fail_if(true)).await;
    rig.calls.reach(1).await;
    sleep(secs(1)).await;
    worker.shutdown().await.unwrap();
    assert_eq!(rig.settled(), ["x Release"]);
    assert_eq!(rig.jobs.database().closes, 1);
}

#[tokio::test(start_paused = true)]
async fn leases_are_kept_through_slow_work_a_pause_and_the_wait_behind_a_key() {
    let rig = JobsRig::new("a:1 a:2");
    let worker = rig.start(rig.mapping(), |_| succeed_after(LEASE * 5)).await;
    let _rival = rig.start(rig.mapping(), succeed).await;
    rig.calls.reach(1).await;
    worker.pause();
    sleep(LEASE * 10).await;
    worker.resume();
    rig.jobs.drained().await;
    assert_eq!(rig.calls.bodies(), ["a:1", "a:2"]);
    assert_eq!(rig.calls.attempts("a:2"), [1]);
}

#[tokio::test(start_paused = true)]
async fn a_busy_worker_takes_no_more_than_it_can_start() {
    let rig = JobsRig::new(&["x"; 500].join(" "));
    let worker = rig.start(rig.mapping().concurrency(3), |_| pending()).await;
    sleep(secs(600)).await;
    assert_eq!(worker.health().mappings[0].held, 3);
}

#[tokio::test(start_paused = true)]
async fn messages_that_suddenly_grow_stay_within_the_memory_budget() {
    let rig = JobsRig::new(&["x"; 200].join(" "));
    (0..200).for_each(|_| rig.jobs.add(Message::from_body(vec![b'y'; 100 << 10])));
    let handler = rig.calls.handler(|call| succeed_after(secs(if call.body == "x" { 0 } else { 600 })));
    let worker = Worker::new().max_buffer(1 << 20).map(rig.mapping().concurrency(1000), handler);
    let worker = rig.sim.start(worker).await.unwrap();
    sleep(secs(60)).await;
    let held = worker.health().mappings[0].held;
    assert!((5..=11).contains(&held), "{held}");
}

#[tokio::test(start_paused = true)]
async fn an_idle_source_is_asked_about_once_a_second() {
    let rig = JobsRig::new("");
    let _worker = rig.start(rig.mapping(), succeed).await;
    sleep(secs(100)).await;
    let receives = rig.jobs.database().receives;
    assert!((100..110).contains(&receives), "{receives}");
    let sent_at = Instant::now();
    rig.jobs.add_words("x");
    rig.calls.reach(1).await;
    assert!(sent_at.elapsed() <= secs(1));
}

#[tokio::test(start_paused = true)]
async fn filtered_messages_are_acknowledged_in_their_turn() {
    let rig = JobsRig::new("a:1 a:skip a:3");
    let mapping = rig.mapping().filter(r#"{"body": [{"anything-but": "a:skip"}]}"#);
    let _worker = rig.start(mapping, |_| succeed_after(secs(5))).await;
    rig.jobs.drained().await;
    assert_eq!(rig.calls.bodies(), ["a:1", "a:3"]);
    assert_eq!(rig.settled(), ["a:1 Ack", "a:skip Ack", "a:3 Ack"]);
}

#[tokio::test(start_paused = true)]
async fn a_handler_sees_what_the_source_said_and_an_id_where_it_gave_none() {
    let rig = JobsRig::new("x x");
    rig.jobs
        .add(Message::from_body("y").with_id("7").with_attribute("tenant", "acme").with_field("offset", 12));
    let (seen, mut records) = tokio::sync::mpsc::unbounded_channel();
    let handler = move |record: Record<Binary>| std::future::ready(seen.send(record).map_err(Failure::retry));
    let _worker = rig.sim.start(Worker::new().map(rig.jobs.clone(), handler)).await.unwrap();
    let mut all = Vec::new();
    rig.jobs.drained().await;
    records.recv_many(&mut all, 3).await;
    assert!(!all[0].id().is_empty() && all[0].id() != all[1].id());
    assert_eq!((all[2].id(), all[2].attribute("tenant").unwrap().as_str()), ("7", Some("acme")));
    let SourceDetails::Custom(details) = all[2].source() else { panic!("{:?}", all[2].source()) };
    assert_eq!((&*details.origin, details.delivery_count), ("jobs://jobs", Some(1)));
    assert_eq!(details.fields["offset"], 12);
}

#[tokio::test(start_paused = true)]
async fn binary_twins_each_reach_every_kind_of_dead_letter_destination() {
    const BODY: &[u8] = b"\0\xff twin";
    for place in ["dead", "dead.fifo", "s3://letters/jobs", "own"] {
        let rig = JobsRig::new("");
        let twin = Message::from_body(BODY).with_id("same").with_ordering_key("é é").with_field("offset", 3);
        (0..2).for_each(|_| rig.jobs.add(twin.clone().with_attribute("odd name", vec![0, 255])));
        let queue = rig.sim.queue(if place == "dead.fifo" { place } else { "dead" });
        let bucket = rig.sim.bucket("letters");
        let address = if place.starts_with("dead") { queue.arn() } else { place.into() };
        let reject = |_: Record<Binary>| async { Err(Failure::reject("no use")) };
        let _worker =
            rig.sim.start(Worker::new().map(rig.mapping().dead_letter(address), reject)).await.unwrap();
        rig.jobs.drained().await;

        let stored =
            bodies(queue.messages()).into_iter().map(Into::into).chain(bucket.objects().into_values());
        let letters: Vec<MessageLetter> = stored.map(|json| serde_json::from_slice(&json).unwrap()).collect();
        for letter in &letters {
            assert_eq!((&letter.data[..], &*letter.origin, &*letter.reason), (BODY, "jobs://jobs", "no use"));
            assert_eq!(letter.properties["offset"], 3);
        }
        let own: Vec<_> =
            rig.jobs.named("own").rows(|rows| rows.values().map(|row| row.message.clone()).collect());
        for message in &own {
            let note = message.attributes()[FailureNote::ATTRIBUTE].as_bytes();
            assert_eq!(serde_json::from_slice::<FailureNote>(note).unwrap().message_id, "same");
            assert_eq!((&message.body()[..], message.ordering_key()), (BODY, Some("é é")));
            assert_eq!(message.attributes()["odd name"].as_bytes(), [0, 255]);
            assert_eq!(message.field("offset").unwrap(), 3);
        }
        assert_eq!((letters.len(), own.len()), if place == "own" { (0, 2) } else { (2, 0) }, "{place}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_delay_is_cut_to_what_the_source_can_do() {
    let rig = JobsRig::new("x");
    let _worker =
        rig.start(rig.mapping(), |_| async { Err(Failure::retry_after(secs(36_000), "later")) }).await;
    until(|| !rig.settled().is_empty()).await;
    assert_eq!(rig.jobs.database().settled[0].1, Settlement::Nack(secs(3600)));
}

#[tokio::test(start_paused = true)]
async fn a_message_whose_calls_have_never_ended_is_dead_lettered_and_the_others_run() {
    let rig = JobsRig::new("killer good");
    rig.jobs.rows(|rows| rows.values_mut().take(1).for_each(|row| row.deliveries = 12));
    let _worker = rig.start(rig.mapping().dead_letter("dead"), succeed).await;
    rig.jobs.drained().await;
    assert_eq!((rig.calls.bodies(), rig.jobs.named("dead").len()), (vec!["good".to_owned()], 1));
}

#[tokio::test(start_paused = true)]
async fn idempotency_by_id_tells_apart_messages_that_share_an_id() {
    let rig = JobsRig::new("");
    for body in ["a", "b", "a"] {
        rig.jobs.add(Message::from_body(body).with_id("same"));
    }
    let once = pollwright::Idempotency::open(&rig.sim.sdk_config(), "once", "tests").await.unwrap();
    let worker = Worker::new().map(rig.mapping().concurrency(1), once.by_id(rig.calls.handler(succeed)));
    let _worker = rig.sim.start(worker).await.unwrap();
    until(|| rig.jobs.len() == 0).await;
    assert_eq!(rig.calls.bodies(), ["a", "b"]);
}

#[tokio::test(start_paused = true)]
async fn a_postponed_job_waits_in_the_worker_even_if_its_source_redelivers() {
    let rig = JobsRig::new("x");
    let due = Instant::now() + secs(950);
    let _worker = rig.start(rig.mapping(), move |_| crate::postponing::postpone_until(due, secs(100))).await;
    rig.jobs.drained().await;
    assert_eq!(rig.calls.attempts("x"), [1; 11]);
    assert_eq!(rig.settled(), ["x Ack"]);
}

#[tokio::test(start_paused = true)]
async fn idempotency_by_id_tells_apart_two_sources_whose_ids_and_bodies_are_equal() {
    let rig = JobsRig::new("");
    let once = pollwright::Idempotency::open(&rig.sim.sdk_config(), "idempotency", "jobs").await.unwrap();
    for name in ["first", "second"] {
        let mut jobs = rig.jobs.named(name);
        // With one message each, this only makes them declare `unique_ids`.
        jobs.flaw = Some(super::jobs::Flaw::HasOneId);
        jobs.add_words("job");
        let worker = Worker::new().map(jobs.clone(), once.by_id(rig.calls.handler(succeed)));
        let _worker = rig.sim.start(worker).await.unwrap();
        jobs.drained().await;
    }
    assert_eq!(rig.calls.count(), 2);
}
