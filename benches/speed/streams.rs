//! The Kinesis scenarios.

use std::time::Duration;

use pollwright::sim::{Operation, Sim, SimStream};
use pollwright::{Bytes, Record, StartingPosition, Stream, Worker};
use tokio::time::sleep;

use crate::consumers::{Consumer, Job, SOURCE};
use crate::trial::{Trial, heading, quantile, row};

const SHARDS: usize = 48;
const RECORDS: usize = 720_000;

/// Bodies are shared between records, so that the endpoint can hold millions.
fn fill(sim: &Sim, records: usize, sleep_ms: u64) -> SimStream {
    let stream = sim.stream(SOURCE, SHARDS);
    let bodies: Vec<Bytes> =
        (0..1000).map(|id| Job { id: id.to_string(), sleep_ms, sent_us: None }.body().into()).collect();
    (0..records).for_each(|number| {
        _ = stream.put(&*format!("key-{}", number % 20_000), bodies[number % 1000].clone())
    });
    stream
}

pub async fn shards() {
    heading(
        "shards: 720,000 records in 48 shards; drill_batch, batch_size 1000, concurrency 48; median of 3",
    );
    let (mut cpu_us, mut peak_mib) = ([Vec::new(), Vec::new()], [Vec::new(), Vec::new()]);
    for (side, consumer) in
        [Consumer::PollwrightStream, Consumer::HandWrittenStream].into_iter().enumerate().cycle().take(6)
    {
        let sim = Sim::new();
        let (stream, server) = (fill(&sim, RECORDS, 0), sim.serve().await.unwrap());
        let trial = Trial::start(consumer, &server);
        let finishing = async {
            // The hand-written loop keeps no checkpoint, and prints a line for each shard that it finishes.
            while !stream.is_drained(SOURCE) && trial.printed_numbers().len() < SHARDS {
                sleep(Duration::from_millis(100)).await;
            }
        };
        tokio::time::timeout(Duration::from_secs(120), finishing)
            .await
            .expect("the consumer drains the stream");
        cpu_us[side].push(trial.cpu().as_secs_f64() * 1e6 / RECORDS as f64);
        peak_mib[side].push(trial.peak_mib());
    }
    row("CPU a record, µs", cpu_us.map(|runs| quantile(runs, 0.5)));
    row("peak memory, MiB", peak_mib.map(|runs| quantile(runs, 0.5)));

    let sim = Sim::new();
    let (_stream, server) = (fill(&sim, 10 * RECORDS, 3000), sim.serve().await.unwrap());
    let trial = Trial::start(Consumer::PollwrightStream, &server);
    sleep(Duration::from_secs(30)).await;
    println!("{:<36}{:>12.3}", "the same, 10x backlog, 3 s handler", trial.peak_mib());
}

/// Counts calls, so it runs in virtual time.
pub fn leases() {
    println!(
        "\nleases: DynamoDB calls per shard-minute, with 20 workers\n{:<36}{:>12}{:>14}",
        "", "idle", "all busy"
    );
    for shards in [48, 1000] {
        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        let [idle, busy] = runtime.block_on(table_calls(shards));
        println!("{:<36}{idle:>12.1}{busy:>14.1}", format!("{shards} shards"));
    }
}

async fn table_calls(shards: usize) -> [f64; 2] {
    let sim = Sim::new();
    let (stream, mut workers) = (sim.stream(SOURCE, shards), Vec::new());
    for _ in 0..20 {
        let mapping = Stream::new(SOURCE).consumer(SOURCE).starting_position(StartingPosition::TrimHorizon);
        workers.push(
            sim.start(Worker::new().map_batch(mapping, |_: Vec<Record<u8>>| async { Ok(()) })).await.unwrap(),
        );
    }
    sleep(Duration::from_secs(30)).await;
    let shares = stream.shares(SOURCE);
    assert!(shares.len() == 20 && shares[19] - shares[0] <= 1, "the shards are not spread yet: {shares:?}");

    let calls = || sim.calls(Operation::ReadTable) + sim.calls(Operation::WriteTable);
    let mut per_shard_minute = [0.0; 2];
    for (records_a_second, figure) in [0, 5 * shards].into_iter().zip(&mut per_shard_minute) {
        let before = calls();
        for _ in 0..60 {
            (0..records_a_second).for_each(|_| _ = stream.put(None, "1"));
            sleep(Duration::from_secs(1)).await;
        }
        *figure = (calls() - before) as f64 / shards as f64;
    }
    per_shard_minute
}
