//! Takes the engine's events to a program's own subscriber on another thread, since it may block.

use std::fmt::Debug;
use std::time::{Duration, Instant};

use tracing::dispatcher::{self, DefaultGuard};
use tracing::field::{self, Field, Value, Visit};
use tracing::level_filters::LevelFilter;
use tracing::subscriber::{Interest, NoSubscriber};
use tracing::{Dispatch, Event, Metadata, Subscriber, span};

use super::logs::logs_are_own;
use super::spool::{ROLE, Role, Spool};
use super::stdio::STDOUT;

static EVENTS: Spool<OwnedEvent> = Spool::new("the program's `tracing` subscriber", OwnedEvent::deliver);

/// While this lives, nothing that its thread logs or prints can block that thread.
pub(crate) struct NonBlockingLogs {
    role_before: Role,
    _relay: Option<DefaultGuard>,
}

impl NonBlockingLogs {
    pub fn begin() -> Self {
        let target = dispatcher::get_default(Dispatch::clone);
        // With no subscriber, `tracing` may write to the `log` crate, and setting one would end that.
        let needs_relay = !logs_are_own() && !target.is::<NoSubscriber>();
        let _relay = needs_relay.then(|| dispatcher::set_default(&Dispatch::new(Relay(target))));
        Self { role_before: ROLE.replace(Role::Engine), _relay }
    }

    /// Waits up to `limit` for the relayed events and the metrics to be written.
    pub fn flush(self, limit: Duration) {
        let began = Instant::now();
        STDOUT.flush(limit / 2);
        EVENTS.flush(limit.saturating_sub(began.elapsed()));
    }
}

impl Drop for NonBlockingLogs {
    fn drop(&mut self) {
        ROLE.set(self.role_before);
    }
}

/// Spans are not relayed. On the engine's thread, only the SDK has any.
struct Relay(Dispatch);

impl Subscriber for Relay {
    fn register_callsite(&self, metadata: &'static Metadata<'static>) -> Interest {
        self.0.register_callsite(metadata)
    }

    /// The target is asked later: its filters expect the question and the event on one thread.
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        !metadata.is_span()
    }

    /// This wants nothing of its own, so the target's level stays the highest.
    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(LevelFilter::OFF)
    }

    fn event(&self, event: &Event<'_>) {
        let metadata = event.metadata();
        let values = metadata.fields().iter().map(|_| None).collect();
        let mut copy = OwnedEvent { target: self.0.clone(), metadata, values, size: 0 };
        event.record(&mut copy);
        let size = copy.size;
        EVENTS.push(copy, size);
    }

    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}

struct OwnedEvent {
    target: Dispatch,
    metadata: &'static Metadata<'static>,
    /// One for each of the metadata's fields.
    values: Vec<Option<Box<dyn Value + Send>>>,
    size: usize,
}

impl OwnedEvent {
    fn deliver(self) {
        let values: Vec<_> =
            self.values.iter().map(|value| value.as_deref().map(|value| value as &dyn Value)).collect();
        if self.target.enabled(self.metadata) {
            self.target.event(&Event::new(self.metadata, &self.metadata.fields().value_set_all(&values)));
        }
    }

    fn keep(&mut self, field: &Field, value: impl Value + Send + 'static, text_size: usize) {
        /// The box, and the pointer to it.
        const OVERHEAD: usize = 48;
        if let Some(slot) = self.values.get_mut(field.index()) {
            *slot = Some(Box::new(value));
            self.size += text_size + OVERHEAD;
        }
    }
}

impl Visit for OwnedEvent {
    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        let text = format!("{value:?}");
        let size = text.capacity();
        self.keep(field, field::display(text), size);
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.keep(field, value.to_owned(), value.len());
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.keep(field, value, 0);
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.keep(field, value, 0);
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.keep(field, value, 0);
    }

    fn record_f64(&mut self, field: &Field, value: f64) {
        self.keep(field, value, 0);
    }
}
