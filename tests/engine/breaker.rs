//! An outage leaves the backlog in its queue, and bad records still get through to the dead letters.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use pollwright::{Failure, MappingState, Outcomes, Queue, Record, Text, Worker};
use tokio::time::Instant;

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn an_outage_dead_letters_nothing_and_the_backlog_drains_afterwards() {
    for (rig, in_batches) in
        [(Rig::standard(), false), (Rig::standard(), true), (Rig::fifo(), false), (Rig::fifo(), true)]
    {
        for group in 'a'..='z' {
            (0..40).for_each(|number| rig.send(&format!("{group}{number}")));
        }
        let ends_at = Instant::now() + secs(600);
        let mapping = rig.mapping().concurrency(5).backoff(secs(1), secs(10));
        let worker = match in_batches {
            true => {
                rig.start_batch(mapping, move |_| async move {
                    fail_if(Instant::now() < ends_at).await.map(Outcomes::from)
                })
                .await
            }
            false => rig.start(mapping, move |call| fail_if(call.at < ends_at)).await,
        };
        sleep(secs(599)).await;
        assert_eq!(worker.health().mappings[0].state, MappingState::BreakerOpen);
        assert!(worker.health().is_live());
        let calls_so_far = rig.calls.all().iter().filter(|call| ends_at - call.at < secs(590)).count();
        assert!(calls_so_far < 110, "{calls_so_far} calls after the first ten seconds");

        rig.queue.drained().await;
        assert!(ends_at.elapsed() < secs(25), "{:?}", ends_at.elapsed());
        assert_eq!(rig.dead_bodies(), [""; 0]);
    }
}

#[tokio::test(start_paused = true)]
async fn unavailable_spends_no_attempt_however_long_it_lasts() {
    for breaker in [true, false] {
        let rig = Rig::standard();
        rig.send("a");
        let ends_at = Instant::now() + secs(3600);
        let down = move |call: Call| async move {
            if call.at < ends_at { Err(Failure::unavailable("no database")) } else { Ok(()) }
        };
        let worker = rig.start(rig.mapping().breaker(breaker).max_attempts(1), down).await;
        sleep(secs(1)).await;
        assert_eq!(worker.health().mappings[0].state == MappingState::BreakerOpen, breaker);
        rig.queue.drained().await;
        assert!(rig.calls.attempts("a").iter().all(|&attempt| attempt == 1) && rig.calls.count() < 400);
        assert_eq!(rig.dead_bodies(), [""; 0]);
    }
}

#[tokio::test(start_paused = true)]
async fn rejects_do_not_open_the_breaker() {
    let rig = Rig::standard();
    rig.send_many(100);
    let _worker = rig.start(rig.mapping(), |_| reject_if(true)).await;
    sleep(millis(900)).await;
    assert_eq!(rig.dead_bodies().len(), 100);
}

#[tokio::test(start_paused = true)]
async fn a_good_record_behind_a_run_of_bad_ones_closes_the_breaker() {
    let rig = Rig::standard();
    rig.send_many(20);
    rig.send("good");
    let _worker = rig.start(rig.mapping(), |call| fail_if(call.body != "good")).await;
    sleep(secs(60)).await;
    assert_eq!(rig.calls.attempts("good"), [1]);
}

#[tokio::test(start_paused = true)]
async fn a_run_of_bad_records_is_dead_lettered_once_the_breaker_has_been_open_for_seventy_minutes() {
    let rig = Rig::standard();
    rig.send_many(8);
    let _worker = rig.start(rig.mapping(), |_| fail_if(true)).await;
    sleep(secs(70 * 60)).await;
    assert_eq!(rig.dead_bodies().len(), 0);
    rig.queue.drained().await;
    assert_eq!(rig.queue.dead_letters().iter().filter_map(|letter| letter.failure()).count(), 8);
}

#[tokio::test(start_paused = true)]
async fn probes_rotate_over_keys() {
    let rig = Rig::fifo();
    rig.send("a1 b1 c1 d1 e1 f1");
    let recovers_at = Instant::now() + secs(100);
    let _worker =
        rig.start(rig.mapping(), move |call| fail_if(call.body != "f1" || call.at < recovers_at)).await;
    sleep(secs(200)).await;
    assert!(!bodies(rig.queue.messages()).contains(&"f1".to_owned()) && rig.dead_bodies().is_empty());
}

fn is_bad(call: &Call) -> bool {
    call.body.starts_with("bad")
}

