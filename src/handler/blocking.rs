//! Handlers made of synchronous functions.

use std::sync::Arc;

use async_trait::async_trait;

use super::signature::SharedState;
use super::{BatchHandler, Handler, Outcomes};
use crate::record::{Failure, Record, SendOrigin, Signals};

/// Makes a handler of a synchronous function, which runs off the async threads.
///
/// One call runs at a time unless the mapping sets `concurrency`. Nothing can interrupt a thread, so
/// long work should check [`Record::must_stop`]. Until it returns, its message stays hidden.
///
/// ```
/// use pollwright::{Binary, Failure, Queue, Record, Worker, blocking};
///
/// fn checksum(file: Record<Binary>) -> Result<(), Failure> {
///     println!("{}", file.body.0.iter().map(|byte| u64::from(*byte)).sum::<u64>());
///     Ok(())
/// }
///
/// let worker = Worker::new().map(Queue::new("files").concurrency(4), blocking(checksum));
/// ```
pub fn blocking<F>(function: F) -> Blocking<F> {
    Blocking(Arc::new(function))
}

/// As [`blocking`], where the function first takes a clone of `state`, as under [`with_state`](crate::with_state).
///
/// ```
/// use std::path::PathBuf;
/// use pollwright::{Binary, Failure, Queue, Record, Worker, blocking_with_state};
///
/// fn save(folder: PathBuf, file: Record<Binary>) -> Result<(), Failure> {
///     Ok(std::fs::write(folder.join(file.id()), &file.body.0)?)
/// }
///
/// let worker = Worker::new().map(Queue::new("files"), blocking_with_state(PathBuf::from("inbox"), save));
/// ```
pub fn blocking_with_state<S, F, Input, O>(
    state: S,
    function: F,
) -> Blocking<impl Fn(Input) -> Result<O, Failure>>
where
    S: SharedState,
    F: Fn(S, Input) -> Result<O, Failure>,
{
    blocking(move |input| function(state.clone(), input))
}

/// The handler that [`blocking`] returns.
#[derive(Debug)]
pub struct Blocking<F>(Arc<F>);

#[diagnostic::do_not_recommend]
#[async_trait]
impl<T, F> Handler<T> for Blocking<F>
where
    T: Send + 'static,
    F: Fn(Record<T>) -> Result<(), Failure> + Send + Sync + 'static,
{
    async fn handle(&self, record: Record<T>) -> Result<(), Failure> {
        let function = Arc::clone(&self.0);
        on_a_thread(Some(record.signals()), move || function(record)).await
    }

    fn default_concurrency(&self) -> Option<usize> {
        Some(1)
    }
}

#[diagnostic::do_not_recommend]
#[async_trait]
impl<T, F, O> BatchHandler<T> for Blocking<F>
where
    T: Send + 'static,
    F: Fn(Vec<Record<T>>) -> Result<O, Failure> + Send + Sync + 'static,
    O: Into<Outcomes>,
{
    async fn handle_batch(&self, records: Vec<Record<T>>) -> Result<Outcomes, Failure> {
        let function = Arc::clone(&self.0);
        on_a_thread(records.first().map(Record::signals), move || function(records).map(Into::into)).await
    }

    fn default_concurrency(&self) -> Option<usize> {
        Some(1)
    }
}

async fn on_a_thread<O: Send + 'static>(
    signals: Option<Signals>,
    work: impl FnOnce() -> Result<O, Failure> + Send + 'static,
) -> Result<O, Failure> {
    let span = tracing::Span::current();
    let work = SendOrigin::carry(work);
    let _awaited = signals.as_ref().map(Signals::await_thread);
    let running = signals.as_ref().map(Signals::running_thread);
    let thread = tokio::task::spawn_blocking(move || {
        let _running = running;
        span.in_scope(work)
    });
    match thread.await {
        Ok(result) => result,
        Err(error) => Err(error.try_into_panic().map_or_else(Failure::retry, Failure::panicked)),
    }
}
