//! What is known of each route of a router, and how many calls each may have.
//!
//! Routes tend to have dependencies of their own, so one route's success says nothing of another's failures.

use std::time::Duration;

use tokio::time::Instant;

use super::Policy;
use super::breaker::Breaker;
use super::longest_success::LongestSuccess;
use super::successes::Successes;

/// A failing route gets one slot in this many, and a sound one leaves as many to the others.
const SLOTS_PER_SPARE: usize = 8;
/// A route is in use for this long after its last record came.
const IN_USE: Duration = Duration::from_secs(15 * 60);
/// A failure that takes this long costs the other routes a slot worth having.
const SLOW_FAILURE: Duration = Duration::from_secs(1);

/// A route is stalled when no call has returned for this many times its longest success.
const TIMES_LONGEST: u32 = 10;
const SHORTEST_STALL: Duration = Duration::from_secs(2);
/// A route that would take longer to show a stall is not watched for one.
const LONGEST_STALL: Duration = Duration::from_secs(60);
/// A stalled route starts nothing more once this many calls in a row have not returned.
const MOST_UNANSWERED: usize = 5;

/// The work that may wait in the worker for a route's own limit, before the worker stops reading.
const WORK_AHEAD: Duration = Duration::from_secs(5 * 60);
const FEWEST_AHEAD: usize = 100;

pub(super) struct RouteState {
    pub breaker: Breaker,
    pub successes: Successes,
    /// What the log last said of the breaker.
    pub is_reported_open: bool,
    limit: usize,
    running: usize,
    seen_at: Option<Instant>,
    /// The calls that have started since one last returned in good time.
    unanswered: usize,
    /// When the first of those started, or with none, when the last call returned.
    silent_since: Option<Instant>,
    pub longest_success: LongestSuccess,
    fails_slowly: bool,
}

impl RouteState {
    fn new(breaker: Breaker) -> Self {
        Self {
            breaker,
            successes: Successes::default(),
            is_reported_open: false,
            limit: usize::MAX,
            running: 0,
            seen_at: None,
            unanswered: 0,
            silent_since: None,
            longest_success: LongestSuccess::default(),
            fails_slowly: false,
        }
    }

    pub fn running(&self) -> usize {
        self.running
    }

    pub fn started(&mut self, now: Instant) {
        if self.unanswered == 0 {
            self.silent_since = Some(now);
        }
        self.running += 1;
        self.unanswered += 1;
    }

    pub fn ended(&mut self, now: Instant, took: Duration, is_done: bool) {
        self.running -= 1;
        self.unanswered = self.unanswered.min(self.running);
        self.fails_slowly = !is_done && took >= SLOW_FAILURE;
        if is_done || self.stall_time().is_none_or(|stall_time| took < stall_time) {
            self.unanswered = 0;
            self.silent_since = Some(now);
        }
        if is_done {
            self.longest_success.add(now, took);
        }
    }

    /// Until a call has succeeded, one that hangs cannot be told from one that is slow.
    fn stall_time(&self) -> Option<Duration> {
        let longest = self.longest_success.get()?;
        Some((longest * TIMES_LONGEST).max(SHORTEST_STALL)).filter(|&time| time <= LONGEST_STALL)
    }

    fn stalls_at(&self) -> Option<Instant> {
        Some(self.silent_since.filter(|_| self.running > 0)? + self.stall_time()?)
    }

    fn is_stalled(&self, now: Instant) -> bool {
        self.stalls_at().is_some_and(|time| time <= now)
    }

    pub fn is_failing(&self, now: Instant) -> bool {
        self.breaker.is_open() || self.is_stalled(now)
    }

    /// How many records may wait for this route. More would be kept from workers that could run them.
    pub fn most_waiting(&self, now: Instant) -> usize {
        match self.longest_success.get() {
            _ if self.is_failing(now) => usize::MAX,
            Some(longest) => {
                let calls_in_line = WORK_AHEAD.div_duration_f64(longest) as usize;
                calls_in_line.saturating_mul(self.limit).max(FEWEST_AHEAD)
            }
            None => FEWEST_AHEAD,
        }
    }
}

