//! Finds a mapping's queues, and settles what the settings left to them.

use std::sync::Arc;
use std::time::Duration;

use tracing::{info, warn};

use super::MAX_VISIBILITY;
use super::QueueSettings;
use super::api::SqsApi;
use super::dead_letter::SEND_POLICY;
use super::in_flight::{HandsOff, InFlight, InFlightConfig};
use super::polls::{PollLimits, Polls};
use super::receive_count::ReceiveLimits;
use super::risks::{DLQ_IS_THE_SOURCE, warn_of_risks};
use super::source::QueueSource;
use crate::aws::QueueEndpoint;
use crate::aws::sqs::{MAX_ENTRIES, QueueDescription, RedrivePolicy, describe};
use crate::config::OnExhausted;
use crate::record::Error;
use crate::source::{
    Capabilities, DeadLetterRoute, HandlerKind, MappingSettings, OpenContext, OpenedSource, Outbox,
    RetryLimit,
};

const DEFAULT_VISIBILITY: Duration = Duration::from_secs(30);
/// It has to outlast the shortest poll, and leave time for an extension.
const SHORTEST_FIFO_VISIBILITY: Duration = Duration::from_secs(3);
const LONGEST_WAIT: Duration = Duration::from_secs(20);
/// A shutdown waits for its polls, since one that was abandoned could still take messages and leave them hidden.
/// An emulator's requests are free, so its polls are short instead.
const EMULATOR_WAIT: Duration = Duration::from_secs(1);
/// Deletes wait for the next poll's messages to fill their batch, if it comes this soon.
const LONGEST_EXTRA_LINGER: Duration = Duration::from_millis(200);
/// A `maxReceiveCount` this high is only a backstop, and says nothing of how many attempts are wanted.
pub(crate) const BACKSTOP: u32 = 100;

