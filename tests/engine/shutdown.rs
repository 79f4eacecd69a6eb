//! A shutdown strands nothing and repeats nothing.

use pollwright::sim::{Fault, Operation};
use pollwright::{Record, Text, Worker};
use tokio::time::Instant;

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn running_calls_finish_and_their_deletes_are_sent() {
    let rig = Rig::standard();
    rig.send_many(8);
    let worker = rig.start(rig.mapping().concurrency(3), |_| succeed_after(secs(18))).await;
    rig.calls.reach(3).await;
    let began = Instant::now();
    worker.shutdown().await.unwrap();
    assert_eq!(
        (rig.calls.count(), rig.queue.len(), rig.queue.visible(), began.elapsed().as_secs()),
        (3, 5, 5, 18)
    );
}

#[tokio::test(start_paused = true)]
async fn deletes_that_wait_for_their_batch_are_sent_before_the_end() {
    let rig = Rig::standard();
    rig.send("a b c");
    let worker = rig.start(rig.mapping(), succeed).await;
    rig.calls.reach(3).await;
    assert_eq!(rig.sim.calls(Operation::Delete), 0);
    worker.shutdown().await.unwrap();
    assert!(rig.queue.is_empty());
}

#[tokio::test(start_paused = true)]
async fn what_has_not_started_is_released_promptly_and_spends_one_receive() {
    let rig = Rig::standard();
    rig.send("a b c");
    let worker = rig.start_batch(rig.mapping().batching_window(secs(600)), all_succeed).await;
    sleep(secs(5)).await;
    let began = Instant::now();
    worker.shutdown().await.unwrap();
    assert_eq!((rig.calls.count(), rig.queue.visible(), rig.receive_counts()), (0, 3, vec![1; 3]));
    assert!(began.elapsed() < secs(4));
}

#[tokio::test(start_paused = true)]
async fn messages_that_a_poll_brings_after_the_signal_are_released() {
    let rig = Rig::standard();
    let worker = rig.start(rig.mapping(), succeed).await;
    sleep(secs(1)).await;
    let late = async {
        sleep(secs(10)).await;
        rig.send("late");
    };
    tokio::join!(worker.shutdown(), late).0.unwrap();
    assert_eq!((rig.calls.count(), rig.queue.visible(), rig.receive_counts()), (0, 1, vec![1]));
}

#[tokio::test(start_paused = true)]
async fn a_message_that_fails_during_a_shutdown_is_not_taken_back_by_an_open_poll() {
    let rig = Rig::standard();
    rig.send("a");
    let fails = |_| async {
        sleep(secs(1)).await;
        fail_if(true).await
    };
    let worker = rig.start(rig.mapping(), fails).await;
    rig.calls.reach(1).await;
    worker.shutdown().await.unwrap();
    assert_eq!((rig.queue.visible(), rig.receive_counts()), (1, vec![1]));
}

