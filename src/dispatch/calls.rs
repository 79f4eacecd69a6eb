//! Runs handler calls on the caller's runtime, and brings their outcomes back to the engine.

use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use rustc_hash::FxHashMap;
use smallvec::smallvec;
use tokio::runtime;
use tokio::sync::{SetOnce, mpsc};
use tokio::time::Instant;
use tracing::{Instrument, info_span};

use super::invoke::timed_out;
use super::{AnyHandler, CallId, CallRecord, PerRecord, RecordOutcome};
use crate::payload::{Fetcher, Payloads, Screen};
use crate::record::{Message, Payload, Scope, Signals};

/// A call that has not returned this long after its timeout is taken never to return.
const STUCK_AFTER: Duration = Duration::from_secs(5 * 60);

type CallReport = (CallId, PerRecord<RecordOutcome>);

pub(crate) struct Calls {
    context: Arc<CallContext>,
    runtime: runtime::Handle,
    scope: Arc<Scope>,
    /// The signals of each call that has not returned, and its number of records.
    running: FxHashMap<CallId, (Signals, usize)>,
    unlaunched: Vec<HandlerCall>,
    reports: mpsc::UnboundedReceiver<CallReport>,
    received: Vec<CallReport>,
}

struct CallContext {
    mapping: Arc<str>,
    handler: Arc<dyn AnyHandler>,
    reports: mpsc::UnboundedSender<CallReport>,
    runtime_gone: Arc<SetOnce<()>>,
    screen: Arc<Screen>,
    fetcher: Option<Arc<Fetcher>>,
    #[cfg(feature = "otel")]
    format: &'static dyn crate::source::event::EventFormat,
}

impl Calls {
    /// `runtime_gone` is set if `runtime` shuts down under a call.
    pub fn new(
        scope: Scope,
        handler: Arc<dyn AnyHandler>,
        runtime: runtime::Handle,
        runtime_gone: Arc<SetOnce<()>>,
        payloads: &Payloads,
    ) -> Self {
        let (sender, reports) = mpsc::unbounded_channel();
        Self {
            context: Arc::new(CallContext {
                mapping: Arc::clone(&scope.mapping),
                handler,
                reports: sender,
                runtime_gone,
                screen: Arc::clone(&payloads.screen),
                fetcher: payloads.fetcher.clone(),
                #[cfg(feature = "otel")]
                format: payloads.screen.format,
            }),
            runtime,
            scope: Arc::new(scope),
            running: FxHashMap::default(),
            unlaunched: Vec::new(),
            reports,
            received: Vec::new(),
        }
    }

    /// Prepares a call, for the next [`launch`](Self::launch).
    pub fn add(&mut self, id: CallId, items: PerRecord<CallRecord>) {
        let signals = Signals::new(Arc::clone(&self.scope));
        self.running.insert(id, (signals.clone(), items.len()));
        self.unlaunched.push(HandlerCall {
            id,
            items,
            signals,
            outcomes: None,
            context: Arc::clone(&self.context),
        });
    }

    /// Crosses to the caller's runtime in one spawn, and fans out there: waking a thread costs far
    /// more than starting a task.
    pub fn launch(&mut self) {
        if self.unlaunched.is_empty() {
            return;
        }
        let calls = std::mem::take(&mut self.unlaunched);
        self.runtime.spawn(async move {
            for call in calls {
                tokio::spawn(call.run());
            }
        });
    }

    pub fn announce_drain(&self) {
        let _ = self.scope.draining.set(());
    }

    pub fn stop(&self, id: CallId) {
        if let Some((signals, _)) = self.running.get(&id) {
            signals.stop();
        }
    }

    pub fn any_stuck(&self, now: Instant) -> bool {
        self.running.values().any(|(signals, _)| signals.overdue(now) >= Some(STUCK_AFTER))
    }

