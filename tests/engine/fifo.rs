//! Groups run in parallel, each in strict order.

use pollwright::sim::{Fault, NewMessage, Operation};
use pollwright::{OnExhausted, Outcomes, Record, Worker};
use tokio::time::Instant;

use crate::support::*;

fn calls_in_group(rig: &Rig, group: char) -> String {
    let calls = rig.calls.all().into_iter().filter(|call| call.body.starts_with(group));
    calls.map(|call| format!("{}#{}", call.body, call.attempt)).collect::<Vec<_>>().join(" ")
}

#[tokio::test(start_paused = true)]
async fn groups_run_in_parallel_and_each_in_order() {
    let rig = Rig::fifo();
    for group in 'a'..='j' {
        (10..35).for_each(|number| rig.send(&format!("{group}{number}")));
    }
    let started = Instant::now();
    let _worker = rig.start(rig.mapping(), |_| succeed_after(secs(10))).await;
    rig.queue.drained().await;
    assert!(started.elapsed() < secs(260), "{:?}", started.elapsed());
    for group in 'a'..='j' {
        let calls: Vec<_> = rig.calls.all().into_iter().filter(|call| call.body.starts_with(group)).collect();
        assert_eq!(calls.len(), 25);
        assert!(
            calls.windows(2).all(|pair| pair[0].body < pair[1].body && pair[1].at - pair[0].at >= secs(10))
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_failure_holds_its_group_and_no_other() {
    let rig = Rig::fifo();
    rig.send("a1 a2 b1 a3 b2");
    let _worker = rig.start(rig.mapping(), |call| fail_if(call.body == "a1" && call.attempt < 4)).await;
    sleep(secs(5)).await;
    assert_eq!((calls_in_group(&rig, 'a'), calls_in_group(&rig, 'b')), ("a1#1".into(), "b1#1 b2#1".into()));
    rig.queue.drained().await;
    assert_eq!(calls_in_group(&rig, 'a'), "a1#1 a1#2 a1#3 a1#4 a2#1 a3#1");
}

#[tokio::test(start_paused = true)]
async fn those_behind_a_dead_letter_get_their_own_attempts() {
    for native in [false, true] {
        let rig = Rig::bare("jobs.fifo").with_redrive(3);
        rig.send("a1 a2 a3");
        let fails = |call: Call| fail_if(call.body == "a1" || (call.body == "a2" && call.attempt < 3));
        let _worker = rig.start(rig.mapping().native_redrive(native), fails).await;
        rig.queue.drained().await;
        assert_eq!(calls_in_group(&rig, 'a'), "a1#1 a1#2 a1#3 a2#1 a2#2 a2#3 a3#1");
        assert_eq!(rig.dead_bodies(), ["a1"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_group_waits_until_its_dead_letter_is_accepted() {
    let rig = Rig::fifo();
    rig.send("a1 a2 b1");
    rig.sim.fail(Operation::Send, Fault::ServerError, usize::MAX);
    let _worker = rig.start(rig.mapping(), |call| reject_if(call.body == "a1")).await;
    sleep(secs(1000)).await;
    assert_eq!(rig.calls.bodies(), ["a1", "b1"]);
    rig.sim.heal();
    rig.queue.drained().await;
    assert_eq!(calls_in_group(&rig, 'a'), "a1#1 a2#1");
}

#[tokio::test(start_paused = true)]
async fn hold_never_lets_a_message_leave_its_place() {
    let rig = Rig::fifo();
    rig.send("a1 a2");
    let mapping = rig.mapping().on_exhausted(OnExhausted::Hold);
    let _worker = rig.start(mapping, |call| reject_if(call.body == "a1" && call.attempt < 9)).await;
    rig.queue.drained().await;
    assert!(calls_in_group(&rig, 'a').ends_with("a1#8 a1#9 a2#1") && rig.dead_bodies().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_later_message_is_not_deleted_before_an_earlier_one() {
    let rig = Rig::fifo();
    let _worker = rig.start(rig.mapping(), |_| succeed_after(millis(100))).await;
    rig.show_that_calls_are_quick().await;
    rig.send("a1 a2");
    rig.sim.fail(Operation::Delete, Fault::Hang, 1);
    sleep(secs(4)).await;
    assert_eq!((calls_in_group(&rig, 'a'), rig.queue.len()), ("a1#1 a2#1".into(), 2));
    rig.queue.drained().await;
    assert_eq!(calls_in_group(&rig, 'a'), "a1#1 a2#1");
}

#[tokio::test(start_paused = true)]
async fn a_groups_deletes_share_a_call_only_if_the_mapping_allows_it() {
    for (batches, left) in [(false, ["a1", "a2"].as_slice()), (true, &["a1"])] {
        let rig = Rig::fifo();
        rig.send("a1 a2");
        rig.sim.fail(Operation::Delete, Fault::FailEntry, usize::MAX);
        let _worker = rig.start_batch(rig.mapping().batch_group_deletes(batches), all_succeed).await;
        sleep(secs(10)).await;
        assert_eq!(bodies(rig.queue.messages()), left);
    }
}

#[tokio::test(start_paused = true)]
async fn the_deletes_of_different_groups_share_calls() {
    let rig = Rig::fifo();
    ('a'..='j').for_each(|group| (10..60).for_each(|number| rig.send(&format!("{group}{number}"))));
    let _worker = rig.start(rig.mapping(), |_| succeed_after(millis(100))).await;
    rig.queue.drained().await;
    assert_eq!(rig.sim.calls(Operation::Delete), 50);
}

#[tokio::test(start_paused = true)]
async fn a_group_does_not_run_from_a_reply_that_may_be_older_than_its_visibility() {
    let rig = Rig::fifo();
    rig.send("a1");
    rig.sim.fail(Operation::Receive, Fault::Delay(secs(4)), 1);
    let _worker = rig.start(rig.mapping().visibility_timeout(secs(3)), succeed).await;
    rig.queue.drained().await;
    assert_eq!(calls_in_group(&rig, 'a'), "a1#2");
}

#[tokio::test(start_paused = true)]
async fn a_worker_that_loses_a_group_stops_its_call_and_starts_nothing_behind_it() {
    let rig = Rig::fifo();
    let is_slow = |call: &Call| call.body == "a1" && call.attempt == 1;
    let worker =
        rig.start(rig.mapping(), move |call| succeed_after(secs(if is_slow(&call) { 60 } else { 0 }))).await;
    rig.show_that_calls_are_quick().await;
    rig.send("a1 a2");
    rig.calls.reach(2).await;
    rig.sim.fail(Operation::ChangeVisibility, Fault::Hang, usize::MAX);
    rig.sim.fail(Operation::Receive, Fault::Throttle, usize::MAX);
    sleep(secs(31)).await;
    assert_eq!(worker.health().mappings[0].calls, 0);
    rig.sim.heal();
    rig.queue.drained().await;
    assert_eq!(calls_in_group(&rig, 'a'), "a1#1 a1#2 a2#2");
}

#[tokio::test(start_paused = true)]
async fn in_a_batch_the_records_behind_a_failure_follow_it_and_spend_nothing() {
    for handler_skips in [true, false] {
        let rig = Rig::fifo();
        rig.send("a1 a2 a3 b1");
        let _worker = rig
            .start_batch(rig.mapping(), move |records| async move {
                let mut outcomes = Outcomes::new();
                for record in &records {
                    if !(handler_skips && outcomes.is_blocked(record)) {
                        outcomes.set(record, fail_if(record.body.0 == "a2" && record.attempt() < 3).await);
                    }
                }
                Ok(outcomes)
            })
            .await;
        rig.queue.drained().await;
        assert_eq!(calls_in_group(&rig, 'a'), "a1#1 a2#1 a3#1 a2#2 a2#3 a3#1");
        assert_eq!(calls_in_group(&rig, 'b'), "b1#1");
    }
}

#[tokio::test(start_paused = true)]
async fn a_held_body_that_does_not_decode_keeps_its_group_from_the_batch_handler() {
    let rig = Rig::fifo();
    for (body, group) in [("1", "a"), ("oops", "a"), ("2", "a"), ("3", "b")] {
        rig.queue.send(NewMessage::new(body).group(group));
    }
    let mapping = rig.mapping().on_exhausted(OnExhausted::Hold);
    let handler = |records: Vec<Record<u32>>| async move {
        assert!(records.iter().all(|record| record.body != 2));
        Ok(())
    };
    let _worker = rig.sim.start(Worker::new().map_batch(mapping, handler)).await.unwrap();
    sleep(secs(5)).await;
    assert_eq!(bodies(rig.queue.messages()), ["oops", "2"]);
}

#[tokio::test(start_paused = true)]
async fn a_group_on_a_standard_queue_implies_no_order() {
    let rig = Rig::standard();
    (0..5).for_each(|_| drop(rig.queue.send(NewMessage::new("a").group("tenant"))));
    let _worker = rig.start(rig.mapping(), |_| succeed_after(secs(10))).await;
    sleep(secs(1)).await;
    assert_eq!(rig.calls.count(), 5);
}

#[tokio::test(start_paused = true)]
async fn deploys_do_not_spend_the_receives_of_messages_that_never_started() {
    for quick_messages in [0, 100] {
        let rig = Rig::fifo();
        rig.sim.set_latency(millis(20));
        (10..22).for_each(|number| rig.send(&format!("a{number}")));
        while rig.queue.messages().iter().any(|message| message.body.starts_with('a')) {
            let handler = rig
                .calls
                .handler(|call| succeed_after(millis(if call.body.starts_with('a') { 3000 } else { 5 })));
            let worker = Worker::new().shutdown_grace(secs(8)).map(rig.mapping(), handler);
            let worker = rig.sim.start(worker).await.unwrap();
            for tick in 0..100 {
                rig.send(if tick < quick_messages { "q" } else { "" });
                sleep(millis(40)).await;
            }
            worker.shutdown().await.unwrap();
        }
        let slow: Vec<_> = rig.calls.all().into_iter().filter(|call| call.body.starts_with('a')).collect();
        assert_eq!((slow.len(), rig.dead_bodies().len()), (12, 0));
        assert!(slow.iter().all(|call| call.attempt <= 3), "{}", calls_in_group(&rig, 'a'));
    }
}

#[tokio::test(start_paused = true)]
async fn slow_groups_are_not_held_to_the_quota_of_calls() {
    let rig = Rig::fifo();
    rig.sim.set_latency(millis(20));
    let queue = rig.queue.clone().with_call_quota(30);
    for number in 0..6000 {
        queue.send(NewMessage::new("job").group(format!("{}", number % 300)));
    }
    let started = Instant::now();
    let _worker = rig.start(rig.mapping().concurrency(300), |_| succeed_after(secs(3))).await;
    queue.drained().await;
    // The handlers need 60 s, and a message a call would take 200.
    assert!(started.elapsed() < secs(100), "{:?}", started.elapsed());
}

#[tokio::test(start_paused = true)]
async fn quick_groups_with_batched_deletes_need_no_more_than_two_round_trips_for_ten_messages() {
    let rig = Rig::fifo();
    rig.sim.set_latency(millis(20));
    (0..3000)
        .for_each(|number| _ = rig.queue.send(NewMessage::new("job").group(format!("{}", number / 200))));
    let _worker = rig.start(rig.mapping().concurrency(15).batch_group_deletes(true), succeed).await;
    let started = Instant::now();
    rig.queue.drained().await;
    assert!(started.elapsed() < 20 * millis(40), "{:?}", started.elapsed());
}

#[tokio::test(start_paused = true)]
async fn polls_do_not_multiply_while_they_wait_for_one_group() {
    let rig = Rig::fifo();
    rig.sim.set_latency(millis(20));
    rig.send_many(2000);
    let _worker = rig.start(rig.mapping().concurrency(100).batch_group_deletes(true), succeed).await;
    rig.queue.drained().await;
    assert!(rig.sim.calls(Operation::Receive) < 220, "{} receives", rig.sim.calls(Operation::Receive));
}

#[tokio::test(start_paused = true)]
async fn a_lone_group_deletes_a_message_each_round_trip() {
    let rig = Rig::fifo();
    rig.sim.set_latency(millis(20));
    rig.send_many(100);
    let _worker = rig.start(rig.mapping(), succeed).await;
    let started = Instant::now();
    rig.queue.drained().await;
    assert!(started.elapsed() < 105 * millis(20), "{:?}", started.elapsed());
}
