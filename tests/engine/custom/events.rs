//! A custom source's records, as Lambda functions and filters see them.

use std::time::UNIX_EPOCH;

use pollwright::source::{ConsumerConfig, EventLayout, Message, SourceError};
use pollwright::{CustomSource, async_trait};
use serde_json::{Value, json};

use super::jobs::Jobs;
use crate::lambda::{failures, start};
use crate::support::*;

#[tokio::test(start_paused = true)]
async fn a_function_gets_the_default_event_and_fails_a_message_by_its_id() {
    let jobs = Jobs::new();
    let first =
        Message::from_body("text").with_id("1").with_ordering_key("a").with_attribute("tenant", "acme");
    jobs.add(first.with_sent_at(UNIX_EPOCH + secs(5)));
    jobs.add(Message::from_body(&b"\xff"[..]).with_id("2"));
    let respond = |call, _: &Value| failures((call == 0).then_some("2"));
    let (_worker, events) = start(&Rig::standard(), jobs.clone(), respond).await;
    jobs.drained().await;

    let attribute = json!({ "dataType": "String", "stringValue": "acme", "stringListValues": [], "binaryListValues": [] });
    let text = json!({
        "messageId": "1", "orderingKey": "a", "deliveryCount": 1, "sentTimestamp": 5000, "body": "text",
        "messageAttributes": { "tenant": attribute }, "eventSource": "jobs", "eventSourceARN": "jobs://jobs",
    });
    let binary = |count: u32| {
        json!({
            "messageId": "2", "deliveryCount": count, "body": "/w==", "isBase64Encoded": true,
            "messageAttributes": {}, "eventSource": "jobs", "eventSourceARN": "jobs://jobs",
        })
    };
    assert_eq!(
        *events.lock().unwrap(),
        [json!({ "Records": [text, binary(1)] }), json!({ "Records": [binary(2)] })]
    );
}

struct Subjects(Jobs);

#[async_trait]
impl ConsumerConfig for Subjects {
    const KEY: &'static str = "subjects";
    const EVENT: EventLayout = EventLayout::new()
        .event_source("nats")
        .list_key("messages")
        .fields(&["subject"])
        .body_key("data")
        .base64_bodies();
    type Consumer = Jobs;

    fn address(&self) -> String {
        "bus".into()
    }

    async fn open(&self) -> Result<Jobs, SourceError> {
        self.0.open().await
    }
}

#[tokio::test(start_paused = true)]
async fn a_layout_shapes_the_event_and_says_what_a_filter_may_name() {
    let rig = Rig::standard();
    let jobs = Jobs::new();
    for (subject, body) in [("a.b", r#"{"n":1}"#), ("a.b", r#"{"n":2}"#), ("c", r#"{"n":1}"#)] {
        jobs.add(Message::from_body(body).with_field("subject", subject));
    }
    let mapping = CustomSource::with_config(Subjects(jobs.clone()));
    let filtered = mapping.clone().filter(r#"{"subject": ["a.b"], "data": {"n": [1]}}"#);
    let (_worker, events) = start(&rig, filtered, |_, _: &Value| Value::Null).await;
    jobs.drained().await;
    let messages = json!([{ "subject": "a.b", "data": "eyJuIjoxfQ==" }]);
    let event = json!({ "eventSource": "nats", "eventSourceArn": "subjects://bus", "messages": messages });
    assert_eq!(*events.lock().unwrap(), [event]);

    let worker =
        pollwright::Worker::new().map(mapping.filter(r#"{"subjet": ["c"]}"#), rig.calls.handler(succeed));
    assert!(rig.sim.start(worker).await.unwrap_err().to_string().contains("did you mean `subject`?"));
}
