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
pub(in crate::sources::sqs) enum Fate {
    /// Dispatch has not settled it yet, and may want it dead-lettered.
    Undecided(Arc<Message>),
    Delete,
    /// It should be visible again at this time.
    Show(Instant),
    /// The engine is sending its dead letter, and will then settle it.
    DeadLetter(Arc<Message>),
}

/// An extension that dispatch waits for.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(in crate::sources::sqs) enum Renewal {
    #[default]
    None,
    Wanted,
    Sent,
}

/// Followed only where a function's own change of visibility must stand.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(in crate::sources::sqs) enum Use {
    #[default]
    Waiting,
    InCall,
    /// Its call took so long that it had to be extended.
    InLongCall,
}

pub(in crate::sources::sqs) struct Hold {
    pub id: Arc<str>,
    /// Only on a FIFO queue.
    pub group: Option<Arc<str>>,
    cost: usize,
    pub receipt: Arc<str>,
    pub fate: Fate,
    /// `None` once the message may be visible to others.
    pub hidden_until: Option<Instant>,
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
    pub renewal: Renewal,
    pub usage: Use,
    /// This receive came while a function had the message, or its group.
    pub came_during_call: bool,
    /// SQS no longer has it.
    pub is_gone: bool,
}

impl Hold {
    pub fn new(message: Arc<Message>, receipt: Arc<str>, hidden_until: Instant, ceiling: Instant) -> Self {
        Self {
            id: Arc::clone(&message.id),
            group: message.key.clone(),
            cost: cost(&message),
            receipt,
            fate: Fate::Undecided(message),
            hidden_until: Some(hidden_until),
            ceiling,
            quiet_until: None,
            parked_at: None,
            busy: [false; 2],
            failures: 0,
            renewal: Renewal::None,
            usage: Use::Waiting,
            came_during_call: false,
            is_gone: false,
        }
    }
}

#[derive(Default)]
pub(in crate::sources::sqs) struct Holds {
    by_token: FxHashMap<Token, Hold>,
    by_id: FxHashMap<Arc<str>, Token>,
    /// Senders choose these keys, so this map keeps the hasher that resists chosen collisions.
    groups: HashMap<Arc<str>, VecDeque<Token>>,
    tokens_issued: u64,
    bytes: usize,
    undecided: usize,
}

impl Holds {
    pub fn insert(&mut self, hold: Hold) -> Token {
        self.tokens_issued += 1;
        let token = Token(self.tokens_issued);
        self.by_id.insert(Arc::clone(&hold.id), token);
        if let Some(group) = &hold.group {
            self.groups.entry(Arc::clone(group)).or_default().push_back(token);
        }
        self.bytes += hold.cost;
        self.undecided += 1;
        self.by_token.insert(token, hold);
        token
    }

    pub fn remove(&mut self, token: Token) -> Option<Hold> {
        let hold = self.by_token.remove(&token)?;
        self.by_id.remove(&hold.id);
        if let Some((group, members)) =
            hold.group.as_ref().and_then(|group| Some((group, self.groups.get_mut(group)?)))
        {
            members.retain(|&member| member != token);
            if members.is_empty() {
                self.groups.remove(group);
            }
        }
        self.bytes -= hold.cost;
        self.undecided -= usize::from(matches!(hold.fate, Fate::Undecided(_)));
        Some(hold)
    }

    pub fn decide(&mut self, token: Token, fate: Fate) {
        if let Some(hold) = self.by_token.get_mut(&token) {
            self.undecided -= usize::from(matches!(hold.fate, Fate::Undecided(_)));
            // Only a dead letter still needs the body.
            if !matches!(fate, Fate::DeadLetter(_)) {
                self.bytes -= std::mem::replace(&mut hold.cost, OVERHEAD) - OVERHEAD;
            }
            hold.fate = fate;
            hold.failures = 0;
        }
    }

    pub fn get(&self, token: Token) -> Option<&Hold> {
        self.by_token.get(&token)
    }

    pub fn get_mut(&mut self, token: Token) -> Option<&mut Hold> {
        self.by_token.get_mut(&token)
    }

    pub fn token_of(&self, message_id: &str) -> Option<Token> {
        self.by_id.get(message_id).copied()
    }

    /// The held messages of this one's FIFO group, itself included, in order. None on a standard queue.
    pub fn group_of(&self, hold: &Hold) -> impl Iterator<Item = Token> {
        hold.group.as_ref().and_then(|group| self.groups.get(group)).into_iter().flatten().copied()
    }

    /// The same, from this message on.
    pub fn group_from(&self, token: Token) -> impl Iterator<Item = Token> {
        let group = self.get(token).into_iter().flat_map(|hold| self.group_of(hold));
        group.filter(move |&member| member >= token)
    }

    /// The latest `quiet_until` in this message's group, whose members must all reappear together.
    pub fn quiet_until(&self, hold: &Hold) -> Option<Instant> {
        let members = self.group_of(hold).filter_map(|member| self.get(member));
        members.chain([hold]).filter_map(|member| member.quiet_until).max()
    }

    /// Whether so little is held that one more message may come, whatever its size.
    pub fn is_light(&self) -> bool {
        self.bytes <= LIGHT
    }

    /// Oldest first.
    pub fn iter(&self) -> impl Iterator<Item = (Token, &Hold)> {
        let mut holds: Vec<_> = self.by_token.iter().map(|(&token, hold)| (token, hold)).collect();
        holds.sort_unstable_by_key(|&(token, _)| token);
        holds.into_iter()
    }

    pub fn len(&self) -> usize {
        self.by_token.len()
    }

    /// Messages whose fate is decided, but not yet carried out.
    pub fn decided(&self) -> usize {
        self.len() - self.undecided
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }
}
