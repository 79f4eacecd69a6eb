//! `dlq export`, an edit, and `dlq import`.

use pollwright::Attribute;
use pollwright::sim::{Operation, Sim};
use serde_json::{Value, json};

use super::{assert_refused, letter, sh};
use crate::command::Shell;
use crate::support::*;

/// As the first release wrote it. Exports outlive releases, so this text may never change.
const RELEASED: &str = r#"{"arrived_at":"2026-01-31T12:00:00Z","attributes":{"raw":{"type":"Binary","value":"hi"},"n":{"type":"Number.int","value":"7"},"zip":{"type":"Binary.gz","value_base64":"AP8="}},"body":"{\"n\": 1}","failure":{"attempts":1,"message_id":"m","origin":"arn:aws:sqs:us-east-1:000000000000:jobs.fifo","reason":"bad","version":1},"id":"d-1","key":"g","origin":"arn:aws:sqs:us-east-1:000000000000:jobs.fifo","position":null}"#;

fn released_with(key: &str, value: Value) -> String {
    let mut letter: Value = serde_json::from_str(RELEASED).unwrap();
    letter[key] = value;
    letter.to_string()
}

#[tokio::test]
async fn edited_letters_return_in_order_with_their_groups_and_attributes() {
    let rig = Rig::fifo();
    let (shell, dead) = (Shell::on(&rig.sim).await, rig.sim.queue("jobs-dlq.fifo"));
    let sent: Vec<_> = (0..24).map(|number| format!("broken {}", number / 2)).collect();
    for body in &sent {
        dead.send(letter(body, "bad", &rig.queue).group("g").attribute("raw", b"hi".to_vec()));
    }
    let line = "pollwright dlq export jobs-dlq.fifo -o out --delete && sed s/broken/mended/ out | pollwright dlq import -";
    assert_eq!((sh(&shell, line).await.code, dead.len()), (0, 0));
    assert_eq!(
        bodies(rig.queue.messages()),
        sent.iter().map(|it| it.replace("broken", "mended")).collect::<Vec<_>>()
    );
    for message in rig.queue.messages() {
        assert_eq!(message.group.as_deref(), Some("g"));
        assert_eq!(message.attributes, [("raw".to_owned(), Attribute::from(b"hi".to_vec()))].into());
    }
}

