//! The timetable of a shutdown.

use std::time::Duration;

use tokio::time::Instant;

/// The stages of a shutdown, in order.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    /// Polling stops, what has not started is released, and calls may finish.
    Drain,
    /// The remaining calls are stopped, and their records released as they return.
    Halt,
    /// Calls that would not stop are left behind, and their records released too.
    Flush,
    /// Whatever is still unsettled comes back after its visibility timeout.
    End,
}

/// How long calls and polls have, from the start of a shutdown. The rest of the grace is for settling.
pub(super) fn time_to_finish(grace: Duration) -> Duration {
    grace - Duration::from_secs(3).min(grace * 3 / 5)
}

#[derive(Default)]
pub(super) struct Timetable {
    /// The stages to come, the last first.
    stages: Vec<(Instant, Stage)>,
    has_begun: bool,
}

impl Timetable {
    pub fn begin(&mut self, now: Instant, grace: Duration) {
        let halt_at = now + time_to_finish(grace);
        let reserve = now + grace - halt_at;
        self.has_begun = true;
        self.stages = vec![
            // Just short of the grace, so that the process has gone by then.
            (halt_at + reserve * 19 / 20, Stage::End),
            (halt_at + reserve * 2 / 3, Stage::Flush),
            (halt_at, Stage::Halt),
            (now, Stage::Drain),
        ];
    }

    pub fn has_begun(&self) -> bool {
        self.has_begun
    }

    pub fn next_stage(&mut self, now: Instant) -> Option<Stage> {
        self.stages.pop_if(|(time, _)| *time <= now).map(|(_, stage)| stage)
    }

    pub fn wake_at(&self) -> Option<Instant> {
        self.stages.last().map(|&(time, _)| time)
    }
}
