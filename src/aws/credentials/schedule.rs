//! Decides when credentials are loaded again, and whether a call waits for that.

use std::time::Duration;

use tokio::time::Instant;

use crate::aws::ErrorKind;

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
/// A retry that no call has asked for in this time finds the failures before it out of date.
const FORGET_FAILURES_AFTER: Duration = Duration::from_secs(60);
/// Far longer than any credentials live, and short enough to add to an instant.
const MAX_LIFETIME: Duration = Duration::from_secs(365 * 24 * 60 * 60);

#[derive(Debug, Default)]
pub(super) struct RefreshSchedule {
    loaded_at: Option<Instant>,
    expires_at: Option<Instant>,
    refresh_at: Option<Instant>,
    is_refused: bool,
    failures: u32,
    /// A load has failed lately, and after the credentials expired.
    is_source_down: bool,
}

/// How long a call waits for a load that is under way.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum RefreshWait {
    No,
    AtMost(Duration),
    UntilLoaded,
}

impl RefreshSchedule {
    pub fn is_due(&self, now: Instant) -> bool {
        self.refresh_at.is_none_or(|time| now >= time)
    }

    pub fn wait(&self, now: Instant) -> RefreshWait {
        let has_expired = self.has_expired(now);
        // While their source is down, AWS may honour even expired credentials.
        if self.loaded_at.is_none() || has_expired && !self.is_source_down {
            RefreshWait::UntilLoaded
        } else if has_expired || self.is_refused {
            RefreshWait::AtMost(BRIEF_WAIT)
        } else {
            RefreshWait::No
        }
    }

    fn has_expired(&self, now: Instant) -> bool {
        self.expires_at.is_some_and(|time| now >= time)
    }

    /// A load that was due has begun.
    pub fn started(&mut self, now: Instant) {
        if self.refresh_at.is_some_and(|time| now >= time + FORGET_FAILURES_AFTER) {
            self.failures = 0;
            self.is_source_down = false;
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
            is_source_down: false,
        };
    }

    pub fn failed(&mut self, now: Instant) {
        let backoff = MIN_GAP * 2_u32.pow(self.failures.min(4));
        self.failures = self.failures.saturating_add(1);
        self.is_source_down = self.has_expired(now);
        // No call signs with expired credentials before a load has been tried for it.
        let expiry = self.expires_at.filter(|&time| time > now);
        let retry_at = now + backoff.min(MAX_BACKOFF);
        self.refresh_at = Some(expiry.map_or(retry_at, |time| time.min(retry_at)));
    }

    pub fn refused(&mut self, kind: ErrorKind) {
        let Some(loaded_at) = self.loaded_at.filter(|_| self.failures == 0) else { return };
        let gap = if kind == ErrorKind::Denied { GAP_AFTER_DENIAL } else { MIN_GAP };
        self.refresh_at = self.refresh_at.min(Some(loaded_at + gap));
        self.is_refused |= kind != ErrorKind::Denied;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn due_after(schedule: &RefreshSchedule, start: Instant) -> u64 {
        (0..).find(|&second| schedule.is_due(start + Duration::from_secs(second))).unwrap()
    }

    #[test]
    fn credentials_are_refreshed_well_before_they_expire() {
        for (lifetime, due) in [(Some(3600), 2700), (Some(60), 30), (Some(1), 1), (Some(0), 10), (None, 300)]
        {
            let mut schedule = RefreshSchedule::default();
            let now = Instant::now();
            schedule.loaded(now, lifetime.map(Duration::from_secs));
            assert_eq!(due_after(&schedule, now), due);
        }
    }

    #[test]
    fn a_call_with_expired_credentials_waits_unless_a_load_has_just_failed_since() {
        let mut schedule = RefreshSchedule::default();
        let start = Instant::now();
        let at = |seconds| start + Duration::from_secs(seconds);
        schedule.loaded(start, Some(Duration::from_secs(100)));
        (95..100).for_each(|second| schedule.failed(at(second)));
        assert_eq!(due_after(&schedule, start), 100);
        schedule.started(at(101));
        assert_eq!(schedule.wait(at(101)), RefreshWait::UntilLoaded);

        schedule.failed(at(102));
        schedule.started(at(120));
        assert_eq!(schedule.wait(at(300)), RefreshWait::AtMost(BRIEF_WAIT));
        schedule.failed(at(300));
        schedule.started(at(3600));
        assert_eq!(schedule.wait(at(3600)), RefreshWait::UntilLoaded);
    }

    #[test]
    fn a_refusal_brings_the_refresh_forward_but_does_not_cut_a_backoff_short() {
        let mut schedule = RefreshSchedule::default();
        let now = Instant::now();
        schedule.loaded(now, None);
        schedule.refused(ErrorKind::Denied);
        assert_eq!((due_after(&schedule, now), schedule.wait(now)), (20, RefreshWait::No));
        schedule.refused(ErrorKind::Credentials);
        assert_eq!((due_after(&schedule, now), schedule.wait(now)), (1, RefreshWait::AtMost(BRIEF_WAIT)));
        (0..9).for_each(|_| schedule.failed(now));
        schedule.refused(ErrorKind::Credentials);
        assert_eq!(due_after(&schedule, now), 10);
    }
}
