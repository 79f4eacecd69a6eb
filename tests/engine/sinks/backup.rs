//! A copy of each source record, made before the sink gets it.

use std::time::UNIX_EPOCH;

use pollwright::sim::NewMessage;
use pollwright::sink::with_backup;
use pollwright::source::Message;
use pollwright::{BatchHandler, Binary, CustomSource, Failure, Handle, Outcomes, Record, Worker};
use serde_json::{Value, json};

use super::memory::MemorySink;
use crate::custom::jobs::Jobs;
use crate::support::*;

async fn start(rig: &Rig) -> (Handle, MemorySink, MemorySink) {
    let (backup, sink) = (MemorySink::default(), MemorySink::default());
    let mapping = rig.mapping().batching_window(secs(1));
    let worker = Worker::new().map_batch(mapping, with_backup(backup.clone(), sink.clone()));
    (rig.sim.start(worker).await.unwrap(), backup, sink)
}

fn lines(backup: &MemorySink) -> Vec<Value> {
    backup.bodies().iter().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[tokio::test]
async fn a_line_holds_any_bytes_with_the_id_time_key_and_attributes() {
    let (backup, sink) = (MemorySink::default(), MemorySink::default());
    let text = Record::new(Binary("two\nlines".into()))
        .with_id("one")
        .with_sent_at(UNIX_EPOCH + millis(1_500))
        .with_ordering_key("a")
        .with_attribute("tenant", "acme")
        .with_attribute("blob", vec![0xff]);
    let binary = Record::new(Binary(vec![0, 0xff].into())).with_id("two");
    with_backup(backup.clone(), sink.clone()).handle_batch(vec![text, binary]).await.unwrap();
    let attributes = json!({
        "blob": { "type": "Binary", "value_base64": "/w==" },
        "tenant": { "type": "String", "value": "acme" },
    });
    let time = "1970-01-01T00:00:01.500Z";
    assert_eq!(
        lines(&backup),
        [
            json!({ "id": "one", "arrived_at": time, "key": "a", "attributes": attributes, "body": "two\nlines" }),
            json!({ "id": "two", "body_base64": "AP8=" }),
        ]
    );
    assert_eq!(sink.bodies()[0], "two\nlines");
}

#[tokio::test(start_paused = true)]
async fn a_line_keeps_the_trace_header_and_a_sources_own_properties() {
    let rig = Rig::standard();
    rig.queue.send(NewMessage::new("a").trace_header("Root=1-5759e988-bd862e3fe1be46a994272793"));
    let (_worker, backup, sink) = start(&rig).await;
    rig.queue.drained().await;
    assert_eq!(lines(&backup)[0]["trace_header"], "Root=1-5759e988-bd862e3fe1be46a994272793");

    let jobs = Jobs::new();
    jobs.add(Message::from_body("b").with_field("priority", 7));
    let worker = Worker::new().map_batch(CustomSource::with_config(jobs), with_backup(backup.clone(), sink));
    let _worker = rig.sim.start(worker).await.unwrap();
    sleep(secs(10)).await;
    assert_eq!(lines(&backup)[1]["properties"], json!({ "priority": 7 }));
}

#[tokio::test(start_paused = true)]
async fn nothing_is_delivered_or_acknowledged_while_the_backup_is_down() {
    let rig = Rig::standard();
    let (_worker, backup, sink) = start(&rig).await;
    backup.set_down(true);
    rig.send("a b c");
    sleep(secs(3600)).await;
    assert_eq!((rig.queue.len(), sink.records().len()), (3, 0));
    backup.set_down(false);
    rig.queue.drained().await;
    assert_eq!((sink.sorted_bodies().concat(), lines(&backup).len()), ("abc".into(), 3));
    assert!(rig.dead_bodies().is_empty());
}

#[tokio::test(start_paused = true)]
async fn an_outage_of_the_sink_writes_no_second_copy() {
    let rig = Rig::standard();
    let (_worker, backup, sink) = start(&rig).await;
    sink.set_down(true);
    rig.send("a b c");
    sleep(secs(600)).await;
    assert_eq!((rig.queue.len(), lines(&backup).len()), (3, 3));
    sink.set_down(false);
    rig.queue.drained().await;
    assert_eq!((sink.sorted_bodies().concat(), lines(&backup).len()), ("abc".into(), 3));
}

#[tokio::test(start_paused = true)]
async fn a_record_that_the_sink_rejects_is_in_the_backup_once_and_its_key_keeps_its_order() {
    let rig = Rig::fifo();
    rig.send("a1 a2! a3 a4");
    let (_worker, backup, sink) = start(&rig).await;
    rig.queue.drained().await;
    let copies: Vec<_> = lines(&backup).iter().map(|line| line["body"].clone()).collect();
    assert_eq!(copies, ["a1", "a2!", "a3", "a4"]);
    assert_eq!(sink.bodies(), ["a1", "a3", "a4"]);
    assert_eq!(rig.dead_bodies(), ["a2!"]);
}

#[tokio::test]
async fn a_record_with_no_copy_holds_back_its_key_and_no_other() {
    let sink = MemorySink::default();
    let loses_the_first = async |records: Vec<Record<Binary>>| {
        let mut outcomes = Outcomes::new();
        records[1..].iter().for_each(|record| outcomes.set(record, Ok(())));
        Ok::<_, Failure>(outcomes)
    };
    let record = |id: &'static str| Record::new(Binary(id.into())).with_id(id).with_ordering_key(&id[..1]);
    let handler = with_backup(loses_the_first, sink.clone());
    let outcomes = handler.handle_batch(["a1", "a2", "b1"].map(record).into()).await.unwrap();
    assert_eq!(["a1", "a2", "b1"].map(|id| outcomes.get(id).unwrap().is_ok()), [false, false, true]);
    assert_eq!(sink.bodies(), ["b1"]);
}

#[tokio::test]
async fn a_success_that_runs_again_behind_a_failure_is_not_copied_again() {
    let backup = MemorySink::default();
    let rejects_the_first = async |records: Vec<Record<Binary>>| {
        let mut outcomes = Outcomes::all_ok();
        outcomes.set(&records[0], Err(Failure::reject("it does not fit")));
        Ok::<_, Failure>(outcomes)
    };
    let handler = with_backup(backup.clone(), rejects_the_first);
    let records = ["1", "2", "3"].map(|body| Record::new(Binary(body.into())).with_ordering_key("a"));
    for first in 0..3 {
        handler.handle_batch(records[first..].into()).await.unwrap();
    }
    assert_eq!(backup.batch_sizes(), [3]);
}
