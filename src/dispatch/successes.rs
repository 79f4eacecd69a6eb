//! Tells whether others have succeeded since a record first failed. If so, its failures are its own.

use std::time::{Duration, SystemTime};

use tokio::time::Instant;

use super::job::Job;

/// Calls that start this close together count as having met the same conditions.
const SAME_TIME: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Successes {
    /// The latest start of a call that succeeded. A slow call may end well after an outage has begun.
    started_at: Option<Instant>,
    /// The latest first receive of a record that succeeded, by the queue's clock.
    first_received_at: Option<SystemTime>,
}

impl Successes {
    pub fn add(&mut self, started_at: Instant, job: &Job) {
        self.started_at = self.started_at.max(Some(started_at));
        self.first_received_at = self.first_received_at.max(job.first_received_at());
    }

    /// Whether the record had failed before, and another has succeeded since.
    pub fn surround(&self, job: &Job) -> bool {
        match (job.first_failed_call, job.first_received_at()) {
            (Some(failed), _) => self.started_at.is_some_and(|success| success + SAME_TIME >= failed),
            // It came back through its queue, perhaps from another worker.
            (None, Some(received)) if job.attempt > 1 => {
                self.first_received_at.is_some_and(|success| success + SAME_TIME >= received)
            }
            _ => false,
        }
    }

    /// Whether a call that started no earlier than this has succeeded.
    pub fn since(&self, time: Instant) -> bool {
        self.started_at >= Some(time)
    }
}
