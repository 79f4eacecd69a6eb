//! Lambda's events and responses, through the adapter.

use std::sync::{Arc, Mutex};

use aws_lambda_events::kinesis::{KinesisEvent, KinesisTimeWindowEvent};
use aws_lambda_events::sqs::{SqsEvent, SqsEventObj};
use lambda_runtime::{Error, LambdaEvent};
use pollwright::sim::NewMessage;
use pollwright::{
    BatchHandler, Binary, Handle, Mapping, Record, StartingPosition, Stream, Worker, lambda_function,
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::support::*;

pub type Events<E> = Arc<Mutex<Vec<E>>>;

/// Runs a function that keeps its events, and answers the nth as `respond` says.
pub async fn start<E: DeserializeOwned + Send + 'static>(
    rig: &Rig,
    mapping: impl Into<Mapping>,
    respond: impl Fn(usize, &E) -> Value + Send + Sync + 'static,
) -> (Handle, Events<E>) {
    let events = Events::default();
    let kept = Arc::clone(&events);
    let function = move |event: LambdaEvent<E>| {
        assert!(
            event.context.invoked_function_arn.starts_with("arn:aws:lambda:us-east-1:")
                && event.context.deadline > 0
        );
        let mut events = kept.lock().unwrap();
        let response = respond(events.len(), &event.payload);
        events.push(event.payload);
        std::future::ready(if response == "raise" { Err(Error::from("it raised")) } else { Ok(response) })
    };
    (rig.sim.start(Worker::new().map_batch(mapping, lambda_function(function))).await.unwrap(), events)
}

pub fn failures<T: serde::Serialize>(ids: impl IntoIterator<Item = T>) -> Value {
    json!({ "batchItemFailures": ids.into_iter().map(|id| json!({ "itemIdentifier": id })).collect::<Value>() })
}

pub fn stream() -> Stream {
    Stream::new("events").consumer("app").starting_position(StartingPosition::TrimHorizon)
}

