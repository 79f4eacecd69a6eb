//! A queue's settings, their checks, and its builder.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use super::event::SqsEventFormat;
use super::open::open;
use super::shared_queue::refuse_shared_queue;
use crate::aws::{Clients, QueueAddress};
use crate::config::check::{SECOND, TWELVE_HOURS, parses, refuse, whole_seconds, within};
use crate::config::{Checked, OnExhausted, SharedSettings, SourceDefaults, TableReader, settings};
use crate::record::Error;
use crate::source::event::EventFormat;
use crate::source::{OpenContext, OpenedSource, PlannedMapping, SourceConfig, SourceType, mapping_builder};

pub(crate) const SOURCE_TYPE: SourceType = SourceType {
    key: "queue",
    noun: "queue",
    own_keys: QueueSettings::KEYS,
    defaults: SourceDefaults::USUAL,
    #[cfg(feature = "cli")]
    unconfigured: || Arc::new(QueueSettings::default()),
    read,
};

settings! {
    struct QueueSettings {
        /// A failed message is left alone until its visibility timeout ends, in place of `backoff`.
        retry_after_visibility_timeout: bool = false;
    }

    keys, with builder methods in queue_methods! {
        /// The visibility timeout of received messages, which is how long they stay hidden if the worker
        /// dies. The queue's own timeout by default.
        ///
        /// It need not cover the handler's time, since a live worker extends it.
        visibility_timeout: Option<Duration> = None,
            fn(timeout: Duration) => Some(timeout),
            check within(SECOND..=TWELVE_HOURS),
            check whole_seconds;

        /// How long to wait before the next poll, after a reply that shows no backlog. Zero by default, up to a minute.
        ///
        /// Messages gather meanwhile, so they take fewer requests, and wait up to this much longer.
        poll_interval: Duration = Duration::ZERO,
            fn(interval: Duration) => interval,
            check within(Duration::ZERO..=Duration::from_mins(1));

        /// On a standard queue, the most calls at once for one message group, in this worker. Off by default.
        ///
        /// A group's other messages wait, while those of other groups, and those with none, pass them.
        tenant_concurrency: Option<usize> = None,
            fn(calls: usize) => Some(calls),
            check within(1..=100_000);

        /// Leaves dead-lettering wholly to the queue's redrive policy. Dead letters then carry no reason.
        native_redrive: bool = false,
            fn(on: bool) => on;

        /// Lets a FIFO group's deletes share a call, so that one group can go faster than a message a round
        /// trip. If SQS then fails one of them and the worker dies, that message runs again after later ones.
        batch_group_deletes: bool = false,
            fn(on: bool) => on;

        /// Deletes a large payload once its message is handled and deleted. Off by default, since another
        /// subscriber may need it.
        delete_payloads: bool = false,
            fn(on: bool) => on;
    }
}

fn read(table: &mut TableReader<'_>) -> Result<Arc<dyn SourceConfig>, Error> {
    let mut queue = QueueSettings::default();
    queue.read_keys(table)?;
    queue.retry_after_visibility_timeout = table.claim_word("backoff", "visibility_timeout");
    Ok(Arc::new(queue))
}

#[async_trait]
impl SourceConfig for QueueSettings {
    fn validate(&self, shared: &SharedSettings) -> Checked {
        parses::<QueueAddress>(SOURCE_TYPE.key, &shared.address)?;
        if shared.dead_letter.as_deref().is_some_and(|address| address.starts_with("s3://")) {
            let message = "a `dead_letter` in S3 needs a stream or a broker as the source; \
                           an SQS queue's dead letters go to another queue, so name one";
            return refuse("dead_letter", message);
        }
        parses::<QueueAddress>("dead_letter", &shared.dead_letter)?;
        self.check_keys()?;
        if self.delete_payloads && shared.payload_bucket.is_none() {
            return refuse("delete_payloads", "`delete_payloads` needs a `payload_bucket`");
        }
        if self.tenant_concurrency.is_some() && shared.address.trim_end_matches('/').ends_with(".fifo") {
            let message = "`tenant_concurrency` is for standard queues, and a FIFO queue's groups already \
                           have one call at a time; remove it";
            return refuse("tenant_concurrency", message);
        }
        let dead_letter_keys = [
            ("dead_letter", shared.dead_letter.is_some()),
            ("max_attempts", shared.max_attempts.is_some()),
            ("on_exhausted", shared.on_exhausted == OnExhausted::Hold),
        ];
        if self.native_redrive
            && let Some((key, _)) = dead_letter_keys.into_iter().find(|&(_, is_set)| is_set)
        {
            let message = format!(
                "`native_redrive` leaves `{key}` to the queue's redrive policy; remove one of the two"
            );
            return refuse(key, message);
        }
        Ok(())
    }

    async fn preflight(
        &self,
        clients: &mut Clients,
        mapping: &PlannedMapping<'_>,
        earlier: &[PlannedMapping<'_>],
    ) -> Result<(), Error> {
        refuse_shared_queue(clients, mapping, earlier).await
    }

    fn event_format(&self) -> &'static dyn EventFormat {
        &SqsEventFormat
    }

    fn tenant_concurrency(&self) -> Option<usize> {
        self.tenant_concurrency
    }

    fn deletes_payloads(&self) -> bool {
        self.delete_payloads
    }

    #[cfg(feature = "cli")]
    fn admin(&self) -> Option<&dyn crate::source::admin::SourceAdmin> {
        Some(self)
    }

    async fn open(&self, context: OpenContext<'_>) -> Result<OpenedSource, Error> {
        open(self, context).await
    }
}

/// An SQS queue to consume, and how.
///
/// Each method is also a key of the settings file. Values are checked when the worker starts.
///
/// ```
/// use std::time::Duration;
///
/// let orders = pollwright::Queue::new("orders")
///     .concurrency(50)
///     .handler_timeout(Duration::from_secs(60))
///     .dead_letter("orders-failed");
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct Queue {
    shared: SharedSettings,
    source: QueueSettings,
}

impl Queue {
    /// Takes a name, or a URL or ARN, which may be in another account or region.
    pub fn new(queue: impl Into<String>) -> Self {
        Self {
            shared: SharedSettings::new(queue.into(), SOURCE_TYPE.defaults),
            source: QueueSettings::default(),
        }
    }

    queue_methods!(source);

    /// Leaves a failed message alone until its visibility timeout ends, as Lambda does, in place of a
    /// [`backoff`](Self::backoff). In the settings file it is `backoff = "visibility_timeout"`.
    pub fn retry_after_visibility_timeout(mut self, on: bool) -> Self {
        self.source.retry_after_visibility_timeout = on;
        self
    }
}

mapping_builder!(Queue);
