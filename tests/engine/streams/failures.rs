//! Failures on a stream: the checkpoint, bisection and dead letters.

use pollwright::sim::{Fault, Operation};
use pollwright::{OnExhausted, Outcomes, Record, StreamLetter, Text, Worker};

use super::{CONSUMER, Rig};
use crate::support::{
    Call, Calls, Logs, all_succeed, fail_if, reject_if, secs, sleep, succeed, succeed_after,
};

#[tokio::test(start_paused = true)]
async fn the_checkpoint_does_not_pass_a_batch_that_fails() {
    let rig = Rig::new(1);
    rig.put("a1 b1 a2");
    let worker = rig.start_batch(rig.mapping(), |_| async { fail_if(true).await.map(Outcomes::from) }).await;
    sleep(secs(300)).await;
    worker.shutdown().await.unwrap();

    let successor = Rig { calls: Calls::default(), ..rig.machine() };
    let _worker = successor.start_batch(rig.mapping(), all_succeed).await;
    rig.drained().await;
    assert_eq!(successor.calls.bodies(), ["a1", "b1", "a2"]);
}

#[tokio::test(start_paused = true)]
async fn a_failing_key_stops_no_other_and_a_deploy_repeats_none_of_them() {
    let rig = Rig::new(1);
    rig.put_rounds(0..300);
    let mapping = rig.dead_lettering().on_exhausted(OnExhausted::Hold);
    let worker = rig.start(mapping.clone(), |call| reject_if(call.body == "c1001")).await;
    sleep(secs(100)).await;
    assert_eq!((rig.calls.of("z1299").len(), rig.calls.of("c1002").len(), rig.letters().len()), (1, 0, 0));
    worker.shutdown().await.unwrap();

    let successor = Rig { calls: Calls::default(), ..rig.machine() };
    let _worker = successor.start(mapping, succeed).await;
    rig.drained().await;
    assert_eq!(successor.calls.bodies(), (1001..1300).map(|number| format!("c{number}")).collect::<Vec<_>>());
}

#[tokio::test(start_paused = true)]
async fn a_stuck_shard_leaves_the_others_their_memory() {
    let rig = Rig::new(1);
    let data = |key: &str| format!("{key}{}", "x".repeat(20 << 10));
    (0..200).for_each(|_| _ = rig.stream.put("stuck", data("stuck")));
    let other = rig.sim.stream("other", 1);
    let fails = rig.calls.handler(|call| fail_if(call.body.starts_with("stuck")));
    let other_mapping = pollwright::Stream::new("other")
        .consumer(CONSUMER)
        .starting_position(pollwright::StartingPosition::Latest);
    let worker = Worker::new()
        .max_buffer(2 << 20)
        .map(rig.mapping(), fails)
        .map(other_mapping, rig.calls.handler(succeed));
    let worker = rig.sim.start(worker).await.unwrap();
    sleep(secs(100)).await;
    (0..200).for_each(|_| _ = other.put("free", data("free")));
    other.drained(CONSUMER).await;
    assert!(worker.health().mappings[0].held < 100);
}

#[tokio::test(start_paused = true)]
async fn shards_that_are_stuck_in_debt_keep_their_leases_and_starve_no_other() {
    let (rig, logs) = (Rig::new(20), Logs::capture());
    // This mapping takes all the memory that the two share.
    let greedy = rig.sim.stream("greedy", 1);
    (0..200).for_each(|_| _ = greedy.put("k", "x".repeat(20 << 10)));
    let greedy_mapping = pollwright::Stream::new("greedy")
        .consumer(CONSUMER)
        .starting_position(pollwright::StartingPosition::TrimHorizon);
    let calls = std::sync::Arc::new(rig.calls.handler(succeed));
    let first_three_fail = pollwright::capturing(async move |record: Record<Text>| {
        fail_if(record.id() < "shardId-000000000003").await?;
        pollwright::Handler::handle(&calls, record).await
    });
    let worker = Worker::new()
        .max_buffer(1 << 20)
        .map(greedy_mapping, Calls::default().handler(|_| fail_if(true)))
        .map(rig.mapping().breaker(false), first_three_fail);
    let worker = rig.sim.start(worker).await.unwrap();
    sleep(secs(10)).await;
    let mut rng = fastrand::Rng::with_seed(1);
    let mut sound = 0;
    for _ in 0..2 {
        let shards =
            (0..2000).map(|key| rig.stream.put(&*(key % 100).to_string(), "x".repeat(rng.usize(1000..4000))));
        sound += shards.filter(|&shard| shard >= 3).count();
        sleep(secs(100)).await;
        assert_eq!(rig.calls.count(), sound);
    }
    // Their three allowances hold about 30 records.
    assert!(worker.health().mappings[1].held > 45, "{:?}", worker.health());
    assert!(!logs.text().contains("gave up a shard"));
}

