//! A connection pool that is replaced whole when a call on it goes unanswered.
//!
//! Connections tend to die together, as when a NAT gateway fails over, and nothing tells the client.
//! Over HTTP/1.1, each retry would then wait out the next dead connection. Over HTTP/2, a timeout does
//! not even close the connection, so every retry would take the same one.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use aws_smithy_runtime_api::client::http::{
    HttpClient, HttpConnector, HttpConnectorFuture, HttpConnectorSettings, SharedHttpClient,
    SharedHttpConnector,
};
use aws_smithy_runtime_api::client::orchestrator::HttpRequest;
use aws_smithy_runtime_api::client::runtime_components::RuntimeComponents;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::signing::Signing;
use super::tls::TrustedRoots;

/// Every deadline is longer than this. A call that is given up sooner was only cancelled.
const SHORTEST_TIMEOUT: Duration = Duration::from_millis(500);

/// Where new connections come from.
#[derive(Debug, Clone)]
pub(super) enum Transport {
    Own(TrustedRoots),
    /// The HTTP client of a caller's configuration, or the simulator's.
    Given(SharedHttpClient),
}

impl Transport {
    /// A connector that shares no connection with any other.
    fn open(&self, settings: &HttpConnectorSettings, components: &RuntimeComponents) -> SharedHttpConnector {
        match self {
            Self::Own(trust) => trust.connector(settings, components),
            Self::Given(client) => {
                // The SDK's clients keep a pool for each set of settings, and have no other way to open
                // one. So the timeout is made to differ, by less than a millisecond.
                static OPENED: AtomicU32 = AtomicU32::new(0);
                let difference = Duration::from_nanos((OPENED.fetch_add(1, Relaxed) % 999_999 + 1).into());
                let mut unique = HttpConnectorSettings::builder();
                unique.set_connect_timeout(settings.connect_timeout().map(|timeout| timeout + difference));
                unique.set_read_timeout(settings.read_timeout());
                client.http_connector(&unique.build(), components)
            }
        }
    }
}

/// The HTTP client of one SDK client, whose calls all have the same connector settings.
#[derive(Debug)]
pub(super) struct ConnectionPool {
    transport: Transport,
    signing: Arc<Signing>,
    current: Mutex<Option<(Arc<AtomicBool>, SharedHttpConnector)>>,
}

impl ConnectionPool {
    pub fn new(transport: Transport, signing: Arc<Signing>) -> Self {
        Self { transport, signing, current: Mutex::default() }
    }
}

impl HttpClient for ConnectionPool {
    fn http_connector(
        &self,
        settings: &HttpConnectorSettings,
        components: &RuntimeComponents,
    ) -> SharedHttpConnector {
        let mut current = self.current.lock();
        // Calls under way on the old connections go on, since those may be sound.
        current.take_if(|(is_retired, _)| is_retired.load(Relaxed));
        let (_, generation) = current.get_or_insert_with(|| {
            let is_retired = Arc::<AtomicBool>::default();
            let generation = Generation {
                shared: self.transport.open(settings, components),
                transport: self.transport.clone(),
                settings: settings.clone(),
                components: without_pool(components),
                signing: Arc::clone(&self.signing),
                is_retired: Arc::clone(&is_retired),
            };
            (is_retired, SharedHttpConnector::new(generation))
        });
        generation.clone()
    }
}

/// The components hold the pool, so a pool that kept them as they are would never be freed.
fn without_pool(components: &RuntimeComponents) -> RuntimeComponents {
    let builder = components.to_builder().with_http_client(None::<SharedHttpClient>);
    builder.build().expect("the HTTP client is optional")
}

/// A pool's connections, from one replacement to the next.
#[derive(Debug)]
struct Generation {
    shared: SharedHttpConnector,
    transport: Transport,
    settings: HttpConnectorSettings,
    components: RuntimeComponents,
    signing: Arc<Signing>,
    is_retired: Arc<AtomicBool>,
}

impl HttpConnector for Generation {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        let target = request.headers().get("x-amz-target").unwrap_or_default();
        // Over HTTP/2, a few subscriptions that are left unread would fill a shared connection's window,
        // and so stall every other call.
        let reply = if target.ends_with(".SubscribeToShard") {
            self.transport.open(&self.settings, &self.components).call(request)
        } else {
            self.shared.call(request)
        };
        let wait = PendingReply { since: Some(Instant::now()), is_retired: Arc::clone(&self.is_retired) };
        let signature = self.signing.signature();
        HttpConnectorFuture::new(async move {
            let mut response = reply.await?;
            wait.end();
            signature.review(&mut response);
            Ok(response)
        })
    }
}

/// The wait for a reply. If it is dropped unanswered, as at a deadline, it retires the pool.
struct PendingReply {
    since: Option<Instant>,
    is_retired: Arc<AtomicBool>,
}

impl PendingReply {
    fn end(mut self) {
        self.since = None;
    }
}

impl Drop for PendingReply {
    fn drop(&mut self) {
        if self.since.is_some_and(|since| since.elapsed() >= SHORTEST_TIMEOUT) {
            self.is_retired.store(true, Relaxed);
        }
    }
}
