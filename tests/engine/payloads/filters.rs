//! The pattern language, and what a mapping does with it.

use pollwright::sim::NewMessage;
use pollwright::{Filter, Worker};
use proptest::prelude::*;
use serde_json::{Value, json};

use super::envelope;
use crate::support::*;

fn matches(pattern: Value, event: Value) -> bool {
    Filter::new(&pattern.to_string()).unwrap().matches(&event.to_string()).unwrap()
}

#[test]
fn each_operator_takes_some_values_and_leaves_others() {
    for (matcher, taken, left) in [
        (json!("5"), json!(["5", ["x", "5"]]), json!([5, "55", { "5": 1 }, []])),
        (
            json!(9_007_199_254_740_993_u64),
            json!([9_007_199_254_740_993_u64]),
            json!([9_007_199_254_740_992_u64]),
        ),
        (json!(5), json!([5.0]), json!(["5"])),
        (json!(null), json!([null]), json!(["", false])),
        (json!({ "prefix": "ab" }), json!(["ab", "abc"]), json!(["Ab", "a", 1])),
        (json!({ "suffix": { "equals-ignore-case": ".ΟΣ" } }), json!(["x.ος", ".οσ"]), json!(["ος"])),
        (json!({ "wildcard": "a*b\\**a" }), json!(["ab*a", "a-b-b*-a"]), json!(["aba", "ab*"])),
        (json!({ "numeric": [">", 1, "<=", 2.5] }), json!([2, 2.5]), json!([1, 3, "2", null])),
        (json!({ "cidr": "192.0.2.0/25" }), json!(["192.0.2.127"]), json!(["192.0.2.128", "::1", "x"])),
        (json!({ "anything-but": ["a", "b"] }), json!(["c", null, 1, ["a", "c"]]), json!(["a", ["b"], {}])),
        (json!({ "anything-but": { "prefix": ["a"] } }), json!(["ba", 7]), json!(["ab"])),
        (json!({ "exists": true }), json!([null, 0]), json!([{ "x": 1 }, []])),
        (json!({ "exists": false }), json!([{ "x": 1 }, []]), json!([null, [1]])),
    ] {
        for (values, expected) in [(taken, true), (left, false)] {
            for value in values.as_array().unwrap() {
                assert_eq!(
                    matches(json!({ "f": [matcher] }), json!({ "f": value })),
                    expected,
                    "{matcher} on {value}"
                );
            }
        }
    }
}

#[test]
fn keys_nest_join_with_dots_and_hold_within_one_element_of_a_list() {
    let both = json!({ "lines": { "sku": ["a"], "count": [2] } });
    assert!(matches(both.clone(), json!({ "lines": [{ "sku": "b" }, { "sku": "a", "count": 2 }] })));
    assert!(!matches(
        both.clone(),
        json!({ "lines": [{ "sku": "a", "count": 1 }, { "sku": "b", "count": 2 }] })
    ));
    assert!(matches(both, json!({ "lines.sku": "a", "lines": { "count": 2 } })));
    let either = json!({ "x": [1], "$or": [{ "a.b": [1] }, { "c": [{ "exists": false }] }] });
    assert!(
        matches(either.clone(), json!({ "x": 1 }))
            && matches(either.clone(), json!({ "x": 1, "c": 1, "a": { "b": 1 } }))
    );
    assert!(!matches(either, json!({ "x": 1, "c": 1 })));
}

