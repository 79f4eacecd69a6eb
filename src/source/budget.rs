//! The worker's `max_buffer`, shared between its mappings.
//!
//! Half is split evenly into floors, so that no mapping can starve another. The other half is lent
//! to whoever asks, the oldest waiter first.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Context, Poll};

use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::Wakeup;

const KIB: usize = 1024;

pub(crate) struct MemoryBudget {
    floor: usize,
    lendable: usize,
    lent: usize,
    /// How far replies that are larger than expected may take the worker past its budget.
    overdraft: usize,
    accounts: Vec<Account>,
    waiters: VecDeque<usize>,
}

#[derive(Default, Clone)]
struct Account {
    used: usize,
    retry: Wakeup,
}

impl MemoryBudget {
    /// One share for each of `mappings`.
    pub fn split(bytes: usize, mappings: usize) -> impl Iterator<Item = BudgetShare> {
        let floor = bytes / 2 / mappings.max(1);
        let budget = Arc::new(Mutex::new(Self {
            floor,
            lendable: bytes - floor * mappings,
            lent: 0,
            overdraft: bytes / 4,
            accounts: vec![Account::default(); mappings],
            waiters: VecDeque::new(),
        }));
        let transit = Transit::new(bytes / 8);
        (0..mappings).map(move |index| BudgetShare {
            budget: Arc::clone(&budget),
            index,
            transit: transit.clone(),
        })
    }

    fn wake_oldest_waiter(&mut self) {
        if let Some(&oldest) = self.waiters.front() {
            self.accounts[oldest].retry.set_due(true);
        }
    }

    fn leave_line(&mut self, index: usize) {
        if let Some(place) = self.waiters.iter().position(|&waiter| waiter == index) {
            self.waiters.remove(place);
            self.wake_oldest_waiter();
        }
    }
}

/// Room for the large replies that are being read, beside the budget.
#[derive(Clone)]
pub(crate) struct Transit {
    free_kib: Arc<Semaphore>,
    all_kib: usize,
}

impl Transit {
    pub fn new(bytes: usize) -> Self {
        let all_kib = (bytes / KIB).max(1);
        Self { free_kib: Arc::new(Semaphore::new(all_kib)), all_kib }
    }

    /// Waits for room. A reply that is larger than all of it goes alone.
    pub async fn enter(&self, bytes: usize) -> SemaphorePermit<'_> {
        let kib = bytes.div_ceil(KIB).min(self.all_kib);
        self.free_kib.acquire_many(kib as u32).await.expect("the semaphore is never closed")
    }
}

/// One mapping's access to the budget.
pub(crate) struct BudgetShare {
    budget: Arc<Mutex<MemoryBudget>>,
    index: usize,
    pub transit: Transit,
}

impl BudgetShare {
    /// Records the bytes that the mapping holds or has reserved for reads.
    pub fn set_used(&self, bytes: usize) {
        let mut budget = self.budget.lock();
        let before =
            std::mem::replace(&mut budget.accounts[self.index].used, bytes).saturating_sub(budget.floor);
        let after = bytes.saturating_sub(budget.floor);
        budget.lent = budget.lent + after - before;
        if after < before {
            budget.wake_oldest_waiter();
        }
    }

    /// How many records of this size fit, up to `wanted`. If none does, the mapping joins the line.
    ///
    /// A mapping that holds nothing may always read one, or a large record would stall it for good.
    pub fn afford(&self, wanted: usize, record_size: usize) -> usize {
        let mut budget = self.budget.lock();
        let used = budget.accounts[self.index].used;
        let is_next = budget.waiters.front().is_none_or(|&oldest| oldest == self.index);
        let loan = if is_next { budget.lendable.saturating_sub(budget.lent) } else { 0 };
        let fitting = (budget.floor.saturating_sub(used) + loan) / record_size.max(1);
        let granted = fitting.max(usize::from(used == 0)).min(wanted);
        if granted > 0 {
            budget.leave_line(self.index);
        } else if !budget.waiters.contains(&self.index) {
            budget.waiters.push_back(self.index);
        }
        granted
    }

    /// What the mapping can hold, whatever the others borrow.
    #[cfg(any(feature = "kinesis", feature = "dynamodb-streams"))]
    pub fn floor(&self) -> usize {
        self.budget.lock().floor
    }

    /// What the mapping can add without borrowing.
    pub fn unused_floor(&self) -> usize {
        let budget = self.budget.lock();
        budget.floor.saturating_sub(budget.accounts[self.index].used)
    }

    /// How much of a reply that is larger than expected can be kept.
    pub fn headroom(&self) -> usize {
        let unused_floor = self.unused_floor();
        let budget = self.budget.lock();
        unused_floor + (budget.lendable + budget.overdraft).saturating_sub(budget.lent)
    }

    /// The most that this mapping could hold, if the others borrowed nothing.
    pub fn ceiling(&self) -> usize {
        let budget = self.budget.lock();
        budget.floor + budget.lendable
    }

    /// The mapping no longer wants to read.
    pub fn stop_waiting(&self) {
        self.budget.lock().leave_line(self.index);
    }

    /// Ready when a refused read is worth asking for again.
    pub fn poll_freed(&self, cx: &mut Context<'_>) -> Poll<()> {
        self.budget.lock().accounts[self.index].retry.poll(cx)
    }
}

impl Drop for BudgetShare {
    fn drop(&mut self) {
        self.stop_waiting();
        self.set_used(0);
    }
}

#[cfg(test)]
mod tests {
    use std::task::Waker;

    use super::*;

    fn shares<const N: usize>(bytes: usize) -> [BudgetShare; N] {
        let mut shares = MemoryBudget::split(bytes, N);
        std::array::from_fn(|_| shares.next().unwrap())
    }

    #[test]
    fn a_greedy_mapping_leaves_the_others_their_floor() {
        let [greedy, modest] = shares(400);
        assert_eq!(greedy.afford(1000, 10), 30);
        greedy.set_used(300);
        assert_eq!(greedy.afford(1000, 10), 0);
        assert_eq!(modest.afford(1000, 10), 10);
    }

    #[test]
    fn freed_bytes_go_to_the_oldest_waiter() {
        let [holder, first, second] = shares(600);
        holder.set_used(400);
        for waiter in [&first, &second] {
            waiter.set_used(100);
            assert_eq!(waiter.afford(1, 50), 0);
        }
        holder.set_used(350);

        assert!(first.poll_freed(&mut Context::from_waker(Waker::noop())).is_ready());
        assert_eq!(second.afford(1, 50), 0);
        assert_eq!(first.afford(1, 50), 1);
    }

    #[test]
    fn a_record_larger_than_the_budget_is_read_alone() {
        let [only] = shares(100);
        assert_eq!(only.afford(10, 500), 1);
        only.set_used(500);
        assert_eq!(only.afford(10, 500), 0);
    }

    #[test]
    fn a_mapping_that_is_served_or_stops_waiting_leaves_the_line() {
        for is_served in [true, false] {
            let [holder, first, second] = shares(600);
            holder.set_used(400);
            for waiter in [&first, &second] {
                waiter.set_used(100);
                assert_eq!(waiter.afford(1, 50), 0);
            }
            holder.set_used(0);
            if is_served {
                assert_eq!(first.afford(1, 50), 1)
            } else {
                first.stop_waiting()
            }
            assert_eq!(second.afford(1, 50), 1);
        }
    }

    #[test]
    fn a_mapping_that_ends_gives_back_its_loan() {
        let [ended, other] = shares(400);
        ended.set_used(300);
        drop(ended);
        assert_eq!(other.afford(1000, 10), 30);
    }
}
