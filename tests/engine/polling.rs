//! Polls follow demand, and what is held stays bounded.

use std::time::Duration;

use pollwright::sim::{NewMessage, Operation};
use pollwright::{Queue, Worker};
use tokio::time::Instant;

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn an_idle_worker_keeps_one_long_poll_open() {
    let rig = Rig::standard();
    let _worker = rig.start(rig.mapping().concurrency(500), succeed).await;
    sleep(secs(590)).await;
    assert_eq!((rig.queue.open_polls(), rig.sim.calls(Operation::Receive)), (1, 30));
}

#[tokio::test(start_paused = true)]
async fn polls_multiply_under_a_backlog_and_fall_back_to_one() {
    let rig = Rig::standard();
    rig.sim.set_latency(millis(20));
    rig.send_many(5000);
    let started = Instant::now();
    let _worker = rig.start(rig.mapping().concurrency(200), succeed).await;
    rig.queue.drained().await;
    // One poll at a time would take ten seconds.
    assert!(started.elapsed() < secs(1), "{:?}", started.elapsed());
    let calls = rig.sim.calls(Operation::Receive) + rig.sim.calls(Operation::Delete);
    assert!(calls <= 1100, "{calls} calls");

    sleep(secs(2)).await;
    assert_eq!(rig.queue.open_polls(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_busy_worker_asks_for_ten_even_when_slots_free_one_by_one() {
    let rig = Rig::standard();
    rig.sim.set_latency(millis(10));
    rig.send_many(1000);
    let _worker = rig
        .start(rig.mapping(), |call| {
            succeed_after(millis(50 + 7 * call.body.bytes().last().unwrap() as u64 % 70))
        })
        .await;
    rig.queue.drained().await;
    assert!(rig.sim.calls(Operation::Receive) < 115, "{} receives", rig.sim.calls(Operation::Receive));
}

#[tokio::test(start_paused = true)]
async fn slow_jobs_are_left_in_the_queue_until_a_slot_is_free() {
    let rig = Rig::standard();
    rig.send_many(20);
    let _worker = rig.start(rig.mapping().concurrency(3), |_| succeed_after(secs(60))).await;
    sleep(secs(30)).await;
    for visible in [17, 14, 11] {
        assert_eq!(rig.queue.visible(), visible);
        sleep(secs(60)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn one_slow_message_does_not_idle_the_other_slots() {
    let rig = Rig::standard();
    rig.send_many(82);
    let _worker =
        rig.start(rig.mapping(), |call| succeed_after(secs(if call.body == "m0" { 100 } else { 10 }))).await;
    sleep(secs(95)).await;
    assert_eq!(bodies(rig.queue.messages()), ["m0"]);
}

#[tokio::test(start_paused = true)]
async fn the_rate_limit_slows_receiving_as_well_as_handling() {
    let rig = Rig::standard();
    rig.send_many(1000);
    let _worker = rig.start(rig.mapping().concurrency(500).rate_limit(50), succeed).await;
    for _ in 0..10 {
        sleep(secs(1)).await;
        let taken_early = 1000 - rig.queue.visible() - rig.calls.count();
        assert!(taken_early <= 50, "{taken_early} messages wait here");
    }
    let calls = rig.calls.all();
    assert!((495..=505).contains(&calls.len()), "{} calls", calls.len());
    assert!(calls.windows(51).all(|run| run[50].at - run[0].at >= millis(995)));
}

#[tokio::test(start_paused = true)]
async fn a_rate_below_one_a_second_takes_each_message_just_in_time() {
    let rig = Rig::standard();
    rig.send_many(10);
    let _worker = rig.start(rig.mapping().rate_limit(0.1), succeed).await;
    sleep(secs(35)).await;
    assert_eq!((rig.calls.count(), rig.queue.visible()), (4, 6));
}

#[tokio::test(start_paused = true)]
async fn the_buffer_limit_bounds_what_is_held_and_starves_no_mapping() {
    let rig = Rig::standard();
    let (other, other_calls) = (rig.sim.queue("other"), Calls::default());
    for _ in 0..100 {
        rig.queue.send("x".repeat(200 << 10));
    }
    let worker = Worker::new()
        .max_buffer(4 << 20)
        .map(rig.mapping().concurrency(100), rig.calls.handler(|_| succeed_after(secs(60))))
        .map(Queue::new("other"), other_calls.handler(succeed));
    let _worker = rig.sim.start(worker).await.unwrap();
    sleep(secs(10)).await;
    let held = 100 - rig.queue.visible();
    assert!((5..=20).contains(&held), "{held} held");

    other.send("small");
    sleep(secs(1)).await;
    assert_eq!(other_calls.count(), 1);
    rig.queue.drained().await;
    assert_eq!(rig.calls.count(), 100);
}

#[tokio::test(start_paused = true)]
async fn a_disabled_mapping_leaves_its_queue_alone() {
    let rig = Rig::standard();
    rig.send("a");
    let worker = rig.start(rig.mapping().enabled(false), succeed).await;
    sleep(secs(60)).await;
    assert_eq!(rig.sim.calls(Operation::Manage) + rig.sim.calls(Operation::Receive), 0);
    worker.shutdown().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn short_replies_do_not_keep_a_backlog_to_one_poll() {
    for (sizes, least_per_second) in [(7..=7, 7000.0), (1..=7, 6000.0), (1..=1, 3500.0)] {
        let rig = Rig::standard();
        rig.sim.set_latency(millis(20));
        let queue = rig.queue.clone().with_short_replies(sizes.clone());
        rig.send_many(20_000);
        let started = Instant::now();
        let _worker = rig.start(rig.mapping().concurrency(1000), |_| succeed_after(millis(100))).await;
        queue.drained().await;
        let per_second = 20_000.0 / started.elapsed().as_secs_f64();
        assert!(per_second > least_per_second, "{per_second} a second with replies of {sizes:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_trickle_is_not_taken_for_a_backlog() {
    let (rig, mut rng) = (Rig::standard(), fastrand::Rng::with_seed(1));
    rig.sim.set_latency(millis(20));
    let _worker = rig.start(rig.mapping().concurrency(160), succeed).await;
    for _ in 0..10_000 {
        sleep(millis(1)).await;
        rig.send_many(usize::from(rng.u8(..5) == 0));
    }
    // One poll at a time makes 500.
    assert!(rig.sim.calls(Operation::Receive) <= 510, "{} receives", rig.sim.calls(Operation::Receive));
}

#[tokio::test(start_paused = true)]
async fn idle_queues_take_no_memory_from_a_busy_one() {
    let mut handled = Vec::new();
    for idle in [0, 150] {
        let rig = Rig::standard();
        rig.sim.set_latency(millis(20));
        (0..1000).for_each(|_| _ = rig.queue.send("x".repeat(50_000)));
        let mut worker = Worker::new();
        for name in (0..idle).map(|number| format!("idle{number}")) {
            let _ = rig.sim.queue(&name);
            worker = worker.map(Queue::new(name), rig.calls.handler(succeed));
        }
        let busy = rig.calls.handler(|_| succeed_after(secs(1)));
        let _worker = rig.sim.start(worker.map(rig.mapping().concurrency(50), busy)).await.unwrap();
        sleep(millis(10_500)).await;
        handled.push(rig.calls.count());
    }
    assert!(handled[0] >= 500 && handled[1] * 100 >= handled[0] * 95, "{handled:?}");
}

#[tokio::test(start_paused = true)]
async fn a_jump_in_size_does_not_take_the_worker_far_past_its_buffer() {
    for name in ["jobs", "jobs.fifo"] {
        let rig = Rig::bare(name).with_redrive(5);
        rig.sim.set_latency(millis(20));
        for number in 0..3300 {
            let body = "x".repeat(if number < 3000 { 10 } else { 200 << 10 });
            rig.queue.send(NewMessage::new(body).group(format!("{}", number / 3)));
        }
        let handler =
            rig.calls.handler(|call| succeed_after(millis(if call.body.len() > 10 { 1000 } else { 1 })));
        let worker = Worker::new().max_buffer(4 << 20).map(rig.mapping().concurrency(1000), handler);
        let _worker = rig.sim.start(worker).await.unwrap();
        rig.queue.drained().await;

        let large: Vec<_> = rig.calls.all().into_iter().filter(|call| call.body.len() > 10).collect();
        let most_at_once = large.iter().map(|first| {
            large.iter().filter(|call| (first.at..first.at + secs(1)).contains(&call.at)).count()
        });
        assert!(most_at_once.max().unwrap() * (200 << 10) <= 6 << 20);
        assert!(large.len() == 300 && large.iter().all(|call| call.attempt <= 2), "{name}");
    }
}

#[tokio::test(start_paused = true)]
async fn one_small_message_in_hand_does_not_stop_a_mapping_with_little_memory() {
    let rig = Rig::standard();
    rig.send("slow");
    let handler = rig.calls.handler(|call| succeed_after(secs(if call.body == "slow" { 600 } else { 0 })));
    let mut worker = Worker::new().max_buffer(1 << 20).map(rig.mapping(), handler);
    let hog = rig.sim.queue("hog");
    (0..3).for_each(|_| _ = hog.send("x".repeat(900 << 10)));
    worker = worker.map(Queue::new("hog"), Calls::default().handler(|_| succeed_after(secs(600))));
    let _worker = rig.sim.start(worker).await.unwrap();
    sleep(secs(60)).await;
    rig.send("quick");
    sleep(secs(1)).await;
    assert_eq!(rig.calls.attempts("quick"), [1]);
}

/// Sends 200 messages a second at random, and returns the requests a message and the longest wait.
async fn trickle(interval: Duration) -> (f64, Duration) {
    let (rig, mut rng) = (Rig::standard(), fastrand::Rng::with_seed(1));
    rig.sim.set_latency(millis(20));
    let _worker = rig.start(rig.mapping().concurrency(160).poll_interval(interval), succeed).await;
    let mut sent_at = Vec::new();
    while sent_at.len() < 2000 {
        sleep(millis(1)).await;
        if rng.u8(..5) == 0 {
            rig.send(&sent_at.len().to_string());
            sent_at.push(Instant::now());
        }
    }
    rig.queue.drained().await;
    let requests = rig.sim.calls(Operation::Receive) + rig.sim.calls(Operation::Delete);
    let waits =
        rig.calls.all().into_iter().map(|call| call.at - sent_at[call.body.parse::<usize>().unwrap()]);
    (requests as f64 / 2000.0, waits.max().unwrap())
}

#[tokio::test(start_paused = true)]
async fn a_poll_interval_fills_the_polls_and_deletes_of_a_trickle() {
    let (eager, paced) = (trickle(Duration::ZERO).await, trickle(millis(50)).await);
    assert!(eager.0 > 0.3 && paced.0 <= 0.23 && paced.1 <= eager.1 + millis(70), "{eager:?} {paced:?}");
}

#[tokio::test(start_paused = true)]
async fn a_poll_interval_is_the_least_time_between_polls_with_no_backlog() {
    for rig in [Rig::standard(), Rig::fifo()] {
        let _worker = rig.start(rig.mapping().poll_interval(secs(10)), succeed).await;
        rig.show_that_calls_are_quick().await;
        let before = rig.sim.calls(Operation::Receive);
        for number in 0..50 {
            rig.send(&format!("m{number}"));
            sleep(secs(2)).await;
        }
        let polls = rig.sim.calls(Operation::Receive) - before;
        assert!((9..=11).contains(&polls) && rig.queue.len() <= 5, "{polls} polls");
    }
}

#[tokio::test(start_paused = true)]
async fn a_poll_interval_does_not_slow_a_backlog() {
    for (name, sizes) in [("jobs", 10..=10), ("jobs", 1..=7), ("jobs.fifo", 10..=10), ("jobs.fifo", 1..=7)] {
        let mut times = Vec::new();
        for interval in [Duration::ZERO, millis(50), secs(10)] {
            let rig = Rig::bare(name);
            rig.sim.set_latency(millis(20));
            let queue = rig.queue.clone().with_short_replies(sizes.clone());
            (0..1000).for_each(|number| _ = queue.send(NewMessage::new("job").group(number.to_string())));
            sleep(secs(1)).await;
            let mapping = rig.mapping().concurrency(50).poll_interval(interval);
            let (_worker, started) =
                (rig.start(mapping, |_| succeed_after(millis(100))).await, Instant::now());
            rig.calls.reach(1000).await;
            times.push(started.elapsed());
        }
        assert!(times.iter().all(|&time| time <= times[0].mul_f64(1.02)), "{name} {sizes:?}: {times:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_poll_interval_does_not_slow_the_backlog_of_one_slow_group() {
    let rig = Rig::fifo();
    rig.sim.set_latency(millis(20));
    (0..50).for_each(|_| _ = rig.queue.send(NewMessage::new("job").group("only")));
    let started = Instant::now();
    let _worker = rig.start(rig.mapping().poll_interval(secs(60)), |_| succeed_after(secs(4))).await;
    rig.queue.drained().await;
    assert!(started.elapsed() < secs(50 * 4 + 10), "{:?}", started.elapsed());
}

#[tokio::test(start_paused = true)]
async fn a_burst_waits_for_one_poll_interval_or_for_two_if_its_reply_is_cut_short() {
    for (sizes, longest) in [(10..=10, secs(6)), (1..=7, secs(16))] {
        let rig = Rig::standard();
        rig.sim.set_latency(millis(20));
        let queue = rig.queue.clone().with_short_replies(sizes.clone());
        let _worker = rig.start(rig.mapping().concurrency(200).poll_interval(secs(10)), succeed).await;
        rig.send("first");
        sleep(secs(5)).await;
        let sent_at = Instant::now();
        rig.send_many(2000);
        queue.drained().await;
        assert!(sent_at.elapsed() < longest, "{sizes:?}: {:?}", sent_at.elapsed());
    }
}
