//! The messages that this worker holds, found by token, by id, and by place in their FIFO group.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use rustc_hash::FxHashMap;
use tokio::time::Instant;

use crate::record::Message;
use crate::source::Token;

/// What a held message costs beyond its own bytes: its receipt, its id, and the bookkeeping.
const OVERHEAD: usize = 1024;
const LIGHT: usize = 32 << 10;

/// The memory that holding this message counts for.
pub(in crate::sources::sqs) fn cost(message: &Message) -> usize {
    message.size() + OVERHEAD
}

/// What is to become of a held message.
pub(in crate::sources::sqs) enum Disposition {
    /// Dispatch has not settled it yet, and may want it dead-lettered.
    Unsettled(Arc<Message>),
    Delete,
    /// It should be visible again at this time.
    Release(Instant),
    /// The engine is sending its dead letter, and will then settle it.
    DeadLetter(Arc<Message>),
}

/// An extension that dispatch waits for.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(in crate::sources::sqs) enum RenewalState {
    #[default]
    None,
    Wanted,
    Sent,
}

/// Followed only where a function's own change of visibility must stand.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(in crate::sources::sqs) enum CallState {
    #[default]
    Waiting,
    InCall,
    /// Its call took so long that it had to be extended.
    InLongCall,
}

pub(in crate::sources::sqs) struct InFlightMessage {
    pub id: Arc<str>,
    /// Only on a FIFO queue.
    pub group: Option<Arc<str>>,
    cost: usize,
    pub receipt: Arc<str>,
    pub disposition: Disposition,
    /// `None` once the message may be visible to others.
    pub visibility_deadline: Option<Instant>,
    /// SQS hides a message for no longer than this after one receive.
    pub ceiling: Instant,
    /// If it came back before this, it could seem to have killed its worker.
    pub quiet_until: Option<Instant>,
    /// Since when it has waited for an outage to end.
    pub parked_at: Option<Instant>,
    /// For each kind of call, whether one is waiting or under way for this message.
    pub busy: [bool; 2],
    /// Failed entries in a row.
    pub failures: u32,
    pub renewal: RenewalState,
    pub call_state: CallState,
    /// This receive came while a function had the message, or its group.
    pub came_during_call: bool,
    /// SQS no longer has it.
    pub is_gone: bool,
}

impl InFlightMessage {
    pub fn new(
        message: Arc<Message>,
        receipt: Arc<str>,
        visibility_deadline: Instant,
        ceiling: Instant,
    ) -> Self {
        Self {
            id: Arc::clone(&message.id),
            group: message.key.clone(),
            cost: cost(&message),
            receipt,
            disposition: Disposition::Unsettled(message),
            visibility_deadline: Some(visibility_deadline),
            ceiling,
            quiet_until: None,
            parked_at: None,
            busy: [false; 2],
            failures: 0,
            renewal: RenewalState::None,
            call_state: CallState::Waiting,
            came_during_call: false,
            is_gone: false,
        }
    }
}

#[derive(Default)]
pub(in crate::sources::sqs) struct InFlightMessages {
    by_token: FxHashMap<Token, InFlightMessage>,
    by_id: FxHashMap<Arc<str>, Token>,
    /// Senders choose these keys, so this map keeps the hasher that resists chosen collisions.
    groups: HashMap<Arc<str>, VecDeque<Token>>,
    tokens_issued: u64,
    bytes: usize,
    unsettled: usize,
}

impl InFlightMessages {
    pub fn insert(&mut self, held: InFlightMessage) -> Token {
        self.tokens_issued += 1;
        let token = Token(self.tokens_issued);
        self.by_id.insert(Arc::clone(&held.id), token);
        if let Some(group) = &held.group {
            self.groups.entry(Arc::clone(group)).or_default().push_back(token);
        }
        self.bytes += held.cost;
        self.unsettled += 1;
        self.by_token.insert(token, held);
        token
    }

    pub fn remove(&mut self, token: Token) -> Option<InFlightMessage> {
        let held = self.by_token.remove(&token)?;
        self.by_id.remove(&held.id);
        if let Some((group, members)) =
            held.group.as_ref().and_then(|group| Some((group, self.groups.get_mut(group)?)))
        {
            members.retain(|&member| member != token);
            if members.is_empty() {
                self.groups.remove(group);
            }
        }
        self.bytes -= held.cost;
        self.unsettled -= usize::from(matches!(held.disposition, Disposition::Unsettled(_)));
        Some(held)
    }

    pub fn decide(&mut self, token: Token, disposition: Disposition) {
        if let Some(held) = self.by_token.get_mut(&token) {
            self.unsettled -= usize::from(matches!(held.disposition, Disposition::Unsettled(_)));
            // Only a dead letter still needs the body.
            if !matches!(disposition, Disposition::DeadLetter(_)) {
                self.bytes -= std::mem::replace(&mut held.cost, OVERHEAD) - OVERHEAD;
            }
            held.disposition = disposition;
            held.failures = 0;
        }
    }

    pub fn get(&self, token: Token) -> Option<&InFlightMessage> {
        self.by_token.get(&token)
    }

    pub fn get_mut(&mut self, token: Token) -> Option<&mut InFlightMessage> {
        self.by_token.get_mut(&token)
    }

    pub fn token_of(&self, message_id: &str) -> Option<Token> {
        self.by_id.get(message_id).copied()
    }

    /// The held messages of this one's FIFO group, itself included, in order. None on a standard queue.
    pub fn group_of(&self, held: &InFlightMessage) -> impl Iterator<Item = Token> {
        held.group.as_ref().and_then(|group| self.groups.get(group)).into_iter().flatten().copied()
    }

    /// The same, from this message on.
    pub fn group_from(&self, token: Token) -> impl Iterator<Item = Token> {
        let group = self.get(token).into_iter().flat_map(|held| self.group_of(held));
        group.filter(move |&member| member >= token)
    }

    /// The latest `quiet_until` in this message's group, whose members must all reappear together.
    pub fn quiet_until(&self, held: &InFlightMessage) -> Option<Instant> {
        let members = self.group_of(held).filter_map(|member| self.get(member));
        members.chain([held]).filter_map(|member| member.quiet_until).max()
    }

    /// Whether so little is held that one more message may come, whatever its size.
    pub fn is_light(&self) -> bool {
        self.bytes <= LIGHT
    }

    /// Oldest first.
    pub fn iter(&self) -> impl Iterator<Item = (Token, &InFlightMessage)> {
        let mut messages: Vec<_> = self.by_token.iter().map(|(&token, held)| (token, held)).collect();
        messages.sort_unstable_by_key(|&(token, _)| token);
        messages.into_iter()
    }

    pub fn len(&self) -> usize {
        self.by_token.len()
    }

    pub fn group_count(&self) -> usize {
        self.groups.len()
    }

    /// Messages that dispatch is done with, and SQS has yet to be told about.
    pub fn settled(&self) -> usize {
        self.len() - self.unsettled
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }
}
