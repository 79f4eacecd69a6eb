//! One worker on two queues and two streams for half an hour, with failures, to see that nothing grows.

use std::process::ExitCode;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use aws_smithy_async::time::TimeSource;
use fastrand::Rng;
use pollwright::sim::{Fault, NewMessage, Operation, Sim, SimStream};
use pollwright::{Failure, Outcomes, Queue, Record, StartingPosition, Stream, Worker};
use tokio::runtime;
use tokio::time::{Instant, interval, sleep, timeout};

use crate::consumers::{Consumer, Job};
use crate::trial::{Trial, quantile};

const MINUTES: usize = 30;
/// The run is cut into this many parts. The first warms up, and the last is set beside the second.
const PARTS: usize = 6;
const MOST_GROWTH: f64 = 1.15;
const TICKS_A_SECOND: usize = 10;
const RECORDS_A_TICK: usize = 10;
const FIGURES: [&str; 4] = ["memory, MiB", "tasks", "descriptors", "threads"];
const CONSUMERS: [&str; 2] = ["polled", "pushed"];

/// False if something grew.
pub async fn soak() -> bool {
    let (sim, mut rng) = (Sim::new(), Rng::with_seed(1));
    let [queue, fifo] = ["jobs", "jobs.fifo"].map(|name| sim.queue(name).with_redrive(20));
    let (stream, server) = (sim.stream("events", 4), sim.serve().await.unwrap());
    let (trial, mut rival) = (Trial::start(Consumer::Soak, &server), None);
    let (mut shards, mut samples, mut sent) = (Shards { open: (0..4).collect(), made: 4 }, Vec::new(), 0);
    let mut ticks = interval(Duration::from_secs(1) / TICKS_A_SECOND as u32);
    for second in 0..MINUTES * 60 {
        for _ in 0..TICKS_A_SECOND {
            ticks.tick().await;
            for _ in 0..RECORDS_A_TICK {
                // Keys keep changing, so whatever is kept for each would show.
                let (body, key) =
                    (Job { id: sent.to_string(), ..Job::default() }.body(), (sent / 5).to_string());
                queue.send(&body);
                fifo.send(NewMessage::new(&body).group(&key));
                stream.put(&*key, body);
                sent += 1;
            }
        }
        spoil_a_call(&sim, &mut rng);
        match second % 120 {
            20 | 80 => shards.reshard(&stream, &mut rng),
            // The rival takes half of the shards, and is then killed.
            40 => rival = Some(Trial::start(Consumer::Soak, &server)),
            60 => drop(rival.take()),
            100 => sim.cut_off(true),
            112 => sim.cut_off(false),
            _ => {}
        }
        let tasks = trial.printed_numbers().pop().unwrap_or_default();
        samples.push([trial.resident_mib(), tasks, trial.count("fd"), trial.count("task")]);
    }
    sim.heal();
    let draining = async {
        tokio::join!(
            queue.drained(),
            fifo.drained(),
            stream.drained(CONSUMERS[0]),
            stream.drained(CONSUMERS[1])
        )
    };
    let began = Instant::now();
    timeout(Duration::from_secs(300), draining).await.expect("the worker has kept up");
    let letters = queue.dead_letters().len() + fifo.dead_letters().len();
    println!("\nsoak: {MINUTES} minutes, {sent} records for each of 4 mappings, {letters} dead letters");
    println!(
        "all was settled {:.0?} after the last; the median (and peak) of each part follows",
        began.elapsed()
    );
    report(&samples)
}

fn report(samples: &[[f64; 4]]) -> bool {
    let mut is_flat = true;
    for (column, label) in FIGURES.into_iter().enumerate() {
        let parts =
            samples.chunks(samples.len() / PARTS).map(|part| part.iter().map(|sample| sample[column]));
        let parts: Vec<_> =
            parts.map(|part| [0.5, 1.0].map(|share| quantile(part.clone().collect(), share))).collect();
        let growth = parts[PARTS - 1][0] / parts[1][0];
        let cells: String = parts
            .iter()
            .map(|[median, peak]| format!("{:>12}", format!("{median:.0} ({peak:.0})")))
            .collect();
        println!("{label:<14}{cells}{growth:>8.2}{}", if growth <= MOST_GROWTH { "" } else { "  GROWS" });
        is_flat &= growth <= MOST_GROWTH;
    }
    is_flat
}

