//! The resident memory of a worker that reads many shards, against the simulator on loopback.
#![cfg(target_os = "linux")]

use pollwright::Bytes;
use pollwright::sim::{Sim, SimStream};
use serde_json::json;

use crate::support::{Process, Site};

const SHARDS: usize = 64;
const MAX_BUFFER_MIB: usize = 64;

/// The most that the process has had resident.
pub fn peak_mib(worker: &Process) -> usize {
    let status = std::fs::read_to_string(format!("/proc/{}/status", worker.0.id().unwrap())).unwrap();
    let line = status.lines().find(|line| line.starts_with("VmHWM:")).unwrap();
    line.split_whitespace().nth(1).unwrap().parse::<usize>().unwrap() / 1024
}

fn fill(stream: &SimStream, per_shard: usize, size: usize, sleep_ms: u64) {
    let data =
        Bytes::from(json!({ "id": "a", "sleep_ms": sleep_ms, "padding": "x".repeat(size) }).to_string());
    (0..SHARDS * per_shard).for_each(|key| _ = stream.put(&*key.to_string(), data.clone()));
}

/// Lets a worker get used to so many small records, and then meet a backlog of large ones in every shard.
async fn peak_after_jump(fan_out: bool, small_records: usize, size: usize) -> usize {
    let sim = Sim::new();
    let (stream, server) = (sim.stream("events", SHARDS), sim.serve().await.unwrap());
    let settings = format!(
        "max_buffer = '{MAX_BUFFER_MIB} MiB'\n[[mapping]]\nstream = 'events'\nconsumer = 'app'\nhandler = 'drill'\n\
         starting_position = 'trim_horizon'\nconcurrency = 100\nfan_out = {fan_out}"
    );
    let site = Site::new(&server.endpoint_url(), &settings);
    fill(&stream, small_records, 100, 0);
    let early = (small_records > 0).then(|| site.start());
    site.until_events("ok", SHARDS * small_records).await;
    fill(&stream, (12 << 20) / size, size, 200);
    let worker = early.unwrap_or_else(|| site.start());
    site.until_events("ok", SHARDS * small_records + (100 << 20) / size).await;
    peak_mib(&worker)
}

#[tokio::test(flavor = "multi_thread")]
async fn first_reads_and_jumps_in_size_stay_within_twice_the_buffer_and_50_mib() {
    for (fan_out, small_records, size) in [(false, 0, 50_000), (false, 10, 900_000), (true, 10, 900_000)] {
        let peak = peak_after_jump(fan_out, small_records, size).await;
        assert!(peak < 2 * MAX_BUFFER_MIB + 50, "{peak} MiB with records of {size} bytes");
    }
}
