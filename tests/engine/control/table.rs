//! The worker's side of the control table.

use pollwright::sim::{Fault, Operation};
use pollwright::{MappingState, Queue, Record};

use super::*;

const FORMATS: &str = include_str!("../../../docs/formats.md");

fn documented(marker: &str) -> &'static str {
    crate::manual::blocks(FORMATS, "json").find(|block| block.contains(marker)).unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_pause_outlives_a_restart_and_the_new_worker_takes_nothing() {
    let (rig, logs) = (Rig::standard(), Logs::capture());
    let table = Table::of(&rig.sim);
    let first = start(&rig.sim, rig.mapping(), rig.calls.handler(succeed)).await;
    table.order("jobs", json!({ "paused": set(true) })).await;
    assert_eq!(table.report().await["state"], "paused");
    first.shutdown().await.unwrap();
    assert_eq!(table.documents().await, [] as [String; 0]);

    rig.send("a b");
    rig.sim.set_latency(millis(200));
    rig.sim.fail(Operation::ReadTable, Fault::Throttle, 2);
    let _second = start(&rig.sim, rig.mapping(), rig.calls.handler(succeed)).await;
    sleep(secs(60)).await;
    assert_eq!(rig.receive_counts(), [0, 0]);
    table.order("jobs", json!({ "paused": { "value": null, "by": "dev@desk", "at_ms": 2 } })).await;
    assert_eq!(rig.calls.count(), 2);

    let changes = logs.lines().into_iter().filter(|line| line["key"] == "paused");
    let changes: Vec<_> = changes.map(|line| format!("{} {}", line["by"], line["message"])).collect();
    let in_force = r#""ops@desk" "an override is in force""#;
    assert_eq!(changes, [in_force, in_force, r#""dev@desk" "an override was lifted""#]);
}

#[tokio::test(start_paused = true)]
async fn a_new_worker_takes_nothing_until_it_knows_that_the_fleet_is_not_paused() {
    for (fault, is_paused) in [(Fault::Hang, true), (Fault::ServerError, true), (Fault::Throttle, false)] {
        let (rig, logs) = (Rig::standard(), Logs::capture());
        let first = start(&rig.sim, rig.mapping(), rig.calls.handler(succeed)).await;
        Table::of(&rig.sim).order("jobs", json!({ "paused": set(is_paused) })).await;
        first.shutdown().await.unwrap();

        rig.send("a");
        rig.sim.fail(Operation::ReadTable, fault, usize::MAX);
        let second = start(&rig.sim, rig.mapping(), rig.calls.handler(succeed)).await;
        sleep(secs(60)).await;
        assert_eq!((rig.receive_counts(), second.health().is_ready()), (vec![0], false), "{fault:?}");
        assert!(logs.complaints().last().unwrap()["message"].to_string().contains("stays paused"));
        rig.sim.heal();
        sleep(2 * ROUND).await;
        assert_eq!(rig.calls.count(), usize::from(!is_paused), "{fault:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_worker_that_may_not_read_the_table_does_not_start() {
    let rig = Rig::standard();
    rig.sim.fail(Operation::ReadTable, Fault::Deny, usize::MAX);
    let worker = Worker::new().control_table(TABLE).map(rig.mapping(), rig.calls.handler(succeed));
    let error = rig.sim.start(worker).await.unwrap_err().to_string();
    assert!(error.contains("dynamodb:GetItem") && error.contains("control table"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn a_stream_that_starts_paused_runs_nothing_and_holds_no_shard() {
    let (sim, calls) = (Sim::new(), Calls::default());
    let (stream, mapping) = events(&sim, 2);
    let first = start(&sim, mapping.clone(), calls.handler(succeed)).await;
    Table::of(&sim).order("events", json!({ "paused": set(true) })).await;
    first.shutdown().await.unwrap();
    stream.put("a", "a1");
    let _second = start(&sim, mapping, calls.handler(succeed)).await;
    sleep(secs(60)).await;
    assert_eq!((calls.count(), stream.shares("app")), (0, vec![]));
}

#[tokio::test(start_paused = true)]
async fn an_operators_limit_wins_over_the_programs_until_it_is_lifted() {
    let rig = Rig::standard();
    let table = Table::of(&rig.sim);
    let worker = start(&rig.sim, rig.mapping(), rig.calls.handler(succeed)).await;
    table.order("jobs", json!({ "concurrency": set(3), "rate_limit": set(0.5) })).await;
    worker.mapping("jobs").unwrap().set_concurrency(7).unwrap();
    let limits = async || {
        sleep(ROUND).await;
        let report = table.report().await;
        json!([report["concurrency"], report["rate_limit"]])
    };
    assert_eq!(limits().await, json!([3, 0.5]));
    table.order("jobs", json!({})).await;
    assert_eq!(limits().await, json!([7, null]));
}

#[tokio::test(start_paused = true)]
async fn a_table_that_fails_neither_stops_nor_slows_consuming_and_gets_at_most_30_calls_a_minute() {
    let drain = async |fault: Option<Fault>| {
        let (rig, logs) = (Rig::standard(), Logs::capture());
        let handler = rig.calls.handler(|_| succeed_after(secs(1)));
        let launched_at = tokio::time::Instant::now();
        let _worker =
            rig.sim.start(Worker::new().control_table(TABLE).map(rig.mapping(), handler)).await.unwrap();
        for (operation, fault) in
            [Operation::ReadTable, Operation::WriteTable].into_iter().zip(fault.into_iter().cycle())
        {
            rig.sim.fail(operation, fault, usize::MAX);
        }
        let started_at = tokio::time::Instant::now();
        rig.send_many(550);
        rig.queue.drained().await;
        let took = started_at.elapsed();
        tokio::time::sleep_until(launched_at + secs(60)).await;
        let calls = rig.sim.calls(Operation::ReadTable) + rig.sim.calls(Operation::WriteTable);
        assert!((8..=30).contains(&calls), "{fault:?}: {calls}");
        assert_eq!(
            logs.complaints().iter().filter(|line| line["message"].to_string().contains("control")).count(),
            usize::from(fault.is_some())
        );
        took.as_secs()
    };
    let healthy = drain(None).await;
    for fault in [Fault::Hang, Fault::Throttle, Fault::ServerError, Fault::Deny] {
        assert_eq!(drain(Some(fault)).await, healthy, "{fault:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn nonsense_a_newer_format_or_an_outage_leaves_the_last_overrides_in_force() {
    let rig = Rig::standard();
    let table = Table::of(&rig.sim);
    let worker = start(&rig.sim, rig.mapping(), rig.calls.handler(succeed)).await;
    table.order("jobs", json!({ "concurrency": set(3) })).await;
    let paused = json!({ "mappings": { "jobs": { "paused": set(true) } } }).to_string();
    let of_jobs = |overrides: Value| json!({ "mappings": { "jobs": overrides } }).to_string();
    for (version, document) in [
        (2, paused),
        (1, "[".repeat(100_000)),
        (1, "{}".into()),
        (1, of_jobs(json!({ "concurrency": set(0) }))),
        (1, of_jobs(json!({ "rate_limit": set(-1e308) }))),
        (1, of_jobs(json!({ "paused": set("yes") }))),
    ] {
        table.put("overrides", "fleet", version, 9, &document).await;
        sleep(ROUND).await;
        rig.send("a");
        rig.queue.drained().await;
        assert_eq!(table.report().await["concurrency"], 3);
    }
    table.order("jobs", json!({ "paused": set(true) })).await;
    rig.sim.fail(Operation::ReadTable, Fault::ServerError, usize::MAX);
    sleep(secs(600)).await;
    assert_eq!(worker.health().mappings[0].state, MappingState::Paused);
}

#[tokio::test(start_paused = true)]
async fn a_report_is_bounded_lists_the_blocked_first_and_has_no_body() {
    #[derive(serde::Deserialize)]
    enum Plan {
        Hang,
    }
    let sim = Sim::new();
    let (stream, mapping) = events(&sim, 1);
    let queue = sim.queue("jobs");
    let hang = |_: Record<Plan>| std::future::pending::<Result<(), Failure>>();
    let worker = Worker::new().map(mapping, hang).map(Queue::new("jobs").concurrency(3000), hang);
    let _worker = start_worker(&sim, worker).await;
    (0..3000).for_each(|_| drop(queue.send("\"Hang\"")));
    stream.put("k", "\"a secret\"");
    sleep(secs(80)).await;

    let [document] = &Table::of(&sim).documents().await[..] else { panic!("one worker reports") };
    assert!((30_000..34_000).contains(&document.len()), "{}", document.len());
    assert!(!document.contains("a secret") && !document.contains("Hang"));
    let mappings = &serde_json::from_str::<Value>(document).unwrap()["mappings"];
    assert_eq!([&mappings[0]["blocked_keys"], &mappings[1]["unfinished"]], [1, 3000]);
    assert!(mappings[0]["records"][0]["last_error"].is_string());
}

#[tokio::test(start_paused = true)]
async fn a_report_has_the_rates_since_the_last_one() {
    let rig = Rig::standard();
    rig.send_many(2000);
    let _worker = start(&rig.sim, rig.mapping(), rig.calls.handler(|_| succeed_after(millis(500)))).await;
    sleep(secs(20)).await;
    let rates = &Table::of(&rig.sim).report().await["rates"];
    let near = |name: &str, expected: f64| (rates[name].as_f64().unwrap() / expected - 1.0).abs() < 0.11;
    assert!(near("handled", 20.0) && near("call_seconds", 0.5) && rates["failed"] == 0.0, "{rates}");
}

#[tokio::test(start_paused = true)]
async fn the_documented_overrides_are_obeyed_and_a_report_has_the_documented_fields() {
    let sim = Sim::new();
    sim.queue("orders.fifo").send(pollwright::sim::NewMessage::new("a1").group("a"));
    let table = Table::of(&sim);
    let _worker =
        start(&sim, Queue::new("orders.fifo").name("orders"), Calls::default().handler(stuck_on_ones)).await;
    table.put("overrides", "fleet", 1, 7, documented("\"paused\"")).await;
    sleep(ROUND).await;
    let report: Value = serde_json::from_str(&table.documents().await[0]).unwrap();
    let mapping = &report["mappings"][0];
    assert_eq!(
        json!([report["revision"], mapping["state"], mapping["concurrency"]]),
        json!([7, "paused", 50])
    );

    let shown: Value = serde_json::from_str(documented("\"written_at_ms\"")).unwrap();
    for path in ["", "/mappings/0", "/mappings/0/rates", "/mappings/0/records/0"] {
        let [written, shown] = [&report, &shown]
            .map(|it| it.pointer(path).unwrap().as_object().unwrap().keys().collect::<Vec<_>>());
        assert_eq!(written, shown);
    }
}

#[tokio::test(start_paused = true)]
async fn with_no_table_named_dynamodb_is_never_called() {
    let rig = Rig::standard();
    let _worker = rig.start(rig.mapping(), succeed).await;
    sleep(secs(60)).await;
    assert_eq!([Operation::ReadTable, Operation::WriteTable].map(|it| rig.sim.calls(it)), [0, 0]);
}

#[tokio::test(start_paused = true)]
async fn busy_workers_that_start_together_spread_their_reports_out() {
    let sim = Sim::new();
    let jobs = sim.queue("jobs").with_visibility_timeout(secs(3600));
    (0..10_000).for_each(|_| drop(jobs.send("x")));
    let mut workers = Vec::new();
    for _ in 0..100 {
        let hang = |_: Record<Text>| std::future::pending::<Result<(), Failure>>();
        let worker = Worker::new().control_table(TABLE).map(Queue::new("jobs").concurrency(100), hang);
        workers.push(sim.start(worker).await.unwrap());
    }
    sleep(secs(11)).await;
    let throttled = sim.throttled_writes();
    sleep(secs(10)).await;
    assert_eq!((sim.throttled_writes(), Table::of(&sim).documents().await.len()), (throttled, 100));
}

#[tokio::test(start_paused = true)]
async fn deleting_the_overrides_resumes_nothing() {
    let (rig, logs) = (Rig::standard(), Logs::capture());
    let table = Table::of(&rig.sim);
    let _worker = start(&rig.sim, rig.mapping(), rig.calls.handler(succeed)).await;
    table.order("jobs", json!({ "paused": set(true) })).await;
    table.delete_overrides().await;
    rig.send("a");
    sleep(secs(60)).await;
    assert!(
        rig.calls.count() == 0 && logs.complaints().last().unwrap()["reason"].to_string().contains("deleted")
    );
    table.order("jobs", json!({})).await;
    assert_eq!(rig.calls.count(), 1);
}
