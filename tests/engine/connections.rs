//! Pooled connections that go silent, while new ones work.

use pollwright::sim::{Fault, NewMessage, Operation, Sim};
use pollwright::{Handler, Idempotency, Record, Sender, StartingPosition, Stream, Text, Worker};
use serde_json::json;
use tokio::time::{Instant, timeout};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn a_queue_resumes_within_35_seconds_and_no_visibility_timeout_lapses() {
    for silence_after in [1, 9, 14, 15, 19, 29] {
        let rig = Rig::standard();
        rig.send_many(100);
        let _worker = rig.start(rig.mapping().concurrency(200), |_| succeed_after(secs(100))).await;
        sleep(secs(silence_after)).await;
        rig.sim.silence_open_connections();
        // A poll that was open takes what arrives, and its reply is lost. Those are over by now.
        sleep(secs(21)).await;
        rig.send("late");
        assert!(timeout(secs(14), rig.calls.reach(101)).await.is_ok(), "silence after {silence_after} s");
        sleep(secs(30)).await;
        assert_eq!((rig.queue.visible(), rig.receive_counts()), (0, vec![1; 101]));
        rig.queue.drained().await;
        assert_eq!(rig.calls.count(), 101);
    }
}

#[tokio::test(start_paused = true)]
async fn a_busy_queue_resumes_within_35_seconds_and_repeats_nothing() {
    let rig = Rig::standard();
    rig.send_many(3000);
    rig.sim.set_latency(millis(20));
    let _worker = rig.start(rig.mapping().concurrency(200), |_| succeed_after(millis(100))).await;
    rig.calls.reach(1000).await;
    rig.sim.silence_open_connections();
    assert!(timeout(secs(35), rig.calls.reach(2000)).await.is_ok());
    rig.queue.drained().await;
    assert_eq!(rig.calls.count(), 3000);
}

#[tokio::test(start_paused = true)]
async fn one_call_that_hangs_does_not_cut_short_the_others_on_its_pool() {
    let rig = Rig::standard();
    rig.send("a");
    rig.sim.fail(Operation::Delete, Fault::Hang, 1);
    let _worker = rig.start(rig.mapping(), succeed).await;
    sleep(secs(4)).await;
    let polls = rig.sim.calls(Operation::Receive);
    sleep(secs(4)).await;
    assert_eq!((rig.queue.len(), rig.sim.calls(Operation::Receive)), (0, polls));
}

#[tokio::test(start_paused = true)]
async fn a_stream_and_its_leases_resume_within_35_seconds() {
    for fan_out in [false, true] {
        let (sim, calls) = (Sim::new(), Calls::default());
        let stream = sim.stream("events", 1);
        let mapping = Stream::new("events").consumer("app").starting_position(StartingPosition::TrimHorizon);
        stream.put("a", "first");
        let worker = Worker::new().map(mapping.fan_out(fan_out), calls.handler(succeed));
        let _worker = sim.start(worker).await.unwrap();
        stream.drained("app").await;
        sim.silence_open_connections();
        stream.put("a", "second");
        assert!(timeout(secs(35), calls.reach(2)).await.is_ok(), "fan-out: {fan_out}");
        stream.drained("app").await;
        assert_eq!(calls.bodies(), ["first", "second"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_payload_is_fetched_within_its_first_attempt() {
    let rig = Rig::standard();
    rig.sim.bucket("big").put("key", "payload");
    let class = "software.amazon.payloadoffloading.PayloadS3Pointer";
    let pointer = json!([class, { "s3BucketName": "big", "s3Key": "key" }]).to_string();
    let send = || rig.queue.send(NewMessage::new(&*pointer).attribute("ExtendedPayloadSize", "7"));
    send();
    let _worker = rig.start(rig.mapping().payload_bucket("big"), succeed).await;
    rig.queue.drained().await;
    rig.sim.silence_open_connections();
    sleep(secs(30)).await;
    send();
    assert!(timeout(secs(15), rig.calls.reach(2)).await.is_ok());
    assert_eq!(rig.calls.attempts("payload"), [1, 1]);
}

#[tokio::test(start_paused = true)]
async fn senders_and_idempotency_outlast_it_within_one_call() {
    let (sim, calls) = (Sim::new(), Calls::default());
    let (config, queue, _stream) = (sim.sdk_config(), sim.queue("jobs"), sim.stream("events", 1));
    let senders =
        [Sender::queue(&config, "jobs").await.unwrap(), Sender::stream(&config, "events").await.unwrap()];
    let once = Idempotency::open(&config, "once", "tests").await.unwrap().by_id(calls.handler(succeed));
    sim.silence_open_connections();
    for sender in senders {
        let began = Instant::now();
        sender.send_json(&1).await.unwrap();
        assert!((secs(1)..secs(35)).contains(&began.elapsed()));
    }
    once.handle(Record::new(Text("a".into())).with_id("m")).await.unwrap();
    assert_eq!((queue.len(), calls.count()), (1, 1));
}
