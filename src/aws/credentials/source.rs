//! Where credentials come from, and where their provider runs.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use aws_config::{BehaviorVersion, Region};
use aws_credential_types::provider::error::CredentialsError;
use aws_credential_types::provider::{self, ProvideCredentials, SharedCredentialsProvider, future};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::runtime::Handle;
use tokio::sync::{Semaphore, mpsc, oneshot};

use crate::aws::tls::TrustedRoots;
use crate::record::Error;
use crate::telemetry::NonBlockingLogs;

/// A thread that a provider blocks cannot be ended, so only this many are given to it.
const MAX_PROVIDER_THREADS: usize = 4;

/// The SDK's default chain, built anew for each load. A chain reads its files only once, and keeps
/// connections that may have died since.
#[derive(Debug)]
pub(in crate::aws) struct DefaultChain {
    pub region: Option<Region>,
    pub trust: TrustedRoots,
}

impl ProvideCredentials for DefaultChain {
    fn provide_credentials<'a>(&'a self) -> future::ProvideCredentials<'a>
    where
        Self: 'a,
    {
        future::ProvideCredentials::new(async {
            let mut loader = aws_config::defaults(BehaviorVersion::latest()).region(self.region.clone());
            if let Some(client) = self.trust.for_providers() {
                loader = loader.http_client(client);
            }
            let chain = loader.load().await.credentials_provider();
            chain.ok_or_else(CredentialsError::not_loaded_no_source)?.provide_credentials().await
        })
    }
}

/// Asks a provider once, and turns a panic into an error.
async fn ask_here(provider: &SharedCredentialsProvider) -> provider::Result {
    let answer = AssertUnwindSafe(async { provider.provide_credentials().await }).catch_unwind().await;
    answer.unwrap_or_else(|_| Err(CredentialsError::unhandled("the credentials provider panicked")))
}

/// Leaves this thread free to time the provider, even if that blocks.
async fn ask_on_thread(provider: SharedCredentialsProvider, threads: Arc<Semaphore>) -> provider::Result {
    let permit = threads.acquire_owned().await.map_err(CredentialsError::unhandled)?;
    let (mut sender, answer) = oneshot::channel();
    tokio::task::spawn_blocking(move || {
        let _permit = permit;
        let _logs = NonBlockingLogs::begin();
        Handle::current().block_on(async {
            tokio::select! {
                biased;
                () = sender.closed() => {}
                result = ask_here(&provider) => drop(sender.send(result)),
            }
        });
    });
    answer.await.map_err(CredentialsError::unhandled)?
}

/// A load, which ends with whether it succeeded.
type LoadFuture = BoxFuture<'static, bool>;

/// Runs loads apart from the calls that need them, so that no call's deadline cancels one.
#[derive(Debug)]
pub(in crate::aws) enum Runner {
    /// A task on the caller's runtime.
    Task,
    /// A thread that times each load, and others for the provider, which thus holds up nothing if it blocks.
    Thread { loads: mpsc::UnboundedSender<LoadFuture>, provider_threads: Arc<Semaphore> },
}

impl Runner {
    /// The thread ends when this is dropped.
    pub fn thread() -> Result<Self, Error> {
        let (sender, mut loads) = mpsc::unbounded_channel::<LoadFuture>();
        let work = move || {
            let _logs = NonBlockingLogs::begin();
            while let Some(first) = loads.blocking_recv() {
                // A failure ends the runtime, and with it any dead connection that the provider holds.
                let Ok(runtime) = tokio::runtime::Builder::new_current_thread().enable_all().build() else {
                    continue;
                };
                runtime.block_on(async {
                    let mut load = first;
                    while load.await {
                        let Some(next) = loads.recv().await else { return };
                        load = next;
                    }
                });
                runtime.shutdown_background();
            }
        };
        let thread = std::thread::Builder::new().name("pollwright-credentials".into()).spawn(work);
        thread.map_err(|error| Error::engine(format!("cannot start a thread: {error}")).caused_by(error))?;
        Ok(Self::Thread { loads: sender, provider_threads: Arc::new(Semaphore::new(MAX_PROVIDER_THREADS)) })
    }

    pub(super) fn run(&self, load: LoadFuture) {
        match self {
            Self::Task => drop(tokio::spawn(load)),
            Self::Thread { loads, .. } => drop(loads.send(load)),
        }
    }

    /// For a load that this runs. Asks a provider once, and turns a hang or a panic into an error.
    pub(super) async fn ask(
        &self,
        provider: &SharedCredentialsProvider,
        limit: Duration,
    ) -> provider::Result {
        let answer = async {
            match self {
                Self::Task => ask_here(provider).await,
                Self::Thread { provider_threads, .. } => {
                    ask_on_thread(provider.clone(), Arc::clone(provider_threads)).await
                }
            }
        };
        let answer = tokio::time::timeout(limit, answer).await;
        answer.unwrap_or_else(|_| Err(CredentialsError::provider_timed_out(limit)))
    }
}

#[cfg(test)]
mod tests {
    use aws_credential_types::Credentials;
    use aws_credential_types::credential_fn::provide_credentials_fn;
    use parking_lot::Mutex;

    use super::*;

    async fn load(
        runner: &Arc<Runner>,
        provider: SharedCredentialsProvider,
        limit: Duration,
    ) -> provider::Result {
        let (sender, result) = oneshot::channel();
        let asker = Arc::clone(runner);
        runner.run(Box::pin(async move {
            let answer = asker.ask(&provider, limit).await;
            let is_ok = answer.is_ok();
            let _ = sender.send(answer);
            is_ok
        }));
        tokio::time::timeout(Duration::from_secs(60), result).await.unwrap().unwrap()
    }

    #[tokio::test]
    async fn a_provider_that_blocks_its_thread_times_out_and_the_next_load_goes_ahead() {
        let keys = || Ok(Credentials::new("test", "test", None, None, "tests"));
        let (_held, gate) = std::sync::mpsc::channel::<()>();
        let gate = Mutex::new(gate);
        let blocking = SharedCredentialsProvider::new(provide_credentials_fn(move || {
            let _ = gate.lock().recv();
            std::future::ready(keys())
        }));
        let sound = SharedCredentialsProvider::new(provide_credentials_fn(move || async move {
            tokio::time::sleep(Duration::from_millis(1)).await;
            keys()
        }));

        let runner = Arc::new(Runner::thread().unwrap());
        let first = load(&runner, blocking, Duration::from_millis(200)).await;
        assert!(matches!(first, Err(CredentialsError::ProviderTimedOut(_))), "{first:?}");
        assert!(load(&runner, sound, Duration::from_secs(30)).await.is_ok());
    }
}
