//! Tumbling windows: state that goes from call to call within one shard and one stretch of time.

use std::any::Any;
use std::marker::PhantomData;
use std::sync::{Arc, OnceLock};
use std::time::{SystemTime, UNIX_EPOCH};

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::runtime;

use super::{BatchHandler, Failure, Outcomes, Record, Signals};

const NEEDS_WINDOWS: &str =
    "a `windowed` handler needs a stream with a `tumbling_window`; set one, or use a plain batch handler";
const NEVER_CLOSES: &str = "the handler does not close windows, so each `tumbling_window`'s result would be lost; \
    use `windowed`, or implement `close_window` and have every wrapper pass it on, or remove `tumbling_window`";

/// One shard's window, on a stream with a `tumbling_window`. Cheap to clone.
#[derive(Debug, Clone)]
pub struct Window(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    stream_arn: Arc<str>,
    #[cfg_attr(not(any(feature = "lambda", feature = "cli")), expect(dead_code))]
    consumer_arn: Option<Arc<str>>,
    shard_id: Arc<str>,
    times: [SystemTime; 2],
    /// It lives only in memory, which is why the checkpoint waits for the window's end.
    state: Mutex<Box<dyn Any + Send>>,
    /// Where the state was made.
    runtime: OnceLock<runtime::Handle>,
    trail: Mutex<Trail>,
}

/// What has become of a window's state.
#[derive(Debug, Default)]
struct Trail {
    is_set: bool,
    /// One of this crate's handlers has folded records into it, and has not been asked to close it.
    is_folded: bool,
    /// It has been read since the latest attempt to close the window began.
    is_read: bool,
    met_default_close: bool,
}

impl Trail {
    /// Whether the state never reached a close, given that the call to close has succeeded.
    fn is_lost(&self) -> bool {
        if self.is_folded {
            // A wrapper may take the result itself. One that passes the call on expects it to arrive.
            self.met_default_close || !self.is_read
        } else {
            self.is_set && self.met_default_close && !self.is_read
        }
    }
}

impl Window {
    pub(crate) fn new(
        stream_arn: Arc<str>,
        consumer_arn: Option<Arc<str>>,
        shard_id: Arc<str>,
        start: SystemTime,
        end: SystemTime,
    ) -> Self {
        Self(Arc::new(Shared {
            stream_arn,
            consumer_arn,
            shard_id,
            times: [start, end],
            state: Mutex::new(Box::new(())),
            runtime: OnceLock::new(),
            trail: Mutex::default(),
        }))
    }

    pub(super) fn note_default_close(&self) {
        self.0.trail.lock().met_default_close = true;
    }

    /// Sets state that the caller must be asked to close, which it then says with [`Self::note_close`].
    pub(crate) fn set_folded<S: Send + 'static>(&self, state: S) {
        self.set_state(state);
        self.0.trail.lock().is_folded = true;
    }

    pub(crate) fn note_close(&self) {
        self.0.trail.lock().is_folded = false;
    }

    /// Its first instant, by the records' arrival times.
    pub fn start(&self) -> SystemTime {
        self.0.times[0]
    }

    /// The first instant after it.
    pub fn end(&self) -> SystemTime {
        self.0.times[1]
    }

    /// The stream's ARN.
    pub fn stream_arn(&self) -> &str {
        &self.0.stream_arn
    }

    /// What a Lambda function's event names as its source.
    #[cfg(any(feature = "lambda", feature = "cli"))]
    pub(crate) fn event_source_arn(&self) -> &str {
        self.0.consumer_arn.as_ref().unwrap_or(&self.0.stream_arn)
    }

    /// The shard. Each has windows of its own.
    pub fn shard_id(&self) -> &str {
        &self.0.shard_id
    }

    /// A copy of the state that was last set, or else the default.
    pub fn state<S: Clone + Default + 'static>(&self) -> S {
        self.0.trail.lock().is_read = true;
        self.0.state.lock().downcast_ref().cloned().unwrap_or_default()
    }

    /// Keeps this for the window's next call.
    pub fn set_state<S: Send + 'static>(&self, state: S) {
        if let Ok(runtime) = runtime::Handle::try_current() {
            let _ = self.0.runtime.set(runtime);
        }
        self.0.trail.lock().is_set = true;
        *self.0.state.lock() = Box::new(state);
    }
}

// The engine is often a window's last holder, and dropping a user's state may take long, or panic.
impl Drop for Shared {
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.get() {
            let state = std::mem::replace(self.state.get_mut(), Box::new(()));
            runtime.spawn(async move { drop(state) });
        }
    }
}

/// What this crate's own handlers say about windows before the start.
#[derive(Debug, Clone, Copy, Default)]
pub struct WindowUse {
    pub(crate) is_needed: bool,
    /// Why the handler cannot work with them.
    pub(crate) refusal: Option<&'static str>,
}

