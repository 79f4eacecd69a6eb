//! `dlq` and `send`: no slip destroys work.

mod bulk;
mod guard;
mod import;
mod localstack;
mod selecting;
mod send;
#[cfg(unix)]
mod signals;

use std::time::Duration;

use pollwright::sim::{NewMessage, Sim, SimQueue};
use serde_json::json;

use crate::command::{Ran, Shell};

pub async fn redrive_to(sim: &Sim, source: &SimQueue, target: &SimQueue, max_receive_count: u32) {
    let policy = json!({ "deadLetterTargetArn": target.arn(), "maxReceiveCount": max_receive_count });
    let request = aws_sdk_sqs::Client::new(&sim.sdk_config()).set_queue_attributes().queue_url(source.url());
    request.attributes("RedrivePolicy".into(), policy.to_string()).send().await.unwrap();
}

/// A message as a worker dead-letters it.
fn letter(body: &str, reason: &str, origin: &SimQueue) -> NewMessage {
    let note =
        json!({ "version": 1, "reason": reason, "attempts": 1, "origin": origin.arn(), "message_id": "m" });
    NewMessage::new(body).attribute("pollwright.failure", &*note.to_string())
}

/// Runs a line of `sh`, in which `pollwright` is the command under test.
fn script(shell: &Shell, line: &str) -> tokio::process::Command {
    let template = shell.command("");
    let (template, mut command) = (template.as_std(), tokio::process::Command::new("sh"));
    let folder = std::path::Path::new(template.get_program()).parent().unwrap();
    command.args(["-c", line]).current_dir(&shell.folder).kill_on_drop(true).env_clear();
    command.envs(template.get_envs().filter_map(|(name, value)| Some((name, value?))));
    command.env("PATH", format!("{}:{}", folder.display(), std::env::var("PATH").unwrap()));
    command.stdin(std::process::Stdio::null());
    command
}

async fn sh(shell: &Shell, line: &str) -> Ran {
    let output =
        tokio::time::timeout(Duration::from_secs(120), script(shell, line).output()).await.unwrap().unwrap();
    let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    Ran { code: output.status.code().unwrap(), out, err }
}

#[track_caller]
fn assert_refused(ran: &Ran, cause: &str) {
    assert!(ran.code == 2 && ran.err.contains(cause), "expected {cause:?} in {ran:?}");
}
