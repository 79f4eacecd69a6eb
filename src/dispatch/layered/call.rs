//! Runs one call through its middleware, whatever that does with it.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use smallvec::smallvec;
use tokio::sync::{Mutex as AsyncMutex, MutexGuard};
use tracing::Span;

use super::{LayeredHandler, verdict};
use crate::dispatch::invoke::timed_out;
use crate::dispatch::{CallRecord, PerRecord, RecordOutcome};
use crate::handler::{Call, CallTarget, Middleware, Next};
use crate::payload::Binary;
use crate::record::{CallSpan, DeliveryId, Failure, Payload, Record, Signals, Window};

/// How long middleware may go on once the call must stop, so that it can see the timeout and report it.
const OVERTIME: Duration = Duration::from_secs(5);
const NEVER_RAN: &str = "a middleware returned Ok before the handler had finished; await `next.run(call)`, or return `call.skip()`";

type PendingOutcomes = BoxFuture<'static, PerRecord<RecordOutcome>>;

pub(super) struct LayeredCall {
    layered: LayeredHandler,
    items: PerRecord<CallRecord>,
    signals: Signals,
    /// The handler's run, while there is one. The lock keeps a record from running twice at once.
    run: AsyncMutex<Option<PendingOutcomes>>,
    progress: Mutex<CallProgress>,
}

#[derive(Default)]
struct CallProgress {
    /// Those of the handler's latest run, once it has finished.
    outcomes: Option<PerRecord<RecordOutcome>>,
    has_started: bool,
    is_skipped: bool,
    /// The middleware has returned, so a task that it left behind may not start the handler.
    is_over: bool,
    span: Option<Span>,
}

impl LayeredCall {
    pub async fn run(
        layered: &LayeredHandler,
        items: &[CallRecord],
        signals: &Signals,
    ) -> PerRecord<RecordOutcome> {
        let shown = items.iter().enumerate().filter(|(_, item)| verdict::is_shown(item));
        let placed = |(place, item): (usize, &CallRecord)| {
            let mut record = item.undecoded(signals);
            record.delivery = Some(DeliveryId(place));
            record
        };
        let records: PerRecord<_> = shown.map(placed).collect();
        // Asking also starts the call's clock.
        if signals.must_stop() || (records.is_empty() && !items[0].message.is_window_end()) {
            return layered.handler.call(items, signals).await;
        }
        let call = Arc::new(Self {
            layered: layered.clone(),
            items: items.iter().cloned().collect(),
            signals: signals.clone(),
            run: AsyncMutex::default(),
            progress: Mutex::default(),
        });
        let result = call.in_time(Next.run(Call::new(records, Arc::clone(&call) as _))).await;
        let result = result.unwrap_or_else(|| {
            Err(Failure::retry(format!("a middleware timed out after {:?}", signals.timeout())))
        });
        let mut outcomes = call.conclude(result).await;
        call.attach_span(&mut outcomes);
        outcomes
    }

    async fn conclude(&self, result: Result<(), Failure>) -> PerRecord<RecordOutcome> {
        let (outcomes, has_started, is_skipped) = {
            let mut progress = self.progress.lock();
            progress.is_over = true;
            (progress.outcomes.take(), progress.has_started, progress.is_skipped)
        };
        let was_stopped = self.signals.was_stopped();
        if let Some(outcomes) = outcomes {
            return verdict::amend(&self.items, outcomes, result, was_stopped);
        }
        // The middleware never saw these outcomes, so it has no say in them.
        if let Some(outcomes) = self.in_time(self.abandoned_run()).await.flatten() {
            return outcomes;
        }
        match result {
            // A close that never ran would hold up its shard for ever.
            _ if !has_started && self.closing_window().is_some() => self.start(&[]).await,
            Ok(()) if is_skipped && self.closing_window().is_none() => verdict::skipped(&self.items),
            _ if was_stopped => smallvec![RecordOutcome::Unfinished; self.items.len()],
            Ok(()) => verdict::failed(&self.items, &Failure::retry(NEVER_RAN)),
            Err(failure) => verdict::failed(&self.items, &failure),
        }
    }

    /// Waits for a run that has outlasted its middleware: on a thread, or in a task of the middleware's.
    async fn abandoned_run(&self) -> Option<PerRecord<RecordOutcome>> {
        let mut slot = self.run.lock().await;
        match slot.take() {
            Some(run) => Some(run.await),
            None => self.progress.lock().outcomes.take(),
        }
    }