#[tokio::test(start_paused = true)]
async fn a_function_gets_lambdas_event_with_the_raw_body() {
    let rig = Rig::standard();
    let envelope =
        json!({ "Type": "Notification", "MessageId": "1", "TopicArn": "arn:aws:sns:r:0:t", "Message": "hi" })
            .to_string();
    let id = rig.queue.send(NewMessage::new(&envelope).attribute("blob", vec![0, 255]));
    let (_worker, events) =
        start::<SqsEvent>(&rig, rig.mapping().filter(r#"{"body":{"Message":["hi"]}}"#), |_, _| Value::Null)
            .await;
    rig.queue.drained().await;
    let message = events.lock().unwrap().remove(0).records.remove(0);
    assert_eq!(
        (message.message_id, message.body, message.event_source_arn),
        (Some(id), Some(envelope), Some(rig.queue.arn()))
    );
    assert_eq!(
        (
            &*message.attributes["ApproximateReceiveCount"],
            &message.message_attributes["blob"].binary_value.as_ref().unwrap()[..]
        ),
        ("1", &[0, 255][..])
    );
    assert!(message.receipt_handle.is_some() && message.md5_of_body.is_some_and(|md5| md5.len() == 32));
}

#[tokio::test(start_paused = true)]
async fn each_row_of_the_partial_response_table_holds() {
    const FIRST: &str = "00000001-0000-4000-8000-000000000001";
    for (response, left) in [
        (json!(null), ""),
        (json!({}), ""),
        (json!({ "statusCode": 200 }), ""),
        (json!([]), ""),
        (json!(""), ""),
        (json!({ "batchItemFailures": null }), ""),
        (failures([""; 0]), ""),
        (failures([FIRST]), "a"),
        (json!("raise"), "ab"),
        (failures([""]), "ab"),
        (failures([Value::Null]), "ab"),
        (failures([FIRST, "stranger"]), "ab"),
        (json!({ "batchItemFailures": [{ "id": FIRST }] }), "ab"),
        (json!({ "batchItemFailures": FIRST }), "ab"),
    ] {
        let (rig, answer) = (Rig::standard(), response.clone());
        rig.send("a b");
        let _worker = start::<SqsEvent>(&rig, rig.mapping(), move |_, _| answer.clone()).await;
        sleep(secs(2)).await;
        assert_eq!(bodies(rig.queue.messages()).concat(), left, "{response}");
    }
}

#[tokio::test(start_paused = true)]
async fn what_a_fifo_function_lists_after_its_first_failure_spends_nothing() {
    let rig = Rig::fifo();
    rig.send("a1 a2 b1");
    let stops_at_a1 = |_, event: &SqsEvent| {
        failures(
            event
                .records
                .iter()
                .skip_while(|message| message.body.as_deref() != Some("a1"))
                .map(|message| &message.message_id),
        )
    };
    let _worker = start(&rig, rig.mapping().max_attempts(1), stops_at_a1).await;
    rig.queue.drained().await;
    assert_eq!(rig.dead_bodies(), ["a1"]);
}

#[tokio::test(start_paused = true)]
async fn a_stream_goes_again_from_the_lowest_number_listed() {
    let rig = Rig::standard();
    let events_stream = rig.sim.stream("events", 1);
    ["a", "b", "c", "d"].into_iter().for_each(|key| _ = events_stream.put(key, key));
    let fails_b_once = |call, event: &KinesisEvent| {
        failures(event.records.get(1).filter(|_| call == 0).map(|record| &record.kinesis.sequence_number))
    };
    let (_worker, events) = start(&rig, stream(), fails_b_once).await;
    events_stream.drained("app").await;
    let data = |event: &KinesisEvent| {
        event.records.iter().map(|record| record.kinesis.data[0] as char).collect::<String>()
    };
    assert_eq!(events.lock().unwrap().iter().map(data).collect::<Vec<_>>(), ["abcd", "b", "cd"]);
}

#[tokio::test(start_paused = true)]
async fn a_functions_window_carries_its_state_and_ends_early_when_that_is_too_large() {
    let rig = Rig::standard();
    let events_stream = rig.sim.stream("events", 1);
    (0..3).for_each(|_| _ = events_stream.put("k", "x"));
    let respond = |call, _: &KinesisTimeWindowEvent| match call {
        0 => json!({}),
        2 => json!({ "state": { "n": "x".repeat(1 << 20) } }),
        _ => json!({ "state": { "n": call.to_string() } }),
    };
    let (_worker, events) = start(&rig, stream().tumbling_window(secs(60)).batch_size(1), respond).await;
    events_stream.drained("app").await;
    let summary = |event: &KinesisTimeWindowEvent| {
        let window = &event.time_window_properties;
        (
            event.kinesis_event.records.len(),
            window.state.get("n").map_or(0, String::len),
            window.is_final_invoke_for_window,
            window.is_window_terminated_early,
        )
    };
    let calls: Vec<_> = events.lock().unwrap().iter().map(summary).collect();
    assert_eq!(
        calls,
        [
            (1, 0, false, false),
            (1, 0, false, false),
            (1, 1, false, false),
            (0, 1 << 20, true, true),
            (1, 0, false, false),
            (0, 1, true, false)
        ]
    );
}

#[tokio::test(start_paused = true)]
async fn a_body_that_the_event_type_refuses_is_dead_lettered_alone() {
    for rig in [Rig::standard(), Rig::fifo()] {
        rig.send("11 12 1x 13");
        let (_worker, events) = start::<SqsEventObj<u32>>(&rig, rig.mapping(), |_, _| Value::Null).await;
        rig.queue.drained().await;
        let handled: usize = events.lock().unwrap().iter().map(|event| event.records.len()).sum();
        assert_eq!((handled, rig.dead_bodies()), (3, vec!["1x".to_owned()]));
    }
}

#[tokio::test(start_paused = true)]
async fn an_event_type_that_fits_nothing_opens_the_breaker() {
    let rig = Rig::standard();
    rig.send_many(200);
    let (worker, _) = start::<u32>(&rig, rig.mapping(), |_, _| Value::Null).await;
    sleep(secs(600)).await;
    assert_eq!(
        (worker.health().mappings[0].state, rig.queue.len()),
        (pollwright::MappingState::BreakerOpen, 200)
    );
}

#[tokio::test]
async fn a_record_built_by_hand_reaches_a_function_as_a_queues_message() {
    let function = lambda_function(async |event: LambdaEvent<Value>| {
        let record = &event.payload["Records"][1];
        assert_eq!(record["eventSource"], "aws:sqs");
        Ok::<_, Error>(failures([&record["messageId"]]))
    });
    let records = ["a", "b"].map(|id| Record::new(Binary(Default::default())).with_id(id));
    let outcomes = function.handle_batch(records.into()).await.unwrap();
    assert!(matches!([outcomes.get("a"), outcomes.get("b")], [Some(Ok(())), Some(Err(_))]));
}

#[tokio::test(start_paused = true)]
async fn the_details_of_a_record_do_not_show_its_receipt_handle() {
    let rig = Rig::standard();
    rig.queue.send(NewMessage::new("hi"));
    let (sender, mut details) = tokio::sync::mpsc::unbounded_channel();
    let handler = move |record: Record<Binary>| {
        sender.send(format!("{:?}", record.source())).unwrap();
        std::future::ready(Ok::<_, pollwright::Failure>(()))
    };
    let _worker = rig.sim.start(Worker::new().map(rig.mapping(), handler)).await.unwrap();
    let details = details.recv().await.unwrap();
    assert!(details.contains("receipt: Some(..)"), "{details}");
}
