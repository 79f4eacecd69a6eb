//! Filters on an SNS envelope, as on Lambda, beside filters on the message in it.

use serde_json::{Value, json};

use super::{Fate, envelope, fate, filtering};
use crate::command::Shell;
use crate::support::*;

/// An envelope with the subject `news` and the attribute `kind` = `a`.
fn published(message: &str) -> String {
    let mut wrapped = envelope(message);
    wrapped["Subject"] = "news".into();
    wrapped["Signature"] = "c2lnbmVk".into();
    wrapped["SequenceNumber"] = "1".into();
    wrapped["MessageAttributes"] = json!({ "kind": { "Type": "String", "Value": "a" } });
    wrapped.to_string()
}

/// A pattern for the body, a message, and whether it is handled. `None` is for one that is kept.
fn cases() -> Vec<(Value, &'static str, Option<bool>)> {
    let attribute = |name: &str, matcher| json!({ "MessageAttributes": { name: { "Value": [matcher] } } });
    let (absent, but) = (json!({ "exists": false }), |value: &str| json!({ "anything-but": value }));
    vec![
        (attribute("kind", json!("a")), "plain text", Some(true)),
        (attribute("kind", json!("b")), "{}", Some(false)),
        (attribute("kind", absent.clone()), "{}", Some(true)),
        (attribute("kind", absent.clone()), "plain text", Some(false)),
        (json!({ "MessageAttributes": { "kind": ["a"] } }), "{}", None),
        (json!({ "MessageAttributes": { "kind": [but("b")] } }), "plain text", None),
        (json!({ "MessageAttributes": { "kind": ["b"] } }), "{}", Some(false)),
        (json!({ "Subject": ["news"], "n": [1] }), r#"{"n":1}"#, Some(true)),
        (json!({ "Subject": ["news"], "n": [1] }), r#"[{"n":2},{"n":1}]"#, Some(true)),
        (json!({ "Subject": ["news"], "n": [1] }), r#"{"n":2}"#, Some(false)),
        (json!({ "Subject": ["news"], "Type": ["order"] }), r#"{"type":"order"}"#, None),
        (json!({ "TopicArn": [{ "suffix": ":t" }], "Subject": [absent] }), "{}", Some(false)),
        (json!({ "Signature": [absent] }), "{}", Some(true)),
        (json!({ "SequenceNumber": [absent] }), "{}", Some(true)),
        (json!({ "Message": { "n": [absent] } }), r#"{"Message":{"n":1}}"#, Some(false)),
        (attribute("other", absent.clone()), "plain text", Some(true)),
        (attribute("kind", but("a")), "{}", Some(false)),
        (attribute("Kind", json!("a")), "{}", None),
        (json!({ "messageAttributes": { "kind": { "Value": ["a"] } } }), "{}", None),
        (json!({ "TopicArn": [{ "suffix": ":t" }], "n": [1] }), r#"{"n":1}"#, Some(true)),
        (json!({ "TopicArn": [{ "suffix": ":t" }], "n": [absent] }), r#"{"n":1}"#, Some(false)),
        (json!({ "TopicArn": [{ "suffix": ":t" }], "Subject": [but("spam")] }), "{}", Some(true)),
        (json!({ "$or": [{ "Subject": ["news"] }, { "n": [1] }] }), "{}", Some(true)),
        (json!({ "$or": [{ "Subject": ["other"] }, { "n": [1] }] }), r#"{"n":1}"#, Some(true)),
        (json!({ "Message": [{ "prefix": "{\"n\"" }] }), r#"{"n":1,"Message":"x"}"#, Some(true)),
        (json!({ "Message": { "n": [1] } }), r#"{"n":1}"#, None),
        (json!({ "subject": ["news"] }), "{}", None),
        (json!({ "Subject": [absent] }), "{}", Some(true)),
        (json!({ "Subject": [absent], "n": [1] }), r#"{"n":1}"#, Some(true)),
        (json!({ "Subject": [but("news")] }), "{}", Some(false)),
        (json!({ "Subject": [but("spam")] }), r#"{"Subject":"spam"}"#, Some(false)),
        (json!({ "Type": ["Notification"] }), r#"{"Type":"order"}"#, Some(true)),
        (json!({ "Type": ["order"] }), r#"{"Type":"order"}"#, Some(true)),
        (json!({ "Type": ["order"] }), r#"{"type":"order"}"#, None),
        (json!({ "type": ["order"] }), r#"{"type":"refund"}"#, Some(false)),
        (json!({ "type": [but("ping")] }), "{}", Some(false)),
        (json!({ "Type": [but("ping")] }), r#"{"Type":"ping"}"#, Some(false)),
        (json!({ "Type": [absent] }), "{}", Some(true)),
        (json!({ "Type": [absent] }), r#"{"Type":"order"}"#, Some(false)),
        (json!({ "test": [absent] }), r#"{"test":true}"#, Some(false)),
        (json!({ "test": [absent] }), "plain text", Some(false)),
    ]
}

#[tokio::test(start_paused = true)]
async fn a_filter_matches_the_message_or_else_the_message_with_its_envelopes_fields() {
    for (pattern, message, expected) in cases() {
        let fate = fate(filtering(&pattern), published(message)).await;
        let is_handled = (!matches!(fate, Fate::Kept(_))).then_some(fate == Fate::Handled);
        assert_eq!(is_handled, expected, "{pattern} on {message}: {fate:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_unopened_envelope_is_tested_for_absence_as_on_lambda() {
    let mapping = filtering(&json!({ "Subject": [{ "exists": false }] })).unwrap(false);
    assert_eq!(fate(mapping, published("{}")).await, Fate::Discarded);
}

#[tokio::test(start_paused = true)]
async fn a_pattern_written_as_an_sns_filter_policy_is_a_near_miss_however_the_message_comes() {
    let mapping = || filtering(&json!({ "MessageAttributes": { "kind": ["a"] } }));
    let mut listed = envelope("{}");
    listed["MessageAttributes"] = json!({ "kind": { "Type": "String.Array", "Value": r#"["b","a"]"# } });
    let raw = pollwright::sim::NewMessage::new("{}").attribute("kind", "a");
    for (fate, advice) in [
        (fate(mapping().unwrap(false), published("{}")).await, r#"under "Value""#),
        (fate(mapping(), listed.to_string()).await, r#"under "Value""#),
        (fate(mapping(), raw).await, r#"under "messageAttributes""#),
    ] {
        assert!(matches!(&fate, Fate::Kept(reason) if reason.contains(advice)), "{fate:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_envelopes_attribute_that_is_tested_by_sqss_names_is_a_near_miss_however_the_message_comes() {
    for (outer, field, value) in [
        ("MessageAttributes", "StringValue", "a"),
        ("MessageAttributes", "DataType", "String"),
        ("messageAttributes", "stringValue", "a"),
    ] {
        for (wanted, is_kept) in [(value, true), ("other", false)] {
            let mapping = || filtering(&json!({ outer: { "kind": { field: [wanted] } } }));
            let raw = pollwright::sim::NewMessage::new("{}").attribute("kind", "a");
            for fate in [
                fate(mapping(), published("{}")).await,
                fate(mapping().unwrap(false), published("{}")).await,
                fate(mapping(), raw).await,
            ] {
                let is_right = if is_kept { matches!(fate, Fate::Kept(_)) } else { fate == Fate::Discarded };
                assert!(is_right, "{outer}.kind.{field} = {wanted}: {fate:?}");
            }
        }
    }
    let own = json!({ "MessageAttributes": { "kind": { "StringValue": "a" } } }).to_string();
    let mapping = filtering(&json!({ "MessageAttributes": { "kind": { "StringValue": ["a"] } } }));
    assert_eq!(fate(mapping, own).await, Fate::Handled);
}

#[tokio::test(start_paused = true)]
async fn a_fresh_worker_discards_a_message_that_lacks_its_own_subject_or_message_field() {
    for (pattern, body) in [
        (json!({ "Subject": ["news"] }), "{}"),
        (json!({ "Subject": ["news"], "n": [1] }), r#"{"n":1}"#),
        (json!({ "TopicArn": [{ "suffix": ":t" }] }), "{}"),
        (json!({ "Message": [{ "exists": true }] }), "{}"),
        (json!({ "Message": { "n": [1] } }), r#"{"n":1}"#),
    ] {
        for unwraps in [true, false] {
            assert_eq!(fate(filtering(&pattern).unwrap(unwraps), body).await, Fate::Discarded, "{pattern}");
        }
    }
}

#[tokio::test]
async fn filter_test_says_what_the_worker_does() {
    let shell = Shell::on(&pollwright::sim::Sim::new()).await;
    let test = async |pattern: Value, body: String, flags: &str| {
        shell.write("pattern", pattern.to_string());
        shell.write("event", json!({ "body": body }).to_string());
        shell.run(&format!("filter test --pattern pattern --event event{flags}")).await
    };
    for (pattern, message, expected) in cases() {
        let ran = test(json!({ "body": pattern }), published(message), "").await;
        let is_handled = (!ran.out.contains("is a near miss")).then_some(ran.code == 0);
        assert_eq!(is_handled, expected, "{pattern} on {message}: {ran:?}");
    }
    let by_attribute = json!({ "messageAttributes": { "kind": { "stringValue": ["a"] } } });
    assert_eq!(test(by_attribute.clone(), published("x"), "").await.code, 0);
    assert_eq!(test(by_attribute, published("x"), " --no-unwrap").await.code, 1);
    assert_eq!(test(json!({ "body": { "n": [1] } }), "\u{FEFF}{\"n\":1}".into(), "").await.code, 0);
    let refused = test(json!({ "n": [{ "exists": false }] }), "{}".into(), "").await;
    assert!(refused.code == 2 && refused.err.contains("go under \"body\""), "{refused:?}");
}

#[tokio::test(start_paused = true)]
async fn the_envelope_of_a_stored_payload_is_filtered_too() {
    let rig = Rig::standard();
    rig.sim.bucket("big").put("k", r#"{"n":1}"#);
    let pointer = json!(["software.amazon.payloadoffloading.PayloadS3Pointer", { "s3BucketName": "big", "s3Key": "k" }]);
    rig.queue.send(published(&pointer.to_string()));
    rig.queue.send_json(&envelope(&pointer.to_string()));
    let pattern = json!({ "MessageAttributes": { "kind": { "Value": ["a"] } }, "n": [1] });
    let _worker = rig.start(filtering(&pattern).payload_bucket("big"), succeed).await;
    rig.queue.drained().await;
    assert_eq!((rig.calls.count(), rig.dead_bodies().len()), (1, 0));
}
