//! One worker's connections to AWS, which can all go silent at once.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use aws_config::SdkConfig;
use aws_smithy_runtime_api::client::http::{HttpClient, SharedHttpConnector, http_client_fn};
use parking_lot::Mutex;
use pollwright::sim::Sim;

use crate::network::{Network, Wire};

pub struct Link {
    pub network: Arc<Network>,
    pub worker: usize,
    connection: Sim,
    silences: Arc<AtomicUsize>,
}

/// Connections that were opened together, and work until the next silence.
#[derive(Clone)]
pub struct Pool {
    pub connector: SharedHttpConnector,
    silences: Arc<AtomicUsize>,
    opened_after: usize,
}

impl Pool {
    pub fn is_dead(&self) -> bool {
        self.opened_after < self.silences.load(Relaxed)
    }
}

impl Link {
    pub fn new(network: Arc<Network>, worker: usize) -> Self {
        Self { connection: network.sim.connection(), network, worker, silences: Arc::default() }
    }

    /// Like the SDK's own HTTP client, this one keeps a pool for each set of connector settings.
    pub fn sdk_config(&self) -> SdkConfig {
        let config = self.connection.sdk_config();
        let (network, worker, silences) =
            (Arc::clone(&self.network), self.worker, Arc::clone(&self.silences));
        let (client, pools) = (config.http_client().unwrap(), Mutex::new(BTreeMap::new()));
        let client = http_client_fn(move |settings, components| {
            let open = || {
                let connector = client.http_connector(settings, components);
                let pool =
                    Pool { connector, silences: Arc::clone(&silences), opened_after: silences.load(Relaxed) };
                SharedHttpConnector::new(Wire { network: Arc::clone(&network), worker, pool })
            };
            pools
                .lock()
                .entry((settings.connect_timeout(), settings.read_timeout()))
                .or_insert_with(open)
                .clone()
        });
        config.into_builder().http_client(client).build()
    }

    pub fn silence(&self) {
        self.silences.fetch_add(1, Relaxed);
        self.connection.silence_open_connections();
    }
}
