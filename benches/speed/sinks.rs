//! The `sinks` scenario: a stream into S3, under `pollwright run` and under a plain boto3 loop.

use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::time::Duration;

use parquet::file::reader::{FileReader, SerializedFileReader};
use pollwright::Bytes;
use pollwright::sim::{Sim, SimStream};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::time::sleep;

use crate::consumers::{Consumer, SOURCE};
use crate::trial::{Trial, heading_beside, quantile, row, spread};

pub const SHARDS: usize = 48;
/// A debug build only shows that the scenario works.
pub const RECORDS: usize = if cfg!(debug_assertions) { 4_800 } else { 192_000 };
pub const ROUNDS: usize = if cfg!(debug_assertions) { 1 } else { 5 };
const BUCKET: &str = "lake";
const SCHEMA: &str = "{ id = 'string', at = 'timestamp_ms', user = 'int64', page = 'string', ms = 'int64', \
                      price = 'float64', is_new = 'bool', agent = 'string', tags = 'list<string>', \
                      place = 'struct<country: string, city: string>', note = 'string' }";

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct SinkLoad {
    is_boto3: bool,
    is_parquet: bool,
}

impl SinkLoad {
    fn format(self) -> &'static str {
        if self.is_parquet { "parquet" } else { "jsonl" }
    }

    pub fn run(self) -> ExitCode {
        let mut command = if self.is_boto3 { self.boto3_loop() } else { self.worker() };
        panic!("{}", command.exec())
    }

    fn boto3_loop(self) -> Command {
        let mut python = Command::new(python());
        python.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/benches/speed/boto3_sink.py"));
        python.args([SOURCE, BUCKET, self.format()]);
        python
    }

    fn worker(self) -> Command {
        let schema = if self.is_parquet { format!("schema = {SCHEMA}") } else { String::new() };
        let format = self.format();
        worker(&format!(
            "batching_window = '1s'\nsink = {{ s3 = 's3://{BUCKET}', format = '{format}' }}\n{schema}"
        ))
    }
}

/// `pollwright run`, on the stream and with these further keys.
pub fn worker(keys: &str) -> Command {
    let source = format!("stream = '{SOURCE}'\nconsumer = '{SOURCE}'\nstarting_position = 'trim_horizon'");
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join("sinks.toml");
    std::fs::write(&path, format!("[[mapping]]\n{source}\n{keys}")).unwrap();
    let mut worker = Command::new(env!("CARGO_BIN_EXE_pollwright"));
    worker.args(["run", "--config"]).arg(path);
    worker
}

fn own_environment() -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join("boto3")
}

fn python() -> PathBuf {
    std::env::var_os("PEERS_PYTHON").map_or_else(|| own_environment().join("bin/python"), PathBuf::from)
}

fn install_boto3() {
    let succeeds = |command: &mut Command| command.status().is_ok_and(|status| status.success());
    assert!(
        succeeds(Command::new("python3").args(["-m", "venv"]).arg(own_environment())),
        "it needs python3"
    );
    let pins = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/localstack/peers.txt");
    let install = ["-m", "pip", "install", "--quiet", "--constraint", pins, "boto3", "pyarrow"];
    assert!(succeeds(Command::new(python()).args(install)), "pip could not install boto3 and pyarrow");
}

/// Events of 1 KiB that all differ, and compress about as well as prose. Padding would cost gzip nothing.
pub fn clicks() -> Vec<Bytes> {
    let mut rng = fastrand::Rng::with_seed(1);
    let words: Vec<String> =
        (0..2000).map(|_| (0..rng.usize(2..10)).map(|_| rng.lowercase()).collect()).collect();
    // Early words are far more common than late ones.
    let word = |rng: &mut fastrand::Rng| &*words[2000_f64.powf(rng.f64()) as usize - 1];
    let click = |number: usize| {
        let rng = &mut rng;
        let mut click = json!({
            "id": format!("{:032x}", rng.u128(..)),
            "at": 1_772_874_302_000 + number,
            "user": rng.u32(..1_000_000),
            "page": format!("/{}/{}", word(rng), word(rng)),
            "ms": rng.u32(..5000),
            "price": f64::from(rng.u32(..10_000)) / 100.0,
            "is_new": rng.bool(),
            "agent": format!("Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 Chrome/{}.0", rng.u8(120..140)),
            "tags": [word(rng), word(rng), word(rng)],
            "place": { "country": word(rng), "city": word(rng) },
            "note": "",
        });
        let room = 1024 - click.to_string().len();
        let note: String = std::iter::repeat_with(|| word(rng)).flat_map(|it| [it, " "]).take(room).collect();
        click["note"] = note[..room].into();
        click.to_string().into()
    };
    (0..RECORDS).map(click).collect()
}

pub fn stream_of(sim: &Sim, clicks: &[Bytes]) -> SimStream {
    let stream = sim.stream(SOURCE, SHARDS);
    for (number, click) in clicks.iter().enumerate() {
        stream.put(&*format!("key-{}", number % 20_000), click.clone());
    }
    stream
}

fn rows_in(object: Bytes, is_parquet: bool) -> usize {
    if is_parquet {
        return SerializedFileReader::new(object).unwrap().metadata().file_metadata().num_rows() as usize;
    }
    BufReader::new(flate2::read::GzDecoder::new(&object[..])).lines().map(Result::unwrap).count()
}

/// Records a second of CPU, stored bytes a record, and peak MiB.
async fn archive(load: SinkLoad, clicks: &[Bytes]) -> [f64; 3] {
    let sim = Sim::new();
    let (stream, bucket) = (stream_of(&sim, clicks), sim.bucket(BUCKET));
    let server = sim.serve().await.unwrap();
    let mut trial = Trial::start(Consumer::Sink(load), &server);
    let finishing = async {
        while !stream.is_drained(SOURCE) && trial.printed_numbers().is_empty() {
            assert!(trial.is_running(), "the consumer ended early");
            sleep(Duration::from_millis(100)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(180), finishing).await.expect("the consumer drains the stream");
    let cpu =
        if load.is_boto3 { trial.printed_numbers()[0] } else { trial.cpu_with_ended_threads().as_secs_f64() };

    let objects = bucket.objects();
    let bytes: usize = objects.values().map(Bytes::len).sum();
    assert_eq!(objects.into_values().map(|object| rows_in(object, load.is_parquet)).sum::<usize>(), RECORDS);
    [RECORDS as f64 / cpu, bytes as f64 / RECORDS as f64, trial.peak_mib()]
}

pub async fn sinks() {
    if std::env::var_os("PEERS_PYTHON").is_none() {
        install_boto3();
    }
    let clicks = clicks();
    for is_parquet in [false, true] {
        let loads = [false, true].map(|is_boto3| SinkLoad { is_boto3, is_parquet });
        let format = loads[0].format();
        heading_beside(
            &format!("sinks: {RECORDS} records in {SHARDS} shards, as {format}; median of {ROUNDS}"),
            "boto3",
        );
        let mut results = [Vec::new(), Vec::new()];
        for side in (0..2 * ROUNDS).map(|turn| turn % 2) {
            results[side].push(archive(loads[side], &clicks).await);
        }
        let figures =
            |place: usize| results.each_ref().map(|rounds| rounds.iter().map(|it| it[place]).collect());
        let medians = |place| figures(place).map(|rounds| quantile(rounds, 0.5));
        row("records a second of one core", medians(0));
        spread(figures(0));
        row("stored bytes a record", medians(1));
        row("peak memory, MiB", medians(2));
    }
}
