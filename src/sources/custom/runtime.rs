//! Where a custom source's code runs, so that nothing it does can stall the engine.

use std::ops::{Deref, DerefMut};
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::runtime::{self, Handle};
use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tokio::time::timeout;

use crate::config::check::Quantity;
use crate::record::{Error, panic_message};
use crate::source::SourceError;

/// A call ends itself at its deadline. If it has not this much later, its thread is blocked.
pub(super) const BLOCKED_AFTER: Duration = Duration::from_secs(1);

/// A consumer's runtime. Its thread, if it has one, ends with the last clone.
#[derive(Clone)]
pub(super) struct ConsumerRuntime(Arc<(Handle, Option<oneshot::Sender<()>>)>);

impl ConsumerRuntime {
    pub fn on_own_thread() -> Result<Self, Error> {
        let failed = |error| Error::engine(format!("cannot start a consumer's thread: {error}"));
        let (handle_sender, handle) = std::sync::mpsc::channel();
        let (stop, stopped) = oneshot::channel();
        // It is built on its thread, since a runtime may not be dropped inside another if that fails to start.
        let work = move || match runtime::Builder::new_current_thread().enable_all().build() {
            Ok(runtime) => {
                let _ = handle_sender.send(Ok(runtime.handle().clone()));
                let _ = runtime.block_on(stopped);
                runtime.shutdown_background();
            }
            Err(error) => _ = handle_sender.send(Err(error)),
        };
        std::thread::Builder::new().name("consumer".into()).spawn(work).map_err(failed)?;
        let handle = handle.recv().map_err(Error::engine)?.map_err(failed)?;
        Ok(Self(Arc::new((handle, Some(stop)))))
    }

    /// The current runtime, whose clock may be paused.
    pub fn current() -> Self {
        Self(Arc::new((Handle::current(), None)))
    }

    pub fn handle(&self) -> &Handle {
        &self.0.0
    }

    pub fn confine<T: Send>(&self, value: T) -> Confined<T> {
        Confined { value: Some(value), runtime: self.clone() }
    }

    /// Makes one call, and returns by its deadline even if the thread is blocked.
    pub async fn call<T: Send + 'static>(
        &self,
        deadline: Duration,
        call: impl Future<Output = Result<T, SourceError>> + Send + 'static,
    ) -> Result<T, SourceError> {
        let mut task = JoinSet::new();
        task.spawn_on(guarded(deadline, call), self.handle());
        match timeout(deadline + BLOCKED_AFTER, task.join_next()).await {
            Ok(Some(result)) => result?,
            Ok(None) | Err(_) => Err(SourceError::retry("the consumer is blocking its thread")),
        }
    }
}

/// Turns a panic, or the passing of the deadline, into an error.
pub(super) async fn guarded<T>(
    deadline: Duration,
    call: impl Future<Output = Result<T, SourceError>>,
) -> Result<T, SourceError> {
    match timeout(deadline, AssertUnwindSafe(call).catch_unwind()).await {
        Ok(Ok(result)) => result,
        Ok(Err(panic)) => Err(SourceError::retry(format!("it panicked: {}", panic_message(&*panic)))),
        Err(_) => Err(SourceError::retry(format!("it did not return within {}", deadline.to_toml()))),
    }
}

/// A value that is dropped on the consumer's runtime, since its `Drop` may block or panic too.
pub(super) struct Confined<T: Send + 'static> {
    value: Option<T>,
    runtime: ConsumerRuntime,
}

impl<T: Send> Confined<T> {
    /// For code that is on the consumer's runtime already. The panic hook has logged any panic.
    pub fn drop_here(mut self) {
        let _ = std::panic::catch_unwind(AssertUnwindSafe(|| self.value = None));
    }
}

impl<T: Send> Deref for Confined<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.value.as_ref().expect("only dropping takes the value")
    }
}

impl<T: Send> DerefMut for Confined<T> {
    fn deref_mut(&mut self) -> &mut T {
        self.value.as_mut().expect("only dropping takes the value")
    }
}

impl<T: Send> Drop for Confined<T> {
    fn drop(&mut self) {
        if let Some(value) = self.value.take() {
            self.runtime.handle().spawn(async move { drop(value) });
        }
    }
}
