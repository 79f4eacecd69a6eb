//! How batches close, and what their outcomes lead to.

use pollwright::{Failure, Outcomes, Record, Text, Worker};
use tokio::time::Instant;

use crate::support::*;

fn holds(records: &[Record<Text>], body: &str) -> bool {
    records.iter().any(|record| record.body.0 == body)
}

#[tokio::test(start_paused = true)]
async fn a_batch_closes_on_its_count_and_the_rest_on_its_window() {
    let rig = Rig::standard();
    rig.send_many(57);
    let started = Instant::now();
    let _worker = rig.start_batch(rig.mapping().batch_size(25).batching_window(secs(40)), all_succeed).await;
    rig.queue.drained().await;
    assert_eq!(rig.calls.batch_sizes(), [25, 25, 7]);
    let waited = |body| (rig.calls.of(body)[0].at - started).as_secs();
    assert_eq!((waited("m49"), waited("m50")), (0, 40));
}

#[tokio::test(start_paused = true)]
async fn a_batch_closes_on_its_bytes_and_an_oversize_record_goes_alone() {
    let rig = Rig::standard();
    for size in [300, 300, 300, 300, 5000, 1000] {
        rig.queue.send("x".repeat(size));
    }
    let _worker =
        rig.start_batch(rig.mapping().batch_bytes(1000).batching_window(secs(600)), all_succeed).await;
    sleep(secs(1)).await;
    assert_eq!(rig.calls.batch_sizes(), [3, 1, 1, 1]);
}

#[tokio::test(start_paused = true)]
async fn a_batch_closes_early_when_memory_runs_out() {
    let rig = Rig::standard();
    (0..30).for_each(|_| drop(rig.queue.send("x".repeat(100 << 10))));
    let mapping = rig.mapping().batch_size(1000).batching_window(secs(600));
    let worker = Worker::new().max_buffer(1 << 20).map_batch(mapping, rig.calls.batch_handler(all_succeed));
    let _worker = rig.sim.start(worker).await.unwrap();
    sleep(secs(5)).await;
    assert!(
        rig.calls.count() >= 20 && rig.calls.batch_sizes().iter().all(|&size| size <= 10),
        "{:?}",
        rig.calls.batch_sizes()
    );
}

#[tokio::test(start_paused = true)]
async fn a_rate_limit_counts_records_and_not_batches() {
    let rig = Rig::standard();
    rig.send_many(100);
    let _worker = rig.start_batch(rig.mapping().rate_limit(4), all_succeed).await;
    sleep(millis(9500)).await;
    assert!((36..=42).contains(&rig.calls.count()), "{} records", rig.calls.count());
}

#[tokio::test(start_paused = true)]
async fn each_record_gets_its_own_outcome_and_none_means_a_retry() {
    let rig = Rig::standard();
    rig.send("done retried rejected forgotten");
    let _worker = rig
        .start_batch(rig.mapping(), |records| async move {
            let mut outcomes = Outcomes::new();
            for record in records.iter().rev() {
                match (&*record.body.0, record.attempt()) {
                    ("forgotten", 1) => {}
                    ("rejected", _) => outcomes.set(record, reject_if(true).await),
                    (body, attempt) => outcomes.set(record, fail_if(body == "retried" && attempt == 1).await),
                }
            }
            Ok(outcomes)
        })
        .await;
    rig.queue.drained().await;
    let attempts = ["done", "retried", "rejected", "forgotten"].map(|body| rig.calls.attempts(body));
    assert_eq!(attempts, [vec![1], vec![1, 2], vec![1], vec![1, 2]]);
    assert_eq!(rig.dead_bodies(), ["rejected"]);
}

#[tokio::test(start_paused = true)]
async fn an_outcome_for_an_unknown_id_deletes_nothing() {
    let rig = Rig::standard();
    rig.send("a b");
    let _worker = rig
        .start_batch(rig.mapping(), |_| async {
            let mut outcomes = Outcomes::all_ok();
            outcomes.set_by_id("an order's id, by mistake", Err("it broke".into()));
            Ok(outcomes)
        })
        .await;
    sleep(secs(5)).await;
    assert_eq!((rig.calls.count(), rig.queue.len()), (2, 2));
}

#[tokio::test(start_paused = true)]
async fn a_batch_that_fails_whole_backs_off_and_runs_again() {
    let rig = Rig::standard();
    rig.send_many(10);
    let first_try = |records: Vec<Record<Text>>| async move {
        fail_if(records[0].attempt() == 1).await.map(Outcomes::from)
    };
    let _worker = rig.start_batch(rig.mapping(), first_try).await;
    rig.queue.drained().await;
    assert_eq!((rig.calls.count(), rig.calls.attempts("m7")), (20, vec![1, 2]));
    assert!(rig.calls.gaps("m7")[0] > secs(7));
}

#[tokio::test(start_paused = true)]
async fn only_the_record_at_fault_is_dead_lettered_when_a_batch_fails_whole() {
    for failure in [Failure::reject("one of these is invalid"), Failure::retry("one of these broke")] {
        for rig in [Rig::standard(), Rig::fifo()] {
            rig.send_many(10);
            let failure = failure.clone();
            let handler = move |records: Vec<_>| {
                std::future::ready(if holds(&records, "m6") {
                    Err(failure.clone())
                } else {
                    Ok(Outcomes::all_ok())
                })
            };
            let _worker = rig.start_batch(rig.mapping().max_attempts(1), handler).await;
            rig.queue.drained().await;
            assert_eq!(rig.dead_bodies(), ["m6"]);
            assert!(
                rig.calls.all().iter().all(|call| call.attempt == 1) && rig.calls.batch_sizes().len() <= 9
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn with_nowhere_to_dead_letter_a_bad_message_is_still_parted_from_its_batch() {
    let rig = Rig::bare("jobs");
    rig.send("a bad c");
    let mapping = rig.mapping().backoff(secs(1), secs(1));
    let fails_whole = |records: Vec<pollwright::Record<pollwright::Text>>| async move {
        fail_if(records.iter().any(|record| record.body.0 == "bad")).await.map(Into::into)
    };
    let _worker = rig.start_batch(mapping, fails_whole).await;
    sleep(secs(60)).await;
    assert_eq!(bodies(rig.queue.messages()), ["bad"]);
}
