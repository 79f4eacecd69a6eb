//! The commands, as processes, against workers on the simulator.

use std::time::Duration;

use pollwright::{Queue, Record};

use super::*;
use crate::command::Shell;

pub(super) const SETTINGS: &str = "control_table = 'control'\nshutdown_grace = '2s'\n\
                                   [[mapping]]\nhandler = 'work'\nqueue = 'jobs.fifo'\nname = 'jobs'\non_exhausted = 'hold'\n";

/// A shell with these settings, whose `dev up` has been run.
pub(super) async fn shell(sim: &Sim, settings: &str) -> Shell {
    let shell = Shell::on(sim).await;
    shell.write("worker.toml", settings);
    let ran = shell.run("dev up").await;
    assert!(
        ran.code == 0 && ran.out.contains("control table") == settings.contains("control_table"),
        "{ran:?}"
    );
    shell
}

/// Returns once the worker has reported.
pub(super) async fn join(rig: &Rig, shell: &Shell, worker: Worker) -> Handle {
    let table = Table::of(&rig.sim);
    let before = table.documents().await.len();
    let worker = worker.register("work", rig.calls.handler(stuck_on_ones));
    let worker = rig.sim.start(worker.settings_file(shell.folder.path().join("worker.toml"))).await.unwrap();
    until(async || table.documents().await.len() > before).await;
    worker
}

/// A worker's round is real time here, so this looks again and again.
pub(super) async fn until(condition: impl AsyncFn() -> bool) {
    let watching = async {
        while !condition().await {
            sleep(Duration::from_millis(100)).await;
        }
    };
    tokio::time::timeout(secs(90), watching).await.expect("it never happened");
}

/// The report of a real worker, which has then left.
pub(super) async fn sample_report(rig: &Rig, shell: &Shell, table: &Table) -> Value {
    let worker = join(rig, shell, Worker::new()).await;
    let report = serde_json::from_str(&table.documents().await[0]).unwrap();
    worker.shutdown().await.unwrap();
    report
}

#[tokio::test]
async fn orders_say_who_obeyed_show_in_status_and_reach_mappings_that_are_made_in_code() {
    let rig = Rig::fifo();
    let shell = shell(&rig.sim, SETTINGS).await;
    rig.sim.queue("mail");
    let in_code = || Worker::new().map(Queue::new("mail"), async |_: Record<Text>| Ok(()));
    let workers = [join(&rig, &shell, in_code()).await, join(&rig, &shell, in_code()).await];
    // Another service that uses the same table.
    let stranger = Worker::new()
        .control_table(TABLE)
        .map(Queue::new("mail").name("other"), async |_: Record<Text>| Ok(()));
    let stranger = rig.sim.start(stranger).await.unwrap();

    let (paused, limited) =
        tokio::join!(shell.run("pause"), shell.run("--json set concurrency=3 rate_limit=0.5 --mapping jobs"));
    assert!(
        paused.code == 0 && paused.out.starts_with("paused jobs, mail; all 2 workers have obeyed\n"),
        "{paused:?}"
    );
    let row = &limited.json()["workers"][1];
    assert_eq!(json!([row["obeyed"], row["concurrency"], row["rate_limit"]]), json!([true, 3, 0.5]));
    assert_eq!(
        (workers.each_ref().map(|worker| worker.health().is_ready()), stranger.health().is_ready()),
        ([false; 2], true)
    );

    let status = shell.run("--json status").await.json();
    let keys: Vec<_> =
        status[0]["overrides"].as_array().unwrap().iter().map(|row| &row["override"]).collect();
    assert_eq!(json!([status[0]["state"], keys]), json!(["paused", ["paused", "concurrency", "rate_limit"]]));
    assert!(status[0]["overrides"][0]["by"].as_str().unwrap().contains('@'));
}

#[tokio::test]
async fn with_no_worker_an_order_is_stored_and_can_be_lifted() {
    let rig = Rig::fifo();
    let shell = shell(&rig.sim, SETTINGS).await;
    for words in ["pause", "set concurrency=3 rate_limit=9", "unset concurrency", "resume"] {
        let ran = shell.run(words).await;
        assert!(ran.code == 0 && ran.out.contains("no worker is reporting"), "{ran:?}");
    }
    let status = shell.run("status").await;
    assert!(
        status.out.contains("rate_limit")
            && !status.out.contains("concurrency")
            && !status.out.contains("paused"),
        "{status:?}"
    );
    assert_eq!(shell.run("inflight").await.code, 1);
}

#[tokio::test]
async fn a_worker_that_is_silent_or_unreadable_is_named_and_fails_the_order() {
    let rig = Rig::fifo();
    let shell = shell(&rig.sim, SETTINGS).await;
    let table = Table::of(&rig.sim);
    let mut report = sample_report(&rig, &shell, &table).await;
    for (worker, age_ms) in [("cut-off", 30_000), ("long-dead", 600_000)] {
        report["written_at_ms"] = (table.now_ms() - age_ms).into();
        table.put("workers", worker, 1, 0, &report.to_string()).await;
    }
    table.put("workers", "newer\u{1b}[2J", 2, 0, "").await;
    let ran = shell.run("pause").await;
    assert!(ran.code == 1 && ran.out.contains("0 of 1 workers") && !ran.out.contains("long-dead"), "{ran:?}");
    assert!(
        ran.err.contains("cut-off has been silent") && ran.err.contains("newer\\u{1b}[2J cannot be read"),
        "{ran:?}"
    );
}

