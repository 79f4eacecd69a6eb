//! A history, gathered by worker, by call and by request.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use pollwright::sim::Operation;

use crate::history::{Entry, Fact, Turn};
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
}

#[derive(Default, Clone)]
pub struct Life {
    pub signalled_at: Option<Duration>,
    pub killed_at: Option<Duration>,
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
}

/// One record's turn in a call.
pub struct Run {
    pub record: usize,
    pub attempt: u32,
    pub span: Span,
    pub outcome: Option<Outcome>,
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
        for (number, &Entry { at, ref fact }) in history.iter().enumerate() {
            let span = at..Duration::MAX;
            match *fact {
                Fact::Worker { worker, ref turn } => {
                    let life = &mut lives[worker];
                    match turn {
                        Turn::Signalled => life.signalled_at = Some(at),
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
                    let call =
                        Call { worker, records, span, runs: Vec::new(), succeeded: &[], was_dropped: false };
                    calls.insert(number, call);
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
                Fact::Closed { request } => requests.get_mut(&request).unwrap().span.end = at,
                _ => {}
            }
        }
        Self { scenario, history, lives, calls, requests }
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

    pub fn was_leaving(&self, worker: usize, at: Duration) -> bool {
        self.lives[worker].signalled_at.is_some_and(|time| time <= at)
    }

    pub fn runs_of(&self, record: usize) -> impl Iterator<Item = (&Call<'a>, &Run)> {
        let runs = self.calls.values().flat_map(|call| call.runs.iter().map(move |run| (call, run)));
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
