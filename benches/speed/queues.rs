//! The SQS scenarios.

use std::time::Duration;

use pollwright::sim::{NewMessage, Operation, Sim};
use tokio::time::{Instant, sleep, sleep_until};

use crate::consumers::{Consumer, Job, SOURCE, now_us, peer_folder};
use crate::routed::{RouteBy, TYPE, route_name};
use crate::tls::TlsFront;
use crate::trial::{Trial, cpu_of, heading, heading_beside, quantile, row, spread};

pub const ROUND_TRIP: Duration = Duration::from_millis(20);
const PEER_PACKAGES: [&str; 2] = ["sqs-consumer@14.2.8", "@aws-sdk/client-sqs@3.1193.0"];

fn pair(concurrency: usize) -> [Consumer; 2] {
    [
        Consumer::Pollwright { concurrency, filters: 0, metrics: false },
        Consumer::HandWritten { loops: concurrency / 10 },
    ]
}

pub fn billed_calls(sim: &Sim) -> f64 {
    [Operation::Receive, Operation::Delete, Operation::ChangeVisibility]
        .map(|kind| sim.calls(kind) as f64)
        .iter()
        .sum()
}

struct Drained {
    cpu_us: f64,
    calls: f64,
    peak_mib: f64,
    rate: f64,
    endpoint_load: f64,
}

async fn drain_once(consumer: Consumer, messages: usize, sleep_ms: u64, round_trip: Duration) -> Drained {
    let sim = backlog_of(messages, sleep_ms, round_trip);
    drain_of(consumer, &sim).await
}

fn backlog_of(messages: usize, sleep_ms: u64, round_trip: Duration) -> Sim {
    let sim = Sim::new();
    let queue = sim.queue(SOURCE).with_redrive(5);
    sim.set_latency(round_trip);
    (0..messages).for_each(|id| drop(queue.send(Job { id: id.to_string(), sleep_ms, sent_us: None }.body())));
    sim
}

async fn drain_of(consumer: Consumer, sim: &Sim) -> Drained {
    let server = sim.serve().await.unwrap();
    drain_at(consumer, sim, &server.endpoint_url()).await
}

async fn drain_at(consumer: Consumer, sim: &Sim, endpoint_url: &str) -> Drained {
    let queue = sim.queue(SOURCE);
    let messages = queue.len();
    let (began, endpoint_cpu) = (Instant::now(), cpu_of(std::process::id()));
    let trial = Trial::start_at(consumer, endpoint_url);
    tokio::time::timeout(Duration::from_secs(300), queue.drained())
        .await
        .expect("the consumer drains the queue");
    let (seconds, messages) = (began.elapsed().as_secs_f64(), messages as f64);
    Drained {
        cpu_us: trial.cpu().as_secs_f64() * 1e6 / messages,
        calls: billed_calls(sim) / messages,
        peak_mib: trial.peak_mib(),
        rate: messages / seconds,
        endpoint_load: (cpu_of(std::process::id()) - endpoint_cpu).as_secs_f64() / seconds,
    }
}

/// Runs the two consumers in turn, and prints the median of each figure.
async fn compare(consumers: [Consumer; 2], rounds: usize, run: impl AsyncFn(Consumer) -> Drained) {
    let mut results = [Vec::new(), Vec::new()];
    for _ in 0..rounds {
        for (consumer, results) in consumers.into_iter().zip(&mut results) {
            results.push(run(consumer).await);
        }
    }
    let median = |figure: fn(&Drained) -> f64| {
        results.each_ref().map(|runs| quantile(runs.iter().map(figure).collect(), 0.5))
    };
    row("CPU a message, µs", median(|run| run.cpu_us));
    spread(results.each_ref().map(|runs| runs.iter().map(|run| run.cpu_us).collect()));
    row("calls a message", median(|run| run.calls));
    row("peak memory, MiB", median(|run| run.peak_mib));
    row("messages a second", median(|run| run.rate));
    row("endpoint's share of its core", median(|run| run.endpoint_load));
}

