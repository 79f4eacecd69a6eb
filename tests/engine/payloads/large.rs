//! Pointers to payloads in S3.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use pollwright::sim::{Fault, NewMessage, Operation};
use pollwright::{Queue, Worker};
use proptest::prelude::*;
use serde_json::json;

use crate::support::*;

const CURRENT: &str = "software.amazon.payloadoffloading.PayloadS3Pointer";
const LEGACY: &str = "com.amazon.sqs.javamessaging.MessageS3Pointer";

fn pointer(class: &str, bucket: &str, key: &str) -> String {
    json!([class, { "s3BucketName": bucket, "s3Key": key }]).to_string()
}

/// Stores a payload, and returns the message that points to it.
fn stored(rig: &Rig, key: &str, payload: &str) -> NewMessage {
    rig.sim.bucket("big").put(key, payload.to_owned());
    NewMessage::new(pointer(CURRENT, "big", key))
        .attribute("ExtendedPayloadSize", &*payload.len().to_string())
}

fn mapping(rig: &Rig) -> Queue {
    rig.mapping().payload_bucket("big")
}

#[tokio::test(start_paused = true)]
async fn every_form_of_pointer_is_fetched_and_its_object_kept() {
    let rig = Rig::standard();
    rig.sim.bucket("big").put("a b/é", "payload");
    for class in [CURRENT, LEGACY] {
        for (marker, size) in [("ExtendedPayloadSize", "7"), ("SQSLargePayloadSize", "1")] {
            rig.queue.send(NewMessage::new(pointer(class, "big", "a b/é")).attribute(marker, size));
        }
    }
    rig.queue.send_json(&super::envelope(&pointer(CURRENT, "big", "a b/é")));
    let worker = rig.start(mapping(&rig), succeed).await;
    rig.queue.drained().await;
    worker.shutdown().await.unwrap();
    assert_eq!(
        (rig.calls.bodies(), rig.sim.bucket("big").objects().len()),
        (vec!["payload".to_owned(); 5], 1)
    );
}

#[tokio::test(start_paused = true)]
async fn a_bad_pointer_is_dead_lettered_alone_and_another_bucket_is_never_read() {
    let rig = Rig::standard();
    rig.sim.bucket("private").put("k", "secret");
    rig.queue.send(pointer(CURRENT, "private", "k"));
    rig.queue.send(json!([CURRENT, {}]).to_string());
    let worker =
        Worker::new().max_buffer(2 << 20).map_batch(mapping(&rig), rig.calls.batch_handler(all_succeed));
    let _worker = rig.sim.start(worker).await.unwrap();
    rig.queue.drained().await;
    assert_eq!(rig.sim.calls(Operation::GetObject), 0);

    rig.queue.send(pointer(CURRENT, "big", "absent"));
    rig.queue.send(stored(&rig, "huge", &"x".repeat(3 << 20)));
    rig.queue.send(stored(&rig, "fine", "fine"));
    rig.queue.drained().await;
    let letters = rig.queue.dead_letters();
    let reasons = [
        "is not this mapping's `payload_bucket`",
        "is damaged",
        "does not exist",
        "`max_buffer` limits a payload",
    ];
    assert!(
        letters.iter().zip(reasons).all(|(letter, reason)| letter.failure().unwrap().reason.contains(reason)),
        "{letters:?}"
    );
    assert_eq!(
        (rig.calls.bodies(), &letters[3].body),
        (vec!["fine".to_owned()], &pointer(CURRENT, "big", "huge"))
    );
    assert!(letters[3].attributes.contains_key("ExtendedPayloadSize"));
}

#[tokio::test(start_paused = true)]
async fn fetches_wait_for_memory_while_their_messages_stay_hidden() {
    let rig = Rig::standard();
    (0..6).for_each(|key| drop(rig.queue.send(stored(&rig, &key.to_string(), &"x".repeat(900 << 10)))));
    let handler = rig.calls.handler(|_| succeed_after(secs(100)));
    let _worker = rig
        .sim
        .start(Worker::new().max_buffer(4 << 20).map(mapping(&rig).handler_timeout(secs(110)), handler))
        .await
        .unwrap();
    sleep(secs(99)).await;
    assert_eq!((rig.calls.count(), rig.sim.calls(Operation::GetObject)), (2, 2));
    rig.queue.drained().await;
    assert_eq!(rig.calls.all().iter().map(|call| call.attempt).collect::<Vec<_>>(), [1; 6]);
}

