//! Skipping a record.

use pollwright::sim::{Fault, Operation};
use pollwright::{OnExhausted, Outcomes, Record};

use super::*;

async fn first_id(worker: &Handle, mapping: &str) -> String {
    worker.mapping(mapping).unwrap().in_flight().await.remove(0).id
}

fn id_of(rig: &Rig, body: &str) -> String {
    rig.queue.messages().into_iter().find(|message| message.body == body).unwrap().id
}

async fn progress(table: &Table) -> Value {
    table.report().await["skips"][0]["progress"].take()
}

#[tokio::test(start_paused = true)]
async fn a_held_message_is_dead_lettered_with_a_reason_and_its_group_waits_until_that_is_accepted() {
    let rig = Rig::fifo();
    let table = Table::of(&rig.sim);
    rig.send("a1 a2 a3");
    let mapping = rig.mapping().on_exhausted(OnExhausted::Hold);
    let worker = start(&rig.sim, mapping, rig.calls.handler(stuck_on_ones)).await;
    sleep(secs(3600)).await;
    assert_eq!(rig.dead_bodies(), [] as [String; 0]);

    rig.sim.fail(Operation::Send, Fault::ServerError, usize::MAX);
    table.skip("jobs.fifo", &first_id(&worker, "jobs.fifo").await, false).await;
    assert_eq!((progress(&table).await, rig.calls.of("a2").len()), (json!("sending"), 0));
    rig.sim.heal();
    rig.queue.drained().await;
    let note = rig.queue.dead_letters()[0].failure().unwrap();
    assert_eq!(note.reason, "skipped by ops@desk, after: it broke");
    assert_eq!((note.attempts as usize, rig.dead_bodies()), (rig.calls.of("a1").len(), vec!["a1".into()]));
    assert!(rig.calls.bodies().ends_with(&["a1".into(), "a2".into(), "a3".into()]));
    sleep(ROUND).await;
    assert_eq!(progress(&table).await, "dead_lettered");
}

#[tokio::test(start_paused = true)]
async fn a_hung_call_is_stopped_even_while_its_mapping_is_paused() {
    let rig = Rig::fifo();
    rig.send("h1 h2");
    let worker = start(&rig.sim, rig.mapping(), rig.calls.handler(stuck_on_ones)).await;
    worker.pause();
    Table::of(&rig.sim).skip("jobs.fifo", &id_of(&rig, "h1"), false).await;
    assert_eq!((rig.dead_bodies(), rig.calls.bodies()), (vec!["h1".into()], vec!["h1".into()]));
    worker.resume();
    rig.queue.drained().await;
    assert_eq!(rig.calls.bodies(), ["h1", "h2"]);
}

#[tokio::test(start_paused = true)]
async fn a_streams_record_is_skipped_once_and_the_checkpoint_passes_it() {
    let (sim, calls) = (Sim::new(), Calls::default());
    let (stream, mapping) = events(&sim, 1);
    let dead = sim.queue("dead");
    ["a1", "b1", "a2"].into_iter().for_each(|body| _ = stream.put(&body[..1], body));
    let mapping = mapping.dead_letter("dead").on_exhausted(OnExhausted::Hold);
    let worker = start(&sim, mapping, calls.handler(stuck_on_ones)).await;
    let id = first_id(&worker, "events").await;
    // A paused worker has no shard, so the order has to wait for its record.
    worker.pause();
    Table::of(&sim).skip("events", &id, false).await;
    sleep(secs(600)).await;
    let runs = calls.of("a1").len();
    worker.resume();
    stream.drained("app").await;
    assert_eq!(
        (dead.len(), calls.of("a1").len(), calls.of("a2").len(), calls.of("b1").len()),
        (1, runs, 1, 1)
    );
}

#[tokio::test(start_paused = true)]
async fn with_nowhere_to_dead_letter_only_an_order_to_discard_removes_the_record() {
    let (rig, logs) = (Rig::bare("jobs.fifo"), Logs::capture());
    let table = Table::of(&rig.sim);
    rig.send("a1 a2");
    let _worker = start(&rig.sim, rig.mapping(), rig.calls.handler(stuck_on_ones)).await;
    let id = id_of(&rig, "a1");
    table.skip("jobs.fifo", &id, false).await;
    sleep(secs(100)).await;
    assert_eq!((progress(&table).await, rig.queue.len()), (json!("refused"), 2));
    table.skip("jobs.fifo", &id, true).await;
    assert_eq!(
        (progress(&table).await, rig.queue.len(), rig.calls.of("a2").len()),
        (json!("discarded"), 0, 1)
    );
    assert!(logs.complaints().iter().any(|line| line["by"] == "ops@desk" && line["message_id"] == id));
}

#[tokio::test(start_paused = true)]
async fn an_order_to_discard_still_dead_letters_where_that_is_possible() {
    for is_native in [false, true] {
        let rig = Rig::standard();
        rig.send("a1");
        let _worker =
            start(&rig.sim, rig.mapping().native_redrive(is_native), rig.calls.handler(stuck_on_ones)).await;
        // It is back in its queue, and is skipped at its next delivery.
        Table::of(&rig.sim).skip("jobs", &id_of(&rig, "a1"), true).await;
        rig.queue.drained().await;
        assert!(rig.queue.dead_letters()[0].failure().unwrap().reason.starts_with("skipped by ops@desk"));
        assert!(rig.calls.count() <= 2);
    }
}

