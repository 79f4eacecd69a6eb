//! An outage leaves the backlog in its queue, and bad records still get through to the dead letters.

use pollwright::{Failure, MappingState, Outcomes};
use tokio::time::Instant;

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn in_an_outage_the_backlog_stays_in_its_queue_and_drains_afterwards() {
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
        assert!(rig.queue.visible() > 850, "{} visible", rig.queue.visible());
        assert!(rig.calls.batch_sizes().len() < 110, "{} calls", rig.calls.batch_sizes().len());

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
async fn a_run_of_bad_records_is_dead_lettered_once_the_breaker_has_been_open_for_fifteen_minutes() {
    let rig = Rig::standard();
    rig.send_many(8);
    let _worker = rig.start(rig.mapping(), |_| fail_if(true)).await;
    sleep(secs(15 * 60)).await;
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
