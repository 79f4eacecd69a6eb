//! Bounds that ask nothing new of a handler, and are there for what the compiler says when they fail.
//!
//! `tests/engine/signatures` holds those messages.

use crate::record::{Failure, Record};

/// What an async handler returns.
#[diagnostic::on_unimplemented(
    message = "a handler must be async and return `Result<(), Failure>`",
    label = "this returns `{Self}`",
    note = "wrap a synchronous function in `blocking(f)` or `blocking_with_state(state, f)`",
    note = "`?` turns any other error into a `Failure`, as in `|record| async {{ Ok(f(record).await?) }}`",
    note = "a batch handler may also return `Result<Outcomes, Failure>`"
)]
pub trait HandlerFuture: Future<Output = Result<<Self as HandlerFuture>::Success, Failure>> {
    type Success;
}

#[diagnostic::do_not_recommend]
impl<O, F: Future<Output = Result<O, Failure>>> HandlerFuture for F {
    type Success = O;
}

/// State that every call can have a clone of.
#[diagnostic::on_unimplemented(
    message = "each call gets a clone of the state, but `{Self}` is not `Clone`",
    label = "not `Clone`",
    note = "pass `Arc::new(state)`, and have the function take `Arc<{Self}>`"
)]
pub trait SharedState: Clone {}

#[diagnostic::do_not_recommend]
impl<S: Clone> SharedState for S {}

/// The record that the function `F` takes.
#[diagnostic::on_unimplemented(
    message = "this handler must be a function of one `Record<T>`",
    label = "expected `async fn(Record<T>) -> Result<(), Failure>`",
    note = "a function that takes `Vec<Record<T>>` goes to `map_batch` or `register_batch`",
    note = "wrap a function that takes state first in `with_state(state, f)`"
)]
pub trait RecordFor<F> {}

#[diagnostic::do_not_recommend]
impl<T, F: Fn(Record<T>) -> O, O> RecordFor<F> for Record<T> {}

/// The batch that the function `F` takes.
#[diagnostic::on_unimplemented(
    message = "this batch handler must be a function of one `Vec<Record<T>>`",
    label = "expected `async fn(Vec<Record<T>>) -> Result<Outcomes, Failure>`, or `Result<(), Failure>`",
    note = "a function that takes one `Record<T>` goes to `map` or `register`",
    note = "wrap a function that takes state first in `with_state(state, f)`"
)]
pub trait BatchFor<F> {}

#[diagnostic::do_not_recommend]
impl<T, F: Fn(Vec<Record<T>>) -> O, O> BatchFor<F> for Vec<Record<T>> {}

/// Nothing implements this, so the impls below never apply. If a trait has only one impl that might, the compiler
/// reports that impl's mismatched `Fn` and leaves out the trait's own message.
pub trait Impossible {}

#[diagnostic::do_not_recommend]
impl<T, F> RecordFor<F> for Record<T> where for<'a> &'a Failure: Impossible {}

#[diagnostic::do_not_recommend]
impl<T, F> BatchFor<F> for Vec<Record<T>> where for<'a> &'a Failure: Impossible {}
