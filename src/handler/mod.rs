//! All that a user's function sees.

mod blocking;
mod capturing;
mod middleware;
mod outcomes;
mod pointers;
mod router;
mod service;
mod signature;
mod state;
pub(crate) mod window;

use std::pin::Pin;
use std::sync::Arc;

use async_trait::async_trait;

pub use blocking::{Blocking, blocking, blocking_with_state};
pub use capturing::{Capturing, capturing};
pub use middleware::{Call, Next};
pub(crate) use middleware::{CallTarget, Middleware, any_middleware};
pub use outcomes::Outcomes;
pub(crate) use outcomes::RecordKey;
pub use router::{RouteTable, Router};
pub use service::{FromService, from_layer, from_service};
use signature::{BatchFor, HandlerFuture, RecordFor};
pub use state::{WithState, with_state};
pub use window::{WindowUse, windowed, windowed_with_state};

use crate::record::{Failure, Record, Signals, Window};

/// Handles one record a call.
///
/// Async functions and closures of the right shape implement this already. Implement it yourself to
/// keep state in a struct:
///
/// ```
/// use pollwright::{Failure, Handler, Record, Text, async_trait};
///
/// struct Greeter { greeting: String }
///
/// #[async_trait]
/// impl Handler<Text> for Greeter {
///     async fn handle(&self, name: Record<Text>) -> Result<(), Failure> {
///         println!("{}, {}", self.greeting, name.body.0);
///         Ok(())
///     }
/// }
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a handler",
    label = "expected `async fn(Record<T>) -> Result<(), Failure>`",
    note = "a function that takes `Vec<Record<T>>` goes to `map_batch` or `register_batch`",
    note = "wrap a synchronous function in `blocking(f)` or `blocking_with_state(state, f)`, and an async one that takes state first in `with_state(state, f)`"
)]
#[async_trait]
pub trait Handler<T>: Send + Sync + 'static {
    /// Handles a record. `Ok` deletes it; a [`Failure`] says what happens otherwise.
    ///
    /// The future is dropped if it outlasts the handler timeout or the shutdown grace.
    async fn handle(&self, record: Record<T>) -> Result<(), Failure>;

    /// How many calls run at once when the mapping does not say. `None` leaves it at 10.
    fn default_concurrency(&self) -> Option<usize> {
        None
    }

    /// What the engine must know of a [`Router`]. This crate's own wrappers pass it on.
    #[doc(hidden)]
    fn routes(&self) -> Option<Arc<RouteTable>> {
        None
    }
}

/// Handles a batch of records a call.
///
/// Async functions and closures implement this when they take `Vec<Record<T>>` and return
/// `Result<Outcomes, Failure>`, or `Result<(), Failure>` if the batch succeeds or fails as a whole.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a batch handler",
    label = "expected `async fn(Vec<Record<T>>) -> Result<Outcomes, Failure>`, or `Result<(), Failure>`",
    note = "a function that takes one `Record<T>` goes to `map` or `register`",
    note = "wrap a synchronous function in `blocking(f)` or `blocking_with_state(state, f)`, and an async one that takes state first in `with_state(state, f)`"
)]
#[async_trait]
pub trait BatchHandler<T>: Send + Sync + 'static {
    /// Handles a batch, which is never empty. `Err` fails all of it.
    ///
    /// Records that share an ordering key come in order. Once one of them fails, skip the rest of that
    /// key (see [`Outcomes::is_blocked`]): they come again after it, having spent no attempt.
    async fn handle_batch(&self, records: Vec<Record<T>>) -> Result<Outcomes, Failure>;

    /// Called after a tumbling window's last batch, and again until it succeeds. See [`windowed`].
    ///
    /// A mapping with a `tumbling_window` does not start unless its handler implements this, as
    /// `async fn close_window(&self, window: &Window, signals: Signals) -> Result<(), Failure>`.
    /// A handler that wraps another must pass the call on. If a window's state reaches no close, the
    /// worker stops, with the checkpoint still before that window.
    // This is the signature that `async_trait` gives that function. It is written out so that the default
    // shows itself when it is called, with no need to poll a future that might be the user's.
    fn close_window<'life0, 'life1, 'async_trait>(
        &'life0 self,
        window: &'life1 Window,
        _signals: Signals,
    ) -> Pin<Box<dyn Future<Output = Result<(), Failure>> + Send + 'async_trait>>
    where
        'life0: 'async_trait,
        'life1: 'async_trait,
        Self: 'async_trait,
    {
        window.note_default_close();
        Box::pin(std::future::ready(Ok(())))
    }

    /// Whether the handler needs tumbling windows, or cannot work with them, so that a wrong mapping does not
    /// start. A handler that wraps another passes this on.
    fn window_use(&self) -> WindowUse {
        WindowUse::default()
    }

    /// Whether bodies must come as they were sent, with SNS envelopes unopened whatever `unwrap` says.
    fn wants_raw_bodies(&self) -> bool {
        false
    }

    /// Whether this is a Lambda function, which may delete its own messages, and expects a shard in order
    /// and its aggregates whole. A handler that wraps another passes this on.
    fn is_lambda_function(&self) -> bool {
        false
    }

    /// How many calls run at once when the mapping does not say. `None` leaves it at 10.
    fn default_concurrency(&self) -> Option<usize> {
        None
    }
}

// `do_not_recommend` on these two would hide the await that keeps a future from being `Send`. Every other handler
// has it, which keeps a list of them out of each message.
#[async_trait]
impl<T, F, Fut> Handler<T> for F
where
    T: Send + 'static,
    Record<T>: RecordFor<F>,
    F: Fn(Record<T>) -> Fut + Send + Sync + 'static,
    Fut: HandlerFuture<Success = ()> + Send,
{
    async fn handle(&self, record: Record<T>) -> Result<(), Failure> {
        self(record).await
    }
}

#[async_trait]
impl<T, F, Fut, O> BatchHandler<T> for F
where
    T: Send + 'static,
    Vec<Record<T>>: BatchFor<F>,
    F: Fn(Vec<Record<T>>) -> Fut + Send + Sync + 'static,
    Fut: HandlerFuture<Success = O> + Send,
    O: Into<Outcomes>,
{
    async fn handle_batch(&self, records: Vec<Record<T>>) -> Result<Outcomes, Failure> {
        self(records).await.map(Into::into)
    }
}
