//! Under `batch_group_deletes`, keeps a FIFO group's deletes in one call.
//!
//! Those that missed it would have to wait for its reply, and the group would stay locked for another round trip.

use tokio::time::Instant;

use super::messages::Disposition;
use super::{BatchKind, InFlight};
use crate::source::{Outbox, Token};

impl InFlight {
    /// The delete waits for the rest of its group to be handled, for as long as any delete may wait.
    pub(super) fn gather_delete(&mut self, now: Instant, token: Token) {
        let Some(held) = self.messages.get(token) else { return };
        if self.messages.group_of(held).all(|member| self.is_acked(member)) {
            self.enqueue_group_deletes(token, now + Outbox::SHORT_LINGER);
        } else {
            self.gathering.push_back((now + self.config.delete_linger, token));
        }
    }

    /// Queues the deletes that have waited long enough for their groups.
    pub(super) fn stop_gathering(&mut self, now: Instant) {
        while let Some((_, token)) = self.gathering.pop_front_if(|(until, _)| *until <= now) {
            self.enqueue_group_deletes(token, now);
        }
    }

    fn enqueue_group_deletes(&mut self, token: Token, send_by: Instant) {
        let group = self.messages.get(token).into_iter().flat_map(|held| self.messages.group_of(held));
        for member in group.take_while(|&member| self.is_acked(member)).collect::<Vec<_>>() {
            self.enqueue(member, BatchKind::Delete, send_by);
        }
    }

    /// How many deletes of its group can go with this one, which is counted too.
    pub(super) fn deletes_from(&self, token: Token) -> usize {
        self.messages.group_from(token).take_while(|&member| self.is_acked(member)).count()
    }

    fn is_acked(&self, token: Token) -> bool {
        self.messages.get(token).is_some_and(|held| matches!(held.disposition, Disposition::Delete))
    }
}
