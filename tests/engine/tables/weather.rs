//! Seeded runs of a fleet through faults, roll-overs, splits and deploys, and with crashes too.

use pollwright::sim::{Fault, Operation, Sim};

use super::{Rig, losses, mapping};
use crate::support::{millis, sleep, succeed_after};

const ROUNDS: usize = 40;
const READ_FAULTS: [Fault; 6] = [
    Fault::Throttle,
    Fault::ServerError,
    Fault::Hang,
    Fault::LoseReply,
    Fault::EmptyPage,
    Fault::ExpireIterator,
];

/// Returns how many changes ran again. It fails if one is missing, or ran before an earlier one of its item.
async fn repeats_with_seed(seed: u64, has_crashes: bool) -> usize {
    let mut rng = fastrand::Rng::with_seed(seed);
    let rig = Rig::on(Sim::with_seed(seed), rng.usize(1..=3));
    rig.sim.set_latency(millis(rng.u64(..30)));
    rig.table.delay_listing(millis(rng.u64(..5000)));
    let start = async || {
        let machine = rig.machine();
        (machine.start(mapping(), |_| succeed_after(millis(200))).await, machine.sim)
    };
    let mut fleet = vec![start().await, start().await];
    let mut crashed = Vec::new();
    for round in 0..ROUNDS {
        rig.put_rounds(round..round + 1);
        sleep(millis(rng.u64(..4000))).await;
        match rng.u8(..10) {
            0 => rig.table.roll_over(),
            1 => rig.table.split(0),
            2 | 3 => rig.sim.fail(Operation::ReadShard, rng.choice(READ_FAULTS).unwrap(), rng.usize(1..4)),
            4 => rig.sim.fail(
                rng.choice([Operation::GetIterator, Operation::Manage]).unwrap(),
                Fault::Throttle,
                2,
            ),
            5 => {
                fleet.push(start().await);
                fleet.remove(0).0.shutdown().await.unwrap();
            }
            6 if has_crashes => {
                fleet[0].1.cut_off(true);
                crashed.push(fleet.remove(0));
                fleet.push(start().await);
            }
            _ => {}
        }
    }
    rig.drained().await;
    assert!(fleet.iter().all(|(worker, _)| losses(worker) == 0), "seed {seed}");
    rig.repeats_in_rounds(ROUNDS)
}

#[tokio::test(start_paused = true)]
async fn faults_and_deploys_lose_reorder_and_repeat_nothing() {
    for seed in 0..6 {
        assert_eq!(repeats_with_seed(seed, false).await, 0, "seed {seed}");
    }
}

#[tokio::test(start_paused = true)]
async fn crashes_lose_and_reorder_nothing() {
    for seed in 10..16 {
        repeats_with_seed(seed, true).await;
    }
}
