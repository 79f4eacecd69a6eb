//! Takes in the messages of a poll.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use tokio::time::Instant;
use tracing::warn;

use super::InFlight;
use super::messages::{Disposition, InFlightMessage, cost};
use crate::aws::sqs::received::Received;
use crate::source::{Delivery, Partition, SourceEvent, Token, earliest};
use crate::sources::sqs::polls::PollRequest;

/// Twelve hours, less the time that a call may spend on its way.
const CEILING: Duration = Duration::from_secs(12 * 60 * 60 - 10);
/// A message that did not fit stays away until the polls that were sized for smaller ones have ended.
const EXCESS_DELAY: Duration = Duration::from_secs(2);

impl InFlight {
    /// Takes in a reply. Messages past `room` bytes go straight back to the queue.
    pub fn received(
        &mut self,
        now: Instant,
        time: SystemTime,
        poll: PollRequest,
        messages: Vec<Received>,
        mut room: usize,
    ) {
        if messages.is_empty() {
            return;
        }
        // Nothing tells how long the reply was on its way, or lay unread in a suspended process. Order
        // needs the worst case. Without order, a wrong guess costs only a repeat.
        let hidden_since = match self.config.is_fifo {
            true => poll.sent_at,
            false => now.min(poll.sent_at + poll.wait + Duration::from_secs(1)),
        };
        let visibility_deadline = self.config.visibility_deadline(hidden_since, self.config.visibility);
        if self.config.is_fifo && visibility_deadline <= now {
            self.reply_lost(now);
            return warn!(
                mapping = self.telemetry.mapping(),
                messages = messages.len(),
                "a reply came so late that another worker may have its messages"
            );
        }
        let ceiling = poll.sent_at + CEILING;
        self.next_sweep = earliest([self.next_sweep, Some(hidden_since + self.config.visibility / 2)]);
        let mut deliveries = Vec::with_capacity(messages.len());
        let mut excess = Vec::new();
        for received in messages {
            if self.absorb_duplicate(now, &received, visibility_deadline, ceiling) {
                continue;
            }
            let Received { message, receipt, receive_count } = received;
            let (redelivery, quiet_until) =
                self.config.receives.judge(&message, receive_count, (now, time), self.lost_at);
            let is_alone = self.messages.is_light() || self.messages.settled() == self.messages.len();
            let must_stay = is_alone || redelivery.left == Some(0);
            let is_same_group =
                |&token: &Token| self.messages.get(token).is_some_and(|held| held.group == message.key);
            let is_behind_excess = self.config.is_fifo && excess.iter().any(is_same_group);
            let stays = !is_behind_excess && (cost(&message) <= room || must_stay);
            let mut held = InFlightMessage::new(Arc::clone(&message), receipt, visibility_deadline, ceiling);
            held.quiet_until = quiet_until;
            held.came_during_call = self.is_in_call(&held);
            let token = self.messages.insert(held);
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
        excess
            .into_iter()
            .for_each(|token| self.decide(now, token, Disposition::Release(now + EXCESS_DELAY)));
        if !deliveries.is_empty() {
            self.events.push_back(SourceEvent::Records(deliveries));
        }
    }

    /// True if this is a second copy of a message in flight. That only renews its receipt, and does not run.
    fn absorb_duplicate(
        &mut self,
        now: Instant,
        copy: &Received,
        visibility_deadline: Instant,
        ceiling: Instant,
    ) -> bool {
        let Some(token) = self.messages.token_of(&copy.message.id) else { return false };
        let is_in_call = self.messages.get(token).is_some_and(|held| self.is_in_call(held));
        let held = self.messages.get_mut(token).expect("every id has its message");
        // It was on its way back to the queue, so this is a new delivery.
        if matches!(held.disposition, Disposition::Release(_)) {
            self.forget(now, token);
            return false;
        }
        held.receipt = Arc::clone(&copy.receipt);
        held.visibility_deadline = Some(visibility_deadline);
        held.ceiling = ceiling;
        held.is_gone = false;
        if is_in_call && let Disposition::Unsettled(message) = &mut held.disposition {
            *message = Arc::clone(&copy.message);
            held.came_during_call = true;
        }
        true
    }
}
