//! Seeded runs with random joins, deploys, crashes, resharding, handler failures and AWS faults.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use fastrand::Rng;
use pollwright::sim::{Fault, Operation, Sim};
use pollwright::{Failure, Handle, Outcomes, Record, Text};

use super::Rig;
use crate::support::{Call, in_virtual_time, millis, secs, sleep};

const ROUNDS: usize = 25;

#[derive(Clone)]
struct Work {
    finished: Arc<Mutex<Vec<String>>>,
    dice: Arc<Mutex<Rng>>,
}

impl Work {
    async fn on(self, body: String) -> Result<(), Failure> {
        let dice = self.dice.lock().unwrap().u64(..100);
        sleep(millis(dice)).await;
        if dice < 4 {
            return Err("flaky".into());
        }
        self.finished.lock().unwrap().push(body);
        Ok(())
    }

    async fn on_batch(self, records: Vec<Record<Text>>) -> Result<Outcomes, Failure> {
        let mut outcomes = Outcomes::new();
        for record in &records {
            if !outcomes.is_blocked(record) {
                outcomes.set(record, self.clone().on(record.body.0.clone()).await);
            }
        }
        Ok(outcomes)
    }
}

async fn join(rig: &Rig, rng: &mut Rng, work: &Work) -> (Handle, Sim) {
    let (machine, work) = (rig.machine(), work.clone());
    let mapping = rig.mapping().concurrency(rng.usize(2..12)).fan_out(rng.u8(..4) == 0);
    let worker = match rng.bool() {
        true => machine.start(mapping, move |call: Call| work.clone().on(call.body)).await,
        false => {
            machine
                .start_batch(
                    mapping.batch_size(rng.usize(1..40)).parallelism(rng.u32(1..4)),
                    move |records| work.clone().on_batch(records),
                )
                .await
        }
    };
    (worker, machine.sim)
}

async fn run(seed: u64) {
    let (mut rng, is_rough) = (Rng::with_seed(seed), seed.is_multiple_of(2));
    let (rig, work) =
        (Rig::new(2), Work { finished: Arc::default(), dice: Arc::new(Mutex::new(rng.fork())) });
    rig.sim.set_latency(millis(rng.u64(..60)));
    let (mut workers, mut crashed) = (vec![join(&rig, &mut rng, &work).await], Vec::new());
    // The open shards, from the lowest hashes to the highest.
    let (mut open, mut made) = (vec![0, 1], 2);
    for round in 0..ROUNDS {
        rig.put_rounds(round..round + 1);
        let (shard, worker) = (rng.usize(..open.len()), rng.usize(..workers.len()));
        match rng.u8(..14) {
            0 | 1 if workers.len() < 4 => workers.push(join(&rig, &mut rng, &work).await),
            2 if workers.len() > 1 => drop(workers.swap_remove(worker)),
            3 => {
                rig.stream.split(open[shard]);
                open.splice(shard..=shard, [made, made + 1]);
                made += 2;
            }
            4 if shard > 0 => {
                rig.stream.merge(open[shard - 1], open[shard]);
                open.splice(shard - 1..=shard, [made]);
                made += 1;
            }
            5 if is_rough && workers.len() > 1 => {
                workers[worker].1.cut_off(true);
                crashed.push(workers.swap_remove(worker));
            }
            6 if is_rough => crashed.iter().for_each(|(_, connection)| connection.cut_off(false)),
            7..=9 if is_rough => {
                let operation = rng.choice([
                    Operation::ReadShard,
                    Operation::GetIterator,
                    Operation::ReadTable,
                    Operation::WriteTable,
                ]);
                let fault = rng.choice([
                    Fault::Throttle,
                    Fault::Hang,
                    Fault::LoseReply,
                    Fault::Delay(secs(2)),
                    Fault::ExpireIterator,
                ]);
                rig.sim.fail(operation.unwrap(), fault.unwrap(), rng.usize(1..3));
            }
            _ => {}
        }
        sleep(millis(rng.u64(..3000))).await;
    }
    rig.drained().await;

    let (finished, mut next) = (work.finished.lock().unwrap(), BTreeMap::new());
    for body in finished.iter() {
        let number = body[1..].parse::<usize>().unwrap() - 1000;
        assert!(
            number <= next.insert(&body[..1], number + 1).unwrap_or(0),
            "seed {seed} ran {body} too early"
        );
    }
    assert_eq!(next.into_values().collect::<Vec<_>>(), [ROUNDS; 26], "seed {seed} lost records");
    assert!(is_rough || finished.len() == 26 * ROUNDS, "seed {seed} repeated records with no fault");
}

#[test]
fn nothing_is_lost_order_holds_and_only_faults_repeat() {
    (0..crate::support::random_runs(30)).for_each(|seed| in_virtual_time(run(seed)));
}
