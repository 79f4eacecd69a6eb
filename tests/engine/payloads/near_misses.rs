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
        (json!({ "n": [{ "numeric": [">", 1] }] }), r#"{"n":"2.5"}"#, "in quotes"),
        (json!({ "n": ["7"] }), r#"{"n":7}"#, "in quotes"),
        (json!({ "n": [true] }), r#"{"n":"True"}"#, "in quotes"),
        (json!({ "n": ["secret"] }), r#""{\"n\":\"secret\"}""#, "encoded twice"),
        (json!({ "a": { "n": [1] } }), r#"{"a":"{\"n\":1}"}"#, "encoded twice"),
        (json!({ "a": [{ "exists": true }] }), r#"{"a":{"n":"secret"}}"#, "has an object"),
        (json!({ "n": [1] }), r#"{"n":1,"secret":NaN}"#, "cannot be read"),
        (json!({ "n": [1] }), "{'n': 1}", "cannot be read"),
        (json!({ "n": [1] }), r#"ï»¿{"n":1}"#, "cannot be read"),
        (json!({ "n": [1] }), r#"?{"n":1}"#, "cannot be read"),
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
        (json!({ "tenant": ["aB3"] }), r#"{"tenant":"ab3"}"#),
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

#[tokio::test(start_paused = true)]
async fn with_no_dead_letter_queue_a_near_miss_stays_in_a_fifo_queue_and_only_its_group_waits() {
    let rig = Rig::bare("jobs.fifo");
    let order = r#"{"Type":"order"}"#;
    for (group, body) in [("a", order), ("a", r#"{"type":"order"}"#), ("a", order), ("b", order)] {
        rig.queue.send(NewMessage::new(body).group(group));
    }
    let _worker = rig.start(rig.mapping().filter(ORDERS), succeed).await;
    sleep(secs(600)).await;
    assert_eq!(rig.calls.bodies(), [order, order]);
    assert_eq!(rig.queue.len(), 2);
}

#[cfg(feature = "kinesis")]
mod on_a_stream {
    use pollwright::{Handle, StartingPosition, Stream, Worker};

    use super::*;

    const ORDER: &str = r#"{"Type":"order"}"#;
    const MISSPELLED: &str = r#"{"type":"order"}"#;

    fn mapping() -> Stream {
        let mapping = Stream::new("events").consumer("app").starting_position(StartingPosition::TrimHorizon);
        mapping.filter(ORDERS.replace("body", "data"))
    }

    async fn start(rig: &Rig, mapping: Stream) -> Handle {
        rig.sim.start(Worker::new().map(mapping, rig.calls.handler(succeed))).await.unwrap()
    }

    #[tokio::test(start_paused = true)]
    async fn a_near_miss_is_dead_lettered_if_it_can_be() {
        let rig = Rig::standard();
        let (stream, failed) = (rig.sim.stream("events", 1), rig.sim.queue("failed"));
        for data in [MISSPELLED, r#"{"Type":"refund"}"#, ORDER] {
            stream.put("k", data);
        }
        let _worker = start(&rig, mapping().dead_letter("failed")).await;
        stream.drained("app").await;
        assert_eq!((rig.calls.count(), failed.len()), (1, 1));
    }

    #[tokio::test(start_paused = true)]
    async fn damaged_records_are_otherwise_passed_over_with_one_warning_a_minute() {
        let (rig, logs) = (Rig::standard(), Logs::capture());
        let stream = rig.sim.stream("events", 1);
        let _worker = start(&rig, mapping()).await;
        for _ in 0..2 {
            for data in [r#"{"Type":"click","x":NaN}"#, "{\"Type\":\"a\"}\n{\"Type\":\"b\"}", "{'Type': 1}"] {
                stream.put("k", data);
            }
            sleep(secs(90)).await;
            assert!(stream.is_drained("app"));
        }
        let warnings: Vec<_> = logs.complaints().into_iter().filter(|line| line["so_far"].is_u64()).collect();
        assert_eq!(warnings.iter().map(|line| &line["so_far"]).collect::<Vec<_>>(), [1, 4]);
        assert!(warnings[0]["message"].as_str().unwrap().contains("checkpoints reset"));
        assert!(warnings[0]["arrived_at"].as_str().unwrap().parse::<jiff::Timestamp>().is_ok());
        assert_eq!(rig.calls.count(), 0);
    }

    #[tokio::test(start_paused = true)]
    async fn a_slip_in_the_pattern_holds_its_key_until_that_filter_has_matched() {
        let (rig, logs) = (Rig::standard(), Logs::capture());
        let stream = rig.sim.stream("events", 1);
        stream.put("k", MISSPELLED);
        stream.put("other", r#"{"n":1}"#);
        let _worker = start(&rig, mapping().filter(r#"{"data":{"n":[1]}}"#)).await;
        sleep(secs(600)).await;
        assert_eq!((rig.calls.count(), stream.is_drained("app")), (1, false));
        assert!(logs.text().contains("the record spells the key"));

        stream.put("k", ORDER);
        stream.put("k", MISSPELLED);
        sleep(secs(1800)).await;
        assert_eq!(rig.calls.bodies(), [r#"{"n":1}"#, ORDER]);
        assert!(stream.is_drained("app"));
    }
}