    /// `None` if `work` outlasts the call and its overtime.
    async fn in_time<O>(&self, work: impl Future<Output = O>) -> Option<O> {
        tokio::select! {
            biased;
            output = work => Some(output),
            // Boxed on first use, which keeps the future small for a call that ends without waiting.
            () = async { Box::pin(self.overtime()).await } => None,
        }
    }

    /// Nothing can interrupt a handler's thread, so the overtime begins only once the wait for that is over.
    async fn overtime(&self) {
        let awaits_thread = || self.signals.awaits_thread() && self.run.try_lock().is_err();
        self.signals.stopping().await;
        loop {
            let was_waiting = awaits_thread();
            tokio::time::sleep(OVERTIME).await;
            if !was_waiting && !awaits_thread() {
                return;
            }
        }
    }

    fn start(&self, records: &[Record<Binary>]) -> PendingOutcomes {
        let mut items = self.items.clone();
        let mut kept = records.iter().peekable();
        for (place, item) in items.iter_mut().enumerate() {
            match kept.next_if(|record| record.delivery == Some(DeliveryId(place))) {
                Some(record) => item.extensions = record.extensions.clone(),
                None if verdict::is_ready(item) => {
                    Arc::make_mut(&mut item.message).payload = Payload::Unwanted
                }
                None => {}
            }
        }
        let handler = Arc::clone(&self.layered.handler);
        let signals = self.signals.clone();
        Box::pin(async move {
            signals.threads_returned().await;
            // If the middleware has used up the time, that must cost an attempt, or it might do so for ever.
            if signals.must_stop() && !signals.was_stopped() {
                return verdict::failed(&items, &timed_out(&signals));
            }
            let _run = signals.sends().begin_run();
            handler.call(&items, &signals).await
        })
    }

    fn attach_span(&self, outcomes: &mut [RecordOutcome]) {
        let Some(span) = self.progress.lock().span.take() else { return };
        let mut failures = outcomes.iter_mut().filter_map(RecordOutcome::failure_mut).peekable();
        // The engine's own span adds nothing to the fields of its log.
        if failures.peek().is_none() || span.id() == Span::current().id() {
            return;
        }
        let span = Arc::new(CallSpan::new(span));
        failures.for_each(|failure| failure.span = Some(Arc::clone(&span)));
    }
}

#[async_trait]
impl CallTarget for LayeredCall {
    fn layers(&self) -> &[Middleware] {
        &self.layered.layers
    }

    fn signals(&self) -> &Signals {
        &self.signals
    }

    fn closing_window(&self) -> Option<&Window> {
        let message = &self.items[0].message;
        message.window.as_ref().filter(|_| message.is_window_end())
    }

    fn keep_span(&self) {
        let span = Span::current();
        let _outer = self.progress.lock().span.replace(span);
    }

    fn skip(&self) {
        self.progress.lock().is_skipped = true;
    }

    fn failure(&self, record: &Record<Binary>) -> Option<Failure> {
        let DeliveryId(place) = record.delivery?;
        self.progress.lock().outcomes.as_ref()?[place].failure().cloned()
    }

    async fn run_handler(&self, records: &[Record<Binary>]) -> Result<(), Failure> {
        let mut slot = RunSlot { run: self.run.lock().await, signals: &self.signals };
        if slot.run.is_none() {
            let mut progress = self.progress.lock();
            if progress.is_over {
                return Err(Failure::retry("the call is over, as its middleware has returned"));
            }
            if let Some(outcomes) = progress.outcomes.as_ref().filter(|outcomes| verdict::are_final(outcomes))
            {
                return verdict::summary(&self.items, outcomes);
            }
            progress.outcomes = None;
            progress.has_started = true;
        }
        let outcomes = slot.run.get_or_insert_with(|| self.start(records)).await;
        *slot.run = None;
        let summary = verdict::summary(&self.items, &outcomes);
        self.progress.lock().outcomes = Some(outcomes);
        summary
    }
}

/// Middleware may stop waiting, as a timeout does. That drops an async handler. One on a thread would go on
/// beside its own retry, so its run stays in the slot, to be awaited.
struct RunSlot<'a> {
    run: MutexGuard<'a, Option<PendingOutcomes>>,
    signals: &'a Signals,
}

impl Drop for RunSlot<'_> {
    fn drop(&mut self) {
        if !self.signals.awaits_thread() {
            *self.run = None;
        }
    }
}
