//! The `consumer` scenario: a source of the program's own, in memory, under the engine and under a loop.

use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use futures_util::future::join_all;
use pollwright::sim::Sim;
use pollwright::source::{Consumer, Inbox, Message, Settlement, SourceError};
use pollwright::{Bytes, CustomSource, async_trait};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};

use crate::consumers::{self, Job, SOURCE, work};
use crate::shapes::Shape;
use crate::trial::{Trial, heading, quantile, row};

const CONCURRENCY: usize = 100;
const BATCH: usize = 10;
const ROUNDS: usize = 3;

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Load {
    pub is_hand_written: bool,
    pub shape: Shape,
    pub messages: usize,
    pub sleep_ms: u64,
    pub round_trip_ms: u64,
}

/// It prints the seconds that it took, once every message is acknowledged.
struct Backlog {
    load: Load,
    body: String,
    taken: AtomicUsize,
    acknowledged: AtomicUsize,
    began: Instant,
}

impl Backlog {
    async fn round_trip(&self) {
        if self.load.round_trip_ms > 0 {
            sleep(Duration::from_millis(self.load.round_trip_ms)).await;
        }
    }

    fn take(&self) -> Option<Bytes> {
        (self.taken.fetch_add(1, Relaxed) < self.load.messages).then(|| self.body.clone().into())
    }

    async fn acknowledge(&self) {
        self.round_trip().await;
        if self.acknowledged.fetch_add(1, Relaxed) + 1 == self.load.messages {
            println!("{}", self.began.elapsed().as_secs_f64());
        }
    }
}

#[async_trait]
impl Consumer for Backlog {
    type Receipt = ();

    async fn receive(&self, inbox: &mut Inbox<()>) -> Result<(), SourceError> {
        self.round_trip().await;
        while inbox.room() > 0
            && let Some(body) = self.take()
        {
            inbox.push(Message::from_body(body).with_id("job"), ());
        }
        Ok(())
    }

    async fn settle(&self, (): &(), _: Settlement) -> Result<(), SourceError> {
        self.acknowledge().await;
        Ok(())
    }
}

pub fn run(load: Load) -> ExitCode {
    let body = Job { id: "job".into(), sleep_ms: load.sleep_ms, sent_us: None }.body();
    let backlog = Backlog { load, body, taken: 0.into(), acknowledged: 0.into(), began: Instant::now() };
    if !load.is_hand_written {
        let source = CustomSource::new(SOURCE, backlog).concurrency(CONCURRENCY);
        return pollwright::main(async move { Ok(load.shape.worker(source)) });
    }
    let backlog = Arc::new(backlog);
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        (0..CONCURRENCY / BATCH).for_each(|_| drop(tokio::spawn(hand_written(Arc::clone(&backlog)))));
        std::future::pending().await
    })
}

async fn hand_written(backlog: Arc<Backlog>) {
    loop {
        backlog.round_trip().await;
        let bodies: Vec<_> = (0..BATCH).map_while(|_| backlog.take()).collect();
        if bodies.is_empty() {
            return;
        }
        join_all(bodies.iter().map(|body| async {
            work(serde_json::from_slice(body).unwrap()).await;
            backlog.acknowledge().await;
        }))
        .await;
    }
}

/// Messages a second, microseconds of CPU a message, and peak MiB.
pub async fn drain(load: Load) -> [f64; 3] {
    let server = Sim::new().serve().await.unwrap();
    let trial = Trial::start(consumers::Consumer::OwnSource(load), &server);
    let give_up_at = Instant::now() + Duration::from_secs(300);
    while trial.printed_numbers().is_empty() {
        assert!(Instant::now() < give_up_at, "the consumer drains its backlog");
        sleep(Duration::from_millis(20)).await;
    }
    let messages = load.messages as f64;
    [messages / trial.printed_numbers()[0], trial.cpu().as_secs_f64() * 1e6 / messages, trial.peak_mib()]
}

pub async fn consumer() {
    for (messages, sleep_ms, round_trip_ms) in
        [(100_000, 0, 0), (1_000_000, 0, 0), (100_000, 0, 2), (5_000, 100, 2)]
    {
        heading(&format!(
            "consumer: {messages} messages in memory, {CONCURRENCY} at once, a {sleep_ms} ms handler, {round_trip_ms} ms a call"
        ));
        let mut results = [Vec::new(), Vec::new()];
        for side in (0..2 * ROUNDS).map(|turn| turn % 2) {
            let load = Load {
                is_hand_written: side == 1,
                shape: Shape::Function,
                messages,
                sleep_ms,
                round_trip_ms,
            };
            results[side].push(drain(load).await);
        }
        for (figure, label) in
            ["messages a second", "CPU a message, µs", "peak memory, MiB"].into_iter().enumerate()
        {
            row(
                label,
                results.each_ref().map(|rounds| quantile(rounds.iter().map(|it| it[figure]).collect(), 0.5)),
            );
        }
    }
}
