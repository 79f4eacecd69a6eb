//! A bounded queue in front of an output that may block, with a thread that empties it.

use std::cell::Cell;
use std::collections::VecDeque;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};

/// The most bytes to hold. Half is kept for the engine, so that chatty handlers cannot crowd it out.
const CAPACITY: usize = 8 << 20;
/// Above this many bytes, threads that may wait do so, and a slow reader loses nothing.
const WAIT_ABOVE: usize = 256 << 10;
/// What an entry costs beside its text.
const OVERHEAD: usize = 64;
/// An output that has not taken a line in this long is stuck, and nobody waits for it.
const STUCK_AFTER: Duration = Duration::from_secs(2);
const REPORT_EVERY: Duration = Duration::from_secs(10);

static DROPPED: AtomicU64 = AtomicU64::new(0);

/// How many lines this process has dropped, over all outputs.
pub(super) fn dropped_lines() -> u64 {
    DROPPED.load(Relaxed)
}

/// What a thread does about a full spool.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    /// Waits while the output makes progress.
    Program,
    /// Never waits.
    Engine,
    /// A spool's own thread, whose reports of dropped lines are always taken.
    Writer,
}

thread_local! {
    pub(super) static ROLE: Cell<Role> = const { Cell::new(Role::Program) };
}

pub(super) struct Spool<T> {
    /// The output, as messages for people name it.
    output: &'static str,
    write: fn(T),
    state: Mutex<SpoolState<T>>,
    has_work: Condvar,
    has_progressed: Condvar,
    has_thread: OnceLock<bool>,
}

struct SpoolState<T> {
    entries: VecDeque<(T, usize)>,
    bytes: usize,
    unreported_drops: u64,
    /// When the write under way began.
    writing_since: Option<Instant>,
}

impl<T: Send + 'static> Spool<T> {
    pub const fn new(output: &'static str, write: fn(T)) -> Self {
        let state =
            SpoolState { entries: VecDeque::new(), bytes: 0, unreported_drops: 0, writing_since: None };
        Self {
            output,
            write,
            state: Mutex::new(state),
            has_work: Condvar::new(),
            has_progressed: Condvar::new(),
            has_thread: OnceLock::new(),
        }
    }

    /// Queues an entry of `size` bytes, or drops and counts it.
    pub fn push(&'static self, entry: T, size: usize) {
        let spawn = || std::thread::Builder::new().name("pollwright-output".into()).spawn(|| self.run());
        if !self.has_thread.get_or_init(|| spawn().is_ok()) {
            return (self.write)(entry);
        }
        let size = size + OVERHEAD;
        let mut state = self.state.lock();
        let capacity = match ROLE.get() {
            Role::Program => {
                self.wait_while(&mut state, STUCK_AFTER, |state| state.bytes > WAIT_ABOVE);
                CAPACITY / 2
            }
            Role::Engine => CAPACITY,
            Role::Writer => usize::MAX,
        };
        if state.bytes > 0 && state.bytes + size > capacity {
            state.unreported_drops += 1;
            DROPPED.fetch_add(1, Relaxed);
            return;
        }
        state.bytes += size;
        state.entries.push_back((entry, size));
        self.has_work.notify_one();
    }

    /// Waits until all is written, the output is stuck, or `limit` has passed.
    pub fn flush(&self, limit: Duration) {
        let is_busy = |state: &SpoolState<T>| !state.entries.is_empty() || state.writing_since.is_some();
        self.wait_while(&mut self.state.lock(), limit, is_busy);
    }

    fn wait_while(
        &self,
        state: &mut MutexGuard<'_, SpoolState<T>>,
        limit: Duration,
        condition: impl Fn(&SpoolState<T>) -> bool,
    ) {
        let give_up_at = Instant::now() + limit;
        while condition(state) {
            let now = Instant::now();
            let until = give_up_at.min(state.writing_since.unwrap_or(now) + STUCK_AFTER);
            if now >= until {
                return;
            }
            self.has_progressed.wait_until(state, until);
        }
    }

    fn run(&self) {
        ROLE.set(Role::Writer);
        let mut state = self.state.lock();
        let mut reported_at = Instant::now();
        loop {
            let Some((entry, size)) = state.entries.pop_front() else {
                self.has_work.wait(&mut state);
                continue;
            };
            state.writing_since = Some(Instant::now());
            MutexGuard::unlocked(&mut state, || survive(|| (self.write)(entry)));
            state.bytes -= size;
            let may_report = state.entries.is_empty() || reported_at.elapsed() >= REPORT_EVERY;
            if state.unreported_drops > 0 && may_report {
                let lines = std::mem::take(&mut state.unreported_drops);
                let output = self.output;
                let report = || tracing::error!(lines, "lines were dropped, since {output} did not keep up");
                MutexGuard::unlocked(&mut state, || survive(report));
                reported_at = Instant::now();
            }
            state.writing_since = None;
            self.has_progressed.notify_all();
        }
    }
}

/// A subscriber that panics on one line must not end the thread that all later lines need.
fn survive(work: impl FnOnce()) {
    let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_output_loses_nothing_and_keeps_the_order() {
        static WRITTEN: Mutex<Vec<usize>> = Mutex::new(Vec::new());
        static SPOOL: Spool<usize> = Spool::new("the test", |number| {
            std::thread::sleep(Duration::from_millis(1));
            WRITTEN.lock().push(number);
        });
        (0..100).for_each(|number| SPOOL.push(number, CAPACITY / 10));
        SPOOL.flush(Duration::from_secs(60));
        assert_eq!(*WRITTEN.lock(), (0..100).collect::<Vec<_>>());
    }

    #[test]
    fn a_stuck_output_holds_a_bounded_amount_and_the_rest_is_counted() {
        static GATE: Mutex<usize> = Mutex::new(0);
        static SPOOL: Spool<()> = Spool::new("the test", |()| *GATE.lock() += 1);
        let gate = GATE.lock();
        let size = CAPACITY / 10 - OVERHEAD;
        (0..20).for_each(|_| SPOOL.push((), size));
        assert_eq!(SPOOL.state.lock().unreported_drops, 15);
        ROLE.set(Role::Engine);
        (0..20).for_each(|_| SPOOL.push((), size));
        SPOOL.flush(Duration::from_secs(3600));
        assert_eq!(SPOOL.state.lock().unreported_drops, 30);
        drop(gate);
        while SPOOL.state.lock().unreported_drops > 0 {
            std::thread::yield_now();
        }
        assert!(dropped_lines() >= 30 && *GATE.lock() <= 10);
    }
}