#[tokio::test]
async fn inflight_names_a_stuck_record_and_skip_frees_its_group() {
    let rig = Rig::fifo();
    let shell = shell(&rig.sim, SETTINGS).await;
    rig.send("a1 a2");
    let _worker = join(&rig, &shell, Worker::new()).await;
    until(async || Table::of(&rig.sim).report().await["records"][0]["last_error"] == "it broke").await;
    let row = shell.run("--json inflight").await.json()[0].take();
    assert_eq!(json!([row["key"], row["last_error"], row["mapping"]]), json!(["a", "it broke", "jobs"]));
    let id = row["id"].as_str().unwrap();

    let by_key = shell.run("skip a").await;
    assert!(by_key.code == 2 && by_key.err.contains(id), "{by_key:?}");
    let ran = shell.run(&format!("skip {id}")).await;
    assert!(ran.code == 0 && ran.out.contains("has dead-lettered"), "{ran:?}");
    rig.queue.drained().await;
    assert_eq!((rig.dead_bodies(), rig.calls.of("a2").len()), (vec!["a1".into()], 1));
    assert_eq!(shell.run("--json status").await.json()[0]["overrides"], json!([]));
}

#[tokio::test]
async fn discarding_needs_the_option_and_a_confirmation() {
    let rig = Rig::bare("jobs.fifo");
    let shell = shell(&rig.sim, SETTINGS).await;
    rig.send("h1");
    let _worker = join(&rig, &shell, Worker::new()).await;
    let id = rig.queue.messages().remove(0).id;
    for (options, complaint) in [("", "add --discard"), (" --discard", "not confirmed")] {
        let ran = shell.run(&format!("skip {id}{options}")).await;
        assert!(ran.code == 2 && ran.err.contains(complaint), "{ran:?}");
    }
    assert_eq!(rig.queue.len(), 1);
    let ran = shell.run(&format!("skip {id} --discard --yes")).await;
    assert!(ran.code == 0 && ran.out.contains("has discarded"), "{ran:?}");
    rig.queue.drained().await;
}

#[tokio::test]
async fn a_mistake_changes_nothing_and_says_what_to_write() {
    let rig = Rig::fifo();
    let two = format!("{SETTINGS}[[mapping]]\nhandler = 'work'\nqueue = 'mail'\n");
    rig.sim.queue("mail");
    let shell = shell(&rig.sim, &two).await;
    for (words, advice) in [
        ("set concurrency=5", "name one of these with --mapping: `jobs`, `mail`"),
        ("pause --mapping job", "did you mean `jobs`?"),
        ("set concurency=5 --mapping jobs", "did you mean `concurrency`?"),
        ("set concurrency 5 --mapping jobs", "write it as concurrency=50"),
        ("set concurrency=0 --mapping jobs", "use `pause`"),
        ("set rate_limit=nan --mapping jobs", "use a value from 0.001"),
        ("set concurrency=2 concurrency=3 --mapping jobs", "given twice"),
    ] {
        let ran = shell.run(words).await;
        assert!(ran.code == 2 && ran.err.contains(advice), "{words}: {ran:?}");
    }
    assert_eq!(rig.sim.calls(pollwright::sim::Operation::WriteTable), 0);

    Table::of(&rig.sim).put("overrides", "fleet", 2, 1, "{}").await;
    for words in ["pause", "status", "check"] {
        let ran = shell.run(words).await;
        assert!(ran.code == 1 && (ran.out + &ran.err).contains("newer"), "{words}");
    }
    for (table, code, advice) in [
        ("''", 2, "names no control table"),
        ("'absent'", 1, "does not exist"),
        ("'a b'", 2, "worker.toml:1"),
    ] {
        shell.write("worker.toml", SETTINGS.replace("'control'", table));
        let ran = shell.run("pause").await;
        assert!(ran.code == code && ran.err.contains(advice), "{ran:?}");
    }
}

#[tokio::test]
async fn the_policy_lets_a_worker_report_and_skip_but_not_change_the_overrides() {
    let rig = Rig::fifo();
    let policy = shell(&rig.sim, SETTINGS).await.run("policy").await.json();
    let statement_for = |action: &str| {
        let mut statements = policy["Statement"].as_array().unwrap().iter();
        statements.find(|it| it["Action"].as_array().unwrap().contains(&action.into())).unwrap().clone()
    };
    for (action, scope) in [("GetItem", "overrides"), ("PutItem", "workers"), ("DeleteItem", "workers")] {
        let statement = statement_for(&format!("dynamodb:{action}"));
        assert_eq!(statement["Resource"], "arn:aws:dynamodb:us-east-1:000000000000:table/control");
        assert_eq!(
            statement["Condition"]["ForAllValues:StringEquals"]["dynamodb:LeadingKeys"],
            json!([scope])
        );
    }
    assert!(statement_for("sqs:SendMessage")["Resource"].as_str().unwrap().ends_with("jobs-dlq.fifo"));
}

