//! When a worker could have started a record: it had a free slot, and nothing was wrong.

use std::collections::BTreeMap;
use std::time::Duration;

use super::story::{Span, Story, overlap};
use crate::history::{Fact, Turn};
use crate::scenario::{Kind, Style, secs};

/// The longest pause between the retries of a call to AWS.
const LONGEST_RETRY_PAUSE: Duration = secs(20);
/// A silent worker's shards are taken within this time.
const LEASE_EXPIRY: Duration = secs(15);

pub struct Openings<'a> {
    story: &'a Story<'a>,
    /// When faults or their aftermath may have held up any record.
    troubles: Vec<Span>,
    /// When what each worker holds had to wait for it, and when no worker could start anything.
    busy_holders: Vec<Vec<Span>>,
    all_busy: Vec<Span>,
    /// By shard, when a batch handler had a call of it, which the next may have to follow.
    shard_calls: BTreeMap<usize, Vec<Span>>,
}

/// From this time, only this worker can start a record. With none, any can.
type Holder = (Duration, Option<usize>);

impl<'a> Openings<'a> {
    pub fn read(story: &'a Story<'a>) -> Self {
        let busy: Vec<Vec<Span>> = (0..story.lives.len()).map(|worker| busy_times(story, worker)).collect();
        let all_busy = covered(busy.iter().flatten().cloned(), busy.len());
        let mut shard_calls: BTreeMap<usize, Vec<Span>> = BTreeMap::new();
        for call in story.calls.values().filter(|it| story.scenario.workers[it.worker].style != Style::Single)
        {
            if let Some(shard) = call.records.first().and_then(|&record| story.puts[record].shard()) {
                let end = call.span.end.min(story.lives[call.worker].killed_at.unwrap_or(Duration::MAX));
                shard_calls.entry(shard).or_default().push(call.span.start..end);
            }
        }
        let mut busy_holders = busy;
        if story.scenario.kind == Kind::Stream {
            for (worker, busy) in busy_holders.iter_mut().enumerate() {
                let idle_pauses: Vec<Span> = idle_pauses(story, worker).collect();
                // What is left of its busy times, once it should have handed its shards to the others.
                let mut edges = vec![Duration::ZERO];
                edges.extend(
                    idle_pauses.iter().flat_map(|span| [span.start, span.end]).chain([Duration::MAX]),
                );
                let rest = edges.chunks(2).map(|pair| pair[0]..pair[1]);
                *busy = covered(busy.iter().cloned().chain(rest), 2);
                busy.extend(all_busy.iter().cloned());
            }
        }
        Self { story, troubles: troubles(story), busy_holders, all_busy, shard_calls }
    }

    /// How much of this wait the record spent while it could have been started.
    pub fn idle_time(&self, record: usize, wait: &Span) -> Duration {
        let shard_calls = self.story.puts[record].shard().and_then(|shard| self.shard_calls.get(&shard));
        let holders = self.holders(record);
        let mut idle = Duration::ZERO;
        for (place, &(from, holder)) in holders.iter().enumerate() {
            let until = holders.get(place + 1).map_or(Duration::MAX, |next| next.0);
            let part = from.max(wait.start)..until.min(wait.end);
            if part.is_empty() {
                continue;
            }
            let busy = holder.map_or(&self.all_busy, |worker| &self.busy_holders[worker]);
            let excuses = busy.iter().chain(&self.troubles).chain(shard_calls.into_iter().flatten());
            let within = excuses
                .filter(|span| overlap(span, &part))
                .map(|span| span.start.max(part.start)..span.end.min(part.end));
            let excused: Duration = covered(within, 1).iter().map(|span| span.end - span.start).sum();
            idle += part.end - part.start - excused;
        }
        idle
    }

    /// Who had the message, its FIFO group or its shard, in order of time.
    fn holders(&self, record: usize) -> Vec<Holder> {
        let (story, records) = (self.story, &self.story.scenario.records);
        // When a worker took it or gave it up, and the least time for which it is then kept from others.
        let mut changes: Vec<(Holder, Duration)> = Vec::new();
        if let Some(shard) = story.puts[record].shard() {
            changes.extend(story.owners.get(&shard).into_iter().flatten().map(|&it| (it, Duration::ZERO)));
        } else {
            let key = &records[record].key;
            let group = (0..story.puts.len())
                .filter(|&it| it == record || (key.is_some() && records[it].key == *key));
            for receive in group.flat_map(|it| &story.receives[it]) {
                // SQS hides a message though the poll that took it was given up.
                let is_unseen = story.requests[&receive.request].span.end
                    <= receive.at + story.scenario.latency
                    && story.was_leaving(receive.worker, receive.at);
                let hidden_for = if is_unseen { story.scenario.visibility } else { Duration::ZERO };
                changes.push(((receive.at, Some(receive.worker)), hidden_for));
            }
            changes.sort_unstable();
        }
        let mut holders = vec![(Duration::ZERO, None)];
        for (place, &((at, worker), hidden_for)) in changes.iter().enumerate() {
            holders.push((at, worker));
            let life = worker.map(|worker| &story.lives[worker]);
            let Some(gone_at) = life.and_then(|life| life.exited_at.or(life.killed_at)) else { continue };
            let freed_at = gone_at.max(at + hidden_for);
            if changes.get(place + 1).is_none_or(|next| freed_at < next.0.0) {
                holders.push((freed_at, None));
            }
        }
        holders
    }
}

