//! What a batch handler says about each of its records.

use std::collections::HashSet;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::record::{Failure, Record};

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
    /// AWS makes the ids, so a fast hash is safe. Senders choose the keys.
    by_id: FxHashMap<Arc<str>, Result<(), Failure>>,
    failed_keys: HashSet<String>,
    rest_succeeded: bool,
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

    /// Sets a record's outcome.
    pub fn set<T>(&mut self, record: &Record<T>, result: Result<(), Failure>) {
        if let (Err(_), Some(key)) = (&result, record.ordering_key()) {
            self.failed_keys.insert(key.to_owned());
        }
        self.by_id.insert(Arc::clone(&record.message().id), result);
    }

    /// Sets an outcome by [`Record::id`], for when the record itself is gone.
    ///
    /// An id that is not in the batch fails the whole batch, since some record's outcome went astray.
    pub fn set_by_id(&mut self, id: impl Into<String>, result: Result<(), Failure>) {
        self.by_id.insert(id.into().into(), result);
    }

    /// Whether a record with the same ordering key has been [`set`](Self::set) as failed, so that this
    /// one has to wait. Always false on a standard queue.
    pub fn is_blocked<T>(&self, record: &Record<T>) -> bool {
        record.ordering_key().is_some_and(|key| self.failed_keys.contains(key))
    }

    /// The outcome of the record with this id, if it has one.
    pub fn get(&self, id: &str) -> Option<Result<(), Failure>> {
        self.by_id.get(id).cloned().or(self.rest_succeeded.then_some(Ok(())))
    }

    /// Fails if there is an outcome for an id other than these.
    pub(crate) fn checked<'a>(self, ids: impl Iterator<Item = &'a str>) -> Result<Self, Failure> {
        if ids.filter(|&id| self.by_id.contains_key(id)).count() < self.by_id.len() {
            return Err(Failure::retry("the handler gave an outcome for an id that is not in its batch"));
        }
        Ok(self)
    }
}

/// A batch handler that returns `Ok(())` has handled every record.
impl From<()> for Outcomes {
    fn from((): ()) -> Self {
        Self::all_ok()
    }
}
