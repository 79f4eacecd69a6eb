//! What `dlq` chooses, asks and prints.

use std::process::Stdio;

use pollwright::sim::{Fault, Operation, SimQueue};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::{assert_refused, letter, script, sh};
use crate::command::Shell;
use crate::support::*;

#[tokio::test]
async fn what_an_unset_variable_leaves_is_refused_before_any_call() {
    let rig = Rig::standard();
    let shell = Shell::on(&rig.sim).await;
    for words in [
        "dlq drop jobs-dlq --yes --reason ''",
        "dlq redrive jobs-dlq --reason ' '",
        "dlq redrive jobs-dlq --to ''",
        "dlq export jobs-dlq --filter ''",
        r#"dlq drop jobs-dlq --yes --filter '{"failure":{"reason":[{"prefix":""}]}}'"#,
        "dlq drop s3://letters/ --yes",
        "dlq drop s3://letters//clicks --yes",
        "dlq drop s3://letters/dead/ --yes",
        "dlq redrive s3://letters/dead/",
        "dlq export s3://letters/dead/ -o out --delete",
        "dlq import file --to ''",
        "send jobs a ''",
        "send jobs a --key ''",
        "send jobs a --attribute tenant=",
    ] {
        assert_refused(&sh(&shell, &format!("pollwright {words}")).await, "blank");
    }
    let misspelt = shell.run(r#"dlq drop jobs-dlq --yes --filter {"bdy":{"keep":[{"exists":false}]}}"#).await;
    assert_refused(&misspelt, "did you mean `body`");
    assert_eq!(rig.sim.calls(Operation::Manage), 0);
    assert_refused(&shell.run("dlq redrive jobs-dlq --to jobs-dlq").await, "the dead-letter queue itself");
}

#[tokio::test]
async fn a_filter_reads_attributes_and_does_not_take_an_unseen_body_to_lack_a_field() {
    let rig = Rig::standard();
    let (shell, dead) = (Shell::on(&rig.sim).await, rig.sim.queue("jobs-dlq"));
    dead.send(letter("{}", "bad", &rig.queue).attribute("app.tenant", "a"));
    dead.send(letter("{}", "bad", &rig.queue).attribute("app.tenant", "b"));
    dead.send(
        letter("[{}]", "bad", &rig.queue).attribute("app.tenant", "a").attribute("ExtendedPayloadSize", "9"),
    );
    let pattern = r#"{"body":{"keep":[{"exists":false}]},"attributes":{"app.tenant":{"value":["a"]}}}"#;
    assert_eq!(
        shell.run(&format!("dlq drop jobs-dlq --yes --filter {pattern}")).await.out.trim(),
        "1 dropped"
    );
}

/// Runs `drop` on a terminal until it asks. Returns the question too.
async fn start_drop(shell: &Shell, words: &str) -> (tokio::process::Child, String) {
    let mut command = script(shell, &format!("script -qec 'exec pollwright dlq drop {words}' /dev/null"));
    let (mut child, mut shown) =
        (command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap(), Vec::new());
    while !shown.ends_with(b"go on: ") {
        shown.push(child.stdout.as_mut().unwrap().read_u8().await.unwrap());
    }
    (child, String::from_utf8(shown).unwrap())
}

/// Adds a letter while `drop` asks. Returns the question.
async fn answer_drop(rig: &Rig, dead: &SimQueue, words: &str, answer: &str) -> String {
    let shell = Shell::on(&rig.sim).await;
    let (mut child, question) = start_drop(&shell, words).await;
    dead.send(letter("late", "timeout", &rig.queue).group("g"));
    let mut keyboard = child.stdin.take().unwrap();
    keyboard.write_all(answer.as_bytes()).await.unwrap();
    child.wait().await.unwrap();
    question
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn ctrl_c_stops_a_drop_that_was_agreed_to() {
    let rig = Rig::standard();
    let (shell, dead) = (Shell::on(&rig.sim).await, rig.sim.queue("jobs-dlq"));
    (0..1000).for_each(|_| _ = dead.send(letter("a", "bad", &rig.queue)));
    rig.sim.fail(Operation::Delete, Fault::Delay(millis(500)), usize::MAX);
    let (mut child, _) = start_drop(&shell, "jobs-dlq").await;
    let mut keyboard = child.stdin.take().unwrap();
    keyboard.write_all(b"yes\n").await.unwrap();
    crate::contract::until(async || rig.sim.calls(Operation::Delete) > 0).await;
    keyboard.write_all(b"\x03").await.unwrap();
    let output = child.wait_with_output().await.unwrap();
    let (shown, left) = (String::from_utf8(output.stdout).unwrap(), dead.len());
    assert!(left > 0 && shown.contains(&format!("{} dropped", 1000 - left)), "{shown}");
    assert_eq!((output.status.code(), dead.visible()), (Some(1), left));
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn drop_asks_with_a_count_and_deletes_only_what_it_counted() {
    for (answer, left) in [("yes\n", "b late"), ("y\n", "a b c late"), ("\u{3}", "a b c late")] {
        let rig = Rig::standard();
        let dead = rig.sim.queue("jobs-dlq");
        for (body, reason) in [("a", "timeout"), ("b", "bad"), ("c", "timeout")] {
            dead.send(letter(body, reason, &rig.queue));
        }
        let question = answer_drop(&rig, &dead, "jobs-dlq --reason timeout", answer).await;
        assert!(question.contains("deletes 2 of the 3 dead letters"), "{question}");
        assert_eq!((bodies(dead.messages()).join(" "), dead.visible()), (left.into(), dead.len()));
    }
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn drop_counts_a_long_fifo_group_by_the_queues_depth() {
    let rig = Rig::fifo();
    let dead = rig.sim.queue("jobs-dlq.fifo");
    (0..25).for_each(|_| _ = dead.send(letter("a", "bad", &rig.queue).group("g")));
    assert!(answer_drop(&rig, &dead, "jobs-dlq.fifo", "yes\n").await.contains("all 25 dead letters"));
    assert_eq!(bodies(dead.messages()), ["late"]);
}

#[tokio::test]
async fn peek_fits_a_traceback_to_the_screen() {
    let rig = Rig::standard();
    let shell = Shell::on(&rig.sim).await;
    let traceback = format!(
        "Traceback:\n{}KeyError: 'sku'",
        "  File \"/var/task/app.py\", line 7, in handler\n".repeat(12)
    );
    rig.sim.queue("jobs-dlq").send(letter(&"b".repeat(500), &traceback, &rig.queue));
    let ran = sh(&shell, "COLUMNS=60 pollwright dlq peek jobs-dlq").await;
    assert!(ran.out.lines().all(|line| line.chars().count() <= 60), "{}", ran.out);
    assert!(ran.out.contains("KeyError: 'sku'") && ran.err.contains("`dlq export`"), "{ran:?}");
}

#[tokio::test]
async fn long_tracebacks_keep_their_cause_and_are_grouped_by_it() {
    let rig = Rig::standard();
    let shell = Shell::on(&rig.sim).await;
    let handler = |call: Call| async move {
        let frames = format!("  File \"é{}.py\", line 7, in handler\n", call.body).repeat(100);
        Err(pollwright::Failure::reject(format!("Traceback:\n{frames}KeyError: 'sku'")))
    };
    let worker = rig.start(rig.mapping(), handler).await;
    rig.send("a bb");
    rig.queue.drained().await;
    worker.shutdown().await.unwrap();
    let rows: serde_json::Value =
        serde_json::from_str(&shell.run("dlq peek jobs-dlq --json").await.out).unwrap();
    assert!(rows[0]["count"] == 2 && rows[0]["reason"] == "Traceback:\nKeyError: 'sku'", "{rows}");
    let stored = rows[0]["example_reason"].as_str().unwrap();
    assert!(stored.len() <= 1024 && stored.contains("[…]"), "{stored}");
}

#[tokio::test]
async fn a_pass_says_what_it_did_not_match_or_reach() {
    let rig = Rig::fifo();
    let (shell, dead) = (Shell::on(&rig.sim).await, rig.sim.queue("jobs-dlq.fifo"));
    (0..15).for_each(|_| _ = dead.send(letter("a", "bad", &rig.queue).group("g")));
    let ran = shell.run("dlq drop jobs-dlq.fifo --yes --reason Bad").await;
    assert!(
        ran.err.contains("0 of 10 matched") && ran.err.contains("import FILE --to jobs-dlq.fifo"),
        "{ran:?}"
    );
    for limit in [12, 100] {
        let ran = shell.run(&format!("dlq peek jobs-dlq.fifo --limit {limit}")).await;
        assert!(ran.code == 1 && ran.err.contains("about 5 dead letters were not reached"), "{ran:?}");
    }
    assert_eq!(shell.run("dlq peek jobs-dlq.fifo --limit 10").await.code, 0);
}

#[tokio::test]
async fn an_origin_is_not_compared_with_a_bare_name() {
    let rig = Rig::standard();
    let shell = Shell::on(&rig.sim).await;
    rig.sim.queue("jobs-dlq").send(letter("a", "bad", &rig.queue));
    let drop = async |matcher: &str| {
        shell.run(&format!(r#"dlq drop jobs-dlq --yes --filter {{"origin":[{matcher}]}}"#)).await
    };
    for matcher in [r#""jobs""#, r#"{"anything-but":["jobs"]}"#, r#"{"anything-but":{"prefix":"jo"}}"#] {
        assert_refused(&drop(matcher).await, "is an ARN");
    }
    assert_eq!(drop(r#"{"anything-but":{"suffix":":jobs"}}"#).await.out.trim(), "0 dropped");
    assert_eq!(drop(r#"{"wildcard":"*:jobs"}"#).await.out.trim(), "1 dropped");
}
