//! Decides when credentials are loaded again, and whether a call waits for that.

use std::time::Duration;

use tokio::time::Instant;

use crate::aws::Class;

/// How long before they expire credentials are refreshed, if they live long enough.
const REFRESH_AHEAD: Duration = Duration::from_secs(15 * 60);
/// How often credentials with no expiry are loaded again, since their file may have been rewritten.
const RELOAD_EVERY: Duration = Duration::from_secs(5 * 60);
/// The least time between loads.
const MIN_GAP: Duration = Duration::from_secs(1);
const MAX_BACKOFF: Duration = Duration::from_secs(10);
/// A revoked session is denied access, but so are sound credentials that lack a permission.
const GAP_AFTER_DENIAL: Duration = Duration::from_secs(20);
/// How long a call waits for new credentials, if it may still pass with those in hand.
const BRIEF_WAIT: Duration = Duration::from_millis(500);
/// Far longer than any credentials live, and short enough to add to an instant.
const MAX_LIFETIME: Duration = Duration::from_secs(365 * 24 * 60 * 60);

#[derive(Debug, Default)]
pub(super) struct Schedule {
    loaded_at: Option<Instant>,
    expires_at: Option<Instant>,
    refresh_at: Option<Instant>,
    is_refused: bool,
    failures: u32,
}

/// How long a call waits for a load that is under way.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Wait {
    No,
    AtMost(Duration),
    UntilLoaded,
}

impl Schedule {
    pub fn is_due(&self, now: Instant) -> bool {
        self.refresh_at.is_none_or(|time| now >= time)
    }

    pub fn wait(&self, now: Instant) -> Wait {
        let has_expired = self.expires_at.is_some_and(|time| now >= time);
        // While their source is down, AWS may honour even expired credentials.
        if self.loaded_at.is_none() || has_expired && self.failures == 0 {
            Wait::UntilLoaded
        } else if has_expired || self.is_refused {
            Wait::AtMost(BRIEF_WAIT)
        } else {
            Wait::No
        }
    }

    /// `lifetime` is what is left of it, if the credentials expire.
    pub fn loaded(&mut self, now: Instant, lifetime: Option<Duration>) {
        let lifetime = lifetime.map(|lifetime| lifetime.min(MAX_LIFETIME));
        let refresh_in = match lifetime {
            None => RELOAD_EVERY,
            Some(Duration::ZERO) => MAX_BACKOFF,
            Some(lifetime) => (lifetime - REFRESH_AHEAD.min(lifetime / 2)).max(MIN_GAP),
        };
        *self = Self {
            loaded_at: Some(now),
            // Credentials that arrive expired point to a wrong clock, so waiting for others would not help.
            expires_at: lifetime.filter(|lifetime| !lifetime.is_zero()).map(|lifetime| now + lifetime),
            refresh_at: Some(now + refresh_in),
            is_refused: false,
            failures: 0,
        };
    }

    pub fn failed(&mut self, now: Instant) {
        let backoff = MIN_GAP * 2_u32.pow(self.failures.min(4));
        self.failures = self.failures.saturating_add(1);
        self.refresh_at = Some(now + backoff.min(MAX_BACKOFF));
    }

    pub fn refused(&mut self, class: Class) {
        let Some(loaded_at) = self.loaded_at.filter(|_| self.failures == 0) else { return };
        let gap = if class == Class::Denied { GAP_AFTER_DENIAL } else { MIN_GAP };
        self.refresh_at = self.refresh_at.min(Some(loaded_at + gap));
        self.is_refused |= class != Class::Denied;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn due_after(schedule: &Schedule, start: Instant) -> u64 {
        (0..).find(|&second| schedule.is_due(start + Duration::from_secs(second))).unwrap()
    }

    #[test]
    fn credentials_are_refreshed_well_before_they_expire() {
        for (lifetime, due) in [(Some(3600), 2700), (Some(60), 30), (Some(1), 1), (Some(0), 10), (None, 300)]
        {
            let (mut schedule, now) = (Schedule::default(), Instant::now());
            schedule.loaded(now, lifetime.map(Duration::from_secs));
            assert_eq!(due_after(&schedule, now), due);
        }
    }

    #[test]
    fn a_refusal_brings_the_refresh_forward_but_does_not_cut_a_backoff_short() {
        let (mut schedule, now) = (Schedule::default(), Instant::now());
        schedule.loaded(now, None);
        schedule.refused(Class::Denied);
        assert_eq!((due_after(&schedule, now), schedule.wait(now)), (20, Wait::No));
        schedule.refused(Class::Credentials);
        assert_eq!((due_after(&schedule, now), schedule.wait(now)), (1, Wait::AtMost(BRIEF_WAIT)));
        (0..9).for_each(|_| schedule.failed(now));
        schedule.refused(Class::Credentials);
        assert_eq!(due_after(&schedule, now), 10);
    }
}