pub async fn drain() {
    heading("drain: 200,000 messages; concurrency 160 against 16 loops; median of 15");
    compare(pair(160), 15, async |consumer| drain_once(consumer, 200_000, 0, Duration::ZERO).await).await;
}

pub async fn tls() {
    heading("tls: drain over TLS 1.3; median of 9");
    let run = async |consumer| {
        let sim = backlog_of(200_000, 0, Duration::ZERO);
        let server = sim.serve().await.unwrap();
        let front = TlsFront::start(&server).await;
        drain_at(consumer, &sim, &front.endpoint_url).await
    };
    compare(pair(160), 9, run).await;
}

/// A batch handler, which like the baseline has one task for ten messages.
pub async fn batch() {
    heading("batch: 200,000 messages; 16 batches at once against 16 loops; median of 15");
    let consumers = [Consumer::PollwrightBatch, pair(160)[1]];
    compare(consumers, 15, async |consumer| drain_once(consumer, 200_000, 0, Duration::ZERO).await).await;
}

/// Both consumers get the same messages, each with its type in an attribute and in its first field.
pub async fn router() {
    let typed_backlog = || {
        let sim = Sim::new();
        let queue = sim.queue(SOURCE).with_redrive(5);
        for id in 0..200_000 {
            let name = route_name(id);
            let job = Job { id: id.to_string(), ..Job::default() }.body();
            queue.send(
                NewMessage::new(format!("{{\"{TYPE}\":\"{name}\",{}", &job[1..])).attribute(TYPE, name),
            );
        }
        sim
    };
    for by in [RouteBy::Attribute, RouteBy::Field] {
        heading_beside(&format!("router: 20 routes by {by:?} under 3 layers; median of 9"), "one handler");
        let consumers = [Consumer::Routed(by), pair(160)[0]];
        compare(consumers, 9, async |consumer| drain_of(consumer, &typed_backlog()).await).await;
    }
}

/// The drain beside sqs-consumer's, which is installed for it.
pub async fn peer() {
    let mut npm = std::process::Command::new("npm");
    npm.args(["install", "--silent", "--ignore-scripts", "--prefix"]).arg(peer_folder()).args(PEER_PACKAGES);
    assert!(npm.status().is_ok_and(|status| status.success()), "this scenario needs npm and Node.js 20");
    std::fs::write(peer_folder().join("main.mjs"), include_str!("sqs_consumer.mjs")).unwrap();
    heading_beside(
        "peer: 200,000 messages; concurrency 160 against 16 consumers; median of 3",
        "sqs-consumer",
    );
    let consumers = [pair(160)[0], Consumer::Peer { loops: 16 }];
    compare(consumers, 3, async |consumer| drain_once(consumer, 200_000, 0, Duration::ZERO).await).await;
}

/// What filters and metrics add to the drain. Each round's ratio is taken by itself, which cancels drift.
pub async fn options() {
    println!("\noptions: CPU a message over that of the plain drain; 100,000 messages; median of 9");
    let mut ratios = [Vec::new(), Vec::new()];
    for _ in 0..9 {
        let cpu = async |filters, metrics| {
            drain_once(
                Consumer::Pollwright { concurrency: 160, filters, metrics },
                100_000,
                0,
                Duration::ZERO,
            )
            .await
            .cpu_us
        };
        let (filtered, plain, measured) = (cpu(5, false).await, cpu(0, false).await, cpu(0, true).await);
        ratios[0].push(filtered / plain);
        ratios[1].push(measured / plain);
    }
    for (label, ratios) in ["five filters", "Prometheus and EMF"].into_iter().zip(ratios) {
        println!("{label:<36}{:>12.2}", quantile(ratios, 0.5));
    }
}

pub async fn function() {
    let mut ratios = Vec::new();
    for _ in 0..3 {
        let cpu = async |consumer| drain_once(consumer, 100_000, 0, Duration::ZERO).await.cpu_us;
        ratios.push(cpu(Consumer::RuntimeApi).await / cpu(Consumer::PollwrightBatch).await);
    }
    println!(
        "\nfunction: the worker's CPU a message behind the Runtime API, over that of a batch handler; median of 3"
    );
    println!("{:<36}{:>12.2}", "ratio", quantile(ratios, 0.5));
}

