//! The `deliveries` scenario: a stream into HTTP, OpenSearch and a queue, under `pollwright run` and under a plain loop.

use std::os::unix::process::CommandExt;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use aws_sdk_sqs::types::SendMessageBatchRequestEntry;
use axum::extract::DefaultBodyLimit;
use pollwright::Bytes;
use pollwright::sim::Sim;
use serde::{Deserialize, Serialize};

use crate::consumers::Consumer;
use crate::sinks::{RECORDS, ROUNDS, SHARDS, clicks, stream_of, worker};
use crate::streams::for_each_page;
use crate::trial::{Trial, heading, quantile, row, spread};

/// What OpenSearch says of a document that it has stored.
const BULK_ITEM: &str = r#"{"index":{"_index":"clicks","_id":"0123456789abcdef0123456789abcdef","_version":1,"result":"created","_shards":{"total":2,"successful":1,"failed":0},"_seq_no":1,"_primary_term":1,"status":201}}"#;

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
enum Target {
    Http,
    OpenSearch,
    Queue,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct DeliveryLoad {
    target: Target,
    is_hand_written: bool,
    port: u16,
}

impl DeliveryLoad {
    pub fn run(self) -> ExitCode {
        let url = format!("http://127.0.0.1:{}", self.port);
        if self.is_hand_written {
            hand_written(self.target, url);
            return ExitCode::FAILURE;
        }
        let sink = match self.target {
            Target::Http => format!("http = '{url}'"),
            Target::OpenSearch => format!("opensearch = '{url}', index = 'clicks'"),
            Target::Queue => "queue = 'out'".into(),
        };
        panic!("{}", worker(&format!("sink = {{ {sink} }}")).exec())
    }
}

/// Its requests are as large as the sinks'. It checks no record, makes no ids, and keeps no checkpoint.
#[tokio::main]
async fn hand_written(target: Target, url: String) {
    let config = aws_config::load_defaults(aws_config::BehaviorVersion::latest()).await;
    let sqs = aws_sdk_sqs::Client::new(&config);
    let queue = sqs.get_queue_url().queue_name("out").send().await.unwrap().queue_url.unwrap();
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let http = reqwest::Client::builder().no_proxy().build().unwrap();
    let post = async |body: Vec<u8>| {
        http.post(&url).body(body).send().await.unwrap().error_for_status().unwrap().bytes().await.unwrap()
    };
    let deliver = async |page: Vec<aws_sdk_kinesis::types::Record>| {
        let bodies = Vec::from_iter(page.iter().map(|record| record.data.as_ref()));
        match target {
            Target::Http => {
                for bodies in bodies.chunks(500) {
                    post([b"[", &bodies.join(&b',')[..], b"]"].concat()).await;
                }
            }
            Target::OpenSearch => {
                let action = b"{\"index\":{\"_index\":\"clicks\"}}\n";
                let lines = Vec::from_iter(bodies.iter().flat_map(|body| [action, *body, b"\n"]));
                #[derive(Deserialize)]
                struct BulkReply {
                    errors: bool,
                }
                assert!(!serde_json::from_slice::<BulkReply>(&post(lines.concat()).await).unwrap().errors);
            }
            Target::Queue => {
                for bodies in bodies.chunks(10) {
                    let entries = bodies.iter().enumerate().map(|(id, body)| {
                        let entry = SendMessageBatchRequestEntry::builder().id(id.to_string());
                        entry.message_body(str::from_utf8(body).unwrap()).build().unwrap()
                    });
                    let call =
                        sqs.send_message_batch().queue_url(&queue).set_entries(Some(entries.collect()));
                    assert!(call.send().await.unwrap().failed.is_empty());
                }
            }
        }
    };
    for_each_page(&config, deliver).await;
}

/// CPU a record in µs, and peak MiB.
async fn deliver(target: Target, is_hand_written: bool, clicks: &[Bytes]) -> [f64; 2] {
    let posted = Arc::new(AtomicUsize::new(0));
    let counter = Arc::clone(&posted);
    let answer = move |body: Bytes| {
        let count = memchr::memmem::find_iter(&body, b"\"is_new\"").count();
        counter.fetch_add(count, Relaxed);
        let items = if body.starts_with(b"[") { 0 } else { count };
        std::future::ready(format!(r#"{{"errors":false,"items":[{}]}}"#, vec![BULK_ITEM; items].join(",")))
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    let routes = axum::Router::new().fallback(answer).layer(DefaultBodyLimit::disable());
    let endpoint = tokio::spawn(axum::serve(listener, routes).into_future());

    let sim = Sim::new();
    let (_stream, queue, server) = (stream_of(&sim, clicks), sim.queue("out"), sim.serve().await.unwrap());
    let mut trial = Trial::start(Consumer::Delivery(DeliveryLoad { target, is_hand_written, port }), &server);
    let finishing = async {
        while posted.load(Relaxed) + queue.len() < RECORDS {
            assert!(trial.is_running(), "the consumer ended early");
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(180), finishing).await.expect("every record is delivered");
    endpoint.abort();
    [trial.cpu_with_ended_threads().as_secs_f64() * 1e6 / RECORDS as f64, trial.peak_mib()]
}

pub async fn deliveries() {
    let clicks = clicks();
    for target in [Target::Http, Target::OpenSearch, Target::Queue] {
        heading(&format!(
            "deliveries: {RECORDS} records in {SHARDS} shards, to {target:?}; median of {ROUNDS}"
        ));
        let mut results = [Vec::new(), Vec::new()];
        for side in (0..2 * ROUNDS).map(|turn| turn % 2) {
            results[side].push(deliver(target, side == 1, &clicks).await);
        }
        let figures = |place: usize| results.each_ref().map(|runs| runs.iter().map(|it| it[place]).collect());
        row("CPU a record, µs", figures(0).map(|runs| quantile(runs, 0.5)));
        spread(figures(0));
        row("peak memory, MiB", figures(1).map(|runs| quantile(runs, 0.5)));
    }
}
