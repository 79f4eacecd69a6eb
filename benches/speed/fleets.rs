//! Scenarios that count rather than time, and so run in virtual time.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use pollwright::sim::{NewMessage, Operation, Sim};
use pollwright::{Handle, Mapping, Queue, Record, StartingPosition, Stream, Worker};
use serde::de::IgnoredAny;
use tokio::time::{Instant, sleep};

use crate::consumers::{Job, SOURCE, hand_written_loops};
use crate::queues::{ROUND_TRIP, billed_calls};

fn in_virtual_time<T>(scenario: impl Future<Output = T>) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    runtime.unwrap().block_on(scenario)
}

fn stream_mapping() -> Stream {
    Stream::new(SOURCE).consumer(SOURCE).starting_position(StartingPosition::TrimHorizon)
}

/// Starts workers whose handlers take this long, and returns them with their count of finished records.
async fn fleet(
    sim: &Sim,
    mapping: impl Into<Mapping> + Clone,
    size: usize,
    handler_time: Duration,
) -> (Vec<Handle>, Arc<AtomicUsize>) {
    let (mut workers, finished) = (Vec::new(), Arc::new(AtomicUsize::new(0)));
    for _ in 0..size {
        let handler = pollwright::with_state(
            Arc::clone(&finished),
            move |finished: Arc<AtomicUsize>, _: Record<IgnoredAny>| async move {
                if !handler_time.is_zero() {
                    sleep(handler_time).await;
                }
                finished.fetch_add(1, Relaxed);
                Ok(())
            },
        );
        workers.push(sim.start(Worker::new().map(mapping.clone(), handler)).await.unwrap());
    }
    (workers, finished)
}

pub fn scaling() {
    println!(
        "\nscaling: records a second, and that over one worker's; 20 ms round trip, 100 ms handler, concurrency 10"
    );
    println!("{:<12}{:>20}{:>20}", "workers", "queue", "200 shards");
    let mut alone = None;
    for workers in [1, 3, 10, 30, 100] {
        let rates = [false, true].map(|is_stream| in_virtual_time(fleet_rate(workers, is_stream)));
        let alone = alone.get_or_insert(rates);
        let [queue, stream] =
            [0, 1].map(|side| format!("{:.0} ({:.1})", rates[side], rates[side] / alone[side]));
        println!("{workers:<12}{queue:>20}{stream:>20}");
    }
}

async fn fleet_rate(size: usize, is_stream: bool) -> f64 {
    const WARM_UP: Duration = Duration::from_secs(2);
    const WINDOW: Duration = Duration::from_secs(10);
    let (sim, handler_time) = (Sim::new(), Duration::from_millis(100));
    let (queue, stream) = (sim.queue(SOURCE), sim.stream(SOURCE, 200));
    sim.set_latency(ROUND_TRIP);
    let (_workers, finished) = match is_stream {
        true => fleet(&sim, stream_mapping(), size, handler_time).await,
        false => fleet(&sim, Queue::new(SOURCE), size, handler_time).await,
    };
    // Time for the shards to spread. Then comes more than the workers can finish.
    sleep(Duration::from_secs(20)).await;
    for number in 0..2000 * size {
        if is_stream { _ = stream.put(&*number.to_string(), "1") } else { _ = queue.send("1") }
    }
    sleep(WARM_UP).await;
    let before = finished.load(Relaxed);
    sleep(WINDOW).await;
    (finished.load(Relaxed) - before) as f64 / WINDOW.as_secs_f64()
}

#[derive(Clone, Copy)]
enum GroupReader {
    Worker {
        batch_group_deletes: bool,
    },
    /// A loop for each group, which deletes a whole reply in one call.
    HandWritten,
}

/// What it costs that a FIFO group's deletes go one by one.
pub fn groups() {
    println!(
        "\ngroups: messages a second (calls a message) from a FIFO queue; 20 ms round trip, no-op handler"
    );
    println!(
        "{:<12}{:>20}{:>24}{:>20}{:>8}",
        "groups", "by default", "batch_group_deletes", "hand-written", "ratio"
    );
    let [ordered, batched] =
        [false, true].map(|batch_group_deletes| GroupReader::Worker { batch_group_deletes });
    for groups in [1, 10, 100] {
        let runs =
            [ordered, batched, GroupReader::HandWritten].map(|it| in_virtual_time(group_rate(groups, it)));
        let ratio = runs[1].0 / runs[2].0;
        let [ordered, batched, by_hand] = runs.map(|(rate, calls)| format!("{rate:.0} ({calls:.2})"));
        println!("{groups:<12}{ordered:>20}{batched:>24}{by_hand:>20}{ratio:>8.2}");
    }
}

/// Returns the messages a second, and the calls a message.
async fn group_rate(groups: usize, reader: GroupReader) -> (f64, f64) {
    let (sim, messages) = (Sim::new(), 200 * groups);
    let queue = sim.queue("bench.fifo");
    let body = serde_json::to_string(&Job::default()).unwrap();
    for number in 0..messages {
        queue.send(NewMessage::new(&*body).group((number % groups).to_string()));
    }
    sim.set_latency(ROUND_TRIP);
    let _workers = match reader {
        GroupReader::Worker { batch_group_deletes } => {
            let mapping = Queue::new(queue.url()).concurrency(100).batch_group_deletes(batch_group_deletes);
            fleet(&sim, mapping, 1, Duration::ZERO).await.0
        }
        GroupReader::HandWritten => {
            tokio::spawn(hand_written_loops(
                aws_sdk_sqs::Client::new(&sim.sdk_config()),
                queue.url(),
                groups,
            ));
            Vec::new()
        }
    };
    let began = Instant::now();
    queue.drained().await;
    (messages as f64 / began.elapsed().as_secs_f64(), billed_calls(&sim) / messages as f64)
}

pub fn leases() {
    println!(
        "\nleases: DynamoDB calls per shard-minute, with 20 workers\n{:<36}{:>12}{:>14}",
        "", "idle", "all busy"
    );
    for shards in [48, 1000] {
        let [idle, busy] = in_virtual_time(table_calls(shards));
        println!("{:<36}{idle:>12.1}{busy:>14.1}", format!("{shards} shards"));
    }
}

async fn table_calls(shards: usize) -> [f64; 2] {
    let sim = Sim::new();
    let stream = sim.stream(SOURCE, shards);
    let _workers = fleet(&sim, stream_mapping(), 20, Duration::ZERO).await;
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
