//! One handler call, from bytes to outcomes: decoding, the timeout, and panics.

use std::collections::HashSet;
use std::marker::PhantomData;
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;

use async_trait::async_trait;
use futures_util::FutureExt;
use smallvec::smallvec;

use super::{CallRecord, PerRecord, RecordOutcome};
use crate::handler::{BatchHandler, Handler, RouteTable, window};
use crate::payload::{Body, FieldNames};
use crate::record::{DeliveryId, Failure, Payload, Record, SendOrigin, Signals};
use crate::source::HandlerKind;

/// A handler of either kind, with its body type erased.
#[async_trait]
pub(crate) trait AnyHandler: Send + Sync {
    /// Returns an outcome for each item, in order.
    async fn call(&self, items: &[CallRecord], signals: &Signals) -> PerRecord<RecordOutcome>;
    fn kind(&self) -> HandlerKind;
    fn takes_batches(&self) -> bool {
        self.kind() != HandlerKind::Single
    }
    fn wants_raw_bodies(&self) -> bool {
        false
    }
    fn default_concurrency(&self) -> Option<usize>;
    fn body_fields(&self) -> FieldNames {
        None
    }
    /// Says what to do if the handler does not suit a mapping with, or without, a `tumbling_window`.
    fn check_windows(&self, _has_windows: bool) -> Result<(), &'static str> {
        Ok(())
    }
    /// The routes, if the handler is a router. Each call builds them anew.
    fn routes(&self) -> Option<Arc<RouteTable>> {
        None
    }
}

pub(crate) fn any_handler<T: Body>(handler: impl Handler<T>) -> Arc<dyn AnyHandler> {
    Arc::new(SingleHandler(handler, PhantomData))
}

pub(crate) fn any_batch_handler<T: Body>(handler: impl BatchHandler<T>) -> Arc<dyn AnyHandler> {
    Arc::new(BatchedHandler(handler, PhantomData))
}

struct SingleHandler<H, T>(H, PhantomData<fn(T)>);

#[async_trait]
impl<T: Body, H: Handler<T>> AnyHandler for SingleHandler<H, T> {
    async fn call(&self, items: &[CallRecord], signals: &Signals) -> PerRecord<RecordOutcome> {
        smallvec![match decode(&items[0], signals) {
            Ok(record) => {
                let work = SendOrigin::scope(signals, Some(&items[0].message), self.0.handle(record));
                supervise(signals, work).await.map_or(RecordOutcome::Unfinished, outcome_of)
            }
            Err(outcome) => outcome,
        }]
    }

    fn kind(&self) -> HandlerKind {
        HandlerKind::Single
    }

    fn default_concurrency(&self) -> Option<usize> {
        self.0.default_concurrency()
    }

    fn body_fields(&self) -> FieldNames {
        T::field_names()
    }

    fn routes(&self) -> Option<Arc<RouteTable>> {
        self.0.routes()
    }
}

struct BatchedHandler<H, T>(H, PhantomData<fn(T)>);

#[async_trait]
impl<T: Body, H: BatchHandler<T>> AnyHandler for BatchedHandler<H, T> {
    async fn call(&self, items: &[CallRecord], signals: &Signals) -> PerRecord<RecordOutcome> {
        if let (Payload::WindowEnd, Some(window)) = (&items[0].message.payload, &items[0].message.window) {
            let close = window::close(&self.0, window, signals);
            let closed = supervise(signals, SendOrigin::scope(signals, Some(&items[0].message), close)).await;
            return smallvec![closed.map_or(RecordOutcome::Unfinished, outcome_of)];
        }
        let mut outcomes = smallvec![RecordOutcome::Unfinished; items.len()];
        let mut records = Vec::with_capacity(items.len());
        let mut places = Vec::with_capacity(items.len());
        let mut blocked_keys = HashSet::new();
        for (place, item) in items.iter().enumerate() {
            let key = item.message.key.as_deref();
            if key.is_some_and(|key| blocked_keys.contains(key)) {
                continue;
            }
            match decode(item, signals) {
                Ok(mut record) => {
                    record.delivery = Some(DeliveryId(place));
                    records.push(record);
                    places.push(place);
                }
                Err(outcome) => {
                    blocked_keys.extend(key.filter(|_| !matches!(outcome, RecordOutcome::Skipped)));
                    outcomes[place] = outcome;
                }
            }
        }
        if records.is_empty() {
            return outcomes;
        }

        let id = |place: usize| &*items[place].message.id;
        let work = async {
            let only = (places.len() == 1).then(|| &items[places[0]].message);
            let reported = SendOrigin::scope(signals, only, self.0.handle_batch(records)).await;
            signals
                .misuse()
                .map_or(reported, Err)?
                .checked(places.iter().map(|&place| (id(place), Some(DeliveryId(place)))))
        };
        let Some(result) = supervise(signals, work).await else { return outcomes };
        for &place in &places {
            outcomes[place] = match &result {
                Ok(reported) => reported_outcome(reported.of(id(place), Some(DeliveryId(place))), signals),
                Err(failure) if places.len() > 1 => RecordOutcome::FailedTogether(failure.clone()),
                Err(failure) => RecordOutcome::Failed(failure.clone()),
            };
        }
        outcomes
    }

