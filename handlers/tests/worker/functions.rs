//! Unchanged Lambda functions, on AWS's own clients, under `pollwright run`.

use pollwright::{Outgoing, Sender};

use crate::queues::Queue;
use crate::support::{Process, Site, config, localstack, unique};

fn python(handler: &str) -> String {
    format!(
        "command = [{:?}, '-B', '-m', 'awslambdaric', '{handler}']",
        std::env::var("PEERS_PYTHON").expect("tests/run sets PEERS_PYTHON")
    )
}

async fn site(queue: &Queue, settings: &str, bodies: &[&'static str]) -> Site {
    Sender::queue(&config(&localstack()), &queue.url)
        .await
        .unwrap()
        .send_all(bodies.iter().map(|body| Outgoing::new(*body)))
        .await
        .unwrap();
    let mapping = format!("queue = '{}'\nbackoff = {{ initial = '1s', max = '1s' }}\n{settings}", queue.url);
    Site::new(&localstack(), &format!("shutdown_grace = '6s'\n[[mapping]]\n{mapping}"))
}

fn run(site: &Site) -> Process {
    let mut command = site
        .command_of(&std::path::Path::new(env!("CARGO_BIN_EXE_example-worker")).with_file_name("pollwright"));
    command
        .arg("run")
        .env("PYTHONPATH", format!("{}/tests/worker", env!("CARGO_MANIFEST_DIR")))
        .env("PATH", std::env::var("PATH").unwrap());
    Process(
        command.stdout(std::fs::File::create(site.folder.path().join("stdout")).unwrap()).spawn().unwrap(),
    )
}

fn lines(site: &Site, file: &str) -> Vec<String> {
    let mut lines: Vec<_> = std::fs::read_to_string(site.folder.path().join(file))
        .unwrap_or_default()
        .lines()
        .map(str::to_owned)
        .collect();
    lines.sort();
    lines
}

/// Waits until none of these processes runs. An orphan may stay a zombie where nothing reaps it.
async fn until_gone(site: &Site, ids: &str) {
    let state = async || {
        tokio::process::Command::new("ps")
            .args(["-o", "stat=", "-p", &ids.replace(' ', ",")])
            .output()
            .await
            .unwrap()
            .stdout
    };
    site.until(async || {
        String::from_utf8(state().await).unwrap().lines().all(|state| state.starts_with('Z'))
    })
    .await;
}

#[tokio::test]
#[ignore = "needs LocalStack: run tests/run"]
async fn python_with_powertools_and_rust_drain_a_queue_with_partial_failures() {
    let rust = format!("command = [{:?}]", env!("CARGO_BIN_EXE_example-function"));
    for (command, output) in [(python("function.powertools"), "function.log"), (rust, "stdout")] {
        let queue = Queue::create("").await;
        let site =
            site(&queue, &format!("{command}\nmax_attempts = 2\nconcurrency = 2"), &["1", "fail", "2", "3"])
                .await;
        let worker = run(&site);
        site.until(async || queue.is_empty().await).await;
        worker.terminate().await;
        assert_eq!(
            lines(&site, output).into_iter().filter(|line| line.len() == 1).collect::<String>(),
            "123"
        );
        assert_eq!(
            queue.dead_letters().await.iter().map(|letter| letter.body().unwrap()).collect::<Vec<_>>(),
            ["fail"]
        );
    }
}

#[tokio::test]
#[ignore = "needs LocalStack: run tests/run"]
async fn a_process_that_crashes_overruns_or_answers_too_much_fails_its_batch_and_is_replaced() {
    let queue = Queue::create("").await;
    let settings =
        format!("{}\nbatch_size = 1\nconcurrency = 1\nhandler_timeout = '3s'", python("function.unruly"));
    let site = site(&queue, &settings, &["crash", "overrun", "oversize", "raise"]).await;
    let worker = run(&site);
    site.until(async || queue.is_empty().await).await;
    let notes = lines(&site, "function.log");
    until_gone(&site, &notes[0]).await;
    worker.terminate().await;
    assert_eq!(notes[1..], ["crash", "overrun", "oversize", "raise"]);
    for reason in ["its process ended (exit status: 3)", "timed out", "over 6 MiB", "KeyError"] {
        assert!(site.log().contains(reason), "{reason} in {}", site.log());
    }
}

#[tokio::test]
#[ignore = "needs LocalStack: run tests/run"]
async fn no_process_outlives_a_worker_that_is_killed() {
    let queue = Queue::create("").await;
    let site = site(&queue, &python("function.unruly"), &["overrun"]).await;
    let worker = run(&site);
    site.until(async || !lines(&site, "function.log").is_empty()).await;
    worker.signal("KILL").await;
    until_gone(&site, &lines(&site, "function.log")[0]).await;
}

#[tokio::test]
#[ignore = "needs LocalStack: run tests/run"]
async fn a_function_that_cannot_start_stops_the_worker_with_its_own_error() {
    let queue = Queue::create("").await;
    for (command, error) in [
        (python("absent.handler"), "No module named 'absent'"),
        ("command = ['./absent']".into(), "No such file"),
    ] {
        let site = site(&queue, &command, &[]).await;
        assert_eq!(run(&site).exit_code().await, Some(1));
        assert!(
            site.log()
                .lines()
                .last()
                .is_some_and(|line| line.contains("cannot start") && line.contains(error)),
            "{}",
            site.log()
        );
    }
}

#[tokio::test]
#[ignore = "needs LocalStack: run tests/run"]
async fn a_python_function_and_the_windowed_count_close_a_streams_windows() {
    let stream = unique("windows");
    let mapping = |consumer, handler: &str| {
        let rest = format!(
            "stream = '{stream}'\nconsumer = '{consumer}'\nstarting_position = 'trim_horizon'\ntumbling_window = '2s'\nbatch_size = 1"
        );
        Site::new(&localstack(), &format!("[[mapping]]\n{handler}\n{rest}"))
    };
    let (function, count) =
        (mapping("function", &python("function.windows")), mapping("count", "handler = 'window_count'"));
    aws_sdk_kinesis::Client::new(&config(&localstack()))
        .create_stream()
        .stream_name(&stream)
        .shard_count(1)
        .send()
        .await
        .unwrap();
    let sender = Sender::stream(&config(&localstack()), &stream).await.unwrap();
    function
        .until(async || sender.send_all(["a", "b"].map(|key| Outgoing::new("x").key(key))).await.is_ok())
        .await;
    let workers = [run(&function), count.start()];
    function.until(async || lines(&function, "function.log").concat() == "xx").await;
    count.until(async || ["a", "b"].iter().all(|key| count.log().contains(&format!(r#"\"{key}\":1"#)))).await;
    for worker in workers {
        worker.terminate().await;
    }
}
