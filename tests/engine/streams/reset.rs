//! `pollwright checkpoints reset`. The command is a process, so these run in real time.

use pollwright::sim::{Fault, Operation};
use pollwright::{Failure, StartingPosition};
use serde_json::{Value, json};

use super::{CONSUMER, Rig, sequence};
use crate::command::Shell;
use crate::support::{Calls, millis, secs, sleep, succeed};

pub fn mapping(stream: &str, rest: &str) -> String {
    let source = format!("stream = '{stream}'\nconsumer = '{CONSUMER}'\nstarting_position = 'trim_horizon'");
    format!("[[mapping]]\nhandler = 'ok'\n{source}\n{rest}\n")
}

fn shard(number: usize) -> String {
    format!("shardId-{number:012}")
}

pub async fn json_of(shell: &Shell, words: &str) -> Value {
    let ran = shell.run(&format!("{words} --json")).await;
    serde_json::from_str(&ran.out).unwrap_or_else(|_| panic!("{ran:?}"))
}

/// How many records the plan skips and replays in each shard.
fn counts(plan: &Value) -> Vec<[u64; 2]> {
    let count = |change: &Value| ["skipped", "replayed"].map(|way| change[way]["records"].as_u64().unwrap());
    plan["changes"].as_array().unwrap().iter().map(count).collect()
}

fn undo(plan: &Value) -> String {
    format!("{} --yes", plan["undo"].as_str().unwrap().strip_prefix("pollwright ").unwrap())
}

impl Rig {
    pub async fn shell(&self) -> Shell {
        let shell = Shell::on(&self.sim).await;
        shell.write("worker.toml", mapping("events", ""));
        shell
    }

    /// Runs a worker until it has handled these words, which are put last, and returns all that it handled.
    async fn handle(&self, words: &str) -> Vec<String> {
        sleep(millis(5)).await;
        self.put(words);
        let rig = Self { calls: Calls::default(), ..self.machine() };
        let worker = rig.start(rig.mapping(), succeed).await;
        let has_run = |word| rig.calls.bodies().iter().any(|body| body == word);
        crate::contract::until(async || words.split_whitespace().all(has_run)).await;
        worker.shutdown().await.unwrap();
        rig.calls.bodies()
    }
}

/// `latest` may be up to a second early, since AWS's clock is read in whole seconds.
async fn let_latest_pass() {
    sleep(millis(1100)).await;
}

#[tokio::test]
async fn a_reset_shows_what_it_skips_changes_nothing_unasked_and_can_be_undone() {
    let rig = Rig::new(1);
    let shell = rig.shell().await;
    rig.handle("a1 a2").await;
    rig.put("a3 a4");
    rig.stream.put("outer", super::aggregates::aggregate());
    let_latest_pass().await;

    let writes = rig.sim.calls(Operation::WriteTable);
    let unasked = shell.run("checkpoints reset --to latest").await;
    let dry_run = shell.run("checkpoints reset --to latest --dry-run --yes").await;
    assert_eq!((unasked.code, dry_run.code, rig.sim.calls(Operation::WriteTable)), (2, 0, writes));
    for fact in [
        &rig.stream.arn(),
        "Consumer: app",
        &format!("from after:{}", sequence(2)),
        "skips 7 records, from 2",
    ] {
        assert!(unasked.err.contains(fact) && dry_run.out.contains(fact), "{fact}: {unasked:?} {dry_run:?}");
    }

    let plan = json_of(&shell, "checkpoints reset --to latest --yes").await;
    assert_eq!(
        (counts(&plan), &plan["mapping"], &plan["shards"]),
        (vec![[7, 0]], &json!("events"), &json!(1))
    );
    assert_eq!(rig.handle("a5").await, ["a5"]);
    assert_eq!(counts(&json_of(&shell, &undo(&plan)).await), [[0, 8]]);
    assert_eq!(rig.handle("a6").await.len(), 9);
}

