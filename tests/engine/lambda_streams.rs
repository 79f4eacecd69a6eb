//! What a Lambda function sees of its stream.

use serde_json::{Value, json};

use crate::lambda::{Events, failures, start, stream};
use crate::streams::aggregates::aggregate;
use crate::support::*;

fn records(events: &Events<Value>) -> Vec<Value> {
    events.lock().unwrap().iter().flat_map(|event| event["Records"].as_array().unwrap().clone()).collect()
}

fn data(record: &Value) -> Vec<u8> {
    base64_simd::STANDARD.decode_to_vec(record["kinesis"]["data"].as_str().unwrap()).unwrap()
}

#[tokio::test(start_paused = true)]
async fn an_aggregate_comes_whole_with_lambdas_fields() {
    let rig = Rig::standard();
    let shards = rig.sim.stream("events", 1);
    shards.put("outer", aggregate());
    shards.put(None, "keyless");
    let (_worker, events) = start(&rig, stream(), |_, _| Value::Null).await;
    shards.drained("app").await;
    let [whole, keyless] = &records(&events)[..] else { panic!("{events:?}") };
    assert_eq!((data(whole), &whole["kinesis"]["partitionKey"]), (aggregate(), &json!("outer")));
    let number = whole["kinesis"]["sequenceNumber"].as_str().unwrap();
    assert_eq!(whole["eventID"], format!("shardId-000000000000:{number}"));
    assert_eq!(whole["invokeIdentityArn"], "arn:aws:iam::000000000000:role/events");
    assert_eq!(
        (&whole["eventSourceARN"], &keyless["kinesis"]["partitionKey"]),
        (&json!(shards.arn()), &json!(""))
    );
}