pub async fn latency() {
    heading(
        "latency: 100,000 messages, 20 ms round trip, 100 ms handler; concurrency 1000 against 100 loops; \
         median of 3",
    );
    compare(pair(1000), 3, async |consumer| drain_once(consumer, 100_000, 100, ROUND_TRIP).await).await;
}

pub async fn short() {
    heading("short: as latency, with at most seven messages in a reply");
    let run = async |consumer| {
        let sim = backlog_of(100_000, 100, ROUND_TRIP);
        let _ = sim.queue(SOURCE).with_short_replies(7..=7);
        drain_of(consumer, &sim).await
    };
    compare(pair(1000), 1, run).await;
}

pub async fn jump() {
    heading("jump: 20,000 messages of 1 KiB, then 2,000 of 1 MiB; otherwise as latency");
    let run = async |consumer| {
        let sim = backlog_of(20_000, 100, ROUND_TRIP);
        let large = Job { sleep_ms: 100, ..Job::default() }.body_of(1 << 20);
        (0..2000).for_each(|_| drop(sim.queue(SOURCE).send(&*large)));
        drain_of(consumer, &sim).await
    };
    compare(pair(1000), 1, run).await;
}

pub async fn backlog() {
    heading("backlog: 2,000,000 messages; concurrency 160 against 16 loops");
    compare(pair(160), 1, async |consumer| drain_once(consumer, 2_000_000, 0, Duration::ZERO).await).await;
}

pub async fn trickle() {
    let [ours, theirs] = pair(160);
    let baseline = trickle_into(theirs).await;
    let paced = Consumer::Paced(Duration::from_millis(50));
    for (consumer, settings) in [(ours, "by default"), (paced, "with poll_interval = 50ms")] {
        heading(&format!(
            "trickle: 200 random arrivals a second, 20 ms round trip; concurrency 160 {settings} against 16 loops"
        ));
        let (calls, p99_ms) = trickle_into(consumer).await;
        row("calls a message", [calls, baseline.0]);
        row("p99 from arrival to handler, ms", [p99_ms, baseline.1]);
    }
}

/// Returns the calls a message, and the 99th percentile of the wait in milliseconds.
async fn trickle_into(consumer: Consumer) -> (f64, f64) {
    const MESSAGES: usize = 3000;
    let sim = Sim::new();
    let (queue, server) = (sim.queue(SOURCE).with_redrive(5), sim.serve().await.unwrap());
    sim.set_latency(ROUND_TRIP);
    let trial = Trial::start(consumer, &server);
    sleep(Duration::from_secs(1)).await;
    let (mut rng, mut next) = (fastrand::Rng::with_seed(1), Instant::now());
    for id in 0..MESSAGES {
        next += Duration::from_secs_f64(-(1.0 - rng.f64()).ln() / 200.0);
        sleep_until(next).await;
        queue.send(Job { id: id.to_string(), sleep_ms: 0, sent_us: Some(now_us()) }.body());
    }
    tokio::time::timeout(Duration::from_secs(60), queue.drained()).await.expect("the consumer keeps up");
    (billed_calls(&sim) / MESSAGES as f64, quantile(trial.printed_numbers(), 0.99) / 1e3)
}

pub async fn idle() {
    heading("idle: 3 s after a burst of 5,000; concurrency 160 against 16 loops");
    let mut open_polls = [0.0; 2];
    for (consumer, open_polls) in pair(160).into_iter().zip(&mut open_polls) {
        let sim = Sim::new();
        let (queue, server) = (sim.queue(SOURCE), sim.serve().await.unwrap());
        (0..5000).for_each(|_| drop(queue.send(Job::default().body())));
        let _trial = Trial::start(consumer, &server);
        tokio::time::timeout(Duration::from_secs(60), queue.drained())
            .await
            .expect("the consumer drains the queue");
        sleep(Duration::from_secs(3)).await;
        *open_polls = queue.open_polls() as f64;
    }
    row("open polls", open_polls);
}
