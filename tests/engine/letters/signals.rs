//! A command that is told to stop, or whose reader leaves.

use std::process::Stdio;

use pollwright::sim::{Fault, Operation, Sim};

use super::letter;
use crate::command::{Ran, Shell};
use crate::support::*;

/// Runs the command, and signals it during its second call of this kind.
async fn signalled(sim: &Sim, shell: &Shell, words: &str, during: Operation, signal: &str) -> Ran {
    let before = sim.calls(during);
    sim.fail(during, Fault::Delay(millis(300)), usize::MAX);
    let child = shell.command(words).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    crate::contract::until(async || sim.calls(during) >= before + 2).await;
    let kill = format!("kill -s {signal} {}", child.id().unwrap());
    assert!(tokio::process::Command::new("sh").args(["-c", &kill]).status().await.unwrap().success());
    let output = child.wait_with_output().await.unwrap();
    sim.heal();
    let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    Ran { code: output.status.code().unwrap_or(-1), out, err }
}

#[tokio::test]
async fn an_interrupted_send_or_import_names_exactly_the_lines_that_did_not_go() {
    for (words, line) in [
        ("send jobs.fifo --file lines --key g", "{}\n"),
        ("dlq import lines --to jobs.fifo", "{\"body\":\"a\",\"key\":\"g\"}\n"),
    ] {
        let rig = Rig::fifo();
        let shell = Shell::on(&rig.sim).await;
        shell.write("lines", line.repeat(1500));
        let ran = signalled(&rig.sim, &shell, words, Operation::Send, "INT").await;
        let sent = rig.queue.len();
        assert_eq!((ran.code, ran.out.trim()), (1, &*format!("{sent} sent, {} not sent", 1500 - sent)));
        assert!(ran.err.starts_with(&format!("lines {} to 1500 were not sent", sent + 1)), "{ran:?}");
    }
}

#[tokio::test]
async fn every_signal_to_stop_shows_the_letters_again() {
    let rig = Rig::standard();
    let (shell, dead) = (Shell::on(&rig.sim).await, rig.sim.queue("jobs-dlq"));
    (0..300).for_each(|_| _ = dead.send(letter("a", "bad", &rig.queue)));
    for signal in ["INT", "TERM", "HUP"] {
        let ran = signalled(&rig.sim, &shell, "dlq export jobs-dlq", Operation::Receive, signal).await;
        assert_eq!(dead.visible(), 300, "{signal}: {}", ran.err);
        // If the tests run under `nohup`, a hangup is rightly ignored.
        if signal == "HUP" && ran.code == 0 {
            continue;
        }
        assert!(
            ran.err.contains("interrupted") && ran.err.contains("about 300 remain"),
            "{signal}: {}",
            ran.err
        );
    }
}

#[tokio::test]
async fn a_closed_pipe_ends_an_export_quietly_and_does_not_fail_work_that_was_done() {
    let rig = Rig::standard();
    let (shell, dead) = (Shell::on(&rig.sim).await, rig.sim.queue("jobs-dlq"));
    dead.send(letter("a", "bad", &rig.queue));
    for (words, code, left) in [("dlq export jobs-dlq", 141, 1), ("dlq drop jobs-dlq --yes", 0, 0)] {
        let (_, unread) = std::io::pipe().unwrap();
        let child = shell.command(words).stdout(unread).stderr(Stdio::piped()).spawn().unwrap();
        let output = child.wait_with_output().await.unwrap();
        assert_eq!((output.status.code(), &*output.stderr, dead.visible()), (Some(code), &b""[..], left));
    }
}
