use std::time::{Duration, UNIX_EPOCH};

use super::*;

const RECORDS: usize = 300;
const AMPLE: usize = 1 << 20;

fn position(n: usize) -> ShardPosition {
    ShardPosition {
        sequence: (95 + n / 3).to_string().into(),
        sub_sequence: (n % 3 < 2).then_some(n as u32 % 3),
    }
}

/// A checkpoint as a worker of the first release stores it again: with only the fields that it knows.
fn first_release(checkpoint: Checkpoint) -> Checkpoint {
    Checkpoint { runs: None, quiet_until_ms: None, ..checkpoint }
}

/// Hands a shard from owner to owner. Each reads part of it, and finishes a random part of that, in
/// order within each key. Returns how many records ran twice.
fn repeats_over_handovers(seed: u64, most_bytes: usize, has_old_workers: bool) -> usize {
    let mut rng = fastrand::Rng::with_seed(seed);
    let keys = rng.choice([4, 30, 10_000]).unwrap();
    let shard: Vec<Option<Arc<str>>> = (0..RECORDS)
        .map(|_| Some(rng.usize(..=keys)).filter(|&key| key > 0).map(|key| key.to_string().into()))
        .collect();
    let mut stored = Checkpoint::default();
    let mut finished = BTreeSet::new();
    let mut repeats = 0;
    let mut latest = BTreeMap::new();
    for owner in 0..=12 {
        let is_last = owner == 12;
        if has_old_workers && rng.bool() {
            stored = first_release(stored);
        }
        let mut tracker = CheckpointTracker::resume(stored, false);
        let mut stuck = BTreeSet::new();
        for (n, key) in shard.iter().enumerate().take(if is_last { RECORDS } else { rng.usize(..RECORDS) }) {
            if !tracker.read(Token(n as u64), key.as_ref(), position(n), UNIX_EPOCH) {
                assert!(finished.contains(&n), "seed {seed} skipped record {n}");
            } else if !is_last && (rng.u8(..6) == 0 || stuck.contains(key)) {
                stuck.extend(key.is_some().then(|| key.clone()));
            } else {
                tracker.finish(Token(n as u64));
                repeats += usize::from(!finished.insert(n));
                let before = shard[..n].iter().rposition(|other| key.is_some() && other == key);
                assert!(latest.insert(key, n) >= before, "seed {seed} ran record {n} too early");
            }
        }
        let json = serde_json::to_string(&tracker.checkpoint(most_bytes)).unwrap();
        assert!(json.len() <= most_bytes.max(FEW_KEYS * KEY_SIZE), "{json}");
        stored = serde_json::from_str(&json).unwrap();
    }
    assert_eq!(
        (finished.len(), stored.resume_after()),
        (RECORDS, Some(&position(RECORDS - 1))),
        "seed {seed}"
    );
    repeats
}

#[test]
fn a_handover_neither_skips_nor_repeats() {
    assert_eq!((0..200).map(|seed| repeats_over_handovers(seed, AMPLE, false)).sum::<usize>(), 0);
}

#[test]
fn a_checkpoint_that_was_cut_down_repeats_but_never_skips() {
    assert!((0..200).map(|seed| repeats_over_handovers(seed, 360, false)).sum::<usize>() > 0);
}

#[test]
fn a_worker_that_knows_no_runs_repeats_but_never_skips() {
    assert!((0..200).map(|seed| repeats_over_handovers(seed, AMPLE, true)).sum::<usize>() > 0);
}

#[test]
fn a_success_behind_a_record_that_was_given_back_runs_again_after_it() {
    let read = |tracker: &mut CheckpointTracker, n: usize| {
        let key = if n < 18 { n.to_string() } else { "shared".into() };
        tracker.read(Token(n as u64), Some(&key.into()), position(n), UNIX_EPOCH)
    };
    for is_given_back in [true, false] {
        let mut tracker = CheckpointTracker::resume(Checkpoint::default(), false);
        (0..20).for_each(|n| _ = read(&mut tracker, n));
        tracker.finish(Token(17));
        tracker.leave_open(Token(18));
        tracker.finish(Token(19));
        if !is_given_back {
            tracker.finish(Token(18));
        }
        let mut next = CheckpointTracker::resume(tracker.checkpoint(AMPLE), false);
        let runs_again: Vec<bool> = (0..20).map(|n| read(&mut next, n)).collect();
        assert_eq!(runs_again[16..], [true, false, is_given_back, is_given_back]);
    }
}

#[test]
fn an_empty_page_only_ever_moves_the_time_forward() {
    let mut tracker = CheckpointTracker::resume(Checkpoint::default(), false);
    [5, 9, 7].into_iter().for_each(|ms| tracker.read_up_to(UNIX_EPOCH + Duration::from_millis(ms)));
    assert_eq!(tracker.checkpoint(AMPLE).as_of_ms, Some(9));
}

#[test]
fn a_silence_ends_a_minute_before_the_first_unfinished_record() {
    let mut tracker = CheckpointTracker::resume(Checkpoint::default(), false);
    let minutes = |n: u64| n * 60_000;
    for (n, minute) in [(0, 10), (1, 100), (2, 100)] {
        tracker.read(Token(n as u64), None, position(n), time_of(minutes(minute)).unwrap());
    }
    tracker.caught_up(time_of(minutes(500)).unwrap());
    let ends = [0, 1, 2].map(|token| {
        tracker.finish(Token(token));
        tracker.checkpoint(AMPLE).quiet_until_ms
    });
    assert_eq!(ends, [Some(minutes(99)), None, Some(minutes(499))]);
}

/// Which of these records run, after an owner that read 0 to 99 and left the first ten unfinished.
fn run_after_runs(records: impl Iterator<Item = usize>) -> Vec<usize> {
    let read =
        |tracker: &mut CheckpointTracker, n| tracker.read(Token(n as u64), None, position(n), UNIX_EPOCH);
    let mut tracker = CheckpointTracker::resume(Checkpoint::default(), false);
    (0..100).for_each(|n| _ = read(&mut tracker, n));
    (10..100).for_each(|n| tracker.finish(Token(n)));
    let mut next = CheckpointTracker::resume(tracker.checkpoint(AMPLE), false);
    records.filter(|&n| read(&mut next, n)).collect()
}

#[test]
fn runs_apply_only_from_their_first_record_to_their_last() {
    assert_eq!(run_after_runs(0..102), Vec::from_iter((0..10).chain(100..102)));
    assert_eq!(run_after_runs(5..102), Vec::from_iter(5..102));
    assert_eq!(run_after_runs((0..10).chain(100..150)), Vec::from_iter((0..10).chain(100..150)));
}

#[test]
fn a_dead_letter_in_a_window_leaves_nothing_behind() {
    let mut tracker = CheckpointTracker::resume(Checkpoint::default(), true);
    tracker.read(Token(0), Some(&"key".into()), position(0), UNIX_EPOCH);
    tracker.leave_open(Token(0));
    tracker.fold(Token(0));
    assert!(tracker.gaps.is_empty() && tracker.all_finished());
}

#[test]
fn every_folded_record_is_forgotten_and_the_first_dates_the_checkpoint() {
    let mut tracker = CheckpointTracker::resume(Checkpoint::default(), true);
    for (n, ms) in [(0, 5), (1, 7), (2, 9)] {
        tracker.read(Token(n as u64), None, position(n), time_of(ms).unwrap());
        tracker.fold(Token(n as u64));
    }
    assert!(tracker.all_finished());
    let checkpoint = tracker.checkpoint(AMPLE);
    assert_eq!((checkpoint.through, checkpoint.as_of_ms), (None, Some(5)));
}
