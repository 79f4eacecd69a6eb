//! `pollwright import`, as a process.

mod aws_cli;
mod bad_input;
mod brokers;
mod fidelity;
mod mappings;
mod serverless;
mod templates;

use pollwright::sim::Sim;
use serde_json::{Value, json};

use crate::command::{Ran, Shell};

const QUEUE: &str = "arn:aws:sqs:us-east-1:000000000000:jobs";

/// A folder with these files in it.
async fn with_files(files: &[(&str, &str)]) -> Shell {
    let sim = Sim::new();
    sim.queue("jobs");
    let shell = Shell::on(&sim).await;
    for (name, content) in files {
        std::fs::create_dir_all(shell.folder.path().join(name).parent().unwrap()).unwrap();
        shell.write(name, content);
    }
    shell
}

/// The `[[mapping]]` tables that were written.
fn mappings(ran: &Ran) -> Value {
    let file: toml::Table = ran.out.parse().unwrap_or_else(|error| panic!("{error}: {ran:?}"));
    json!(file.get("mapping").unwrap_or_else(|| panic!("no mapping: {ran:?}")))
}

/// One key of each mapping.
fn column(ran: &Ran, key: &str) -> Value {
    mappings(ran).as_array().unwrap().iter().map(|mapping| mapping[key].clone()).collect()
}

#[track_caller]
fn assert_refused(ran: &Ran, cause: &str) {
    assert!(ran.code == 2 && ran.out.is_empty() && ran.err.contains(cause), "{cause} in {ran:?}");
}

/// `policy` reads and checks the settings, and consumes nothing.
async fn assert_valid(shell: &Shell, ran: &Ran) {
    shell.write("worker.toml", &ran.out);
    let policy = shell.run("policy").await;
    assert_eq!(policy.code, 0, "{policy:?}");
}
