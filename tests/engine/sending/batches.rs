//! One caller's messages, to queues and streams.

use pollwright::sim::{Fault, Operation};
use pollwright::{Outgoing, Sender};

use crate::support::*;

async fn sender(rig: &Rig) -> Sender {
    Sender::queue(&rig.sim.sdk_config(), &rig.queue.arn()).await.unwrap()
}

/// `a0 b0 c0 a1 …`, each keyed by its letter.
fn keyed(rounds: usize) -> impl Iterator<Item = Outgoing> {
    (0..rounds).flat_map(|round| ["a", "b", "c"].map(|key| Outgoing::new(format!("{key}{round}")).key(key)))
}

fn assert_in_key_order(mut bodies: Vec<String>) {
    bodies.sort_by_key(|body| body.chars().next());
    assert_eq!(bodies.join(" "), "a0 a1 a2 a3 b0 b1 b2 b3 c0 c1 c2 c3");
}

#[tokio::test(start_paused = true)]
async fn batches_stay_within_the_count_and_the_bytes() {
    for (size, calls) in [(10, 3), (300 << 10, 9)] {
        let rig = Rig::standard();
        sender(&rig).await.send_all(vec![Outgoing::new("x".repeat(size)); 25]).await.unwrap();
        assert_eq!((rig.queue.len(), rig.sim.calls(Operation::Send)), (25, calls));
    }
}

#[tokio::test(start_paused = true)]
async fn failed_entries_are_retried_with_no_key_out_of_order_and_none_twice() {
    for fault in [Fault::FailEntry, Fault::OmitEntry, Fault::Throttle, Fault::LoseReply] {
        let rig = Rig::fifo();
        rig.sim.fail(Operation::Send, fault, 2);
        sender(&rig).await.send_all(keyed(4)).await.unwrap();
        assert_in_key_order(bodies(rig.queue.messages()));
    }
}

#[cfg(feature = "kinesis")]
#[tokio::test(start_paused = true)]
async fn a_stream_gets_each_key_in_order_too() {
    let rig = Rig::standard();
    let stream = rig.sim.stream("events", 2);
    rig.sim.fail(Operation::PutRecords, Fault::FailEntry, 3);
    Sender::stream(&rig.sim.sdk_config(), "events").await.unwrap().send_all(keyed(4)).await.unwrap();
    let mapping = pollwright::Stream::new("events")
        .consumer("app")
        .starting_position(pollwright::StartingPosition::TrimHorizon);
    let _worker =
        rig.sim.start(pollwright::Worker::new().map(mapping, rig.calls.handler(succeed))).await.unwrap();
    stream.drained("app").await;
    assert_in_key_order(rig.calls.bodies());
}

#[tokio::test(start_paused = true)]
async fn what_cannot_be_sent_is_named_and_holds_back_only_its_key() {
    let rig = Rig::fifo();
    let messages = [("a0", "a"), ("a\0", "a"), ("a2", "a"), ("b0", "b"), ("b0", "b")]
        .map(|(body, key)| Outgoing::new(body).key(key));
    let error =
        sender(&rig).await.send_all(messages.into_iter().chain([Outgoing::new("no key")])).await.unwrap_err();
    assert_eq!(error.unsent.iter().map(|(index, _)| *index).collect::<Vec<_>>(), [1, 2, 5]);
    assert_eq!(bodies(rig.queue.messages()), ["a0", "b0", "b0"]);

    rig.sim.fail(Operation::Send, Fault::ServerError, usize::MAX);
    assert_eq!(sender(&rig).await.send_all(keyed(2)).await.unwrap_err().unsent.len(), 6);
}

#[tokio::test(start_paused = true)]
async fn a_delay_hides_and_a_large_body_is_offloaded_and_comes_back() {
    let (rig, large) = (Rig::standard(), "x".repeat(2 << 20));
    rig.sim.bucket("big");
    let sender = sender(&rig).await.offload_to("big").unwrap();
    sender
        .send_all([Outgoing::json(&7).unwrap().delay(secs(90)), Outgoing::new(large.clone())])
        .await
        .unwrap();
    assert_eq!((rig.queue.messages()[0].hidden_for, rig.sim.bucket("big").objects().len()), (secs(90), 1));
    let _worker = rig.start(rig.mapping().payload_bucket("big"), succeed).await;
    rig.queue.drained().await;
    assert!(rig.calls.bodies() == [large, "7".into()]);
}

#[tokio::test(start_paused = true)]
async fn large_bodies_are_uploaded_together() {
    let rig = Rig::standard();
    let _bucket = rig.sim.bucket("big");
    let sender = Sender::queue(&rig.sim.sdk_config(), "jobs").await.unwrap().offload_to("big").unwrap();
    rig.sim.set_latency(millis(100));
    let began = tokio::time::Instant::now();
    sender.send_all(vec![Outgoing::new("x".repeat(300 << 10)); 20]).await.unwrap();
    assert!(rig.queue.len() == 20 && began.elapsed() < millis(500), "{:?}", began.elapsed());
}
