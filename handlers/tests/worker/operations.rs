//! Health, metrics, traces and task protection, in a real process.

use pollwright::sim::{Fault, NewMessage, Operation, Sim};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;

use crate::support::{Process, Site};
use crate::tls_proxy::{CERTIFICATE, TlsProxy};

const MAPPING: &str = "shutdown_grace = '4s'\n[[mapping]]\nhandler = 'drill'\nqueue = 'jobs'\n";

async fn get(address: &str, path: &str) -> String {
    let (mut stream, mut reply) = (TcpStream::connect(address).await.unwrap(), String::new());
    stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).await.unwrap();
    stream.read_to_string(&mut reply).await.unwrap();
    reply
}

/// A loopback server that passes each request's body on, and answers with these replies and then the last again.
pub async fn stand_in(replies: &'static [&str]) -> (String, mpsc::UnboundedReceiver<Vec<u8>>) {
    stand_in_with_status(200, replies).await
}

pub async fn stand_in_with_status(
    status: u16,
    replies: &'static [&str],
) -> (String, mpsc::UnboundedReceiver<Vec<u8>>) {
    let (listener, (sender, bodies)) =
        (TcpListener::bind("127.0.0.1:0").await.unwrap(), mpsc::unbounded_channel());
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async move {
        for reply in replies.iter().chain(replies.last().into_iter().cycle()) {
            let (mut stream, mut head) = (listener.accept().await.unwrap().0, Vec::new());
            while !head.ends_with(b"\r\n\r\n") {
                head.push(stream.read_u8().await.unwrap());
            }
            let head = String::from_utf8(head).unwrap().to_lowercase();
            let mut body = vec![
                0;
                head.lines()
                    .find_map(|line| line.strip_prefix("content-length: "))
                    .unwrap()
                    .parse()
                    .unwrap()
            ];
            stream.read_exact(&mut body).await.unwrap();
            let _ = sender.send(body);
            let _ = stream
                .write_all(
                    format!(
                        "HTTP/1.1 {status} Reply\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{reply}",
                        reply.len()
                    )
                    .as_bytes(),
                )
                .await;
        }
    });
    (url, bodies)
}

#[tokio::test]
async fn the_probe_passes_an_outage_a_blocked_thread_and_idle_clients_but_fails_a_frozen_worker() {
    let sim = Sim::new();
    let (server, queue) = (sim.serve().await.unwrap(), sim.queue("jobs").with_redrive(5));
    let site = Site::new(&server.endpoint_url(), &format!("listen = '127.0.0.1:0'\n{MAPPING}"));
    queue.send_json(&json!({ "id": "a", "block_ms": 3_600_000 }));
    let worker = site.start();
    site.until_events("start", 1).await;
    let listening: Value = serde_json::from_str(site.log().lines().next().unwrap()).unwrap();
    let address = listening["address"].as_str().unwrap();
    assert!(get(address, "/readyz").await.starts_with("HTTP/1.0 200"));

    sim.fail(Operation::Receive, Fault::ServerError, usize::MAX);
    site.until(async || get(address, "/readyz").await.contains("503")).await;
    std::fs::write(site.folder.path().join("worker.toml"), format!("listen = '{address}'")).unwrap();
    let probe = async || Process(site.command().arg("--probe").spawn().unwrap()).exit_code().await;
    let mut idle = Vec::new();
    for _ in 0..300 {
        idle.push(TcpStream::connect(address).await.unwrap());
    }
    assert_eq!(probe().await, Some(0));
    worker.signal("STOP").await;
    // On a busy machine, its threads may run on for a moment.
    site.until(async || probe().await == Some(1)).await;
}

