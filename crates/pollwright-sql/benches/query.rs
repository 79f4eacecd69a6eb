//! `query` over a file of JSON Lines, beside a loop on serde that computes the same. Linux only.

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter, Write};
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

const SQL: &str = "SELECT page, sum(ms * 2 + 1) AS total FROM records GROUP BY page";
const ROUNDS: usize = 5;
/// A debug build only shows that the benchmark works.
const FILE_BYTES: usize = if cfg!(debug_assertions) { 2 << 20 } else { 256 << 20 };

fn main() {
    println!(
        "{SQL}\n{:<44}{:>12}{:>14}{:>8}",
        format!("median of {ROUNDS}"),
        "query",
        "hand-written",
        "ratio"
    );
    for size in [100, 1024, 100 << 10] {
        let records = FILE_BYTES / size;
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut lines = BufWriter::new(file.as_file());
        for n in 0..records {
            let page = format!("/page/{:03}", n % 1000);
            writeln!(lines, "{}", json!({ "page": page, "ms": n % 997, "text": "x".repeat(size - 40) }))
                .unwrap();
        }
        lines.flush().unwrap();
        let mut rounds = [(); ROUNDS].map(|()| {
            let [(ours, answer), (theirs, expected)] =
                [query, hand_written].map(|run| timed(run, file.path()));
            assert_eq!(answer, expected);
            [ours, theirs].map(|seconds| seconds * 1e6 / records as f64)
        });
        rounds.sort_by(|[a, b], [c, d]| (a / b).total_cmp(&(c / d)));
        let [ours, theirs] = rounds[ROUNDS / 2];
        let label = format!("{records} records of {size} bytes: CPU µs");
        println!("{label:<44}{ours:>12.2}{theirs:>14.2}{:>8.2}", ours / theirs);
    }
}

type Totals = HashMap<String, i64>;

/// Also returns the seconds of CPU that this process and its children took.
fn timed(run: fn(&Path) -> Totals, path: &Path) -> (f64, Totals) {
    let seconds = || -> f64 {
        let stat = std::fs::read_to_string("/proc/self/stat").unwrap();
        let ticks = stat.rsplit_once(") ").unwrap().1.split(' ').skip(11).take(4);
        ticks.map(|ticks| ticks.parse::<f64>().unwrap() / 100.0).sum()
    };
    let before = seconds();
    let totals = run(path);
    (seconds() - before, totals)
}

fn query(path: &Path) -> Totals {
    let mut command = Command::new(env!("CARGO_BIN_EXE_pollwright-sql"));
    let output = command.args(["query", "--json", SQL, "--file"]).arg(path).output().unwrap();
    let rows: Vec<Value> = serde_json::from_slice(&output.stdout).expect("the query prints its rows");
    rows.iter().map(|row| (row["page"].as_str().unwrap().into(), row["total"].as_i64().unwrap())).collect()
}

fn hand_written(path: &Path) -> Totals {
    #[derive(serde::Deserialize)]
    struct Click {
        page: String,
        ms: i64,
    }
    let mut totals = Totals::new();
    for line in BufReader::new(File::open(path).unwrap()).lines() {
        let click: Click = serde_json::from_str(&line.unwrap()).unwrap();
        *totals.entry(click.page).or_default() += click.ms * 2 + 1;
    }
    totals
}