fn spoil_a_call(sim: &Sim, rng: &mut Rng) {
    use {Fault::*, Operation::*};
    let operation =
        rng.choice([Receive, Delete, ChangeVisibility, Send, ReadShard, GetIterator, ReadTable, WriteTable]);
    let fault = rng.choice([Throttle, ServerError, Hang, LoseReply, FailEntry, ExpireIterator, FallSilent]);
    // Faults that wait for a rare call would pile up into an outage without end.
    sim.heal();
    sim.fail(operation.unwrap(), fault.unwrap(), 1);
}

struct Shards {
    /// From the lowest hashes to the highest.
    open: Vec<usize>,
    made: usize,
}

impl Shards {
    /// Splits and merges in turn.
    fn reshard(&mut self, stream: &SimStream, rng: &mut Rng) {
        let (place, first_new) = (rng.usize(1..self.open.len()), self.made);
        let closed = if self.open.len() == 4 {
            stream.split(self.open[place]);
            self.made += 2;
            place..=place
        } else {
            stream.merge(self.open[place - 1], self.open[place]);
            self.made += 1;
            place - 1..=place
        };
        self.open.splice(closed, first_new..self.made);
    }
}

async fn work(_: &Record<Job>) -> Result<(), Failure> {
    match fastrand::u32(..10_000) {
        0..100 => return Err("it broke".into()),
        100..120 => return Err(Failure::reject("it is invalid")),
        120..125 => panic!("a bug"),
        125 => return Err(Failure::unavailable("it is down")),
        126 | 127 => std::future::pending().await,
        128..135 => sleep(Duration::from_millis(2500)).await,
        _ => {}
    }
    Ok(())
}

/// The engine reads the clock on its own runtime, which shows this program the way there.
#[derive(Debug)]
struct WatchedClock(Arc<OnceLock<runtime::Handle>>);

impl TimeSource for WatchedClock {
    fn now(&self) -> SystemTime {
        if std::thread::current().name() == Some("pollwright") {
            self.0.get_or_init(runtime::Handle::current);
        }
        SystemTime::now()
    }
}

/// The worker. Each second it prints how many tasks are alive, on its own runtime and the engine's.
pub fn worker() -> ExitCode {
    pollwright::main(async {
        let engine = Arc::new(OnceLock::new());
        let clock = WatchedClock(Arc::clone(&engine));
        tokio::spawn(async move {
            loop {
                let runtimes = engine.get().cloned().into_iter().chain([runtime::Handle::current()]);
                println!("{}", runtimes.map(|runtime| runtime.metrics().num_alive_tasks()).sum::<usize>());
                sleep(Duration::from_secs(1)).await;
            }
        });

        let single = async |job: Record<Job>| work(&job).await;
        let batch = async |jobs: Vec<Record<Job>>| {
            let mut outcomes = Outcomes::new();
            for job in &jobs {
                if !outcomes.is_blocked(job) {
                    outcomes.set(job, work(job).await);
                }
            }
            Ok(outcomes)
        };
        let (short, long) = (Duration::from_secs(1), Duration::from_secs(4));
        let queue = |name| {
            Queue::new(name)
                .concurrency(50)
                .visibility_timeout(long)
                .handler_timeout(long)
                .backoff(short, long)
        };
        let stream = |consumer| {
            (Stream::new("events")
                .name(consumer)
                .consumer(consumer)
                .starting_position(StartingPosition::TrimHorizon))
            .concurrency(50)
            .handler_timeout(long)
            .dead_letter("jobs-dlq")
        };
        let config = aws_config::defaults(aws_config::BehaviorVersion::latest()).time_source(clock);
        Ok(Worker::new()
            .sdk_config(&config.load().await)
            .listen(([127, 0, 0, 1], 0).into())
            .map_batch(queue("jobs"), batch)
            .map(queue("jobs.fifo"), single)
            .map(stream(CONSUMERS[0]), single)
            .map_batch(stream(CONSUMERS[1]).fan_out(true).parallelism(4), batch))
    })
}
