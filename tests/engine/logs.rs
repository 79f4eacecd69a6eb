//! What the logs say, and what they keep to themselves.

use pollwright::sim::{Fault, Operation};
use pollwright::{Record, Worker};
use serde_json::json;

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn a_handlers_logs_carry_the_mapping_message_id_and_attempt() {
    let (rig, logs) = (Rig::standard(), Logs::capture());
    let id = rig.queue.send("a");
    let _worker = rig
        .start(rig.mapping().name("billing"), |call| {
            tracing::info!("working");
            fail_if(call.attempt == 1)
        })
        .await;
    rig.queue.drained().await;

    let spans: Vec<_> = logs
        .lines()
        .into_iter()
        .filter(|line| line["message"] == "working")
        .map(|line| line["span"].clone())
        .collect();
    let span =
        |attempt| json!({ "name": "record", "mapping": "billing", "message_id": id, "attempt": attempt });
    assert_eq!(spans, [span(1), span(2)]);
    let failure = &logs.complaints()[0];
    assert_eq!(
        (&failure["message_id"], &failure["attempt"], &failure["reason"]),
        (&json!(id), &json!(1), &json!("it broke"))
    );
}

#[tokio::test(start_paused = true)]
async fn bodies_and_receipt_handles_stay_out_of_the_logs() {
    let (rig, logs) = (Rig::standard(), Logs::capture());
    rig.send(r#""card-4111" 7"#);
    rig.sim.fail(Operation::Delete, Fault::RefuseEntry, 1);
    let _worker =
        rig.sim.start(Worker::new().map(rig.mapping(), |_: Record<u32>| async { Ok(()) })).await.unwrap();
    rig.queue.drained().await;

    let text = logs.text();
    assert!(text.contains("the body does not decode") && text.contains("ReceiptHandle is invalid"), "{text}");
    assert!(!text.contains("card-4111") && !text.contains("AAAAAAAA"), "{text}");
    assert!(rig.queue.dead_letters()[0].failure().unwrap().reason.contains("card-4111"));
}
