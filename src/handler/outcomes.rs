//! What a batch handler says about each of its records.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use smallvec::SmallVec;

use crate::record::{DeliveryId, Failure, Record};

/// The result of each record in a batch. A record with no outcome is retried.
///
/// ```
/// use pollwright::{Failure, Outcomes, Record};
/// # async fn charge(cents: u64) -> Result<(), Failure> { Ok(()) }
///
/// async fn charge_all(payments: Vec<Record<u64>>) -> Result<Outcomes, Failure> {
///     let mut outcomes = Outcomes::new();
///     for payment in &payments {
///         if !outcomes.is_blocked(payment) {
///             outcomes.set(payment, charge(payment.body).await);
///         }
///     }
///     Ok(outcomes)
/// }
/// ```
#[derive(Debug, Clone, Default)]
pub struct Outcomes {
    /// A whole batch may share one id, so each list is sorted by delivery. Senders may choose ids, so the
    /// hasher has a random seed.
    reported: HashMap<Arc<str>, SmallVec<[ReportedOutcome; 1]>, foldhash::fast::RandomState>,
    failed_keys: HashSet<String>,
    rest_succeeded: bool,
}

/// Names a record of a batch, and outlives it.
#[derive(Debug, Clone)]
pub(crate) struct RecordKey {
    pub id: Arc<str>,
    /// `None` for a record that was built by hand, which only its id names.
    pub delivery: Option<DeliveryId>,
}

impl RecordKey {
    pub fn of<T>(record: &Record<T>) -> Self {
        Self { id: Arc::clone(&record.message().id), delivery: record.delivery }
    }
}

#[derive(Debug, Clone)]
struct ReportedOutcome {
    /// `None` stands for every record with the id, and is always first in its list.
    delivery: Option<DeliveryId>,
    result: Result<(), Failure>,
    /// Used only by [`Outcomes::checked`].
    is_in_batch: bool,
}

impl Outcomes {
    /// No outcomes yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Every record succeeded, except those that are then set otherwise.
    pub fn all_ok() -> Self {
        Self { rest_succeeded: true, ..Self::default() }
    }

    /// Sets the outcome of a record of this call. Another record with the same id is not affected.
    /// For a record that was kept from an earlier call, use [`set_by_id`](Self::set_by_id).
    pub fn set<T>(&mut self, record: &Record<T>, result: Result<(), Failure>) {
        if let (Err(_), Some(key)) = (&result, record.ordering_key()) {
            self.failed_keys.insert(key.to_owned());
        }
        self.insert(RecordKey::of(record), result);
    }

    /// Sets an outcome by [`Record::id`], for when the record itself is gone. It holds for every record
    /// of the batch that has this id.
    ///
    /// An id that is not in the batch fails the whole batch, since some record's outcome went astray.
    pub fn set_by_id(&mut self, id: impl Into<String>, result: Result<(), Failure>) {
        self.insert(RecordKey { id: id.into().into(), delivery: None }, result);
    }

    /// Whether a record with the same ordering key has been [`set`](Self::set) as failed, so that this
    /// one has to wait. Always false on a standard queue.
    pub fn is_blocked<T>(&self, record: &Record<T>) -> bool {
        record.ordering_key().is_some_and(|key| self.failed_keys.contains(key))
    }

    /// The outcome of the record with this id, if it has one. Of several that were [`set`](Self::set), a
    /// failure comes first.
    pub fn get(&self, id: &str) -> Option<Result<(), Failure>> {
        let reported = self.reported_for(id);
        let failure = reported.iter().find(|outcome| outcome.delivery.is_some() && outcome.result.is_err());
        self.or_default(failure.or(reported.last()))
    }

    /// The outcome of one delivery, if it has one.
    pub(crate) fn of(&self, id: &str, delivery: Option<DeliveryId>) -> Option<Result<(), Failure>> {
        let reported = self.reported_for(id);
        let own = place_of(reported, delivery).or_else(|_| place_of(reported, None));
        self.or_default(own.ok().map(|place| &reported[place]))
    }

    pub(crate) fn insert(&mut self, RecordKey { id, delivery }: RecordKey, result: Result<(), Failure>) {
        let reported = self.reported.entry(id).or_default();
        if delivery.is_none() {
            reported.clear();
        }
        let outcome = ReportedOutcome { delivery, result, is_in_batch: false };
        match place_of(reported, delivery) {
            Ok(place) => reported[place] = outcome,
            Err(place) => reported.insert(place, outcome),
        }
    }

    /// Fails if there is an outcome for a record other than these.
    pub(crate) fn checked<'a>(
        mut self,
        batch: impl Iterator<Item = (&'a str, Option<DeliveryId>)>,
    ) -> Result<Self, Failure> {
        for (id, delivery) in batch {
            let Some(reported) = self.reported.get_mut(id) else { continue };
            for place in [delivery, None].map(|delivery| place_of(reported, delivery)).into_iter().flatten() {
                reported[place].is_in_batch = true;
            }
        }
        // The marks are cleared, as a wrapping handler's outcomes are checked again.
        if !self.reported.values_mut().flatten().all(|outcome| std::mem::take(&mut outcome.is_in_batch)) {
            return Err(Failure::retry("the handler gave an outcome for an id that is not in its batch"));
        }
        Ok(self)
    }

    fn reported_for(&self, id: &str) -> &[ReportedOutcome] {
        self.reported.get(id).map_or(&[], SmallVec::as_slice)
    }

    fn or_default(&self, outcome: Option<&ReportedOutcome>) -> Option<Result<(), Failure>> {
        outcome.map(|outcome| outcome.result.clone()).or(self.rest_succeeded.then_some(Ok(())))
    }
}

fn place_of(reported: &[ReportedOutcome], delivery: Option<DeliveryId>) -> Result<usize, usize> {
    reported.binary_search_by_key(&delivery, |outcome| outcome.delivery)
}

/// A batch handler that returns `Ok(())` has handled every record.
impl From<()> for Outcomes {
    fn from((): ()) -> Self {
        Self::all_ok()
    }
}
