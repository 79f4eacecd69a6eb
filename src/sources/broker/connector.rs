//! Finds a host that answers, and the credentials and certificates to use with it.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures_util::FutureExt;
use parking_lot::Mutex;
use rustls::ClientConfig;
use tokio::time::{Instant, sleep};
use tracing::warn;

use super::secret::Secret;
use super::{BrokerError, BrokerErrorKind, BrokerSettings, BrokerUrl, Credentials, Endpoint, in_time};
use crate::aws::{Clients, retry_briefly};
use crate::config::SharedSettings;
use crate::record::Error;
use crate::tls::client_config;

/// How long one host has to accept a connection and a login.
const HOST_DEADLINE: Duration = Duration::from_secs(10);
/// How long the start waits for a broker that does not answer.
const START_PATIENCE: Duration = Duration::from_secs(10);
const START_RETRY: Duration = Duration::from_secs(2);

/// One mapping's way to its broker, which all its connections share.
pub(crate) struct Connector {
    urls: Vec<BrokerUrl>,
    /// The host that answered last, which is tried first.
    preferred: AtomicUsize,
    /// From the settings or the secret. Otherwise each URL may have its own.
    credentials: Mutex<Option<Credentials>>,
    secret: Option<Secret>,
    tls: Option<Arc<ClientConfig>>,
}

impl Connector {
    /// Reads the secret and the certificates. It calls AWS only if there is a secret.
    pub async fn new(
        broker: &BrokerSettings,
        shared: &SharedSettings,
        clients: &mut Clients,
    ) -> Result<Self, Error> {
        let urls = broker.urls().map_err(|error| shared.locate(error))?;
        let mut credentials = broker.credentials().map_err(|error| shared.locate(error))?;
        let tls = urls.iter().any(|url| url.is_tls).then(|| tls_config(broker, shared)).transpose()?;
        let secret = broker.secret.as_deref().map(|id| Secret::new(id, clients)).transpose()?;
        if let Some(secret) = &secret {
            let read = retry_briefly(&mut clients.rng, || secret.read()).await;
            credentials = Some(read.map_err(|error| secret.explain(&error))?);
        }
        Ok(Self { urls, preferred: AtomicUsize::new(0), credentials: Mutex::new(credentials), secret, tls })
    }

    /// The first URL. All have the same virtual host.
    #[cfg_attr(not(feature = "rabbitmq"), allow(dead_code))]
    pub fn url(&self) -> &BrokerUrl {
        &self.urls[0]
    }

    /// Like [`connect`](Self::connect), for someone who is waiting: it goes on for a while if no host answers.
    pub async fn connect_at_start<T, F>(&self, dial: impl Fn(Endpoint) -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<T, BrokerError>>,
    {
        let give_up_at = Instant::now() + START_PATIENCE;
        loop {
            match self.connect(&dial).await {
                Err(error) if error.kind == BrokerErrorKind::Unavailable && Instant::now() < give_up_at => {
                    warn!(reason = error.to_string(), "cannot reach the broker; will retry");
                    sleep(START_RETRY).await;
                }
                result => return Ok(result?),
            }
        }
    }

    /// Tries each host once, with a deadline. The error names every host, and has the most lasting kind.
    pub async fn connect<T, F>(&self, dial: impl Fn(Endpoint) -> F) -> Result<T, BrokerError>
    where
        F: Future<Output = Result<T, BrokerError>>,
    {
        let first = self.preferred.load(Ordering::Relaxed);
        let mut kind = BrokerErrorKind::Unavailable;
        let mut problems = Vec::new();
        for index in (first..self.urls.len()).chain(0..first) {
            let url = &self.urls[index];
            match self.log_in(url, &dial).await {
                Ok(connection) => {
                    self.preferred.store(index, Ordering::Relaxed);
                    return Ok(connection);
                }
                Err(error) => {
                    kind = kind.max(error.kind);
                    problems.push(format!("{url}: {error}"));
                }
            }
        }
        Err(BrokerError::new(kind, problems.join("; ")))
    }

    /// A refusal may mean that the secret was rotated, so it is read again.
    async fn log_in<T, F>(&self, url: &BrokerUrl, dial: impl Fn(Endpoint) -> F) -> Result<T, BrokerError>
    where
        F: Future<Output = Result<T, BrokerError>>,
    {
        let attempt = |credentials| {
            let endpoint =
                Endpoint { url: url.clone(), credentials, tls: self.tls.clone().filter(|_| url.is_tls) };
            in_time(HOST_DEADLINE, dial(endpoint)).map(Result::flatten)
        };
        let tried = self.credentials.lock().clone().or_else(|| url.credentials.clone());
        let (refusal, secret) = match (attempt(tried.clone()).await, &self.secret) {
            (Err(error), Some(secret)) if error.kind == BrokerErrorKind::Login => (error, secret),
            (result, _) => return result,
        };
        let fresh = secret.read().await.map_err(|error| {
            BrokerError::new(refusal.kind, format!("{refusal}, and {}", secret.explain(&error)))
        })?;
        if Some(&fresh) == tried.as_ref() {
            return Err(refusal);
        }
        *self.credentials.lock() = Some(fresh.clone());
        attempt(Some(fresh)).await
    }
}

fn tls_config(broker: &BrokerSettings, shared: &SharedSettings) -> Result<Arc<ClientConfig>, Error> {
    let ca_file = broker.ca_file.as_ref().map(|file| shared.location.folder().join(file));
    let config = client_config(ca_file.as_deref()).map_err(|error| {
        let problem = format!("is {}, which cannot be used: {error}", ca_file.unwrap_or_default().display());
        shared.locate(broker.mistake("ca_file", &problem))
    })?;
    Ok(Arc::new(config))
}
