//! Which queues the `dlq` commands take, and what reading does to them.

use pollwright::sim::{Fault, NewMessage, Operation, Sim};

use super::{assert_refused, letter, redrive_to};
use crate::command::Shell;
use crate::support::*;

const COMMANDS: [&str; 4] = [
    "dlq peek jobs",
    "dlq export jobs -o out --delete",
    "dlq redrive jobs --to other",
    "dlq drop jobs --yes",
];

/// Lets the queue be found and described, and denies the call after that.
fn deny_listing_sources(sim: &Sim) {
    sim.fail(Operation::Manage, Fault::Delay(millis(0)), 2);
    sim.fail(Operation::Manage, Fault::Deny, 1);
}

#[tokio::test]
async fn a_live_queue_is_refused_before_any_receive() {
    for (rig, settings, cause) in [
        (Rig::standard(), "", "no queue redrives to it; its own dead letters go to jobs-dlq"),
        (
            Rig::bare("jobs"),
            "[[mapping]]\nhandler = 'h'\nqueue = 'jobs'\nenabled = false",
            "names it as a source",
        ),
    ] {
        let shell = Shell::on(&rig.sim).await;
        shell.write("worker.toml", settings);
        rig.send("a b");
        for command in COMMANDS {
            assert_refused(&shell.run(command).await, cause);
        }
        assert_eq!((rig.sim.calls(Operation::Receive), rig.queue.visible()), (0, 2));
        assert_eq!(shell.run("dlq drop jobs --yes --assume-dlq").await.out.trim(), "2 dropped");
    }
}

#[tokio::test]
async fn a_live_queue_with_no_policy_is_refused_for_its_messages() {
    let rig = Rig::bare("jobs");
    let shell = Shell::on(&rig.sim).await;
    rig.queue.send(letter("back from its dead-letter queue", "old", &rig.queue));
    rig.send_many(30);
    for command in ["dlq peek jobs", "dlq export jobs -o out"] {
        assert_refused(&shell.run(command).await, "none bears a sign");
    }
    let untouched = rig.queue.messages().iter().filter(|message| message.receive_count == 0).count();
    assert_eq!((rig.queue.visible(), untouched, shell.folder.path().join("out").exists()), (31, 21, false));
}

#[tokio::test]
async fn a_live_queue_that_another_redrives_to_is_neither_read_nor_renewed() {
    let sim = Sim::new();
    let [delay, jobs, end] = ["delay", "jobs", "end"].map(|name| sim.queue(name));
    redrive_to(&sim, &delay, &jobs, 1).await;
    redrive_to(&sim, &jobs, &end, 2).await;
    let shell = Shell::on(&sim).await;
    jobs.send(letter("marked", "moved", &delay));
    jobs.send("plain");
    for (settings, cause) in
        [("", "behind a delay queue"), ("[[mapping]]\nhandler = 'h'\nqueue = 'jobs'", "names it as a source")]
    {
        shell.write("worker.toml", settings);
        for command in COMMANDS {
            assert_refused(&shell.run(command).await, cause);
        }
    }
    assert_eq!([Operation::Receive, Operation::Send, Operation::Delete].map(|it| sim.calls(it)), [0; 3]);
}

#[tokio::test]
async fn a_source_needs_assume_dlq_whatever_its_name() {
    let rig = Rig::standard();
    let (shell, dead) = (Shell::on(&rig.sim).await, rig.sim.queue("jobs-dlq"));
    dead.send(letter("a", "bad", &rig.queue));
    shell.write("worker.toml", "[[mapping]]\nhandler = 'h'\nqueue = 'jobs-dlq'");
    assert_refused(&shell.run("dlq drop jobs-dlq --yes").await, "names it as a source");
    assert_eq!(shell.run("dlq drop jobs-dlq --yes --assume-dlq").await.out.trim(), "1 dropped");
}

#[tokio::test]
async fn marks_that_a_redrive_carried_along_let_nothing_be_deleted() {
    let rig = Rig::bare("jobs");
    let (shell, dead) = (Shell::on(&rig.sim).await, rig.sim.queue("rule-dlq"));
    dead.send(NewMessage::new("event").attribute("RULE_ARN", "r").attribute("ERROR_CODE", "e"));
    assert_eq!(shell.run("dlq redrive rule-dlq --to jobs").await.code, 0);
    for command in &COMMANDS[1..] {
        assert_refused(&shell.run(command).await, "nothing in it is deleted");
    }
    assert_eq!(rig.queue.messages().iter().map(|it| it.receive_count).collect::<Vec<_>>(), [0]);
}

