//! What a message's receive count says about it.
//!
//! A message that kills its worker never fails: it only comes back, again and again. Restarts in an
//! outage raise the count too, but then the worker is there to space the receives out.

use std::time::{Duration, SystemTime};

use tokio::time::Instant;

use crate::SourceDetails;
use crate::handler::Message;
use crate::source::{Redelivery, Suspicion};

/// The receives past `max_attempts` in which suspects run apart, so that the innocent can finish.
const SPARE_RECEIVES: u32 = 2;
/// A redrive policy ends a crash loop in any case, so there is more room for a run of deploys.
const SPARE_RECEIVES_WITH_BACKSTOP: u32 = 6;
/// A message is allowed one more receive at 1, 4, 9 and so on of these after its first.
const STEP: Duration = Duration::from_secs(60);
/// Crashes pass through every count. One that something else ran up, such as a console, mostly misses.
const BLAME_EVERY: u32 = 4;
/// For this long, trouble with the network explains a high count better than crashes do.
const LOSS_MEMORY: Duration = Duration::from_secs(5 * 60);
/// Workers' clocks differ by a little.
const MARGIN: Duration = Duration::from_secs(2);

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct ReceiveLimits {
    /// The receive at which the queue's redrive policy delivers a message for the last time.
    pub max_receive_count: Option<u32>,
    /// Only if the worker dead-letters.
    pub max_attempts: Option<u32>,
}

/// Until when a message must stay hidden, for its return not to look like a crash.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Quiet {
    pub if_released: Option<Instant>,
    /// This leaves one receive more, since a dead worker's open poll may swallow one.
    pub if_killed: Option<Instant>,
}

impl ReceiveLimits {
    /// `lost_at` is when this worker last lost a reply or a message, which raises counts too.
    pub fn judge(
        &self,
        message: &Message,
        count: u32,
        (now, time): (Instant, SystemTime),
        lost_at: Option<Instant>,
    ) -> (Redelivery, Quiet) {
        let left = self.max_receive_count.map(|most| most.saturating_sub(count));
        let Some(max_attempts) = self.max_attempts.filter(|&most| count > most) else {
            return (Redelivery { left, suspicion: Suspicion::None }, Quiet::default());
        };
        let mut redelivery = Redelivery { left, suspicion: Suspicion::Some };
        // A message that SQS moved here has brought its count from another queue.
        let first_received_at = match &message.source {
            SourceDetails::Queue(queue) if queue.dead_letter_source_arn.is_none() => queue.first_received_at,
            _ => return (redelivery, Quiet::default()),
        };
        let age = first_received_at.and_then(|first| time.duration_since(first).ok()).unwrap_or_default();
        let steps = age.div_duration_f64(STEP).sqrt() as u32;
        let spare = if left.is_some() { SPARE_RECEIVES_WITH_BACKSTOP } else { SPARE_RECEIVES };
        let allowed = max_attempts + spare + steps;
        let excess = |count: u32| count.saturating_sub(allowed) % BLAME_EVERY;
        let is_explained = lost_at.is_some_and(|then| now - then < age.min(LOSS_MEMORY));
        if excess(count) == 1 && !is_explained {
            redelivery.suspicion = Suspicion::Strong;
        }
        let until_allowed = |receives: u32| {
            let missing = excess(count.saturating_add(receives));
            let wait = (STEP * (steps + missing).pow(2)).saturating_sub(age);
            (1..=receives).contains(&missing).then(|| now + wait + MARGIN)
        };
        (redelivery, Quiet { if_released: until_allowed(1), if_killed: until_allowed(2) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::QueueDetails;

    fn judge(count: u32, age_s: u64) -> (Suspicion, Option<u64>) {
        let first = SystemTime::UNIX_EPOCH;
        let details = QueueDetails { first_received_at: Some(first), ..QueueDetails::default() };
        let message = Message::new("m".into(), "body".into(), None, SourceDetails::Queue(details));
        let limits = ReceiveLimits { max_receive_count: None, max_attempts: Some(5) };
        let now = Instant::now();
        let (redelivery, quiet) =
            limits.judge(&message, count, (now, first + Duration::from_secs(age_s)), None);
        (redelivery.suspicion, quiet.if_released.map(|until| (until - now).as_secs()))
    }

    #[test]
    fn suspicion_begins_past_the_last_attempt_and_is_strong_after_two_spare_receives() {
        let suspicions = [5, 6, 7, 8, 9, 12].map(|count| judge(count, 10).0);
        use Suspicion::*;
        assert_eq!(suspicions, [None, Some, Some, Strong, Some, Strong]);
    }

    #[test]
    fn waiting_as_told_keeps_the_next_receive_from_looking_like_a_crash() {
        let mut age = 0;
        for count in 1..40 {
            let (suspicion, wait) = judge(count, age);
            assert_ne!(suspicion, Suspicion::Strong, "receive {count}");
            age += wait.unwrap_or(0);
        }
        assert_eq!(age, 33 * 33 * 60 + 2);
    }
}
