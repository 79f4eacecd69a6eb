//! Byte order marks, and flaws in what nobody reads.

use std::collections::BTreeMap;

use pollwright::{Body, Bytes, Record, Worker};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Fate, envelope, fate, filtering};
use crate::support::*;

#[derive(Debug, PartialEq, Deserialize)]
struct Order {
    n: u8,
    note: Option<String>,
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(tag = "type")]
enum Tagged {
    Order(Order),
}

#[derive(Debug, PartialEq, Deserialize)]
enum Wrapped {
    Orders(Vec<Option<Flattened>>),
}

#[derive(Debug, PartialEq, Deserialize)]
struct Flattened {
    #[serde(flatten)]
    order: Order,
}

const ORDER: Order = Order { n: 1, note: None };

/// Members of an object that are JSON, and that serde cannot hold.
fn flaws() -> [String; 4] {
    let deep = format!(r#""x":{}1{}"#, r#"[{"x":"#.repeat(2000), "}]".repeat(2000));
    [r#""x":"\ud83d""#.into(), r#""\ud83d":1"#.into(), r#""x":[1e999]"#.into(), deep]
}

fn decode<T: Body>(json: impl Into<Bytes>) -> Option<T> {
    T::decode(&json.into()).ok()
}

#[test]
fn a_flaw_that_the_type_does_not_read_is_passed_over() {
    for flaw in flaws() {
        let json = format!(r#"{{{flaw},"type":"Order","n":1}}"#);
        assert_eq!(decode(json.clone()), Some(ORDER));
        assert_eq!(decode(json.clone()), Some(Tagged::Order(ORDER)));
        let wrapped = Wrapped::Orders(vec![None, Some(Flattened { order: ORDER })]);
        assert_eq!(decode(format!(r#"{{"Orders":[null,{json}]}}"#)), Some(wrapped));
    }
    assert_eq!(decode(&b"{\"type\":\"Order\",\"n\":1,\"x\":\"\xE9\"}"[..]), Some(Tagged::Order(ORDER)));
}

#[test]
fn a_flaw_that_the_type_reads_is_never_changed_into_something_else() {
    for flaw in flaws() {
        assert_eq!(decode::<Value>(format!("{{{flaw}}}")), None);
        assert_eq!(decode::<BTreeMap<String, Value>>(format!("{{{flaw}}}")), None);
    }
    for note in [&br#""\ud83d""#[..], b"1e999", b"\"\xE9\""] {
        let json = [br#"{"type":"Order","n":1,"note":"#, note, b"}"].concat();
        assert_eq!((decode::<Order>(json.clone()), decode::<Tagged>(json)), (None, None));
    }
}

#[tokio::test(start_paused = true)]
async fn a_flaw_that_no_filter_reads_changes_no_verdict() {
    for flaw in flaws() {
        for (n, expected) in [(1, Fate::Handled), (2, Fate::Discarded)] {
            let body = format!(r#"{{{flaw},"n":{n},"N":1e999}}"#);
            let wrapped = envelope(&body).to_string().replacen('{', &format!("{{{flaw},"), 1);
            for body in [body, wrapped] {
                assert_eq!(fate(filtering(&json!({ "n": [1] })), body).await, expected);
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_odd_sns_attribute_comes_as_text_and_spoils_no_other() {
    let rig = Rig::standard();
    let attributes = r#"{"MessageAttributes":{"blob":{"Type":"Binary","Value":"%"},"n":{"Type":"Number","Value":1e999},
        "bare":"b","half":{"Value":"\ud83d"},"kind":{"Type":"String","Value":"a"}},"#;
    rig.queue.send(envelope("1").to_string().replacen('{', attributes, 1));
    let handler = |record: Record<u8>| {
        let values =
            ["blob", "n", "bare", "kind"].map(|name| record.attribute(name).and_then(|it| it.as_str()));
        reject_if(values != ["%", "1e999", "b", "a"].map(Some))
    };
    let _worker = rig.sim.start(Worker::new().map(rig.mapping(), handler)).await.unwrap();
    rig.queue.drained().await;
    assert_eq!(rig.dead_bodies().len(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_byte_order_mark_is_passed_over_at_every_step() {
    let (rig, marked) = (Rig::standard(), |json: Value| format!("\u{FEFF}{json}"));
    let body = marked(json!({ "n": 1 }));
    rig.sim.bucket("big").put("k", body.clone());
    let pointer = marked(
        json!(["software.amazon.payloadoffloading.PayloadS3Pointer", { "s3BucketName": "big", "s3Key": "k" }]),
    );
    for body in
        [marked(envelope(&body)), marked(envelope(&pointer)), body, pointer, marked(json!({ "n": 2 }))]
    {
        rig.queue.send(body);
    }
    let mapping = filtering(&json!({ "n": [1] })).payload_bucket("big");
    let handler = |order: Record<Order>| reject_if(order.body != ORDER);
    let worker = rig.sim.start(Worker::new().map(mapping, handler)).await.unwrap();
    rig.queue.drained().await;
    assert_eq!((worker.health().mappings[0].filtered, rig.dead_bodies().len()), (1, 0));
}
