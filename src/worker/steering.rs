//! What the program and its operators have told one mapping to do.

use tokio::sync::oneshot;

use crate::dispatch::{Census, LiveLimits, SkipOrder, SkipProgress};
use crate::telemetry::MappingHealth;

/// Who has paused a mapping. It runs only when none of them has.
#[derive(Debug, Clone, Copy)]
pub(super) enum Pauser {
    Handle,
    ScaleInProtection,
    MappingHandle,
    Fleet,
    /// The control table has not answered since the start.
    #[cfg_attr(not(feature = "dynamodb"), expect(dead_code))]
    UnknownOverrides,
}

#[derive(Debug)]
pub(super) enum MappingCommand {
    Pause(Pauser, bool),
    SetConcurrency(Option<usize>),
    SetRateLimit(Option<f64>),
    #[cfg_attr(not(feature = "dynamodb"), expect(dead_code))]
    Override {
        is_paused: bool,
        limits: LiveLimits,
        skips: Vec<SkipOrder>,
    },
    /// Asks for a view that lists at most this many records.
    Inspect(usize, oneshot::Sender<LoopView>),
    Shutdown {
        grace: std::time::Duration,
    },
}

#[derive(Default)]
pub(super) struct Steering {
    pauses: [bool; 5],
    pub in_code: LiveLimits,
    pub by_fleet: LiveLimits,
}

impl Steering {
    pub fn set_paused(&mut self, by: Pauser, is_paused: bool) {
        self.pauses[by as usize] = is_paused;
    }

    pub fn is_paused(&self) -> bool {
        self.pauses.contains(&true)
    }

    /// An operator wins, since the program may be what has gone wrong.
    pub fn limits(&self) -> LiveLimits {
        self.by_fleet.or(self.in_code)
    }
}

/// A mapping between two turns of its loop.
#[derive(Debug)]
#[cfg_attr(not(feature = "dynamodb"), expect(dead_code))]
pub(super) struct LoopView {
    pub health: MappingHealth,
    pub census: Census,
    pub concurrency: usize,
    pub rate_limit: Option<f64>,
    pub can_dead_letter: bool,
    pub lease_holder: Option<(std::sync::Arc<str>, usize)>,
    pub skips: Vec<(SkipOrder, SkipProgress)>,
}
