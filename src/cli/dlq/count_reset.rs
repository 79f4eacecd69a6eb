//! Keeps reading from pushing letters out of a dead-letter queue that has a redrive policy of its own.
//!
//! Each receive counts toward `maxReceiveCount`, and nothing lowers a count. So a letter that is about
//! to run out is replaced by a copy, which starts at zero.

use std::collections::HashMap;

use super::message::NO_REASON;
use crate::aws::sqs::{LiveQueue, MAX_ENTRIES};
use crate::cli::output::warn;
use crate::cli::{config_error, resources};
use crate::dead_letter::{FailureNote, hash};
use crate::record::{Error, Message, Outgoing, SourceDetails, message_size};
use crate::sender::Sender;

/// One receive for the next reader, and one in case that reader is killed.
const SPARE_RECEIVES: u32 = 2;
/// A `maxReceiveCount` that reading does not use up in practice.
const AMPLE_RECEIVES: u32 = 100;
/// Copies wait in memory until the pass ends, since it would otherwise read them too.
const MOST_HELD: usize = 64 << 20;
/// About what a copy takes beside its body and attributes.
const COPY_OVERHEAD: usize = 512;

pub(super) struct ReceiveCountReset {
    arn: String,
    label: String,
    is_fifo: bool,
    max_receive_count: u32,
    next_queue: String,
    turns: usize,
    /// The size of all the replacements.
    held: usize,
    replacements: HashMap<String, Replacement>,
}

struct Replacement {
    turn: usize,
    size: usize,
    is_due: bool,
    message: Outgoing,
}

impl ReceiveCountReset {
    pub fn of(queue: &LiveQueue) -> Option<Self> {
        let redrive = queue.about.redrive.as_ref()?;
        Some(Self {
            arn: queue.about.arn.clone(),
            label: queue.endpoint.label.clone(),
            is_fifo: queue.endpoint.is_fifo,
            max_receive_count: redrive.max_receive_count,
            next_queue: redrive.target.clone(),
            turns: 0,
            held: 0,
            replacements: HashMap::new(),
        })
    }

    /// A copy joins the end of its FIFO group, so order holds only if all the letters can be held at once.
    pub fn admit(&self, depth: u64, limit: usize) -> Result<(), Error> {
        if !self.is_fifo || self.max_receive_count >= AMPLE_RECEIVES || depth <= limit.min(MAX_ENTRIES) as u64
        {
            return Ok(());
        }
        Err(config_error(format!(
            "{} moves a dead letter on to {} after {} receives, and has too many to put back in order, so none was read; \
             take them all with `export --delete` or `redrive`, or raise its maxReceiveCount to {AMPLE_RECEIVES}",
            self.label, self.next_queue, self.max_receive_count
        )))
    }

    pub fn note(&mut self, message: &Message, receive_count: u32) {
        let SourceDetails::Queue(details) = &message.source else { unreachable!("a queue delivered it") };
        let is_due = self.max_receive_count.saturating_sub(receive_count) < SPARE_RECEIVES;
        // A FIFO queue is copied whole or not at all. One that is too large for that can still be read.
        let may_go_along = self.is_fifo && self.held < MOST_HELD / 2;
        if !is_due && !may_go_along {
            return;
        }
        let mut copy = Outgoing {
            key: details.group_id.as_deref().map(str::to_owned),
            deduplication_id: self.is_fifo.then(|| hash(&format!("renew {}", message.id))),
            attributes: message.attributes.clone(),
            trace_header: details.trace_header.clone(),
            ..Outgoing::new(message.body.clone())
        };
        // SQS's own record of the origin cannot be sent, so it goes in a note.
        if let Some(origin) = &details.dead_letter_source_arn
            && !copy.attributes.contains_key(FailureNote::ATTRIBUTE)
        {
            let attempts = receive_count.saturating_sub(1);
            copy = FailureNote::new(NO_REASON, attempts, origin, &message.id).attach_to(copy);
        }
        let size = COPY_OVERHEAD + message_size(&message.body, &message.attributes);
        self.forget(&message.id);
        self.turns += 1;
        self.held += size;
        self.replacements
            .insert(message.id.to_string(), Replacement { turn: self.turns, size, is_due, message: copy });
    }

    pub fn forget(&mut self, id: &str) {
        self.held -= self.replacements.remove(id).map_or(0, |replacement| replacement.size);
    }

    /// Why no more letters may be read, once there is no room for their copies.
    pub fn obstacle(&self) -> Option<String> {
        (self.held >= MOST_HELD).then(|| {
            format!(
                "reading stopped at {} MiB of dead letters that need a fresh copy, as {} moves a dead letter on after {} \
                 receives; take them all with `export --delete` or `redrive`, or raise its maxReceiveCount to \
                 {AMPLE_RECEIVES}",
                MOST_HELD >> 20,
                self.label,
                self.max_receive_count
            )
        })
    }

    /// Returns the letters that now have a copy, and whether those are all that needed one.
    pub async fn send_copies(self) -> (Vec<String>, bool) {
        if !self.replacements.values().any(|replacement| replacement.is_due) {
            return (Vec::new(), true);
        }
        let mut in_turn: Vec<_> = self.replacements.iter().collect();
        in_turn.sort_by_key(|(_, replacement)| replacement.turn);
        let copies = in_turn.iter().map(|(_, replacement)| replacement.message.clone()).collect();
        let unsent = self
            .send(copies)
            .await
            .unwrap_or_else(|error| (0..in_turn.len()).map(|index| (index, error.to_string())).collect());
        if let Some((_, reason)) = unsent.first() {
            warn(format!(
                "{} dead letters have nearly used up their {} receives, after which SQS moves them to {}, and could not \
                 be replaced by copies: {reason}",
                unsent.len(),
                self.max_receive_count,
                self.next_queue
            ));
        }
        let was_sent = |index: &usize| unsent.binary_search_by_key(index, |(index, _)| *index).is_err();
        let replaced = (0..in_turn.len()).filter(was_sent).map(|index| in_turn[index].0.clone());
        (replaced.collect(), unsent.is_empty())
    }

    async fn send(&self, copies: Vec<Outgoing>) -> Result<Vec<(usize, String)>, Error> {
        if self.is_fifo {
            let now = LiveQueue::find(&mut resources::clients().await, &self.arn).await?;
            if now.about.depth.iter().sum::<u64>() > copies.len() as u64 {
                return Err(Error::aws("they would fall behind dead letters that were not read"));
            }
        }
        let sent = Sender::queue(&resources::environment().await, &self.arn).await?.send_all(copies).await;
        Ok(sent.err().map(|error| error.unsent).unwrap_or_default())
    }
}