#[tokio::test]
async fn the_count_leaves_out_what_other_keys_finished_and_stops_at_its_bound() {
    let rig = Rig::new(1);
    let shell = rig.shell().await;
    rig.put("a1 b1 a2 a3 b2");
    let handler = |call: crate::support::Call| {
        let later = Failure::retry_after(secs(600), "not yet");
        std::future::ready(if call.body == "b1" { Err(later) } else { Ok(()) })
    };
    let worker = rig.start(rig.mapping(), handler).await;
    rig.calls.reach(4).await;
    worker.shutdown().await.unwrap();
    let_latest_pass().await;
    assert_eq!(counts(&json_of(&shell, "checkpoints reset --to latest --dry-run").await), [[2, 0]]);
    assert_eq!(counts(&json_of(&shell, "checkpoints reset --to trim_horizon --dry-run").await), [[0, 3]]);

    (0..10_500).for_each(|_| rig.put("c"));
    let_latest_pass().await;
    let ran = shell.run("checkpoints reset --to latest --dry-run").await;
    assert!(ran.out.contains("skips 10000 or more records, from 2"), "{ran:?}");
}

#[tokio::test]
async fn a_replay_of_a_quiet_shard_is_known_to_skip_nothing() {
    let rig = Rig::new(1);
    let shell = rig.shell().await;
    rig.handle("a1").await;
    rig.stream.set_silence_per_page(millis(1));
    for position in ["trim_horizon", "2020-01-01T00:00:00Z"] {
        let plan = json_of(&shell, &format!("checkpoints reset --to {position} --dry-run")).await;
        assert_eq!((counts(&plan), &plan["changes"][0]["skipped"]["exact"]), (vec![[0, 1]], &json!(true)));
    }
}

#[tokio::test]
async fn a_stream_is_never_chosen_by_elimination_and_a_disabled_one_can_be_named() {
    let rig = Rig::new(1);
    let (shell, _other) = (rig.shell().await, rig.sim.stream("other", 1));
    rig.handle("a1").await;
    shell.write("worker.toml", mapping("events", "") + &mapping("other", "enabled = false"));
    let ran = shell.run("checkpoints reset --to trim_horizon --yes").await;
    assert!(ran.code == 2 && ran.err.contains("`events`, `other` (disabled)"), "{ran:?}");
    let ran = shell.run("checkpoints reset --to latest --yes --mapping other").await;
    assert!(ran.code == 1 && ran.err.contains("has never read the stream other"), "{ran:?}");

    shell.write(
        "worker.toml",
        mapping("events", "") + &mapping("events", "enabled = false").replace("'app'", "'b'"),
    );
    let ran = shell.run("checkpoints reset --to trim_horizon --yes --mapping events").await;
    assert!(
        ran.code == 2 && ran.err.contains("its own `name`") && rig.stream.is_drained(CONSUMER),
        "{ran:?}"
    );

    shell.write("worker.toml", mapping("events", "enabled = false") + &mapping("other", "enabled = false"));
    assert_eq!(shell.run("checkpoints reset --to trim_horizon --yes --mapping events").await.code, 0);
    assert_eq!(rig.handle("a2").await, ["a1", "a2"]);
    assert_eq!(shell.run("check").await.code, 2);
}

#[tokio::test]
async fn one_shard_is_replayed_from_before_the_start_and_the_others_stay_where_they_are() {
    let rig = Rig::new(2);
    let shell = rig.shell().await;
    assert_eq!([rig.stream.put("a", "a1"), rig.stream.put("b", "b1")], [0, 1]);
    sleep(millis(5)).await;
    let worker = rig.start(rig.mapping().starting_position(StartingPosition::Latest), succeed).await;
    worker.shutdown().await.unwrap();

    let plan =
        json_of(&shell, &format!("checkpoints reset --to trim_horizon --shard {} --yes", shard(0))).await;
    assert_eq!(counts(&plan), [[0, 1]]);
    let mut handled = rig.handle("a2 b2").await;
    handled.sort();
    assert_eq!(handled, ["a1", "a2", "b2"]);
}

