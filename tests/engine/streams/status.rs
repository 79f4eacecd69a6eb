//! `pollwright status`, when something is disabled, missing, forbidden or dead.

use std::process::Stdio;

use pollwright::sim::{Fault, Operation};
use serde_json::json;
use tokio::io::{AsyncBufReadExt, BufReader};

use super::Rig;
use super::reset::{json_of, mapping};
use crate::support::succeed;

fn queue(name: &str, rest: &str) -> String {
    format!("[[mapping]]\nhandler = 'ok'\nqueue = '{name}'\n{rest}\n")
}

#[tokio::test]
async fn what_is_missing_spoils_only_its_own_figures() {
    let rig = Rig::new(1);
    let shell = rig.shell().await;
    rig.sim.queue("jobs").send("a");
    let mappings = [
        queue("absent", "dead_letter = 'jobs'"),
        queue("jobs", "dead_letter = 'absent-dlq'"),
        mapping("gone", ""),
        mapping("events", ""),
        queue("jobs", "name = 'fine'"),
    ];
    shell.write("worker.toml", mappings.concat());
    let rows = json_of(&shell, "status").await;
    for (index, problem) in ["queue absent", "absent-dlq", "stream gone"].into_iter().enumerate() {
        assert!(rows[index]["problem"].as_str().unwrap().contains(problem), "{rows}");
    }
    let figures = [&rows[0]["dead_letters"], &rows[1]["visible"], &rows[4]["visible"], &rows[4]["problem"]];
    assert_eq!(json!(figures), json!([1, 1, 1, null]));
    assert_eq!(rows[3]["shards"][0]["state"], "not started");

    let output = shell.command("status").env("COLUMNS", "80").output().await.unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    assert!(text.contains("absent-dlq") && text.lines().all(|line| line.len() <= 80), "{text}");
    assert_eq!(output.status.code(), Some(1));
}

#[tokio::test]
async fn a_forbidden_table_or_shard_is_its_rows_problem_and_a_watch_goes_on() {
    let rig = Rig::new(1);
    let shell = rig.shell().await;
    rig.start(rig.mapping(), succeed).await.shutdown().await.unwrap();
    rig.sim.fail(Operation::ReadShard, Fault::Deny, 1);
    let row = json_of(&shell, "status").await[0].take();
    assert!(row["problem"].as_str().unwrap().contains("kinesis:GetRecords"), "{row}");
    assert_eq!(json!([row["shards"][0]["state"], row["lag_s"]]), json!(["free", null]));

    rig.sim.fail(Operation::ReadTable, Fault::Deny, 1);
    let mut watch = shell.command("status --watch --json").stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(watch.stdout.take().unwrap()).lines();
    assert!(lines.next_line().await.unwrap().unwrap().contains("dynamodb:Query"));
    assert!(lines.next_line().await.unwrap().unwrap().contains(r#""problem":null"#));
}

#[tokio::test]
async fn disabled_mappings_show_even_if_all_are_and_do_not_fail_the_command() {
    let rig = Rig::new(1);
    let shell = rig.shell().await;
    rig.sim.queue("jobs").send("a");
    shell.write("worker.toml", queue("jobs", "enabled = false") + &queue("absent", "enabled = false"));
    let ran = shell.run("status").await;
    assert_eq!((ran.code, ran.out.matches("disabled").count()), (0, 2), "{ran:?}");
    assert_eq!(json_of(&shell, "status").await[0]["visible"], 1);
}

#[tokio::test]
async fn a_dead_workers_shard_is_abandoned_and_not_leased() {
    let rig = Rig::new(1);
    let (shell, machine) = (rig.shell().await, rig.machine());
    let _worker = machine.start(rig.mapping(), succeed).await;
    rig.put("a1");
    rig.drained().await;
    assert_eq!(json_of(&shell, "status").await[0]["shards"][0]["state"], "leased");
    machine.sim.cut_off(true);
    assert_eq!(json_of(&shell, "status").await[0]["shards"][0]["state"], "abandoned");
}

#[tokio::test]
async fn a_consumer_that_has_not_started_is_no_fault() {
    let rig = Rig::new(1);
    let shell = rig.shell().await;
    for has_table in [false, true] {
        if has_table {
            rig.start(rig.mapping(), succeed).await.shutdown().await.unwrap();
            shell.write("worker.toml", mapping("events", "").replace("'app'", "'other'"));
        }
        for command in ["status", "checkpoints show"] {
            let ran = shell.run(&format!("{command} --json")).await;
            let rows: serde_json::Value = serde_json::from_str(&ran.out).unwrap();
            assert_eq!(
                json!([ran.code, rows[0]["state"], rows[0]["lag_s"]]),
                json!([0, "not started", null])
            );
        }
    }
}
