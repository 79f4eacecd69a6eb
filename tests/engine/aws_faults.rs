//! Calls to AWS that fail, hang or are refused.

use pollwright::sim::{Fault, Operation};
use pollwright::{Error, MappingState, Queue, Worker};
use tokio::time::Instant;

use crate::support::*;

async fn start_error(rig: &Rig, mapping: Queue) -> String {
    rig.sim.start(Worker::new().map(mapping, rig.calls.handler(succeed))).await.unwrap_err().to_string()
}

#[tokio::test(start_paused = true)]
async fn a_long_poll_that_never_answers_times_out_and_polling_resumes() {
    let rig = Rig::standard();
    rig.send("a");
    rig.sim.fail(Operation::Receive, Fault::Hang, 1);
    let started = Instant::now();
    let _worker = rig.start(rig.mapping(), succeed).await;
    rig.queue.drained().await;
    assert_eq!(started.elapsed().as_secs(), 25);
}

#[tokio::test(start_paused = true)]
async fn every_passing_fault_on_every_call_is_outlasted_with_no_repeat() {
    for operation in [Operation::Manage, Operation::Receive, Operation::Delete, Operation::ChangeVisibility] {
        for fault in PASSING_FAULTS {
            let rig = Rig::standard();
            rig.send_many(10);
            rig.sim.fail(operation, fault, 2);
            let worker = rig.start(rig.mapping().concurrency(20), |_| succeed_after(secs(40))).await;
            rig.queue.drained().await;
            worker.shutdown().await.unwrap();
            assert_eq!((rig.calls.count(), rig.dead_bodies().len()), (10, 0), "{fault:?} on {operation:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn throttled_polls_back_off_to_a_cap_in_one_layer() {
    let rig = Rig::standard();
    rig.send("a");
    rig.sim.fail(Operation::Receive, Fault::Throttle, usize::MAX);
    let worker = rig.start(rig.mapping(), succeed).await;
    sleep(secs(600)).await;
    // Seven calls on the way to the cap, and then one every 10 to 20 seconds.
    assert!(
        (35..=55).contains(&rig.sim.calls(Operation::Receive)),
        "{} calls",
        rig.sim.calls(Operation::Receive)
    );
    assert_eq!(worker.health().mappings[0].state, MappingState::SourceFailing);
    assert!(worker.health().is_live());

    rig.sim.heal();
    sleep(secs(21)).await;
    assert!(rig.queue.is_empty() && worker.health().is_ready());
}

#[tokio::test(start_paused = true)]
async fn while_deletes_fail_finished_messages_stay_hidden_and_receiving_stops() {
    let rig = Rig::standard();
    rig.send_many(3000);
    rig.sim.fail(Operation::Delete, Fault::Throttle, usize::MAX);
    let _worker = rig.start(rig.mapping(), succeed).await;
    sleep(secs(45)).await;
    assert!(rig.calls.count() < 2100 && rig.receive_counts().iter().all(|&count| count <= 1));
    rig.sim.heal();
    rig.queue.drained().await;
    assert_eq!(rig.calls.count(), 3000);
}

#[tokio::test(start_paused = true)]
async fn an_entry_that_can_never_pass_is_reported_and_not_retried() {
    let (rig, logs) = (Rig::standard(), Logs::capture());
    let id = rig.queue.send("a");
    rig.send("b");
    rig.sim.fail(Operation::Delete, Fault::RefuseEntry, 1);
    let _worker = rig.start(rig.mapping(), succeed).await;
    sleep(secs(10)).await;
    assert_eq!((bodies(rig.queue.messages()), rig.sim.calls(Operation::Delete)), (vec!["a".to_owned()], 1));
    assert_eq!(logs.complaints()[0]["message_id"], id);
}

#[tokio::test(start_paused = true)]
async fn a_missing_permission_stops_the_worker_and_is_named() {
    for (operation, permission) in [
        (Operation::Receive, "sqs:ReceiveMessage"),
        (Operation::Delete, "sqs:DeleteMessage"),
        (Operation::ChangeVisibility, "sqs:ChangeMessageVisibility"),
    ] {
        let rig = Rig::standard();
        rig.send("a");
        rig.sim.fail(operation, Fault::Deny, usize::MAX);
        let worker = rig.start(rig.mapping(), |_| succeed_after(secs(20))).await;
        let Err(Error::Aws(detail)) = worker.wait().await else { panic!("the worker went on") };
        let message = detail.message();
        assert!(
            message.starts_with(&format!("the permission {permission} is missing on the queue jobs")),
            "{message}"
        );
        assert!(rig.calls.count() <= 1 && !worker.health().is_live());
    }
}

#[tokio::test(start_paused = true)]
async fn an_error_keeps_the_sdks_as_its_source() {
    use aws_sdk_sqs::error::SdkError;
    use aws_sdk_sqs::operation::get_queue_url::GetQueueUrlError;

    let rig = Rig::standard();
    let worker = Worker::new().map(Queue::new("absent"), rig.calls.handler(succeed));
    let error = rig.sim.start(worker).await.unwrap_err();
    let source = std::error::Error::source(&error).unwrap();
    let source = source.downcast_ref::<SdkError<GetQueueUrlError>>().unwrap();
    assert!(source.as_service_error().unwrap().is_queue_does_not_exist());

    let message = error.to_string();
    assert_eq!(pollwright::Failure::from(error).reason(), message);
}

#[tokio::test(start_paused = true)]
async fn a_brief_refusal_is_outlasted_but_a_deleted_queue_stops_the_worker() {
    let rig = Rig::standard();
    let worker = rig.start(rig.mapping(), succeed).await;
    sleep(secs(30)).await;
    rig.sim.fail(Operation::Receive, Fault::Deny, 5);
    sleep(secs(120)).await;
    assert!(worker.health().is_ready());

    rig.queue.delete();
    assert!(
        worker
            .wait()
            .await
            .unwrap_err()
            .to_string()
            .starts_with("the queue jobs in us-east-1 does not exist")
    );
}

#[tokio::test(start_paused = true)]
async fn what_is_missing_at_start_is_named_and_nothing_is_consumed() {
    let rig = Rig::standard();
    rig.send("a");
    let two = Worker::new()
        .map(rig.mapping(), rig.calls.handler(succeed))
        .map(Queue::new("absent"), rig.calls.handler(succeed));
    assert!(
        rig.sim
            .start(two)
            .await
            .unwrap_err()
            .to_string()
            .starts_with("the queue absent in us-east-1 does not exist")
    );
    assert!(
        start_error(&rig, rig.mapping().dead_letter("absent"))
            .await
            .starts_with("the dead-letter queue absent")
    );

    rig.sim.fail(Operation::Manage, Fault::Deny, 2);
    assert!(start_error(&rig, rig.mapping()).await.contains("sqs:GetQueueUrl is missing"));
    assert!(
        start_error(&rig, Queue::new(rig.queue.url())).await.contains("sqs:GetQueueAttributes is missing")
    );
    rig.sim.fail(Operation::Manage, Fault::Hang, usize::MAX);
    assert!(start_error(&rig, rig.mapping()).await.contains("no reply within"));
    assert_eq!(rig.sim.calls(Operation::Receive), 0);
}

#[tokio::test(start_paused = true)]
async fn a_failed_call_that_is_no_longer_needed_stops_counting_against_health() {
    let rig = Rig::standard();
    rig.send("a");
    rig.sim.fail(Operation::ChangeVisibility, Fault::ServerError, usize::MAX);
    let worker = rig.start(rig.mapping(), |_| succeed_after(secs(20))).await;
    sleep(secs(19)).await;
    assert!(!worker.health().is_ready());
    sleep(secs(60)).await;
    assert!(worker.health().is_ready());
}

#[tokio::test(start_paused = true)]
async fn an_outage_is_probed_with_one_call_however_many_wait() {
    let rig = Rig::standard();
    rig.send_many(500);
    rig.sim.fail(Operation::Delete, Fault::ServerError, usize::MAX);
    let _worker = rig.start(rig.mapping(), succeed).await;
    sleep(secs(10)).await;
    let before = rig.sim.calls(Operation::Delete);
    sleep(secs(60)).await;
    assert!(rig.sim.calls(Operation::Delete) - before <= 32);
    rig.sim.heal();
    rig.queue.drained().await;
    assert_eq!(rig.calls.count(), 500);
}

#[tokio::test(start_paused = true)]
async fn a_queue_that_is_missing_for_ten_seconds_at_the_first_delete_is_outlasted() {
    let rig = Rig::bare("jobs");
    rig.send("a");
    let worker = rig.start(rig.mapping(), |_| succeed_after(secs(1))).await;
    rig.calls.reach(1).await;
    rig.queue.delete();
    sleep(secs(10)).await;
    assert!(rig.sim.calls(Operation::Delete) > 1);
    let queue = rig.sim.queue("jobs");
    queue.send("b");
    queue.drained().await;
    worker.shutdown().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_refusal_long_ago_does_not_count_toward_a_later_one() {
    let rig = Rig::standard();
    rig.send("a");
    let worker = rig.start(rig.mapping(), |_| succeed_after(secs(20))).await;
    rig.queue.drained().await;
    // Each message is done, and so needs no extension, before the refusals end.
    for _ in 0..2 {
        rig.sim.fail(Operation::ChangeVisibility, Fault::Deny, usize::MAX);
        rig.send("b");
        sleep(secs(600)).await;
    }
    worker.shutdown().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn elasticmqs_arns_name_queues_in_the_workers_region() {
    let rig = Rig::bare("jobs");
    let failed = rig.sim.queue("failed");
    rig.send("a");
    let arn = |name| format!("arn:aws:sqs:elasticmq:000000000000:{name}");
    let _worker = rig.start(Queue::new(arn("jobs")).dead_letter(arn("failed")), |_| reject_if(true)).await;
    rig.queue.drained().await;
    assert_eq!(failed.len(), 1);
}
