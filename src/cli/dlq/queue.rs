//! The dead letters in a queue.
//!
//! SQS cannot be browsed, so a letter that stays is kept in flight until the pass ends, and then made
//! visible. If the command is killed, it comes back by itself.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

use super::count_reset::ReceiveCountReset;
use super::guard::{self, Admission, DlqTrust};
use super::message::FailureMark;
use super::{DlqMessage, DlqSelection};
use crate::aws::sqs::{LiveQueue, MAX_ENTRIES, consume, received};
use crate::aws::{Arn, Clients, ErrorKind, retry_briefly};
use crate::cli::targets::Targets;
use crate::cli::{CliResult, CommandResult};

/// Long enough for a batch to be sent on, retries included.
const RECEIVE_VISIBILITY: Duration = Duration::from_secs(45);
pub(super) const KEPT_VISIBILITY: Duration = Duration::from_secs(15 * 60);
const WAIT: Duration = Duration::from_secs(1);
const DEADLINE: Duration = Duration::from_secs(30);
/// More than this cannot be read and asked about before the first of them are visible again.
pub(super) const MOST_COUNTED: u64 = 10_000;
/// The most messages that are searched for a mark, if none of them had room for one.
const LONGEST_SEARCH: usize = 100;

pub(super) struct QueueReader {
    live: LiveQueue,
    admission: Admission,
    /// Letters that were read in the search for a mark, and that the pass has yet to meet.
    ahead: Vec<DlqMessage>,
    /// By id, the turn and the latest receipt of each letter that was read and not deleted.
    receipts: HashMap<String, (usize, Arc<str>)>,
    seen: HashSet<u64>,
    hasher: RandomState,
    empty_replies: u32,
    count_reset: Option<ReceiveCountReset>,
}

impl QueueReader {
    pub async fn open(
        clients: &mut Clients,
        targets: &Targets,
        selection: &DlqSelection,
        deletes: bool,
    ) -> CliResult<Self> {
        let live = LiveQueue::find(clients, &selection.queue).await?;
        let admission = guard::admit(clients, &live, &targets.mappings, selection, deletes).await?;
        Ok(Self {
            // It copies and deletes, which must never happen to what may be live work.
            count_reset: ReceiveCountReset::of(&live).filter(|_| admission.trust == DlqTrust::Whole),
            live,
            admission,
            ahead: Vec::new(),
            receipts: HashMap::new(),
            seen: HashSet::new(),
            hasher: RandomState::new(),
            empty_replies: 0,
        })
    }

    pub fn arn(&self) -> &str {
        &self.live.about.arn
    }

    pub fn depth(&self) -> u64 {
        self.live.about.depth.iter().sum()
    }

    /// SQS shows no more of a FIFO group while one reply's worth of it is in flight.
    pub fn is_uncountable(&self) -> bool {
        let most = if self.live.endpoint.is_fifo { MAX_ENTRIES as u64 } else { MOST_COUNTED };
        self.depth() > most
    }

    pub fn doubts(&self, letter: &DlqMessage) -> bool {
        self.admission.trust != DlqTrust::Whole && letter.mark == FailureMark::Absent
    }

    pub fn why_unreached(&self) -> String {
        const IN_FLIGHT: &str =
            "they are in flight with another reader, or for up to 15 minutes with one that was killed";
        if !self.live.endpoint.is_fifo {
            return IN_FLIGHT.into();
        }
        let name = Arn::parse(self.arn()).unwrap_or_default().resource;
        format!(
            "{IN_FLIGHT}, or are behind dead letters that stay in their FIFO group. To get past those, take them all with \
             `dlq export {name} --delete -o FILE`, and put back the ones to keep with `dlq import FILE --to {name}`"
        )
    }

    /// Why no more letters may be read, if that is so.
    pub fn obstacle(&self) -> Option<String> {
        self.count_reset.as_ref()?.obstacle()
    }

    pub async fn begin(&mut self, leaves_up_to: Option<usize>) -> CliResult<()> {
        if let (Some(count_reset), Some(limit)) = (&self.count_reset, leaves_up_to) {
            count_reset.admit(self.depth(), limit)?;
        }
        if self.admission.trust == DlqTrust::Whole { Ok(()) } else { self.search_for_a_mark().await }
    }

    /// Reads as few messages as it can, since each receive of live work counts as an attempt.
    async fn search_for_a_mark(&mut self) -> CliResult<()> {
        loop {
            let letters = self.receive(MAX_ENTRIES).await?;
            let is_over = letters.is_empty();
            self.ahead.extend(letters);
            let count = |mark| self.ahead.iter().filter(|letter| letter.mark == mark).count();
            if count(FailureMark::Present) > 0 || self.ahead.is_empty() {
                let ids: Vec<_> = self.ahead.iter().map(|letter| letter.id.clone()).collect();
                return self.keep(&ids).await;
            }
            if is_over || count(FailureMark::Absent) >= MAX_ENTRIES || self.ahead.len() >= LONGEST_SEARCH {
                let reason =
                    format!("of {} messages read, none bears a sign of having failed", self.ahead.len());
                return Err(guard::refusal(&self.live.endpoint.label, &reason).into());
            }
        }
    }

