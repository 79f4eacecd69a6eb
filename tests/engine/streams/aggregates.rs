//! KPL aggregates.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use md5::{Digest, Md5};
use pollwright::{Binary, Record, Worker};
use proptest::prelude::*;

use super::Rig;
use crate::support::{
    Calls, all_succeed, fail_if, in_virtual_time, millis, secs, seeded, sleep, succeed, succeed_after,
};

/// `a1 b1 a2 b2 a3`, each keyed by its letter, as aws-kinesis-agg 1.2.3 packs them.
pub fn aggregate() -> Vec<u8> {
    base64_simd::STANDARD
        .decode_to_vec(
            "84mawgoBYQoBYhoGCAAaAmExGgYIARoCYjEaBggAGgJhMhoGCAEaAmIyGgYIABoCYTOpWUGqeB2Yu2eILdUQ7SiH",
        )
        .unwrap()
}

#[tokio::test(start_paused = true)]
async fn each_record_inside_has_its_own_key_and_its_own_fate() {
    let rig = Rig::new(1);
    rig.stream.put("outer", aggregate());
    let _worker = rig.start(rig.dead_lettering().max_attempts(2), |call| fail_if(call.body == "a2")).await;
    rig.drained().await;
    assert_eq!(rig.calls.bodies(), ["a1", "b1", "a2", "b2", "a2", "a3"]);
    let letter = rig.letters().remove(0);
    assert_eq!(
        (&letter.data[..], letter.sub_sequence, letter.partition_key.as_deref()),
        (&b"a2"[..], Some(2), Some("a"))
    );
}

#[tokio::test(start_paused = true)]
async fn after_a_crash_in_the_middle_only_the_remaining_records_are_delivered() {
    let rig = Rig::new(1);
    rig.stream.put("outer", aggregate());
    let crashing = rig.machine();
    let _crashed = crashing
        .start(rig.mapping(), |call| succeed_after(secs(if call.body == "a2" { 600 } else { 0 })))
        .await;
    sleep(secs(5)).await;
    crashing.sim.cut_off(true);

    let successor = Rig { calls: Calls::default(), ..rig.machine() };
    let _worker = successor.start(rig.mapping(), succeed).await;
    rig.drained().await;
    assert_eq!(successor.calls.bodies(), ["a2", "a3"]);
}

proptest! {
    #![proptest_config(seeded(40))]

    #[test]
    fn a_damaged_aggregate_is_delivered_as_plain_bytes(place in 0..aggregate().len(), flip in 1..=255_u8, is_cut: bool) {
        let mut damaged = aggregate();
        if is_cut { damaged.truncate(place + 1 - usize::from(place > 0)) } else { damaged[place] ^= flip }
        let delivered = in_virtual_time(async {
            let (rig, (sender, mut bodies)) = (Rig::new(1), tokio::sync::mpsc::unbounded_channel());
            rig.stream.put("k", damaged.clone());
            let handler = move |record: Record<Binary>| std::future::ready(sender.send(record.body.0).map_err(Into::into));
            let _worker = rig.sim.start(Worker::new().map(rig.mapping(), handler)).await.unwrap();
            bodies.recv().await.unwrap()
        });
        prop_assert_eq!(delivered, damaged);
    }
}

/// An aggregate of so many records of 50 bytes, which take turns among 100 keys.
fn aggregate_of(records: usize) -> Vec<u8> {
    let keys = (0..100).flat_map(|key| [0x0A, 2, b'a' + key / 26, b'a' + key % 26]);
    let inner = |key| [0x1A, 54, 0x08, key, 0x1A, 50].into_iter().chain([b'x'; 50]);
    let message: Vec<u8> = keys.chain((0..100).cycle().take(records).flat_map(inner)).collect();
    [&[0xF3, 0x89, 0x9A, 0xC2][..], &message, &Md5::digest(&message)].concat()
}

#[tokio::test(start_paused = true)]
async fn small_records_are_read_faster_than_a_shard_takes_them_in() {
    for shards in [1, 64] {
        let (rig, data) = (Rig::new(shards), pollwright::Bytes::from(aggregate_of(100)));
        rig.sim.set_latency(millis(20));
        let (mebibytes, count) = (4, Arc::new(AtomicUsize::new(0)));
        let aggregates = (mebibytes << 20) / data.len();
        (0..aggregates).for_each(|_| _ = rig.stream.put("hot", data.clone()));
        let add = |count: Arc<AtomicUsize>, records: Vec<Record<Binary>>| async move {
            assert!(records.iter().all(|record| record.body.0[..] == [b'x'; 50]));
            count.fetch_add(records.len(), Relaxed);
            Ok(())
        };
        let worker = Worker::new().map_batch(rig.mapping(), pollwright::with_state(count.clone(), add));
        let _worker = rig.sim.start(worker).await.unwrap();
        sleep(secs(3)).await;
        assert_eq!(
            (count.load(Relaxed), rig.stream.throttled_reads()),
            (aggregates * 100, 0),
            "{shards} shards"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn aggregates_are_opened_only_as_far_as_the_memory_goes() {
    let rig = Rig::new(1);
    (0..200).for_each(|_| _ = rig.stream.put("hot", aggregate_of(100)));
    let handler = rig.calls.handler(|_| succeed_after(secs(1)));
    let worker = rig.sim.start(Worker::new().max_buffer(1 << 20).map(rig.mapping(), handler)).await.unwrap();
    for _ in 0..10 {
        sleep(secs(10)).await;
        assert!((1..1300).contains(&worker.health().mappings[0].held));
    }
}

#[tokio::test(start_paused = true)]
async fn an_aggregate_that_fills_its_shards_memory_still_gives_full_batches() {
    let rig = Rig::new(2);
    rig.stream.put("hot", aggregate_of(12_000));
    let worker =
        Worker::new().max_buffer(1 << 20).map_batch(rig.mapping(), rig.calls.batch_handler(all_succeed));
    let _worker = rig.sim.start(worker).await.unwrap();
    rig.drained().await;
    let batches = rig.calls.batch_sizes().len();
    assert!(rig.calls.count() == 12_000 && batches < 240, "{batches} batches");
}
