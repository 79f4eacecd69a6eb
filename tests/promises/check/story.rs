//! A history, gathered by worker, by call and by request.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use pollwright::sim::Operation;

use crate::history::{Entry, Fact, Place, Turn};
use crate::scenario::{Outcome, Scenario};
use crate::weather::Mishap;

/// What has not ended runs to `Duration::MAX`.
pub type Span = Range<Duration>;

pub fn overlap(a: &Span, b: &Span) -> bool {
    a.start <= b.end && b.start <= a.end
}

pub struct Story<'a> {
    pub scenario: &'a Scenario,
    pub history: &'a [Entry],
    pub lives: Vec<Life>,
    pub calls: BTreeMap<usize, Call<'a>>,
    pub requests: BTreeMap<usize, Request>,
    /// These four are by record.
    pub puts: Vec<Put<'a>>,
    pub receives: Vec<Vec<Receive>>,
    pub letters: Vec<Vec<Duration>>,
    turns: Vec<Vec<usize>>,
    /// By shard, each change of its lease's owner.
    pub owners: BTreeMap<usize, Vec<(Duration, Option<usize>)>>,
    due_times: RefCell<BTreeMap<usize, Duration>>,
}

pub struct Put<'a> {
    pub at: Duration,
    pub place: Option<&'a Place>,
}

impl Put<'_> {
    pub fn shard(&self) -> Option<usize> {
        self.place.map(|place| place.shard)
    }
}

#[derive(Clone, Copy)]
pub struct Receive {
    pub at: Duration,
    pub worker: usize,
    pub request: usize,
}

#[derive(Default, Clone)]
pub struct Life {
    pub started_at: Option<Duration>,
    pub signalled_at: Option<Duration>,
    pub exited_at: Option<Duration>,
    pub killed_at: Option<Duration>,
    pub pauses: Vec<Span>,
    /// When it was frozen, or dead.
    pub stills: Vec<Span>,
}

pub struct Call<'a> {
    pub worker: usize,
    pub records: &'a [usize],
    pub span: Span,
    pub runs: Vec<Run>,
    pub succeeded: &'a [usize],
    pub was_dropped: bool,
    /// The shard whose window it is to close, and the records in the result that it stored.
    pub closes: Option<usize>,
    pub stored: &'a [usize],
}

/// One record's turn in a call.
pub struct Run {
    pub record: usize,
    pub attempt: u32,
    pub span: Span,
    pub outcome: Option<Outcome>,
}

impl Run {
    pub fn has_failed(&self) -> bool {
        self.outcome.is_some_and(|outcome| outcome != Outcome::Success)
    }
}

pub struct Request {
    pub worker: usize,
    pub operation: Operation,
    pub mishap: Option<Mishap>,
    pub span: Span,
}

impl<'a> Story<'a> {
    pub fn read(scenario: &'a Scenario, history: &'a [Entry]) -> Self {
        let mut lives = vec![Life::default(); scenario.workers.len()];
        let (mut calls, mut requests) = (BTreeMap::new(), BTreeMap::new());
        let count = scenario.records.len();
        let (mut receives, mut letters, mut turns) =
            (vec![Vec::new(); count], vec![Vec::new(); count], vec![Vec::new(); count]);
        let (mut puts, mut owners) = (Vec::new(), BTreeMap::<usize, Vec<(Duration, Option<usize>)>>::new());
        for (number, &Entry { at, ref fact }) in history.iter().enumerate() {
            let span = at..Duration::MAX;
            match *fact {
                Fact::Worker { worker, ref turn } => {
                    let life = &mut lives[worker];
                    match turn {
                        Turn::Started => life.started_at = Some(at),
                        Turn::Exited(_) => life.exited_at = Some(at),
                        Turn::Signalled => life.signalled_at = Some(at),
                        Turn::Paused => life.pauses.push(span),
                        Turn::Resumed => life.pauses.last_mut().unwrap().end = at,
                        Turn::Frozen => life.stills.push(span),
                        Turn::Thawed => life.stills.last_mut().unwrap().end = at,
                        Turn::Killed => {
                            life.killed_at = Some(at);
                            life.stills.push(span);
                        }
                        _ => {}
                    }
                }
                Fact::CallBegan { worker, ref records } => {
                    let call = Call {
                        worker,
                        records,
                        span,
                        runs: Vec::new(),
                        succeeded: &[],
                        was_dropped: false,
                        closes: None,
                        stored: &[],
                    };
                    calls.insert(number, call);
                    records.iter().for_each(|&record| turns[record].push(number));
                }
                Fact::Closing { call, shard } => calls.get_mut(&call).unwrap().closes = Some(shard),
                Fact::WindowClosed { call, ref records } => calls.get_mut(&call).unwrap().stored = records,
                Fact::Put { ref place, .. } => puts.push(Put { at, place: place.as_ref() }),
                Fact::Received { worker, request, record } => {
                    receives[record].push(Receive { at, worker, request })
                }
                Fact::DeadLettered { record, .. } => letters[record].push(at),
                Fact::Checkpointed { worker, shard, is_owned, .. } => {
                    let (changes, owner) = (owners.entry(shard).or_default(), is_owned.then_some(worker));
                    if changes.last().is_none_or(|last| last.1 != owner) {
                        changes.push((at, owner));
                    }
                }
                Fact::RunBegan { call, record, attempt } => {
                    calls.get_mut(&call).unwrap().runs.push(Run { record, attempt, span, outcome: None });
                }
                Fact::RunEnded { call, outcome, .. } => {
                    let run = calls.get_mut(&call).unwrap().runs.last_mut().unwrap();
                    (run.span.end, run.outcome) = (at, Some(outcome));
                }
                Fact::CallEnded { call, ref succeeded } => {
                    let call = calls.get_mut(&call).unwrap();
                    (call.span.end, call.was_dropped) = (at, succeeded.is_none());
                    call.succeeded = succeeded.as_deref().unwrap_or_default();
                    call.runs.iter_mut().for_each(|run| run.span.end = run.span.end.min(at));
                }
                Fact::Sent { worker, operation, mishap } => {
                    requests.insert(number, Request { worker, operation, mishap, span });
                }
                Fact::Spoiled { request, mishap } => {
                    requests.get_mut(&request).unwrap().mishap.get_or_insert(mishap);
                }
                Fact::Closed { request } => requests.get_mut(&request).unwrap().span.end = at,
                _ => {}
            }
        }
        // The workers that were never needed have no story.
        lives.truncate(requests.values().map(|request| request.worker + 1).max().unwrap_or(0));
        Self {
            scenario,
            history,
            lives,
            calls,
            requests,
            puts,
            receives,
            letters,
            turns,
            owners,
            due_times: RefCell::default(),
        }
    }

