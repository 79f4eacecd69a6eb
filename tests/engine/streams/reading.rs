//! One worker reads a stream: order, pacing, resharding, memory and fan-out.

use pollwright::sim::{Fault, Operation};
use pollwright::{Outcomes, Record, SourceDetails, Text, Worker};
use tokio::time::Instant;

use super::{CONSUMER, Rig};
use crate::support::{Calls, Logs, all_succeed, millis, secs, sleep, succeed, succeed_after};

#[tokio::test(start_paused = true)]
async fn every_shard_of_a_paged_listing_is_read_in_key_order() {
    let rig = Rig::new(130);
    rig.put_rounds(0..10);
    let _worker = rig
        .start(rig.mapping(), |call| succeed_after(millis(u64::from(call.body.as_bytes()[4]) % 7 * 20)))
        .await;
    rig.drained().await;
    assert_eq!((rig.repeats_in_rounds(10), rig.stream.shares(CONSUMER)), (0, vec![130]));
}

#[tokio::test(start_paused = true)]
async fn a_record_tells_its_key_and_position_and_a_batch_is_one_shard_in_order() {
    let rig = Rig::new(3);
    rig.put_rounds(0..30);
    let arn = rig.stream.arn();
    let check = move |records: Vec<Record<Text>>| {
        let place = |record: &Record<Text>| {
            let SourceDetails::Stream(details) = record.source() else { panic!("not from a stream") };
            assert_eq!((&*details.stream_arn, record.ordering_key()), (&*arn, Some(&record.body.0[..1])));
            assert_eq!(record.id(), format!("{}:{}", details.shard_id, details.sequence_number));
            (details.shard_id.clone(), details.sequence_number.clone())
        };
        let places: Vec<_> = records.iter().map(place).collect();
        assert!(places.is_sorted() && places[0].0 == places[places.len() - 1].0);
        all_succeed(records)
    };
    let _worker = rig.start_batch(rig.mapping(), check).await;
    rig.drained().await;
    assert_eq!((rig.repeats_in_rounds(30), rig.calls.batch_sizes().into_iter().max()), (0, Some(100)));
}

