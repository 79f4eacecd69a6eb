//! One function process, with a Runtime API of its own.

use std::io;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::process::Child;
use tokio::sync::{oneshot, watch};
use tokio::time::Instant;

use super::credentials::Grant;
use super::guard::Group;
use super::launch::{Exec, Launch};
use super::memory::PeakMemory;
use super::program::Program;
use super::runtime_api::{Heard, RuntimeApi};
use super::tmp::{PrivateTmp, Scratch, TMP};
use super::{Host, Purpose, helper};
use crate::lambda::context::InvocationContext;

const START_LIMIT: Duration = Duration::from_secs(60);

/// Dropping it kills the process and all that it has started, and removes its temporary files.
pub(super) struct Instance {
    _group: Group,
    _is_alive: watch::Receiver<()>,
    process: Child,
    api: RuntimeApi,
    scratch: Scratch,
    has_private_tmp: bool,
    /// The process's open request for its next event.
    waiting: Option<oneshot::Sender<(InvocationContext, Bytes)>>,
    renew_at: Option<SystemTime>,
    memory: PeakMemory,
    /// How long it took to start, until its first call has reported that.
    pub start_time: Option<Duration>,
}

impl Instance {
    /// Returns once the process asks for its first event, or else says why it did not.
    pub async fn start(host: &Host, program: &Program) -> Result<Self, String> {
        let environment = &program.environment;
        let has_credentials = environment.get("AWS_ACCESS_KEY_ID").is_some_and(|key| !key.is_empty())
            || environment.own("AWS_PROFILE").is_some();
        let grant =
            if has_credentials { Grant::default() } else { host.credentials.grant(program.timeout).await };
        let began = Instant::now();
        let mut instance = Self::spawn(host, program, grant).await.map_err(|error| error.to_string())?;
        instance.wait_until_ready().await?;
        instance.start_time = Some(began.elapsed());
        Ok(instance)
    }

    async fn spawn(host: &Host, program: &Program, grant: Grant) -> io::Result<Self> {
        let api = RuntimeApi::start().await?;
        let scratch = host.scratch()?;
        let has_private_tmp = host.gives_private_tmp(program);
        let mut environment = program.environment.clone();
        environment.force("AWS_LAMBDA_RUNTIME_API", api.address.to_string());
        environment.set("TMPDIR", if has_private_tmp { TMP.as_ref() } else { scratch.0.as_os_str() });
        if environment.get("AWS_LAMBDA_LOG_STREAM_NAME").is_none() {
            environment.set("AWS_LAMBDA_LOG_STREAM_NAME", program.identity.new_log_stream());
        }
        grant.variables.into_iter().for_each(|(name, value)| environment.force(name, value));
        let launch = Launch {
            tmp: has_private_tmp.then(|| PrivateTmp {
                folder: scratch.0.clone().into(),
                needed: program.needed_in_tmp.clone(),
            }),
            function: Some(Exec {
                program: program.path.clone().into(),
                arguments: program.arguments.clone(),
                variables: environment.iter().map(|(name, value)| (name.clone(), value.clone())).collect(),
                folder: program.folder.clone().into(),
                descriptor_limit: host.descriptor_limit,
                runtime_api: api.address,
            }),
        };
        let group = Group::new(&host.sweeper)?;
        let mut launcher = helper("launch")?;
        if host.purpose == Purpose::Invoke {
            launcher.stdout(io::stderr());
        }
        let process = launch.spawn(launcher.process_group(group.id()).kill_on_drop(true)).await?;
        let renew_at = grant.renew_at;
        Ok(Self {
            _group: group,
            _is_alive: host.processes.subscribe(),
            process,
            api,
            scratch,
            has_private_tmp,
            waiting: None,
            renew_at,
            memory: PeakMemory::default(),
            start_time: None,
        })
    }

    pub fn peak_mib(&mut self) -> Option<u64> {
        self.memory.mib(self.process.id()?)
    }

    /// Whether it can take a call now. One may end while it is idle, which is no batch's fault.
    pub async fn is_fit(&mut self) -> bool {
        let is_outdated = self.renew_at.is_some_and(|time| time <= SystemTime::now());
        !is_outdated
            && self.wait_until_ready().await.is_ok()
            && (self.has_private_tmp || self.scratch.restore().is_ok())
    }

    async fn hear(&mut self) -> Result<Heard, String> {
        tokio::select! {
            biased;
            Some(heard) = self.api.heard.recv() => Ok(heard),
            status = self.process.wait() => {
                let status = status.map_or_else(|error| error.to_string(), |status| status.to_string());
                Err(format!("its process ended ({status})"))
            }
        }
    }

    async fn wait_until_ready(&mut self) -> Result<(), String> {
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
        context: InvocationContext,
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
        // Some programs, such as `timeout`, leave the guard's group for one of their own.
        if let Some(own_group) = self.process.id().and_then(|id| Pid::from_raw(id as i32)) {
            let _ = kill_process_group(own_group, Signal::KILL);
        }
    }
}
