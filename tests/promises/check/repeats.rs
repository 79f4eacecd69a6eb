//! Promise 3. A record runs again after a success, or twice at once, only for a cause that no consumer
//! could escape. The same goes for a call that is cut short. Slow work, a deploy and a rebalance are no
//! such cause, and neither is one failed call to AWS. A tumbling window is replayed until it has been closed.

use std::time::Duration;

use pollwright::sim::Operation;

use super::story::{Call, Span, Story, overlap};
use super::{Verdict, require};
use crate::scenario::{Kind, secs};
use crate::weather::Mishap;

/// A success is stored within this time, unless something goes wrong.
const TIME_TO_STORE: Duration = secs(3);
/// A lease, or a pause after faults, reaches back this far.
const AFTERMATH: Duration = secs(12);
/// A shorter timeout leaves no time to outlast a call that hangs.
const ROOMY_VISIBILITY: Duration = secs(30);

pub fn check(story: &Story<'_>) -> Verdict {
    for call in story.calls.values().filter(|call| call.was_dropped && !story.timed_out(call)) {
        let (at, grace) = (call.span.end, story.scenario.workers[call.worker].grace);
        let is_out_of_grace = story.was_leaving(call.worker, (at + secs(3)).saturating_sub(grace));
        let lost_shard =
            || is_troubled(story, call.worker, call.span.start.saturating_sub(AFTERMATH)..at, at);
        let is_excused = is_out_of_grace
            || call.records.iter().any(|&record| lost_hold(story, call, record, at))
            || (call.closes.is_some() && lost_shard());
        require!(is_excused, at, "worker {} cut short its call of {:?}", call.worker, call.records);
    }
    for record in 0..story.scenario.records.len() {
        let mut runs: Vec<_> = story.runs_of(record).collect();
        runs.sort_by_key(|(_, run)| run.span.start);
        for pair in runs.windows(2) {
            let [(first, run), (second, again)] = *pair else { unreachable!() };
            let at = again.span.start;
            let closing = story.scenario.window.and_then(|_| {
                let mut later =
                    story.calls.values().filter(|call| (run.span.end..at).contains(&call.span.end));
                later.find(|call| call.stored.contains(&record))
            });
            let was_done = match story.scenario.window {
                Some(_) => closing.is_some(),
                None => first.succeeded.contains(&record),
            };
            let is_repeat = at < run.span.end || was_done;
            let is_excused = || {
                story.was_duplicated(record, at)
                    || lost_hold(story, first, record, at)
                    || closing.is_some_and(|call| lost_hold(story, call, record, at))
                    || has_stale_holder(story, second, record, at)
            };
            require!(
                !is_repeat || is_excused(),
                at,
                "record {record} ran again after worker {} had it",
                first.worker
            );
        }
    }
    Ok(())
}

/// Whether the call's worker was kept from holding the record or storing its success, before `until`.
fn lost_hold(story: &Story<'_>, call: &Call<'_>, record: usize, until: Duration) -> bool {
    let receive =
        receives(story, record).rfind(|&(at, worker)| worker == call.worker && at <= call.span.start);
    let since = receive.map_or(call.span.start, |(at, _)| at).saturating_sub(AFTERMATH);
    is_troubled(story, call.worker, since..call.span.end.saturating_add(TIME_TO_STORE).min(until), until)
}

/// A worker that was too troubled to keep a message may still run it, or release it under its next holder.
fn has_stale_holder(story: &Story<'_>, second: &Call<'_>, record: usize, until: Duration) -> bool {
    let mut holders = receives(story, record).filter(|&(at, _)| at <= until);
    story.was_still(second.worker, &second.span)
        || (story.scenario.kind == Kind::Standard
            && holders
                .any(|(at, worker)| is_troubled(story, worker, at.saturating_sub(AFTERMATH)..until, until)))
}

fn receives(story: &Story<'_>, record: usize) -> impl DoubleEndedIterator<Item = (Duration, usize)> {
    story.receives[record].iter().map(|receive| (receive.at, receive.worker))
}

/// Whether trouble came in `onset`, and by `until` was more than a worker should outlast.
fn is_troubled(story: &Story<'_>, worker: usize, onset: Span, until: Duration) -> bool {
    let whole = onset.start..until;
    let faults: Vec<_> = (story.requests.values())
        .filter(|request| request.worker == worker && overlap(&request.span, &whole))
        .filter(|request| match (request.operation, request.mishap) {
            (Operation::Delete | Operation::ChangeVisibility | Operation::WriteTable, mishap) => {
                mishap.is_some()
            }
            (Operation::Receive, mishap) => {
                matches!(mishap, Some(Mishap::LateReply(_) | Mishap::LateRequest(_)))
            }
            _ => false,
        })
        .collect();
    let has_begun =
        story.was_still(worker, &onset) || faults.iter().any(|fault| overlap(&fault.span, &onset));
    let is_short_of_time = story.was_leaving(worker, until)
        || (story.scenario.kind != Kind::Stream && story.scenario.visibility < ROOMY_VISIBILITY);
    // A change of visibility that lands late or twice can undo a later one, and no receipt fences it.
    let lands_late = faults.iter().any(|fault| {
        fault.operation == Operation::ChangeVisibility
            && !matches!(fault.mishap, Some(Mishap::Service(_) | Mishap::Hang | Mishap::DeadPool))
    });
    has_begun && (story.was_still(worker, &whole) || faults.len() > 1 || is_short_of_time || lands_late)
}
