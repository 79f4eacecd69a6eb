//! A message that kills its worker is dead-lettered, and those that died with it are not.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use pollwright::sim::{Fault, NewMessage, Operation, SimQueue};
use pollwright::{Record, Text, Worker};

use crate::support::*;

/// Restarts a worker whenever a `killer` takes it down, until the queue is empty. Returns how often.
async fn crashes_until_drained(rig: &Rig, failed: &SimQueue) -> usize {
    for crashes in 0..50 {
        let (connection, is_dead) = (rig.sim.connection(), Arc::new(AtomicBool::new(false)));
        let handler = {
            let (connection, is_dead) = (connection.clone(), Arc::clone(&is_dead));
            move |record: Record<Text>| {
                let kills = record.body.0.starts_with("killer");
                let (connection, is_dead) = (connection.clone(), Arc::clone(&is_dead));
                async move {
                    // The others are still running when it strikes.
                    sleep(if kills { millis(100) } else { secs(2) }).await;
                    if kills {
                        connection.cut_off(true);
                        is_dead.store(true, Relaxed);
                    }
                    Ok(())
                }
            }
        };
        let mapping = rig.mapping().dead_letter(failed.arn());
        let _worker = connection.start(Worker::new().map(mapping, handler)).await.unwrap();
        while !is_dead.load(Relaxed) {
            if rig.queue.is_empty() {
                return crashes;
            }
            sleep(secs(1)).await;
        }
    }
    panic!("the worker is still crashing");
}

#[tokio::test(start_paused = true)]
async fn a_message_that_kills_its_worker_is_dead_lettered_alone() {
    for (name, backstop) in [("jobs", None), ("jobs", Some(100)), ("jobs.fifo", None)] {
        for place in [0, 4, 9] {
            let rig = backstop.into_iter().fold(Rig::bare(name), Rig::with_redrive);
            rig.sim.set_latency(millis(20));
            let failed = rig.sim.queue(&name.replace("jobs", "failed"));
            for number in 0..30 {
                let body = if number == place { "killer".into() } else { format!("m{number}") };
                rig.queue.send(NewMessage::new(body).group(format!("{}", number % 10)));
            }
            let crashes = crashes_until_drained(&rig, &failed).await;
            assert_eq!(bodies(failed.messages()), ["killer"], "{name}, place {place}");
            assert!(failed.messages()[0].failure().unwrap().reason.contains("kills the worker's process"));
            assert!(crashes <= if backstop.is_some() { 15 } else { 10 }, "{crashes} crashes");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn messages_between_two_that_kill_are_spared() {
    let rig = Rig::bare("jobs");
    let failed = rig.sim.queue("failed");
    rig.send("a killer1 b c killer2 d");
    crashes_until_drained(&rig, &failed).await;
    let mut dead = bodies(failed.messages());
    dead.sort();
    assert_eq!(dead, ["killer1", "killer2"]);
}

#[tokio::test(start_paused = true)]
async fn a_backlog_whose_counts_were_run_up_elsewhere_soon_runs_at_full_speed() {
    let rig = Rig::bare("jobs");
    let failed = rig.sim.queue("failed");
    rig.send_many(2000);
    let client = aws_sdk_sqs::Client::new(&rig.sim.sdk_config());
    for _ in 0..6 {
        while rig.queue.visible() > 0 {
            client
                .receive_message()
                .queue_url(rig.queue.url())
                .max_number_of_messages(10)
                .send()
                .await
                .unwrap();
        }
        rig.queue.reveal();
    }
    let started = tokio::time::Instant::now();
    let mapping = rig.mapping().dead_letter(failed.arn()).concurrency(100);
    let _worker = rig.start(mapping, |_| succeed_after(millis(100))).await;
    rig.queue.drained().await;
    // One at a time, they would take over twenty minutes.
    assert!(failed.is_empty() && started.elapsed() < secs(30), "{:?}", started.elapsed());
}

#[tokio::test(start_paused = true)]
async fn replies_that_the_network_loses_are_not_taken_for_crashes() {
    for lost_replies in 1..16 {
        let rig = Rig::bare("jobs");
        let failed = rig.sim.queue("failed");
        rig.send("a");
        rig.sim.fail(Operation::Receive, Fault::LoseReply, lost_replies);
        let mapping = rig.mapping().dead_letter(failed.arn()).visibility_timeout(secs(5));
        let _worker = rig.start(mapping, succeed).await;
        rig.queue.drained().await;
        assert!(failed.is_empty(), "after {lost_replies} lost replies");
    }
}
