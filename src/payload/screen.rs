//! What becomes of a record, given what the filters say of it. Only a match reaches the handler.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use tokio::time::Instant;
use tracing::warn;

use super::{Effort, FilterVerdict, Filters};
use crate::config::OnExhausted;
use crate::record::{Failure, Message, Payload};
use crate::source::MappingSettings;
use crate::source::event::EventFormat;

const WARNING_GAP: Duration = Duration::from_secs(60);

pub(crate) struct Screen {
    mapping: Arc<str>,
    pub format: &'static dyn EventFormat,
    pub(super) filters: Filters,
    passes_over: bool,
    /// How many near misses have been passed over, and when that was last warned of.
    passed_over: Mutex<(u64, Option<Instant>)>,
}

impl Screen {
    pub(super) fn new(settings: &MappingSettings, filters: Filters) -> Self {
        Self {
            mapping: settings.name().into(),
            format: settings.source.event_format(),
            filters,
            passes_over: Self::passes_over(settings),
            passed_over: Mutex::default(),
        }
    }

    /// On a stream that dead-letters nothing, a reject holds up its key, and what is passed over stays.
    pub fn passes_over(settings: &MappingSettings) -> bool {
        let dead_letters = settings.dead_letter.is_some() && settings.on_exhausted == OnExhausted::DeadLetter;
        settings.source.event_format().schema().keeps_filtered_records && !dead_letters
    }

    /// Safe on the engine's thread: it gives up, with [`Payload::Unfiltered`], on a record that is slow to match.
    pub(super) fn at_once(&self, message: &Message) -> Payload {
        match self.briefly(message) {
            // Each call judges it afresh, so that its key moves on once the filter has proved itself.
            Payload::Failed(_) if self.passes_over => Payload::Unfiltered,
            payload => payload,
        }
    }

    /// For a call. A record that is slow to match gets a thread, so that other calls go on.
    pub async fn in_full(self: &Arc<Self>, mut message: Message) -> Message {
        message.payload = self.briefly(&message);
        if matches!(message.payload, Payload::Unfiltered) {
            let screen = Arc::clone(self);
            let copy = message.clone();
            let thread = tokio::task::spawn_blocking(move || screen.within(&copy, &Effort::unlimited()));
            message.payload = thread.await.unwrap_or_else(|error| Failure::retry(error).into());
        }
        message
    }

    fn briefly(&self, message: &Message) -> Payload {
        let size = message.envelope.as_ref().map_or(0, |envelope| envelope.len()) + message.size();
        self.within(message, &Effort::brief(size))
    }

    fn within(&self, message: &Message, effort: &Effort) -> Payload {
        let field = |message: &Message, name: &str| self.format.field(message, name);
        match self.filters.judge(message, &field, effort) {
            None => Payload::Unfiltered,
            Some(FilterVerdict::Match) => Payload::Ready,
            Some(FilterVerdict::Mismatch) => Payload::Unwanted,
            Some(FilterVerdict::NearMiss { reason, blames_filter: false }) if self.passes_over => {
                self.warn_of_passing_over(message, &reason);
                Payload::Unwanted
            }
            Some(FilterVerdict::NearMiss { reason, .. }) => Failure::reject(reason).into(),
        }
    }

    fn warn_of_passing_over(&self, message: &Message, reason: &str) {
        let now = Instant::now();
        let mut passed_over = self.passed_over.lock();
        let (count, warned_at) = &mut *passed_over;
        *count += 1;
        if warned_at.is_some_and(|time| now < time + WARNING_GAP) {
            return;
        }
        *warned_at = Some(now);
        let so_far = *count;
        drop(passed_over);
        warn!(
            mapping = &*self.mapping,
            message_id = &*message.id,
            arrived_at = message.sent_at().and_then(timestamp).map(tracing::field::display),
            reason,
            so_far,
            "a near miss was passed over, and is still in the stream; to replay it, fix the filter and run \
            `pollwright checkpoints reset --to` with its arrival time"
        );
    }
}

/// Cut to microseconds, so that a reset to this time never lands after the record.
fn timestamp(time: SystemTime) -> Option<jiff::Timestamp> {
    jiff::Timestamp::from_microsecond(jiff::Timestamp::try_from(time).ok()?.as_microsecond()).ok()
}
