//! SNS envelopes, and the bodies that S3, EventBridge and CloudWatch Logs send.

use std::io::Write;

use pollwright::sim::NewMessage;
use pollwright::{Body, Bytes, EventBridge, FailureKind, LogEvents, Record, S3Notification, Text, Worker};
use proptest::prelude::*;
use serde_json::json;

use super::envelope;
use crate::support::*;

/// What the handler gets of these messages.
async fn delivered<T: Body>(rig: &Rig, messages: impl IntoIterator<Item = NewMessage>) -> Vec<Record<T>> {
    messages.into_iter().for_each(|message| drop(rig.queue.send(message)));
    let (sender, records) = std::sync::mpsc::channel();
    let handler =
        move |record: Record<T>| std::future::ready(sender.send(record).map_err(|_| "closed".into()));
    let _worker = rig.sim.start(Worker::new().map(rig.mapping(), handler)).await.unwrap();
    rig.queue.drained().await;
    records.try_iter().collect()
}

#[tokio::test(start_paused = true)]
async fn wrapped_and_raw_delivery_give_the_same_body_and_attributes() {
    let mut wrapped = envelope("héllo \"x\"");
    wrapped["MessageAttributes"] =
        json!({ "kind": { "Type": "String", "Value": "a" }, "blob": { "Type": "Binary", "Value": "AP8=" } });
    let raw = NewMessage::new("héllo \"x\"").attribute("kind", "a").attribute("blob", vec![0, 255]);
    let records = delivered::<Text>(&Rig::standard(), [wrapped.to_string().into(), raw]).await;
    assert_eq!((&records[0].body, records[0].attributes()), (&records[1].body, records[1].attributes()));
}

#[tokio::test(start_paused = true)]
async fn an_envelope_is_opened_whatever_field_comes_first() {
    let wrapped = envelope("hi").to_string().replacen('{', r#"{"relayed":true,"#, 1);
    assert_eq!(delivered::<Text>(&Rig::standard(), [wrapped.into()]).await[0].body.0, "hi");
}

#[tokio::test(start_paused = true)]
async fn json_that_only_looks_like_an_envelope_is_left_alone() {
    let bodies = [
        json!({ "Message": "hi", "Type": "Notification" }),
        json!({ "Message": "hi", "Type": "Notification", "TopicArn": "sales", "MessageId": "1" }),
        json!({ "forwarded": envelope("hi") }),
    ];
    let records =
        delivered::<serde_json::Value>(&Rig::standard(), bodies.iter().map(|body| body.to_string().into()))
            .await;
    assert_eq!(records.into_iter().map(|record| record.body).collect::<Vec<_>>(), bodies);
}

#[tokio::test(start_paused = true)]
async fn unwrapping_can_be_turned_off() {
    let rig = Rig::standard();
    rig.queue.send_json(&envelope("hi"));
    let _worker = rig.start(rig.mapping().unwrap(false), succeed).await;
    rig.queue.drained().await;
    assert_eq!(rig.calls.bodies(), [envelope("hi").to_string()]);
}

#[tokio::test(start_paused = true)]
async fn a_damaged_envelope_or_its_bad_content_is_dead_lettered_as_it_came() {
    let (whole, mut no_text) = (envelope("7").to_string(), envelope(""));
    no_text["Message"] = json!({});
    let bad = [whole[..whole.len() - 1].to_owned(), no_text.to_string(), envelope("seven").to_string()];
    let rig = Rig::standard();
    assert_eq!(delivered::<u8>(&rig, bad.iter().chain([&whole]).map(NewMessage::new)).await.len(), 1);
    assert_eq!(rig.dead_bodies(), bad);
    assert!(
        rig.queue.dead_letters()[..2].iter().all(|letter| letter
            .failure()
            .unwrap()
            .reason
            .contains("envelope is damaged"))
    );
}

#[tokio::test(start_paused = true)]
async fn an_s3_notification_has_its_key_decoded_and_the_test_event_is_acknowledged() {
    let change = json!({ "Records": [{
        "eventTime": "2026-01-31T12:00:00Z", "eventName": "ObjectCreated:Put", "userIdentity": {}, "requestParameters": {},
        "s3": { "bucket": { "name": "b" }, "object": { "key": "my+caf%C3%A9/1%2B1%2520.txt" } },
    }]});
    let bodies =
        [json!({ "Service": "Amazon S3", "Event": "s3:TestEvent" }), envelope(&change.to_string()), change];
    let rig = Rig::standard();
    let records = delivered::<S3Notification>(&rig, bodies.map(|body| body.to_string().into())).await;
    let keys: Vec<_> =
        records.iter().map(|record| record.body.records[0].s3.object.key.as_deref().unwrap()).collect();
    assert_eq!((keys, rig.dead_bodies().len()), (vec!["my café/1+1%20.txt"; 2], 0));
}

#[test]
fn an_eventbridge_event_has_a_typed_detail() {
    let event = json!({ "id": "1", "detail-type": "Paid", "source": "shop", "account": "0", "region": "r", "time": "t", "detail": [1, 2] });
    let event = EventBridge::<[u8; 2]>::decode(&event.to_string().into()).unwrap();
    assert_eq!((event.detail, &*event.detail_type), ([1, 2], "Paid"));
}

fn gzip(data: &[u8]) -> Bytes {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(data).unwrap();
    encoder.finish().unwrap().into()
}

fn log_record(kind: &str) -> Bytes {
    let events = [json!({ "id": "1", "timestamp": 5, "message": "started" })];
    let json = json!({ "messageType": kind, "owner": "0", "logGroup": "g", "logStream": "s", "subscriptionFilters": [], "logEvents": events });
    gzip(json.to_string().as_bytes())
}

#[test]
fn log_records_are_unzipped_up_to_a_limit() {
    let logs = LogEvents::decode(&log_record("DATA_MESSAGE")).unwrap();
    assert_eq!((&*logs.0.log_events[0].message, logs.is_probe()), ("started", false));
    assert!(LogEvents::decode(&log_record("CONTROL_MESSAGE")).unwrap().is_probe());
    let bomb: Bytes = gzip(&[b' '; 1 << 20]).repeat(1000).into();
    assert!(LogEvents::decode(&bomb).unwrap_err().reason().contains("the limit of 32 MiB"));
}

proptest! {
    #![proptest_config(seeded(60))]

    #[test]
    fn a_log_record_that_is_cut_short_is_rejected(length in 0..log_record("DATA_MESSAGE").len()) {
        prop_assert_eq!(LogEvents::decode(&log_record("DATA_MESSAGE").slice(..length)).unwrap_err().kind(), FailureKind::Reject);
    }

    #[test]
    fn any_text_comes_out_of_its_envelope_unchanged(text in "[^\u{FFFE}\u{FFFF}]{0,40}") {
        let records = in_virtual_time(async { delivered::<Text>(&Rig::standard(), [envelope(&text).to_string().into()]).await });
        prop_assert_eq!(&records[0].body.0, &text);
    }
}