    /// Stops waiting for the calls that have not returned, and reports for them.
    pub fn abandon(&mut self, now: Instant) {
        for (&id, (signals, records)) in &self.running {
            let outcome = match signals.overdue(now) {
                None => RecordOutcome::Unfinished,
                Some(_) if *records > 1 => RecordOutcome::FailedTogether(timed_out(signals)),
                Some(_) => RecordOutcome::Failed(timed_out(signals)),
            };
            let _ = self.context.reports.send((id, smallvec![outcome; *records]));
        }
    }

    /// Ready when [`returned`](Self::returned) has something to give.
    pub fn poll_returned(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.reports.poll_recv_many(cx, &mut self.received, usize::MAX).map(drop)
    }

    pub fn returned(&mut self) -> impl Iterator<Item = CallReport> {
        self.received.drain(..).filter(|(id, _)| self.running.remove(id).is_some())
    }
}

impl Drop for Calls {
    fn drop(&mut self) {
        self.announce_drain();
        self.running.values().for_each(|(signals, _)| signals.stop());
    }
}

struct HandlerCall {
    id: CallId,
    items: PerRecord<CallRecord>,
    signals: Signals,
    outcomes: Option<PerRecord<RecordOutcome>>,
    context: Arc<CallContext>,
}

impl HandlerCall {
    async fn run(mut self) {
        let mapping = &*self.context.mapping;
        let span = match &self.items[..] {
            [only] => info_span!("record", mapping, message_id = &*only.message.id, attempt = only.attempt),
            all => {
                let message_id = &*all[0].message.id;
                let attempt = all[0].attempt;
                info_span!("batch", mapping, message_id, attempt, records = all.len())
            }
        };
        #[cfg(feature = "otel")]
        crate::telemetry::continue_traces(
            &span,
            self.items.iter().map(|item| (&*item.message, self.context.format.trace_header(&item.message))),
        );
        if self.items.iter().any(is_unfiltered) {
            Box::pin(filter(&mut self.items, &self.context.screen, &self.signals)).await;
        }
        let _memory = match &self.context.fetcher {
            // Boxed, so that calls which fetch nothing do not carry it.
            Some(fetcher) => {
                Box::pin(async {
                    tokio::select! {
                        biased;
                        () = self.signals.stopped() => None,
                        memory = fetcher.fetch(&mut self.items).instrument(span.clone()) => memory,
                    }
                })
                .await
            }
            None => None,
        };
        self.outcomes = Some(self.context.handler.call(&self.items, &self.signals).instrument(span).await);
        if self.signals.has_abandoned_thread() {
            self.signals.stop();
        }
        // A retry, or the next record of the key, must not run beside such a thread.
        self.signals.threads_returned().await;
        for outcome in self.outcomes.iter().flatten() {
            if let RecordOutcome::Failed(failure) | RecordOutcome::FailedTogether(failure) = outcome {
                failure.drop_on_this_runtime();
            }
        }
        // The payloads must go before their memory is offered to another call.
        self.items.clear();
    }
}

fn is_unfiltered(item: &CallRecord) -> bool {
    matches!(item.message.payload, Payload::Unfiltered)
}

/// Filters the records that were too slow for the engine's thread, unless the call is stopped first.
async fn filter(items: &mut [CallRecord], screen: &Arc<Screen>, signals: &Signals) {
    for item in items.iter_mut().filter(|item| is_unfiltered(item)) {
        tokio::select! {
            biased;
            () = signals.stopped() => return,
            message = screen.in_full(Message::clone(&item.message)) => item.message = Arc::new(message),
        }
    }
}

// Reporting on drop covers every way in which a task can end, so that no slot leaks.
impl Drop for HandlerCall {
    fn drop(&mut self) {
        let outcomes = self.outcomes.take().unwrap_or_else(|| {
            let _ = self.context.runtime_gone.set(());
            smallvec![RecordOutcome::Unfinished; self.items.len()]
        });
        let _ = self.context.reports.send((self.id, outcomes));
    }
}
