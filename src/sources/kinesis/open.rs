//! Puts a mapping's stream source together.

use std::sync::Arc;
use std::time::Duration;

use tracing::{info, warn};

use super::StreamSettings;
use super::describe::describe;
use super::initial_position::initial_position;
use super::letters::{self, SEND_POLICY};
use super::registration::register;
use crate::aws;
use crate::config::OnExhausted;
use crate::dead_letter::open_destination;
use crate::record::{Error, MAX_STATE_SIZE};
use crate::source::{Capabilities, DeadLetterRoute, HandlerKind, OpenContext, OpenedSource, RetryLimit};
use crate::sources::sharded::SharedPermits;
use crate::sources::sharded::decoder::RecordDecoder;
use crate::sources::sharded::isolation::deaths_to_reject;
use crate::sources::sharded::leases::LeaseTable;
use crate::sources::sharded::source::{ShardedSource, SourceParts};

/// The same as on a queue, so that `retry_after` means one thing.
const LONGEST_DELAY: Duration = Duration::from_secs(12 * 60 * 60);

pub(super) async fn open(own: &StreamSettings, context: OpenContext<'_>) -> Result<OpenedSource, Error> {
    let OpenContext { settings, handler, clients, budget, telemetry, worker_state, .. } = context;
    let permits = worker_state.get_or_insert_default::<SharedPermits>().clone();
    let takes_batches = handler != HandlerKind::Single;
    let is_function = handler == HandlerKind::Function;
    if own.tumbling_window.is_some() && !takes_batches {
        return Err(settings.config_error(
            "tumbling_window",
            "`tumbling_window` needs a batch handler, such as `windowed` makes",
        ));
    }
    let consumer = own.consumer.clone().unwrap_or_default();
    let mapping = telemetry.mapping();
    let (mut api, clock, region) =
        describe(clients, &settings.address.parse().map_err(Error::settings)?).await?;
    let listing = api.find_shards(&mut clients.rng).await?;
    let destination = match settings.on_exhausted {
        OnExhausted::DeadLetter => open_destination(clients, settings, Some(&region)).await?,
        OnExhausted::Hold => None,
    };

    let table =
        LeaseTable::new(clients.dynamodb(&region)?, &own.lease_table, &consumer, &api, telemetry.clone());
    aws::prepare_table(&table.client, &table.name, &table.label(), &mut clients.rng).await?;
    let initial_position =
        initial_position(settings, own, clock, &api, &listing, &table, &mut clients.rng).await?;
    if own.fan_out {
        api.consumer_arn = Some(register(&api, &consumer, &mut clients.rng).await?);
    }

    let retry_limit = RetryLimit::new(settings, destination.is_some(), None);
    if settings.lacks_dead_letter_destination(false) {
        warn!(
            mapping,
            "no `dead_letter`: a record that keeps failing is retried for ever, and its key waits"
        );
    }
    info!(
        mapping,
        stream = &*api.arn,
        consumer,
        dead_letter = settings.dead_letter,
        shards = listing.len(),
        "consuming"
    );
    let decoder = RecordDecoder {
        stream_arn: Arc::clone(&api.arn),
        parallelism: if takes_batches { own.parallelism } else { 1 },
        // Lambda hands an aggregate over whole. But no filter could then match what is inside.
        opens_aggregates: !is_function || !settings.filters.is_empty(),
        // A window's state goes from call to call, and Lambda keeps a whole shard in order.
        is_one_key: own.tumbling_window.is_some() || (is_function && own.parallelism == 1),
        consumer_arn: api.consumer_arn.as_deref().filter(|_| is_function).map(Arc::from),
        tumbling_window: own.tumbling_window,
        max_record_age: own.max_record_age,
        clock,
        tokens_issued: 0,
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
            stream: api,
            table,
            listing,
            initial_position,
            decoder,
            encode_dead_letter: Box::new(move |message, record, destination| {
                letters::encode(message, &consumer, record, destination)
            }),
            deaths_to_reject,
            calls_per_shard,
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
        has_unique_ids: true,
        has_receipts: false,
        counts_held_elsewhere: false,
        leaves_failures: false,
        bisects: own.bisect,
        window_state_bytes: if sends_state { MAX_STATE_SIZE } else { 0 },
    };
    Ok(OpenedSource { source: Box::new(source), capabilities, dead_letters })
}
