//! A worker's health, which follows the progress of its loops.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::ser::{SerializeStruct, Serializer};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::{Count, Telemetry};

/// A mapping's loop turns every few seconds, even when idle. This much silence means that it is wedged.
const SILENCE_LIMIT: Duration = Duration::from_secs(60);

/// A snapshot of a worker, from [`Handle::health`](crate::Handle::health).
///
/// It serialises with `is_live` and `is_ready` beside `mappings`, to be the body of a health check.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Health {
    /// One for each enabled mapping, in the order that they were added.
    pub mappings: Vec<MappingHealth>,
}

impl Health {
    /// Whether every mapping's loop is turning. An idle queue, a long job, an open breaker and an AWS
    /// outage all leave a worker live, since a restart would mend none of them.
    pub fn is_live(&self) -> bool {
        self.mappings.iter().all(|mapping| mapping.is_live)
    }

    /// Whether every mapping is live and [`Running`](MappingState::Running).
    pub fn is_ready(&self) -> bool {
        self.is_live() && self.mappings.iter().all(|mapping| mapping.state == MappingState::Running)
    }
}

impl Serialize for Health {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut health = serializer.serialize_struct("Health", 3)?;
        health.serialize_field("is_live", &self.is_live())?;
        health.serialize_field("is_ready", &self.is_ready())?;
        health.serialize_field("mappings", &self.mappings)?;
        health.end()
    }
}

/// A snapshot of one mapping.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct MappingHealth {
    /// The mapping's name.
    pub name: String,
    /// What it is doing.
    pub state: MappingState,
    /// Whether its loop has turned in the last minute, and has not stopped.
    pub is_live: bool,
    /// Handler calls under way.
    pub calls: usize,
    /// Records received and not yet settled with their source.
    pub held: usize,
    /// On a stream, the age of the oldest unfinished record in this worker's shards. While the mapping is paused,
    /// it is the age of the oldest checkpoint of a shard that no worker reads.
    #[serde(rename = "lag_seconds", serialize_with = "in_seconds")]
    pub lag: Option<Duration>,
    /// On RabbitMQ, the messages that wait in the queue, as of the last half minute. `None` while disconnected.
    pub backlog: Option<u64>,
    /// Records settled without the handler: those that matched no filter, and senders' probes.
    pub filtered: u64,
    /// How often a stream's records were found to have expired before they were read.
    pub data_losses: u64,
    /// With a router, the routes whose breakers are open.
    pub failing_routes: Vec<String>,
    /// The keys or groups that one record is holding up, as of the last ten seconds.
    pub blocked_keys: usize,
    /// For how long the oldest of them had been held.
    #[serde(rename = "oldest_blocked_seconds", serialize_with = "in_seconds")]
    pub oldest_blocked: Option<Duration>,
}

fn in_seconds<S: Serializer>(time: &Option<Duration>, serializer: S) -> Result<S::Ok, S::Error> {
    time.map(|time| time.as_secs_f64()).serialize(serializer)
}

impl MappingHealth {
    /// Each with its name for Prometheus, and its name and unit for CloudWatch.
    pub(super) fn gauges(
        &self,
    ) -> impl Iterator<Item = (&'static str, &'static str, &'static str, f64)> + use<> {
        let always = [
            ("pollwright_calls_in_flight", "CallsInFlight", "Count", self.calls as f64),
            ("pollwright_records_held", "RecordsHeld", "Count", self.held as f64),
            (
                "pollwright_breaker_open",
                "BreakerOpen",
                "Count",
                f64::from(self.state == MappingState::BreakerOpen),
            ),
            ("pollwright_paused", "Paused", "Count", f64::from(self.state == MappingState::Paused)),
            ("pollwright_blocked_keys", "BlockedKeys", "Count", self.blocked_keys as f64),
            (
                "pollwright_oldest_blocked_seconds",
                "OldestBlocked",
                "Seconds",
                self.oldest_blocked.unwrap_or_default().as_secs_f64(),
            ),
        ];
        let lag =
            self.lag.map(|lag| ("pollwright_stream_lag_seconds", "StreamLag", "Seconds", lag.as_secs_f64()));
        let backlog =
            self.backlog.map(|messages| ("pollwright_backlog", "Backlog", "Count", messages as f64));
        always.into_iter().chain(lag).chain(backlog)
    }
}

/// What a mapping is doing.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum MappingState {
    /// Finding its source.
    Starting,
    /// Taking work, or waiting for some.
    Running,
    /// Paused through the [`Handle`](crate::Handle), or through the control table, or until that first answers.
    Paused,
    /// Everything fails, so retries wait and attempts are not counted.
    BreakerOpen,
    /// Calls to AWS fail, or the connection to a broker is lost, and the worker keeps trying.
    SourceFailing,
    /// Shutting down.
    Draining,
    /// Shut down.
    Stopped,
}

/// Where a mapping's loop leaves word of itself.
#[derive(Debug, Clone)]
pub(crate) struct HealthState(Arc<Mutex<(MappingHealth, Instant)>>, Telemetry);

impl HealthState {
    pub fn new(name: &str) -> Self {
        let health = MappingHealth {
            name: name.into(),
            state: MappingState::Starting,
            is_live: true,
            calls: 0,
            held: 0,
            lag: None,
            backlog: None,
            data_losses: 0,
            filtered: 0,
            failing_routes: Vec::new(),
            blocked_keys: 0,
            oldest_blocked: None,
        };
        Self(Arc::new(Mutex::new((health, Instant::now()))), Telemetry::new(name))
    }

    pub fn telemetry(&self) -> &Telemetry {
        &self.1
    }

    pub fn record(
        &self,
        now: Instant,
        state: MappingState,
        calls: usize,
        held: usize,
        lag: Option<Duration>,
    ) {
        let (health, turned_at) = &mut *self.0.lock();
        *turned_at = now;
        health.state = state;
        health.calls = calls;
        health.held = held;
        health.lag = lag;
    }

    pub fn record_backlog(&self, messages: Option<u64>) {
        self.0.lock().0.backlog = messages;
    }

    pub fn record_blocked(&self, keys: usize, oldest: Option<Duration>) {
        let health = &mut self.0.lock().0;
        health.blocked_keys = keys;
        health.oldest_blocked = oldest;
    }

    /// Passes the levels on to the program's recorder, which is not called under the lock that health checks need.
    pub fn publish(&self) {
        #[cfg(feature = "metrics")]
        {
            let gauges = self.0.lock().0.gauges();
            self.1.metrics().facade.set_gauges(gauges.map(|(name, _, _, value)| (name, value)));
        }
    }

    pub fn record_failing_routes<'a>(&self, names: impl Iterator<Item = &'a str> + Clone) {
        let routes = &mut self.0.lock().0.failing_routes;
        if !routes.iter().map(String::as_str).eq(names.clone()) {
            *routes = names.map(String::from).collect();
        }
    }

    pub fn read(&self) -> MappingHealth {
        let (health, turned_at) = &*self.0.lock();
        let is_live = health.state != MappingState::Stopped
            && (health.state == MappingState::Starting || turned_at.elapsed() < SILENCE_LIMIT);
        MappingHealth {
            is_live,
            filtered: self.1.metrics().get(Count::FilteredOut),
            data_losses: self.1.metrics().get(Count::DataLosses),
            ..health.clone()
        }
    }
}
