//! Finds the calls that take so much longer than usual that they may have hung.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tokio::time::Instant;
use tracing::warn;

use super::{Dispatcher, RunningCall};
use crate::dispatch::CallId;
use crate::dispatch::in_flight::BLOCKED_AFTER;
use crate::dispatch::longest_success::LongestSuccess;

#[derive(Default)]
pub(super) struct LongCalls {
    pub longest_success: LongestSuccess,
    /// The running calls that the log has told of.
    reported: BTreeSet<CallId>,
}

impl Dispatcher {
    /// For how long a call of this route may run, and still be ordinary.
    pub(super) fn ordinary_time(&self, route: Option<usize>) -> Duration {
        let of_route = self.routes.get(route).map(|route| &route.longest_success);
        let longest = of_route.unwrap_or(&self.long_calls.longest_success).get();
        longest.map_or(self.policy.handler_timeout / 2, |longest| 2 * longest).max(BLOCKED_AFTER)
    }

    /// Logs each once, in a line for each route. A call that has a key is reported as blocking that.
    pub fn warn_of_long_calls(&mut self, now: Instant) {
        self.long_calls.reported.retain(|id| self.calls.contains_key(id));
        let is_long = |call: &RunningCall| {
            let first = &call.jobs[0];
            first.key().is_none() && now - call.started_at >= self.ordinary_time(first.route)
        };
        let mut by_route = BTreeMap::<_, BTreeSet<CallId>>::new();
        for (&id, call) in &self.calls {
            if is_long(call) && !self.long_calls.reported.contains(&id) {
                by_route.entry(call.jobs[0].route).or_default().insert(id);
            }
        }
        for (route, ids) in by_route {
            let Some(oldest) = ids.first().map(|id| &self.calls[id]) else { continue };
            warn!(
                mapping = self.telemetry.mapping(),
                route = route.zip(self.policy.routes.as_ref()).map(|(route, table)| table.name(route)),
                message_id = &*oldest.jobs[0].message.id,
                running_s = (now - oldest.started_at).as_secs(),
                calls = ids.len(),
                "a call takes unusually long; if it has hung, it keeps its place until `handler_timeout`"
            );
            self.long_calls.reported.extend(ids);
        }
    }
}
