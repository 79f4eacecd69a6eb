//! Each process has temporary files of its own, or else calls take turns.

use std::collections::BTreeSet;

use serde::Deserialize;

use super::*;

#[derive(Deserialize)]
struct Call {
    /// Whether its files were still its own: in `/tmp`, and in `TMPDIR`.
    kept: [bool; 2],
    process: u32,
    span: [f64; 2],
}

/// Runs what follows where it can make no namespace, as on Fargate. The limit holds only inside this user namespace.
const WITHOUT_NAMESPACES: &str = r#"if unshare -Ur true 2>/dev/null; then
    exec unshare -Ur sh -c 'echo 0 > /proc/sys/user/max_mnt_namespaces && exec "$@"' sh "$@"
fi
exec "$@""#;

/// Two mappings run the function over 6 messages each. Returns the calls in the order that they began.
async fn run_calls(function: &str, script: &str) -> (Site, Vec<Call>) {
    let (file, queues) = (unique("scratch"), [Queue::create("").await, Queue::create("").await]);
    let mut settings = String::new();
    for (queue, name) in queues.iter().zip(["a", "b"]) {
        send(queue, (0..6).map(|number| format!("{name}{number}"))).await;
        settings +=
            &mapping(queue, &format!("{function}\nbatch_size = 1\nconcurrency = 3\nenv.FILE = '{file}'"));
    }
    let site = site_with_code(&settings);
    let worker = run_through(&site, script, &[]);
    site.until(async || lines(&site, "function.log").len() == 12).await;
    worker.terminate().await;
    let _ = std::fs::remove_file(Path::new("/tmp").join(file));
    let mut calls: Vec<Call> =
        lines(&site, "function.log").iter().map(|line| serde_json::from_str(line).unwrap()).collect();
    calls.sort_by(|a, b| a.span[0].total_cmp(&b.span[0]));
    (site, calls)
}

fn overlap(calls: &[Call]) -> bool {
    calls.windows(2).any(|pair| pair[1].span[0] < pair[0].span[1])
}

async fn assert_tmp_is_private(function: &str) {
    let (site, calls) = run_calls(function, DIRECTLY).await;
    assert!(calls.iter().all(|call| call.kept == [true, true]));
    let can_mount =
        Command::new("unshare").args(["-Urm", "true"]).status().await.is_ok_and(|status| status.success());
    assert_eq!(overlap(&calls), can_mount, "{}", site.log());
}

#[tokio::test]
#[ignore = "needs LocalStack: run tests/run"]
async fn python_calls_that_run_at_once_keep_their_own_files_at_one_path() {
    assert_tmp_is_private(&python("function.scratch")).await;
}

#[tokio::test]
#[ignore = "needs LocalStack: run tests/run"]
async fn nodejs_calls_that_run_at_once_keep_their_own_files_at_one_path() {
    assert_tmp_is_private(&nodejs("function.scratch")).await;
}

#[tokio::test]
#[ignore = "needs LocalStack: run tests/run"]
async fn where_namespaces_are_forbidden_one_call_runs_at_a_time_over_all_mappings() {
    let (site, calls) = run_calls(&python("function.scratch"), WITHOUT_NAMESPACES).await;
    assert!(calls.iter().all(|call| call.kept == [true, true]));
    assert!(!overlap(&calls));
    assert_eq!(calls.iter().map(|call| call.process).collect::<BTreeSet<_>>().len(), 2);
    assert!(site.log().contains("set `shared_tmp = true`"), "{}", site.log());
}

#[tokio::test]
#[ignore = "needs LocalStack: run tests/run"]
async fn with_shared_tmp_calls_run_at_once_and_each_keeps_its_own_tmpdir() {
    let function = python("function.scratch") + "\nshared_tmp = true";
    let (site, calls) = run_calls(&function, WITHOUT_NAMESPACES).await;
    assert!(overlap(&calls) && calls.iter().all(|call| call.kept[1]));
    assert!(!site.log().contains("shared_tmp"));
}

#[tokio::test]
#[ignore = "needs LocalStack: run tests/run"]
async fn code_that_lies_directly_in_tmp_runs_and_cannot_write_to_the_machines_tmp_through_its_folder() {
    let file = tempfile::Builder::new().prefix("code_").suffix(".py").tempfile_in("/tmp").unwrap();
    std::fs::write(&file, "import os\ndef handler(event, context):\n    return os.getcwd() == '/tmp' or not os.access('.', os.W_OK)").unwrap();
    let module = file.path().file_stem().unwrap().to_str().unwrap();
    let site = site_with_code(&format!(
        "[[mapping]]\nqueue = 'q'\ncwd = '/tmp'\n{}",
        python(&format!("{module}.handler"))
    ));
    assert_eq!(invoke(&site, &["--body", "x"]).await, (Some(0), "true\n".into()), "{}", site.log());
}

#[tokio::test]
#[ignore = "needs LocalStack: run tests/run"]
async fn a_worker_that_is_killed_leaves_no_temporary_files_and_all_of_the_code() {
    let queue = Queue::create("").await;
    let site = site(&queue, &(python("function.scratch") + "\nenv.FILE = 'scratch'"), &["x"]).await;
    let tmp = site.folder.path().join("tmp");
    std::fs::create_dir(&tmp).unwrap();
    let worker = run_through(&site, r#"TMPDIR=$PWD/tmp exec "$@""#, &[]);
    site.until(async || !lines(&site, "function.log").is_empty()).await;
    assert_eq!(tmp.read_dir().unwrap().count(), 1);
    worker.signal("KILL").await;
    site.until(async || tmp.read_dir().unwrap().count() == 0).await;
    assert!(site.folder.path().join("function.py").exists());
}

#[tokio::test]
#[ignore = "needs LocalStack: run tests/run"]
async fn where_calls_take_turns_a_start_that_hangs_holds_up_no_other_mapping() {
    let (ailing, healthy) = (Queue::create("").await, Queue::create("").await);
    let hangs = python("function.unruly").replace("command = [", r#"command = ['sh', '-c', 'test -e began && echo hanging >> function.log && exec sleep 600; touch began; exec "$@"', 'sh', "#);
    let site =
        site_with_code(&(mapping(&ailing, &hangs) + &mapping(&healthy, &python("function.powertools"))));
    let worker = run_through(&site, WITHOUT_NAMESPACES, &[]);
    send(&ailing, ["crash"]).await;
    site.until(async || lines(&site, "function.log") == ["hanging"]).await;
    send(&healthy, ["served"]).await;
    site.until(async || lines(&site, "function.log").contains(&"served".into())).await;
    assert!(!site.log().contains("asked for no event"));
    worker.terminate().await;
}
