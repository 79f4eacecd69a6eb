//! Tells whether others have succeeded since a record first failed. If so, its failures are its own.

use std::time::SystemTime;

use super::CallId;
use super::job::Job;

#[derive(Default)]
pub(super) struct Successes {
    /// Of the calls that succeeded, the last to start. An earlier one may end after an outage has begun.
    latest: Option<CallId>,
    /// The latest first receive of a record that succeeded, by the queue's clock.
    first_received_at: Option<SystemTime>,
    /// The call that showed the breaker's last opening to have been a real outage.
    recovery: Option<CallId>,
    awaits_recovery: bool,
}

impl Successes {
    pub fn add(&mut self, call: CallId, job: &Job) {
        self.latest = self.latest.max(Some(call));
        self.first_received_at = self.first_received_at.max(job.message.first_received_at());
        if job.is_excused && std::mem::take(&mut self.awaits_recovery) {
            self.recovery = Some(call);
        }
    }

    pub fn breaker_opened(&mut self) {
        self.awaits_recovery = true;
    }

    /// Notes a failure. True if the record had failed before, and another has succeeded since.
    pub fn judge(&self, call: CallId, job: &mut Job) -> bool {
        // A failure in a real outage says nothing against the record, should the dependency fall again.
        let was_in_outage = job.first_failed_call.is_some_and(|first| Some(first) < self.recovery);
        match job.first_failed_call {
            _ if job.is_known_bad => true,
            Some(first) if !was_in_outage => {
                job.is_known_bad = self.since(first);
                job.is_known_bad
            }
            first => {
                // It came back through its queue, perhaps from another worker.
                let has_returned = first.is_none() && job.attempt > 1;
                let received_at = job.message.first_received_at().filter(|_| has_returned);
                let others_succeeded = received_at.is_some() && self.first_received_at >= received_at;
                job.first_failed_call = if others_succeeded { self.latest } else { Some(call) };
                others_succeeded
            }
        }
    }

    /// Whether this call or a later one has succeeded.
    pub fn since(&self, call: CallId) -> bool {
        self.latest >= Some(call)
    }
}