#[tokio::test(start_paused = true)]
async fn a_record_behind_another_is_skipped_only_in_its_turn_and_the_rest_of_its_batch_runs() {
    let (sim, calls) = (Sim::new(), Calls::default());
    let (stream, mapping) = events(&sim, 1);
    let dead = sim.queue("dead");
    let worker = Worker::new().map_batch(mapping.dead_letter("dead"), calls.batch_handler(all_succeed));
    let _worker = start_worker(&sim, worker).await;
    Table::of(&sim).skip("events", &format!("shardId-000000000000:49{:054}", 2), false).await;
    ["a1", "a2", "b1", "a3"].into_iter().for_each(|body| _ = stream.put(&body[..1], body));
    stream.drained("app").await;
    assert_eq!((calls.bodies(), dead.len()), (["a1", "b1", "a3"].map(String::from).into(), 1));
}

#[tokio::test(start_paused = true)]
async fn the_others_of_a_hung_batch_run_again_with_no_attempt_spent() {
    let rig = Rig::standard();
    rig.send("h1 b1 c1");
    let handler = rig.calls.batch_handler(|records: Vec<Record<Text>>| async move {
        if records.iter().any(|record| record.body.0 == "h1") {
            std::future::pending::<()>().await;
        }
        Ok(Outcomes::all_ok())
    });
    let _worker =
        start_worker(&rig.sim, Worker::new().map_batch(rig.mapping().batching_window(secs(1)), handler))
            .await;
    Table::of(&rig.sim).skip("jobs", &id_of(&rig, "h1"), false).await;
    assert_eq!(
        (rig.dead_bodies(), rig.calls.attempts("b1"), rig.queue.len()),
        (vec!["h1".into()], vec![1, 1], 0)
    );
}

#[tokio::test(start_paused = true)]
async fn an_order_lapses_after_an_hour() {
    let rig = Rig::standard();
    let worker = start(&rig.sim, rig.mapping(), rig.calls.handler(succeed)).await;
    worker.pause();
    sleep(secs(30)).await;
    rig.send("a");
    Table::of(&rig.sim).skip("jobs", &id_of(&rig, "a"), false).await;
    sleep(secs(3600)).await;
    worker.resume();
    rig.queue.drained().await;
    assert_eq!((rig.calls.count(), rig.dead_bodies().len()), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn an_order_to_discard_frees_a_group_whose_dead_letter_is_never_accepted() {
    let rig = Rig::fifo();
    let table = Table::of(&rig.sim);
    rig.sim.fail(Operation::Send, Fault::Deny, usize::MAX);
    rig.send("a1 a2");
    let _worker =
        start(&rig.sim, rig.mapping(), rig.calls.handler(|call| reject_if(call.body == "a1"))).await;
    table.skip("jobs.fifo", &id_of(&rig, "a1"), true).await;
    assert_eq!((progress(&table).await, rig.queue.len(), rig.calls.count()), (json!("discarded"), 0, 2));
}

#[tokio::test(start_paused = true)]
async fn a_hung_call_that_keeps_a_paused_workers_shard_is_skipped_at_once() {
    let (sim, calls) = (Sim::new(), Calls::default());
    let (stream, mapping) = events(&sim, 1);
    let dead = sim.queue("dead");
    ["h1", "h2"].into_iter().for_each(|body| _ = stream.put("h", body));
    let worker = start(&sim, mapping.dead_letter("dead"), calls.handler(stuck_on_ones)).await;
    worker.pause();
    Table::of(&sim).skip("events", &first_id(&worker, "events").await, false).await;
    assert_eq!((dead.len(), stream.shares("app")), (1, vec![]));
    Table::of(&sim).order("events", json!({})).await;
    worker.resume();
    stream.drained("app").await;
    assert_eq!(calls.bodies(), ["h1", "h2"]);
}

#[tokio::test(start_paused = true)]
async fn a_windows_end_is_never_skipped() {
    let sim = Sim::new();
    let (stream, mapping) = events(&sim, 1);
    sim.queue("dead");
    stream.put("a", "a1");
    let handler = pollwright::windowed(async |(): (), _: Vec<Record<Text>>| Ok(()), |(), _| fail_if(true));
    let worker = start_worker(
        &sim,
        Worker::new().map_batch(mapping.dead_letter("dead").tumbling_window(secs(5)), handler),
    )
    .await;
    sleep(secs(60)).await;
    let table = Table::of(&sim);
    table.skip("events", &first_id(&worker, "events").await, true).await;
    assert_eq!((progress(&table).await, stream.is_drained("app")), (json!("window_end"), false));
}

#[tokio::test(start_paused = true)]
async fn a_record_that_failed_with_its_whole_batch_says_so() {
    let sim = Sim::new();
    let (stream, mapping) = events(&sim, 1);
    (0..40).for_each(|_| _ = stream.put("a", "x"));
    let fail = async |_: Vec<Record<Text>>| Err::<Outcomes, Failure>("it broke".into());
    let worker = start_worker(&sim, Worker::new().map_batch(mapping.bisect(false), fail)).await;
    assert_eq!(worker.mapping("events").unwrap().in_flight().await[0].records, 40);
}

#[tokio::test(start_paused = true)]
async fn a_custom_sources_message_with_no_id_is_skipped_on_a_later_delivery() {
    let (sim, jobs) = (Sim::new(), crate::custom::jobs::Jobs::new());
    jobs.add_words("h1");
    let mapping = pollwright::CustomSource::with_config(jobs.clone()).dead_letter("dead");
    let first = start(&sim, mapping.clone(), Calls::default().handler(stuck_on_ones)).await;
    let id = first_id(&first, "jobs").await;
    first.shutdown().await.unwrap();
    let _second = start(&sim, mapping, Calls::default().handler(stuck_on_ones)).await;
    Table::of(&sim).skip("jobs", &id, false).await;
    sleep(secs(20)).await;
    assert_eq!((jobs.len(), jobs.named("dead").len()), (0, 1));
}
