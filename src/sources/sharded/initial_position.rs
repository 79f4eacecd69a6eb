//! Turns `starting_position` into a start that can be stored.

use tokio::time::Instant;

use super::StartingPosition;
use super::stream::Start;
use crate::aws::AwsClock;

/// `None` for a time in the future.
pub(super) fn first_start(position: &StartingPosition, clock: AwsClock) -> Option<Start> {
    match position {
        StartingPosition::Latest => Some(Start::Time(clock.time)),
        StartingPosition::At(time) => (*time <= clock.at(Instant::now())).then_some(Start::Time(*time)),
        StartingPosition::TrimHorizon | StartingPosition::Kcl(_) => Some(Start::Oldest),
    }
}