/// Empty without a router.
pub(super) struct Routes {
    states: Vec<RouteState>,
    /// The route of the last record, and of the last record before it that had another.
    latest: [Option<usize>; 2],
}

impl Routes {
    pub fn new(policy: &Policy) -> Self {
        let state = |_| RouteState::new(Breaker::new(policy.breaker, policy.backoff.initial));
        let states = policy.routes.iter().flat_map(|table| table.limits()).map(state).collect();
        let mut routes = Self { states, latest: [None; 2] };
        routes.apply_limits(policy);
        routes
    }

    /// A route's limit counts from when the mapping's `concurrency` is above it.
    pub fn apply_limits(&mut self, policy: &Policy) {
        let limits = policy.routes.iter().flat_map(|table| table.limits());
        for (state, limit) in self.states.iter_mut().zip(limits) {
            state.limit = limit.filter(|&limit| limit < policy.concurrency).unwrap_or(state.limit);
        }
    }

    pub fn get(&self, route: Option<usize>) -> Option<&RouteState> {
        self.states.get(route?)
    }

    pub fn get_mut(&mut self, route: Option<usize>) -> Option<&mut RouteState> {
        self.states.get_mut(route?)
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut RouteState> {
        self.states.iter_mut()
    }

    /// The routes whose breakers are open.
    pub fn open(&self) -> impl Iterator<Item = usize> + Clone {
        self.states.iter().enumerate().filter(|(_, state)| state.breaker.is_open()).map(|(route, _)| route)
    }

    pub fn first_open(&self) -> Option<usize> {
        self.open().next()
    }

    pub fn arrived(&mut self, now: Instant, route: usize) {
        self.states[route].seen_at = Some(now);
        if self.latest[0] != Some(route) {
            self.latest = [Some(route), self.latest[0]];
        }
    }

    /// Whether a route whose breaker is closed has had a record within this time.
    pub fn any_sound_within(&self, now: Instant, period: Duration) -> bool {
        let is_recent = |state: &RouteState| state.seen_at.is_some_and(|time| now - time < period);
        self.states.iter().any(|state| is_recent(state) && !state.breaker.is_open())
    }

    /// How many more calls the route may have, where the mapping has so many `slots`.
    pub fn room(&self, now: Instant, route: usize, slots: usize) -> usize {
        let state = &self.states[route];
        let spare = slots / SLOTS_PER_SPARE;
        let mut most = usize::MAX;
        if state.breaker.is_open() && (state.fails_slowly || self.has_company(now, route)) {
            // Two, so that a probe that hangs does not keep a new record from showing that the route works.
            most = most.min(spare.max(if slots >= 4 { 2 } else { 1 }));
        }
        if state.is_stalled(now) && self.has_company(now, route) {
            most = most.min(if state.unanswered >= MOST_UNANSWERED { state.running } else { slots - spare });
        }
        // A route that may have every slot needs no lane, and the worker has no cause to read past it.
        let most = if most >= slots { state.limit } else { most.min(state.limit) };
        most.saturating_sub(state.running)
    }

    /// Calls that hang cannot be taken back, so a route leaves a few slots unused in case its own do. If it has
    /// all the others, this is when it would count as stalled. Its next record waits for that, or for a return.
    pub fn waits_until(&self, now: Instant, route: usize, slots: usize) -> Option<Instant> {
        let state = &self.states[route];
        let spare = slots / SLOTS_PER_SPARE;
        let is_full = spare > 0 && state.running >= slots - spare && self.has_company(now, route);
        state.stalls_at().filter(|_| is_full)
    }

    fn has_company(&self, now: Instant, route: usize) -> bool {
        let other = self.latest.into_iter().flatten().find(|&other| other != route);
        self.get(other).and_then(|other| other.seen_at).is_some_and(|time| now - time < IN_USE)
    }
}
