//! What all the calls of one mapping share.

use std::fmt;

use tokio::sync::SetOnce;

use crate::source::{Mapping, MappingSettings};
use crate::sources::sqs::Queue;

/// A call reaches this through its [`Signals`](super::Signals). So a handler learns its mapping even
/// inside a user's wrapper, or when it serves several mappings.
pub(crate) struct Scope {
    pub settings: MappingSettings,
    pub draining: SetOnce<()>,
}

impl Scope {
    pub fn new(settings: MappingSettings) -> Self {
        Self { settings, draining: SetOnce::new() }
    }

    /// For a record that was built by hand.
    pub(super) fn detached() -> Self {
        Self::new(Mapping::from(Queue::new("pollwright")).0)
    }
}

// A handler may log its signals, and the settings can hold secrets.
impl fmt::Debug for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scope")
            .field("mapping", &self.settings.name())
            .field("draining", &self.draining.initialized())
            .finish_non_exhaustive()
    }
}