#[tokio::test]
async fn a_reset_that_stops_after_moving_the_start_drags_no_other_shard_along() {
    let rig = Rig::new(2);
    let shell = rig.shell().await;
    assert_eq!([rig.stream.put("a", "a1"), rig.stream.put("b", "b1")], [0, 1]);
    sleep(millis(5)).await;
    let worker = rig.start(rig.mapping().starting_position(StartingPosition::Latest), succeed).await;
    worker.shutdown().await.unwrap();

    // The heartbeat, both leases and the start go through.
    rig.sim.fail(Operation::WriteTable, Fault::Delay(millis(1)), 4);
    rig.sim.fail(Operation::WriteTable, Fault::Deny, 1);
    let words = format!("checkpoints reset --to trim_horizon --shard {} --yes", shard(0));
    let ran = shell.run(&words).await;
    assert!(ran.err.contains("part of the way"), "{ran:?}");
    assert_eq!(shell.run(&words).await.code, 0);
    let mut handled = rig.handle("a2 b2").await;
    handled.sort();
    assert_eq!(handled, ["a1", "a2", "b2"]);
}

#[tokio::test]
async fn a_parent_is_replayed_only_with_its_children_and_before_them() {
    let rig = Rig::new(1);
    let shell = rig.shell().await;
    rig.put("a1");
    rig.stream.split(0);
    rig.handle("a2").await;

    let [parent, child, open] = [0, 1, 2].map(shard);
    for (words, problem) in [
        (format!("--to trim_horizon --shard {parent}"), format!("add --shard {child}")),
        (format!("--shard {parent}=trim_horizon --shard {child}=latest"), "in place of any later".into()),
        (
            format!("--shard {parent}=trim_horizon --shard {child}=after:{}", sequence(2)),
            format!("add --shard {child}=trim_horizon"),
        ),
        ("--to latest --shard 7".into(), "has no shard \"7\"".into()),
        (format!("--to latest --shard {child} --shard {child}"), "named twice".into()),
        (format!("--shard {open}=finished"), "is open".into()),
        (format!("--shard {child}=after:17"), "is no position in".into()),
        (format!("--to after:{}", sequence(1)), "name it with --shard".into()),
        ("--to 2999-01-01T00:00:00Z".into(), "in the future".into()),
    ] {
        let ran = shell.run(&format!("checkpoints reset --yes {words}")).await;
        assert!(ran.code == 2 && ran.err.contains(&problem) && rig.stream.is_drained(CONSUMER), "{ran:?}");
    }
    let plan = json_of(&shell, "checkpoints reset --to latest --dry-run").await;
    assert_eq!(plan["changes"][0]["to"], "finished");
    assert_eq!(shell.run("checkpoints reset --to 2020-01-01T00:00:00Z --dry-run").await.code, 0);

    let words = format!("checkpoints reset --to trim_horizon --shard {child} --shard {parent} --yes");
    let plan = json_of(&shell, &words).await;
    assert_eq!((counts(&plan), &plan["changes"][0]["from"]), (vec![[0, 1], [0, 1]], &json!("finished")));
    assert_eq!(counts(&json_of(&shell, &undo(&plan)).await), [[1, 0], [1, 0]]);
    assert_eq!(rig.handle("a3").await, ["a3"]);
    shell.run(&words).await;
    assert_eq!(rig.handle("a4").await, ["a1", "a2", "a3", "a4"]);
}

#[tokio::test]
async fn a_skip_past_an_unfinished_parent_lets_its_children_run() {
    let rig = Rig::new(1);
    let shell = rig.shell().await;
    rig.handle("a1").await;
    rig.put("a2");
    rig.stream.split(0);
    rig.put("a3");
    let_latest_pass().await;
    let ran = shell.run(&format!("checkpoints reset --to latest --shard {} --dry-run", shard(1))).await;
    assert!(ran.out.contains(&format!("waits for {}", shard(0))), "{ran:?}");
    assert_eq!(
        counts(&json_of(&shell, "checkpoints reset --to latest --yes").await),
        [[1, 0], [1, 0], [0, 0]]
    );
    assert_eq!(rig.handle("a4").await, ["a4"]);
}

