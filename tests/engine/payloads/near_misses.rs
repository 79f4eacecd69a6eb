//! Records that would match a filter but for a slip.

use pollwright::sim::NewMessage;
use pollwright::{MappingState, Queue};
use serde_json::json;

use super::{Fate, envelope, fate, filtering};
use crate::support::*;

const ORDERS: &str = r#"{"body":{"Type":["order"]}}"#;

#[tokio::test(start_paused = true)]
async fn a_near_miss_is_kept_with_a_reason_that_quotes_no_value() {
    let logs = Logs::capture();
    for (pattern, body, reason) in [
        (
            json!({ "Type": ["secret"] }),
            r#"{"type":"secret"}"#,
            r#""body.Type": the record spells the key "type""#,
        ),
        (json!({ "a": { "orderId": [{ "exists": true }] } }), r#"{"a":[{"order_id":"secret"}]}"#, "order_id"),
        (json!({ "A": { "b": [{ "anything-but": "x" }] } }), r#"{"a.b":"secret"}"#, r#"the key "a""#),
        (json!({ "n": ["SECRET"] }), r#"{"n":"secret"}"#, "only by case"),
        (json!({ "n": [{ "numeric": [">", 1] }] }), r#"{"n":"2.5"}"#, "in quotes"),
        (json!({ "n": ["7"] }), r#"{"n":7}"#, "in quotes"),
        (json!({ "n": [true] }), r#"{"n":"True"}"#, "in quotes"),
        (json!({ "n": ["secret"] }), r#""{\"n\":\"secret\"}""#, "encoded twice"),
        (json!({ "a": { "n": [1] } }), r#"{"a":"{\"n\":1}"}"#, "encoded twice"),
        (json!({ "a": [{ "exists": true }] }), r#"{"a":{"n":"secret"}}"#, "has an object"),
        (json!({ "n": [1] }), r#"{"n":1,"secret":NaN}"#, "cannot be read"),
        (json!({ "n": [1] }), "{'n': 1}", "cannot be read"),
        (json!({ "n": [{ "numeric": [">", 1] }] }), r#"{"n":1e999}"#, "cannot be read"),
    ] {
        let fate = fate(filtering(&pattern), body).await;
        let is_explained = |said: &str| said.contains(reason) && !said.contains("secret");
        assert!(matches!(&fate, Fate::Kept(said) if is_explained(said)), "{pattern} on {body}: {fate:?}");
    }
    assert!(logs.text().contains("filter 1 is a near miss") && !logs.text().contains("secret"));
}

#[tokio::test(start_paused = true)]
async fn what_would_not_match_with_the_slip_mended_is_discarded() {
    for (pattern, body) in [
        (json!({ "Type": ["order"] }), r#"{"type":"refund"}"#),
        (json!({ "Type": ["order"] }), r#"{"Type":"refund","type":"order"}"#),
        (json!({ "Type": ["order"], "n": [1] }), r#"{"type":"order","n":2}"#),
        (json!({ "A": { "n": [1], "test": [{ "exists": false }] } }), r#"{"a":{"n":1,"test":true}}"#),
        (json!({ "n": [{ "prefix": "a" }] }), r#"{"n":"Apple"}"#),
        (json!({ "n": [{ "anything-but": "a" }] }), r#"{"n":"a"}"#),
        (json!({ "n": [1] }), r#"{"n":"2"}"#),
        (json!({ "n": [1] }), r#""{\"n\":2}""#),
        (json!({ "n": [1] }), "[INFO] n is 1"),
    ] {
        assert_eq!(fate(filtering(&pattern), body).await, Fate::Discarded, "{pattern} on {body}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_match_of_any_filter_outweighs_a_near_miss_of_another() {
    let mapping = filtering(&json!({ "Type": ["order"] })).filter(r#"{"body":{"type":["order"]}}"#);
    assert_eq!(fate(mapping, r#"{"type":"order"}"#).await, Fate::Handled);
    let mapping = filtering(&json!({ "n": [1] })).filter(r#"{"eventSource":["aws:sqs"]}"#);
    assert_eq!(fate(mapping, r#"{"n":1e999}"#).await, Fate::Handled);
}

#[tokio::test(start_paused = true)]
async fn a_filter_for_the_other_kind_of_delivery_is_a_near_miss() {
    let unopened =
        fate(filtering(&json!({ "n": [1] })).unwrap(false), envelope(r#"{"n":1}"#).to_string()).await;
    assert!(matches!(&unopened, Fate::Kept(reason) if reason.contains("does not open")), "{unopened:?}");
    let by_kind = || filtering(&json!({ "MessageAttributes": { "kind": { "Value": ["a"] } } }));
    let raw = fate(by_kind(), NewMessage::new("{}").attribute("kind", "a")).await;
    assert!(matches!(&raw, Fate::Kept(reason) if reason.contains("messageAttributes")), "{raw:?}");
    assert_eq!(fate(by_kind(), NewMessage::new("{}").attribute("kind", "b")).await, Fate::Discarded);
}

#[tokio::test(start_paused = true)]
async fn a_backlog_of_near_misses_delays_no_match_and_opens_no_breaker() {
    for (rig, is_fifo) in [(Rig::standard(), false), (Rig::fifo(), true)] {
        for body in [r#"{"type":"order"}"#; 50].into_iter().chain([r#"{"Type":"order"}"#]) {
            rig.queue.send(if is_fifo { NewMessage::new(body).group("g") } else { body.into() });
        }
        let worker = rig.start(rig.mapping().filter(ORDERS), succeed).await;
        sleep(secs(5)).await;
        assert_eq!((rig.calls.count(), rig.dead_bodies().len(), rig.queue.len()), (1, 50, 0));
        assert_eq!(worker.health().mappings[0].state, MappingState::Running);
    }
}

#[tokio::test(start_paused = true)]
async fn with_no_dead_letter_queue_a_near_miss_waits_in_its_queue_for_a_mended_filter() {
    let rig = Rig::bare("jobs");
    (0..20).for_each(|_| _ = rig.queue.send(r#"{"type":"order"}"#));
    let worker = rig.start(rig.mapping().filter(ORDERS), succeed).await;
    sleep(secs(3600)).await;
    rig.queue.send(r#"{"Type":"order"}"#);
    sleep(secs(1)).await;
    assert_eq!((rig.calls.count(), rig.queue.len()), (1, 20));
    assert!(rig.receive_counts().iter().all(|&count| count <= 12), "{:?}", rig.receive_counts());
    worker.shutdown().await.unwrap();

    let _worker = rig.start(Queue::new("jobs").filter(ORDERS.to_lowercase()), succeed).await;
    rig.queue.drained().await;
    assert_eq!(rig.calls.count(), 21);
}

#[cfg(feature = "kinesis")]
#[tokio::test(start_paused = true)]
async fn on_a_stream_a_near_miss_is_dead_lettered_or_else_handled_and_its_key_moves_on() {
    for (has_destination, handled) in [(true, 1), (false, 2)] {
        let (rig, logs) = (Rig::standard(), Logs::capture());
        let (stream, failed) = (rig.sim.stream("events", 1), rig.sim.queue("failed"));
        for data in [r#"{"type":"order"}"#, r#"{"Type":"refund"}"#, r#"{"Type":"order"}"#] {
            stream.put("k", data);
        }
        let mapping = pollwright::Stream::new("events")
            .consumer("app")
            .starting_position(pollwright::StartingPosition::TrimHorizon)
            .filter(ORDERS.replace("body", "data"));
        let mapping = if has_destination { mapping.dead_letter("failed") } else { mapping };
        let _worker =
            rig.sim.start(pollwright::Worker::new().map(mapping, rig.calls.handler(succeed))).await.unwrap();
        stream.drained("app").await;
        assert_eq!((rig.calls.count(), failed.len()), (handled, 2 - handled));
        assert!(logs.text().contains("the record spells the key"));
    }
}
