//! A tumbling window: state that goes from call to call within one stretch of time, in a shard or a whole stream.

use std::any::{Any, type_name};
use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use parking_lot::Mutex;
use tokio::runtime;

/// Past this many bytes of state, Lambda ends a window early.
#[cfg(any(feature = "kinesis", feature = "dynamodb-streams", feature = "lambda"))]
pub(crate) const MAX_STATE_SIZE: usize = 1 << 20;

/// A window of one shard or of a whole stream, on a mapping with a `tumbling_window`. Cheap to clone.
#[derive(Debug, Clone)]
pub struct Window(Arc<WindowData>);

#[derive(Debug)]
struct WindowData {
    stream_arn: Arc<str>,
    #[cfg_attr(not(any(feature = "lambda", feature = "cli")), expect(dead_code))]
    consumer_arn: Option<Arc<str>>,
    /// `None` if the window spans the stream.
    shard_id: Option<Arc<str>>,
    times: [SystemTime; 2],
    /// It lives only in memory, which is why the checkpoint waits for the window's end.
    state: Mutex<Box<dyn Any + Send>>,
    /// Where the state was made.
    runtime: OnceLock<runtime::Handle>,
    history: Mutex<StateHistory>,
}

/// What has become of a window's state.
#[derive(Debug, Default)]
struct StateHistory {
    is_set: bool,
    /// One of this crate's handlers has folded records into it, and has not been asked to close it.
    is_folded: bool,
    /// It has been read since the latest attempt to close the window began.
    is_read: bool,
    met_default_close: bool,
}

impl StateHistory {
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
    /// A window with no state and an empty stream ARN, to call a handler in a unit test.
    ///
    /// ```
    /// use std::time::{Duration, UNIX_EPOCH};
    /// use pollwright::{Record, Window};
    ///
    /// let window = Window::for_shard("shardId-000000000000", UNIX_EPOCH, UNIX_EPOCH + Duration::from_secs(60));
    /// let sale = Record::new(250).with_window(&window);
    /// ```
    pub fn for_shard(shard_id: &str, start: SystemTime, end: SystemTime) -> Self {
        Self::new("".into(), None, Some(shard_id.into()), start, end)
    }

    /// As [`for_shard`](Self::for_shard), for a window that spans the stream.
    pub fn for_stream(start: SystemTime, end: SystemTime) -> Self {
        Self::new("".into(), None, None, start, end)
    }

    pub(crate) fn new(
        stream_arn: Arc<str>,
        consumer_arn: Option<Arc<str>>,
        shard_id: Option<Arc<str>>,
        start: SystemTime,
        end: SystemTime,
    ) -> Self {
        Self(Arc::new(WindowData {
            stream_arn,
            consumer_arn,
            shard_id,
            times: [start, end],
            state: Mutex::new(Box::new(())),
            runtime: OnceLock::new(),
            history: Mutex::default(),
        }))
    }

    pub(crate) fn note_default_close(&self) {
        self.0.history.lock().met_default_close = true;
    }

    /// Sets state that the caller must be asked to close, which it then says with [`Self::note_close`].
    pub(crate) fn set_folded<S: Send + 'static>(&self, state: S) {
        self.set_state(state);
        self.0.history.lock().is_folded = true;
    }

    pub(crate) fn note_close(&self) {
        self.0.history.lock().is_folded = false;
    }

    pub(crate) fn has_met_default_close(&self) -> bool {
        self.0.history.lock().met_default_close
    }

    pub(crate) fn begin_close(&self) {
        self.0.history.lock().is_read = false;
    }

    /// Whether the state never reached a close, given that the call to close has succeeded.
    pub(crate) fn is_state_lost(&self) -> bool {
        self.0.history.lock().is_lost()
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

    /// The shard that the window belongs to. It is empty if the window spans the stream.
    pub fn shard_id(&self) -> &str {
        self.0.shard_id.as_deref().unwrap_or_default()
    }

    pub(crate) fn spans_stream(&self) -> bool {
        self.0.shard_id.is_none()
    }

    /// A copy of the state that was last set, or else the default. Keep a large state in an `Arc`.
    ///
    /// # Panics
    ///
    /// If the state was set as another type, since the default would lose the window's result. `()` counts as no state.
    pub fn state<S: Clone + Default + 'static>(&self) -> S {
        self.0.history.lock().is_read = true;
        let state = self.0.state.lock();
        match state.downcast_ref::<S>() {
            Some(state) => state.clone(),
            None if (**state).is::<()>() => S::default(),
            None => panic!("the window's state was set as another type than {}", type_name::<S>()),
        }
    }

    /// Keeps this for the window's next call.
    pub fn set_state<S: Send + 'static>(&self, state: S) {
        if let Ok(runtime) = runtime::Handle::try_current() {
            let _ = self.0.runtime.set(runtime);
        }
        *self.0.state.lock() = Box::new(state);
        self.0.history.lock().is_set = true;
    }
}

// The engine is often a window's last holder, and dropping a user's state may take long, or panic.
impl Drop for WindowData {
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.get() {
            let state = std::mem::replace(self.state.get_mut(), Box::new(()));
            runtime.spawn(async move { drop(state) });
        }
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

    #[test]
    fn a_state_is_empty_at_first_and_once_it_is_cleared() {
        let window = Window::for_stream(SystemTime::UNIX_EPOCH, SystemTime::UNIX_EPOCH);
        assert_eq!(window.state::<u64>(), 0);
        window.set_state(7_u64);
        assert_eq!(window.state::<u64>(), 7);
        window.set_state(());
        assert_eq!(window.state::<u64>(), 0);
    }

    #[tokio::test]
    async fn state_is_dropped_where_it_was_set_whichever_thread_lets_go_last() {
        let (sender, mut dropped_on) = mpsc::unbounded_channel();
        let window = Window::for_stream(SystemTime::UNIX_EPOCH, SystemTime::UNIX_EPOCH);
        window.set_state(TellsItsThread(sender));
        thread::spawn(move || drop(window)).join().unwrap();
        assert_eq!(dropped_on.recv().await, Some(thread::current().id()));
    }
}
