//! The dead letters in a queue.
//!
//! SQS cannot be browsed, so a letter that stays is kept in flight until the pass ends, and then made
//! visible. If the command is killed, it comes back by itself.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;

use super::count_reset::ReceiveCountReset;
use super::guard::{self, Admission, DlqTrust};
use super::message::FailureMark;
use super::receipts::HeldReceipts;
use super::waves::ReceiveWaves;
use super::{DlqMessage, DlqSelection};
use crate::aws::sqs::received::{self, Received};
use crate::aws::sqs::{LiveQueue, MAX_ENTRIES, consume};
use crate::aws::{Arn, Clients, retry_briefly};
use crate::cli::targets::Targets;
use crate::cli::{CliResult, CommandResult};

/// Long enough for a wave to be received and sent on, retries included, even if one key has it all and so sends one
/// message a round trip.
const RECEIVE_VISIBILITY: Duration = Duration::from_secs(5 * 60);
pub(super) const KEPT_VISIBILITY: Duration = Duration::from_secs(15 * 60);
/// More than this cannot be read and asked about before the first of them are visible again.
pub(super) const MOST_COUNTED: u64 = 10_000;
/// The most messages that are searched for a mark, if none of them had room for one.
const LONGEST_SEARCH: usize = 100;

pub(super) struct QueueReader {
    live: LiveQueue,
    admission: Admission,
    /// Letters that were read in the search for a mark, and that the pass has yet to meet.
    ahead: Vec<DlqMessage>,
    receipts: HeldReceipts,
    seen: HashSet<u64>,
    hasher: RandomState,
    waves: ReceiveWaves,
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
            receipts: HeldReceipts::new(live.endpoint.clone()),
            waves: ReceiveWaves::new(live.about.depth.iter().sum(), live.endpoint.is_fifo),
            live,
            admission,
            ahead: Vec::new(),
            seen: HashSet::new(),
            hasher: RandomState::new(),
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
            return self.receive(count).await;
        }
        Ok(self.ahead.drain(..count.min(self.ahead.len())).collect())
    }

    async fn receive(&mut self, count: usize) -> CliResult<Vec<DlqMessage>> {
        let mut letters = Vec::new();
        while letters.is_empty() && !self.waves.is_over() {
            let (sizes, wait) = self.waves.next(count);
            let replies = join_all(sizes.into_iter().map(|size| self.poll(size, wait))).await;
            let mut amounts = Vec::new();
            let mut repeats = Vec::new();
            let mut failure = None;
            // What the other receives have brought must be released, even if one has failed.
            for reply in replies {
                match reply {
                    Ok((messages, bytes)) => {
                        amounts.push((messages.len(), bytes));
                        for letter in self.hold(messages) {
                            if self.seen.insert(self.hasher.hash_one(&letter.id)) {
                                letters.push(letter);
                            } else {
                                repeats.push(letter.id);
                            }
                        }
                    }
                    Err(error) => failure = Some(error),
                }
            }
            failure.map_or(Ok(()), Err)?;
            self.waves.on_replies(&amounts);
            self.keep(&repeats).await?;
        }
        Ok(letters)
    }

    /// Also returns the size of the reply.
    async fn poll(&self, count: usize, wait: Duration) -> Result<(Vec<Received>, usize), String> {
        let endpoint = &self.live.endpoint;
        let receive = || async {
            let reply = consume::receive(endpoint, count, wait, RECEIVE_VISIBILITY, u64::MAX).await?;
            let json = reply.bytes().unwrap_or_default();
            Ok((received::parse(json, &self.arn().into(), endpoint.is_fifo)?, json.len()))
        };
        retry_briefly(&mut fastrand::Rng::new(), receive)
            .await
            .map_err(|error| error.explain("sqs:ReceiveMessage", &endpoint.label))
    }

    fn hold(&mut self, reply: Vec<Received>) -> Vec<DlqMessage> {
        self.receipts.add_reply(reply.iter().map(|it| (it.message.id.to_string(), Arc::clone(&it.receipt))));
        let read = |received: Received| {
            if let Some(count_reset) = &mut self.count_reset {
                count_reset.note(&received.message, received.receive_count);
            }
            let mut letter = DlqMessage::from_queue(Arc::unwrap_or_clone(received.message));
            letter.origin = letter.origin.or_else(|| self.admission.only_source.clone());
            letter
        };
        reply.into_iter().map(read).collect()
    }

    pub async fn keep(&self, ids: &[String]) -> CliResult<()> {
        Ok(self.receipts.change_visibility(ids, KEPT_VISIBILITY).await?)
    }

    pub async fn delete(&mut self, ids: &[String]) -> CliResult<()> {
        let deleted = self.receipts.delete(ids).await;
        if let Some(count_reset) = &mut self.count_reset {
            ids.iter().filter(|id| !self.receipts.contains(id)).for_each(|id| count_reset.forget(id));
        }
        Ok(deleted?)
    }

    pub async fn close(mut self) -> CommandResult {
        let (replaced, is_safe) = match self.count_reset.take() {
            Some(count_reset) => count_reset.send_copies().await,
            None => (Vec::new(), true),
        };
        let deleted = self.receipts.delete(&replaced).await;
        let shown = self.receipts.release_all().await;
        Ok(deleted.and(shown).map(|()| is_safe)?)
    }
}
