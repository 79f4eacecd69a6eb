//! What a Lambda function sees of its table.

use aws_lambda_events::dynamodb::{Event, TimeWindowEvent};
use serde_json::{Value, json};

use super::{CONSUMER, mapping};
use crate::lambda::{failures, start};
use crate::support::{Rig, secs, sleep};

#[tokio::test(start_paused = true)]
async fn a_function_gets_lambdas_event() {
    let rig = Rig::standard();
    let table = rig.sim.table("orders", 1);
    table.put(&json!({ "id": "a", "cents": 250 }));
    table.expire("a");
    let (_worker, events) = start::<Event>(&rig, mapping(), |_, _| Value::Null).await;
    table.drained(CONSUMER).await;
    let records = events.lock().unwrap().remove(0).records;
    let [insert, removal] = &records[..] else { panic!("{records:?}") };
    assert_eq!((&*insert.event_name, &*insert.aws_region), ("INSERT", "us-east-1"));
    assert_eq!(insert.event_source_arn, Some(table.stream_arn()));
    assert_eq!(insert.event_source.as_deref(), Some("aws:dynamodb"));
    assert_eq!(json!(insert.change.new_image), json!({ "id": { "S": "a" }, "cents": { "N": "250" } }));
    assert!(
        insert.change.size_bytes > 0 && insert.change.approximate_creation_date_time.timestamp() > 1 << 30
    );
    let identity = removal.user_identity.as_ref().unwrap();
    assert_eq!((&*identity.type_, &*identity.principal_id), ("Service", "dynamodb.amazonaws.com"));
    assert!(insert.user_identity.is_none());
}

#[tokio::test(start_paused = true)]
async fn a_partial_response_resumes_from_the_lowest_sequence_number_that_it_lists() {
    let rig = Rig::standard();
    let table = rig.sim.table("orders", 1);
    (0..12).for_each(|id| table.put(&json!({ "id": id.to_string() })));
    let respond = |call, event: &Event| match call {
        0 => failures([10, 8].map(|place| &event.records[place].change.sequence_number)),
        _ => Value::Null,
    };
    let (_worker, events) = start::<Event>(&rig, mapping(), respond).await;
    table.drained(CONSUMER).await;
    let events = events.lock().unwrap();
    let ids = |event: &Event| Vec::from_iter(event.records.iter().map(|record| record.event_id.clone()));
    assert_eq!(Vec::from_iter(events[1..].iter().flat_map(ids)), ids(&events[0])[8..]);
}

#[tokio::test(start_paused = true)]
async fn a_windows_state_goes_from_event_to_event_and_the_window_closes_when_the_shard_is_idle() {
    let rig = Rig::standard();
    let table = rig.sim.table("orders", 1);
    (0..3).for_each(|id| table.put(&json!({ "id": id.to_string() })));
    let count = |_, event: &TimeWindowEvent| {
        let before: usize =
            event.time_window_properties.state.get("count").map_or(0, |count| count.parse().unwrap());
        json!({ "state": { "count": (before + event.dynamo_db_event.records.len()).to_string() } })
    };
    let (_worker, events) = start(&rig, mapping().tumbling_window(secs(60)).batch_size(2), count).await;
    sleep(secs(70)).await;
    let last = events.lock().unwrap().pop().unwrap().time_window_properties;
    assert_eq!((last.is_final_invoke_for_window, &*last.state["count"]), (true, "3"));
    assert_eq!(last.event_source_arn, Some(table.stream_arn()));
    assert!(table.is_drained(CONSUMER));
}
