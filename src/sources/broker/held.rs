//! The messages that a broker has delivered and that are not settled, and the memory that they take.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tokio::time::Instant;

use super::{Arrival, Departure, Tag};
use crate::record::Message;
use crate::source::{Delivery, Partition, Redelivery, Token};

/// What a message takes beside its body and headers: its properties, and its entries here and in dispatch.
const OVERHEAD: usize = 1024;

/// Headers count twice, since they are kept both as the broker sent them and as attributes.
pub(crate) fn held_size(message: &Message) -> usize {
    2 * message.size() - message.body.len() + OVERHEAD
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Custody {
    Dispatch,
    /// Dispatch has been asked to give it back.
    Recalled,
    DeadLetter,
    /// It waits here for the end of its backoff.
    Resting,
}

pub(super) struct HeldMessage {
    pub tag: Tag,
    pub message: Arc<Message>,
    pub attempt: u32,
    pub redelivery: Redelivery,
    pub arrived_at: Instant,
    pub not_before: Option<Instant>,
    pub has_failed: bool,
    pub custody: Custody,
}

impl HeldMessage {
    pub fn new(now: Instant, arrival: Arrival) -> Self {
        let Arrival { tag, message, attempt, redelivery, not_before } = arrival;
        let not_before = not_before.filter(|&time| time > now);
        let custody = if not_before.is_some() { Custody::Resting } else { Custody::Dispatch };
        Self { tag, message, attempt, redelivery, arrived_at: now, not_before, has_failed: false, custody }
    }

    pub fn into_departure(self) -> Departure {
        let Self { tag, message, attempt, has_failed, not_before, .. } = self;
        Departure { tag, message, attempt, has_failed, not_before }
    }
}

#[derive(Default)]
pub(super) struct HeldMessages {
    messages: BTreeMap<Token, HeldMessage>,
    resting: BTreeSet<(Instant, Token)>,
    /// By the time of arrival.
    dead_lettering: BTreeSet<(Instant, Token)>,
    bytes: usize,
    tokens_used: u64,
}

impl HeldMessages {
    pub fn len(&self) -> usize {
        self.messages.len()
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// The messages that dispatch does not have.
    pub fn outside_dispatch(&self) -> usize {
        self.resting.len() + self.dead_lettering.len()
    }

    /// Of the messages whose dead letters have not been accepted, the one that has been here longest.
    pub fn oldest_dead_letter(&self) -> Option<Token> {
        self.dead_lettering.first().map(|&(_, token)| token)
    }

    /// Oldest offer first.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (Token, &HeldMessage)> {
        self.messages.iter().map(|(&token, held)| (token, held))
    }

    pub fn get(&self, token: Token) -> Option<&HeldMessage> {
        self.messages.get(&token)
    }

    /// Gives the message a new token. Returns its delivery, unless it has to rest first.
    pub fn add(&mut self, held: HeldMessage) -> Option<Delivery> {
        self.tokens_used += 1;
        let token = Token(self.tokens_used);
        let delivery = (held.custody == Custody::Dispatch).then(|| Delivery {
            token,
            message: Arc::clone(&held.message),
            attempt: held.attempt,
            redelivery: held.redelivery,
            partition: Partition::default(),
            expires_at: None,
        });
        self.insert(token, held);
        delivery
    }

    fn insert(&mut self, token: Token, held: HeldMessage) {
        self.bytes += held_size(&held.message);
        match held.custody {
            Custody::DeadLetter => _ = self.dead_lettering.insert((held.arrived_at, token)),
            Custody::Resting => self.resting.extend(held.not_before.map(|end| (end, token))),
            Custody::Dispatch | Custody::Recalled => {}
        }
        self.messages.insert(token, held);
    }

    pub fn remove(&mut self, token: Token) -> Option<HeldMessage> {
        let held = self.messages.remove(&token)?;
        self.bytes -= held_size(&held.message);
        self.dead_lettering.remove(&(held.arrived_at, token));
        if let Some(end) = held.not_before {
            self.resting.remove(&(end, token));
        }
        Some(held)
    }

    pub fn update(&mut self, token: Token, change: impl FnOnce(&mut HeldMessage)) {
        if let Some(mut held) = self.remove(token) {
            change(&mut held);
            self.insert(token, held);
        }
    }

    pub fn tokens(&self) -> Vec<Token> {
        self.messages.keys().copied().collect()
    }

    pub fn tokens_of(&self, tags: Vec<Tag>) -> Vec<Token> {
        let tags = BTreeSet::from_iter(tags);
        self.iter().filter(|(_, held)| tags.contains(&held.tag)).map(|(token, _)| token).collect()
    }

    pub fn next_to_wake(&self) -> Option<Instant> {
        self.resting.first().map(|&(end, _)| end)
    }

    /// When the last rest ends, if its message has this key. Nothing of the key may pass that message.
    pub fn ordered_rest(&self, key: &str) -> Option<Instant> {
        let &(end, token) = self.resting.last()?;
        (self.get(token)?.message.key.as_deref() == Some(key)).then_some(end)
    }

    /// Offers a message whose rest has ended.
    pub fn wake(&mut self, now: Instant) -> Option<Delivery> {
        let &(_, token) = self.resting.first().filter(|(end, _)| *end <= now)?;
        let held = self.remove(token)?;
        self.add(HeldMessage { custody: Custody::Dispatch, ..held })
    }
}
