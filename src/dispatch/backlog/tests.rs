use std::sync::Arc;
use std::time::Duration;

use super::*;
use crate::record::{Message, QueueDetails, SourceDetails};
use crate::source::{Delivery, Redelivery};

const KEYS: [Option<&str>; 3] = [None, Some("a"), Some("b")];

fn job(token: u64, key: Option<&str>, size: usize) -> Job {
    let source = SourceDetails::Queue(QueueDetails::default());
    let message = Message::new(token.to_string().into(), vec![0; size].into(), key.map(Arc::from), source);
    let token = Token(token);
    let message = Arc::new(message);
    let partition = Partition::default();
    Job::new(
        Instant::now(),
        Delivery {
            token,
            message,
            attempt: 1,
            redelivery: Redelivery::default(),
            partition,
            expires_at: None,
        },
    )
}

/// The running totals are right if they match a count from nothing.
fn assert_totals(backlog: &Backlog, seed: u64) {
    let behind = |job: &Job| {
        job.key_slot.into_iter().flat_map(|slot| &backlog.key_queues[slot].behind).collect::<Vec<_>>()
    };
    let sizes: Vec<usize> =
        backlog.ready().flat_map(|job| behind(job).into_iter().chain([job])).map(|job| job.size).collect();
    assert_eq!(
        backlog.startable(),
        RecordLoad { records: sizes.len(), bytes: sizes.iter().sum() },
        "seed {seed}"
    );
    assert_eq!(backlog.ready_retries(), backlog.ready().filter(|job| job.is_retry()).count(), "seed {seed}");
    let waiting: usize = KEYS.iter().flatten().map(|key| backlog.behind(key)).sum();
    assert_eq!(
        backlog.len(),
        backlog.ready.len()
            + backlog.backing_off.values().map(BTreeMap::len).sum::<usize>()
            + backlog.lanes.values().map(Lane::len).sum::<usize>()
            + backlog.suspects.len()
            + waiting,
        "seed {seed}"
    );
}

#[test]
fn the_totals_stay_right_through_any_sequence_and_nothing_is_left_over() {
    for seed in 0..200 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut backlog = Backlog::default();
        let now = Instant::now();
        for token in 0..60 {
            let mut new = job(token, rng.choice(KEYS).unwrap(), rng.usize(1..50));
            if rng.u8(..8) == 0 {
                new.redelivery.suspicion = Suspicion::Some;
            }
            backlog.push(new);
            match rng.u8(..8) {
                0 => backlog.wake_all(),
                5 => {
                    _ = backlog
                        .set_aside_first(now, |job| (job.size % 3 > 0).then_some(LaneId::Route(job.size % 2)))
                }
                6 => backlog.let_out(|_| 1),
                4 => _ = backlog.wake_next(None),
                1 => drop(backlog.remove(&(0..5).map(|_| Token(rng.u64(..=token))).collect())),
                2 | 3 => {
                    let limit = RecordLoad { records: rng.usize(1..6), bytes: 120 };
                    let batch = backlog.take_batch(limit, |_| {});
                    assert!(
                        batch.len() <= limit.records
                            && batch.iter().map(|job| job.size).sum::<usize>() <= limit.bytes
                    );
                    assert_totals(&backlog, seed);
                    let fails = rng.bool();
                    let rest = rng.bool().then_some(now);
                    for mut job in batch.into_iter().rev() {
                        job.not_before = rest;
                        job.failed_at = rest;
                        match job.key_slot {
                            _ if fails => backlog.put_back(job),
                            slot => slot.into_iter().for_each(|slot| backlog.finish(slot)),
                        }
                    }
                }
                _ => {}
            }
            assert_totals(&backlog, seed);
        }
        backlog.remove(&(0..60).map(Token).collect());
        assert!(backlog.is_unused(), "seed {seed}");
    }
}

#[test]
fn resting_records_wake_in_the_order_that_their_backoffs_end() {
    let mut backlog = Backlog::default();
    let now = Instant::now();
    let later = now + Duration::from_secs(1);
    for (token, not_before) in [(1, later), (2, now)] {
        let mut resting = job(token, None, 1);
        resting.not_before = Some(not_before);
        backlog.push(resting);
    }
    backlog.wake_next(None);
    assert_eq!(backlog.ready().map(|job| job.token).collect::<Vec<_>>(), [Token(2)]);
    assert_eq!(backlog.next_to_wake().next(), Some((later, Partition::default(), None)));
}