    pub fn facts(&self) -> impl DoubleEndedIterator<Item = (Duration, &'a Fact)> + use<'a> {
        self.history.iter().map(|entry| (entry.at, &entry.fact))
    }

    pub fn time_of(&self, wanted: &Fact) -> Option<Duration> {
        self.facts().find(|(_, fact)| *fact == wanted).map(|(at, _)| at)
    }

    pub fn end(&self) -> Duration {
        self.history.last().unwrap().at
    }

    /// Whether the worker was frozen or dead at some time in this span.
    pub fn was_still(&self, worker: usize, span: &Span) -> bool {
        self.lives[worker].stills.iter().any(|still| overlap(still, span))
    }

    /// Whether several messages kill their workers, whose open polls then swallowed this one again and again.
    pub fn was_lost_among_killers(&self, record: usize) -> bool {
        let killers = self.scenario.records.iter().filter(|plan| plan.failure.0 == Outcome::Crash).count();
        let is_swallowed =
            |receive: &&Receive| self.lives[receive.worker].killed_at.is_some_and(|at| at < receive.at);
        killers > 1 && self.receives[record].iter().filter(is_swallowed).count() >= 3
    }

    pub fn was_leaving(&self, worker: usize, at: Duration) -> bool {
        self.lives[worker].signalled_at.is_some_and(|time| time <= at)
    }

    pub fn calls_of(&self, record: usize) -> impl Iterator<Item = &Call<'a>> {
        self.turns[record].iter().map(|number| &self.calls[number])
    }

    /// When the shard could first be read: a child waits until all its parents are finished.
    pub fn shard_due_at(&self, child: usize) -> Duration {
        *self.due_times.borrow_mut().entry(child).or_insert_with(|| self.parents_finished_at(child))
    }

    fn parents_finished_at(&self, child: usize) -> Duration {
        let parents = self.facts().find_map(|(_, fact)| match fact {
            Fact::Resharded { parents, children } if children.contains(&child) => Some(parents),
            _ => None,
        });
        let finished_at = |&parent: &usize| {
            let is_end = |fact: &Fact| matches!(*fact, Fact::Checkpointed { shard, finished: true, .. } if shard == parent);
            self.facts().find(|(_, fact)| is_end(fact)).map_or(Duration::MAX, |(at, _)| at)
        };
        parents.into_iter().flatten().map(finished_at).max().unwrap_or_default()
    }

    pub fn runs_of(&self, record: usize) -> impl Iterator<Item = (&Call<'a>, &Run)> {
        let runs = self.calls_of(record).flat_map(|call| call.runs.iter().map(move |run| (call, run)));
        runs.filter(move |(_, run)| run.record == record)
    }

    pub fn was_duplicated(&self, record: usize, by: Duration) -> bool {
        let is_copy = |fact: &Fact| matches!(fact, Fact::Duplicated { record: which } if which.is_none_or(|it| it == record));
        self.facts().any(|(at, fact)| at <= by && is_copy(fact))
    }

    pub fn timed_out(&self, call: &Call<'_>) -> bool {
        call.was_dropped
            && call.span.end - call.span.start >= self.scenario.workers[call.worker].handler_timeout
    }
}
