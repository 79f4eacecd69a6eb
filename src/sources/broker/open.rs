//! Makes a source of a broker that has answered, and finds where its dead letters go.

use std::sync::Arc;
use std::time::Duration;

use tracing::{info, warn};

use super::link::Link;
use super::source::BrokerSource;
use super::{Broker, BrokerSettings, CALL_DEADLINE, Connector, Session};
use crate::config::check::TWELVE_HOURS;
use crate::config::{OnExhausted, SharedSettings};
use crate::dead_letter::{MessageLetter, is_aws_address, open_destination};
use crate::record::Error;
use crate::source::{
    Capabilities, DeadLetterDestination, DeadLetterRoute, OnRefusal, OpenContext, OpenedSource, RetryLimit,
    SendPolicy,
};

/// For dead letters that stay on the broker.
const DEAD_LETTER_POLICY: SendPolicy = SendPolicy {
    batch_size: 100,
    calls_at_once: 1,
    call_deadline: CALL_DEADLINE,
    patience: None,
    on_refusal: OnRefusal::DropNote,
    refusal_message: "the broker refuses this dead letter, so the message is kept",
};

/// A broker that has answered at the start.
pub(crate) struct OpenedBroker {
    pub broker: Arc<dyn Broker>,
    pub connector: Arc<Connector>,
    /// The first session, from [`Connector::connect_at_start`].
    pub session: Box<dyn Session>,
    /// Where dead letters go on the broker itself: the queue that [`dead_letter_queue`] names, or a default
    /// of the broker's. It is ignored if `dead_letter` names SQS or S3.
    pub dead_letters: Option<Arc<dyn DeadLetterDestination>>,
}

/// The queue on the same broker that `dead_letter` names, if it names one.
pub(crate) fn dead_letter_queue(settings: &SharedSettings) -> Option<&str> {
    settings.dead_letter.as_deref().filter(|address| !is_aws_address(address))
}

pub(crate) async fn open(
    own: &BrokerSettings,
    opened: OpenedBroker,
    context: OpenContext<'_>,
) -> Result<OpenedSource, Error> {
    let OpenContext { settings, clients, budget, telemetry, .. } = context;
    let OpenedBroker { broker, connector, session, dead_letters } = opened;
    let (destination, policy) = if settings.dead_letter.as_deref().is_some_and(is_aws_address) {
        (open_destination(clients, settings, None).await?, MessageLetter::SEND_POLICY)
    } else {
        (dead_letters, DEAD_LETTER_POLICY)
    };
    if settings.max_attempts.is_some() && destination.is_none() {
        let message = "`max_attempts` needs somewhere to dead-letter; set `dead_letter`";
        return Err(settings.config_error("max_attempts", message));
    }
    let mapping = telemetry.mapping();
    if destination.is_none() && settings.on_exhausted == OnExhausted::DeadLetter {
        warn!(mapping, "there is no `dead_letter`, so a message that keeps failing is retried for ever");
    }
    let retry_limit = RetryLimit::new(settings, destination.is_some(), None);
    let dead_letters =
        destination.filter(|_| settings.uses_dead_letter_destination()).map(|destination| DeadLetterRoute {
            logged_as: settings.dead_letter.clone().unwrap_or_else(|| destination.label()),
            destination,
            policy,
            rng: clients.rng.fork(),
        });
    let origin = own.origin(&own.queue);
    let dead_letter = dead_letters.as_ref().map(|route| &route.logged_as);
    info!(mapping, queue = origin, max_attempts = retry_limit.max_attempts(), dead_letter, "consuming");

    let link = Link::new(broker, connector, session, clients.rng.fork(), telemetry.clone());
    let capabilities = Capabilities {
        retry_limit,
        // A broker has no delay for a message that is given back, and may count it or discard it.
        can_redeliver: false,
        longest_delay: TWELVE_HOURS,
        one_batch_per_partition: false,
        has_receipts: false,
        counts_held_elsewhere: false,
        leaves_failures: false,
        visibility_timeout: Duration::ZERO,
        bisects: true,
        window_state_bytes: 0,
    };
    Ok(OpenedSource {
        source: Box::new(BrokerSource::new(link, budget, origin, &mut clients.rng)),
        capabilities,
        dead_letters,
    })
}