#[tokio::test(start_paused = true)]
async fn a_stuck_shard_drops_its_read_ahead_when_more_shards_come() {
    let (rig, data) = (Rig::new(4), |key: &str| format!("{key}{}", "x".repeat(20 << 10)));
    let stuck = rig.stream.put("stuck", data("stuck"));
    (0..200).for_each(|_| _ = rig.stream.put("stuck", data("stuck")));
    let start = async || {
        let handler = rig.calls.handler(|call| fail_if(call.body.starts_with("stuck")));
        rig.sim.start(Worker::new().max_buffer(1 << 20).map(rig.mapping(), handler)).await.unwrap()
    };
    let workers = [start().await, start().await, start().await, start().await];
    sleep(secs(100)).await;
    let holder = workers.iter().max_by_key(|worker| worker.health().mappings[0].held).unwrap().clone();
    let held_alone = holder.health().mappings[0].held;
    for worker in workers.iter().filter(|worker| worker.health().mappings[0].held == 0) {
        worker.shutdown().await.unwrap();
    }

    let free: Vec<_> =
        ('a'..='z').filter(|key| rig.stream.put(&*key.to_string(), data("free")) != stuck).collect();
    sleep(secs(100)).await;
    assert!(rig.calls.bodies().iter().filter(|body| body.starts_with("free")).count() >= free.len());
    assert!(holder.health().mappings[0].held < held_alone / 2, "{held_alone}");
}

#[tokio::test(start_paused = true)]
async fn a_batch_that_fails_whole_is_bisected_down_to_the_poison_and_spends_no_attempts() {
    let rig = Rig::new(1);
    rig.put_rounds(0..4);
    let poisoned = |records: Vec<Record<Text>>| async move {
        if records.iter().any(|record| record.body.0 == "q1002") {
            std::panic::resume_unwind(Box::new("poison"));
        }
        Ok(Outcomes::all_ok())
    };
    let _worker = rig.start_batch(rig.dead_lettering().max_attempts(3), poisoned).await;
    rig.drained().await;
    assert_eq!((rig.dead_bodies(), rig.letters()[0].attempts), (vec!["q1002".to_owned()], 3));
    assert!(rig.calls.all().iter().all(|call| call.attempt == 1 || call.body == "q1002"));
    assert!(rig.calls.batch_sizes().len() < 25, "{:?}", rig.calls.batch_sizes());
}

