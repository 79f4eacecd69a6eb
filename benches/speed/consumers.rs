//! The consumers. Those that are compared do the same work on each message.

use std::process::ExitCode;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use aws_lambda_events::sqs::SqsEvent;
use aws_sdk_sqs::types::DeleteMessageBatchRequestEntry;
use futures_util::future::join_all;
use lambda_runtime::LambdaEvent;
use pollwright::{Queue, Record, Worker};
use serde::{Deserialize, Serialize};

pub const SOURCE: &str = "bench";
pub const VARIABLE: &str = "POLLWRIGHT_BENCH_CONSUMER";
/// Only the last matches, so all five are tried on every message.
const FILTERS: [&str; 5] = [
    r#"{"body": {"id": [{"prefix": "test-"}]}}"#,
    r#"{"body": {"sleep_ms": [{"numeric": [">", 1000]}]}}"#,
    r#"{"body": {"customer": {"tier": ["gold", "silver"]}}}"#,
    r#"{"body": {"$or": [{"id": [{"wildcard": "*-eu-*"}]}, {"urgent": [true]}]}}"#,
    r#"{"body": {"id": [{"anything-but": "none"}], "sleep_ms": [0]}}"#,
];

#[derive(Serialize, Deserialize, Default)]
pub struct Job {
    pub id: String,
    pub sleep_ms: u64,
    /// If set, the consumer prints how many microseconds the job took to reach it.
    pub sent_us: Option<u64>,
}

impl Job {
    /// A JSON body of exactly 1 KiB.
    pub fn body(&self) -> String {
        self.body_of(1024)
    }

    pub fn body_of(&self, bytes: usize) -> String {
        let fields = serde_json::to_string(self).unwrap();
        let start = format!("{},\"padding\":\"", fields.trim_end_matches('}'));
        format!("{start}{}\"}}", "x".repeat(bytes - start.len() - 2))
    }
}

pub fn peer_folder() -> std::path::PathBuf {
    std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join("sqs-consumer")
}

pub fn now_us() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).expect("a time after 1970").as_micros() as u64
}

pub async fn work(job: Job) {
    if let Some(sent_us) = job.sent_us {
        println!("{}", now_us() - sent_us);
    }
    if job.sleep_ms > 0 {
        tokio::time::sleep(Duration::from_millis(job.sleep_ms)).await;
    }
    std::hint::black_box(job.id);
}

