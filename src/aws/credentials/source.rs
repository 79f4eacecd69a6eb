//! Where credentials come from, and where their provider runs.

use std::panic::AssertUnwindSafe;
use std::time::Duration;

use aws_config::{BehaviorVersion, Region};
use aws_credential_types::provider::error::CredentialsError;
use aws_credential_types::provider::{self, ProvideCredentials, SharedCredentialsProvider, future};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::sync::mpsc;

use crate::Error;
use crate::aws::tls::Trust;
use crate::observe::NonBlockingLogs;

/// The SDK's default chain, built anew for each load. A chain reads its files only once, and keeps
/// connections that may have died since.
#[derive(Debug)]
pub(in crate::aws) struct DefaultChain {
    pub region: Option<Region>,
    pub trust: Trust,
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

/// Asks a provider once, and turns a hang or a panic into an error.
pub(super) async fn load(provider: &SharedCredentialsProvider, limit: Duration) -> provider::Result {
    let load = AssertUnwindSafe(async { provider.provide_credentials().await }).catch_unwind();
    match tokio::time::timeout(limit, load).await {
        Ok(Ok(result)) => result,
        Ok(Err(_)) => Err(CredentialsError::unhandled("the credentials provider panicked")),
        Err(_) => Err(CredentialsError::provider_timed_out(limit)),
    }
}

/// A load, which ends with whether it succeeded.
type Load = BoxFuture<'static, bool>;

/// Runs loads apart from the calls that need them, so that no call's deadline cancels one.
#[derive(Debug)]
pub(in crate::aws) enum Runner {
    /// A task on the caller's runtime.
    Task,
    /// A thread, where a provider that blocks holds up nothing else.
    Thread(mpsc::UnboundedSender<Load>),
}

impl Runner {
    /// The thread ends when this is dropped.
    pub fn thread() -> Result<Self, Error> {
        let (sender, mut loads) = mpsc::unbounded_channel::<Load>();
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
        thread.map_err(|error| Error::Engine(format!("cannot start a thread: {error}")))?;
        Ok(Self::Thread(sender))
    }

    pub(super) fn run(&self, load: Load) {
        match self {
            Self::Task => drop(tokio::spawn(load)),
            Self::Thread(loads) => drop(loads.send(load)),
        }
    }
}