#[tokio::test(start_paused = true)]
async fn a_dead_letter_carries_the_record_and_its_position_to_a_queue_or_a_bucket() {
    for destination in ["failed", "failed.fifo", "s3://archive/dead/letters"] {
        let rig = Rig::new(1);
        let (queue, bucket) = (
            rig.sim.queue(if destination == "failed" { "failed" } else { "failed.fifo" }),
            rig.sim.bucket("archive"),
        );
        rig.stream.put("user 7", vec![0, 159, 146, 150]);
        let _worker = rig.start(rig.mapping().dead_letter(destination), succeed).await;
        rig.drained().await;

        let letter: StreamLetter = match bucket.objects().pop_first() {
            Some((key, json)) => {
                assert_eq!(key, format!("dead/letters/app/events/shardId-000000000000_49{:054}.json", 1));
                serde_json::from_slice(&json).unwrap()
            }
            None => {
                assert_eq!(queue.messages()[0].failure().unwrap().origin, rig.stream.arn());
                serde_json::from_str(&queue.messages()[0].body).unwrap()
            }
        };
        assert_eq!(
            (&letter.data[..], letter.partition_key.as_deref()),
            (&[0, 159, 146, 150][..], Some("user 7"))
        );
        assert_eq!(
            (&*letter.shard_id, letter.sequence_number, &*letter.consumer),
            ("shardId-000000000000", format!("49{:054}", 1), "app")
        );
    }
}

#[tokio::test(start_paused = true)]
async fn while_the_destination_is_down_the_key_and_the_checkpoint_wait_and_say_so() {
    let (rig, logs) = (Rig::new(1), Logs::capture());
    rig.put("a1 a2 b1");
    rig.sim.fail(Operation::Send, Fault::ServerError, usize::MAX);
    let worker = rig.start(rig.dead_lettering(), |call| reject_if(call.body == "a1")).await;
    sleep(secs(300)).await;
    assert!(
        rig.calls.bodies() == ["a1", "b1"] && !rig.stream.is_drained(CONSUMER) && !worker.health().is_ready()
    );
    assert!(logs.text().contains("sqs:SendMessage failed on the dead-letter queue failed"));
    worker.shutdown().await.unwrap();

    rig.sim.heal();
    let _worker = rig.start(rig.dead_lettering(), |call| reject_if(call.body == "a1")).await;
    rig.drained().await;
    assert_eq!(
        (rig.calls.bodies().join(" "), rig.dead_bodies()),
        ("a1 b1 a1 a2".into(), vec!["a1".to_owned()])
    );
}

#[tokio::test(start_paused = true)]
async fn a_letter_too_large_for_its_queue_holds_its_key_and_says_why() {
    let (rig, logs) = (Rig::new(1), Logs::capture());
    rig.stream.put("a", "x".repeat(900 << 10));
    rig.put("a2 b1");
    let _worker = rig.start(rig.dead_lettering(), |call| reject_if(call.body.len() > 2)).await;
    sleep(secs(200)).await;
    assert_eq!(
        (rig.calls.count(), rig.calls.attempts("b1"), rig.stream.is_drained(CONSUMER)),
        (2, vec![1], false)
    );
    assert!(logs.text().contains("a queue takes 1 MiB; send dead letters to S3 instead"));
}

#[tokio::test(start_paused = true)]
async fn records_past_the_maximum_age_are_dead_lettered_even_between_retries() {
    let rig = Rig::new(1);
    rig.put("a1 b1");
    sleep(secs(200)).await;
    rig.put("a2 c1");
    let _worker = rig
        .start(rig.dead_lettering().max_record_age(secs(100)).max_attempts(1000), |call| {
            fail_if(call.body == "c1")
        })
        .await;
    rig.drained().await;
    assert_eq!((rig.dead_bodies().join(" "), rig.calls.attempts("a2")), ("a1 b1 c1".into(), vec![1]));
    assert!(
        rig.calls.of("a1").is_empty()
            && rig.letters().iter().all(|letter| letter.reason.contains("max_record_age"))
    );
}

#[tokio::test(start_paused = true)]
async fn an_outage_does_not_empty_the_stream_into_its_dead_letters() {
    let rig = Rig::new(2);
    rig.put_rounds(0..20);
    let ends_at = tokio::time::Instant::now() + secs(600);
    let down =
        move |_| async move { fail_if(tokio::time::Instant::now() < ends_at).await.map(Outcomes::from) };
    let _worker = rig.start_batch(rig.dead_lettering(), down).await;
    rig.drained().await;
    assert!(rig.letters().is_empty() && ends_at.elapsed() < secs(30));
}

