//! Decides how a shard runs its records after its owners have died, to find one that kills its process.
//!
//! After two deaths with no progress, records run in small groups, and each group is written to the lease
//! before it starts. After a death under a group, its records run one at a time, written ahead in the
//! same way. A record under which enough owners have died is rejected without running.
//!
//! Such a step is taken by one shard of the worker at a time, so that a death points at one shard.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use tokio::time::Instant;

use super::checkpoint::Position;
use super::leases::{Crashes, Stretch};
use crate::Failure;
use crate::source::{Delivery, Token};

const DEATHS_BEFORE_GROUPS: usize = 2;
/// A group that ends quickly is followed by a larger one. Its size is what may have to run alone.
const FIRST_GROUP: usize = 10;
const LARGEST_GROUP: usize = 100;
const QUICK_GROUP: Duration = Duration::from_secs(2);
/// The other shards get their turn after this long, even if a group still runs.
const LONGEST_GROUP: Duration = Duration::from_secs(5);
/// An owner that made no progress got only a few seconds past the checkpoint, so groups need go no further.
const TIME_IN_GROUPS: Duration = Duration::from_secs(10);
/// If no call runs this long after records were offered, they wait for a retry.
const TIME_TO_START: Duration = Duration::from_secs(1);

/// How many owners must die under a record that runs alone. Three have died before that.
pub(super) fn deaths_to_reject(max_attempts: u32) -> usize {
    (max_attempts as usize).saturating_sub(1).clamp(3, 20)
}

enum Step {
    /// These start once the lease names them.
    Announced(Vec<Delivery>),
    Running {
        since: Instant,
        from: Token,
        had_call: bool,
    },
    /// The lease must say that the step is over before another shard takes one.
    Over,
}

/// How things stand in the shard.
pub(super) struct View<'a> {
    pub last_read: Option<&'a Position>,
    /// Every record in the shard has become a delivery.
    pub is_caught_up: bool,
    pub in_hand: usize,
    pub has_calls: bool,
    /// The worker could start another call.
    pub has_free_slot: bool,
    /// The last write that was asked for has landed.
    pub is_written: bool,
}

#[derive(Default)]
pub(super) struct Next {
    pub offer: Vec<Delivery>,
    pub must_write: bool,
}

pub(super) struct Isolation {
    crashes: Crashes,
    deaths_to_reject: usize,
    /// A record that arrived after the takeover killed no earlier owner.
    taken_at: SystemTime,
    /// `None` with windows, where the checkpoint does not show how far an owner got.
    time_in_groups: Option<Duration>,
    group: usize,
    waiting: VecDeque<(Position, Delivery)>,
    /// The records that were written ahead, and are not settled.
    started: BTreeMap<Token, Position>,
    step: Option<Step>,
    offered_at: Option<Instant>,
}

impl Isolation {
    /// With no `deaths_to_reject`, there is nowhere to put a record, and so no point in finding it.
    pub fn new(
        crashes: Crashes,
        deaths_to_reject: Option<usize>,
        taken_at: SystemTime,
        has_windows: bool,
    ) -> Self {
        let mut crashes = deaths_to_reject.map(|_| crashes).unwrap_or_default();
        let deaths_to_reject = deaths_to_reject.unwrap_or(usize::MAX);
        let guilty = crashes.accused.take_if(|accused| accused.owners.len() >= deaths_to_reject);
        crashes.fatal.extend(guilty.map(|accused| accused.position));
        Self {
            crashes,
            deaths_to_reject,
            taken_at,
            time_in_groups: (!has_windows).then_some(TIME_IN_GROUPS),
            group: FIRST_GROUP,
            waiting: VecDeque::new(),
            started: BTreeMap::new(),
            step: None,
            offered_at: None,
        }
    }

    pub fn is_searching(&self) -> bool {
        self.crashes.owners.len() >= DEATHS_BEFORE_GROUPS || self.crashes.suspects.is_some()
    }

    /// Whether the shard's deliveries must pass through here.
    pub fn is_engaged(&self) -> bool {
        self.is_searching() || !self.crashes.fatal.is_empty() || !self.waiting.is_empty() || self.has_turn()
    }

    /// Such a shard goes first, or a process that dies some time after each start might always die under it.
    pub fn has_accused(&self) -> bool {
        self.crashes.accused.is_some() && self.crashes.suspects.is_some()
    }

    pub fn has_turn(&self) -> bool {
        self.step.is_some()
    }

    pub fn push(&mut self, position: Position, delivery: Delivery) {
        self.waiting.push_back((position, delivery));
    }

    pub fn settled(&mut self, token: Token, is_finished: bool) {
        if let Some(position) = self.started.remove(&token).filter(|_| is_finished) {
            self.crashes.accused.take_if(|accused| accused.position == position);
        }
    }

    /// The shard is handed on. Returns the records that dispatch never had.
    pub fn withdraw(&mut self) -> Vec<Token> {
        let mut tokens: Vec<Token> = self.waiting.drain(..).map(|(_, delivery)| delivery.token).collect();
        if let Some(Step::Announced(deliveries)) =
            self.step.take_if(|step| matches!(step, Step::Announced(_)))
        {
            tokens.extend(deliveries.iter().map(|delivery| delivery.token));
        }
        tokens
    }

    /// The shard has got further than its last owner. True if the lease has to change for that.
    pub fn note_progress(&mut self) -> bool {
        let has_deaths = !self.is_searching() && !self.crashes.owners.is_empty();
        if has_deaths {
            self.crashes.owners.clear();
        }
        has_deaths
    }