#[tokio::test(start_paused = true)]
async fn an_open_poll_ends_inside_any_grace() {
    for grace in [2, 5, 10, 25, 120].map(secs) {
        let rig = Rig::standard();
        let worker = Worker::new().shutdown_grace(grace).map(rig.mapping(), rig.calls.handler(succeed));
        let worker = rig.sim.start(worker).await.unwrap();
        sleep(millis(1)).await;
        let began = Instant::now();
        worker.shutdown().await.unwrap();
        assert!(began.elapsed() < grace * 9 / 10 && rig.queue.open_polls() == 0, "{grace:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_that_outlasts_the_grace_is_told_stopped_and_released() {
    let rig = Rig::standard();
    rig.send("a");
    let (sender, mut signals) = tokio::sync::mpsc::unbounded_channel();
    let handler = move |record: Record<Text>| {
        sender.send(record.signals()).unwrap();
        std::future::pending()
    };
    let worker = rig
        .sim
        .start(Worker::new().map(rig.mapping().concurrency(1).max_attempts(1), handler))
        .await
        .unwrap();
    let signals = signals.recv().await.unwrap();
    assert!(!signals.is_draining() && !signals.must_stop());

    let began = Instant::now();
    let watching = async {
        signals.draining().await;
        let draining_after = began.elapsed().as_secs();
        signals.stopping().await;
        (draining_after, began.elapsed().as_secs())
    };
    let (result, times) = tokio::join!(worker.shutdown(), watching);
    result.unwrap();
    assert_eq!((times, began.elapsed().as_secs()), ((0, 22), 22));
    assert_eq!((rig.queue.visible(), rig.dead_bodies().len()), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn a_message_on_its_last_receive_is_run_instead_of_released() {
    let rig = Rig::bare("jobs").with_redrive(1);
    rig.send("a b");
    let worker = rig.start_batch(rig.mapping().batching_window(secs(600)), all_succeed).await;
    sleep(secs(5)).await;
    worker.shutdown().await.unwrap();
    assert_eq!((rig.calls.count(), rig.queue.len(), rig.dead_bodies().len()), (2, 0, 0));
}

#[tokio::test(start_paused = true)]
async fn a_fifo_group_passes_to_the_next_worker_in_order_with_no_repeat() {
    let rig = Rig::fifo();
    rig.send("a1 a2 a3 a4");
    let first = rig.start(rig.mapping(), |_| succeed_after(secs(10))).await;
    rig.calls.reach(2).await;
    let _second = rig.start(rig.mapping(), |_| succeed_after(secs(10))).await;
    first.shutdown().await.unwrap();
    rig.queue.drained().await;
    assert_eq!(rig.calls.bodies(), ["a1", "a2", "a3", "a4"]);
    assert!(rig.calls.all().windows(2).all(|pair| (secs(10)..secs(14)).contains(&(pair[1].at - pair[0].at))));
}

#[tokio::test(start_paused = true)]
async fn a_record_in_backoff_keeps_the_rest_of_its_delay() {
    let rig = Rig::fifo();
    let busy = |call: Call| async move {
        if call.body == "a1" { Err(pollwright::Failure::retry_after(secs(300), "busy")) } else { Ok(()) }
    };
    let worker = rig.start(rig.mapping(), busy).await;
    rig.show_that_calls_are_quick().await;
    rig.send("a1 a2");
    sleep(secs(100)).await;
    let due_at = Instant::now() + secs(200);
    worker.shutdown().await.unwrap();
    for message in rig.queue.messages() {
        assert!((due_at..due_at + secs(1)).contains(&(Instant::now() + message.hidden_for)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_dead_letter_that_cannot_be_sent_is_released_with_its_group() {
    let rig = Rig::fifo();
    rig.send("a1 a2");
    rig.sim.fail(Operation::Send, Fault::ServerError, usize::MAX);
    let worker = rig.start(rig.mapping(), |_| reject_if(true)).await;
    rig.calls.reach(1).await;
    worker.shutdown().await.unwrap();
    assert_eq!((rig.calls.count(), rig.queue.visible()), (1, 2));
}

#[tokio::test(start_paused = true)]
async fn the_grace_holds_when_aws_does_not_answer() {
    let (rig, logs) = (Rig::standard(), Logs::capture());
    rig.send("a");
    rig.sim.fail(Operation::Delete, Fault::Hang, usize::MAX);
    let worker = rig.start(rig.mapping(), succeed).await;
    rig.calls.reach(1).await;
    let began = Instant::now();
    worker.shutdown().await.unwrap();
    assert!(
        (secs(24)..secs(25)).contains(&began.elapsed())
            && logs.text().contains("stopped with records unsettled")
    );
}

#[tokio::test(start_paused = true)]
async fn dropping_the_last_handle_shuts_down() {
    let rig = Rig::standard();
    drop(rig.start(rig.mapping(), succeed).await);
    sleep(secs(25)).await;
    rig.send("a");
    sleep(secs(25)).await;
    assert_eq!((rig.queue.open_polls(), rig.receive_counts()), (0, vec![0]));
}

#[tokio::test(start_paused = true)]
async fn calls_that_deploys_cut_short_leave_a_message_a_retry() {
    let rig = Rig::bare("jobs.fifo").with_redrive(100);
    rig.send("a1");
    for deploy in 1..=5 {
        let worker = rig.start(rig.mapping(), |_| succeed_after(secs(40))).await;
        rig.calls.reach(deploy).await;
        worker.shutdown().await.unwrap();
    }
    let _worker = rig.start(rig.mapping(), |call| fail_if(call.attempt == 6)).await;
    rig.queue.drained().await;
    assert_eq!((rig.calls.count(), rig.dead_bodies().len()), (7, 0));
}
