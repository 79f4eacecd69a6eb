//! Standard output and standard error, when nobody reads them.

use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::Stdio;

use pollwright::sim::{Fault, Operation, Sim};
use serde_json::{Value, json};

use crate::support::{Process, Site};

const SETTINGS: &str = "shutdown_grace = '2s'\nemf_namespace = 'Shop'\n\
    [[mapping]]\nhandler = 'drill'\nqueue = 'jobs'\n";

/// An output that is full of blank lines already, and its other end.
fn full_output() -> (Stdio, UnixStream) {
    let (mut writer, reader) = UnixStream::pair().unwrap();
    writer.set_nonblocking(true).unwrap();
    let error = std::iter::repeat_with(|| writer.write(&[b'\n'; 1024])).find_map(Result::err).unwrap();
    assert_eq!(error.kind(), ErrorKind::WouldBlock);
    writer.set_nonblocking(false).unwrap();
    (OwnedFd::from(writer).into(), reader)
}

#[tokio::test]
async fn outputs_that_nobody_reads_stop_neither_work_nor_extensions_nor_the_exit() {
    let sim = Sim::new();
    let queue = sim.queue("jobs").with_redrive(5).with_visibility_timeout(std::time::Duration::from_secs(4));
    let server = sim.serve().await.unwrap();
    let site = Site::new(&server.endpoint_url(), SETTINGS);
    queue.send_json(&json!({ "id": "long", "sleep_ms": 3_600_000 }));
    queue.send_json(&json!({ "id": "loud", "panic": true }));
    queue.send_json(&json!({ "id": "bad", "reject": true }));
    let ((stdout, _unread), (stderr, _unread_too)) = (full_output(), full_output());
    let worker = Process(site.command().stdout(stdout).stderr(stderr).spawn().unwrap());
    site.until(async || sim.calls(Operation::ChangeVisibility) > 1 && !queue.dead_letters().is_empty()).await;
    worker.terminate().await;
}

#[tokio::test]
async fn an_error_that_cannot_be_printed_still_ends_the_process() {
    for level in ["info", "off"] {
        let sim = Sim::new();
        let (server, _queue) = (sim.serve().await.unwrap(), sim.queue("jobs"));
        sim.fail(Operation::Receive, Fault::Deny, usize::MAX);
        let (site, (stderr, _unread)) = (Site::new(&server.endpoint_url(), SETTINGS), full_output());
        let mut command = site.command();
        let worker =
            Process(command.env("RUST_LOG", level).stdout(Stdio::null()).stderr(stderr).spawn().unwrap());
        assert_eq!(worker.exit_code().await, Some(1));
    }
}

#[tokio::test]
async fn a_reader_that_comes_late_gets_every_line() {
    let sim = Sim::new();
    let (server, queue) = (sim.serve().await.unwrap(), sim.queue("jobs").with_redrive(5));
    let (site, (stderr, mut reader)) = (Site::new(&server.endpoint_url(), SETTINGS), full_output());
    (0..500).for_each(|id| drop(queue.send_json(&json!({ "id": id.to_string(), "reject": true }))));
    let worker = Process(site.command().stdout(Stdio::null()).stderr(stderr).spawn().unwrap());
    site.until(async || queue.is_empty()).await;
    let reading = tokio::task::spawn_blocking(move || {
        let mut text = String::new();
        reader.read_to_string(&mut text).map(|_| text).unwrap()
    });
    worker.terminate().await;
    let text = reading.await.unwrap();
    let lines: Vec<Value> = text.trim().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(lines.iter().filter(|line| line["message"] == "dead-lettered").count(), 500);
    assert_eq!(lines.last().unwrap()["message"], "stopped");
}

#[tokio::test]
async fn lines_that_overflow_the_queue_are_counted_and_reported() {
    let sim = Sim::new();
    let (server, queue) = (sim.serve().await.unwrap(), sim.queue("jobs").with_redrive(5));
    let (site, (stderr, reader)) = (Site::new(&server.endpoint_url(), SETTINGS), full_output());
    (0..1000).for_each(|id| drop(queue.send_json(&json!({ "id": id.to_string(), "reject": true }))));
    // At this level, the SDK writes tens of kilobytes for each call.
    let _worker = Process(
        site.command().env("RUST_LOG", "trace").stdout(Stdio::null()).stderr(stderr).spawn().unwrap(),
    );
    site.until(async || queue.is_empty()).await;
    let reading = tokio::task::spawn_blocking(move || {
        let mut lines = BufReader::new(reader).lines().map(Result::unwrap);
        lines.find(|line| line.contains("lines were dropped, since standard error did not keep up"))
    });
    site.until(async || reading.is_finished()).await;
    let report: Value = serde_json::from_str(&reading.await.unwrap().unwrap()).unwrap();
    assert!(report["lines"].as_u64().unwrap() > 0);
}
