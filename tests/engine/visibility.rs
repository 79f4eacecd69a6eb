//! A message stays hidden for as long as the worker holds it, and no longer.

use std::sync::mpsc;

use pollwright::sim::{Fault, Operation, Sim};
use pollwright::{Failure, Queue, Record, Text, Worker, blocking};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn fast_work_costs_no_extension() {
    let rig = Rig::standard();
    rig.send_many(200);
    let _worker = rig.start(rig.mapping(), |_| succeed_after(secs(1))).await;
    rig.queue.drained().await;
    assert_eq!(rig.sim.calls(Operation::ChangeVisibility), 0);
}

#[tokio::test(start_paused = true)]
async fn slow_work_is_extended_in_batches_and_runs_once() {
    let rig = Rig::standard();
    rig.send_many(30);
    let _worker = rig.start(rig.mapping().concurrency(40), |_| succeed_after(secs(600))).await;
    sleep(secs(599)).await;
    assert_eq!(rig.receive_counts(), [1; 30]);
    rig.queue.drained().await;
    assert_eq!(rig.calls.count(), 30);
    // Three batches, every 15 seconds.
    assert!(rig.sim.calls(Operation::ChangeVisibility) <= 3 * 40);
}

#[tokio::test(start_paused = true)]
async fn messages_that_wait_in_the_buffer_stay_hidden_and_run_once() {
    let rig = Rig::standard();
    rig.send_many(60);
    // Fast work fills the buffer, and then one job holds the only slot.
    let time = |call: Call| if call.body == "m30" { secs(300) } else { millis(1) };
    let worker = rig.start(rig.mapping().concurrency(1), move |call| succeed_after(time(call))).await;
    sleep(secs(100)).await;
    let held = worker.health().mappings[0].held;
    assert!(held > 1);
    assert_eq!(rig.queue.len() - rig.queue.visible(), held);
    rig.queue.drained().await;
    assert_eq!(rig.calls.all().iter().map(|call| call.attempt).collect::<Vec<_>>(), [1; 60]);
}

#[tokio::test(start_paused = true)]
async fn messages_that_wait_for_their_batch_stay_hidden() {
    let rig = Rig::standard();
    rig.send("a b");
    let _worker = rig.start_batch(rig.mapping().batching_window(secs(300)), all_succeed).await;
    sleep(secs(299)).await;
    assert_eq!((rig.receive_counts(), rig.calls.count()), (vec![1, 1], 0));
}

