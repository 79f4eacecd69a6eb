//! Opens the sources, runs a loop for each mapping, and ends them together.

use std::sync::Arc;

use aws_config::SdkConfig;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::net::TcpListener;
use tokio::runtime;
use tokio::sync::{SetOnce, mpsc, oneshot, watch};
use tokio::task::JoinSet;
use tracing::{info, warn};

use super::Handle;
use super::handle::Request;
use super::mapping::{Command, MappingLoop};
use super::os_signals::OsSignals;
use super::plan::{Binding, Plan};
use super::protection::protect;
use super::shutdown::time_to_finish;
use crate::aws::{Aws, Clients};
use crate::dispatch::{Calls, Dispatcher, Policy};
use crate::observe::{self, Emf, Vitals};
use crate::payload::{FetchMemory, Payloads};
use crate::settings::SourceSettings;
use crate::source::Budget;
use crate::{Error, sqs};

/// Where the engine runs, and what it talks to.
#[derive(Clone)]
pub(crate) enum Home {
    /// A thread of its own, so that a handler that blocks cannot stop the extensions.
    OwnThread(Option<SdkConfig>),
    /// The caller's runtime, whose clock may be paused.
    #[cfg(feature = "sim")]
    Simulator { config: SdkConfig, seed: u64, schedule: Schedule },
}

/// Wraps each mapping's loop, and so decides when it runs.
#[cfg(feature = "sim")]
pub(crate) type Schedule = Arc<dyn Fn(Task) -> Task + Send + Sync>;
type Task = BoxFuture<'static, ()>;

impl Home {
    fn schedule(&self, task: Task) -> Task {
        match self {
            Self::OwnThread(_) => task,
            #[cfg(feature = "sim")]
            Self::Simulator { schedule, .. } => schedule(task),
        }
    }
}

impl Default for Home {
    fn default() -> Self {
        Self::OwnThread(None)
    }
}

/// Returns once every source is open.
pub(super) async fn launch(plan: Plan, hears_signals: bool) -> Result<Handle, Error> {
    let vitals: Vec<_> = plan.mappings.iter().map(|mapping| Vitals::new(mapping.settings.name())).collect();
    let (request_sender, requests) = mpsc::unbounded_channel();
    let (ending_sender, ending) = watch::channel(None);
    let (opened_sender, opened) = oneshot::channel();
    let home = plan.home.clone();
    let engine = Engine {
        plan,
        vitals: vitals.clone(),
        requests,
        own_requests: request_sender.downgrade(),
        callers_runtime: runtime::Handle::current(),
        runtime_gone: Arc::default(),
    };
    let life =
        engine.run(hears_signals, opened_sender).map(move |result| drop(ending_sender.send(Some(result))));
    match home {
        Home::OwnThread(_) => {
            let failed = |error| Error::Engine(format!("cannot start its thread: {error}"));
            let runtime = runtime::Builder::new_current_thread().enable_all().build().map_err(failed)?;
            let thread = std::thread::Builder::new().name("pollwright".into());
            thread.spawn(move || runtime.block_on(life)).map_err(failed)?;
        }
        #[cfg(feature = "sim")]
        Home::Simulator { .. } => drop(tokio::spawn(life)),
    }

    let handle = Handle { requests: request_sender, ending, vitals };
    if opened.await.is_err() {
        handle.wait().await?;
    }
    Ok(handle)
}

struct Engine {
    plan: Plan,
    vitals: Vec<Vitals>,
    requests: mpsc::UnboundedReceiver<Request>,
    own_requests: mpsc::WeakUnboundedSender<Request>,
    callers_runtime: runtime::Handle,
    runtime_gone: Arc<SetOnce<()>>,
}

impl Engine {
    async fn run(mut self, hears_signals: bool, mut opened: oneshot::Sender<()>) -> Result<(), Error> {
        // Heard here rather than on the caller's runtime, where a handler may block the only thread.
        let signals = hears_signals.then(OsSignals::listen).transpose();
        let mut signals =
            signals.map_err(|error| Error::Engine(format!("cannot listen for signals: {error}")))?;
        let mut services = self.start_services().await?;
        let (error_sender, mut errors) = mpsc::unbounded_channel();
        let (commands, loops): (Vec<_>, Vec<_>) = tokio::select! {
            biased;
            () = OsSignals::next(&mut signals) => return Ok(()),
            () = opened.closed() => return Ok(()),
            loops = self.open(&error_sender) => loops?.into_iter().unzip(),
        };
        let mut loops: JoinSet<()> =
            loops.into_iter().map(|mapping| self.plan.home.schedule(mapping.run().boxed())).collect();
        let _ = opened.send(());

        let command_all = |command| {
            for mapping in &commands {
                let _ = mapping.send(command);
            }
        };
        let (mut signalled, mut is_paused, mut is_aside) = (false, false, false);
        let mut result = loop {
            tokio::select! {
                biased;
                () = OsSignals::next(&mut signals) => {
                    signalled = true;
                    break Ok(());
                }
                Some(error) = errors.recv() => break Err(error),
                Some(Err(panic)) = loops.join_next() => break Err(Error::Engine(panic.to_string())),
                _ = self.runtime_gone.wait() => break Err(Error::Engine("the handlers' runtime has shut down".into())),
                request = self.requests.recv() => {
                    match request {
                        Some(Request::Pause(pause)) => is_paused = pause,
                        Some(Request::StepAside(aside)) => is_aside = aside,
                        Some(Request::Shutdown) | None => break Ok(()),
                    }
                    command_all(Command::Pause(is_paused || is_aside));
                }
            }
        };

        let grace = self.plan.settings.shutdown_grace;
        let hint = if signalled { "; signal again to stop at once" } else { "" };
        info!(grace_s = grace.as_secs(), "shutting down: waiting for running calls and open polls{hint}");
        command_all(Command::Shutdown { grace });
        loop {
            tokio::select! {
                biased;
                () = OsSignals::next(&mut signals) => if std::mem::replace(&mut signalled, true) {
                    return Err(Error::Interrupted);
                },
                Some(error) = errors.recv() => result = result.and(Err(error)),
                ended = loops.join_next() => match ended {
                    Some(ended) => result = result.and(ended.map_err(|panic| Error::Engine(panic.to_string()))),
                    None => break,
                },
            }
        }
        services.shutdown().await;
        info!("stopped");
        result
    }

