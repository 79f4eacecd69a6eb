//! Promise 4. Every call has a deadline, no passing fault ends a worker, all drains once the faults stop,
//! and health tells how things are.

use std::collections::BTreeMap;
use std::time::Duration;

use pollwright::MappingState;
use pollwright::sim::Operation;

use super::story::Story;
use super::{Verdict, require};
use crate::history::{Fact, Turn};
use crate::scenario::{millis, secs};
use crate::weather::Mishap;

/// A long poll's wait, and five seconds.
const LONGEST_REQUEST: Duration = millis(25_010);
/// With the long poll that showed them dead, a worker has left its silent connections within 35 s.
const LONGEST_ON_DEAD_POOL: Duration = secs(10);
/// This many failures in a row, of a call that a worker cannot do without, must show in its health.
const FAILURES_TO_SHOW: usize = 3;

pub fn check(story: &Story<'_>) -> Verdict {
    require!(story.time_of(&Fact::Drained).is_some(), story.end(), "the source has not drained");
    for request in story.requests.values() {
        let allowed = request.span.start..request.span.start + LONGEST_REQUEST;
        let is_late =
            request.span.end.min(story.end()) > allowed.end && !story.was_still(request.worker, &allowed);
        require!(!is_late, allowed.start, "worker {} waited on for {:?}", request.worker, request.operation);
    }
    for call in story.calls.values() {
        let allowed = call.span.start + story.scenario.workers[call.worker].handler_timeout + millis(10);
        let is_late = call.span.end.min(story.end()) > allowed && !story.was_still(call.worker, &call.span);
        require!(!is_late, allowed, "the call of {:?} outlasted its timeout", call.records);
    }
    check_lives(story)?;
    check_pools(story)?;
    check_health(story)
}

fn check_lives(story: &Story<'_>) -> Verdict {
    let mut exits = BTreeMap::new();
    for (at, fact) in story.facts() {
        match *fact {
            Fact::Worker { worker, turn: Turn::Exited(ref result) } => {
                require!(
                    result.is_ok() && story.was_leaving(worker, at),
                    at,
                    "worker {worker} ended: {result:?}"
                );
                exits.insert(worker, at);
            }
            // A start is retried for half a minute.
            Fact::Worker { worker, turn: Turn::NeverStarted(ref error) } => {
                let mut own = story.requests.values().filter(|request| request.worker == worker);
                let first_fault = own.find(|request| request.mishap.is_some()).map_or(at, |it| it.span.start);
                require!(at - first_fault >= secs(29), at, "worker {worker} gave up its start: {error}");
            }
            _ => {}
        }
    }
    for (worker, life) in story.lives.iter().enumerate() {
        let Some(signalled_at) = life.signalled_at else { continue };
        let grace = signalled_at..signalled_at + story.scenario.workers[worker].grace;
        let is_in_time =
            exits.get(&worker).is_some_and(|&at| at <= grace.end) || story.was_still(worker, &grace);
        require!(is_in_time, grace.end, "worker {worker} outlasted its grace");
    }
    Ok(())
}

/// Once a call on dead connections has been given up, the next calls of its kind soon take new ones.
fn check_pools(story: &Story<'_>) -> Verdict {
    let mut first_timeouts: BTreeMap<(usize, Operation), Duration> = BTreeMap::new();
    for (at, fact) in story.facts() {
        match *fact {
            Fact::Worker { worker, turn: Turn::Silenced } => first_timeouts.retain(|key, _| key.0 != worker),
            Fact::Closed { request } => {
                let request = &story.requests[&request];
                // A call that was only cancelled tells nothing, and `Manage` is spread over several clients.
                let has_timed_out =
                    at - request.span.start >= secs(1) && request.operation != Operation::Manage;
                if request.mishap == Some(Mishap::DeadPool) && has_timed_out {
                    first_timeouts.entry((request.worker, request.operation)).or_insert(at);
                }
            }
            Fact::Sent { worker, operation, mishap: Some(Mishap::DeadPool) } => {
                let since = first_timeouts.get(&(worker, operation)).copied().unwrap_or(at);
                require!(
                    at - since <= LONGEST_ON_DEAD_POOL,
                    at,
                    "worker {worker} keeps its dead connections"
                );
            }
            _ => {}
        }
    }
    Ok(())
}

fn check_health(story: &Story<'_>) -> Verdict {
    let rested_at = story.time_of(&Fact::Rested);
    // By worker and operation: failures in a row, and the time of the last.
    let mut streaks: BTreeMap<(usize, Operation), (usize, Duration)> = BTreeMap::new();
    for (at, fact) in story.facts() {
        match *fact {
            Fact::Closed { request } => {
                let request = &story.requests[&request];
                let has_failed = request.mishap.is_some_and(Mishap::fails_the_call);
                let streak = streaks.entry((request.worker, request.operation)).or_default();
                *streak = (if has_failed { streak.0 + 1 } else { 0 }, at);
            }
            Fact::Health { worker, is_live, state, held } => {
                require!(is_live || story.was_leaving(worker, at), at, "worker {worker} is not live");
                for operation in [Operation::Receive, Operation::ReadTable, Operation::WriteTable] {
                    let (failures, last) = streaks.get(&(worker, operation)).copied().unwrap_or_default();
                    let is_failing = failures >= FAILURES_TO_SHOW && last < at && at < last + secs(20);
                    let is_hidden = is_failing && state == MappingState::Running;
                    require!(!is_hidden, at, "worker {worker} is ready, though each {operation:?} fails");
                }
                let is_at_rest = held == 0 && state != MappingState::SourceFailing;
                require!(
                    is_at_rest || Some(at) != rested_at,
                    at,
                    "worker {worker} stays {state:?}, holding {held}"
                );
            }
            _ => {}
        }
    }
    Ok(())
}
