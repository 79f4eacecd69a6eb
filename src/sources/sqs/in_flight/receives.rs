//! Takes in the messages of a poll.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use tokio::time::Instant;
use tracing::warn;

use super::Ledger;
use super::messages::{Fate, Hold, cost};
use crate::source::{Delivery, Partition, SourceEvent, Token, earliest};
use crate::sources::sqs::polls::Ask;
use crate::sources::sqs::received::Received;

/// Twelve hours, less the time that a call may spend on its way.
const CEILING: Duration = Duration::from_secs(12 * 60 * 60 - 10);
/// A message that did not fit stays away until the polls that were sized for smaller ones have ended.
const EXCESS_DELAY: Duration = Duration::from_secs(2);

impl Ledger {
    /// Takes in a reply. Messages past `room` bytes go straight back to the queue.
    pub fn received(
        &mut self,
        now: Instant,
        time: SystemTime,
        ask: Ask,
        messages: Vec<Received>,
        mut room: usize,
    ) {
        if messages.is_empty() {
            return;
        }
        // Nothing tells how long the reply was on its way, or lay unread in a suspended process. Order
        // needs the worst case. Without order, a wrong guess costs only a repeat.
        let hidden_since = match self.rules.is_fifo {
            true => ask.sent_at,
            false => now.min(ask.sent_at + ask.wait + Duration::from_secs(1)),
        };
        let hidden_until = self.rules.hidden_until(hidden_since, self.rules.visibility);
        if self.rules.is_fifo && hidden_until <= now {
            self.reply_lost(now);
            return warn!(
                mapping = self.telemetry.mapping(),
                messages = messages.len(),
                "a reply came so late that another worker may have its messages"
            );
        }
        let ceiling = ask.sent_at + CEILING;
        self.next_sweep = earliest([self.next_sweep, Some(hidden_since + self.rules.visibility / 2)]);
        let mut deliveries = Vec::with_capacity(messages.len());
        let mut excess = Vec::new();
        for received in messages {
            if self.absorb_duplicate(now, &received, hidden_until, ceiling) {
                continue;
            }
            let Received { message, receipt, receive_count } = received;
            let (redelivery, quiet_until) =
                self.rules.receives.judge(&message, receive_count, (now, time), self.lost_at);
            let is_alone = self.holds.is_light() || self.holds.decided() == self.holds.len();
            let must_stay = is_alone || redelivery.left == Some(0);
            let is_same_group =
                |&token: &Token| self.holds.get(token).is_some_and(|hold| hold.group == message.key);
            let is_behind_excess = self.rules.is_fifo && excess.iter().any(is_same_group);
            let stays = !is_behind_excess && (cost(&message) <= room || must_stay);
            let mut hold = Hold::new(Arc::clone(&message), receipt, hidden_until, ceiling);
            hold.quiet_until = quiet_until;
            hold.came_during_call = self.is_in_call(&hold);
            let token = self.holds.insert(hold);
            if !stays {
                excess.push(token);
                continue;
            }
            room = room.saturating_sub(cost(&message));
            deliveries.push(Delivery {
                token,
                message,
                attempt: receive_count,
                redelivery,
                partition: Partition::default(),
                expires_at: None,
            });
        }
        excess.into_iter().for_each(|token| self.decide(now, token, Fate::Show(now + EXCESS_DELAY)));
        if !deliveries.is_empty() {
            self.events.push_back(SourceEvent::Records(deliveries));
        }
    }

    /// True if this is a second copy of a message in flight. That only renews its receipt, and does not run.
    fn absorb_duplicate(
        &mut self,
        now: Instant,
        copy: &Received,
        hidden_until: Instant,
        ceiling: Instant,
    ) -> bool {
        let Some(token) = self.holds.token_of(&copy.message.id) else { return false };
        let is_in_call = self.holds.get(token).is_some_and(|hold| self.is_in_call(hold));
        let hold = self.holds.get_mut(token).expect("every id has its message");
        // It was on its way back to the queue, so this is a new delivery.
        if matches!(hold.fate, Fate::Show(_)) {
            self.forget(now, token);
            return false;
        }
        hold.receipt = Arc::clone(&copy.receipt);
        hold.hidden_until = Some(hidden_until);
        hold.ceiling = ceiling;
        hold.is_gone = false;
        if is_in_call && let Fate::Undecided(message) = &mut hold.fate {
            *message = Arc::clone(&copy.message);
            hold.came_during_call = true;
        }
        true
    }
}
