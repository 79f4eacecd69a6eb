//! A limit on the work that one record may cause.

use std::cell::Cell;

/// The steps that are left. A step is about one comparison, or a scan of [`BYTES_A_STEP`].
///
/// Matching takes time in proportion to the record's size times the patterns', which can be seconds.
pub(crate) struct Effort(Cell<usize>);

const BYTES_A_STEP: usize = 16;

impl Effort {
    pub fn unlimited() -> Self {
        Self(Cell::new(usize::MAX))
    }

    /// What the engine's thread can spare for a record of this size: a few times the cost of receiving it.
    pub fn brief(size: usize) -> Self {
        Self(Cell::new(8192 + size))
    }

    /// False once the steps have run out. Whatever was computed is then void.
    pub(super) fn spend(&self, steps: usize) -> bool {
        self.0.set(self.0.get().saturating_sub(steps));
        !self.is_spent()
    }

    pub(super) fn scan(&self, bytes: usize) -> bool {
        self.spend(2 + bytes / BYTES_A_STEP)
    }

    pub(super) fn is_spent(&self) -> bool {
        self.0.get() == 0
    }
}
