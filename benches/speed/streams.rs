//! The Kinesis scenarios, and their two consumers.

use std::process::ExitCode;
use std::time::Duration;

use aws_sdk_kinesis::Client;
use aws_sdk_kinesis::types::{Record as KinesisRecord, ShardIteratorType};
use pollwright::sim::{Operation, Sim, SimStream};
use pollwright::{Bytes, Record, StartingPosition, Stream, Worker};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::consumers::{Consumer, Job, SOURCE, now_us};
use crate::trial::{Trial, heading, heading_beside, quantile, row, spread};

const SHARDS: usize = 48;
const RECORDS: usize = 720_000;
const WORKER: StreamReader = StreamReader::Pollwright { poll_interval: None };

/// Bodies are shared between records, so that the endpoint can hold millions.
fn fill(sim: &Sim, shards: usize, records: usize, sleep_ms: u64) -> SimStream {
    let stream = sim.stream(SOURCE, shards);
    let bodies: Vec<Bytes> =
        (0..1000).map(|id| Job { id: id.to_string(), sleep_ms, sent_us: None }.body().into()).collect();
    for number in 0..records {
        stream.put(&*format!("key-{}", number % 20_000), bodies[number % 1000].clone());
    }
    stream
}

/// CPU a record in µs, reads for each thousand records, and peak memory in MiB.
async fn drain(reader: StreamReader, shards: usize) -> [f64; 3] {
    let sim = Sim::new();
    let (stream, server) = (fill(&sim, shards, RECORDS, 0), sim.serve().await.unwrap());
    let trial = Trial::start(Consumer::Stream(reader), &server);
    let finishing = async {
        // The hand-written loop keeps no checkpoint, and prints a line for each shard that it finishes.
        while !stream.is_drained(SOURCE) && trial.printed_numbers().len() < shards {
            sleep(Duration::from_millis(100)).await;
        }
    };
    timeout(Duration::from_secs(120), finishing).await.expect("the consumer drains the stream");
    let records = RECORDS as f64;
    let reads = sim.calls(Operation::ReadShard) as f64;
    [trial.cpu().as_secs_f64() * 1e6 / records, reads * 1e3 / records, trial.peak_mib()]
}

/// Each side is a consumer and a number of shards. The two take turns.
async fn compare_drains(sides: [(StreamReader, usize); 2], rounds: usize) {
    let mut runs = [Vec::new(), Vec::new()];
    for _ in 0..rounds {
        for (runs, (reader, shards)) in runs.iter_mut().zip(sides) {
            runs.push(drain(reader, shards).await);
        }
    }
    let labels = ["CPU a record, µs", "reads a thousand records", "peak memory, MiB"];
    for (figure, label) in labels.into_iter().enumerate() {
        let values = runs.each_ref().map(|runs| Vec::from_iter(runs.iter().map(|run| run[figure])));
        row(label, values.clone().map(|values| quantile(values, 0.5)));
        spread(values);
    }
}

pub async fn shards() {
    heading("shards: 720,000 records in 48 shards; batch_size 1000, concurrency 48; median of 7");
    compare_drains([(WORKER, SHARDS), (StreamReader::HandWritten, SHARDS)], 7).await;
}

pub async fn wide() {
    heading_beside("wide: the same records and worker, with 1,000 shards; median of 3", "10 shards");
    compare_drains([(WORKER, 1000), (WORKER, 10)], 3).await;
}

pub async fn slow_shards() {
    heading("slow: the same shards, with ten times the backlog and a 3 s handler");
    let sim = Sim::new();
    let (_stream, server) = (fill(&sim, SHARDS, 10 * RECORDS, 3000), sim.serve().await.unwrap());
    let trial = Trial::start(Consumer::Stream(WORKER), &server);
    sleep(Duration::from_secs(30)).await;
    println!("{:<36}{:>12.3}", "peak memory, MiB", trial.peak_mib());
}

pub async fn fresh() {
    heading_beside(
        "fresh: 100 random arrivals a second in 4 shards, 20 ms round trip; poll_interval 200ms",
        "the default",
    );
    let tuned = StreamReader::Pollwright { poll_interval: Some(Duration::from_millis(200)) };
    let (tuned, default) = (follow(tuned).await, follow(WORKER).await);
    let labels = ["median from put to handler, ms", "p99, ms", "reads a second in a shard"];
    for (figure, label) in labels.into_iter().enumerate() {
        row(label, [tuned[figure], default[figure]]);
    }
}

