//! Decides which calls to AWS go wrong, and how.

use std::time::Duration;

use fastrand::Rng;
use pollwright::sim::{Fault, Operation};

use crate::history::Clock;
use crate::scenario::{Kind, Scenario, millis, one_of, secs};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mishap {
    /// One that the simulator acts out.
    Service(Fault),
    /// The request never arrives.
    Hang,
    /// It never arrives, since its pool's connections have gone silent.
    DeadPool,
    /// It takes effect, and no reply comes.
    LoseReply,
    /// It takes effect, and the connection breaks.
    Reset,
    /// It takes effect this late, even if the worker has given up on it.
    LateRequest(Duration),
    LateReply(Duration),
    /// A receive brings a message that was delivered before, and perhaps deleted.
    Duplicate,
}

impl Mishap {
    /// Whether the worker is sure to see the whole call fail.
    pub fn fails_the_call(self) -> bool {
        let is_refused = matches!(self, Self::Service(Fault::Throttle | Fault::ServerError));
        is_refused || matches!(self, Self::Hang | Self::DeadPool | Self::LoseReply | Self::Reset)
    }

    /// How late it may take effect.
    pub fn delay(self) -> Duration {
        match self {
            Self::LateRequest(delay) | Self::LateReply(delay) => delay,
            _ => Duration::ZERO,
        }
    }

    fn of_any_call(rng: &mut Rng) -> Self {
        let delay = millis(rng.u64(200..12_000));
        one_of(
            rng,
            &[
                Self::Service(Fault::Throttle),
                Self::Service(Fault::ServerError),
                Self::Hang,
                Self::LoseReply,
                Self::Reset,
                Self::LateRequest(delay),
                Self::LateReply(delay),
            ],
        )
    }

    fn of(rng: &mut Rng, kind: Kind, operation: Operation) -> Self {
        let service = |rng: &mut Rng, faults: &[Fault]| Self::Service(one_of(rng, faults));
        match operation {
            _ if rng.u8(..3) > 0 => Self::of_any_call(rng),
            Operation::Receive if kind == Kind::Standard => Self::Duplicate,
            Operation::Delete | Operation::ChangeVisibility | Operation::Send => {
                service(rng, &[Fault::FailEntry, Fault::OmitEntry])
            }
            Operation::ReadShard => {
                service(rng, &[Fault::ExpireIterator, Fault::EmptyPage, Fault::FallSilent])
            }
            _ => Self::of_any_call(rng),
        }
    }
}

/// A spell in which some calls go wrong.
struct Spell {
    /// None means all.
    worker: Option<usize>,
    operations: Vec<Operation>,
    mishap: Mishap,
    percent: u8,
    calls_left: usize,
    until: Duration,
}

pub struct Weather {
    kind: Kind,
    has_payloads: bool,
    spells: Vec<Spell>,
    rng: Rng,
}

impl Weather {
    pub fn new(scenario: &Scenario, rng: Rng) -> Self {
        Self { kind: scenario.kind, has_payloads: scenario.has_payloads, spells: Vec::new(), rng }
    }

    fn any_operation(&mut self) -> Operation {
        use Operation::*;
        let operations: &[Operation] = match self.kind {
            Kind::Stream => {
                &[ReadShard, ReadShard, GetIterator, ReadTable, WriteTable, WriteTable, Send, Manage]
            }
            _ if self.has_payloads => &[Receive, Delete, ChangeVisibility, Send, GetObject, GetObject],
            _ => &[Receive, Delete, Delete, ChangeVisibility, ChangeVisibility, Send],
        };
        one_of(&mut self.rng, operations)
    }

    /// The next call of one kind goes wrong.
    pub fn shower(&mut self) {
        let operation = self.any_operation();
        let mishap = Mishap::of(&mut self.rng, self.kind, operation);
        let (operations, until) = (vec![operation], Duration::MAX);
        self.spells.push(Spell { worker: None, operations, mishap, percent: 100, calls_left: 1, until });
    }

    /// Some or all calls of one kind go wrong for a while. A lease store that is down is both its kinds.
    pub fn outage(&mut self) {
        let operation = self.any_operation();
        let mut operations = vec![operation];
        operations
            .extend((operation == Operation::WriteTable && self.rng.bool()).then_some(Operation::ReadTable));
        // A dead-letter queue can be down for longer than a standard queue's messages wait for it.
        let longest = if operation == Operation::Send && self.kind != Kind::Stream { 200 } else { 45 };
        let mishap = Mishap::of(&mut self.rng, self.kind, operation);
        self.spells.push(Spell {
            worker: None,
            operations,
            mishap,
            percent: one_of(&mut self.rng, &[30, 100, 100]),
            calls_left: if mishap == Mishap::Duplicate { 30 } else { usize::MAX },
            until: Clock::now() + secs(self.rng.u64(1..longest)),
        });
    }

    /// For a while, one worker runs on but hears nothing from AWS, except on its open subscriptions.
    pub fn cut_off(&mut self, worker: usize) {
        self.spells.push(Spell {
            worker: Some(worker),
            operations: Vec::new(),
            mishap: one_of(&mut self.rng, &[Mishap::Hang, Mishap::LoseReply]),
            percent: 100,
            calls_left: usize::MAX,
            until: Clock::now() + secs(self.rng.u64(1..45)),
        });
    }

    /// When the last outage ends.
    pub fn clears_at(&self) -> Duration {
        let ends = self.spells.iter().map(|spell| spell.until).filter(|&until| until < Duration::MAX);
        ends.max().unwrap_or_default()
    }

    pub fn clear(&mut self) {
        self.spells.clear();
    }

    pub fn strike(&mut self, worker: usize, operation: Operation) -> Option<Mishap> {
        self.spells.retain(|spell| spell.calls_left > 0 && Clock::now() < spell.until);
        let spell = self.spells.iter_mut().find(|spell| {
            spell.worker.map_or_else(|| spell.operations.contains(&operation), |only| only == worker)
                && self.rng.u8(..100) < spell.percent
        })?;
        spell.calls_left -= 1;
        Some(spell.mishap)
    }
}