#[tokio::test]
async fn an_operators_policy_covers_the_commands_and_cannot_consume_a_source() {
    let rig = Rig::fifo();
    let stream = "[[mapping]]\nhandler = 'work'\nstream = 'events'\nconsumer = 'app'\nfan_out = true\n\
                  starting_position = 'trim_horizon'\ndead_letter = 'events-dlq'";
    let shell = shell(&rig.sim, &format!("{SETTINGS}{stream}")).await;
    let policy = shell.run("policy --operator").await.json();
    let events = rig.sim.stream("events", 2);
    events.put("k", "a");
    let worker = join(&rig, &shell, Worker::new()).await;
    events.drained("app").await;
    worker.shutdown().await.unwrap();
    rig.sim.queue("events-dlq").send("{}");
    rig.sim.take_actions();
    for words in [
        "send jobs.fifo a --key k",
        "dlq peek events-dlq",
        "dlq redrive events-dlq --to arn:aws:kinesis:us-east-1:000000000000:stream/events",
        "checkpoints reset --to trim_horizon --yes",
        "status",
        "pause",
    ] {
        let ran = shell.run(words).await;
        assert_eq!(ran.code, 0, "{words}: {ran:?}");
    }
    for action in rig.sim.take_actions() {
        assert!(policy.to_string().contains(&format!(":{}\"", action.trim_end_matches("Batch"))), "{action}");
    }
    let statements = policy["Statement"].as_array().unwrap();
    let on_source = statements.iter().find(|it| it["Resource"] == rig.queue.arn()).unwrap();
    assert_eq!(on_source["Action"], json!(["sqs:GetQueueAttributes", "sqs:GetQueueUrl", "sqs:SendMessage"]));
}

#[tokio::test]
async fn an_order_that_another_overtakes_says_so_and_a_pause_that_is_left_is_shown() {
    let rig = Rig::fifo();
    let shell = shell(&rig.sim, SETTINGS).await;
    let table = Table::of(&rig.sim);
    let mut report = sample_report(&rig, &shell, &table).await;
    // This stands for a worker that does not read the table until both orders are in.
    table.put("workers", "slow", 1, 0, &report.to_string()).await;
    let overtake = async {
        until(async || shell.run("status").await.out.contains("paused")).await;
        let revision = table.now_ms() + 60_000;
        let mappings = json!({ "jobs": { "paused": set(Value::Null) }, "mail": { "paused": set(true) } });
        table.put("overrides", "fleet", 1, revision, &json!({ "mappings": mappings }).to_string()).await;
        report["revision"] = u64::MAX.into();
        table.put("workers", "slow", 1, 0, &report.to_string()).await;
    };
    let (ran, ()) = tokio::join!(shell.run("pause"), overtake);
    assert!(ran.code == 1 && ran.out.contains("ops@desk has since changed it"), "{ran:?}");
    assert!(shell.run("resume").await.err.contains("mail is still paused"));
    assert_eq!(shell.run("--json status").await.json()[1]["state"], "paused");
}

#[tokio::test]
async fn overrides_that_are_lost_or_nonsense_are_replaced_only_on_purpose() {
    let rig = Rig::fifo();
    let shell = shell(&rig.sim, SETTINGS).await;
    let table = Table::of(&rig.sim);
    assert_eq!(shell.run("pause").await.code, 0);
    let worker = join(&rig, &shell, Worker::new()).await;
    for is_deleted in [true, false] {
        if is_deleted {
            table.delete_overrides().await
        } else {
            table.put("overrides", "fleet", 1, 9, "nonsense{").await
        }
        let (status, set) = (shell.run("status").await, shell.run("set concurrency=2").await);
        assert!(status.code == 1 && status.out.contains("paused"), "{status:?}");
        assert!(set.code == 1 && set.err.contains("unset all"), "{set:?}");
    }
    assert_eq!((shell.run("unset all").await.code, worker.health().is_ready()), (0, true));
}

#[tokio::test]
async fn a_streams_id_is_printed_whole_and_a_part_of_it_is_caught() {
    let rig = Rig::fifo();
    let stream = "stream = 'events'\nconsumer = 'app'\nstarting_position = 'trim_horizon'";
    let shell = shell(&rig.sim, &SETTINGS.replace("queue = 'jobs.fifo'", stream)).await;
    rig.sim.stream("events", 1).put("h", "h1");
    let worker = join(&rig, &shell, Worker::new()).await;
    until(async || Table::of(&rig.sim).report().await["calls"] == 1).await;
    let id = worker.mapping("jobs").unwrap().in_flight().await.remove(0).id;
    assert!(shell.run("inflight").await.out.contains(&id));
    let ran = shell.run(&format!("skip {}", &id[..40])).await;
    assert!(ran.code == 2 && ran.err.contains(&id), "{ran:?}");
}
