//! `tenant_concurrency`

use std::time::Duration;

use pollwright::sim::NewMessage;
use pollwright::{Handle, Outcomes, Queue, Record, Text, Worker};
use tokio::time::Instant;

use super::Meter;
use crate::support::*;

fn send(rig: &Rig, tenant: &str, count: usize) {
    (0..count)
        .for_each(|number| _ = rig.queue.send(NewMessage::new(format!("{tenant}{number}")).group(tenant)));
}

/// Each call takes `time`, and the meter counts those of the tenant `noisy`.
async fn start(rig: &Rig, worker: Worker, mapping: Queue, time: Duration) -> (Handle, Meter) {
    rig.sim.set_latency(millis(20));
    let noisy = Meter::default();
    let meter = noisy.clone();
    let handler = rig.calls.handler(move |call| {
        let meter = if call.body.starts_with("noisy") { meter.clone() } else { Meter::default() };
        async move {
            meter.during(sleep(time)).await;
            Ok(())
        }
    });
    (rig.sim.start(worker.map(mapping, handler)).await.unwrap(), noisy)
}

/// Sends a message of another tenant, and returns how long it takes to start.
async fn wait_of_quiet_tenant(rig: &Rig, tenant: &str) -> Duration {
    let sent_at = Instant::now();
    send(rig, tenant, 1);
    loop {
        sleep(secs(1)).await;
        if let Some(call) = rig.calls.of(&format!("{tenant}0")).first() {
            return call.at - sent_at;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_noisy_tenant_gets_its_calls_and_no_more_while_a_quiet_one_passes_it() {
    for is_capped in [true, false] {
        let (rig, started) = (Rig::standard(), Instant::now());
        send(&rig, "noisy", 2000);
        let mapping = if is_capped { rig.mapping().tenant_concurrency(3) } else { rig.mapping() };
        let (_worker, noisy) = start(&rig, Worker::new(), mapping, secs(1)).await;
        let waited = wait_of_quiet_tenant(&rig, "quiet").await;
        assert_eq!(waited < secs(15), is_capped, "{waited:?}");
        assert!(rig.receive_counts().iter().all(|&count| count <= 1));
        rig.queue.drained().await;
        assert_eq!(noisy.read().peak, if is_capped { 3 } else { 10 });
        assert!(started.elapsed() < secs(680) && rig.calls.count() == 2001, "{:?}", started.elapsed());
    }
}

#[tokio::test(start_paused = true)]
async fn a_backlog_larger_than_the_buffer_blocks_no_other_tenant_and_spends_no_attempt() {
    for time in [millis(200), secs(3)] {
        let (rig, started) = (Rig::standard(), Instant::now());
        send(&rig, "noisy", 3000);
        let small = Worker::new().max_buffer(1 << 20);
        let (worker, noisy) = start(&rig, small, rig.mapping().tenant_concurrency(2), time).await;
        let mut round = 0;
        while rig.queue.len() > 10 {
            round += 1;
            let waited = wait_of_quiet_tenant(&rig, &format!("quiet{round}-")).await;
            assert!(waited < secs(30), "{waited:?} in round {round} with calls of {time:?}");
            assert!(worker.health().mappings[0].held <= 1300);
            sleep(100 * time).await;
        }
        rig.queue.drained().await;
        assert!(started.elapsed() < 1800 * time, "{:?} with calls of {time:?}", started.elapsed());
        assert_eq!((noisy.read().peak, noisy.read().finished), (2, 3000));
        assert!(rig.calls.all().iter().all(|call| call.attempt == 1) && rig.dead_bodies().is_empty());
    }
}

#[tokio::test(start_paused = true)]
async fn a_message_that_was_given_back_still_gets_all_its_attempts() {
    let rig = Rig::standard();
    send(&rig, "noisy", 1500);
    let handler = rig.calls.handler(|call| fail_if_after(millis(200), call.body.ends_with("00")));
    let worker = Worker::new().max_buffer(1 << 20).map(rig.mapping().tenant_concurrency(2), handler);
    let _worker = rig.sim.start(worker).await.unwrap();
    rig.queue.drained().await;
    assert_eq!(rig.dead_bodies().len(), 14);
    for body in rig.dead_bodies() {
        assert_eq!(rig.calls.attempts(&body), [1, 2, 3, 4, 5]);
    }
}

async fn fail_if_after(time: Duration, condition: bool) -> Result<(), pollwright::Failure> {
    sleep(time).await;
    fail_if(condition).await
}

#[tokio::test(start_paused = true)]
async fn deploys_do_not_send_a_waiting_backlog_to_the_dead_letters() {
    for max_receive_count in [3, 5] {
        let rig = Rig::bare("jobs").with_redrive(max_receive_count);
        send(&rig, "noisy", 1000);
        for _ in 0..8 {
            let (worker, _) = start(&rig, Worker::new(), rig.mapping().tenant_concurrency(2), secs(1)).await;
            sleep(secs(40)).await;
            worker.shutdown().await.unwrap();
        }
        let _worker = start(&rig, Worker::new(), rig.mapping().tenant_concurrency(2), secs(1)).await;
        rig.queue.drained().await;
        assert_eq!((rig.dead_bodies().len(), rig.calls.count()), (0, 1000));
    }
}

#[tokio::test(start_paused = true)]
async fn a_batch_counts_once_for_each_tenant_in_it() {
    let rig = Rig::standard();
    for round in 0..30 {
        send(&rig, "noisy", 30);
        send(&rig, &format!("quiet{round}-"), 3);
    }
    let (noisy, started) = (Meter::default(), Instant::now());
    let meter = noisy.clone();
    let handler = move |records: Vec<Record<Text>>| {
        let has_noisy = records.iter().any(|record| record.body.0.starts_with("noisy"));
        let meter = if has_noisy { meter.clone() } else { Meter::default() };
        async move {
            meter.during(sleep(secs(5))).await;
            Ok(Outcomes::all_ok())
        }
    };
    let _worker =
        rig.start_batch(rig.mapping().tenant_concurrency(2).batching_window(secs(1)), handler).await;
    rig.queue.drained().await;
    assert_eq!((noisy.read().peak, rig.calls.count()), (2, 990));
    assert!(noisy.read().finished <= 95, "its batches should be full: {:?}", noisy.read());
    let mut quiet = rig.calls.all().into_iter().filter(|call| call.body.starts_with("quiet"));
    assert!(quiet.all(|call| call.at - started < secs(15)));
}

#[tokio::test(start_paused = true)]
async fn messages_with_no_group_and_many_small_tenants_are_not_slowed() {
    for has_groups in [false, true] {
        let mut times = Vec::new();
        for is_capped in [false, true] {
            let (rig, started) = (Rig::standard(), Instant::now());
            let mut rng = fastrand::Rng::with_seed(1);
            for _ in 0..1000 {
                if has_groups { send(&rig, &format!("t{}-", rng.u8(..30)), 1) } else { rig.send("plain") }
            }
            let mapping = if is_capped { rig.mapping().tenant_concurrency(1) } else { rig.mapping() };
            let _worker = start(&rig, Worker::new(), mapping, millis(200)).await;
            rig.queue.drained().await;
            times.push(started.elapsed());
        }
        assert!(times[1] <= times[0].mul_f64(1.1), "{times:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_fifo_queue_is_refused() {
    let rig = Rig::fifo();
    let worker = Worker::new().map(rig.mapping().tenant_concurrency(2), rig.calls.handler(succeed));
    let message = rig.sim.start(worker).await.unwrap_err().to_string();
    assert!(message.contains("`tenant_concurrency` is for standard queues"), "{message}");
}

#[tokio::test(start_paused = true)]
async fn a_quiet_tenant_passes_two_noisy_ones_that_fill_the_calls_between_them() {
    let rig = Rig::standard();
    send(&rig, "noisy-a", 500);
    send(&rig, "noisy-b", 500);
    let (_worker, noisy) = start(&rig, Worker::new(), rig.mapping().tenant_concurrency(5), secs(1)).await;
    sleep(secs(10)).await;
    let waited = wait_of_quiet_tenant(&rig, "quiet").await;
    assert!(waited < secs(3), "{waited:?}");
    assert_eq!(noisy.read().peak, 10);
}

#[tokio::test(start_paused = true)]
async fn tenants_take_turns_in_a_share_that_is_under_their_limit() {
    let (rig, urgent) = (Rig::standard(), Meter::default());
    let queue = rig.sim.queue("urgent");
    (0..1000).for_each(|_| _ = queue.send("now"));
    send(&rig, "noisy", 500);
    let handler = urgent.handler(&Meter::default(), secs(1));
    let worker = Worker::new().concurrency(10).map(Queue::new("urgent").weight(4), handler);
    let (_worker, noisy) = start(&rig, worker, rig.mapping().tenant_concurrency(5), secs(1)).await;
    sleep(secs(10)).await;
    let waited = wait_of_quiet_tenant(&rig, "quiet").await;
    assert!(waited < secs(5), "{waited:?}");
    let [urgent, noisy] = super::finished_in(secs(20), [&urgent, &noisy]).await;
    assert!(urgent >= 150 && noisy >= 36, "{urgent} and {noisy}");
}

#[tokio::test(start_paused = true)]
async fn deploys_do_not_use_up_the_attempts_of_a_waiting_backlog() {
    let rig = Rig::bare("jobs").with_redrive(100);
    send(&rig, "noisy", 500);
    for _ in 0..8 {
        let (worker, _) = start(&rig, Worker::new(), rig.mapping().tenant_concurrency(2), secs(1)).await;
        sleep(secs(10)).await;
        worker.shutdown().await.unwrap();
    }
    let counts = rig.receive_counts();
    let suspects = counts.iter().filter(|&&count| count > 5).count();
    assert!(counts.len() > 200 && suspects < 50, "{suspects} of {}", counts.len());
}

#[tokio::test(start_paused = true)]
async fn a_suspect_does_not_wait_behind_its_tenants_backlog() {
    let rig = Rig::bare("jobs").with_redrive(100);
    rig.queue.send(NewMessage::new("suspect").group("noisy"));
    for round in 1..=5 {
        let worker = rig.start(rig.mapping(), |_| succeed_after(secs(3600))).await;
        rig.calls.reach(round).await;
        worker.shutdown().await.ok();
    }
    send(&rig, "noisy", 300);
    let _worker = start(&rig, Worker::new(), rig.mapping().tenant_concurrency(1), secs(1)).await;
    sleep(secs(60)).await;
    assert_eq!(rig.calls.of("suspect").len(), 6);
}

#[tokio::test(start_paused = true)]
async fn a_shutdown_on_the_last_receive_leaves_a_message_all_its_attempts() {
    for (passes_at, dead) in [(3, 0), (4, 1)] {
        let rig = Rig::bare("jobs").with_redrive(3);
        send(&rig, "flaky", 1);
        for deploy in 1..=3 {
            let mapping = rig.mapping().tenant_concurrency(2).breaker(false);
            let worker = rig.start(mapping, move |call| fail_if(call.attempt < passes_at)).await;
            rig.calls.reach(deploy).await;
            worker.shutdown().await.unwrap();
        }
        assert_eq!(rig.calls.attempts("flaky0"), [1, 1, 1, 2, 3]);
        assert_eq!((rig.queue.len(), rig.dead_bodies().len()), (0, dead));
    }
}