    fn kind(&self) -> HandlerKind {
        if self.0.is_lambda_function() { HandlerKind::Function } else { HandlerKind::Batch }
    }

    fn wants_raw_bodies(&self) -> bool {
        self.0.wants_raw_bodies()
    }

    fn check_windows(&self, has_windows: bool) -> Result<(), &'static str> {
        window::check(&self.0, has_windows)
    }

    fn default_concurrency(&self) -> Option<usize> {
        self.0.default_concurrency()
    }

    fn body_fields(&self) -> FieldNames {
        T::field_names()
    }
}

fn reported_outcome(reported: Option<Result<(), Failure>>, signals: &Signals) -> RecordOutcome {
    match reported {
        Some(Ok(())) => RecordOutcome::Done,
        _ if signals.was_stopped() => RecordOutcome::Unfinished,
        Some(Err(failure)) => RecordOutcome::Failed(failure),
        None => RecordOutcome::Failed(Failure::retry("the handler gave no outcome for this record")),
    }
}

fn outcome_of(result: Result<(), Failure>) -> RecordOutcome {
    result.map_or_else(RecordOutcome::Failed, |()| RecordOutcome::Done)
}

/// The record for the handler, or else the outcome that it has without one.
fn decode<T: Body>(item: &CallRecord, signals: &Signals) -> Result<Record<T>, RecordOutcome> {
    if !matches!(item.message.payload, Payload::Ready) {
        return Err(item.outcome_unhandled());
    }
    let body = std::panic::catch_unwind(AssertUnwindSafe(|| T::decode(&item.message.body)));
    match body.map_err(Failure::panicked).flatten().map_err(RecordOutcome::Failed)? {
        body if body.is_probe() => Err(RecordOutcome::Skipped),
        body => Ok(item.record(body, signals)),
    }
}

/// Runs `work` until it ends or must stop. `None` means that the engine stopped it, through no fault
/// of the record. A success counts however late it is, since repeating the work would help nobody.
async fn supervise<O>(
    signals: &Signals,
    work: impl Future<Output = Result<O, Failure>>,
) -> Option<Result<O, Failure>> {
    // Asking also starts the call's clock.
    if signals.must_stop() {
        return None;
    }
    let mut work = pin!(AssertUnwindSafe(work).catch_unwind());
    let result = tokio::select! {
        biased;
        result = &mut work => result,
        // Boxed on first use, which keeps the future small for a call that ends without waiting.
        () = async { Box::pin(signals.stopping()).await } => {
            if signals.awaits_thread() { work.await } else { Ok(Err(timed_out(signals))) }
        }
    };
    match result.map_err(Failure::panicked).flatten() {
        Err(_) if signals.was_stopped() => None,
        result => Some(result),
    }
}

pub(super) fn timed_out(signals: &Signals) -> Failure {
    Failure::retry(format!("the handler timed out after {:?}", signals.timeout()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::handler::Outcomes;
    use crate::record::{Message, QueueDetails, SourceDetails};

    /// Whether each of two records with one id is done, after a handler that reports so.
    async fn done(report: fn(&[Record<u32>], &mut Outcomes)) -> Vec<bool> {
        let item = |body: &'static str| {
            let source = SourceDetails::Queue(QueueDetails::default());
            let message = Arc::new(Message::new("same".into(), body.into(), None, source));
            CallRecord::new(message)
        };
        let handler = any_batch_handler(move |records: Vec<Record<u32>>| async move {
            let mut outcomes = Outcomes::new();
            report(&records, &mut outcomes);
            Ok(outcomes)
        });
        let outcomes = handler.call(&[item("1"), item("2")], &Signals::detached()).await;
        outcomes.iter().map(|outcome| matches!(outcome, RecordOutcome::Done)).collect()
    }

    #[tokio::test]
    async fn two_records_with_one_id_each_get_their_own_outcome() {
        let first_fails = done(|records, outcomes| {
            outcomes.set(&records[0], Err(Failure::retry("it broke")));
            outcomes.set(&records[1], Ok(()));
        });
        assert_eq!(first_fails.await, [false, true]);
        assert_eq!(done(|records, outcomes| outcomes.set(&records[0], Ok(()))).await, [true, false]);
    }

    #[tokio::test]
    async fn an_outcome_by_id_holds_for_both_and_the_later_outcome_wins() {
        let by_id_last = done(|records, outcomes| {
            outcomes.set(&records[0], Err(Failure::retry("it broke")));
            outcomes.set_by_id("same", Ok(()));
        });
        assert_eq!(by_id_last.await, [true, true]);
        let by_id_first = done(|records, outcomes| {
            outcomes.set_by_id("same", Ok(()));
            outcomes.set(&records[1], Err(Failure::retry("it broke")));
        });
        assert_eq!(by_id_first.await, [true, false]);
        let by_hand = done(|_, outcomes| outcomes.set(&Record::new(0).with_id("same"), Ok(())));
        assert_eq!(by_hand.await, [true, true]);
    }

    #[tokio::test]
    async fn a_repeated_id_does_not_hide_an_outcome_that_went_astray() {
        let astray =
            done(|_, outcomes| ["same", "other"].into_iter().for_each(|id| outcomes.set_by_id(id, Ok(()))));
        assert_eq!(astray.await, [false, false]);
    }
}