    /// What runs beside the mappings. The simulator has no sockets, agent or CloudWatch to offer.
    async fn start_services(&self) -> Result<JoinSet<()>, Error> {
        let (settings, mut services) = (&self.plan.settings, JoinSet::new());
        if !matches!(self.plan.home, Home::OwnThread(_)) {
            return Ok(services);
        }
        if let Some(address) = settings.listen {
            let listener = TcpListener::bind(address).await;
            let listener = listener.map_err(|error| {
                settings.origin.mistake("listen", format!("cannot listen on {address}: {error}"))
            })?;
            info!(address = listener.local_addr().ok().map(|address| address.to_string()), "listening");
            services.spawn(observe::serve(listener, self.vitals.clone()));
        }
        if !settings.emf_namespace.is_empty() {
            services.spawn(Emf::new(settings.emf_namespace.clone(), &self.vitals).run());
        }
        match std::env::var("ECS_AGENT_URI").ok().filter(|_| settings.scale_in_protection) {
            Some(agent) => {
                let longest_call =
                    self.plan.mappings.iter().map(|mapping| mapping.settings.handler_timeout).max();
                services.spawn(protect(
                    agent,
                    longest_call.unwrap_or_default(),
                    self.vitals.clone(),
                    self.own_requests.clone(),
                ));
            }
            None if settings.scale_in_protection => {
                warn!("`scale_in_protection` has no effect here: ECS_AGENT_URI is not set")
            }
            None => {}
        }
        Ok(services)
    }

    /// Every source is opened before any is read, so that a mistake in one mapping consumes nothing.
    async fn open(
        &self,
        errors: &mpsc::UnboundedSender<Error>,
    ) -> Result<Vec<(mpsc::UnboundedSender<Command>, MappingLoop)>, Error> {
        let Plan { settings: worker, mappings, home } = &self.plan;
        let (aws, mut rng) = match home {
            Home::OwnThread(config) => (Aws::load(config.clone()).await, fastrand::Rng::new()),
            #[cfg(feature = "sim")]
            Home::Simulator { config, seed, .. } => {
                (Aws::new(config.clone()), fastrand::Rng::with_seed(*seed))
            }
        };
        let mut clients = Clients::new(aws, rng.fork());
        let poll_limit = time_to_finish(worker.shutdown_grace);
        let (fetch_memory, buffer) =
            FetchMemory::split(worker.max_buffer, mappings.iter().map(|mapping| &mapping.settings));
        let shares = Budget::split(buffer, mappings.len());
        let mut loops = Vec::new();
        for ((Binding { settings, handler }, share), vitals) in mappings.iter().zip(shares).zip(&self.vitals)
        {
            let journal = vitals.journal().clone();
            let (source, terms) = match &settings.source {
                SourceSettings::Queue(queue) => {
                    sqs::open(&mut clients, settings, queue, poll_limit, share, &journal).await?
                }
                #[cfg(feature = "kinesis")]
                SourceSettings::Stream(stream) => {
                    crate::kinesis::open(
                        &mut clients,
                        settings,
                        stream,
                        handler.takes_batches(),
                        share,
                        &journal,
                    )
                    .await?
                }
                #[cfg(not(feature = "kinesis"))]
                SourceSettings::Stream(_) => {
                    return Err(settings
                        .mistake("stream", "this worker was built without pollwright's `kinesis` feature"));
                }
            };
            let payloads = Payloads::new(settings, handler.wants_raw_bodies(), &mut clients, &fetch_memory)?;
            let policy = Policy::new(settings, &**handler, terms);
            let (runtime, runtime_gone) = (self.callers_runtime.clone(), self.runtime_gone.clone());
            let (command_sender, commands) = mpsc::unbounded_channel();
            let mapping = MappingLoop {
                source,
                dispatcher: Dispatcher::new(policy, journal.clone(), rng.fork()),
                calls: Calls::new(
                    settings.name().into(),
                    handler.clone(),
                    settings.handler_timeout,
                    runtime,
                    runtime_gone,
                    &payloads,
                ),
                payloads,
                commands,
                errors: errors.clone(),
                vitals: vitals.clone(),
                journal,
            };
            loops.push((command_sender, mapping));
        }
        Ok(loops)
    }
}