fn troubles(story: &Story<'_>) -> Vec<Span> {
    let scenario = story.scenario;
    let expiry = if scenario.kind == Kind::Stream { LEASE_EXPIRY } else { scenario.visibility };
    let mut troubles = Vec::new();
    for request in story.requests.values() {
        let Some(mishap) = request.mishap else { continue };
        let end = request.span.end.min(request.span.start + secs(25)) + mishap.delay();
        troubles.push(request.span.start..end + LONGEST_RETRY_PAUSE.max(expiry));
    }
    for life in &story.lives {
        // A dead worker's last poll may still take messages.
        let last_poll = if scenario.kind == Kind::Stream { secs(0) } else { secs(20) };
        for still in &life.stills {
            let end = if still.end == Duration::MAX { still.start + last_poll } else { still.end };
            let end = if scenario.kind == Kind::Stream { watch_begins_at(story, end) } else { end };
            troubles.push(still.start..end + expiry);
        }
    }
    for (at, fact) in story.facts() {
        match *fact {
            Fact::Outage { until } => troubles.push(at..until),
            // A subscription that dies is no failed request.
            Fact::Worker { turn: Turn::Silenced, .. } => troubles.push(at..at + secs(25)),
            _ => {}
        }
    }
    covered(troubles.into_iter(), 1)
}

/// A lease expires only for a worker that has itself watched it for that long, which quick deploys put off.
fn watch_begins_at(story: &Story<'_>, silent_since: Duration) -> Duration {
    let watches = story.lives.iter().filter_map(|life| {
        let begins = life.started_at?.max(silent_since);
        let watch = begins..begins + LEASE_EXPIRY;
        let is_interrupted = life.stills.iter().chain(&life.pauses).any(|span| overlap(span, &watch));
        (!is_interrupted && life.signalled_at.is_none_or(|at| at >= watch.end)).then_some(begins)
    });
    // Its shards may be assigned to a newcomer, which has yet to watch.
    let mut starts: Vec<Duration> = story.lives.iter().filter_map(|life| life.started_at).collect();
    starts.sort_unstable();
    let first_watch = watches.min().unwrap_or(silent_since);
    starts
        .into_iter()
        .fold(first_watch, |last, start| if start < last + LEASE_EXPIRY { last.max(start) } else { last })
}

fn busy_times(story: &Story<'_>, worker: usize) -> Vec<Span> {
    let (scenario, life) = (story.scenario, &story.lives[worker]);
    let plan = &scenario.workers[worker];
    let calls = || story.calls.values().filter(|call| call.worker == worker);
    // A slot is spoken for while its batch fills, and is filled again a round trip after it comes free.
    let slots = calls().map(|call| {
        call.span.start.saturating_sub(plan.batching_window)
            ..call.span.end.saturating_add(2 * scenario.latency)
    });
    let mut busy = covered(slots, plan.concurrency);
    busy.push(Duration::ZERO..life.started_at.unwrap_or(Duration::MAX));
    busy.extend(life.signalled_at.map(|at| at..Duration::MAX));
    busy.extend(life.stills.iter().chain(&life.pauses).cloned());
    // A pause lets go of each shard, which then waits for its calls even if the pause ends first.
    if scenario.kind == Kind::Stream {
        for pause in &life.pauses {
            let running = calls().filter(|call| call.span.contains(&pause.start));
            busy.extend(running.map(|call| pause.start..call.span.end));
        }
    }
    // What does not fit of a fan-out event is read by a new subscription, up to 5 s later.
    if scenario.kind == Kind::Stream && plan.fan_out && scenario.is_short_of_memory() {
        busy.extend(calls().map(|call| call.span.start..call.span.start + secs(5)));
    }
    if let Some(rate) = plan.rate_limit {
        let mut paid_until = Duration::ZERO;
        for call in calls() {
            paid_until = paid_until.max(call.span.start) + secs(call.records.len() as u64) / rate;
            busy.push(call.span.start..paid_until);
        }
    }
    for (at, fact) in story.facts() {
        if matches!(*fact, Fact::Health { worker: who, held, .. } if who == worker && may_be_full(story, held))
        {
            busy.push(at.saturating_sub(secs(1))..at + secs(1));
        }
    }
    covered(busy.into_iter(), 1)
}

/// The parts of a worker's pauses in which its calls had all ended.
fn idle_pauses(story: &Story<'_>, worker: usize) -> impl Iterator<Item = Span> {
    let idle_part = move |pause: &Span| {
        let calls = story.calls.values().filter(|call| call.worker == worker && overlap(&call.span, pause));
        let running = calls.filter(|call| call.span.start < pause.end);
        running.map(|call| call.span.end).fold(pause.start, Duration::max)..pause.end
    };
    story.lives[worker].pauses.iter().map(idle_part).filter(|span| !span.is_empty())
}

/// Whether so many records may fill a mapping's part of `max_buffer`, or on a stream one shard's.
fn may_be_full(story: &Story<'_>, held: usize) -> bool {
    let scenario = story.scenario;
    let parts = if scenario.kind == Kind::Stream { 2 * story.owners.len().max(1) } else { 1 };
    held > 0 && (held + 1) * scenario.largest_body >= scenario.max_buffer / 3 / parts
}

/// The times at which at least `depth` of these spans are open, in order.
fn covered(spans: impl Iterator<Item = Span>, depth: usize) -> Vec<Span> {
    let mut edges: Vec<(Duration, bool)> = spans
        .filter(|span| !span.is_empty())
        .flat_map(|span| [(span.start, true), (span.end, false)])
        .collect();
    edges.sort_unstable();
    let (mut open, mut since, mut covered) = (0, Duration::ZERO, Vec::new());
    for (at, is_start) in edges {
        if is_start {
            open += 1;
            if open == depth {
                since = at;
            }
        } else {
            if open == depth {
                covered.push(since..at);
            }
            open -= 1;
        }
    }
    covered
}
