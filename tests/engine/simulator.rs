//! What the simulator does with a handler's own calls. The engine's calls are in `contract`.

use std::time::Duration;

use aws_sdk_dynamodb::types::AttributeValue;
use aws_sdk_s3::error::ProvideErrorMetadata;
use pollwright::sim::{NewMessage, Sim};

fn assert_refused<T: std::fmt::Debug>(result: Result<T, impl ProvideErrorMetadata>, word: &str) {
    let error = result.unwrap_err();
    let message = error.message().unwrap();
    assert!(message.starts_with("The simulator") && message.contains(word), "{message}");
}

#[tokio::test]
async fn an_s3_call_that_is_not_simulated_is_refused_and_changes_nothing() {
    let sim = Sim::new();
    let bucket = sim.bucket("lake");
    bucket.put("a", "first");
    let s3 = aws_sdk_s3::Client::new(&sim.sdk_config());

    assert_refused(s3.list_objects_v2().bucket("lake").send().await, "list-type");
    assert_refused(s3.get_object().bucket("lake").key("a").range("bytes=0-1").send().await, "range");
    assert_refused(s3.put_object().bucket("lake").key("a").if_none_match("*").send().await, "if-none-match");
    assert_refused(s3.copy_object().bucket("lake").key("b").copy_source("lake/a").send().await, "copy");
    assert_refused(s3.delete_object_tagging().bucket("lake").key("a").send().await, "tagging");
    assert_eq!(Vec::from_iter(bucket.objects()), [("a".into(), "first".into())]);
}

#[tokio::test]
async fn a_dynamodb_call_that_is_not_simulated_is_refused() {
    let sim = Sim::new();
    sim.table("orders", 1).put(&serde_json::json!({ "id": "a" }));
    let client = aws_sdk_dynamodb::Client::new(&sim.sdk_config());
    let scan = client.scan().table_name("orders");
    assert_refused(scan.clone().filter_expression("attribute_exists(paid)").send().await, "FilterExpression");
    assert_refused(scan.limit(1).send().await, "Limit");

    // Without its brackets, this condition would hold.
    let id = AttributeValue::S("a".into());
    let delete = client.delete_item().table_name("orders").key("id", id.clone());
    let delete = delete.condition_expression("(id = :id OR paid = :id) AND paid = :id");
    assert_refused(delete.expression_attribute_values(":id", id).send().await, "expression");
}

#[tokio::test(start_paused = true)]
async fn a_deduplication_id_lasts_five_minutes_from_its_first_use() {
    let queue = Sim::new().queue("orders.fifo");
    let mut lengths = Vec::new();
    for _ in 0..4 {
        queue.send(NewMessage::new("pay").group("a").deduplication_id("once"));
        lengths.push(queue.len());
        tokio::time::sleep(Duration::from_mins(3)).await;
    }
    assert_eq!(lengths, [1, 1, 2, 2]);
}