#[tokio::test(start_paused = true)]
async fn filters_still_see_inside_an_aggregate() {
    let rig = Rig::standard();
    let shards = rig.sim.stream("events", 1);
    shards.put("outer", aggregate());
    let (_worker, events) =
        start(&rig, stream().filter(r#"{"partitionKey":["b"]}"#), |_, _| Value::Null).await;
    shards.drained("app").await;
    assert_eq!(records(&events).iter().map(data).collect::<Vec<_>>(), [b"b1", b"b2"]);
}

#[tokio::test(start_paused = true)]
async fn a_checkpoint_inside_aggregates_loses_nothing_when_they_are_then_taken_whole() {
    for stuck in ["a1", "b1", "a3"] {
        let rig = Rig::standard();
        let shards = rig.sim.stream("events", 1);
        (0..2).for_each(|_| _ = shards.put("outer", aggregate()));
        let opening = rig.calls.handler(move |call| fail_if(call.body == stuck));
        let worker = rig.sim.start(pollwright::Worker::new().map(stream(), opening)).await.unwrap();
        sleep(secs(30)).await;
        worker.shutdown().await.unwrap();

        let (_worker, events) = start(&rig, stream(), |_, _| Value::Null).await;
        shards.drained("app").await;
        assert_eq!(records(&events).len(), 2, "{stuck}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_checkpoint_behind_a_whole_aggregate_loses_nothing_when_it_is_then_opened() {
    let rig = Rig::standard();
    let shards = rig.sim.stream("events", 1);
    shards.put("outer", aggregate());
    shards.put("other", "z1");
    let fails_aggregates = |_, event: &Value| {
        let first = &event["Records"][0];
        failures((data(first) == aggregate()).then_some(&first["kinesis"]["sequenceNumber"]))
    };
    let (worker, events) = start(&rig, stream().parallelism(2).batch_size(1), fails_aggregates).await;
    sleep(secs(30)).await;
    worker.shutdown().await.unwrap();
    assert!(records(&events).iter().any(|record| data(record) == b"z1"));

    let _worker =
        rig.sim.start(pollwright::Worker::new().map(stream(), rig.calls.handler(succeed))).await.unwrap();
    shards.drained("app").await;
    assert_eq!(["a1", "b1", "a3"].map(|body| rig.calls.of(body).len()), [1; 3]);
}

#[tokio::test(start_paused = true)]
async fn on_fan_out_the_source_is_the_consumer() {
    let rig = Rig::standard();
    let shards = rig.sim.stream("events", 1);
    shards.put("k", "x");
    let mapping = stream().fan_out(true).tumbling_window(secs(60));
    let (_worker, events) = start::<Value>(&rig, mapping, |_, _| json!({ "state": {} })).await;
    shards.drained("app").await;
    let arn = records(&events)[0]["eventSourceARN"].clone();
    assert!(arn.as_str().unwrap().starts_with(&format!("{}/consumer/app:", shards.arn())), "{arn}");
    assert!(events.lock().unwrap().iter().all(|event| event["eventSourceARN"] == arn));
}

#[tokio::test(start_paused = true)]
async fn a_window_needs_its_state_even_when_failures_are_not_reported() {
    let rig = Rig::standard();
    let shards = rig.sim.stream("events", 1);
    shards.put("k", "x");
    let mapping = stream().tumbling_window(secs(60)).report_batch_item_failures(false);
    let respond = |call, _: &Value| match call {
        1 => json!({ "state": { "n": 1 }, "batchItemFailures": 7 }),
        _ => json!("done"),
    };
    let (_worker, events) = start(&rig, mapping, respond).await;
    shards.drained("app").await;
    let events = events.lock().unwrap();
    assert_eq!(
        events.iter().map(|event| event["state"].clone()).collect::<Value>(),
        json!([{}, {}, { "n": 1 }])
    );
    let end = events[2]["window"]["end"].as_str().unwrap();
    assert!(end.len() == 20 && end.ends_with(":00Z"), "{end}");
}

#[tokio::test(start_paused = true)]
async fn a_shard_waits_for_a_bad_record_until_it_is_dead_lettered_alone() {
    let rig = Rig::standard();
    let shards = rig.sim.stream("events", 1);
    ["a", "b", "x", "c", "d"].into_iter().for_each(|key| _ = shards.put(key, key));
    let has_x =
        |event: &Value| event["Records"].as_array().unwrap().iter().any(|record| data(record) == b"x");
    let mapping = stream().dead_letter("jobs").max_attempts(3);
    let (_worker, events) =
        start(&rig, mapping, move |_, event| if has_x(event) { json!("raise") } else { Value::Null }).await;
    shards.drained("app").await;
    events.lock().unwrap().retain(|event| !has_x(event));
    assert_eq!((records(&events).iter().flat_map(data).collect(), rig.queue.len()), (b"abcd".to_vec(), 1));
}

#[tokio::test(start_paused = true)]
async fn without_bisecting_a_failed_batch_is_retried_whole_and_then_dead_lettered_whole() {
    for attempts in [1, 3] {
        let rig = Rig::standard();
        let (shards, failed) = (rig.sim.stream("events", 1), rig.sim.queue("failed"));
        (0..9).for_each(|number| _ = shards.put(&*format!("key{number}"), format!("r{number}")));
        let mapping =
            stream().batch_size(6).bisect(false).breaker(false).dead_letter("failed").max_attempts(attempts);
        // A list of failures that names no record fails the whole batch.
        let fails_r2 = |_, event: &Value| {
            let has_it = event["Records"].as_array().unwrap().iter().any(|record| data(record) == b"r2");
            failures(has_it.then_some(&json!("none of them")))
        };
        let (_worker, events) = start(&rig, mapping, fails_r2).await;
        shards.drained("app").await;
        let sizes: Vec<_> =
            events.lock().unwrap().iter().map(|event| event["Records"].as_array().unwrap().len()).collect();
        assert_eq!(sizes, [vec![6; attempts as usize], vec![3]].concat());
        assert_eq!(failed.len(), 6);
    }
}
