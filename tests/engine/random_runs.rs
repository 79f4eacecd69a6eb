//! Seeded runs of two workers, with random settings, handler behaviour, AWS faults and a redeploy.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use fastrand::Rng;
use pollwright::sim::{Fault, Operation};
use pollwright::{Failure, Handle, Outcomes, Record, Text};
use tokio::time::Instant;

use crate::support::*;

const MESSAGES_PER_GROUP: usize = 12;

/// Each body that a handler finished, in the order that it did.
type Finished = Arc<Mutex<Vec<String>>>;

/// Bodies that end in 7 never pass. Any other may be slow, and may fail now and then.
async fn work(body: String, rng: &Mutex<Rng>, finished: &Finished) -> Result<(), Failure> {
    let (time, dice) = {
        let mut rng = rng.lock().unwrap();
        (if rng.u8(..12) == 0 { secs(rng.u64(..15)) } else { millis(rng.u64(..300)) }, rng.u8(..20))
    };
    sleep(time).await;
    reject_if(body.ends_with('7')).await?;
    match dice {
        0 => return Err(Failure::unavailable("down")),
        1..=3 => return Err("flaky".into()),
        _ => finished.lock().unwrap().push(body),
    }
    Ok(())
}

async fn start_worker(rig: &Rig, rng: &mut Rng, finished: &Finished) -> Handle {
    let mapping = rig.mapping().concurrency(rng.usize(1..8)).breaker(rng.bool()).backoff(secs(1), secs(20));
    let (dice, finished) = (Arc::new(Mutex::new(rng.fork())), Arc::clone(finished));
    if rng.bool() {
        let handler = move |call: Call| {
            let (dice, finished) = (Arc::clone(&dice), Arc::clone(&finished));
            async move { work(call.body, &dice, &finished).await }
        };
        return rig.start(mapping, handler).await;
    }
    let handler = move |records: Vec<Record<Text>>| {
        let (dice, finished) = (Arc::clone(&dice), Arc::clone(&finished));
        async move {
            let mut outcomes = Outcomes::new();
            for record in &records {
                if !outcomes.is_blocked(record) {
                    outcomes.set(record, work(record.body.0.clone(), &dice, &finished).await);
                }
            }
            Ok(outcomes)
        }
    };
    rig.start_batch(mapping.batch_size(rng.usize(1..15)).batching_window(millis(rng.u64(..3000))), handler)
        .await
}

async fn run(seed: u64) -> Vec<String> {
    let (mut rng, finished) = (Rng::with_seed(seed), Finished::default());
    let (is_fifo, has_faults) = (seed.is_multiple_of(2), !seed.is_multiple_of(3));
    let rig = Rig::bare(if is_fifo { "jobs.fifo" } else { "jobs" }).with_redrive(1000);
    let queue = rig.queue.clone().with_visibility_timeout(secs(rng.u64(4..30)));
    rig.sim.set_latency(millis(rng.u64(..100)));
    let sent: Vec<String> = (10..10 + MESSAGES_PER_GROUP)
        .flat_map(|n| ['a', 'b', 'c', 'd'].map(|group| format!("{group}{n}")))
        .collect();
    rig.send(&sent.join(" "));

    let (first, _second) =
        (start_worker(&rig, &mut rng, &finished).await, start_worker(&rig, &mut rng, &finished).await);
    for _ in 0..if has_faults { 12 } else { 0 } {
        let operation =
            rng.choice([Operation::Receive, Operation::Delete, Operation::ChangeVisibility, Operation::Send]);
        let fault = rng.choice(PASSING_FAULTS);
        let (operation, fault) = (operation.unwrap(), fault.unwrap());
        // The one known gap in FIFO order, which docs/guarantees.md describes.
        let splits_a_group =
            is_fifo && operation == Operation::Delete && matches!(fault, Fault::FailEntry | Fault::OmitEntry);
        rig.sim.fail(operation, if splits_a_group { Fault::ServerError } else { fault }, rng.usize(1..4));
    }
    sleep(millis(rng.u64(..8000))).await;
    let signalled_at = Instant::now();
    first.shutdown().await.unwrap();
    // Calls are stopped 3 s before the grace ends, and what a stopped batch had finished runs again.
    let may_repeat = has_faults || signalled_at.elapsed() >= secs(22);
    let _third = start_worker(&rig, &mut rng, &finished).await;
    queue.drained().await;

    let finished = finished.lock().unwrap().clone();
    let (bad, good): (BTreeSet<_>, BTreeSet<_>) = sent.into_iter().partition(|body| body.ends_with('7'));
    assert_eq!(BTreeSet::from_iter(finished.clone()), good, "seed {seed} lost a message");
    assert_eq!(BTreeSet::from_iter(rig.dead_bodies()), bad, "seed {seed} has the wrong dead letters");
    assert!(may_repeat || finished.len() == good.len(), "seed {seed} repeated a message with no fault");
    if is_fifo {
        // A group may go back and replay, but never skips ahead of a message that has not finished.
        let mut latest = BTreeMap::new();
        for body in &finished {
            let before = good.range(..body.clone()).next_back().filter(|before| before[..1] == body[..1]);
            assert!(
                latest.insert(&body[..1], body) >= before,
                "seed {seed} ran {body} out of order: {finished:?}"
            );
        }
    }
    finished
}

#[test]
fn nothing_is_lost_order_holds_and_only_faults_repeat() {
    (0..random_runs(120)).for_each(|seed| drop(in_virtual_time(run(seed))));
}

#[test]
fn a_seed_replays_exactly() {
    for seed in [1, 2] {
        assert_eq!(in_virtual_time(run(seed)), in_virtual_time(run(seed)));
    }
}
