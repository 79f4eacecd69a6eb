//! Blocked keys are named and counted, with no control table.

use pollwright::sim::{Fault, NewMessage, Operation};
use pollwright::{InFlightState, OnExhausted, Record, Router};

use super::*;

fn named(logs: &Logs) -> Vec<Value> {
    let is_about_a_key = |line: &Value| line["message"].as_str().unwrap().starts_with("a key is blocked");
    logs.complaints().into_iter().filter(is_about_a_key).collect()
}

#[tokio::test(start_paused = true)]
async fn a_failing_group_and_a_hung_one_are_named_after_a_minute_and_again_after_ten() {
    let (rig, logs) = (Rig::fifo(), Logs::capture());
    let worker = rig.start(rig.mapping().on_exhausted(OnExhausted::Hold), stuck_on_ones).await;
    rig.show_that_calls_are_quick().await;
    rig.send("a1 a2 a3 b1 h1");
    let jobs = worker.mapping("jobs.fifo").unwrap();
    sleep(secs(55)).await;
    assert_eq!((named(&logs).len(), jobs.health().blocked_keys), (0, 0));

    sleep(secs(16)).await;
    let mut lines = named(&logs);
    lines.sort_by_key(|line| line["key"].to_string());
    let facts: Vec<_> =
        lines.iter().map(|it| json!([it["key"], it["state"], it["behind"], it["last_error"]])).collect();
    assert_eq!(facts, [json!(["a", "Retrying", 2, "it broke"]), json!(["h", "Running", 0, null])]);
    let health = jobs.health();
    assert!(
        health.blocked_keys == 2 && (secs(60)..secs(71)).contains(&health.oldest_blocked.unwrap()),
        "{health:?}"
    );

    sleep(secs(580)).await;
    assert_eq!(named(&logs).len(), 2);
    sleep(secs(30)).await;
    assert_eq!(named(&logs).len(), 4);
}

#[tokio::test(start_paused = true)]
async fn a_streams_key_is_blocked_until_its_record_passes() {
    let (sim, calls) = (Sim::new(), Calls::default());
    let (stream, mapping) = events(&sim, 2);
    let handler = calls.handler(|call| fail_if(call.body == "a1" && call.attempt < 9));
    let worker = sim.start(Worker::new().map(mapping, handler)).await.unwrap();
    ["a1", "a2", "b1"].into_iter().for_each(|body| _ = stream.put(&body[..1], body));
    let events = worker.mapping("events").unwrap();
    sleep(secs(80)).await;
    let [record] = &events.in_flight().await[..] else { panic!("one record is unfinished") };
    assert_eq!((record.key.as_deref(), record.is_blocked, record.behind), (Some("a"), true, 1));
    assert_eq!((record.attempt as usize, events.health().blocked_keys), (calls.of("a1").len() + 1, 1));

    stream.drained("app").await;
    sleep(secs(10)).await;
    assert_eq!((events.health().blocked_keys, events.health().oldest_blocked), (0, None));
}

#[tokio::test(start_paused = true)]
async fn a_group_that_fails_through_its_queue_is_blocked_between_deliveries_too() {
    let rig = Rig::bare("jobs.fifo");
    rig.send("a1 a2");
    let worker = rig.start(rig.mapping().retry_after_visibility_timeout(true), stuck_on_ones).await;
    let jobs = worker.mapping("jobs.fifo").unwrap();
    sleep(secs(100)).await;
    let [record] = &jobs.in_flight().await[..] else { panic!("one record is unfinished") };
    assert_eq!((record.is_blocked, record.state, jobs.health().held), (true, InFlightState::Retrying, 0));

    // Another worker may have it by now.
    jobs.pause();
    rig.queue.delete();
    sleep(secs(40)).await;
    assert_eq!(jobs.in_flight().await, []);
}

#[tokio::test(start_paused = true)]
async fn a_dead_letter_that_is_not_accepted_blocks_its_group() {
    let rig = Rig::fifo();
    rig.sim.fail(Operation::Send, Fault::Deny, usize::MAX);
    rig.send("a1");
    let worker = rig.start(rig.mapping(), |_| reject_if(true)).await;
    sleep(secs(70)).await;
    let records = worker.mapping("jobs.fifo").unwrap().in_flight().await;
    let facts: Vec<_> =
        records.iter().map(|it| (it.state, it.is_blocked, it.last_error.as_deref())).collect();
    assert_eq!(facts, [(InFlightState::DeadLettering, true, Some("it is invalid"))]);
}

#[tokio::test(start_paused = true)]
async fn a_long_line_that_moves_and_a_long_call_with_no_key_block_nothing() {
    let (sim, logs) = (Sim::new(), Logs::capture());
    let (stream, mapping) = events(&sim, 1);
    (0..30).for_each(|_| _ = stream.put("a", "x"));
    sim.queue("jobs").send("x");
    let worker = Worker::new().map(mapping, |_: Record<Text>| succeed_after(secs(20)));
    let worker = worker.map(pollwright::Queue::new("jobs"), |_: Record<Text>| succeed_after(secs(500)));
    let _worker = sim.start(worker).await.unwrap();
    stream.drained("app").await;
    assert_eq!(named(&logs), [] as [Value; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_hung_batch_blocks_each_of_its_keys_and_an_outage_does_not_flood_the_log() {
    let (sim, logs) = (Sim::new(), Logs::capture());
    let (stream, mapping) = events(&sim, 1);
    (0..600).for_each(|number| _ = stream.put(&*format!("k{}", number % 300), "x"));
    let hang = |_: Vec<Record<Text>>| std::future::pending::<Result<pollwright::Outcomes, Failure>>();
    let worker = sim
        .start(Worker::new().map_batch(mapping.batch_size(600).batching_window(secs(20)), hang))
        .await
        .unwrap();
    let events = worker.mapping("events").unwrap();
    sleep(secs(30)).await;
    assert_eq!(events.in_flight().await.iter().map(|call| call.records).collect::<Vec<_>>(), [600]);
    sleep(secs(700)).await;
    assert_eq!((events.health().blocked_keys, named(&logs).len()), (300, 100));
}

#[tokio::test(start_paused = true)]
async fn calls_that_always_take_minutes_block_nothing_until_one_takes_twice_as_long() {
    let (rig, logs) = (Rig::fifo(), Logs::capture());
    rig.send("a1 a2 a3");
    let slow = |call: Call| succeed_after(secs(if call.body == "a3" { 800 } else { 200 }));
    let _worker = rig.start(rig.mapping(), slow).await;
    sleep(secs(790)).await;
    assert_eq!(logs.complaints(), [] as [Value; 0]);
    sleep(secs(30)).await;
    assert_eq!(named(&logs).len(), 1);
}

#[tokio::test(start_paused = true)]
async fn hung_calls_with_no_key_are_logged_once_with_their_route_and_a_slow_route_is_not() {
    let (rig, logs) = (Rig::standard(), Logs::capture());
    let router = Router::by_attribute("type")
        .on("mail", rig.calls.handler(stuck_on_ones))
        .on("render", |_: Record<Text>| succeed_after(secs(200)));
    for (route, body) in [("mail", "m1"), ("mail", "h1"), ("mail", "h1"), ("render", "r1")] {
        rig.queue.send(NewMessage::new(body).attribute("type", route));
    }
    let _worker = rig.sim.start(Worker::new().map(rig.mapping(), router)).await.unwrap();
    sleep(secs(600)).await;
    let facts: Vec<_> = logs.complaints().iter().map(|it| json!([it["route"], it["calls"]])).collect();
    assert_eq!(facts, [json!(["mail", 2])]);
}