async fn handle(job: Record<Job>) -> Result<(), pollwright::Failure> {
    work(job.body).await;
    Ok(())
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub enum Consumer {
    Pollwright {
        concurrency: usize,
        filters: usize,
        metrics: bool,
    },
    HandWritten {
        loops: usize,
    },
    /// With a concurrency of 160, and a `poll_interval`.
    Paced(Duration),
    PollwrightBatch,
    Routed(crate::routed::RouteBy),
    /// `pollwright run`, and the function that it starts.
    RuntimeApi,
    Function,
    Stream(crate::streams::StreamReader),
    PollwrightTable {
        changes: usize,
        run: usize,
    },
    HandWrittenTable {
        changes: usize,
    },
    /// sqs-consumer, from npm.
    Peer {
        loops: usize,
    },
    Soak,
    Sink(crate::sinks::SinkLoad),
    Delivery(crate::deliveries::DeliveryLoad),
    Command(crate::commands::CommandLoad),
    Broker(crate::brokers::BrokerLoad),
    OwnSource(crate::own_source::Load),
}

impl Consumer {
    pub fn from_env() -> Option<Self> {
        serde_json::from_str(&std::env::var(VARIABLE).ok()?).ok()
    }

    pub fn run(self) -> ExitCode {
        match self {
            Self::Pollwright { concurrency, filters, metrics } => pollwright::main(async move {
                let queue = FILTERS[..filters]
                    .iter()
                    .fold(Queue::new(SOURCE), |queue, pattern| queue.filter(*pattern));
                let worker = Worker::new().map(queue.concurrency(concurrency), handle);
                Ok(if metrics {
                    worker.listen(([127, 0, 0, 1], 0).into()).emf_namespace("Bench")
                } else {
                    worker
                })
            }),
            Self::Paced(interval) => pollwright::main(async move {
                Ok(Worker::new().map(Queue::new(SOURCE).concurrency(160).poll_interval(interval), handle))
            }),
            Self::Routed(by) => crate::routed::worker(by),
            Self::Sink(load) => load.run(),
            Self::Delivery(load) => load.run(),
            Self::Command(load) => load.run(),
            Self::Broker(load) => load.run(),
            Self::OwnSource(load) => crate::own_source::run(load),
            Self::PollwrightBatch => pollwright::main(async {
                let handler = |jobs: Vec<Record<Job>>| async {
                    join_all(jobs.into_iter().map(|job| work(job.body))).await;
                    Ok(())
                };
                Ok(Worker::new().map_batch(Queue::new(SOURCE).concurrency(16), handler))
            }),
            Self::RuntimeApi => {
                // The function runs beside the endpoint, so that the worker has its core to itself.
                let (function, path) = (
                    std::env::current_exe().unwrap(),
                    std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join("bench.toml"),
                );
                let mapping = format!(
                    "queue = '{SOURCE}'\nconcurrency = 16\ncommand = ['taskset', '-c', '0', {function:?}]"
                );
                std::fs::write(&path, format!("[[mapping]]\n{mapping}")).unwrap();
                let mut worker = std::process::Command::new(env!("CARGO_BIN_EXE_pollwright"));
                worker
                    .args(["run", "--config"])
                    .arg(path)
                    .env(VARIABLE, serde_json::to_string(&Self::Function).unwrap());
                panic!("{}", std::os::unix::process::CommandExt::exec(&mut worker))
            }
            Self::Function => {
                let function = lambda_runtime::service_fn(async |event: LambdaEvent<SqsEvent>| {
                    for message in event.payload.records {
                        work(serde_json::from_str(&message.body.unwrap_or_default())?).await;
                    }
                    Ok::<(), lambda_runtime::Error>(())
                });
                tokio::runtime::Runtime::new().unwrap().block_on(lambda_runtime::run(function)).unwrap();
                ExitCode::FAILURE
            }
            Self::Stream(reader) => reader.run(),
            Self::PollwrightTable { changes, run } => crate::tables::worker(changes, run),
            Self::HandWrittenTable { changes } => crate::tables::hand_written(changes),
            Self::Soak => crate::soak::worker(),
            Self::Peer { loops } => {
                let mut node = std::process::Command::new("node");
                node.arg(peer_folder().join("main.mjs")).args([SOURCE, &loops.to_string()]);
                panic!("{}", std::os::unix::process::CommandExt::exec(&mut node))
            }
            Self::HandWritten { loops } => {
                hand_written(loops);
                ExitCode::FAILURE
            }
        }
    }
}

#[tokio::main]
async fn hand_written(loops: usize) {
    let client =
        aws_sdk_sqs::Client::new(&aws_config::load_defaults(aws_config::BehaviorVersion::latest()).await);
    let url = client.get_queue_url().queue_name(SOURCE).send().await.unwrap().queue_url.unwrap();
    hand_written_loops(client, url, loops).await;
}

/// Receive ten, decode and handle them together, delete ten. It returns only if a call fails.
pub async fn hand_written_loops(client: aws_sdk_sqs::Client, url: String, loops: usize) {
    let one_loop = async |client: aws_sdk_sqs::Client, url: String| {
        loop {
            let reply = client
                .receive_message()
                .queue_url(&url)
                .max_number_of_messages(10)
                .wait_time_seconds(20)
                .send();
            let Some(messages) = reply.await.unwrap().messages.filter(|messages| !messages.is_empty()) else {
                continue;
            };
            join_all(
                messages.iter().map(|message| work(serde_json::from_str(message.body().unwrap()).unwrap())),
            )
            .await;
            let entries = messages.into_iter().enumerate().map(|(id, message)| {
                let entry = DeleteMessageBatchRequestEntry::builder().id(id.to_string());
                entry.set_receipt_handle(message.receipt_handle).build().unwrap()
            });
            client
                .delete_message_batch()
                .queue_url(&url)
                .set_entries(Some(entries.collect()))
                .send()
                .await
                .unwrap();
        }
    };
    let mut loops: tokio::task::JoinSet<()> =
        (0..loops).map(|_| one_loop(client.clone(), url.clone())).collect();
    loops.join_next().await;
}
