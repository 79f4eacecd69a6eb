//! Signals, exit codes and logs, against the simulator on loopback.

use pollwright::sim::{Fault, Operation, Server, Sim, SimQueue};
use serde_json::json;

use crate::support::{Process, Site};

async fn site(settings: &str) -> (Site, SimQueue, Sim, Server) {
    let sim = Sim::new();
    let server = sim.serve().await.unwrap();
    (Site::new(&server.endpoint_url(), settings), sim.queue("jobs").with_redrive(5), sim, server)
}

const DRILL: &str =
    "shutdown_grace = '5s'\n[[mapping]]\nhandler = 'drill'\nqueue = 'jobs'\nconcurrency = 2\n";

#[tokio::test]
async fn sigterm_sighup_and_ctrl_c_let_calls_finish_and_exit_0() {
    // If the tests run under `nohup`, the worker would inherit that. A handler is not inherited.
    let _hangups = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::hangup()).unwrap();
    for signal in ["TERM", "HUP", "INT"] {
        let (site, queue, _sim, _server) = site(&DRILL.replace("5s", "25s")).await;
        (0..5).for_each(|id| drop(queue.send_json(&json!({ "id": id.to_string(), "sleep_ms": 2000 }))));
        let worker = site.start();
        site.until_events("start", 2).await;
        worker.signal(signal).await;
        assert_eq!(worker.exit_code().await, Some(0));
        assert_eq!(
            (site.ids("start").len(), site.ids("ok").len(), queue.len(), queue.visible()),
            (2, 2, 3, 3)
        );
    }
}

#[tokio::test]
async fn an_emulator_is_polled_briefly_so_that_ctrl_c_leaves_no_poll_open() {
    let (site, queue, sim, _server) = site(&DRILL.replace("5s", "25s")).await;
    let worker = site.start();
    // Polls of 20 s would outlast the patience.
    site.until(async || sim.calls(Operation::Receive) >= 6).await;
    worker.signal("INT").await;
    assert_eq!((worker.exit_code().await, queue.open_polls()), (Some(0), 0));
}

#[tokio::test]
async fn a_signal_that_is_delivered_twice_still_drains() {
    let (site, queue, _sim, _server) = site(&DRILL.replace("5s", "25s").replace("= 2", "= 1")).await;
    (0..5).for_each(|id| drop(queue.send_json(&json!({ "id": id.to_string(), "sleep_ms": 2000 }))));
    let worker = site.start();
    site.until_events("start", 1).await;
    let script = r#"kill -s TERM "$0"; kill -s INT "$0"; sleep 0.02; kill -s TERM "$0""#;
    let mut shell = tokio::process::Command::new("sh");
    assert!(
        shell.args(["-c", script, &worker.0.id().unwrap().to_string()]).status().await.unwrap().success()
    );
    assert_eq!((worker.exit_code().await, site.ids("ok").len(), queue.visible()), (Some(0), 1, 4));
}

#[tokio::test]
async fn under_nohup_a_hangup_changes_nothing() {
    let (site, queue, _sim, _server) = site(DRILL).await;
    let mut command = site.command_of("nohup".as_ref());
    command.arg(env!("CARGO_BIN_EXE_example-worker")).stdout(std::process::Stdio::null());
    let worker = Process(command.spawn().unwrap());
    for id in ["a", "b", "c"] {
        queue.send_json(&json!({ "id": id }));
        site.until(async || queue.is_empty()).await;
        worker.signal("HUP").await;
    }
    assert!(!site.log().contains("shutting down"));
    worker.terminate().await;
}

#[tokio::test]
async fn a_second_signal_stops_at_once_even_under_a_blocked_thread() {
    let (site, queue, _sim, _server) = site(&DRILL.replace("5s", "1h")).await;
    queue.send_json(&json!({ "id": "a", "block_ms": 3_600_000 }));
    let worker = site.start();
    site.until_events("start", 1).await;
    worker.signal("INT").await;
    site.until(async || site.log().contains("signal again to stop at once")).await;
    // Any sooner, it would be taken for an echo of the first.
    tokio::time::sleep(std::time::Duration::from_millis(600)).await;
    worker.signal("INT").await;
    assert_eq!((worker.exit_code().await, queue.len()), (Some(130), 1));
}

#[tokio::test]
async fn a_blocked_thread_does_not_hold_up_the_exit_or_strand_its_message() {
    let (site, queue, _sim, _server) = site(DRILL).await;
    queue.send_json(&json!({ "id": "a", "block_ms": 3_600_000 }));
    let worker = site.start();
    site.until_events("start", 1).await;
    worker.terminate().await;
    assert_eq!(queue.visible(), 1);
}

#[tokio::test]
async fn logs_that_go_to_a_file_are_json_lines_even_for_a_panic() {
    let (site, queue, _sim, _server) = site(&format!("{DRILL}max_attempts = 1")).await;
    let id = queue.send_json(&json!({ "id": "a", "panic": true }));
    let worker = site.start();
    queue.drained().await;
    worker.terminate().await;
    let lines: Vec<serde_json::Value> =
        site.log().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let panic = lines.iter().find(|line| line["message"] == "panicked").unwrap();
    assert_eq!((&panic["span"]["mapping"], &panic["span"]["message_id"]), (&json!("jobs"), &json!(id)));
    assert_eq!(panic["spans"][0], panic["span"]);
}

#[tokio::test]
async fn what_is_missing_is_one_plain_message_and_a_failing_exit() {
    for (change, code, message) in [
        (("AWS_REGION", None), 1, "no AWS region is set for the queue jobs; set AWS_REGION"),
        (("AWS_ACCESS_KEY_ID", None), 1, "no usable AWS credentials: none were found"),
        (("QUEUE", Some("absent")), 1, "the queue absent in us-east-1 does not exist"),
        (("QUEUE", Some("no good")), 2, "worker.toml:4: "),
        (("POLLWRIGHT_CONFIG", Some("absent.toml")), 2, "cannot read the settings file absent.toml"),
        (("POLLWRIGHT_CONFIG", None), 2, "the worker has no mappings"),
        (("DRILL_LOG", Some("absent/log")), 1, "cannot open absent/log"),
    ] {
        let (site, _queue, _sim, _server) = site(&DRILL.replace("jobs", "${QUEUE:-jobs}")).await;
        let mut command = site.command();
        match change {
            (name, Some(value)) => command.env(name, value),
            (name, None) => command.env_remove(name),
        };
        assert_eq!(Process(command.spawn().unwrap()).exit_code().await, Some(code), "{change:?}");
        assert!(site.log().lines().count() == 1 && site.log().contains(message), "{}", site.log());
    }
}

#[tokio::test]
async fn a_missing_permission_is_named_and_fails_the_exit() {
    let (site, _queue, sim, _server) = site(DRILL).await;
    sim.fail(Operation::Receive, Fault::Deny, usize::MAX);
    let worker = Process(
        site.command().env_remove("POLLWRIGHT_CONFIG").args(["--config", "worker.toml"]).spawn().unwrap(),
    );
    assert_eq!(worker.exit_code().await, Some(1));
    assert_eq!(
        site.log().matches("the permission sqs:ReceiveMessage is missing on the queue jobs").count(),
        1
    );
}