#[tokio::test]
async fn prometheus_and_emf_count_the_same_events() {
    let sim = Sim::new();
    let (server, queue) = (sim.serve().await.unwrap(), sim.queue("jobs").with_redrive(5));
    let filter = r#"filters = ['{"body":{"id":[{"anything-but":"skip"}]}}']"#;
    let site = Site::new(
        &server.endpoint_url(),
        &format!("listen = '127.0.0.1:0'\nemf_namespace = 'Shop'\n{MAPPING}name = 'a\"b'\n{filter}"),
    );
    for body in [
        json!({ "id": "a" }),
        json!({ "id": "b" }),
        json!({ "id": "skip" }),
        json!({ "id": "c", "reject": true }),
    ] {
        queue.send_json(&body);
    }
    sim.fail(Operation::Delete, Fault::Throttle, 1);
    let emf = site.folder.path().join("emf");
    let worker = Process(site.command().stdout(std::fs::File::create(&emf).unwrap()).spawn().unwrap());
    queue.drained().await;
    let listening: Value = serde_json::from_str(site.log().lines().next().unwrap()).unwrap();
    let scrape = async || get(listening["address"].as_str().unwrap(), "/metrics").await;
    site.until(async || scrape().await.contains(r#"pollwright_deleted_total{mapping="a\"b"} 4"#)).await;
    let metrics = scrape().await;
    worker.terminate().await;

    let line: Value = serde_json::from_slice(&std::fs::read(emf).unwrap()).unwrap();
    for (prometheus, cloudwatch, value) in [
        ("polled_total", "Polled", 4),
        ("filtered_out_total", "FilteredOut", 1),
        ("invoked_total", "Invoked", 3),
        ("failed_invoke_total", "FailedInvoke", 1),
        ("dead_lettered_total", "DeadLettered", 1),
        ("throttles_total", "Throttles", 1),
        ("handler_seconds_count", "Invoked", 3),
    ] {
        assert!(
            metrics.contains(&format!("pollwright_{prometheus}{{mapping=\"a\\\"b\"}} {value}\n")),
            "{prometheus} in {metrics}"
        );
        assert_eq!(line[cloudwatch], value);
    }
    let directive = &line["_aws"]["CloudWatchMetrics"][0];
    assert_eq!(
        (&directive["Namespace"], &directive["Dimensions"], &line["mapping"]),
        (&json!("Shop"), &json!([["mapping"]]), &json!("a\"b"))
    );
    assert!(
        directive["Metrics"]
            .as_array()
            .unwrap()
            .iter()
            .all(|metric| line[metric["Name"].as_str().unwrap()].is_number())
    );
}

#[tokio::test]
async fn a_span_continues_the_producers_trace() {
    let sim = Sim::new();
    let (server, queue, (collector, mut exports)) =
        (sim.serve().await.unwrap(), sim.queue("jobs"), stand_in(&[""]).await);
    queue.send(
        NewMessage::new(r#"{"id":"a"}"#)
            .attribute("traceparent", &*format!("00-{}-{}-01", "11".repeat(16), "22".repeat(8))),
    );
    let xray = format!("Root=1-33333333-{};Parent={};Sampled=1", "33".repeat(12), "44".repeat(8));
    let sender = pollwright::Sender::queue(&sim.sdk_config(), "jobs").await.unwrap();
    sender.send(pollwright::Outgoing::new(r#"{"id":"b"}"#).trace_header(xray)).await.unwrap();
    let site = Site::new(&server.endpoint_url(), MAPPING);
    let worker = Process(site.command().env("OTEL_EXPORTER_OTLP_ENDPOINT", collector).spawn().unwrap());
    queue.drained().await;
    worker.terminate().await;

    let protobuf: Vec<u8> = std::iter::from_fn(|| exports.try_recv().ok()).flatten().collect();
    for id in [&[0x11; 16][..], &[0x22; 8], &[0x33; 16], &[0x44; 8]] {
        assert!(protobuf.windows(id.len()).any(|bytes| bytes == id), "{id:?} was not exported");
    }
}

#[tokio::test]
async fn spans_reach_a_collector_over_tls_even_if_xray_did_not_sample_their_producer() {
    for variable in ["OTEL_EXPORTER_OTLP_CERTIFICATE", "SSL_CERT_FILE"] {
        let sim = Sim::new();
        let (server, queue, (collector, mut exports)) =
            (sim.serve().await.unwrap(), sim.queue("jobs"), stand_in(&[""]).await);
        let collector = TlsProxy::start(&collector, "http/1.1").await;
        let xray = format!("Root=1-33333333-{};Parent={};Sampled=0", "33".repeat(12), "44".repeat(8));
        let sender = pollwright::Sender::queue(&sim.sdk_config(), "jobs").await.unwrap();
        sender.send(pollwright::Outgoing::new(r#"{"id":"a"}"#).trace_header(xray)).await.unwrap();
        let site = Site::new(&server.endpoint_url(), MAPPING);
        let mut command = site.command();
        command.env("OTEL_EXPORTER_OTLP_ENDPOINT", &collector.endpoint).env(variable, CERTIFICATE);
        let worker = Process(command.spawn().unwrap());
        queue.drained().await;
        worker.terminate().await;

        let protobuf = exports.try_recv().unwrap_or_else(|_| panic!("nothing was exported: {}", site.log()));
        assert!(
            protobuf.windows(16).any(|bytes| bytes == [0x33; 16]),
            "the span has no link to its producer"
        );
    }
}

#[tokio::test]
async fn a_refusal_pauses_nothing_and_protection_lasts_to_the_calls_deadline_or_the_workers_end() {
    let replies = &[r#"{"failure":{"Reason":"DEPLOYMENT_BLOCKED"}}"#, r#"{"protection":{}}"#];
    let sim = Sim::new();
    let (server, queue, (agent, mut requests)) =
        (sim.serve().await.unwrap(), sim.queue("jobs"), stand_in(replies).await);
    let settings = format!("scale_in_protection = true\n{MAPPING}handler_timeout = '8h'");
    let site = Site::new(&server.endpoint_url(), &settings);
    let mut next = async || serde_json::from_slice::<Value>(&requests.recv().await.unwrap()).unwrap();
    queue.send_json(&json!({ "id": "a", "sleep_ms": 3_600_000 }));
    let worker = Process(site.command().env("ECS_AGENT_URI", agent).spawn().unwrap());
    assert_eq!(next().await, json!({ "ProtectionEnabled": true, "ExpiresInMinutes": 482 }));
    queue.send_json(&json!({ "id": "b" }));
    site.until_events("ok", 1).await;
    assert_eq!(next().await, json!({ "ProtectionEnabled": true, "ExpiresInMinutes": 482 }));
    worker.terminate().await;
    assert_eq!(next().await, json!({ "ProtectionEnabled": false }));
}
