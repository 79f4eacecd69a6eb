//! Puts a mapping's stream source together.

use std::sync::Arc;
use std::time::Duration;

use tracing::{info, warn};

use super::SharedPermits;
use super::config::{FUNCTION_NEEDS_SHARDS, ShardedSettings};
use super::decoder::RecordDecoder;
use super::initial_position::first_start;
use super::isolation::deaths_to_reject;
use super::leases::{LeaseTable, StreamLease};
use super::letters::{self, SEND_POLICY};
use super::source::{ShardedSource, SourceParts};
use super::stream::{FoundStream, ShardListing, ShardedStream, Start, find_shards};
use super::throttle::DEFAULT_POLL_INTERVAL;
use crate::aws::{self, AwsClock};
use crate::dead_letter::open_destination;
use crate::record::{Error, MAX_STATE_SIZE};
use crate::source::{
    Capabilities, DeadLetterDestination, DeadLetterRoute, HandlerKind, OpenContext, OpenedSource, RetryLimit,
};

/// The same as on a queue, so that `retry_after` means one thing.
const LONGEST_DELAY: Duration = Duration::from_secs(12 * 60 * 60);

/// A source that is being opened. Between the steps, a service does what only it needs.
pub(crate) struct ShardedOpening<'a, S> {
    own: &'a ShardedSettings,
    pub context: OpenContext<'a>,
    pub stream: S,
    clock: AwsClock,
    pub listing: ShardListing,
    pub table: LeaseTable,
    /// Where a shard with no checkpoint starts. `None` until a worker of this consumer has decided that.
    pub start: Option<Start>,
    destination: Option<Arc<dyn DeadLetterDestination>>,
}

impl<'a, S: ShardedStream> ShardedOpening<'a, S> {
    /// Finds the shards and the destination, and makes the lease table if need be.
    pub async fn begin(
        own: &'a ShardedSettings,
        context: OpenContext<'a>,
        found: FoundStream<S>,
    ) -> Result<Self, Error> {
        let FoundStream { stream, clock, region } = found;
        let settings = context.settings;
        let clients = &mut *context.clients;
        if own.tumbling_window.is_some() && context.handler == HandlerKind::Single {
            return Err(settings.config_error(
                "tumbling_window",
                "`tumbling_window` needs a batch handler, such as `windowed` makes",
            ));
        }
        if own.stream_window().is_some() && context.handler == HandlerKind::Function {
            return Err(settings.config_error("window_scope", FUNCTION_NEEDS_SHARDS));
        }
        let listing = find_shards(&stream, &mut clients.rng).await?;
        if own.stream_window().is_some() {
            StreamLease::check_room(&listing).map_err(|error| settings.locate(error))?;
        }
        let destination = match settings.uses_dead_letter_destination() {
            true => open_destination(clients, settings, Some(&region)).await?,
            false => None,
        };
        let table =
            LeaseTable::new(clients.dynamodb(&region)?, own, &stream.identity(), context.telemetry.clone());
        aws::prepare_table(&table.client, &table.name, &table.label(), &mut clients.rng).await?;
        let start = table.read_start(&mut clients.rng).await?;
        Ok(Self { own, context, stream, clock, listing, table, start, destination })
    }

    /// The first worker decides where to start, and all others follow it.
    pub async fn agree_on_start(&mut self) -> Result<Start, Error> {
        let from_settings =
            || first_start(self.own.starting_position.as_ref()?, self.clock, self.own.stream_window());
        let wanted = self.start.clone().or_else(from_settings).ok_or_else(|| {
            let message = "`starting_position` is in the future; use a time that has passed";
            self.context.settings.config_error("starting_position", message)
        })?;
        self.table.store_start(wanted, &mut self.context.clients.rng).await
    }

    pub fn finish(self, initial_position: Start) -> OpenedSource {
        let Self { own, context, stream, clock, listing, table, destination, .. } = self;
        let OpenContext { settings, handler, clients, budget, telemetry, worker_state, .. } = context;
        let permits = worker_state.get_or_insert_default::<SharedPermits>().clone();
        let takes_batches = handler != HandlerKind::Single;
        let is_function = handler == HandlerKind::Function;
        let consumer = own.consumer.clone().unwrap_or_default();
        let name = stream.name().to_owned();
        let mapping = telemetry.mapping();

        let retry_limit = RetryLimit::new(settings, destination.is_some(), None);
        if settings.lacks_dead_letter_destination(false) {
            warn!(
                mapping,
                "no `dead_letter`: a record that keeps failing is retried for ever, and its key waits"
            );
        }
        info!(
            mapping,
            stream = &**stream.arn(),
            consumer,
            dead_letter = settings.dead_letter,
            shards = listing.len(),
            "consuming"
        );
        let decoder = RecordDecoder {
            stream: Arc::new(stream),
            parallelism: if takes_batches { own.parallelism } else { 1 },
            // Lambda hands an aggregate over whole. But no filter could then match what is inside.
            opens_aggregates: !is_function || !settings.filters.is_empty(),
            // A window's state goes from call to call, and Lambda keeps a whole shard in order.
            is_one_key: own.tumbling_window.is_some() || (is_function && own.parallelism == 1),
            tumbling_window: own.tumbling_window,
            stream_key: own.stream_window().map(|_| name.as_str().into()),
            max_record_age: own.max_record_age,
            clock,
            tokens_issued: 0,
            id_buffer: String::new(),
        };
        let dead_letters = destination.map(|destination| DeadLetterRoute {
            logged_as: destination.label(),
            destination,
            policy: SEND_POLICY,
            rng: clients.rng.fork(),
        });
        let calls_per_shard = if takes_batches { own.parallelism as usize } else { usize::MAX };
        let deaths_to_reject = retry_limit.max_attempts().map(deaths_to_reject);
        let source = ShardedSource::new(
            SourceParts {
                table,
                listing,
                initial_position,
                decoder,
                encode_dead_letter: Box::new(move |message, record, destination| {
                    letters::encode(message, &consumer, &name, record, destination)
                }),
                deaths_to_reject,
                calls_per_shard,
                batching_window: if takes_batches { settings.batching_window } else { Duration::ZERO },
                poll_interval: own.poll_interval.unwrap_or(DEFAULT_POLL_INTERVAL),
                permits,
            },
            budget,
            telemetry.clone(),
            clients.rng.fork(),
        );
        // The window's state is part of a function's event.
        let sends_state = is_function && own.tumbling_window.is_some();
        let capabilities = Capabilities {
            retry_limit,
            can_redeliver: false,
            longest_delay: LONGEST_DELAY,
            one_batch_per_partition: true,
            has_receipts: false,
            counts_held_elsewhere: false,
            leaves_failures: false,
            visibility_timeout: Duration::ZERO,
            bisects: own.bisect,
            window_state_bytes: if sends_state { MAX_STATE_SIZE } else { 0 },
        };
        OpenedSource { source: Box::new(source), capabilities, dead_letters }
    }
}
