//! KPL aggregates.

use pollwright::{Binary, Record, Worker};
use proptest::prelude::*;

use super::Rig;
use crate::support::{Calls, fail_if, in_virtual_time, secs, seeded, sleep, succeed, succeed_after};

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
