//! How the engine tells a running call to wind down.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{SetOnce, watch};
use tokio::time::Instant;

use super::{Failure, Scope, SendCounter};

/// A call's deadline and its two signals, for synchronous and async code alike. Cheap to clone.
#[derive(Debug, Clone)]
pub struct Signals(Arc<CallSignals>);

#[derive(Debug)]
struct CallSignals {
    scope: Arc<Scope>,
    /// Set when the call really begins, which on a busy runtime is later than when it was handed over.
    deadline: Mutex<Option<Instant>>,
    stop: SetOnce<()>,
    awaited_threads: AtomicUsize,
    /// Each thread that works for the call keeps a receiver until it returns, awaited or not.
    running_threads: OnceLock<watch::Sender<()>>,
    /// Why the handler can never work, if this call has shown that.
    misuse: OnceLock<&'static str>,
    sends: SendCounter,
}

impl Signals {
    /// When the call times out.
    pub fn deadline(&self) -> Instant {
        *self.0.deadline.lock().get_or_insert_with(|| Instant::now() + self.timeout())
    }

    /// Whether the worker is shutting down.
    pub fn is_draining(&self) -> bool {
        self.0.scope.draining.initialized()
    }

    /// Whether the call must stop now: it timed out, the shutdown grace is ending, or the worker lost
    /// the visibility timeout of a FIFO group, or the lease of a shard.
    ///
    /// An async handler is dropped at that moment. This is for threads and tasks that it has started.
    pub fn must_stop(&self) -> bool {
        self.was_stopped() || Instant::now() >= self.deadline()
    }

    /// Waits until [`is_draining`](Self::is_draining).
    pub async fn draining(&self) {
        self.0.scope.draining.wait().await;
    }

    /// Waits until [`must_stop`](Self::must_stop).
    pub async fn stopping(&self) {
        while !self.must_stop() {
            let _ = tokio::time::timeout_at(self.deadline(), self.0.stop.wait()).await;
        }
    }

    pub(crate) fn new(scope: Arc<Scope>) -> Self {
        Self(Arc::new(CallSignals {
            scope,
            deadline: Mutex::default(),
            stop: SetOnce::new(),
            awaited_threads: AtomicUsize::new(0),
            running_threads: OnceLock::new(),
            misuse: OnceLock::new(),
            sends: SendCounter::default(),
        }))
    }

    pub(crate) fn detached() -> Self {
        Self::new(Arc::new(Scope::detached()))
    }

    /// The settings of the mapping that made this call. `None` for a record that was built by hand.
    pub(crate) fn settings<T: 'static>(&self) -> Option<&T> {
        self.0.scope.settings.downcast_ref()
    }

    /// New signals in this state. They keep the settings, which tell a Lambda function its event's format.
    pub(crate) fn raised(&self, is_draining: bool, must_stop: bool) -> Self {
        self.copy(self.mapping(), is_draining, must_stop)
    }

    /// New signals in the same state, for a record that was built by hand.
    pub(crate) fn of_mapping(&self, mapping: &str) -> Self {
        self.copy(mapping, self.is_draining(), self.was_stopped())
    }

    fn copy(&self, mapping: &str, is_draining: bool, must_stop: bool) -> Self {
        let settings = Arc::clone(&self.0.scope.settings);
        let scope = Scope { mapping: mapping.into(), settings, ..Scope::detached() };
        let signals = Self::new(Arc::new(scope));
        if is_draining {
            let _ = signals.0.scope.draining.set(());
        }
        if must_stop {
            signals.stop();
        }
        signals
    }

    pub(crate) fn mapping(&self) -> &str {
        &self.0.scope.mapping
    }

    pub(crate) fn stop(&self) {
        let _ = self.0.stop.set(());
    }

    /// Stops the worker, whatever a wrapper makes of the failure that this returns.
    pub(crate) fn report_misuse(&self, reason: &'static str) -> Failure {
        Failure::fatal(*self.0.misuse.get_or_init(|| reason))
    }

    pub(crate) fn misuse(&self) -> Option<Failure> {
        self.0.misuse.get().map(|&reason| Failure::fatal(reason))
    }

    pub(crate) fn sends(&self) -> &SendCounter {
        &self.0.sends
    }

    /// Whether the engine stopped the call, as opposed to its time running out.
    pub(crate) fn was_stopped(&self) -> bool {
        self.0.stop.initialized()
    }

    /// Waits for that, without starting the call's clock.
    pub(crate) async fn stopped(&self) {
        self.0.stop.wait().await;
    }

    pub(crate) fn restart_clock(&self) {
        *self.0.deadline.lock() = Some(Instant::now() + self.timeout());
    }

    pub(crate) fn timeout(&self) -> Duration {
        self.0.scope.handler_timeout
    }

    /// How long ago the deadline passed, if the call has begun and it has.
    pub(crate) fn overdue(&self, now: Instant) -> Option<Duration> {
        now.checked_duration_since((*self.0.deadline.lock())?)
    }

    /// Notes that the call's future waits for a thread, until the guard drops. Dropping that future
    /// would not stop the thread, so the engine awaits it instead.
    pub(crate) fn await_thread(&self) -> ThreadGuard<'_> {
        self.0.awaited_threads.fetch_add(1, Ordering::SeqCst);
        ThreadGuard(self)
    }

    pub(crate) fn awaits_thread(&self) -> bool {
        self.0.awaited_threads.load(Ordering::SeqCst) > 0
    }

    /// A mark for a thread to keep until it returns.
    pub(crate) fn running_thread(&self) -> watch::Receiver<()> {
        self.0.running_threads.get_or_init(watch::Sender::default).subscribe()
    }

    /// Whether a thread still works for the call, though nothing waits for its result.
    pub(crate) fn has_abandoned_thread(&self) -> bool {
        self.0.running_threads.get().is_some_and(|threads| !threads.is_closed()) && !self.awaits_thread()
    }

    /// Waits for the threads that a wrapping handler has given up on, as a timeout does.
    pub(crate) async fn threads_returned(&self) {
        if let Some(threads) = self.0.running_threads.get() {
            threads.closed().await;
        }
    }
}

pub(crate) struct ThreadGuard<'a>(&'a Signals);

impl Drop for ThreadGuard<'_> {
    fn drop(&mut self) {
        self.0.0.awaited_threads.fetch_sub(1, Ordering::SeqCst);
    }
}
