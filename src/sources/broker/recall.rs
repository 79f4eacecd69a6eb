//! Decides which held messages go back to the queue while the worker runs. It does no I/O.

use std::time::Duration;

use tokio::time::Instant;

use super::held::{Custody, HeldMessage, HeldMessages};
use crate::source::{PrefetchDemand, Token};

const GAP: Duration = Duration::from_secs(1);
const LONGEST_SHED_GAP: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct Recalls {
    next_look: Option<Instant>,
    had_surplus: bool,
    last_shed: Option<Instant>,
    /// It grows while shedding brings nothing but the same failed messages again.
    shed_gap: Duration,
}

/// How the worker stands.
#[derive(Clone, Copy)]
pub(super) struct Pressure {
    pub demand: PrefetchDemand,
    /// No more can be taken in, though the handlers could run more.
    pub is_full: bool,
    /// Otherwise only a message that is held too long is worth a new session.
    pub can_release: bool,
    pub longest_hold: Option<Duration>,
}

impl Recalls {
    pub fn wake_at(&self) -> Option<Instant> {
        self.next_look
    }

    /// A message has arrived that has never failed.
    pub fn saw_new_message(&mut self) {
        self.shed_gap = Duration::ZERO;
    }

    /// A message that turns out to be in a call is left to finish.
    pub fn due(&mut self, now: Instant, held: &HeldMessages, pressure: Pressure) -> Vec<Token> {
        if held.len() == 0 || (!pressure.can_release && pressure.longest_hold.is_none()) {
            *self = Self { next_look: None, had_surplus: false, ..*self };
            return Vec::new();
        }
        if now < *self.next_look.get_or_insert(now + GAP) {
            return Vec::new();
        }
        self.next_look = Some(now + GAP);
        let candidates =
            || held.iter().filter(|(_, it)| matches!(it.custody, Custody::Dispatch | Custody::Resting));
        let is_old =
            |it: &HeldMessage| pressure.longest_hold.is_some_and(|longest| now - it.arrived_at >= longest);
        let mut leaving: Vec<Token> =
            candidates().filter(|(_, it)| is_old(it)).map(|(token, _)| token).collect();

        if !pressure.can_release {
            return leaving;
        }
        let failed = || candidates().filter(|(_, it)| it.not_before.is_some()).map(|(token, _)| token);
        if pressure.is_full && self.may_shed(now, failed().count(), held.len()) {
            leaving.extend(failed().step_by(2));
        }
        // Dispatch starts the oldest first, so the newest are those that another worker could run sooner.
        let untried = candidates().rev().filter(|(_, it)| it.not_before.is_none()).map(|(token, _)| token);
        leaving.extend(untried.take(self.lasting_surplus(pressure.demand)));
        leaving.sort_unstable();
        leaving.dedup();
        leaving
    }

    /// Healthy traffic can fill the memory too, and then shedding would gain nothing.
    fn may_shed(&mut self, now: Instant, failed: usize, held: usize) -> bool {
        if 2 * failed < held || self.last_shed.is_some_and(|then| now - then < self.shed_gap) {
            return false;
        }
        self.last_shed = Some(now);
        self.shed_gap = (2 * self.shed_gap).clamp(GAP, LONGEST_SHED_GAP);
        true
    }

    /// Messages that were fetched while calls were quick, and have now waited through two looks.
    fn lasting_surplus(&mut self, demand: PrefetchDemand) -> usize {
        let has_surplus = demand.at_hand > 2 * demand.wanted;
        let has_lasted = std::mem::replace(&mut self.had_surplus, has_surplus) && has_surplus;
        if has_lasted { demand.at_hand - demand.wanted } else { 0 }
    }
}