#[tokio::test(start_paused = true)]
async fn the_queues_own_timeout_is_used_unless_the_mapping_sets_one() {
    for (set_in_mapping, expected) in [(None, secs(200)), (Some(secs(45)), secs(45))] {
        let rig = Rig::standard();
        let queue = rig.queue.clone().with_visibility_timeout(secs(200));
        rig.send("a");
        let mapping =
            set_in_mapping.map_or(rig.mapping(), |timeout| rig.mapping().visibility_timeout(timeout));
        let _worker = rig.start(mapping, |_| succeed_after(secs(600))).await;
        rig.calls.reach(1).await;
        assert_eq!(queue.messages()[0].hidden_for, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_queue_that_hides_nothing_still_runs_each_message_once() {
    let rig = Rig::standard();
    rig.queue.clone().with_visibility_timeout(secs(0)).send("a");
    let _worker = rig.start(rig.mapping(), |_| succeed_after(secs(100))).await;
    sleep(secs(99)).await;
    assert_eq!(rig.receive_counts(), [1]);
}

#[tokio::test(start_paused = true)]
async fn an_extension_in_flight_never_overwrites_a_retry_delay() {
    let rig = Rig::standard();
    rig.send("a");
    rig.sim.fail(Operation::ChangeVisibility, Fault::Delay(secs(3)), 1);
    let _worker = rig
        .start(rig.mapping(), |_| async {
            sleep(secs(16)).await;
            Err(Failure::retry_after(secs(600), "later"))
        })
        .await;
    sleep(secs(26)).await;
    assert_eq!(rig.sim.calls(Operation::ChangeVisibility), 2);
    assert!((secs(590)..secs(592)).contains(&rig.queue.messages()[0].hidden_for));
}

#[tokio::test(start_paused = true)]
async fn an_extension_that_a_delete_overtakes_is_no_error() {
    let (rig, logs) = (Rig::standard(), Logs::capture());
    rig.send("a");
    rig.sim.fail(Operation::ChangeVisibility, Fault::Delay(secs(3)), 1);
    let _worker = rig.start(rig.mapping(), |_| succeed_after(secs(16))).await;
    sleep(secs(60)).await;
    assert_eq!((rig.queue.len(), rig.sim.calls(Operation::ChangeVisibility)), (0, 1));
    assert_eq!(logs.complaints(), [] as [serde_json::Value; 0]);
}

#[tokio::test(start_paused = true)]
async fn extensions_and_delays_are_clamped_to_twelve_hours_from_the_receive() {
    const HOUR: u64 = 60 * 60;
    let (rig, logs) = (Rig::standard(), Logs::capture());
    rig.send("extended delayed");
    let mapping =
        rig.mapping().concurrency(2).visibility_timeout(secs(5 * HOUR)).handler_timeout(secs(12 * HOUR));
    let _worker = rig
        .start(mapping, |call| async move {
            sleep(secs(if call.body == "delayed" { 11 * HOUR } else { 12 * HOUR - 60 })).await;
            if call.body == "delayed" { Err(Failure::retry_after(secs(6 * HOUR), "later")) } else { Ok(()) }
        })
        .await;
    sleep(secs(12 * HOUR - 30)).await;
    assert_eq!((bodies(rig.queue.messages()), rig.receive_counts()), (vec!["delayed".to_owned()], vec![1]));
    assert!(rig.queue.messages()[0].hidden_for <= secs(30));
    assert_eq!(logs.complaints().len(), 2, "only the long calls, and the failure: {}", logs.text());
}

#[tokio::test(start_paused = true)]
async fn a_second_copy_of_a_running_message_does_not_run() {
    let rig = Rig::standard();
    rig.send("a");
    let _worker = rig.start(rig.mapping(), |_| succeed_after(secs(100))).await;
    rig.calls.reach(1).await;
    rig.queue.reveal();
    sleep(secs(99)).await;
    assert_eq!(rig.receive_counts(), [2]);
    rig.queue.drained().await;
    assert_eq!(rig.calls.count(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_waiting_message_whose_visibility_lapses_is_not_started() {
    let rig = Rig::standard();
    rig.send("a");
    let _worker = rig.start_batch(rig.mapping().batching_window(secs(60)), all_succeed).await;
    sleep(secs(1)).await;
    rig.sim.fail(Operation::ChangeVisibility, Fault::ServerError, usize::MAX);
    rig.sim.fail(Operation::Receive, Fault::ServerError, usize::MAX);
    sleep(secs(120)).await;
    assert_eq!(rig.calls.count(), 0);

    rig.sim.heal();
    rig.queue.drained().await;
    assert_eq!(rig.calls.attempts("a"), [2]);
}

/// Real time and real threads: the handlers' runtime has one thread, and the handler sits on it.
#[test]
fn extensions_go_on_while_a_handler_blocks_the_only_thread() {
    let (sim, servers_runtime) = (Sim::new(), tokio::runtime::Runtime::new().unwrap());
    let server = servers_runtime.block_on(sim.serve()).unwrap();
    let queue = sim.queue("jobs").with_visibility_timeout(secs(2));
    queue.send("a");
    let (sender, receive_counts) = mpsc::channel();
    let (watched, watched_queue) = (sim.clone(), queue.clone());
    let handler = move |_: Record<Text>| {
        while watched.calls(Operation::ChangeVisibility) < 3 && watched_queue.messages()[0].receive_count == 1
        {
            std::thread::sleep(millis(20));
        }
        std::future::ready(sender.send(watched_queue.messages()[0].receive_count).map_err(Failure::from))
    };
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
        let worker = Worker::new().sdk_config(&server.sdk_config()).shutdown_grace(secs(4));
        let worker = worker.map(Queue::new("jobs"), handler).start().await.unwrap();
        queue.drained().await;
        worker.shutdown().await.unwrap();
    });
    assert_eq!(receive_counts.try_iter().collect::<Vec<_>>(), [1]);
}

#[tokio::test]
async fn a_thread_that_overruns_keeps_its_slot_and_its_message_until_it_returns() {
    let rig = Rig::standard();
    let queue = rig.queue.clone().with_visibility_timeout(secs(2));
    rig.send("overruns waits");
    let (sim, (sender, seen)) = (rig.sim.clone(), mpsc::channel());
    let handler = blocking(move |record: Record<Text>| {
        while record.body.0 == "overruns" && sim.calls(Operation::ChangeVisibility) < 2 {
            std::thread::sleep(millis(20));
        }
        Ok(sender.send((record.must_stop(), queue.visible(), record.attempt()))?)
    });
    let _worker =
        rig.sim.start(Worker::new().map(rig.mapping().handler_timeout(millis(500)), handler)).await.unwrap();
    rig.queue.drained().await;
    assert_eq!(seen.try_iter().collect::<Vec<_>>(), [(true, 1, 1), (false, 0, 1)]);
}