pub(super) async fn open(own: &QueueSettings, context: OpenContext<'_>) -> Result<OpenedSource, Error> {
    let OpenContext { settings, handler, clients, budget, telemetry, poll_limit, is_simulated, .. } = context;
    let queue = clients.queue(&settings.address.parse().map_err(Error::settings)?).await?;
    let QueueDescription { arn, visibility, delay, redrive, retention, .. } =
        describe(clients, &queue).await?;
    telemetry.metrics().set_retention(retention);
    let retry_limit = retry_limit(settings, own, &queue, redrive.as_ref())?;

    let target = settings.dead_letter.as_ref().or(redrive.as_ref().map(|redrive| &redrive.target));
    let mut dead_letter = None;
    if let Some(target) = target.filter(|_| retry_limit.max_attempts().is_some() || settings.may_skip) {
        let target =
            clients.dead_letter_queue(&target.parse().map_err(Error::settings)?, Some(&queue.region)).await?;
        if target.is_same_as(&queue) {
            return Err(settings.config_error("dead_letter", DLQ_IS_THE_SOURCE));
        }
        dead_letter = Some(target);
    }

    let mapping = telemetry.mapping();
    let mut visibility = own.visibility_timeout.unwrap_or(visibility);
    if visibility.is_zero() {
        warn!(mapping, "the queue's visibility timeout of 0 would hide nothing, so this worker uses 30 s");
        visibility = DEFAULT_VISIBILITY;
    }
    // In the process, the simulator stands for AWS itself.
    let is_emulated = queue.is_emulated() && !is_simulated;
    let mut longest_wait = poll_limit.min(if is_emulated { EMULATOR_WAIT } else { LONGEST_WAIT });
    if queue.is_fifo {
        // A group's visibility is counted from when its poll was sent.
        visibility = visibility.max(SHORTEST_FIFO_VISIBILITY);
        longest_wait = longest_wait.min(visibility * 2 / 3);
    }
    let is_function = handler == HandlerKind::Function;
    let leaves_failures = own.retry_after_visibility_timeout;
    let hands_off =
        (is_function && leaves_failures).then(|| HandsOff::new(visibility, settings.handler_timeout));
    visibility = hands_off.map_or(visibility, |hands_off| hands_off.visibility(visibility));
    let max_receive_count = redrive.map(|redrive| redrive.max_receive_count);
    let max_attempts = retry_limit.max_attempts();
    warn_of_risks(mapping, settings, max_receive_count);
    let dead_letter_label = dead_letter.as_ref().map(|target| target.url.clone());
    info!(
        mapping,
        queue = arn,
        max_attempts,
        dead_letter = dead_letter_label,
        visibility_s = visibility.as_secs(),
        "consuming"
    );

    // Where a failure gives its whole group back, that must not spend the receives of messages outside its call.
    let most_per_poll = match handler {
        _ if !queue.is_fifo => MAX_ENTRIES,
        HandlerKind::Batch | HandlerKind::Function if leaves_failures => {
            settings.batch_size().min(MAX_ENTRIES)
        }
        _ if leaves_failures || own.native_redrive => 1,
        _ => MAX_ENTRIES,
    };
    let polls = Polls::new(PollLimits {
        most_per_poll,
        most_per_call: if handler == HandlerKind::Single { 1 } else { settings.batch_size() },
        long_wait: Duration::from_secs(longest_wait.as_secs().max(1)),
        interval: own.poll_interval,
        is_fifo: queue.is_fifo,
        delay,
    });
    let config = InFlightConfig {
        visibility,
        is_fifo: queue.is_fifo,
        // Messages that are left alone run up their counts in any outage, so a count is no sign of a crash.
        receives: ReceiveLimits {
            max_receive_count,
            max_attempts: max_attempts.filter(|_| !leaves_failures),
        },
        reports_deletes: own.delete_payloads,
        delete_linger: Outbox::LINGER + own.poll_interval.min(LONGEST_EXTRA_LINGER),
        batch_group_deletes: own.batch_group_deletes,
        shares_receipts: is_function,
        hands_off,
    };
    let in_flight = InFlight::new(config, telemetry.clone());
    let time_to_extend = hands_off.map_or(visibility / 2, |hands_off| hands_off.lead);
    let api = SqsApi { queue, arn: arn.into(), visibility, time_to_extend, transit: budget.transit.clone() };
    let [visibility_rng, delete_rng, send_rng, receive_rng] = std::array::from_fn(|_| clients.rng.fork());
    let source =
        QueueSource::new(api, polls, in_flight, budget, telemetry, [visibility_rng, delete_rng, receive_rng]);
    let dead_letters = dead_letter.map(|queue| DeadLetterRoute {
        logged_as: queue.url.clone(),
        destination: Arc::new(queue),
        policy: SEND_POLICY,
        rng: send_rng,
    });
    let capabilities = Capabilities {
        retry_limit,
        can_redeliver: true,
        longest_delay: MAX_VISIBILITY,
        one_batch_per_partition: false,
        has_receipts: true,
        counts_held_elsewhere: true,
        leaves_failures,
        visibility_timeout: visibility,
        bisects: true,
        window_state_bytes: 0,
    };
    Ok(OpenedSource { source: Box::new(source), capabilities, dead_letters })
}

pub(crate) fn retry_limit(
    settings: &MappingSettings,
    own: &QueueSettings,
    queue: &QueueEndpoint,
    redrive: Option<&RedrivePolicy>,
) -> Result<RetryLimit, Error> {
    let holds = settings.on_exhausted == OnExhausted::Hold;
    let has_destination = settings.dead_letter.is_some() || redrive.is_some();
    if holds && !queue.is_fifo {
        let message = "`on_exhausted = \"hold\"` keeps order, which only a FIFO queue has; remove it";
        return Err(settings.config_error("on_exhausted", message));
    }
    if own.native_redrive && redrive.is_none() {
        let message =
            "`native_redrive` needs a redrive policy on the queue; add one, or set `dead_letter` instead";
        return Err(settings.config_error("native_redrive", message));
    }
    if settings.max_attempts.is_some() && !has_destination {
        let message = "`max_attempts` needs somewhere to dead-letter; set `dead_letter`, or give the queue a redrive policy";
        return Err(settings.config_error("max_attempts", message));
    }
    if own.native_redrive {
        return Ok(RetryLimit::LeftToSource);
    }
    let max_receive_count = redrive.map(|redrive| redrive.max_receive_count);
    // Where failures are left to the queue, so is their number, as in Lambda.
    let is_limit = |&count: &u32| count < BACKSTOP || own.retry_after_visibility_timeout;
    Ok(RetryLimit::new(settings, has_destination, max_receive_count.filter(is_limit)))
}
