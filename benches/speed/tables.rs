//! The DynamoDB Streams scenario, and its two consumers.

use std::collections::HashMap;
use std::process::ExitCode;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use aws_sdk_dynamodbstreams::Client;
use aws_sdk_dynamodbstreams::types::{AttributeValue as SdkValue, ShardIteratorType};
use pollwright::sim::Sim;
use pollwright::{Change, Record, StartingPosition, TableStream, Worker};
use serde::{Deserialize, Serialize};
use serde_dynamo::AttributeValue;

use crate::consumers::{Consumer, SOURCE};
use crate::trial::{Trial, heading, quantile, row, spread};

const SHARDS: usize = 8;
const CHANGES: usize = 100_000;
const ITEMS: usize = 20_000;
const RUNS: usize = 5;

#[derive(Serialize, Deserialize)]
struct Order {
    id: String,
    customer: String,
    version: u64,
    cents: u64,
    is_paid: bool,
    note: String,
    lines: Vec<OrderLine>,
}

#[derive(Serialize, Deserialize)]
struct OrderLine {
    sku: String,
    count: u32,
}

#[derive(Deserialize)]
struct OrderKey {
    id: String,
}

fn filled(changes: usize) -> Sim {
    let sim = Sim::new();
    let table = sim.table(SOURCE, SHARDS);
    for number in 0..changes {
        table.put(&Order {
            id: format!("order-{}", number % ITEMS),
            customer: format!("customer-{}", number % 997),
            version: number as u64,
            cents: 1999,
            is_paid: number % 2 == 0,
            note: "x".repeat(100),
            lines: (1..=2).map(|count| OrderLine { sku: format!("sku-{count}"), count }).collect(),
        });
    }
    sim
}

/// Changes a second, CPU a change in µs, and peak memory in MiB.
async fn measure(sim: &Sim, consumer: Consumer, changes: usize) -> [f64; 3] {
    let server = sim.serve().await.unwrap();
    let trial = Trial::start(consumer, &server);
    let finishing = async {
        while trial.printed_numbers().is_empty() {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(300), finishing).await.expect("the consumer drains the stream");
    let changes = changes as f64;
    [changes / trial.printed_numbers()[0], trial.cpu().as_secs_f64() * 1e6 / changes, trial.peak_mib()]
}

pub async fn table() {
    heading("table: 100,000 changes with both items in 8 shards; batch_size 1000; median of 5");
    let sim = filled(CHANGES);
    let mut runs = [Vec::new(), Vec::new()];
    for run in 0..RUNS {
        runs[0].push(measure(&sim, Consumer::PollwrightTable { changes: CHANGES, run }, CHANGES).await);
        runs[1].push(measure(&sim, Consumer::HandWrittenTable { changes: CHANGES }, CHANGES).await);
    }
    for (figure, label) in
        ["changes a second", "CPU a change, µs", "peak memory, MiB"].into_iter().enumerate()
    {
        let values = runs.each_ref().map(|runs| Vec::from_iter(runs.iter().map(|run| run[figure])));
        row(label, values.clone().map(|values| quantile(values, 0.5)));
        spread(values);
    }
    drop(sim);
    let changes = 10 * CHANGES;
    let [.., peak_mib] =
        measure(&filled(changes), Consumer::PollwrightTable { changes, run: 0 }, changes).await;
    println!("{:<36}{peak_mib:>12.3}", "peak memory at ten times, MiB");
}

/// After the last of so many changes, prints the seconds since the first.
fn work(changes: usize, key: OrderKey, items: [Option<Order>; 2]) {
    static FIRST_AT: OnceLock<Instant> = OnceLock::new();
    static HANDLED: AtomicUsize = AtomicUsize::new(0);
    let first_at = FIRST_AT.get_or_init(Instant::now);
    std::hint::black_box((key.id, items));
    if HANDLED.fetch_add(1, Relaxed) + 1 == changes {
        println!("{}", first_at.elapsed().as_secs_f64());
    }
}

/// Each run is a consumer of its own, and so starts from the oldest change.
pub fn worker(changes: usize, run: usize) -> ExitCode {
    pollwright::main(async move {
        let table = TableStream::new(SOURCE).consumer(format!("run-{run}")).batch_size(1000);
        let handler = move |records: Vec<Record<Change<Order, OrderKey>>>| async move {
            for Change { keys, old, new, .. } in records.into_iter().map(|record| record.body) {
                work(changes, keys, [old, new]);
            }
            Ok(())
        };
        Ok(Worker::new().map_batch(table.starting_position(StartingPosition::TrimHorizon), handler))
    })
}

/// A loop for each shard that reads and decodes as fast as it can. No leases, lineage or checkpoints.
#[tokio::main]
pub async fn hand_written(changes: usize) -> ExitCode {
    let config = aws_config::load_defaults(aws_config::BehaviorVersion::latest()).await;
    let table = aws_sdk_dynamodb::Client::new(&config).describe_table().table_name(SOURCE).send().await;
    let arn = table.unwrap().table.unwrap().latest_stream_arn.unwrap();
    let client = Client::new(&config);
    let one_loop = |client: Client, arn: String, shard: Option<String>| async move {
        let seek = client.get_shard_iterator().stream_arn(arn).set_shard_id(shard);
        let mut iterator =
            seek.shard_iterator_type(ShardIteratorType::TrimHorizon).send().await.unwrap().shard_iterator;
        while iterator.is_some() {
            let page = client.get_records().set_shard_iterator(iterator).send().await.unwrap();
            if page.records().is_empty() {
                tokio::time::sleep(Duration::from_millis(500)).await;
            }
            for change in page.records.into_iter().flatten().filter_map(|record| record.dynamodb) {
                work(
                    changes,
                    decode(change.keys.unwrap()),
                    [change.old_image.map(decode), change.new_image.map(decode)],
                );
            }
            iterator = page.next_shard_iterator;
        }
    };
    let stream = client.describe_stream().stream_arn(&arn).send().await.unwrap().stream_description.unwrap();
    let shards = stream.shards.unwrap().into_iter();
    let loops: tokio::task::JoinSet<()> =
        shards.map(|shard| one_loop(client.clone(), arn.clone(), shard.shard_id)).collect();
    loops.join_all().await;
    ExitCode::FAILURE
}

fn decode<T: serde::de::DeserializeOwned>(item: HashMap<String, SdkValue>) -> T {
    serde_dynamo::from_attribute_value(convert(SdkValue::M(item))).unwrap()
}

/// What serde_dynamo's feature for this SDK does, for the types that an order has.
fn convert(value: SdkValue) -> AttributeValue {
    match value {
        SdkValue::S(text) => AttributeValue::S(text),
        SdkValue::N(digits) => AttributeValue::N(digits),
        SdkValue::Bool(switch) => AttributeValue::Bool(switch),
        SdkValue::L(list) => AttributeValue::L(list.into_iter().map(convert).collect()),
        SdkValue::M(map) => {
            AttributeValue::M(map.into_iter().map(|(name, value)| (name, convert(value))).collect())
        }
        other => unreachable!("an order has no {other:?}"),
    }
}