#[tokio::test]
async fn a_worker_that_starts_during_a_reset_stops_it_before_any_shard_has_moved() {
    let rig = Rig::new(2);
    let shell = rig.shell().await;
    rig.handle("a1 b1").await;
    rig.put("a2 b2");
    // The reset's heartbeat and its first lease go through, and its second lease is slow.
    let writes = rig.sim.calls(Operation::WriteTable);
    rig.sim.fail(Operation::WriteTable, Fault::Delay(millis(1)), 2);
    rig.sim.fail(Operation::WriteTable, Fault::Delay(secs(2)), 1);
    let (ran, _worker) = tokio::join!(shell.run("checkpoints reset --to latest --yes"), async {
        crate::contract::until(async || rig.sim.calls(Operation::WriteTable) >= writes + 3).await;
        rig.start(rig.mapping(), succeed).await
    });
    assert!(ran.code == 1 && ran.err.contains("nothing was reset"), "{ran:?}");
    crate::contract::until(async || rig.calls.count() == 2).await;
}

#[tokio::test]
async fn a_shard_that_is_put_back_after_its_last_record_shows_no_lag() {
    let rig = Rig::new(1);
    let shell = rig.shell().await;
    rig.handle("a1").await;
    let plan = json_of(&shell, "checkpoints reset --to trim_horizon --yes").await;
    assert_eq!(shell.run(&undo(&plan)).await.code, 0);
    let (reads, worker) = (rig.sim.calls(Operation::ReadShard), rig.start(rig.mapping(), succeed).await);
    crate::contract::until(async || rig.sim.calls(Operation::ReadShard) > reads + 4).await;
    worker.shutdown().await.unwrap();
    // Lag is shown in whole seconds.
    sleep(secs(2)).await;
    assert_eq!(json_of(&shell, "checkpoints show").await[0]["lag_s"], 0);
}

#[tokio::test]
async fn a_reset_outlasts_lost_replies() {
    let rig = Rig::new(1);
    let shell = rig.shell().await;
    rig.handle("a1").await;
    rig.sim.fail(Operation::WriteTable, Fault::LoseReply, 2);
    assert_eq!(shell.run("checkpoints reset --to trim_horizon --yes").await.code, 0);
    assert_eq!(rig.handle("a2").await, ["a1", "a2"]);
}

#[tokio::test]
async fn a_worker_that_was_cut_off_during_a_reset_follows_it() {
    let rig = Rig::new(1);
    let (shell, machine) = (rig.shell().await, rig.machine());
    rig.put("a1");
    sleep(millis(5)).await;
    let _worker = machine.start(rig.mapping().starting_position(StartingPosition::Latest), succeed).await;
    rig.put("a2");
    rig.drained().await;
    machine.sim.cut_off(true);
    assert_eq!(counts(&json_of(&shell, "checkpoints reset --to trim_horizon --yes").await), [[0, 2]]);
    machine.sim.cut_off(false);
    crate::contract::until(async || rig.calls.bodies() == ["a2", "a1", "a2"]).await;
}

#[tokio::test]
#[ignore = "needs LocalStack: run tests/run"]
async fn on_localstack_a_reset_skips_what_it_counted_and_its_undo_brings_that_back() {
    let (shell, name) = (Shell::on_localstack(), format!("reset{}", fastrand::u32(..)));
    shell.write("worker.toml", mapping(&name, ""));
    let send = async |words: &str| {
        assert_eq!(shell.run(&format!("send --stream {name} --key k {words}")).await.code, 0);
    };
    let handle = async |word: &str| {
        send(word).await;
        let calls = Calls::default();
        let worker = pollwright::Worker::new().register("ok", calls.handler(succeed));
        let worker = worker.settings_file(shell.folder.path().join("worker.toml"));
        let worker = worker.sdk_config(&crate::contract::localstack()).start().await.unwrap();
        crate::contract::until(async || !calls.of(word).is_empty()).await;
        worker.shutdown().await.unwrap();
        calls.bodies()
    };
    let total = |plan: &Value| counts(plan).iter().fold([0, 0], |sum, it| [sum[0] + it[0], sum[1] + it[1]]);
    assert_eq!(shell.run("dev up").await.code, 0);
    handle("a").await;
    send("b c").await;
    let_latest_pass().await;
    let plan = json_of(&shell, "checkpoints reset --to latest --yes").await;
    assert_eq!((total(&plan), handle("d").await), ([2, 0], vec!["d".to_owned()]));
    assert_eq!(total(&json_of(&shell, &undo(&plan)).await), [0, 3]);
    assert_eq!(handle("e").await, ["b", "c", "d", "e"]);
}