#[tokio::test(start_paused = true)]
async fn in_a_batch_a_key_waits_for_the_letter_of_its_expired_record() {
    let rig = Rig::new(1);
    rig.put("a1");
    sleep(secs(100)).await;
    rig.put("a2 b1");
    rig.sim.fail(Operation::Send, Fault::Hang, 1);
    let _worker = rig.start_batch(rig.dead_lettering().max_record_age(secs(60)), all_succeed).await;
    sleep(secs(10)).await;
    assert_eq!(rig.calls.bodies(), ["b1"]);
    rig.drained().await;
    assert_eq!((rig.calls.bodies(), rig.dead_bodies()), (vec!["b1".into(), "a2".into()], vec!["a1".into()]));
}

#[tokio::test(start_paused = true)]
async fn the_breaker_closes_after_an_outage_that_outlasts_max_record_age() {
    let (rig, ends_at) = (Rig::new(1), tokio::time::Instant::now() + secs(100));
    let handler = move |call: Call| async move {
        if call.at < ends_at { Err(pollwright::Failure::unavailable("down")) } else { Ok(()) }
    };
    let worker = rig.start(rig.dead_lettering().max_record_age(secs(10)), handler).await;
    for number in 0..130 {
        rig.put(&format!("a{number}"));
        sleep(secs(1)).await;
    }
    assert!(worker.health().is_ready() && rig.calls.of("a129").len() == 1);
}

#[tokio::test(start_paused = true)]
async fn an_event_larger_than_the_memory_is_taken_in_parts() {
    let rig = Rig::new(1);
    (0..100).for_each(|_| rig.put(&"a".repeat(50_000)));
    let handler = rig.calls.handler(|_| succeed_after(secs(1)));
    let worker = pollwright::Worker::new().max_buffer(1 << 20).map(rig.mapping().fan_out(true), handler);
    let worker = rig.sim.start(worker).await.unwrap();
    rig.calls.reach(2).await;
    assert!(worker.health().mappings[0].held <= 20);
    rig.drained().await;
    assert_eq!(rig.calls.count(), 100);
}

#[tokio::test(start_paused = true)]
async fn a_postponed_record_holds_up_only_its_key_and_spends_no_attempt() {
    let rig = Rig::new(1);
    rig.put("a1 a2 b1");
    let start = tokio::time::Instant::now();
    let behaviour = move |call: Call| {
        let due = if call.body == "a1" { start + secs(950) } else { start };
        crate::postponing::postpone_until(due, secs(100))
    };
    let _worker = rig.start(rig.dead_lettering().max_attempts(2), behaviour).await;
    rig.drained().await;
    assert_eq!(rig.calls.attempts("a1"), [1; 11]);
    assert_eq!(rig.calls.bodies()[1], "b1");
    assert_eq!(rig.calls.bodies().last().unwrap(), "a2");
    assert!(rig.letters().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_shard_that_is_stuck_past_its_childrens_expiry_holds_up_only_its_own_line() {
    let rig = Rig::new(2);
    rig.stream.set_retention_hours(1);
    assert_ne!(rig.stream.put("a", "a1"), rig.stream.put("b", "b1"));
    let began = tokio::time::Instant::now();
    let is_stuck = move |call: &Call| match &*call.body {
        "a1" => call.at < began + secs(80 * 60),
        "b1" => call.at < began + secs(65 * 60),
        _ => false,
    };
    let mapping = rig.mapping().breaker(false);
    let _worker = rig.start(mapping, move |call| crate::support::fail_if(is_stuck(&call))).await;
    sleep(secs(10)).await;
    (0..6).for_each(|shard| rig.stream.split(shard));
    sleep(secs(63 * 60)).await;
    rig.put("a2 b2");
    sleep(secs(10 * 60)).await;
    assert_eq!((rig.calls.of("a2").len(), rig.calls.of("b2").len()), (0, 1));
    rig.drained().await;
    assert!(rig.calls.of("a2")[0].at >= rig.calls.of("a1").last().unwrap().at);
}
