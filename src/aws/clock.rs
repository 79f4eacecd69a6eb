//! The local clock, corrected to AWS's. AWS refuses a signature whose time is five minutes off.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use aws_smithy_async::time::{SharedTimeSource, TimeSource};
use aws_smithy_types::DateTime;
use tracing::warn;

/// A smaller difference is no reason for a refusal, and may be only the reply's delay.
const TOLERANCE_SECONDS: u64 = 60;

/// Clones share the correction.
#[derive(Debug, Clone)]
pub(super) struct CorrectedClock {
    local: SharedTimeSource,
    /// How many seconds AWS's clock is ahead of the local one.
    offset: Arc<AtomicI64>,
}

impl CorrectedClock {
    pub fn new(local: SharedTimeSource) -> Self {
        Self { local, offset: Arc::default() }
    }

    pub fn offset(&self) -> i64 {
        self.offset.load(Relaxed)
    }

    /// Adopts the `date` of a reply, and returns true, if a request signed at `signed_offset` was far off.
    pub fn correct(&self, signed_offset: i64, date: DateTime) -> bool {
        let offset = date.secs() - DateTime::from(self.local.now()).secs();
        if offset.abs_diff(signed_offset) <= TOLERANCE_SECONDS {
            return false;
        }
        if self.offset.swap(offset, Relaxed).abs_diff(offset) > TOLERANCE_SECONDS {
            warn!(
                aws_ahead_s = offset,
                "the gap between the local clock and AWS's has changed; signing by AWS's"
            );
        }
        true
    }
}

impl TimeSource for CorrectedClock {
    fn now(&self) -> SystemTime {
        let local = self.local.now();
        let offset = self.offset();
        let gap = Duration::from_secs(offset.unsigned_abs());
        let corrected = if offset < 0 { local.checked_sub(gap) } else { local.checked_add(gap) };
        corrected.unwrap_or(local)
    }
}
