//! SQS, SNS, Kinesis and DynamoDB Streams inside your process, for testing handlers through the real engine.
//!
//! The simulator speaks AWS's wire protocols to the real SDK. On a paused tokio clock, hours of
//! timeouts and backoff pass in milliseconds:
//!
//! ```
//! use pollwright::sim::Sim;
//! use pollwright::{Failure, Queue, Record, Worker};
//!
//! async fn refund(cents: Record<i64>) -> Result<(), Failure> {
//!     if cents.body < 0 { Err(Failure::reject("a refund cannot be negative")) } else { Ok(()) }
//! }
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)] async fn main() {
//! // In a #[tokio::test(start_paused = true)]:
//! let sim = Sim::new();
//! let refunds = sim.queue("refunds").with_redrive(5);
//! refunds.send("250");
//! refunds.send("-1");
//!
//! let _worker = sim.start(Worker::new().map(Queue::new("refunds"), refund)).await.unwrap();
//! refunds.drained().await;
//!
//! let dead = refunds.dead_letters();
//! assert_eq!(dead.len(), 1);
//! assert_eq!(dead[0].failure().unwrap().reason, "a refund cannot be negative");
//! # }
//! ```
//!
//! Leave the clock running for handlers that do real I/O. This is a test tool, and not a broker.

mod conformance;
mod deduplication;
mod dynamodb;
#[cfg(all(test, feature = "rabbitmq"))]
mod fake_broker;
mod faults;
mod kinesis;
mod lease_rows;
mod queue;
mod reply;
mod router;
mod s3;
mod sns;
mod sqs;
mod stream;
mod table;
mod table_streams;
mod topic;
mod transport;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use aws_config::SdkConfig;
use parking_lot::Mutex;
use tokio::time::Instant;

pub use conformance::{Conformance, ConformanceReport, Fixture, Promise, Violation};
pub use faults::{Fault, Operation};
pub use queue::{NewMessage, SimQueue, StoredMessage};
pub use s3::SimBucket;
pub use stream::SimStream;
pub use table::SimTable;
pub use topic::{NewSubscription, SimTopic};
pub use transport::Server;

use crate::record::Error;
use crate::worker::{EngineRuntime, Handle, LoopScheduler, Worker};

const REGION: &str = "us-east-1";
const ACCOUNT: &str = "000000000000";
/// A paused clock gets this far in moments, so a test that can never finish fails instead of hanging.
const DRAIN_LIMIT: Duration = Duration::from_secs(24 * 60 * 60);

/// A simulated AWS account. Clones share it.
#[derive(Clone)]
pub struct Sim {
    world: Arc<Mutex<World>>,
    is_cut_off: Arc<AtomicBool>,
    /// How many times the open connections have been silenced.
    silences: Arc<AtomicU64>,
    /// For a pool or a socket, that count at the time it was opened.
    opened_after: Option<u64>,
}

struct World {
    clock: SimClock,
    queues: sqs::Queues,
    topics: sns::Topics,
    streams: BTreeMap<String, kinesis::StreamStore>,
    tables: dynamodb::Tables,
    buckets: s3::Buckets,
    faults: faults::Faults,
    actions: BTreeSet<String>,
    latency: Duration,
    rng: fastrand::Rng,
}

/// The time of day, moving with tokio's clock.
#[derive(Debug, Clone, Copy)]
struct SimClock(SystemTime, Instant);

impl SimClock {
    fn start() -> Self {
        // Whole milliseconds, so that times on the wire round the same way in each replay of a seed.
        let since_epoch = UNIX_EPOCH.elapsed().unwrap_or_default();
        Self(UNIX_EPOCH + Duration::from_millis(since_epoch.as_millis() as u64), Instant::now())
    }

    fn time_at(self, instant: Instant) -> SystemTime {
        self.0 + (instant - self.1)
    }
}

impl Sim {
    /// An empty account.
    pub fn new() -> Self {
        Self::with_seed(0)
    }

    /// The same, with another seed for the jitter of the workers that it starts.
    pub fn with_seed(seed: u64) -> Self {
        let clock = SimClock::start();
        let rng = fastrand::Rng::with_seed(seed);
        let (streams, tables, buckets, faults, actions, latency) = Default::default();
        let world = World {
            clock,
            queues: sqs::Queues::new(clock),
            topics: sns::Topics::default(),
            streams,
            tables,
            buckets,
            faults,
            actions,
            latency,
            rng,
        };
        Self {
            world: Arc::new(Mutex::new(world)),
            is_cut_off: Arc::default(),
            silences: Arc::default(),
            opened_after: None,
        }
    }

    /// The same account over a connection of its own, which can be [cut](Self::cut_off) alone.
    #[must_use]
    pub fn connection(&self) -> Self {
        Self {
            world: Arc::clone(&self.world),
            is_cut_off: Arc::default(),
            silences: Arc::default(),
            opened_after: None,
        }
    }

    /// While this connection is cut, none of its calls is answered. To AWS and to other workers, that
    /// is the same as a crash.
    pub fn cut_off(&self, is_cut_off: bool) {
        self.is_cut_off.store(is_cut_off, Relaxed);
    }

    /// Makes every connection that is open now go silent for good, as when a NAT gateway forgets them.
    /// Their calls, those under way included, are never answered. New connections work.
    ///
    /// It affects the clients of this [`connection`](Self::connection) alone. Under
    /// [`serve`](Self::serve), the open sockets go silent. Under [`sdk_config`](Self::sdk_config), whole
    /// pools do: like the SDK's own HTTP client, that one keeps a pool for each set of connector
    /// settings. To put a connector in between, pass it the settings and forward to what it returns.
    pub fn silence_open_connections(&self) {
        self.silences.fetch_add(1, Relaxed);
    }

    /// A pool or a socket, which works until the next silence.
    fn open(&self) -> Self {
        Self { opened_after: Some(self.silences.load(Relaxed)), ..self.clone() }
    }

    fn is_silent(&self) -> bool {
        self.is_cut_off.load(Relaxed) || self.is_dead()
    }

    fn is_dead(&self) -> bool {
        self.opened_after.is_some_and(|silences| silences < self.silences.load(Relaxed))
    }

    /// The stream of this name, created with so many shards if need be.
    pub fn stream(&self, name: &str, shards: usize) -> SimStream {
        let world = &mut *self.world.lock();
        world
            .streams
            .entry(name.into())
            .or_insert_with(|| kinesis::StreamStore::new(shards, world.clock.time_at(Instant::now())));
        SimStream { sim: self.clone(), name: name.into() }
    }

    /// The table of this name. If need be it is created, with a stream of old and new items in so many shards.
    pub fn table(&self, name: &str, shards: usize) -> SimTable {
        let world = &mut *self.world.lock();
        world.tables.entry(name.into()).or_insert_with(|| {
            let key = serde_json::json!({ "AttributeName": table::KEY, "KeyType": "HASH" });
            let attributes = serde_json::json!([{ "AttributeName": table::KEY, "AttributeType": "S" }]);
            let mut table = dynamodb::TableStore::new(name, vec![key], attributes);
            table.enable_stream("NEW_AND_OLD_IMAGES", shards, world.clock);
            table
        });
        SimTable { sim: self.clone(), name: name.into() }
    }

    /// The bucket of this name, created if need be.
    pub fn bucket(&self, name: &str) -> SimBucket {
        self.world.lock().buckets.entry(name.into()).or_default();
        SimBucket { sim: self.clone(), name: name.into() }
    }

    /// The queue of this name, created if need be. A name that ends in `.fifo` makes a FIFO queue.
    pub fn queue(&self, name: &str) -> SimQueue {
        self.world.lock().queues.create(name);
        SimQueue::new(self.clone(), name)
    }

    /// The topic of this name, created if need be. A name that ends in `.fifo` makes a FIFO topic.
    pub fn topic(&self, name: &str) -> SimTopic {
        self.world.lock().topics.create(name);
        SimTopic { sim: self.clone(), name: name.into() }
    }

    /// Starts a worker against this simulator, with its engine on the current runtime.
    pub async fn start(&self, worker: Worker) -> Result<Handle, Error> {
        self.start_rigged(worker, self.sdk_config(), Arc::new(|task| task)).await
    }

    /// For the engine's own tests, which put a network in between and can suspend a worker.
    #[doc(hidden)]
    pub async fn start_rigged(
        &self,
        worker: Worker,
        config: SdkConfig,
        schedule: LoopScheduler,
    ) -> Result<Handle, Error> {
        let seed = self.world.lock().rng.u64(..);
        worker.on_runtime(EngineRuntime::Simulator { config, seed, schedule }).start().await
    }

    /// A configuration for SDK clients of your own, such as one that a handler sends with.
    ///
    /// To run a worker, use [`start`](Self::start): [`Worker::sdk_config`] does not take the HTTP
    /// client, which is what leads here.
    pub fn sdk_config(&self) -> SdkConfig {
        transport::in_process(self)
    }

    /// Serves this simulator over HTTP on a free loopback port, for workers in other threads or processes.
    pub async fn serve(&self) -> std::io::Result<Server> {
        Server::start(self.clone()).await
    }

    /// Delays every call by this round trip: half on the way there, and half on the way back.
    pub fn set_latency(&self, round_trip: Duration) {
        self.world.lock().latency = round_trip;
    }

    /// Makes the next `times` calls of this kind go wrong, after any faults already waiting for it.
    pub fn fail(&self, operation: Operation, fault: Fault, times: usize) {
        self.world.lock().faults.add(operation, fault, times);
    }

    /// Removes every waiting fault.
    pub fn heal(&self) {
        self.world.lock().faults.clear();
    }

    /// The names of the actions called since this was last asked, such as `GetQueueUrl`. For S3, the
    /// HTTP method. It shows which permissions a worker needs.
    #[doc(hidden)]
    pub fn take_actions(&self) -> BTreeSet<String> {
        std::mem::take(&mut self.world.lock().actions)
    }

    /// How many calls of this kind have arrived, failed ones included.
    pub fn calls(&self, operation: Operation) -> usize {
        self.world.lock().faults.calls(operation)
    }
}

impl Default for Sim {
    fn default() -> Self {
        Self::new()
    }
}

impl std::fmt::Debug for Sim {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Sim").finish_non_exhaustive()
    }
}