fn send_numbered(rig: &Rig, prefix: &str, count: usize) {
    (0..count).for_each(|number| rig.send(&format!("{prefix}{number}")));
}

/// How long after `since` the last of these good records started. It waits for all of them.
async fn last_good_start(rig: &Rig, count: usize, since: Instant) -> Duration {
    loop {
        let calls = rig.calls.all().into_iter().filter(|call| call.body.starts_with("good"));
        let mut firsts = std::collections::BTreeMap::new();
        calls.for_each(|call| _ = firsts.entry(call.body).or_insert(call.at));
        if firsts.len() == count {
            return firsts.into_values().max().unwrap() - since;
        }
        assert!(since.elapsed() < secs(3600), "only {} good records started", firsts.len());
        sleep(secs(5)).await;
    }
}

async fn fail_if_bad_after(time: Duration, call: Call) -> Result<(), Failure> {
    sleep(time).await;
    fail_if(is_bad(&call)).await
}

#[tokio::test(start_paused = true)]
async fn good_messages_behind_a_run_of_bad_ones_do_not_wait_and_the_bad_are_dead_lettered() {
    for (bad, limit) in [(50, 1), (500, 2), (5000, 10)] {
        let (rig, started) = (Rig::standard(), Instant::now());
        rig.sim.set_latency(millis(20));
        send_numbered(&rig, "bad", bad);
        send_numbered(&rig, "good", 200);
        let _worker = rig.start(rig.mapping(), |call| fail_if_bad_after(millis(5), call)).await;
        let waited = last_good_start(&rig, 200, started).await;
        assert!(waited < secs(limit), "{waited:?} behind {bad}");
        rig.queue.drained().await;
        assert!(started.elapsed() < secs(300), "{:?}", started.elapsed());
        assert_eq!(rig.queue.dead_letters().iter().filter_map(|letter| letter.failure()).count(), bad);
    }
}

