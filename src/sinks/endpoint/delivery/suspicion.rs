//! What a call's refusals say about each of its records.
//!
//! A refused request says only that one of its records may be bad. To blame a record on that would reject good ones
//! whenever the endpoint breaks during the search. So the refusal must be one that no other record can explain.

use std::sync::Arc;

use super::{BatchDelivery, MAX_REJECTIONS_IN_A_ROW};
use crate::sinks::endpoint::RefusalCause;
use crate::sinks::endpoint::evidence::{EventNumber, LoneRefusal};

#[derive(Clone, Default)]
pub(super) struct RecordSuspicion {
    /// When it was first refused by itself, in this call or an earlier one.
    pub refused_alone: Option<LoneRefusal>,
    /// When it was first in a refused request of this call.
    first_refusal: Option<EventNumber>,
    /// The latest request with other records that was refused for its content.
    shared_refusal: Option<(EventNumber, Arc<[usize]>)>,
}

impl RecordSuspicion {
    pub fn new(refused_alone: Option<LoneRefusal>) -> Self {
        Self { refused_alone, ..Self::default() }
    }

    pub fn was_found_by_search(&self) -> bool {
        self.refused_alone.is_some_and(|refusal| refusal.is_in_search)
    }
}

impl BatchDelivery<'_> {
    pub(super) fn note_refusal(&mut self, part: &[usize], cause: RefusalCause) {
        let now = self.endpoint.evidence.next_event();
        let places = Arc::from(part);
        for &place in part {
            let has_worked_since = |at| self.endpoint.evidence.has_accepted_since(self.record(place), at);
            let is_in_search =
                part.len() == 1 && self.suspicions[place].first_refusal.is_some_and(has_worked_since);
            let suspicion = &mut self.suspicions[place];
            suspicion.first_refusal.get_or_insert(now);
            if part.len() == 1 {
                suspicion.refused_alone.get_or_insert(LoneRefusal { at: now, is_in_search });
            } else if cause != RefusalCause::Size {
                suspicion.shared_refusal = Some((now, Arc::clone(&places)));
            }
        }
    }

    /// For several records, whether the endpoint has worked since it refused them, so that halving is worthwhile.
    /// For one, whether it is to be rejected if it is refused once more.
    pub(super) fn is_proven(&self, part: &[usize]) -> bool {
        part.iter().filter(|&&place| self.ledger.is_pending(place)).all(|&place| {
            let RecordSuspicion { refused_alone, first_refusal, shared_refusal } = &self.suspicions[place];
            let has_worked_since = |at| self.endpoint.evidence.has_accepted_since(self.record(place), at);
            if part.len() > 1 {
                return first_refusal.is_some_and(has_worked_since);
            }
            let is_all_that_is_left = |(at, places): &(EventNumber, Arc<[usize]>)| {
                places.iter().all(|&other| other == place || self.ledger.is_stored(other))
                    && has_worked_since(*at)
            };
            refused_alone.is_some_and(|refusal| has_worked_since(refusal.at))
                || shared_refusal.as_ref().is_some_and(is_all_that_is_left)
        })
    }

    /// The records that an earlier call has all but proven bad. Sending them first saves a search for each.
    pub(super) fn proven_heads(&self) -> Vec<usize> {
        if self.suspicions.iter().all(|suspicion| suspicion.refused_alone.is_none()) {
            return Vec::new();
        }
        let (heads, _) = self.ledger.heads_and_followers();
        heads.into_iter().filter(|&place| self.is_proven(&[place])).take(MAX_REJECTIONS_IN_A_ROW).collect()
    }
}
