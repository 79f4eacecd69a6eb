//! The Kinesis scenarios.

use std::time::Duration;

use pollwright::Bytes;
use pollwright::sim::{Sim, SimStream};
use tokio::time::sleep;

use crate::consumers::{Consumer, Job, SOURCE};
use crate::trial::{Trial, heading, quantile, row, spread};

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
        "shards: 720,000 records in 48 shards; drill_batch, batch_size 1000, concurrency 48; median of 7",
    );
    let (mut cpu_us, mut peak_mib) = ([Vec::new(), Vec::new()], [Vec::new(), Vec::new()]);
    for (side, consumer) in
        [Consumer::PollwrightStream, Consumer::HandWrittenStream].into_iter().enumerate().cycle().take(14)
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
    row("CPU a record, µs", cpu_us.clone().map(|runs| quantile(runs, 0.5)));
    spread(cpu_us);
    row("peak memory, MiB", peak_mib.map(|runs| quantile(runs, 0.5)));
}

pub async fn slow_shards() {
    heading("slow: the same shards, with ten times the backlog and a 3 s handler");
    let sim = Sim::new();
    let (_stream, server) = (fill(&sim, 10 * RECORDS, 3000), sim.serve().await.unwrap());
    let trial = Trial::start(Consumer::PollwrightStream, &server);
    sleep(Duration::from_secs(30)).await;
    println!("{:<36}{:>12.3}", "peak memory, MiB", trial.peak_mib());
}
