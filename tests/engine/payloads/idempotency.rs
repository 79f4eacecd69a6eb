//! Duplicates are skipped, or wait.

use pollwright::sim::{Fault, Operation, Sim};
use pollwright::{Failure, Handle, Handler, Idempotency, Record, Text, Worker};

use crate::support::*;

async fn open(sim: &Sim) -> Idempotency {
    Idempotency::open(&sim.sdk_config(), "once", "tests").await.unwrap()
}

async fn start<F>(rig: &Rig, sim: &Sim, behaviour: impl Fn(Call) -> F + Send + Sync + 'static) -> Handle
where
    F: Future<Output = Result<(), Failure>> + Send + 'static,
{
    let handler = open(sim).await.by_key(|body: &Text| body.0.clone(), rig.calls.handler(behaviour));
    sim.start(Worker::new().map(rig.mapping().handler_timeout(secs(300)), handler)).await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn finished_work_is_skipped_until_it_is_forgotten_and_failed_work_is_not() {
    let (sim, calls) = (Sim::new(), Calls::default());
    let handler =
        open(&sim).await.remember_for(secs(3600)).by_id(calls.handler(|call| fail_if(call.attempt == 1)));
    for (wait, attempt, calls_so_far) in [(0, 1, 1), (0, 2, 2), (3500, 3, 2), (200, 4, 3)] {
        sleep(secs(wait)).await;
        let result = handler.handle(Record::new(Text("a".into())).with_id("m").with_attempt(attempt)).await;
        assert_eq!((result.is_ok(), calls.count()), (attempt > 1, calls_so_far));
    }
}

#[tokio::test(start_paused = true)]
async fn duplicates_in_progress_wait_and_spend_no_attempt_nor_open_the_breaker() {
    let rig = Rig::bare("jobs").with_redrive(1);
    rig.send("a a a a a a a a");
    let worker = start(&rig, &rig.sim, |_| succeed_after(secs(200))).await;
    sleep(secs(199)).await;
    assert!(rig.queue.len() == 8 && worker.health().is_ready());
    rig.queue.drained().await;
    assert_eq!((rig.calls.count(), rig.dead_bodies().len()), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn the_claim_of_a_crashed_worker_expires_at_its_deadline() {
    let (rig, began) = (Rig::standard(), tokio::time::Instant::now());
    rig.send("a");
    let crashing = rig.sim.connection();
    let _crashed = start(&rig, &crashing, |_| std::future::pending()).await;
    rig.calls.reach(1).await;
    crashing.cut_off(true);
    let _worker = start(&rig, &rig.sim, succeed).await;
    rig.queue.drained().await;
    assert!(
        rig.calls.count() == 2 && (secs(300)..secs(330)).contains(&began.elapsed()),
        "{:?}",
        began.elapsed()
    );
}

#[tokio::test(start_paused = true)]
async fn a_call_that_is_stopped_gives_its_claim_up() {
    let rig = Rig::standard();
    rig.send("a");
    let first = start(&rig, &rig.sim, |_| std::future::pending()).await;
    rig.calls.reach(1).await;
    first.shutdown().await.unwrap();
    let _second = start(&rig, &rig.sim, succeed).await;
    sleep(secs(5)).await;
    assert!(rig.queue.is_empty());
}

#[tokio::test(start_paused = true)]
async fn nothing_runs_unclaimed_while_the_table_is_down_and_a_lost_reply_blocks_nothing() {
    let rig = Rig::standard();
    let _worker = start(&rig, &rig.sim, succeed).await;
    rig.sim.fail(Operation::WriteTable, Fault::ServerError, usize::MAX);
    rig.send("a");
    sleep(secs(600)).await;
    assert_eq!(rig.calls.count(), 0);
    rig.sim.heal();
    rig.queue.drained().await;

    rig.sim.fail(Operation::WriteTable, Fault::LoseReply, 1);
    rig.send("b");
    sleep(secs(10)).await;
    assert_eq!((rig.calls.bodies().concat(), rig.queue.len()), ("ab".into(), 0));
}

#[tokio::test(start_paused = true)]
async fn a_batch_handler_gets_each_piece_of_work_once_and_in_order() {
    let rig = Rig::fifo();
    rig.send("a1 a2 a1 a3 b1 b1");
    let handler =
        open(&rig.sim).await.by_key(|body: &Text| body.0.clone(), rig.calls.batch_handler(all_succeed));
    let _worker = rig.sim.start(Worker::new().map_batch(rig.mapping(), handler)).await.unwrap();
    rig.queue.drained().await;
    assert_eq!(rig.calls.bodies(), ["a1", "a2", "b1", "a3"]);
}

#[tokio::test(start_paused = true)]
async fn rows_have_the_documented_format_and_a_newer_one_is_refused() {
    use aws_sdk_dynamodb::types::AttributeValue::{N, S};
    let (sim, calls) = (Sim::new(), Calls::default());
    let (handler, table) =
        (open(&sim).await.by_id(calls.handler(succeed)), aws_sdk_dynamodb::Client::new(&sim.sdk_config()));
    for (version, is_skipped) in [("1", true), ("2", false)] {
        let scope = "tests ca978112ca1bbdcafac231b39a23dc4da786eff8147c4e72b9807785afee48bb";
        let row =
            table.put_item().table_name("once").item("scope", S(scope.into())).item("id", S("once".into()));
        let row = row
            .item("version", N(version.into()))
            .item("state", S("finished".into()))
            .item("claim", S("c".into()));
        row.item("expires_at", N("99999999999".into())).send().await.unwrap();
        assert_eq!(
            (handler.handle(Record::new(Text("x".into())).with_id("a")).await.is_ok(), calls.count()),
            (is_skipped, 0)
        );
    }
}
