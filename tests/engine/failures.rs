//! Retries, backoff, timeouts and panics.

use std::collections::BTreeSet;

use pollwright::{Error, Failure, Record, Text, Worker, blocking};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn the_backoff_doubles_up_to_its_maximum() {
    let rig = Rig::bare("jobs");
    rig.send("a");
    let _worker =
        rig.start(rig.mapping().backoff(secs(20), secs(100)), |call| fail_if(call.attempt < 7)).await;
    rig.queue.drained().await;
    assert_eq!(rig.calls.attempts("a"), [1, 2, 3, 4, 5, 6, 7]);
    let ranges = [15..=25, 30..=50, 60..=100, 75..=100, 75..=100, 75..=100];
    for (gap, range) in rig.calls.gaps("a").iter().zip(ranges) {
        assert!(range.contains(&gap.as_secs()), "{gap:?} is outside {range:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn messages_that_fail_together_come_back_apart() {
    let rig = Rig::standard();
    rig.send_many(30);
    let _worker = rig
        .start(rig.mapping().breaker(false).backoff(secs(60), secs(600)), |call| fail_if(call.attempt == 1))
        .await;
    rig.queue.drained().await;
    let gaps: BTreeSet<_> =
        (0..30).map(|number| rig.calls.gaps(&format!("m{number}"))[0].as_secs()).collect();
    assert!(gaps.len() >= 10, "{gaps:?}");
}

#[tokio::test(start_paused = true)]
async fn a_handler_can_name_its_delay() {
    for rig in [Rig::standard(), Rig::fifo()] {
        rig.send("a");
        let later = |call: Call| async move {
            if call.attempt == 1 { Err(Failure::retry_after(secs(777), "busy")) } else { Ok(()) }
        };
        let _worker = rig.start(rig.mapping(), later).await;
        rig.queue.drained().await;
        assert_eq!(rig.calls.gaps("a")[0].as_secs(), 777);
    }
}

#[tokio::test(start_paused = true)]
async fn a_record_in_backoff_holds_no_slot() {
    for rig in [Rig::standard(), Rig::fifo()] {
        rig.send("bad b1 good");
        let _worker = rig.start(rig.mapping().concurrency(1), |call| fail_if(call.body == "bad")).await;
        sleep(secs(2)).await;
        assert_eq!(rig.calls.attempts("good"), [1]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_panic_is_a_retry_and_frees_its_slot() {
    let rig = Rig::standard();
    rig.send("bad good");
    let _worker = rig
        .start(rig.mapping().concurrency(1), |call| {
            assert!(call.body != "bad", "outside the future");
            succeed(call)
        })
        .await;
    rig.queue.drained().await;
    assert_eq!((rig.calls.attempts("bad"), rig.calls.attempts("good")), (vec![1, 2, 3, 4, 5], vec![1]));
    assert_eq!(
        rig.queue.dead_letters()[0].failure().unwrap().reason,
        "the handler panicked: outside the future"
    );
}

#[tokio::test(start_paused = true)]
async fn a_panic_on_a_thread_is_a_failure_too() {
    let rig = Rig::standard();
    rig.send("a");
    let handler =
        blocking(|record: Record<Text>| -> Result<(), Failure> { panic!("attempt {}", record.attempt()) });
    let _worker = rig.sim.start(Worker::new().map(rig.mapping().max_attempts(2), handler)).await.unwrap();
    rig.queue.drained().await;
    assert_eq!(rig.queue.dead_letters()[0].failure().unwrap().reason, "the handler panicked: attempt 2");
}

#[tokio::test(start_paused = true)]
async fn a_handler_that_never_returns_times_out_and_is_no_longer_extended() {
    let rig = Rig::standard();
    rig.send("a");
    let mapping = rig.mapping().concurrency(1).handler_timeout(secs(100)).max_attempts(2);
    let _worker = rig.start(mapping, |_| std::future::pending()).await;
    rig.queue.drained().await;
    assert!((secs(107)..secs(114)).contains(&rig.calls.gaps("a")[0]));
    assert_eq!(rig.queue.dead_letters()[0].failure().unwrap().reason, "the handler timed out after 100s");
}

#[tokio::test]
async fn a_thread_that_never_returns_stops_the_worker_and_fails_its_message() {
    let rig = Rig::standard();
    rig.send("a");
    let (started, mut has_started) = tokio::sync::mpsc::unbounded_channel();
    let (_keeps_it_blocked, never) = std::sync::mpsc::channel::<()>();
    let never = std::sync::Mutex::new(never);
    let handler = blocking(move |_: Record<Text>| {
        started.send(())?;
        Ok(never.lock().unwrap().recv()?)
    });
    let mapping = rig.mapping().handler_timeout(secs(10)).max_attempts(1);
    let worker = rig.sim.start(Worker::new().map(mapping, handler)).await.unwrap();
    has_started.recv().await;

    // A paused clock does not move by itself while a thread works.
    tokio::time::pause();
    for _ in 0..3600 {
        tokio::time::advance(millis(100)).await;
    }
    assert!(matches!(worker.wait().await, Err(Error::Stuck { mapping }) if mapping == "jobs"));
    assert_eq!(rig.queue.dead_letters()[0].failure().unwrap().reason, "the handler timed out after 10s");
}

#[tokio::test(start_paused = true)]
async fn with_nowhere_to_dead_letter_a_record_is_retried_for_ever_and_said_to_be() {
    let (rig, logs) = (Rig::bare("jobs"), Logs::capture());
    rig.send("a");
    let _worker = rig.start(rig.mapping(), |_| reject_if(true)).await;
    rig.calls.reach(12).await;
    assert_eq!(rig.queue.len(), 1);
    assert!(logs.text().contains("no dead-letter queue") && logs.text().contains("will retry for ever"));
}
