//! One function process, with a Runtime API of its own.

use std::process::Stdio;
use std::time::Duration;

use bytes::Bytes;
use rustix::process::{Pid, Signal, kill_current_process_group, kill_process_group};
use tokio::process::{Child, Command};
use tokio::sync::oneshot;

use super::runtime_api::{Heard, RuntimeApi};
use crate::lambda::function::Context;

const START_LIMIT: Duration = Duration::from_secs(60);

/// The body of `pollwright guard`, which leads a function's process group. Its input closes when the
/// worker ends, even by `kill -9`, and it then takes the whole group with it.
pub(crate) fn guard() -> std::io::Result<()> {
    if rustix::process::getpgrp() != rustix::process::getpid() || std::env::var_os(GUARD_VARIABLE).is_none() {
        return Err(std::io::Error::other("only `pollwright run` starts a guard"));
    }
    std::io::copy(&mut std::io::stdin(), &mut std::io::sink())?;
    Ok(kill_current_process_group(Signal::KILL)?)
}

const GUARD_VARIABLE: &str = "POLLWRIGHT_GUARD";

/// Dropping it kills the process, and all that it has started.
pub(super) struct Instance {
    process: Child,
    /// Never waited for while this lives, so the group's id cannot pass to a stranger.
    guard: Child,
    api: RuntimeApi,
    /// The process's open request for its next event.
    waiting: Option<oneshot::Sender<(Context, Bytes)>>,
}

impl Instance {
    /// Returns once the process asks for its first event, or else says why it did not.
    pub async fn start(name: &str, command: &[String]) -> Result<Self, String> {
        let failed = |problem| format!("the function {:?} cannot start: {problem}", command.join(" "));
        let mut instance = Self::spawn(name, command).await.map_err(|error| failed(error.to_string()))?;
        instance.wait_until_ready().await.map_err(failed)?;
        Ok(instance)
    }

    async fn spawn(name: &str, command: &[String]) -> std::io::Result<Self> {
        let api = RuntimeApi::start().await?;
        // In a group of its own, Ctrl-C does not reach the function, which can then finish its batch.
        let guard = Command::new(std::env::current_exe()?)
            .arg("guard")
            .env(GUARD_VARIABLE, "1")
            .stdin(Stdio::piped())
            .process_group(0)
            .spawn()?;
        let mut process = Command::new(&command[0]);
        process.args(&command[1..]).stdin(Stdio::null()).process_group(guard.id().unwrap_or_default() as i32);
        let defaults = [
            ("AWS_LAMBDA_FUNCTION_NAME", name.to_owned()),
            ("AWS_LAMBDA_FUNCTION_VERSION", "$LATEST".into()),
            ("AWS_LAMBDA_FUNCTION_MEMORY_SIZE", "1024".into()),
            ("AWS_LAMBDA_INITIALIZATION_TYPE", "on-demand".into()),
            ("AWS_LAMBDA_LOG_GROUP_NAME", format!("/aws/lambda/{name}")),
            ("AWS_LAMBDA_LOG_STREAM_NAME", api.address.port().to_string()),
            ("LAMBDA_TASK_ROOT", std::env::current_dir()?.display().to_string()),
            ("_HANDLER", command[command.len() - 1].clone()),
        ];
        process.envs(defaults.into_iter().filter(|(variable, _)| std::env::var_os(variable).is_none()));
        process
            .env("AWS_LAMBDA_RUNTIME_API", api.address.to_string())
            .env_remove("AWS_LAMBDA_MAX_CONCURRENCY");
        Ok(Self { process: process.spawn()?, guard, api, waiting: None })
    }

    async fn hear(&mut self) -> Result<Heard, String> {
        tokio::select! {
            biased;
            Some(heard) = self.api.heard.recv() => Ok(heard),
            status = self.process.wait() => Err(format!("its process ended ({})", status.map_or_else(|error| error.to_string(), |status| status.to_string()))),
        }
    }

    pub async fn wait_until_ready(&mut self) -> Result<(), String> {
        while self.waiting.as_ref().is_none_or(|request| request.is_closed()) {
            let heard = tokio::time::timeout(START_LIMIT, self.hear()).await;
            match heard.map_err(|_| format!("it asked for no event within {START_LIMIT:?}"))?? {
                Heard::Next(request) => self.waiting = Some(request),
                Heard::InitError(text) => return Err(text),
                Heard::Answer { .. } => {}
            }
        }
        Ok(())
    }

    /// The inner error is the function's own. After the outer, the process is of no more use.
    pub async fn invoke(
        &mut self,
        event: Vec<u8>,
        context: Context,
    ) -> Result<Result<Bytes, String>, String> {
        let request_id = context.request_id.clone();
        self.waiting
            .take()
            .and_then(|request| request.send((context, event.into())).ok())
            .ok_or("the function hung up")?;
        match self.hear().await.map_err(|problem| format!("the function crashed: {problem}"))? {
            Heard::Answer { id, result } if id == request_id => Ok(result),
            Heard::Answer { .. } => Err("the function answered another request".into()),
            Heard::Next(_) => Err("the function asked for its next event without answering this one".into()),
            Heard::InitError(text) => Err(text),
        }
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        if let Some(group) = self.guard.id().and_then(|id| Pid::from_raw(id as i32)) {
            let _ = kill_process_group(group, Signal::KILL);
        }
    }
}
