//! Tumbling windows: state that goes from call to call within one shard and one stretch of time.

use std::any::Any;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::SystemTime;

use async_trait::async_trait;
use parking_lot::Mutex;

use super::{BatchHandler, Failure, Outcomes, Record, Signals};

/// One shard's window, on a stream with a `tumbling_window`. Cheap to clone.
#[derive(Debug, Clone)]
pub struct Window(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    stream_arn: Arc<str>,
    shard_id: Arc<str>,
    times: [SystemTime; 2],
    /// It lives only in memory, which is why the checkpoint waits for the window's end.
    state: Mutex<Box<dyn Any + Send>>,
}

impl Window {
    #[cfg(feature = "kinesis")]
    pub(crate) fn new(stream_arn: Arc<str>, shard_id: Arc<str>, start: SystemTime, end: SystemTime) -> Self {
        Self(Arc::new(Shared { stream_arn, shard_id, times: [start, end], state: Mutex::new(Box::new(())) }))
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

    /// The shard. Each has windows of its own.
    pub fn shard_id(&self) -> &str {
        &self.0.shard_id
    }

    /// A copy of the state that was last set, or else the default.
    pub fn state<S: Clone + Default + 'static>(&self) -> S {
        self.0.state.lock().downcast_ref().cloned().unwrap_or_default()
    }

    /// Keeps this for the window's next call.
    pub fn set_state<S: Send + 'static>(&self, state: S) {
        *self.0.state.lock() = Box::new(state);
    }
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
        let window = records.first().and_then(Record::window).cloned();
        let window = window
            .ok_or_else(|| Failure::fatal("a windowed handler needs a stream with a `tumbling_window`"))?;
        window.set_state((self.0)(window.state(), records).await?);
        Ok(Outcomes::all_ok())
    }

    async fn close_window(&self, window: &Window, _: Signals) -> Result<(), Failure> {
        (self.1)(window.state(), window.clone()).await
    }
}
