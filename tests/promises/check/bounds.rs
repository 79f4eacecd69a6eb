//! Promise 5. Calls, records held, open polls and the rates of work and of retries keep under their ceilings.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use pollwright::sim::Operation;

use super::story::{Span, Story};
use super::{Verdict, require};
use crate::handlers::RETRY_AFTER;
use crate::history::Fact;
use crate::scenario::{Exit, Outcome, Storage, millis, secs};
use crate::weather::Mishap;

const MOST_OPEN_POLLS: usize = 100;
/// The most faulty calls of one kind that a worker may make in `RETRY_WINDOW`.
const MOST_RETRIES: usize = 150;
const RETRY_WINDOW: Duration = secs(10);

pub fn check(story: &Story<'_>) -> Verdict {
    for worker in 0..story.lives.len() {
        check_calls(story, worker)?;
        check_requests(story, worker)?;
    }
    check_memory(story)?;
    check_backoff(story)
}

/// The first time at which more than `most` of these spans, which are in order of their starts, are open.
fn first_excess<'a>(spans: impl Iterator<Item = &'a Span>, most: usize) -> Option<Duration> {
    let mut ends = Vec::new();
    spans.map(|span| (span.start, span.end)).find_map(|(start, end)| {
        ends.retain(|&end| end > start);
        ends.push(end);
        (ends.len() > most).then_some(start)
    })
}

fn check_calls(story: &Story<'_>, worker: usize) -> Verdict {
    let plan = &story.scenario.workers[worker];
    let calls: Vec<_> = story.calls.values().filter(|call| call.worker == worker).collect();
    let excess = first_excess(calls.iter().map(|call| &call.span), plan.concurrency);
    require!(excess.is_none(), excess.unwrap(), "worker {worker} passed its concurrency");
    for (place, call) in calls.iter().enumerate() {
        let at = call.span.start;
        require!(call.records.len() <= plan.batch_size, at, "worker {worker} passed its batch size");
        let Some(rate) = plan.rate_limit else { continue };
        let recent = calls[..place].iter().filter(|earlier| at - earlier.span.start < secs(2));
        let started: usize = recent.map(|call| call.records.len()).sum();
        require!(started <= 2 * rate as usize, at, "worker {worker} passed its rate limit");
    }
    Ok(())
}

fn check_requests(story: &Story<'_>, worker: usize) -> Verdict {
    let requests = || story.requests.values().filter(move |request| request.worker == worker);
    let polls =
        || requests().filter(|request| request.operation == Operation::Receive).map(|poll| &poll.span);
    let excess = first_excess(polls(), MOST_OPEN_POLLS);
    require!(excess.is_none(), excess.unwrap(), "worker {worker} has too many polls open");
    if let Some(at) = story.time_of(&Fact::Rested).filter(|_| story.lives[worker].killed_at.is_none()) {
        let open = polls().filter(|poll| poll.contains(&at)).count();
        require!(open <= 1, at, "worker {worker} is idle with {open} polls open");
    }
    let mut faulty: BTreeMap<Operation, Vec<Span>> = BTreeMap::new();
    for request in requests().filter(|request| request.mishap.is_some_and(Mishap::fails_the_call)) {
        faulty
            .entry(request.operation)
            .or_default()
            .push(request.span.start..request.span.start + RETRY_WINDOW);
    }
    for (operation, spans) in faulty {
        let excess = first_excess(spans.iter(), MOST_RETRIES);
        require!(excess.is_none(), excess.unwrap(), "worker {worker} retries {operation:?} too fast");
    }
    Ok(())
}

fn check_memory(story: &Story<'_>) -> Verdict {
    let scenario = story.scenario;
    // Reads are sized by a guess, and a reply may bring more than was set aside.
    let ceiling = scenario.max_buffer + scenario.max_buffer / 4;
    let is_large = |record: usize| {
        let plan = &scenario.records[record];
        plan.padding == scenario.largest_body && plan.storage == Storage::Inline
    };
    // Health counts records, not bytes, so all the small ones that are put and not settled may be among them.
    let (mut small, mut last_held) = (BTreeSet::new(), BTreeMap::new());
    for (at, fact) in story.facts() {
        match *fact {
            Fact::Put { record, .. } | Fact::Received { record, .. } if !is_large(record) => {
                small.insert(record);
            }
            Fact::Deleted { record } => _ = small.remove(&record),
            Fact::Health { worker, held, .. } => {
                let large = held.saturating_sub(small.len());
                // Another worker may delete small ones that this one still counts, so only a rise is judged.
                let has_risen = last_held.insert(worker, held) < Some(held);
                let is_within = !has_risen || large * scenario.largest_body <= ceiling;
                require!(
                    is_within || is_settling(story, worker, at),
                    at,
                    "worker {worker} holds {held} records"
                );
            }
            _ => {}
        }
    }
    Ok(())
}

/// A message counts as held until SQS has taken its delete or release, though its body is gone by then.
fn is_settling(story: &Story<'_>, worker: usize, at: Duration) -> bool {
    story.requests.values().any(|request| {
        let settles = matches!(request.operation, Operation::Delete | Operation::ChangeVisibility);
        let pause = if request.mishap.is_some() { secs(20) } else { Duration::ZERO };
        let span = request.span.start..=request.span.end.saturating_add(pause);
        request.worker == worker && settles && span.contains(&at)
    })
}

/// A record that failed by itself waits out its delay, on a worker that is left in peace.
fn check_backoff(story: &Story<'_>) -> Verdict {
    let scenario = story.scenario;
    for record in 0..scenario.records.len() {
        let runs: Vec<_> = story.runs_of(record).collect();
        for pair in runs.windows(2) {
            let [(first, failed), (second, again)] = *pair else { unreachable!() };
            let (worker, at) = (first.worker, again.span.start);
            let delay = match failed.outcome {
                Some(Outcome::Retry) => scenario.workers[worker].backoff.start * 3 / 4,
                Some(Outcome::RetryAfter) => RETRY_AFTER,
                _ => continue,
            };
            let is_plain_retry =
                first.records.len() == 1 && second.worker == worker && again.attempt == failed.attempt + 1;
            let is_disturbed = || {
                story.was_duplicated(record, at)
                    || story.was_leaving(worker, at)
                    || story.was_still(worker, &(Duration::ZERO..at))
                    || story
                        .requests
                        .values()
                        .any(|request| request.mishap.is_some() && request.span.start < at)
            };
            // Under native redrive, the quickest way to the dead-letter queue is to use up the receives.
            let is_hurried = matches!(scenario.exit, Exit::RedrivePolicy { is_native: true, .. });
            let is_early = is_plain_retry && !is_hurried && at + millis(1) < failed.span.end + delay;
            require!(!is_early || is_disturbed(), at, "record {record} did not wait out its backoff");
        }
    }
    Ok(())
}