#[tokio::test]
async fn a_redrive_target_keeps_what_may_be_live_unless_the_settings_name_it() {
    let rig = Rig::bare("jobs");
    let (shell, failed) = (Shell::on(&rig.sim).await, rig.sim.queue("failed"));
    redrive_to(&rig.sim, &rig.sim.queue("other"), &failed, 5).await;
    failed.send(
        (0..10).fold(NewMessage::new("no room for a note"), |it, n| it.attribute(format!("a{n}"), "v")),
    );
    failed.send(letter("noted", "bad", &rig.queue));
    failed.send("stray");
    let ran = shell.run("dlq drop failed --yes").await;
    assert_eq!((ran.code, bodies(failed.messages())), (1, vec!["stray".to_owned()]), "{ran:?}");

    shell.write("named.toml", "[[mapping]]\nhandler = 'h'\nqueue = 'jobs'\ndead_letter = 'failed'");
    assert_eq!((shell.run("dlq drop failed --yes --config named.toml").await.code, failed.len()), (0, 0));
}

#[tokio::test]
async fn a_caller_who_may_not_list_sources_can_read_a_dlq_and_not_a_live_queue() {
    let rig = Rig::standard();
    let (shell, failed) = (Shell::on(&rig.sim).await, rig.sim.queue("failed"));
    failed.send(letter("a", "bad", &rig.queue));
    deny_listing_sources(&rig.sim);
    assert_eq!(shell.run("dlq export failed").await.out.lines().count(), 1);
    deny_listing_sources(&rig.sim);
    assert_refused(&shell.run("dlq peek jobs").await, "sqs:ListDeadLetterSourceQueues");
}

#[tokio::test]
async fn peeking_does_not_push_letters_out_of_a_dlq_with_its_own_policy() {
    for suffix in ["", ".fifo"] {
        let sim = Sim::new();
        let [jobs, failed, parked] =
            ["jobs", "failed", "parked"].map(|name| sim.queue(&format!("{name}{suffix}")));
        redrive_to(&sim, &jobs, &failed, 5).await;
        redrive_to(&sim, &failed, &parked, 1).await;
        let shell = Shell::on(&sim).await;
        shell.write("worker.toml", format!("[[mapping]]\nhandler = 'h'\nqueue = 'jobs{suffix}'"));
        ["a", "b", "c"].iter().for_each(|body| _ = failed.send(letter(body, "bad", &jobs).group("g")));
        for _ in 0..3 {
            let ran = shell.run(&format!("dlq peek failed{suffix} --json")).await;
            assert!(ran.code == 0 && ran.out.contains(r#""count":3"#), "{ran:?}");
        }
        assert_eq!(
            (bodies(failed.messages()).concat(), failed.visible(), parked.len()),
            ("abc".into(), 3, 0)
        );
        assert!(failed.messages().iter().all(|message| message.failure().unwrap().reason == "bad"));

        sim.fail(Operation::Send, Fault::Deny, usize::MAX);
        let ran = shell.run(&format!("dlq peek failed{suffix}")).await;
        assert!(ran.code == 1 && ran.err.contains("sqs:SendMessage") && failed.visible() == 3, "{ran:?}");
    }
}

#[tokio::test]
async fn a_long_fifo_dlq_with_few_receives_is_taken_whole_or_not_at_all() {
    let rig = Rig::fifo();
    let (shell, dead) = (Shell::on(&rig.sim).await, rig.sim.queue("jobs-dlq.fifo").with_redrive(2));
    (0..11).for_each(|_| _ = dead.send(letter("a", "bad", &rig.queue).group("g")));
    assert_refused(&shell.run("dlq peek jobs-dlq.fifo").await, "raise its maxReceiveCount");
    assert_eq!(rig.sim.calls(Operation::Receive), 0);
    assert_eq!((shell.run("dlq redrive jobs-dlq.fifo").await.code, rig.queue.len(), dead.len()), (0, 11, 0));
}

#[tokio::test]
async fn reading_stops_when_the_copies_that_it_owes_fill_their_memory() {
    let rig = Rig::standard();
    let (shell, dead) = (Shell::on(&rig.sim).await, rig.sim.queue("jobs-dlq").with_redrive(1));
    (0..75).for_each(|_| _ = dead.send("x".repeat(1_000_000)));
    let ran = shell.run("dlq peek jobs-dlq --json").await;
    assert!(ran.out.contains(r#""count":70"#) && ran.err.contains("stopped at 64 MiB"), "{ran:?}");
    assert!(dead.visible() == 75 && dead.messages().iter().all(|message| message.receive_count == 0));
}

#[tokio::test]
async fn a_bare_name_deletes_nothing_while_the_settings_are_wrong() {
    let rig = Rig::bare("jobs");
    let shell = Shell::on(&rig.sim).await;
    rig.send("a");
    for (url, cause) in [("amqp://127.0.0.1:1", "may be a broker's queue"), ("'${UNSET}'", "UNSET")] {
        let settings = format!("[[mapping]]\nhandler = 'h'\nrabbitmq = {{ url = {url}, queue = 'jobs' }}");
        shell.write("worker.toml", settings);
        assert_refused(&shell.run("dlq drop jobs --yes --assume-dlq").await, cause);
    }
    assert_eq!(rig.queue.visible(), 1);
}
