//! Processes that cannot start, that sit idle, and whose code is edited.

use super::*;

fn touch(site: &Site, file: &str) {
    std::fs::write(site.folder.path().join(file), "").unwrap();
}

async fn until_noted(site: &Site, line: &str) {
    site.until(async || lines(site, "function.log").iter().any(|noted| noted == line)).await;
}

#[tokio::test]
#[ignore = "needs LocalStack: run tests/run"]
async fn a_function_that_cannot_start_more_processes_loses_nothing_and_stops_no_other() {
    let (ailing, healthy) = (Queue::create("").await, Queue::create("").await);
    let own =
        format!("{}\nenv.OUTAGE = 'outage'\nbatch_size = 1\nmax_attempts = 2", python("function.unruly"));
    let site = site_with_code(&(mapping(&ailing, &own) + &mapping(&healthy, &python("function.powertools"))));
    let worker = run(&site);
    send(&healthy, ["before"]).await;
    until_noted(&site, "before").await;

    touch(&site, "outage");
    send(&ailing, ["crash"]).await;
    site.until(async || site.log().matches("cannot start another process").count() > 3).await;
    send(&healthy, ["during"]).await;
    until_noted(&site, "during").await;

    std::fs::remove_file(site.folder.path().join("outage")).unwrap();
    until_noted(&site, "crash").await;
    worker.terminate().await;
    assert!(ailing.dead_letters().await.is_empty());
}

#[tokio::test]
#[ignore = "needs LocalStack: run tests/run"]
async fn while_no_process_can_start_the_one_that_runs_takes_every_call() {
    let queue = Queue::create("").await;
    let site = site(
        &queue,
        &(python("function.patient") + "\nenv.OUTAGE = 'outage'\nbatch_size = 1\nshared_tmp = true"),
        &["a"],
    )
    .await;
    let worker = run(&site);
    until_noted(&site, "began a").await;
    touch(&site, "outage");
    send(&queue, ["b", "c"]).await;
    site.until(async || site.log().contains("the database is down")).await;
    ["a", "b", "c"].into_iter().for_each(|file| touch(&site, file));
    site.until(async || queue.is_empty().await).await;
    worker.terminate().await;
    assert_eq!(lines(&site, "function.log").len(), 6);
    assert!(!site.log().contains("the function cannot start:"), "{}", site.log());
}

#[tokio::test]
#[ignore = "needs LocalStack: run tests/run"]
async fn a_greedy_function_leaves_descriptors_for_the_other_mappings() {
    let (greedy, modest) = (Queue::create("").await, Queue::create("").await);
    let function = python("function.patient") + "\nbatch_size = 1\nshared_tmp = true";
    let site = site_with_code(
        &(mapping(&greedy, &format!("{function}\nconcurrency = 100"))
            + &mapping(&modest, &format!("{function}\nconcurrency = 1"))),
    );
    send(&greedy, ["held"; 60]).await;
    let worker = run_through(&site, r#"ulimit -n 168 && exec "$@""#, &[]);
    site.until(async || lines(&site, "function.log").len() == 4).await;
    send(&modest, ["worker.toml"]).await;
    until_noted(&site, "ended worker.toml").await;
    touch(&site, "held");
    site.until(async || greedy.is_empty().await).await;
    worker.terminate().await;
    assert!(
        site.log().contains(r#""concurrency":4"#) && !site.log().contains("cannot start"),
        "{}",
        site.log()
    );
}

#[tokio::test]
#[ignore = "needs LocalStack: run tests/run"]
async fn idle_processes_end_except_for_one() {
    let queue = Queue::create("").await;
    let site =
        site(&queue, &(python("function.patient") + "\nbatch_size = 1\nshared_tmp = true"), &["go"; 3]).await;
    let worker = run(&site);
    site.until(async || lines(&site, "function.log").len() == 3).await;
    let processes = async || {
        let id = worker.0.id().unwrap().to_string();
        let found = Command::new("pgrep").args(["-P", &id, "-f", "awslambdaric"]).output().await.unwrap();
        String::from_utf8(found.stdout).unwrap().lines().count()
    };
    assert_eq!(processes().await, 3);
    touch(&site, "go");
    site.until(async || processes().await == 1).await;
    worker.terminate().await;
}

#[tokio::test]
#[ignore = "needs LocalStack: run tests/run"]
async fn after_an_edit_the_new_code_runs_only_once_the_old_has_finished() {
    let queue = Queue::create("").await;
    let site =
        site(&queue, &(python("function.patient") + "\nbatch_size = 1\nshared_tmp = true"), &["old"]).await;
    let file = site.folder.path().join("function.py");
    let code = std::fs::read_to_string(&file).unwrap();
    let worker = run_through(&site, DIRECTLY, &["--watch"]);
    until_noted(&site, "began old").await;

    std::fs::write(&file, "def broken(:").unwrap();
    site.until(async || site.log().contains("Runtime.UserCodeSyntaxError")).await;
    std::fs::write(&file, format!("{}\nnote('loaded')", code.replace("\"began {", "\"BEGAN {"))).unwrap();
    send(&queue, ["worker.toml"]).await;
    until_noted(&site, "loaded").await;
    site.until(async || queue.hidden().await == 2).await;
    touch(&site, "old");
    site.until(async || queue.is_empty().await).await;
    worker.terminate().await;
    let noted =
        std::fs::read_to_string(site.folder.path().join("function.log")).unwrap().replace("loaded\n", "");
    assert_eq!(noted, "began old\nended old\nBEGAN worker.toml\nended worker.toml\n");
}

#[tokio::test]
#[ignore = "needs LocalStack: run tests/run"]
async fn a_process_that_has_left_its_group_is_still_killed_at_its_deadline() {
    let queue = Queue::create("").await;
    let command = python("function.unruly").replace("command = [", "command = ['timeout', '600', ");
    let site = site(&queue, &(command + "\nhandler_timeout = '2s'"), &["overrun"]).await;
    let worker = run(&site);
    until_noted(&site, "overrun").await;
    until_gone(&site, &lines(&site, "function.log")[0]).await;
    worker.terminate().await;
}
