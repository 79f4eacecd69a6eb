//! Tells a bad record from an endpoint that refuses everything, since both answer 400.
//!
//! A record is proven bad when it is refused by itself, its target then accepts another, and it is refused again.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;

use parking_lot::Mutex;

use super::EncodedRecord;
use crate::record::Failure;
use crate::sinks::identity::RecordDigest;

/// Records that go to another worker are never crossed off. Forgetting them all only delays a verdict.
const MAX_SUSPECTS: usize = 100_000;
const MAX_TARGETS: usize = 10_000;
const MAX_VERDICTS: usize = 1_000;

/// Orders the starts of requests and the refusals, over all calls.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct EventNumber(pub u64);

/// The first time that a record was refused by itself.
#[derive(Clone, Copy)]
pub(super) struct LoneRefusal {
    pub at: EventNumber,
    /// Its request had been refused, and the endpoint had accepted another since. So it is more likely bad than not.
    pub is_in_search: bool,
}

#[derive(Default)]
pub(super) struct RefusalEvidence(Mutex<RefusalHistory>);

#[derive(Default)]
struct RefusalHistory {
    latest: EventNumber,
    targets: HashMap<Arc<str>, TargetHistory>,
    /// The records that were refused by themselves, and are to be retried.
    suspects: HashMap<RecordDigest, LoneRefusal>,
    /// The results of deliveries that the engine will run again, and that must not be sent again.
    verdicts: HashMap<(u64, RecordDigest), Result<(), Failure>>,
}

#[derive(Clone, Copy, Default)]
struct TargetHistory {
    /// The start of the latest request that was accepted. One that was under way at a refusal proves nothing.
    accepted: Option<EventNumber>,
    refused_alone: RefusedAlone,
}

/// The records that have been refused by themselves since the target last accepted any.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum RefusedAlone {
    #[default]
    None,
    One(RecordDigest),
    Several,
}

impl RefusalEvidence {
    pub fn next_event(&self) -> EventNumber {
        let mut history = self.0.lock();
        history.latest.0 += 1;
        history.latest
    }

    pub fn accepted(&self, record: &EncodedRecord, started: EventNumber) {
        self.update(record, |target| {
            target.accepted = target.accepted.max(Some(started));
            target.refused_alone = RefusedAlone::None;
        });
    }

    pub fn refused_alone(&self, record: &EncodedRecord) {
        let only_this = RefusedAlone::One(record.digest);
        self.update(record, |target| {
            let is_only = target.refused_alone == RefusedAlone::None || target.refused_alone == only_this;
            target.refused_alone = if is_only { only_this } else { RefusedAlone::Several };
        });
    }

    pub fn has_accepted_since(&self, record: &EncodedRecord, refusal: EventNumber) -> bool {
        self.target_of(record).accepted > Some(refusal)
    }

    pub fn seems_down(&self, record: &EncodedRecord) -> bool {
        self.target_of(record).refused_alone == RefusedAlone::Several
    }

    /// Whether its target has worked, and has refused no other record since.
    pub fn is_only_suspect(&self, record: &EncodedRecord) -> bool {
        let target = self.target_of(record);
        target.accepted.is_some() && target.refused_alone == RefusedAlone::One(record.digest)
    }

    /// Hands a record's first refusal over to the call that now has it.
    pub fn take_suspect(&self, record: &EncodedRecord) -> Option<LoneRefusal> {
        self.0.lock().suspects.remove(&record.digest)
    }

    pub fn keep_suspect(&self, record: &EncodedRecord, refusal: LoneRefusal) {
        with_room(&mut self.0.lock().suspects, MAX_SUSPECTS).insert(record.digest, refusal);
    }

    pub fn verdict(&self, record: &EncodedRecord) -> Option<Result<(), Failure>> {
        self.0.lock().verdicts.get(&(record.serial, record.digest)).cloned()
    }

    pub fn keep_verdict(&self, record: &EncodedRecord, result: Result<(), Failure>) {
        with_room(&mut self.0.lock().verdicts, MAX_VERDICTS).insert((record.serial, record.digest), result);
    }

    fn target_of(&self, record: &EncodedRecord) -> TargetHistory {
        self.0.lock().targets.get(&record.target).copied().unwrap_or_default()
    }

    fn update(&self, record: &EncodedRecord, change: impl FnOnce(&mut TargetHistory)) {
        let mut history = self.0.lock();
        change(with_room(&mut history.targets, MAX_TARGETS).entry(Arc::clone(&record.target)).or_default());
    }
}

fn with_room<K: Eq + Hash, V>(map: &mut HashMap<K, V>, most: usize) -> &mut HashMap<K, V> {
    if map.len() >= most {
        map.clear();
    }
    map
}
