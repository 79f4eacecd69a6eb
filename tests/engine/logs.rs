//! What the logs say, and what they keep to themselves.

use std::sync::Arc;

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

/// The global subscriber is the point here, so the test runs itself again in a process of its own.
#[tokio::test]
async fn a_programs_subscriber_that_blocks_holds_up_no_work_and_later_gets_every_event() {
    use tracing_subscriber::prelude::*;

    const NAME: &str = "logs::a_programs_subscriber_that_blocks_holds_up_no_work_and_later_gets_every_event";
    if std::env::var_os("POLLWRIGHT_TEST_ALONE").is_none() {
        let mut alone = tokio::process::Command::new(std::env::current_exe().unwrap());
        alone.args(["--exact", NAME]).env("POLLWRIGHT_TEST_ALONE", "1").kill_on_drop(true);
        let output = tokio::time::timeout(secs(90), alone.output()).await.expect("it is blocked").unwrap();
        let report = String::from_utf8_lossy(&output.stdout);
        return assert!(report.contains(" 1 passed"), "{report}");
    }
    let (file, is_open) = (tempfile::NamedTempFile::new().unwrap(), Arc::new(std::sync::OnceLock::new()));
    let (writer, gate) = (Arc::new(file.reopen().unwrap()), Arc::clone(&is_open));
    let blocking_writer = move || {
        gate.wait();
        Arc::clone(&writer)
    };
    let layer = tracing_subscriber::fmt::layer().json().flatten_event(true).with_writer(blocking_writer);
    let filter = tracing_subscriber::EnvFilter::new("pollwright=info");
    tracing_subscriber::registry().with(layer.with_filter(filter)).init();

    let rig = Rig::standard();
    let server = rig.sim.serve().await.unwrap();
    rig.send_many(50);
    let worker = Worker::new().sdk_config(&server.sdk_config()).shutdown_grace(secs(2));
    let worker = worker.map(rig.mapping(), rig.calls.handler(|_| reject_if(true))).start().await.unwrap();
    rig.queue.drained().await;
    is_open.set(()).unwrap();
    worker.shutdown().await.unwrap();

    let text = std::fs::read_to_string(file.path()).unwrap();
    let lines: Vec<serde_json::Value> =
        text.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let letters: Vec<_> = lines.iter().filter(|line| line["message"] == "dead-lettered").collect();
    assert_eq!(letters.len(), 50);
    assert_eq!((&letters[0]["mapping"], &letters[0]["attempt"]), (&json!("jobs"), &json!(1)));
    assert_eq!(lines.last().unwrap()["message"], "stopped");
    assert!(lines.iter().all(|line| line["level"] != "DEBUG"));
}