/// Says what to do if the handler does not suit a mapping with, or without, a `tumbling_window`.
pub(crate) fn check<T>(handler: &impl BatchHandler<T>, has_windows: bool) -> Result<(), &'static str> {
    let WindowUse { is_needed, refusal } = handler.window_use();
    if !has_windows {
        return if is_needed { Err(NEEDS_WINDOWS) } else { Ok(()) };
    }
    if let Some(refusal) = refusal {
        return Err(refusal);
    }
    // The future is never polled, so the body of a user's `async fn` does not run.
    let probe = Window::new("".into(), None, "".into(), UNIX_EPOCH, UNIX_EPOCH);
    drop(handler.close_window(&probe, Signals::detached()));
    if probe.0.trail.lock().met_default_close { Err(NEVER_CLOSES) } else { Ok(()) }
}

/// The start cannot see through a user's wrapper. If that lets a window's state go unclosed, the worker
/// stops here, with the checkpoint still before the window.
pub(crate) async fn close<T>(
    handler: &impl BatchHandler<T>,
    window: &Window,
    signals: &Signals,
) -> Result<(), Failure> {
    window.0.trail.lock().is_read = false;
    handler.close_window(window, signals.clone()).await?;
    if window.0.trail.lock().is_lost() {
        return Err(Failure::fatal(NEVER_CLOSES));
    }
    Ok(())
}

/// Makes a batch handler of two functions: one folds each batch into the window's state, and the
/// other takes the final state when the window closes.
///
/// A call that fails leaves the state as it was. The checkpoint moves only after `close` succeeds, so
/// a crash or a deploy replays the open window from its start.
///
/// ```
/// use pollwright::{Failure, Record, Window, windowed};
///
/// async fn add(total: u64, sales: Vec<Record<u64>>) -> Result<u64, Failure> {
///     Ok(total + sales.iter().map(|sale| sale.body).sum::<u64>())
/// }
///
/// async fn report(total: u64, window: Window) -> Result<(), Failure> {
///     println!("{total} in {} until {:?}", window.shard_id(), window.end());
///     Ok(())
/// }
///
/// let handler = windowed(add, report);
/// ```
pub fn windowed<T, S, F, Folding, C, Closing>(fold: F, close: C) -> impl BatchHandler<T>
where
    T: Send + 'static,
    S: Clone + Default + Send + 'static,
    F: Fn(S, Vec<Record<T>>) -> Folding + Send + Sync + 'static,
    Folding: Future<Output = Result<S, Failure>> + Send,
    C: Fn(S, Window) -> Closing + Send + Sync + 'static,
    Closing: Future<Output = Result<(), Failure>> + Send,
{
    Windowed(fold, close, PhantomData)
}

struct Windowed<F, C, S>(F, C, PhantomData<fn(S)>);

#[async_trait]
impl<T, S, F, Folding, C, Closing> BatchHandler<T> for Windowed<F, C, S>
where
    T: Send + 'static,
    S: Clone + Default + Send + 'static,
    F: Fn(S, Vec<Record<T>>) -> Folding + Send + Sync + 'static,
    Folding: Future<Output = Result<S, Failure>> + Send,
    C: Fn(S, Window) -> Closing + Send + Sync + 'static,
    Closing: Future<Output = Result<(), Failure>> + Send,
{
    async fn handle_batch(&self, records: Vec<Record<T>>) -> Result<Outcomes, Failure> {
        let Some(first) = records.first() else { return Ok(Outcomes::all_ok()) };
        let window = first.window().cloned().ok_or_else(|| first.signals().report_misuse(NEEDS_WINDOWS))?;
        window.set_folded((self.0)(window.state(), records).await?);
        Ok(Outcomes::all_ok())
    }

    async fn close_window(&self, window: &Window, _: Signals) -> Result<(), Failure> {
        window.note_close();
        (self.1)(window.state(), window.clone()).await
    }

    fn window_use(&self) -> WindowUse {
        WindowUse { is_needed: true, refusal: None }
    }
}

#[cfg(test)]
mod tests {
    use std::thread::{self, ThreadId};

    use tokio::sync::mpsc;

    use super::*;

    struct TellsItsThread(mpsc::UnboundedSender<ThreadId>);

    impl Drop for TellsItsThread {
        fn drop(&mut self) {
            let _ = self.0.send(thread::current().id());
        }
    }

    #[tokio::test]
    async fn state_is_dropped_where_it_was_set_whichever_thread_lets_go_last() {
        let (sender, mut dropped_on) = mpsc::unbounded_channel();
        let window = Window::new("".into(), None, "".into(), UNIX_EPOCH, UNIX_EPOCH);
        window.set_state(TellsItsThread(sender));
        thread::spawn(move || drop(window)).join().unwrap();
        assert_eq!(dropped_on.recv().await, Some(thread::current().id()));
    }
}