    pub async fn next(&mut self, count: usize) -> CliResult<Vec<DlqMessage>> {
        if self.ahead.is_empty() {
            return self.receive(count.min(MAX_ENTRIES)).await;
        }
        Ok(self.ahead.drain(..count.min(self.ahead.len())).collect())
    }

    async fn receive(&mut self, count: usize) -> CliResult<Vec<DlqMessage>> {
        let endpoint = self.live.endpoint.clone();
        let arn = self.arn().into();
        let mut letters = Vec::new();
        // One empty reply can be chance.
        while letters.is_empty() && self.empty_replies < 2 {
            let receive = || async {
                let reply = consume::receive(&endpoint, count, WAIT, RECEIVE_VISIBILITY, None).await?;
                received::parse(reply.bytes().unwrap_or_default(), &arn, endpoint.is_fifo)
            };
            let reply = retry_briefly(&mut fastrand::Rng::new(), receive)
                .await
                .map_err(|error| error.explain("sqs:ReceiveMessage", &endpoint.label))?;
            self.empty_replies = if reply.is_empty() { self.empty_replies + 1 } else { 0 };
            let mut repeats = Vec::new();
            for received in reply {
                if let Some(count_reset) = &mut self.count_reset {
                    count_reset.note(&received.message, received.receive_count);
                }
                let mut letter = DlqMessage::from_queue(Arc::unwrap_or_clone(received.message));
                letter.origin = letter.origin.or_else(|| self.admission.only_source.clone());
                self.receipts.insert(letter.id.clone(), (self.seen.len(), received.receipt));
                if self.seen.insert(self.hasher.hash_one(&letter.id)) {
                    letters.push(letter);
                } else {
                    repeats.push(letter.id);
                }
            }
            self.keep(&repeats).await?;
        }
        Ok(letters)
    }

    pub async fn keep(&self, ids: &[String]) -> CliResult<()> {
        self.change_visibility(&self.receipts_of(ids), KEPT_VISIBILITY).await
    }

    pub async fn delete(&mut self, ids: &[String]) -> CliResult<()> {
        for ids in ids.chunks(MAX_ENTRIES) {
            let endpoint = &self.live.endpoint;
            let receipts = self.receipts_of(ids);
            let delete = || async {
                consume::delete(endpoint, &receipts).await?.into_iter().collect::<Result<(), _>>()
            };
            retry_briefly(&mut fastrand::Rng::new(), delete)
                .await
                .map_err(|error| error.explain("sqs:DeleteMessage", &endpoint.label))?;
            for id in ids {
                self.receipts.remove(id);
                self.count_reset.iter_mut().for_each(|count_reset| count_reset.forget(id));
            }
        }
        Ok(())
    }

    pub async fn close(mut self) -> CommandResult {
        let (replaced, is_safe) = match self.count_reset.take() {
            Some(count_reset) => count_reset.send_copies().await,
            None => (Vec::new(), true),
        };
        let deleted = self.delete(&replaced).await;
        let mut in_turn: Vec<_> = self.receipts.values().collect();
        in_turn.sort();
        let receipts: Vec<&str> = in_turn.into_iter().map(|(_, receipt)| &**receipt).collect();
        let shown = self.change_visibility(&receipts, Duration::ZERO).await;
        deleted.and(shown).map(|()| is_safe)
    }

    fn receipts_of(&self, ids: &[String]) -> Vec<&str> {
        ids.iter().filter_map(|id| self.receipts.get(id)).map(|(_, receipt)| &**receipt).collect()
    }

    async fn change_visibility(&self, receipts: &[&str], timeout: Duration) -> CliResult<()> {
        let endpoint = &self.live.endpoint;
        for receipts in receipts.chunks(MAX_ENTRIES) {
            let entries: Vec<_> = receipts.iter().map(|&receipt| (receipt, timeout)).collect();
            let change = || async {
                let results = consume::change_visibility(endpoint, &entries, DEADLINE).await?;
                let mut errors = results.into_iter().filter_map(Result::err);
                errors.find(|error| error.kind != ErrorKind::Lost).map_or(Ok(()), Err)
            };
            retry_briefly(&mut fastrand::Rng::new(), change)
                .await
                .map_err(|error| error.explain("sqs:ChangeMessageVisibility", &endpoint.label))?;
        }
        Ok(())
    }
}