#[tokio::test(start_paused = true)]
async fn a_mismatch_is_deleted_and_counted_and_a_filter_sees_the_unwrapped_body() {
    let rig = Rig::standard();
    for body in
        [r#"{"n":1}"#, r#"{"n":2}"#, "plain", "other", "{broken", &envelope(r#"{"n":1.0}"#).to_string()]
    {
        rig.queue.send(body);
    }
    rig.queue.send(NewMessage::new("tagged").attribute("app.kind", "vip"));
    let mapping = rig.mapping().filter(r#"{"body":{"n":[1]}}"#).filter(r#"{"body":["plain"]}"#);
    let worker = rig
        .start(mapping.filter(r#"{"messageAttributes":{"app.kind":{"stringValue":["vip"]}}}"#), succeed)
        .await;
    rig.queue.drained().await;
    assert_eq!(rig.calls.bodies(), [r#"{"n":1}"#, "plain", r#"{"n":1.0}"#, "tagged"]);
    assert_eq!((worker.health().mappings[0].filtered, rig.dead_bodies().len()), (3, 0));
}

#[tokio::test(start_paused = true)]
async fn a_filter_that_has_matched_nothing_is_warned_of_once() {
    let (rig, logs) = (Rig::standard(), Logs::capture());
    rig.send("a b");
    let _worker = rig
        .start(
            rig.mapping().filter(r#"{"body":["a"]}"#).filter(r#"{"body":{"x":[{"exists":false}]}}"#),
            succeed,
        )
        .await;
    sleep(secs(60)).await;
    assert_eq!(logs.complaints().iter().map(|line| &line["filter"]).collect::<Vec<_>>(), [2]);
}

#[tokio::test(start_paused = true)]
async fn a_body_nested_too_deep_for_the_filters_is_dead_lettered_and_not_deleted() {
    let rig = Rig::standard();
    rig.queue.send(format!(r#"{{"n":{}1{}}}"#, "[".repeat(5000), "]".repeat(5000)));
    let _worker = rig.start(rig.mapping().filter(r#"{"body":{"n":[1]}}"#), succeed).await;
    rig.queue.drained().await;
    assert!(rig.queue.dead_letters()[0].failure().unwrap().reason.contains("nested too deep"));
}

#[cfg(feature = "kinesis")]
#[tokio::test(start_paused = true)]
async fn a_streams_checkpoint_passes_what_is_filtered_out() {
    let rig = Rig::standard();
    let stream = rig.sim.stream("events", 1);
    for (key, data) in [("a", r#"{"n":1}"#), ("b", r#"{"n":1}"#), ("a", "text"), ("a", r#"{"n":2}"#)] {
        stream.put(key, data);
    }
    let mapping = pollwright::Stream::new("events")
        .consumer("app")
        .starting_position(pollwright::StartingPosition::TrimHorizon);
    let worker = Worker::new()
        .map(mapping.filter(r#"{"partitionKey":["a"],"data":{"n":[1]}}"#), rig.calls.handler(succeed));
    let _worker = rig.sim.start(worker).await.unwrap();
    stream.drained("app").await;
    assert_eq!(rig.calls.count(), 1);
}

#[tokio::test(start_paused = true)]
async fn an_invalid_pattern_stops_the_start_with_its_reason() {
    for (pattern, reason) in [
        ("{", "it is not JSON"),
        ("{}", "at least one key"),
        (r#"{"body":{"n":1}}"#, "at \"body.n\": expected an object, or a list"),
        (r#"{"body":[{"prefx":"a"}]}"#, "did you mean `prefix`?"),
        (r#"{"body":[{"numeric":["<",1,">",0]}]}"#, "`numeric` takes"),
        (r#"{"body":[{"wildcard":"a**"}]}"#, "two stars"),
        (r#"{"messageAttributes":{"kind":["order"]}}"#, r#"{"NAME": {"stringValue": ["a"]}}"#),
        (
            r#"{"messageAttributes":{"kind":{"Value":["order"]}}}"#,
            r#"no value at "messageAttributes.kind.Value""#,
        ),
        (r#"{"$or":[{"body":["a"]},{"messageAttributes.stringValue":["a"]}]}"#, "Test an attribute as in"),
        (r#"{"status":["paid"]}"#, "Its own fields go under \"body\""),
        (&format!(r#"{{"body":["{}"]}}"#, "x".repeat(5000)), "more than 4096"),
    ] {
        let rig = Rig::standard();
        let error = rig
            .sim
            .start(Worker::new().map(rig.mapping().filter(pattern), rig.calls.handler(succeed)))
            .await
            .unwrap_err();
        assert!(
            error.to_string().contains("filter 1 is invalid") && error.to_string().contains(reason),
            "{error}"
        );
    }
}

fn fits_slowly(wildcard: &[u8], text: &[u8]) -> bool {
    match wildcard {
        [] => text.is_empty(),
        [b'*', rest @ ..] => (0..=text.len()).any(|skip| fits_slowly(rest, &text[skip..])),
        [first, rest @ ..] => text.first() == Some(first) && fits_slowly(rest, &text[1..]),
    }
}

fn any_json() -> impl Strategy<Value = Value> {
    let word = "a|b|a\\.b|\\$or|prefix|exists|numeric|anything-but|wildcard|>|\\*";
    let leaf = prop_oneof![
        word.prop_map(Value::from),
        any::<bool>().prop_map(Value::from),
        (0..3).prop_map(Value::from)
    ];
    leaf.prop_recursive(4, 20, 3, move |inner| {
        let fields = proptest::collection::vec((word, inner.clone()), 0..3).prop_map(Value::from_iter);
        prop_oneof![proptest::collection::vec(inner, 0..4).prop_map(Value::from), fields]
    })
}

proptest! {
    #![proptest_config(seeded(2000))]

    #[test]
    fn a_wildcard_agrees_with_a_backtracking_matcher(wildcard in "\\*?([ab]{1,2}\\*){0,3}[ab]{0,2}", text in "[ab]{0,8}") {
        let expected = fits_slowly(wildcard.as_bytes(), text.as_bytes());
        prop_assert_eq!(matches(json!({ "f": [{ "wildcard": wildcard }] }), json!({ "f": text })), expected);
    }

    #[test]
    fn fields_that_a_pattern_does_not_name_never_change_its_answer(pattern in any_json(), event in any_json(), noise in any_json()) {
        if let Ok(filter) = Filter::new(&json!({ "f": pattern }).to_string()) {
            let (plain, noisy) = (json!({ "f": event }), json!({ "e": noise, "f": event, "f.z": noise }));
            let noisy = if event.is_object() { noisy } else { json!({ "e": noise, "f": event }) };
            prop_assert_eq!(filter.matches(&plain.to_string()), filter.matches(&noisy.to_string()));
        }
    }
}