#[tokio::test(start_paused = true)]
async fn poll_interval_paces_a_shard_that_has_caught_up_within_the_shards_limit() {
    for (interval_ms, reads_a_minute) in [(None, 120), (Some(100), 270), (Some(250), 240), (Some(5000), 12)] {
        let rig = Rig::new(1);
        let mapping = interval_ms.map_or(rig.mapping(), |ms| rig.mapping().poll_interval(millis(ms)));
        let _worker = rig.start(mapping, succeed).await;
        sleep(secs(5)).await;
        let reads_before = rig.sim.calls(Operation::ReadShard);
        for _ in 0..600 {
            rig.put("a");
            sleep(millis(100)).await;
        }
        let reads = rig.sim.calls(Operation::ReadShard) - reads_before;
        assert!(reads.abs_diff(reads_a_minute) <= 2, "{reads} reads with {interval_ms:?}");
        assert_eq!(rig.stream.throttled_reads(), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn poll_interval_does_not_slow_a_backlog() {
    let rig = Rig::new(1);
    rig.stream.shorten_replies(5);
    rig.put_rounds(0..4);
    let _worker = rig.start(rig.mapping().poll_interval(secs(20)), succeed).await;
    sleep(secs(19)).await;
    assert_eq!(rig.repeats_in_rounds(4), 0);
}

#[tokio::test(start_paused = true)]
async fn poll_interval_is_refused_with_fan_out() {
    let rig = Rig::new(1);
    let error = rig.start_error(rig.mapping().fan_out(true).poll_interval(secs(1))).await;
    assert!(error.contains("remove `poll_interval`"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn keys_of_one_shard_run_at_once_up_to_the_concurrency() {
    let rig = Rig::new(1);
    rig.put_rounds(0..2);
    let _worker = rig.start(rig.mapping().concurrency(40), |_| succeed_after(secs(10))).await;
    sleep(secs(5)).await;
    assert_eq!(rig.calls.count(), 26);
}

#[tokio::test(start_paused = true)]
async fn parallelism_runs_that_many_batches_of_a_shard_and_keeps_each_keys_order() {
    for parallelism in [1, 4] {
        let rig = Rig::new(1);
        rig.put_rounds(0..20);
        let slowly = |_| async { succeed_after(secs(10)).await.map(Outcomes::from) };
        let _worker = rig.start_batch(rig.mapping().batch_size(20).parallelism(parallelism), slowly).await;
        sleep(secs(5)).await;
        assert_eq!(rig.calls.batch_sizes().len(), parallelism as usize);
        rig.drained().await;
        assert_eq!(rig.repeats_in_rounds(20), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn records_with_no_key_run_at_once_and_are_retried_in_place() {
    let rig = Rig::new(1);
    (0..4).for_each(|number| _ = rig.stream.put(None, format!("m{number}")));
    let _worker =
        rig.start(rig.mapping(), |call| crate::support::fail_if(call.body == "m1" && call.attempt < 3)).await;
    rig.drained().await;
    assert_eq!(rig.calls.bodies(), ["m0", "m1", "m2", "m3", "m1", "m1"]);
}

#[tokio::test(start_paused = true)]
async fn empty_pages_expired_iterators_and_faults_neither_skip_nor_repeat() {
    for fault in [
        Fault::EmptyPage,
        Fault::ExpireIterator,
        Fault::ServerError,
        Fault::Hang,
        Fault::LoseReply,
        Fault::Throttle,
    ] {
        let rig = Rig::new(1);
        rig.put_rounds(0..3);
        let _worker = rig.start(rig.mapping(), succeed).await;
        rig.drained().await;
        rig.put_rounds(3..6);
        rig.stream.split(0);
        rig.sim.fail(Operation::ReadShard, fault, 3);
        rig.sim.fail(Operation::GetIterator, Fault::ServerError, 1);
        rig.put_rounds(6..9);
        rig.drained().await;
        assert_eq!(rig.repeats_in_rounds(9), 0, "{fault:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_backlog_is_read_near_the_shards_limits_and_never_past_them() {
    let rig = Rig::new(1);
    let data = pollwright::Bytes::from("x".repeat(100 << 10));
    (0..200).for_each(|_| _ = rig.stream.put("k", data.clone()));
    rig.sim.set_latency(millis(20));
    let began = Instant::now();
    let _worker = rig.start_batch(rig.mapping(), all_succeed).await;
    rig.calls.reach(200).await;
    assert!(began.elapsed() < secs(16) && rig.stream.throttled_reads() == 0, "{:?}", began.elapsed());
}

#[tokio::test(start_paused = true)]
async fn consumers_that_throttle_each_other_back_off_share_the_shard_and_name_it() {
    let (rig, logs) = (Rig::new(1), Logs::capture());
    let data = pollwright::Bytes::from("x".repeat(50 << 10));
    (0..3000).for_each(|_| _ = rig.stream.put("k", data.clone()));
    let mut consumers = Vec::new();
    for name in ["one", "two", "three"] {
        let count = std::sync::Arc::new(std::sync::atomic::AtomicUsize::new(0));
        let add = |count: std::sync::Arc<std::sync::atomic::AtomicUsize>,
                   records: Vec<Record<pollwright::Binary>>| async move {
            count.fetch_add(records.len(), std::sync::atomic::Ordering::Relaxed);
            Ok(())
        };
        let worker =
            Worker::new().map_batch(rig.mapping().consumer(name), pollwright::with_state(count.clone(), add));
        consumers.push((rig.sim.start(worker).await.unwrap(), count));
    }
    sleep(secs(70)).await;
    let counts: Vec<usize> =
        consumers.iter().map(|(_, count)| count.load(std::sync::atomic::Ordering::Relaxed)).collect();
    assert!(
        counts.iter().all(|&count| count > 250) && rig.stream.throttled_reads() < 60,
        "{counts:?} {}",
        rig.stream.throttled_reads()
    );
    assert!(
        logs.complaints()
            .iter()
            .any(|line| line["message"] == "a shard stays behind" && line["shard"] == "shardId-000000000000")
    );
}

#[tokio::test(start_paused = true)]
async fn a_shard_that_stays_throttled_is_named() {
    let (rig, logs) = (Rig::new(1), Logs::capture());
    rig.sim.fail(Operation::ReadShard, Fault::Throttle, usize::MAX);
    let _worker = rig.start(rig.dead_lettering(), succeed).await;
    sleep(secs(35)).await;
    assert_eq!(logs.complaints()[0]["shard"], "shardId-000000000000");
    assert!(logs.text().contains("stays throttled") && rig.sim.calls(Operation::ReadShard) < 20);
}

#[tokio::test(start_paused = true)]
async fn a_consumer_that_first_starts_after_resharding_reads_closed_shards_to_their_end_first() {
    for fan_out in [false, true] {
        let rig = Rig::new(2);
        rig.put_rounds(0..5);
        rig.stream.split(0);
        rig.put_rounds(5..10);
        rig.stream.merge(3, 1);
        rig.put_rounds(10..15);
        let _worker = rig.start(rig.mapping().fan_out(fan_out), |_| succeed_after(millis(300))).await;
        rig.drained().await;
        assert_eq!((rig.repeats_in_rounds(15), rig.stream.shares(CONSUMER)), (0, vec![2]));
    }
}

#[tokio::test(start_paused = true)]
async fn a_long_backlog_and_a_slow_handler_stay_within_the_budget() {
    for size in [1 << 10, 900 << 10] {
        let rig = Rig::new(4);
        let data = pollwright::Bytes::from("x".repeat(size));
        (0..40_000).for_each(|number| _ = rig.stream.put(&*(number % 50).to_string(), data.clone()));
        let handler = |_: Record<pollwright::Binary>| succeed_after(secs(20));
        let worker = Worker::new().max_buffer(8 << 20).map(rig.mapping(), handler);
        let worker = rig.sim.start(worker).await.unwrap();
        for _ in 0..6 {
            sleep(secs(7)).await;
            let held = worker.health().mappings[0].held;
            assert!(held > 0 && held * size <= 9 << 20, "{held} records of {size} bytes");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn one_busy_shard_among_many_is_read_in_full_pages() {
    let rig = Rig::new(200);
    let worker = Worker::new()
        .max_buffer(8 << 20)
        .map_batch(rig.mapping().batch_size(1000), rig.calls.batch_handler(all_succeed));
    let _worker = rig.sim.start(worker).await.unwrap();
    sleep(secs(10)).await;
    let (data, began) = (pollwright::Bytes::from("x".repeat(1 << 10)), Instant::now());
    (0..5000).for_each(|_| _ = rig.stream.put("k", data.clone()));
    rig.calls.reach(5000).await;
    // An even share is 23 records, which would take most of a minute.
    assert!(began.elapsed() < secs(5), "{:?}", began.elapsed());
    assert_eq!(rig.calls.batch_sizes().into_iter().max(), Some(1000));
}

#[tokio::test(start_paused = true)]
async fn a_batch_waits_for_its_window_unless_its_shards_memory_is_full() {
    for (max_buffer, waits) in [(128 << 20, true), (1 << 20, false)] {
        let (rig, calls) = (Rig::new(1), Calls::default());
        (0..40).for_each(|_| _ = rig.stream.put("k", "x".repeat(50 << 10)));
        let worker = Worker::new()
            .max_buffer(max_buffer)
            .map_batch(rig.mapping().batching_window(secs(60)), calls.batch_handler(all_succeed));
        let _worker = rig.sim.start(worker).await.unwrap();
        sleep(secs(30)).await;
        assert_eq!(calls.count() == 0, waits);
    }
}

#[tokio::test(start_paused = true)]
async fn fan_out_renews_its_subscription_and_replaces_a_silent_one() {
    let rig = Rig::new(1);
    rig.sim.fail(Operation::ReadShard, Fault::FallSilent, 1);
    let _worker = rig.start(rig.mapping().fan_out(true), succeed).await;
    for round in 0..40 {
        rig.put_rounds(round..round + 1);
        sleep(secs(29)).await;
    }
    let put_at = Instant::now();
    rig.put_rounds(40..41);
    rig.calls.reach(41 * 26).await;
    assert_eq!((rig.repeats_in_rounds(41), put_at.elapsed()), (0, secs(0)));
    assert_eq!((rig.sim.calls(Operation::ReadShard), rig.sim.calls(Operation::GetIterator)), (5, 0));
}

#[tokio::test(start_paused = true)]
async fn short_replies_and_a_long_silence_neither_skip_nor_repeat() {
    let rig = Rig::new(2);
    rig.stream.shorten_replies(7);
    rig.stream.set_silence_per_page(secs(60));
    rig.put_rounds(0..5);
    sleep(secs(3600)).await;
    rig.put_rounds(5..10);
    let _worker = rig.start(rig.mapping(), succeed).await;
    rig.drained().await;
    assert!(rig.repeats_in_rounds(10) == 0 && rig.stream.empty_pages() > 100);
}

#[tokio::test(start_paused = true)]
async fn a_shard_that_expects_large_records_is_still_read_while_a_small_one_waits() {
    let rig = Rig::new(4);
    let handler = rig.calls.handler(|call| succeed_after(secs(if call.body == "slow" { 600 } else { 0 })));
    let _worker = rig.sim.start(Worker::new().max_buffer(1 << 20).map(rig.mapping(), handler)).await.unwrap();
    // Both keys belong to the first shard.
    for (key, body) in [("a", "slow".into()), ("h", "x".repeat(300 << 10)), ("h", "small".into())] {
        assert_eq!(rig.stream.put(key, body), 0);
        sleep(secs(5)).await;
    }
    assert_eq!(rig.calls.of("small").len(), 1);
}