#[tokio::test(start_paused = true)]
async fn any_mix_of_bad_records_leaves_the_good_their_rate_with_the_breaker_off() {
    type Order = fn(usize, usize, &mut fastrand::Rng) -> bool;
    let orders: [Order; 3] = [
        |place, percent, _| place < 3 * percent,
        |place, percent, _| place % 100 < percent,
        |_, percent, rng| rng.usize(..100) < percent,
    ];
    let mixes = orders.iter().flat_map(|order| [10, 50, 90].map(|percent| (order, percent)));
    for (case, (order, percent)) in mixes.enumerate() {
        for name in ["jobs", "jobs.fifo"] {
            let mut times = Vec::new();
            for breaker in [true, false] {
                let (rig, started) = (Rig::bare(name).with_redrive(5), Instant::now());
                rig.sim.set_latency(millis(20));
                let mut rng = fastrand::Rng::with_seed(1);
                let is_bad: Vec<bool> = (0..300).map(|place| order(place, percent, &mut rng)).collect();
                for (place, &is_bad) in is_bad.iter().enumerate() {
                    let body = format!("{}{place}", if is_bad { "bad" } else { "good" });
                    rig.queue.send(pollwright::sim::NewMessage::new(&*body).group(body));
                }
                let good = is_bad.iter().filter(|is_bad| !**is_bad).count();
                let mapping = rig.mapping().breaker(breaker);
                let _worker = rig.start(mapping, |call| fail_if_bad_after(millis(600), call)).await;
                times.push(last_good_start(&rig, good, started).await);
                rig.queue.drained().await;
                assert_eq!(rig.dead_bodies().len(), 300 - good);
            }
            assert!(times[0].mul_f64(0.8) <= times[1], "case {case} on {name}: {times:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn batches_that_fail_whole_are_halved_until_a_good_record_closes_the_breaker() {
    let (rig, started) = (Rig::standard(), Instant::now());
    (0..200)
        .for_each(|number| rig.send(&format!("{}{number}", if number % 10 == 9 { "good" } else { "bad" })));
    let poisoned = |records: Vec<Record<Text>>| async move {
        fail_if(records.iter().any(|record| record.body.0.starts_with("bad"))).await.map(Outcomes::from)
    };
    let _worker = rig.start_batch(rig.mapping(), poisoned).await;
    rig.queue.drained().await;
    assert!(rig.dead_bodies().len() == 180 && started.elapsed() < secs(300), "{:?}", started.elapsed());
}

async fn unavailable_if_bad_after(time: Duration, call: Call) -> Result<(), Failure> {
    sleep(time).await;
    if is_bad(&call) { Err(Failure::unavailable("the tenant is down")) } else { Ok(()) }
}

#[tokio::test(start_paused = true)]
async fn a_tenant_that_is_unavailable_holds_up_no_other_even_if_it_fails_slowly() {
    for (concurrency, failing_takes) in [(10, secs(0)), (10, secs(10)), (1, secs(1))] {
        let rig = Rig::standard();
        rig.sim.set_latency(millis(20));
        send_numbered(&rig, "bad", 200);
        let handler =
            move |call| unavailable_if_bad_after(if is_bad(&call) { failing_takes } else { secs(0) }, call);
        let _worker = rig.start(rig.mapping().concurrency(concurrency), handler).await;
        rig.calls.reach(200).await;
        for round in 1..=10 {
            sleep(secs(61)).await;
            let sent_at = Instant::now();
            send_numbered(&rig, &format!("good{round}-"), 20);
            let waited = last_good_start(&rig, 20 * round, sent_at).await;
            assert!(waited < secs(4), "{waited:?} with {concurrency} slots");
        }
        assert!(rig.dead_bodies().is_empty());
    }
}

#[tokio::test(start_paused = true)]
async fn a_batch_that_is_unavailable_for_one_tenant_lets_the_others_in_it_through() {
    let rig = Rig::standard();
    (0..100)
        .for_each(|number| rig.send(&format!("{}{number}", if number % 5 == 0 { "bad" } else { "good" })));
    let handler = |records: Vec<Record<Text>>| async move {
        match records.iter().any(|record| record.body.0.starts_with("bad")) {
            true => Err(Failure::unavailable("the tenant is down")),
            false => Ok(Outcomes::all_ok()),
        }
    };
    let _worker = rig.start_batch(rig.mapping(), handler).await;
    sleep(secs(30)).await;
    assert_eq!(rig.queue.len(), 20);
}

#[tokio::test(start_paused = true)]
async fn failed_messages_that_fill_the_memory_make_room_for_new_ones() {
    let (rig, started) = (Rig::standard(), Instant::now());
    (0..100).for_each(|number| rig.send(&format!("bad{number}{}", "x".repeat(100 << 10))));
    rig.send("good");
    let handler = rig.calls.handler(|call| unavailable_if_bad_after(millis(10), call));
    let _worker = rig.sim.start(Worker::new().max_buffer(2 << 20).map(rig.mapping(), handler)).await.unwrap();
    assert!(last_good_start(&rig, 1, started).await < secs(5));
    sleep(secs(3600)).await;
    assert_eq!(rig.queue.len(), 100);
}

#[tokio::test(start_paused = true)]
async fn named_delays_do_not_open_the_breaker() {
    let rig = Rig::standard();
    send_numbered(&rig, "bad", 50);
    let worker = rig.start(rig.mapping(), |_| async { Err(Failure::retry_after(secs(20), "busy")) }).await;
    sleep(secs(1)).await;
    assert!(worker.health().is_ready());
    sleep(secs(90)).await;
    assert_eq!(rig.dead_bodies().len(), 50);
}

#[tokio::test(start_paused = true)]
async fn restarts_in_an_outage_dead_letter_nothing() {
    // With a redrive policy of five receives, only so many restarts can be outlasted.
    let cases = [(None, 3600, true), (None, 3600, false), (Some(100), 3600, true), (Some(5), 600, true)];
    for (max_receive_count, outage_s, is_clean) in cases {
        for name in ["jobs", "jobs.fifo"] {
            let rig = max_receive_count.into_iter().fold(Rig::bare(name), Rig::with_redrive);
            let failed = rig.sim.queue(&name.replace("jobs", "jobs-dlq"));
            ('a'..='t').for_each(|group| rig.send(&format!("{group}1")));
            let (mapping, ends_at) =
                (rig.mapping().dead_letter(failed.arn()), Instant::now() + secs(outage_s));
            while !rig.queue.is_empty() {
                let (connection, handler) =
                    (rig.sim.connection(), rig.calls.handler(move |call| fail_if(call.at < ends_at)));
                let worker = connection.start(Worker::new().map(mapping.clone(), handler)).await.unwrap();
                sleep(secs(45)).await;
                connection.cut_off(!is_clean);
                worker.shutdown().await.unwrap();
            }
            assert_eq!(bodies(failed.messages()), [""; 0], "{name}, {max_receive_count:?}, {is_clean}");
            assert!(ends_at.elapsed() < secs(35 * 60), "{:?}", ends_at.elapsed());
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_hour_of_outage_over_a_large_backlog_dead_letters_nothing_and_spares_most_calls() {
    let rig = Rig::standard();
    rig.sim.set_latency(millis(20));
    rig.send_many(100_000);
    let ends_at = Instant::now() + secs(3600);
    let worker = rig.start(Queue::new("jobs"), move |call| fail_if(call.at < ends_at)).await;
    sleep(secs(3599)).await;
    assert_eq!(worker.health().mappings[0].state, MappingState::BreakerOpen);
    assert!(rig.calls.count() < 18_000 && rig.queue.visible() > 80_000, "{} calls", rig.calls.count());
    rig.queue.drained().await;
    assert!(rig.dead_bodies().is_empty() && ends_at.elapsed() < secs(180), "{:?}", ends_at.elapsed());
}

#[tokio::test(start_paused = true)]
async fn a_slow_call_from_before_an_outage_does_not_condemn_those_that_fail_in_it() {
    let rig = Rig::fifo();
    rig.send("slow");
    let behaviour = |call: Call| async move {
        if call.body == "slow" { succeed_after(secs(30)).await } else { fail_if(true).await }
    };
    let _worker = rig.start(rig.mapping(), behaviour).await;
    sleep(secs(10)).await;
    ('a'..='r').for_each(|group| rig.send(&format!("{group}1")));
    sleep(secs(3600)).await;
    assert_eq!(rig.dead_bodies(), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn keys_of_a_shard_that_start_with_a_bad_record_delay_no_other_key() {
    let rig = Rig::standard();
    let (stream, failed) = (rig.sim.stream("events", 1), rig.sim.queue("failed"));
    (0..5).for_each(|key| _ = stream.put(&*format!("stuck{key}"), format!("bad{key}")));
    (0..500).for_each(|number| _ = stream.put(&*format!("stuck{}", number % 5), "behind"));
    let mapping = stream_mapping(&failed);
    let handler = rig.calls.handler(|call| fail_if(is_bad(&call)));
    let _worker = rig.sim.start(Worker::new().map(mapping, handler)).await.unwrap();
    sleep(secs(30)).await;
    let sent_at = Instant::now();
    (0..200).for_each(|number| _ = stream.put(&*format!("key{number}"), format!("good{number}")));
    assert!(last_good_start(&rig, 200, sent_at).await < secs(2));
    stream.drained("app").await;
    assert!(failed.len() == 5 && sent_at.elapsed() < secs(60));
}

/// Twenty busy FIFO groups, whose handler fails at once while `is_down` says so.
async fn dead_letters_of_busy_groups(
    is_down: impl Fn(Duration) -> bool + Send + Sync + 'static,
) -> Vec<String> {
    let (rig, started) = (Rig::fifo(), Instant::now());
    rig.sim.set_latency(millis(20));
    (10..90).for_each(|number| ('a'..='t').for_each(|group| rig.send(&format!("{group}{number}"))));
    let behaviour = move |call: Call| {
        let is_down = is_down(call.at - started);
        async move {
            fail_if(is_down).await?;
            succeed_after(millis(30 + u64::from(call.body.as_bytes()[0]) % 40)).await
        }
    };
    let _worker = rig.start(rig.mapping().concurrency(20), behaviour).await;
    rig.queue.drained().await;
    rig.dead_bodies()
}

#[tokio::test(start_paused = true)]
async fn calls_that_are_in_flight_when_an_outage_begins_do_not_hide_it() {
    for begins in [1000, 1013, 1500].map(millis) {
        let dead = dead_letters_of_busy_groups(move |time| (begins..secs(1800)).contains(&time)).await;
        assert_eq!(dead, [""; 0]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_dependency_that_falls_again_as_it_recovers_dead_letters_nothing() {
    let rig = Rig::standard();
    rig.send_many(500);
    let (started, served) = (Instant::now(), std::sync::atomic::AtomicUsize::new(0));
    // After five minutes it serves twenty calls, and then is down for half an hour more.
    let behaviour = move |call: Call| {
        let is_brief_recovery = call.at - started > secs(300) && served.fetch_add(1, Relaxed) < 20;
        fail_if(!is_brief_recovery && call.at - started < secs(2100))
    };
    let _worker = rig.start(rig.mapping(), behaviour).await;
    rig.queue.drained().await;
    assert_eq!(rig.dead_bodies(), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn bad_records_from_the_day_before_leave_the_next_outage_its_full_patience() {
    let rig = Rig::standard();
    send_numbered(&rig, "bad", 10);
    let ends_at = Instant::now() + secs(6 * 3600 + 1800);
    let worker = rig.start(rig.mapping(), move |call| fail_if(is_bad(&call) || call.at < ends_at)).await;
    sleep(secs(6 * 3600)).await;
    assert!(rig.queue.is_empty() && worker.health().is_ready());
    send_numbered(&rig, "good", 100);
    rig.queue.drained().await;
    assert_eq!(rig.dead_bodies().len(), 10);
}

#[tokio::test(start_paused = true)]
async fn healthy_traffic_that_fills_the_memory_costs_a_waiting_message_no_receive() {
    let rig = Rig::standard();
    rig.send("bad");
    (0..200).for_each(|number| rig.send(&format!("good{number}{}", "x".repeat(100 << 10))));
    let handler = rig.calls.handler(|call| unavailable_if_bad_after(secs(5), call));
    let worker = Worker::new().max_buffer(1 << 20).map(rig.mapping().concurrency(100), handler);
    let _worker = rig.sim.start(worker).await.unwrap();
    sleep(secs(600)).await;
    assert_eq!(rig.receive_counts(), [1]);
}

#[tokio::test(start_paused = true)]
async fn an_outage_over_a_few_groups_for_each_worker_dead_letters_nothing() {
    let rig = Rig::fifo();
    let outage = Instant::now() + secs(10)..Instant::now() + secs(1800);
    let mut workers = Vec::new();
    for _ in 0..4 {
        let outage = outage.clone();
        workers.push(rig.start(rig.mapping(), move |call| fail_if(outage.contains(&call.at))).await);
    }
    for (number, group) in ('a'..='h').cycle().take(40).enumerate() {
        rig.send(&format!("{group}{number}"));
        sleep(secs(3)).await;
    }
    rig.queue.drained().await;
    assert_eq!(rig.dead_bodies(), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn on_a_standard_queue_a_good_message_waits_one_backoff_for_the_bad_one_in_its_batch() {
    let (rig, started) = (Rig::standard(), Instant::now());
    rig.sim.set_latency(millis(20));
    (0..200)
        .for_each(|number| rig.send(&format!("{}{number}", if number % 20 == 0 { "bad" } else { "good" })));
    let poisoned = |records: Vec<Record<Text>>| async move {
        fail_if(records.iter().any(|record| record.body.0.starts_with("bad"))).await.map(Outcomes::from)
    };
    let _worker = rig.start_batch(rig.mapping(), poisoned).await;
    tokio::time::sleep_until(started + secs(15)).await;
    assert_eq!(rig.queue.len(), 10);
}

#[tokio::test(start_paused = true)]
async fn an_outage_on_a_stream_with_few_keys_or_little_traffic_dead_letters_nothing() {
    for (keys, gap) in [(2, millis(500)), (1000, secs(5)), (1000, secs(12))] {
        let rig = Rig::standard();
        let (stream, failed) = (rig.sim.stream("events", 1), rig.sim.queue("failed"));
        let outage = Instant::now() + secs(20)..Instant::now() + secs(200);
        let handler = rig.calls.handler(move |call| fail_if(outage.contains(&call.at)));
        let _worker = rig.sim.start(Worker::new().map(stream_mapping(&failed), handler)).await.unwrap();
        for number in 0..secs(240).div_duration_f64(gap) as usize {
            stream.put(&*format!("key{}", number % keys), "good");
            sleep(gap).await;
        }
        stream.drained("app").await;
        assert_eq!(failed.len(), 0, "{keys} keys, {gap:?} apart");
    }
}

fn stream_mapping(failed: &pollwright::sim::SimQueue) -> pollwright::Stream {
    let stream = pollwright::Stream::new("events").consumer("app");
    stream.starting_position(pollwright::StartingPosition::TrimHorizon).dead_letter(failed.arn())
}

#[tokio::test(start_paused = true)]
async fn a_short_outage_does_not_clear_records_that_are_known_to_be_bad() {
    let (rig, started) = (Rig::fifo(), Instant::now());
    rig.send("a1 b1 c1 d1 e1 good");
    let behaviour = move |call: Call| async move {
        match &*call.body {
            "z1" if call.at < started + secs(21) => Err(Failure::unavailable("a blip")),
            body => fail_if(!matches!(body, "good" | "z1")).await,
        }
    };
    let _worker = rig.start(rig.mapping(), behaviour).await;
    sleep(secs(20)).await;
    rig.send("z1");
    rig.queue.drained().await;
    assert!(rig.dead_bodies().len() == 5 && started.elapsed() < secs(300), "{:?}", started.elapsed());
}
