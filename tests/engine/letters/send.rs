//! `send` takes a file whole, or not at all.

use super::assert_refused;
use crate::command::Shell;
use crate::support::*;

#[tokio::test]
async fn a_file_is_read_however_it_was_saved() {
    let text = "\u{FEFF}{\"k\":\"a\",\"n\":1}\r\n\r\n{\r\n  \"k\": 12345678901234567890123,\r\n  \"é\": [\r\n 3\r\n]}";
    for file in [text.into(), text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<u8>>()] {
        let rig = Rig::fifo();
        let shell = Shell::on(&rig.sim).await;
        shell.write("lines", file);
        assert_eq!(
            shell.run("send jobs.fifo --file lines --key-field k").await.out.trim(),
            "2 sent, 0 not sent"
        );
        assert_eq!(bodies(rig.queue.messages()), text[3..].split("\r\n\r\n").collect::<Vec<_>>());
        assert_eq!(rig.queue.messages()[1].group.as_deref(), Some("12345678901234567890123"));
    }
}

#[tokio::test]
async fn a_bad_line_anywhere_means_that_nothing_is_sent() {
    let rig = Rig::fifo();
    let shell = Shell::on(&rig.sim).await;
    let too_large = format!("{{\"k\":1,\"x\":\"{}\"}}", "x".repeat(1 << 20));
    for (last, cause) in [
        (&b"{oops"[..], "line 1501: it is not JSON"),
        (b"{\n  \"k\": [\n    1\n    2\n  ]\n}", "at line 1504"),
        (b"{\"n\":2}", "line 1501: it has no text or number"),
        (b"{\"k\":\"\xE9\"}", "line 1501 of lines is not UTF-8"),
        (too_large.as_bytes(), "line 1501: a queue takes 1 MiB"),
    ] {
        shell.write("lines", ["{\"k\":1}\n".repeat(1500).as_bytes(), last].concat());
        assert_refused(&shell.run("send jobs.fifo --file lines --key-field k").await, cause);
    }
    assert!(rig.queue.is_empty());
}

#[tokio::test]
async fn an_array_is_one_message_unless_it_is_split() {
    for (file, flag, sent) in [
        ("[1, 2]\n[3]\n", "", &["[1, 2]", "[3]"][..]),
        ("[\n  {},\n  2\n]\n", "", &["[\n  {},\n  2\n]"]),
        ("[\n  {},\n  [2]\n]\n", " --split", &["{}", "[2]"]),
    ] {
        let rig = Rig::fifo();
        let shell = Shell::on(&rig.sim).await;
        shell.write("file", file);
        assert_eq!(shell.run(&format!("send jobs.fifo --key k --file file{flag}")).await.code, 0);
        assert_eq!(bodies(rig.queue.messages()), sent);
    }
}

#[tokio::test]
async fn a_files_name_is_not_sent_as_a_body_unless_that_is_asked_for() {
    let rig = Rig::standard();
    let shell = Shell::on(&rig.sim).await;
    shell.write("in.jsonl", "{}");
    for body in ["in.jsonl", "@in.jsonl", "file://in.jsonl", "-", "@-"] {
        assert_refused(&shell.run(&format!("send jobs a {body}")).await, "`--file ");
    }
    for words in ["--literal in.jsonl", "@alice"] {
        assert_eq!(shell.run(&format!("send jobs {words}")).await.code, 0);
    }
    assert_eq!(bodies(rig.queue.messages()), ["in.jsonl", "@alice"]);
}

#[tokio::test]
async fn a_slip_in_an_option_gets_one_line_that_names_it() {
    let rig = Rig::fifo();
    let shell = Shell::on(&rig.sim).await;
    shell.write("lines", "{\"k\":1}\n".repeat(30));
    let ran = shell.run("send jobs.fifo --file lines --key-field .k").await;
    assert!(ran.err.contains("not a path") && ran.err.lines().count() == 1, "{ran:?}");
    assert!(shell.run("send events a").await.err.contains("add --stream"));
    let ran = shell.run(r#"filter test --pattern {"body":{"k":[2]}} --event {"k":1}"#).await;
    assert!(ran.code == 1 && ran.out.contains("a worker would delete it"), "{ran:?}");
}
