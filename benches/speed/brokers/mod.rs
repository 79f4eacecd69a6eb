//! The brokers' scenarios. Each starts a real broker, on this process's core.

mod activemq;
mod rabbitmq;
mod server;

use std::process::ExitCode;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures_util::{Stream, StreamExt};
use pollwright::sim::Sim;
use pollwright::{ActiveMq, Mapping, RabbitMq, Record, Worker};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};

use crate::consumers::{Consumer, Job, work};
use crate::trial::{Trial, heading, quantile, row, spread};
use server::BrokerProcess;

const BACKLOG: usize = 20_000;
/// What the hand-written loops ask for. It is as fast as a fixed prefetch gets.
const PREFETCH: u16 = 1000;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum QueueKind {
    Classic,
    Quorum,
    ActiveMq,
    /// Its messages are spread over 100 JMS groups.
    ActiveMqGroups,
}

/// One consumer's work on a queue of its own.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct BrokerLoad {
    kind: QueueKind,
    port: u16,
    queue: u64,
    messages: usize,
    sleep_ms: u64,
    concurrency: usize,
    is_hand_written: bool,
}

impl BrokerLoad {
    fn is_rabbitmq(self) -> bool {
        matches!(self.kind, QueueKind::Classic | QueueKind::Quorum)
    }

    fn url(self) -> String {
        format!("{}://test:test@127.0.0.1:{}", if self.is_rabbitmq() { "amqp" } else { "stomp" }, self.port)
    }

    fn queue(self) -> String {
        format!("bench-{}", self.queue)
    }

    fn bodies(self) -> impl Iterator<Item = String> {
        (0..self.messages)
            .map(move |id| Job { id: id.to_string(), sleep_ms: self.sleep_ms, sent_us: None }.body())
    }

    /// The consumer's process.
    pub fn run(self) -> ExitCode {
        if self.is_hand_written {
            let runtime = tokio::runtime::Runtime::new().unwrap();
            if self.is_rabbitmq() {
                runtime.block_on(rabbitmq::hand_written(self));
            } else {
                runtime.block_on(activemq::hand_written(self));
            }
            return ExitCode::FAILURE;
        }
        let mapping: Mapping = if self.is_rabbitmq() {
            RabbitMq::new(self.url(), self.queue()).concurrency(self.concurrency).into()
        } else {
            ActiveMq::new(self.url(), self.queue()).concurrency(self.concurrency).into()
        };
        let handler = move |job: Record<Job>| async move {
            self.handle(job.body).await;
            Ok(())
        };
        pollwright::main(async { Ok(Worker::new().map(mapping, handler)) })
    }

    /// After the last job, it prints the seconds since the first began.
    async fn handle(self, job: Job) {
        static BEGAN: OnceLock<Instant> = OnceLock::new();
        static HANDLED: AtomicUsize = AtomicUsize::new(0);
        let began = BEGAN.get_or_init(Instant::now);
        work(job).await;
        if HANDLED.fetch_add(1, Ordering::Relaxed) + 1 == self.messages {
            println!("{}", began.elapsed().as_secs_f64());
        }
    }

    /// The heart of a hand-written loop: a task for each message, so many at once. It yields those that are done.
    fn handle_each<M: Send + 'static>(
        self,
        messages: impl Stream<Item = M>,
        body: fn(&M) -> &[u8],
    ) -> impl Stream<Item = M> {
        let task = move |message| async move {
            self.handle(serde_json::from_slice(body(&message)).unwrap()).await;
            message
        };
        messages
            .map(move |message| tokio::spawn(task(message)))
            .buffer_unordered(self.concurrency)
            .map(Result::unwrap)
    }
}

struct Figures {
    cpu_us: f64,
    peak_mib: f64,
    rate: f64,
}

async fn drain(load: BrokerLoad) -> Figures {
    let load = BrokerLoad { queue: fastrand::u64(..), ..load };
    if load.is_rabbitmq() {
        rabbitmq::fill(load).await;
    } else {
        activemq::fill(load).await;
    }
    let server = Sim::new().serve().await.unwrap();
    let trial = Trial::start(Consumer::Broker(load), &server);
    let give_up_at = Instant::now() + Duration::from_secs(300);
    while trial.printed_numbers().is_empty() {
        assert!(Instant::now() < give_up_at, "the consumer drains the queue");
        sleep(Duration::from_millis(50)).await;
    }
    let messages = load.messages as f64;
    Figures {
        cpu_us: trial.cpu().as_secs_f64() * 1e6 / messages,
        peak_mib: trial.peak_mib(),
        rate: messages / trial.printed_numbers()[0],
    }
}

/// Runs Pollwright and the loop in turn, and prints the median of each figure. Returns their rates.
async fn compare(title: &str, loads: [BrokerLoad; 2], rounds: usize) -> [f64; 2] {
    let BrokerLoad { kind, messages, concurrency, .. } = loads[0];
    heading(&format!(
        "{kind:?}, {title}: {messages} messages; concurrency {concurrency}; median of {rounds}"
    ));
    let mut results = [Vec::new(), Vec::new()];
    for _ in 0..rounds {
        for (load, results) in loads.into_iter().zip(&mut results) {
            results.push(drain(load).await);
        }
    }
    let all = |figure: fn(&Figures) -> f64| results.each_ref().map(|runs| runs.iter().map(figure).collect());
    let median = |figure| all(figure).map(|values| quantile(values, 0.5));
    row("CPU a message, µs", median(|run| run.cpu_us));
    spread(all(|run| run.cpu_us));
    row("messages a second", median(|run| run.rate));
    spread(all(|run| run.rate));
    row("peak memory, MiB", median(|run| run.peak_mib));
    median(|run| run.rate)
}

fn pair(load: BrokerLoad) -> [BrokerLoad; 2] {
    [load, BrokerLoad { is_hand_written: true, ..load }]
}

/// What is measured on every kind of queue. Returns the load of the first comparison.
async fn measure(kind: QueueKind, broker: &BrokerProcess) -> BrokerLoad {
    let port = broker.port;
    let load = BrokerLoad {
        kind,
        port,
        queue: 0,
        messages: BACKLOG,
        sleep_ms: 0,
        concurrency: 100,
        is_hand_written: false,
    };
    // A broker is slow until its code has been compiled.
    for load in pair(load) {
        drain(load).await;
    }
    compare("drain", pair(load), 5).await;
    compare("ten times the backlog", pair(BrokerLoad { messages: 10 * BACKLOG, ..load }), 1).await;
    let slow = BrokerLoad { messages: 5000, sleep_ms: 100, ..load };
    let rates = compare("a 100 ms handler", pair(slow), 1).await;
    row("share of what concurrency allows", rates.map(|rate| rate * 0.1 / slow.concurrency as f64));
    load
}

pub async fn rabbitmq() {
    let broker = BrokerProcess::start("rabbitmq").await;
    for kind in [QueueKind::Classic, QueueKind::Quorum] {
        measure(kind, &broker).await;
    }
}

pub async fn activemq() {
    let broker = BrokerProcess::start("activemq").await;
    let load = measure(QueueKind::ActiveMq, &broker).await;
    let [ours, theirs] = pair(BrokerLoad { kind: QueueKind::ActiveMqGroups, messages: 5000, ..load });
    // The loop cannot see the groups, so it keeps their order only by running one message at a time.
    compare("the loop runs one at a time", [ours, BrokerLoad { concurrency: 1, ..theirs }], 3).await;
}