#[tokio::test(start_paused = true)]
async fn filters_see_the_payload_and_a_failed_fetch_is_no_mismatch_and_keeps_its_place() {
    let rig = Rig::fifo();
    for message in [stored(&rig, "1", "wanted 1"), stored(&rig, "2", "unwanted"), "wanted 2".into()] {
        rig.queue.send(message.group("g"));
    }
    rig.sim.fail(Operation::GetObject, Fault::ServerError, usize::MAX);
    let _worker = rig.start(mapping(&rig).filter(r#"{"body":[{"prefix":"wanted"}]}"#), succeed).await;
    sleep(secs(600)).await;
    assert_eq!((rig.calls.count(), rig.queue.len()), (0, 3));
    rig.sim.heal();
    rig.queue.drained().await;
    assert_eq!((rig.calls.bodies().join(", "), rig.dead_bodies().len()), ("wanted 1, wanted 2".into(), 0));
}

#[tokio::test(start_paused = true)]
async fn if_asked_a_payload_is_deleted_after_its_message_but_never_a_dead_letters() {
    let rig = Rig::standard();
    for key in ["good", "bad"] {
        rig.queue.send(stored(&rig, key, key));
    }
    rig.sim.fail(Operation::Delete, Fault::ServerError, usize::MAX);
    let worker = rig.start(mapping(&rig).delete_payloads(true), |call| reject_if(call.body == "bad")).await;
    sleep(secs(60)).await;
    assert_eq!(rig.sim.bucket("big").objects().len(), 2);
    rig.sim.heal();
    worker.shutdown().await.unwrap();
    assert_eq!(rig.sim.bucket("big").objects().into_keys().collect::<Vec<_>>(), ["bad"]);
}

#[tokio::test(start_paused = true)]
async fn a_batch_of_pointers_with_no_size_takes_one_request_each() {
    let rig = Rig::standard();
    for key in (0..100).map(|key| key.to_string()) {
        rig.sim.bucket("big").put(&key, "x".repeat(2000));
        rig.queue.send(pointer(CURRENT, "big", &key));
    }
    let _worker = rig.start_batch(mapping(&rig).batch_size(100).batching_window(secs(5)), all_succeed).await;
    rig.queue.drained().await;
    assert_eq!((rig.calls.batch_sizes(), rig.sim.calls(Operation::GetObject)), (vec![100], 100));
}

#[tokio::test(start_paused = true)]
async fn payloads_that_do_not_fit_cut_their_batch_whatever_their_sizes_say() {
    const SIZE: usize = 300 << 10;
    for (is_fifo, stated) in [(false, None), (false, Some("1")), (false, Some("99999999999")), (true, None)] {
        let rig = if is_fifo { Rig::fifo() } else { Rig::standard() };
        for key in (10..50).map(|key| key.to_string()) {
            rig.sim.bucket("big").put(&key, key.repeat(SIZE / 2));
            let message = NewMessage::new(pointer(CURRENT, "big", &key)).group("g");
            rig.queue
                .send(stated.into_iter().fold(message, |it, size| it.attribute("ExtendedPayloadSize", size)));
        }
        let (held, most) = (Arc::new(AtomicUsize::new(0)), Arc::new(AtomicUsize::new(0)));
        let peak = Arc::clone(&most);
        let handler = rig.calls.batch_handler(move |records| {
            let (held, bytes) = (Arc::clone(&held), records.len() * SIZE);
            peak.fetch_max(held.fetch_add(bytes, Relaxed) + bytes, Relaxed);
            async move {
                sleep(secs(1)).await;
                held.fetch_sub(bytes, Relaxed);
                all_succeed(records).await
            }
        });
        let worker = Worker::new()
            .max_buffer(4 << 20)
            .map_batch(mapping(&rig).batch_size(20).batching_window(secs(1)), handler);
        let _worker = rig.sim.start(worker).await.unwrap();
        rig.queue.drained().await;

        let (calls, requests) = (rig.calls.all(), rig.sim.calls(Operation::GetObject));
        assert!(calls.len() == 40 && calls.iter().all(|call| call.attempt == 1));
        assert!(most.load(Relaxed) <= 2 << 20 && requests <= 80, "{most:?} bytes, {requests} requests");
        assert!(!is_fifo || rig.calls.bodies().is_sorted());
    }
}

#[tokio::test(start_paused = true)]
async fn missing_payloads_in_one_group_take_one_request_each() {
    let rig = Rig::fifo();
    (0..10).for_each(|key| {
        _ = rig.queue.send(NewMessage::new(pointer(CURRENT, "big", &key.to_string())).group("g"))
    });
    rig.sim.bucket("big");
    let _worker = rig.start_batch(mapping(&rig), all_succeed).await;
    rig.queue.drained().await;
    assert_eq!((rig.dead_bodies().len(), rig.sim.calls(Operation::GetObject)), (10, 10));
}

proptest! {
    #![proptest_config(seeded(40))]

    #[test]
    fn a_pointer_that_is_cut_short_is_never_fetched_or_lost(length in 1..pointer(CURRENT, "big", "k").len()) {
        let body = pointer(CURRENT, "big", "k")[..length].to_owned();
        let (seen, fetches) = in_virtual_time(async {
            let rig = Rig::standard();
            rig.queue.send(&body);
            let _worker = rig.start(mapping(&rig), succeed).await;
            rig.queue.drained().await;
            ([rig.calls.bodies(), rig.dead_bodies()].concat(), rig.sim.calls(Operation::GetObject))
        });
        prop_assert_eq!((seen, fetches), (vec![body], 0));
    }
}
