//! One call's share of the memory for fetched payloads.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

const KIB: usize = 1024;

/// The memory that all of a worker's calls share, counted in KiB.
#[derive(Clone)]
pub(crate) struct MemoryPool {
    free: Arc<Semaphore>,
    total: usize,
}

impl MemoryPool {
    pub fn new(bytes: usize) -> Self {
        Self { free: Arc::new(Semaphore::new(bytes / KIB)), total: bytes / KIB }
    }

    pub fn bytes(&self) -> usize {
        self.total * KIB
    }

    /// What is larger than the pool takes all of it, and so runs alone.
    fn permits(&self, bytes: usize) -> usize {
        bytes.div_ceil(KIB).min(self.total)
    }

    /// Waits its turn. Only a call that holds nothing may, or two calls could wait on each other for ever.
    pub async fn reserve(&self, bytes: usize) -> Reservation {
        let permit = Arc::clone(&self.free).acquire_many_owned(self.permits(bytes) as u32).await;
        Reservation { pool: self.clone(), permit: permit.expect("the pool is never closed") }
    }
}

pub(crate) struct Reservation {
    pool: MemoryPool,
    permit: OwnedSemaphorePermit,
}

impl Reservation {
    /// Grows to cover this many bytes, if that needs no wait.
    pub fn try_cover(&mut self, bytes: usize) -> bool {
        let lacking = self.pool.permits(bytes).saturating_sub(self.permit.num_permits());
        let more = Arc::clone(&self.pool.free).try_acquire_many_owned(lacking as u32);
        more.map(|more| self.permit.merge(more)).is_ok()
    }

    pub fn shrink_to(&mut self, bytes: usize) {
        let surplus = self.permit.num_permits().saturating_sub(self.pool.permits(bytes));
        drop(self.permit.split(surplus));
    }
}