/// The median and the p99 from put to handler in ms, and reads a second in a shard.
async fn follow(reader: StreamReader) -> [f64; 3] {
    const SHARDS: usize = 4;
    const ARRIVALS: usize = 1500;
    let sim = Sim::new();
    let (stream, server) = (sim.stream(SOURCE, SHARDS), sim.serve().await.unwrap());
    sim.set_latency(Duration::from_millis(20));
    let trial = Trial::start(Consumer::Stream(reader), &server);
    sleep(Duration::from_secs(3)).await;
    let (began, reads_before) = (Instant::now(), sim.calls(Operation::ReadShard));
    let (mut rng, mut next) = (fastrand::Rng::with_seed(1), began);
    for id in 0..ARRIVALS {
        next += Duration::from_secs_f64(-(1.0 - rng.f64()).ln() / 100.0);
        sleep_until(next).await;
        stream.put(&*id.to_string(), Job { id: id.to_string(), sleep_ms: 0, sent_us: Some(now_us()) }.body());
    }
    let reads = (sim.calls(Operation::ReadShard) - reads_before) as f64;
    let read_rate = reads / began.elapsed().as_secs_f64() / SHARDS as f64;
    timeout(Duration::from_secs(60), stream.drained(SOURCE)).await.expect("the consumer keeps up");
    let [median, p99] = [0.5, 0.99].map(|share| quantile(trial.printed_numbers(), share) / 1e3);
    assert_eq!(stream.throttled_reads(), 0, "the reads stay within the shard's limit");
    [median, p99, read_rate]
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub enum StreamReader {
    Pollwright { poll_interval: Option<Duration> },
    HandWritten,
}

impl StreamReader {
    pub fn run(self) -> ExitCode {
        let Self::Pollwright { poll_interval } = self else { return hand_written() };
        pollwright::main(async move {
            let mut stream = Stream::new(SOURCE).consumer(SOURCE).batch_size(1000).concurrency(48);
            if let Some(interval) = poll_interval {
                stream = stream.poll_interval(interval);
            }
            let handler = |records: Vec<Record<Job>>| async {
                work(records.into_iter().map(|record| record.body)).await;
                Ok(())
            };
            Ok(Worker::new().map_batch(stream.starting_position(StartingPosition::TrimHorizon), handler))
        })
    }
}

/// What both consumers do with a batch. It takes as long as its slowest job.
async fn work(jobs: impl Iterator<Item = Job>) {
    let mut sleep_ms = 0;
    for job in jobs {
        if let Some(sent_us) = job.sent_us {
            println!("{}", now_us() - sent_us);
        }
        sleep_ms = sleep_ms.max(job.sleep_ms);
        std::hint::black_box(job.id);
    }
    if sleep_ms > 0 {
        sleep(Duration::from_millis(sleep_ms)).await;
    }
}

/// It decodes each page, and keeps no leases or checkpoints.
#[tokio::main]
async fn hand_written() -> ExitCode {
    let decode = |record: KinesisRecord| serde_json::from_slice(record.data.as_ref()).unwrap();
    let config = aws_config::load_defaults(aws_config::BehaviorVersion::latest()).await;
    for_each_page(&config, async |page| work(page.into_iter().map(decode)).await).await;
    ExitCode::FAILURE
}

/// A loop for each shard that reads a thousand records at a time, at the shard's limit. It never returns.
pub async fn for_each_page(config: &aws_config::SdkConfig, each: impl AsyncFn(Vec<KinesisRecord>)) {
    let client = Client::new(config);
    let one_loop = async |shard: String| {
        let seek = client.get_shard_iterator().stream_name(SOURCE).shard_id(shard);
        let mut iterator =
            seek.shard_iterator_type(ShardIteratorType::TrimHorizon).send().await.unwrap().shard_iterator;
        loop {
            let page = client.get_records().set_shard_iterator(iterator).limit(1000).send().await.unwrap();
            each(page.records).await;
            if page.millis_behind_latest == Some(0) {
                return println!("0");
            }
            iterator = page.next_shard_iterator;
            sleep(Duration::from_millis(500)).await;
        }
    };
    let shards = client.list_shards().stream_name(SOURCE).send().await.unwrap().shards.unwrap();
    futures_util::future::join_all(shards.into_iter().map(|shard| one_loop(shard.shard_id))).await;
    std::future::pending().await
}