    /// What to store, beside a checkpoint with this low-water mark.
    pub fn begin_write(&mut self, mark: Option<&Position>) -> Crashes {
        self.crashes.fatal.retain(|position| Some(position) > mark);
        self.crashes.accused.take_if(|accused| Some(&accused.position) <= mark);
        let (first, last) =
            (self.started.values().next().cloned(), self.started.values().next_back().cloned());
        Crashes {
            started: first.zip(last).map(|(first, last)| Stretch { first, last }),
            ..self.crashes.clone()
        }
    }

    /// Carries the step on, or else lets through the records that need none.
    pub fn advance(&mut self, now: Instant, view: &View<'_>) -> Next {
        let mut next = Next::default();
        match self.step.take() {
            Some(Step::Announced(deliveries)) if view.is_written => {
                self.step = Some(Step::Running { since: now, from: deliveries[0].token, had_call: false });
                next.offer = deliveries;
            }
            Some(Step::Running { since, from, had_call }) => {
                let had_call = had_call || view.has_calls;
                self.step = Some(Step::Running { since, from, had_call });
                if self.has_run(now - since, from, had_call, view) {
                    self.end_step(now - since, had_call);
                    next.must_write = true;
                }
            }
            Some(Step::Over) if view.is_written => next = self.pass_unsuspected(view),
            None => next = self.pass_unsuspected(view),
            step => self.step = step,
        }
        if !next.offer.is_empty() {
            self.offered_at = Some(now);
        }
        next
    }

    /// A suspect runs only when no other record of its shard does.
    pub fn wants_turn(&self, now: Instant, view: &View<'_>) -> bool {
        let is_at_rest = !view.has_calls && self.offered_at.is_none_or(|time| now >= time + TIME_TO_START);
        let may_start = self.crashes.suspects.is_none() || view.in_hand == self.waiting.len() || is_at_rest;
        may_start && !self.has_turn() && !self.waiting.is_empty()
    }

    /// Chooses what runs next. The lease must now be written.
    pub fn take_turn(&mut self) {
        let most = if self.crashes.suspects.is_some() { 1 } else { self.group };
        let mut deliveries = Vec::new();
        while deliveries.len() < most && self.waiting.front().is_some_and(|next| self.needs_step(next)) {
            let Some((position, delivery)) = self.waiting.pop_front() else { break };
            self.started.insert(delivery.token, position);
            deliveries.push(delivery);
        }
        self.step = (!deliveries.is_empty()).then_some(Step::Announced(deliveries));
    }

    fn has_run(&self, elapsed: Duration, from: Token, had_call: bool, view: &View<'_>) -> bool {
        let waits_for_retry = !view.has_calls && elapsed >= TIME_TO_START && view.has_free_slot;
        let is_over = match self.crashes.suspects {
            Some(_) => waits_for_retry || (had_call && !view.has_calls),
            None => waits_for_retry || elapsed >= LONGEST_GROUP,
        };
        is_over || self.started.range(from..).next().is_none()
    }

    fn end_step(&mut self, elapsed: Duration, had_call: bool) {
        self.step = Some(Step::Over);
        if self.crashes.suspects.is_some() {
            // A call that failed did not kill the process, and a death during its backoff says nothing.
            let suspect = self.started.pop_last().map(|(_, position)| position).filter(|_| had_call);
            self.crashes.accused.take_if(|accused| Some(&accused.position) == suspect.as_ref());
            return;
        }
        self.time_in_groups = self.time_in_groups.map(|left| left.saturating_sub(elapsed));
        if elapsed < QUICK_GROUP && self.started.is_empty() {
            self.group = (2 * self.group).min(LARGEST_GROUP);
        }
    }

    fn needs_step(&self, (position, delivery): &(Position, Delivery)) -> bool {
        let is_suspect = match &self.crashes.suspects {
            Some(suspects) => *position >= suspects.first,
            None => self.is_searching(),
        };
        is_suspect && !delivery.message.is_window_end() && !self.crashes.fatal.contains(position)
    }

    fn pass_unsuspected(&mut self, view: &View<'_>) -> Next {
        let mut next = Next::default();
        loop {
            next.must_write |= self.end_search(view);
            if self.waiting.front().is_none_or(|first| self.needs_step(first)) {
                return next;
            }
            let Some((position, mut delivery)) = self.waiting.pop_front() else { return next };
            if self.crashes.fatal.contains(&position) && !delivery.message.is_window_end() {
                let deaths = self.deaths_to_reject;
                let reason = format!("the process died {deaths} times while this record ran alone");
                Arc::make_mut(&mut delivery.message).payload = Failure::reject(reason).into();
                delivery.attempt = deaths as u32;
            }
            next.offer.push(delivery);
        }
    }

    /// Ends each stage of the search that the next record lies beyond. True if one has ended.
    fn end_search(&mut self, view: &View<'_>) -> bool {
        let first = self.waiting.front();
        let is_past = |suspects: &mut Stretch| match first {
            Some((position, _)) => *position > suspects.last,
            None => view.is_caught_up || view.last_read >= Some(&suspects.last),
        };
        let has_cleared_suspects = self.crashes.suspects.take_if(is_past).is_some();
        let is_new =
            first.map_or(view.is_caught_up, |(_, first)| first.message.sent_at() > Some(self.taken_at));
        let has_gone_far = is_new || self.time_in_groups == Some(Duration::ZERO);
        let ends_groups = has_gone_far && self.crashes.suspects.is_none() && self.is_searching();
        if ends_groups {
            self.crashes.owners.clear();
        }
        has_cleared_suspects || ends_groups
    }
}