#[tokio::test]
async fn deduplication_drops_a_repeated_import_but_no_edit_or_copy() {
    let rig = Rig::fifo();
    let shell = Shell::on(&rig.sim).await;
    let edited = released_with("body", json!({ "n": 2 }));
    for (file, total) in [(RELEASED.into(), 1), (RELEASED.into(), 1), (format!("[{edited},\n{edited}]"), 3)] {
        shell.write("file", file);
        assert_eq!((shell.run("dlq import file").await.code, rig.queue.len()), (0, total));
    }
    assert_eq!(bodies(rig.queue.messages()), [r#"{"n": 1}"#, r#"{"n":2}"#, r#"{"n":2}"#]);
    let attributes = &rig.queue.messages()[0].attributes;
    assert_eq!((attributes["raw"].as_str(), attributes["zip"].as_bytes()), (None, &[0, 255][..]));
    assert_eq!((&*attributes["n"].data_type, attributes["n"].as_str()), ("Number.int", Some("7")));
}

#[tokio::test]
async fn a_streams_letters_return_in_the_order_of_their_records() {
    let sim = Sim::new();
    let (shell, stream, dead) = (Shell::on(&sim).await, sim.stream("events", 1), sim.queue("failed"));
    for (shard, sequence, data) in [(1, "5", "Yw=="), (0, "10", "AP8="), (0, "9", "YQ==")] {
        dead.send_json(&json!({
            "version": 1, "reason": "bad", "attempts": 1, "origin": stream.arn(), "consumer": "app",
            "shard_id": format!("shardId-{shard:012}"), "sequence_number": sequence, "partition_key": "k",
            "arrived_at": "2026-01-31T12:00:00Z", "data": data,
        }));
    }
    let ran =
        sh(&shell, "pollwright dlq export failed --assume-dlq -o out --delete && pollwright dlq import out")
            .await;
    assert_eq!(ran.code, 0, "{ran:?}");
    let kinesis = aws_sdk_kinesis::Client::new(&sim.sdk_config());
    let start = kinesis.get_shard_iterator().stream_arn(stream.arn()).shard_id("shardId-000000000000");
    let iterator = start.shard_iterator_type("TRIM_HORIZON".into()).send().await.unwrap().shard_iterator;
    let read = kinesis.get_records().stream_arn(stream.arn()).set_shard_iterator(iterator);
    let records = read.send().await.unwrap().records;
    assert_eq!(records.iter().map(|it| it.data.as_ref()).collect::<Vec<_>>(), [&b"a"[..], b"\0\xff", b"c"]);
    assert!(records.iter().all(|record| format!("{:?}", record.partition_key).contains("\"k\"")));
}

#[tokio::test]
async fn one_bad_letter_means_that_none_is_sent() {
    let rig = Rig::fifo();
    let (shell, _queue) = (Shell::on(&rig.sim).await, rig.queue.clone().with_max_message_size(1024));
    for (bad, cause) in [
        (RELEASED[..90].to_owned(), "not JSON"),
        (released_with("sku", json!(1)), "unknown field `sku`"),
        (released_with("origin", json!(null)), "--to"),
        (released_with("body", json!(null)), "no `body`"),
        (released_with("body", json!("\u{0}")), "U+0000"),
        (released_with("body", json!("x".repeat(2000))), "takes 1024"),
        (released_with("body_base64", json!("AA==")), "keep one"),
        (released_with("key", json!(null)), "needs a key"),
        (released_with("attributes", json!({ "s": { "type": "String.", "value": "x" } })), "ends in a dot"),
        (released_with("key", json!("a b")), "a queue's group"),
        (released_with("attributes", json!({ "n": { "type": "Number", "value": "x" } })), "is no Number"),
    ] {
        shell.write("file", format!("{RELEASED}\n{bad}\n"));
        let ran = shell.run("dlq import file").await;
        assert_refused(&ran, cause);
        assert_refused(&ran, "line 2");
    }
    shell.write("file", format!("{RELEASED}\n{}", released_with("origin", json!("missing"))));
    assert_eq!(shell.run("dlq import file").await.code, 1);
    shell.write("file", "");
    assert_refused(&shell.run("dlq import file").await, "holds no dead letters");
    shell.write("file", RELEASED);
    assert_eq!((shell.run("dlq import file --dry-run").await.code, rig.sim.calls(Operation::Send)), (0, 0));
}

#[tokio::test]
async fn a_dry_run_fails_on_a_letter_with_no_body_as_the_real_run_does() {
    let rig = Rig::fifo();
    let shell = Shell::on(&rig.sim).await;
    shell.write("file", format!("{RELEASED}\n{}", json!({ "id": "x", "origin": null, "failure": null })));
    for (flag, sent) in [(" --dry-run", 0), ("", 1)] {
        let ran = shell.run(&format!("dlq import file{flag}")).await;
        assert!(ran.code == 1 && ran.err.contains("line 2") && rig.queue.len() == sent, "{ran:?}");
    }
}

#[tokio::test]
#[ignore = "needs Python: run tests/run"]
async fn the_manuals_edit_keeps_long_numbers_and_the_letters_that_it_cannot_change() {
    let rig = Rig::standard();
    let (shell, dead) = (Shell::on(&rig.sim).await, rig.sim.queue("orders-dlq"));
    for body in ["plain text", "[1]", r#"{"id":9007199254740993}"#] {
        dead.send(letter(body, "bad", &rig.queue));
    }
    let manual = include_str!("../../../docs/commands.md");
    shell.write("fix.py", manual.split("```").find_map(|block| block.strip_prefix("python\n")).unwrap());
    let edit = manual.lines().find(|line| line.starts_with("python3 ")).unwrap();
    let export = "pollwright dlq export orders-dlq --output failed.jsonl --delete";
    let ran = sh(&shell, &format!("{export}; {edit}; pollwright dlq import fixed.jsonl")).await;
    let mut returned = bodies(rig.queue.messages());
    returned.sort();
    assert_eq!(returned, ["[1]", "plain text", r#"{"id": 9007199254740993, "currency": "EUR"}"#], "{ran:?}");
}

#[tokio::test]
async fn letters_that_are_put_back_in_their_dlq_are_as_they_were() {
    let rig = Rig::fifo();
    let (shell, dead) = (Shell::on(&rig.sim).await, rig.sim.queue("failed.fifo"));
    let record = json!({
        "version": 1, "reason": "worse", "attempts": 2, "origin": rig.sim.stream("events", 1).arn(), "consumer": "app",
        "shard_id": "shardId-000000000000", "sequence_number": "9", "sub_sequence": 2, "partition_key": "g",
        "arrived_at": "2026-01-31T12:00:00Z", "data": "AP8=",
    });
    dead.send(letter("a", "bad", &rig.queue).group("g").attribute("tenant", "t"));
    dead.send(pollwright::sim::NewMessage::new(record.to_string()).group("g"));
    let export = async || {
        let lasting = |line: &str| {
            let mut letter: Value = serde_json::from_str(line).unwrap();
            (letter["id"], letter["arrived_at"]) = Default::default();
            letter
        };
        shell.run("dlq export failed.fifo --assume-dlq").await.out.lines().map(lasting).collect::<Vec<_>>()
    };
    let before = export().await;
    let line = "pollwright dlq export failed.fifo --assume-dlq -o out --delete && pollwright dlq import out --to failed.fifo";
    let ran = sh(&shell, line).await;
    assert_eq!((ran.code, before.len(), export().await), (0, 2, before), "{ran:?}");
    assert_refused(&sh(&shell, line).await, "name a new file");
}

#[tokio::test]
async fn no_group_is_invented_for_a_letter_from_a_fifo_queue() {
    let rig = Rig::fifo();
    let shell = Shell::on(&rig.sim).await;
    shell.write("file", released_with("key", json!(null)));
    assert_refused(&shell.run("dlq import file --to jobs.fifo").await, "restore its `key`");
}

#[tokio::test]
async fn send_quotes_the_file_in_the_command_that_it_suggests() {
    let rig = Rig::standard();
    let shell = Shell::on(&rig.sim).await;
    shell.write("a b;c", RELEASED);
    assert_refused(&sh(&shell, "pollwright send jobs --file 'a b;c'").await, "dlq import 'a b;c'`");
}

#[tokio::test]
async fn send_reads_no_further_than_the_flaws_that_it_names() {
    let rig = Rig::standard();
    let shell = Shell::on(&rig.sim).await;
    shell.write("file", "{\"a\":\n".repeat(1000) + RELEASED);
    assert_refused(&shell.run("send jobs --file file").await, "it is not JSON");
}

#[tokio::test]
async fn send_refuses_an_export_in_any_layout() {
    let rig = Rig::standard();
    let shell = Shell::on(&rig.sim).await;
    let letter: Value = serde_json::from_str(RELEASED).unwrap();
    let trimmed = json!({ "body": "a", "key": null, "attributes": {}, "origin": "jobs" });
    for file in
        [RELEASED.into(), format!("{letter:#}"), format!("{:#}", json!([letter])), format!("{{}}\n{trimmed}")]
    {
        shell.write("file", file);
        assert_refused(&shell.run("send jobs --file file").await, "`pollwright dlq import file`");
    }
    shell.write(
        "file",
        json!({ "id": 1, "origin": "Oslo", "position": 2, "arrived_at": 3, "body": 4 }).to_string(),
    );
    assert_eq!((shell.run("send jobs --file file").await.code, rig.queue.len()), (0, 1));
}

#[cfg(unix)]
#[tokio::test]
async fn an_export_that_cannot_be_written_loses_nothing_and_can_be_imported() {
    let rig = Rig::standard();
    let (shell, dead) = (Shell::on(&rig.sim).await, rig.sim.queue("jobs-dlq"));
    (0..100).for_each(|number| _ = dead.send(letter(&format!("{number:2000}"), "bad", &rig.queue)));
    sh(&shell, "pollwright dlq export jobs-dlq 2>&1 | true").await;
    assert_refused(&shell.run("dlq export jobs-dlq --delete").await, "--output");
    assert_refused(&shell.run("dlq export jobs-dlq --delete -o /dev/stdout").await, "name a new file");
    assert_eq!(dead.visible(), 100);

    // Past this limit, writes fail as they do on a full disk.
    let ran = sh(&shell, "trap '' XFSZ; ulimit -f 100; pollwright dlq export jobs-dlq --delete -o out").await;
    assert!(ran.code == 1 && ran.err.contains("cannot write out"), "{ran:?}");
    assert_eq!(shell.run("dlq import out").await.code, 0);
    assert!(!rig.queue.is_empty() && rig.queue.len() + dead.visible() == 100);
}
