//! The loads that a seed may bring. Each reshapes an ordinary scenario.

use fastrand::Rng;

use crate::scenario::{BACKSTOP, Climate, Exit, Kind, Outcome, RecordPlan, Scenario, Style, one_of, secs};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Load {
    /// Up to a quarter of the records fail, most of them only at first.
    Ordinary,
    /// Up to nine in ten fail for good.
    BadRecords,
    /// One tenant's records say `unavailable`, while the others' succeed.
    TenantDown,
    /// Many records use `retry_after`.
    Postponements,
    /// Every record is good, and for minutes every call fails, while the workers are redeployed.
    Outage,
    /// A record or two kill each worker that runs them.
    Crashes,
}

impl Load {
    pub fn choose(rng: &mut Rng) -> Self {
        match rng.u8(..20) {
            0..=3 => Self::BadRecords,
            4 => Self::TenantDown,
            5 => Self::Postponements,
            6 => Self::Outage,
            7 | 8 => Self::Crashes,
            _ => Self::Ordinary,
        }
    }

    pub fn shape(self, scenario: &mut Scenario, rng: &mut Rng) {
        match self {
            Self::Ordinary => return,
            Self::BadRecords => {
                let failure = one_of(rng, &[Outcome::Retry, Outcome::Retry, Outcome::Retry, Outcome::Panic]);
                spoil(scenario, rng, (failure, usize::MAX));
            }
            Self::TenantDown => spoil(scenario, rng, (Outcome::Unavailable, usize::MAX)),
            Self::Postponements => {
                let times = rng.usize(1..8);
                spoil(scenario, rng, (Outcome::RetryAfter, times));
            }
            Self::Outage => {
                make_blameless(scenario, rng);
                scenario.most_workers = rng.usize(1..=2);
                scenario.workers.iter_mut().for_each(|plan| plan.breaker = true);
            }
            Self::Crashes => {
                make_blameless(scenario, rng);
                for _ in 0..rng.usize(1..=2) {
                    let record = rng.usize(..scenario.records.len());
                    scenario.records[record].failure = (Outcome::Crash, usize::MAX);
                }
            }
        }
        // Faults excuse a wait, so most of these runs have none.
        if rng.u8(..3) > 0 {
            scenario.climate = Climate::Fair;
        }
        if scenario.kind != Kind::Stream && rng.u8(..3) == 0 {
            use_defaults(scenario);
        }
    }
}

/// Makes up to nine records in ten fail in this way: at the front, in runs, or anywhere.
fn spoil(scenario: &mut Scenario, rng: &mut Rng, failure: (Outcome, usize)) {
    let count = if rng.u8(..120) == 0 { 700 } else { rng.usize(30..120) };
    let percent = one_of(rng, &[10, 20, 50, 70, 90]);
    let run = one_of(rng, &[1, 1, 8, 25]);
    let is_at_front = rng.u8(..3) == 0;
    // A tenant has keys of its own. Other bad records may share theirs with good ones.
    let is_apart = failure.0 == Outcome::Unavailable || rng.bool();
    let mut is_bad = false;
    scenario.records.clear();
    for record in 0..count {
        if is_at_front {
            is_bad = record * 100 < count * percent;
        } else if record % run == 0 {
            is_bad = rng.usize(..100) < percent;
        }
        let owner = if is_bad && is_apart { "bad" } else { "key" };
        let key = format!("{owner}-{}", rng.usize(..count));
        let mut plan = RecordPlan::good(rng, scenario.kind, key);
        if is_bad {
            plan.failure = failure;
        }
        scenario.records.push(plan);
    }
    scenario.backlog = if rng.bool() { count } else { rng.usize(..count) };
}

/// Leaves no cause to dead-letter a record but the one that the load adds.
fn make_blameless(scenario: &mut Scenario, rng: &mut Rng) {
    let (count, kind) = (rng.usize(40..100), scenario.kind);
    let keys = rng.usize(30..100);
    scenario.records =
        (0..count).map(|it| RecordPlan::good(rng, kind, format!("key-{}", it % keys))).collect();
    scenario.backlog = rng.usize(..count / 2);
    scenario.climate = Climate::Fair;
    scenario.max_record_age = None;
    scenario.exit = if kind != Kind::Stream && rng.bool() {
        Exit::RedrivePolicy { max_receives: BACKSTOP, is_native: false }
    } else {
        Exit::DeadLetter { max_attempts: rng.u32(3..6) }
    };
}

/// What a queue's mapping has if nothing is set.
fn use_defaults(scenario: &mut Scenario) {
    scenario.visibility = secs(30);
    for plan in &mut scenario.workers {
        plan.concurrency = 10;
        plan.batch_size = if plan.style == Style::Single { 1 } else { 10 };
        plan.batching_window = secs(0);
        plan.backoff = secs(10)..secs(15 * 60);
        plan.rate_limit = None;
        plan.breaker = true;
        plan.grace = secs(25);
    }
}
