//! One queue's messages, and the rules of visibility, FIFO groups, deduplication and redrive.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::Instant;

use super::Refusal;
use super::limits::QueueQuotas;
use super::visibility::VisibilityIndex;
use crate::sim::deduplication::{RecentSends, digest};
use crate::sim::{NewMessage, StoredMessage};

pub(super) const LONGEST_HIDDEN: Duration = Duration::from_secs(12 * 60 * 60);
/// Real receipt handles run to a few hundred characters, which a benchmark should have to pay for.
const RECEIPT_LENGTH: usize = 400;

pub(in crate::sim) struct QueueAttributes {
    pub visibility: Duration,
    pub max_message_size: usize,
    pub content_deduplication: bool,
    pub redrive: Option<SimRedrivePolicy>,
}

#[derive(Clone)]
pub(in crate::sim) struct SimRedrivePolicy {
    pub target: String,
    pub max_receive_count: u32,
}

pub(super) struct QueuedMessage {
    pub id: String,
    pub content: NewMessage,
    pub md5: String,
    pub sent_at: Instant,
    pub receive_count: u32,
    pub first_received_at: Option<Instant>,
    received_at: Option<Instant>,
    hidden_until: Option<Instant>,
}

impl QueuedMessage {
    /// On a standard queue, a group locks nothing.
    fn fifo_group(&self, is_fifo: bool) -> Option<&str> {
        self.content.group.as_deref().filter(|_| is_fifo)
    }
}

pub(in crate::sim) struct SendReceipt {
    pub id: String,
    pub md5: String,
}

pub(in crate::sim) struct QueueStore {
    pub settings: QueueAttributes,
    pub limits: QueueQuotas,
    name: String,
    number: u32,
    /// By sequence number.
    messages: BTreeMap<u64, QueuedMessage>,
    sequence: u64,
    index: VisibilityIndex,
    recent_sends: RecentSends,
    changed: Arc<Notify>,
    emptied: Arc<Notify>,
}

impl QueueStore {
    pub(super) fn new(name: &str, number: u32) -> Self {
        let visibility = Duration::from_secs(30);
        let settings = QueueAttributes {
            visibility,
            max_message_size: 1 << 20,
            content_deduplication: false,
            redrive: None,
        };
        Self {
            settings,
            limits: QueueQuotas::new(number.into()),
            name: name.into(),
            number,
            messages: BTreeMap::new(),
            sequence: 0,
            index: VisibilityIndex::default(),
            recent_sends: RecentSends::default(),
            changed: Arc::default(),
            emptied: Arc::default(),
        }
    }

    pub fn is_fifo(&self) -> bool {
        self.name.ends_with(".fifo")
    }

    pub fn len(&self) -> usize {
        self.messages.len()
    }

    pub fn visible(&self) -> usize {
        self.len() - self.index.hidden_count()
    }

    /// Notified when a receive may find more. Each open poll holds one of these.
    pub(super) fn changed(&self) -> Arc<Notify> {
        Arc::clone(&self.changed)
    }

    pub fn open_polls(&self) -> usize {
        Arc::strong_count(&self.changed) - 1
    }

    pub fn emptied(&self) -> Arc<Notify> {
        Arc::clone(&self.emptied)
    }

    pub(super) fn next_lapse(&self) -> Option<Instant> {
        self.index.next_lapse().map(|(until, _)| until)
    }

    pub(super) fn advance(&mut self, now: Instant) {
        while let Some((_, sequence)) = self.index.next_lapse().filter(|(until, _)| *until <= now) {
            self.hide(sequence, None);
        }
    }

    pub fn reveal(&mut self) {
        while let Some((_, sequence)) = self.index.next_lapse() {
            self.hide(sequence, None);
        }
        self.changed.notify_waiters();
    }

    pub fn next_id(&self) -> String {
        format!("{:08x}-0000-4000-8000-{:012x}", self.number, self.sequence + 1)
    }

    pub fn send(&mut self, now: Instant, mut content: NewMessage) -> Result<SendReceipt, Refusal> {
        self.check(&content)?;
        let sent = SendReceipt { id: self.next_id(), md5: digest(&content.body) };
        if self.is_fifo() {
            if self.settings.content_deduplication {
                content.deduplication_id.get_or_insert_with(|| sent.md5.clone());
            }
            let Some(key) = &content.deduplication_id else {
                return Err(Refusal::invalid("A FIFO message needs a MessageDeduplicationId."));
            };
            if let Some(id) = self.recent_sends.note(now, key, &sent.id) {
                return Ok(SendReceipt { id, ..sent });
            }
        }
        self.insert(QueuedMessage {
            id: sent.id.clone(),
            md5: sent.md5.clone(),
            sent_at: now,
            receive_count: 0,
            first_received_at: None,
            received_at: None,
            hidden_until: (!content.delay.is_zero()).then(|| now + content.delay),
            content,
        });
        Ok(sent)
    }

    fn check(&self, content: &NewMessage) -> Result<(), Refusal> {
        let texts = content.attributes.values().filter_map(|value| value.as_str());
        let is_forbidden =
            |c: char| (c < ' ' && !"\t\n\r".contains(c)) || matches!(c, '\u{FFFE}' | '\u{FFFF}');
        if texts.chain([&*content.body]).any(|text| text.contains(is_forbidden)) {
            return Err(Refusal::new(
                400,
                "InvalidMessageContents",
                "The message has a forbidden character.",
            ));
        }
        if content.body.is_empty() || (self.is_fifo() && content.group.is_none()) {
            return Err(Refusal::new(
                400,
                "MissingParameter",
                "A message needs a body, and on a FIFO queue a group.",
            ));
        }
        let problem = match () {
            () if size(content) > self.settings.max_message_size => "The message is too long.",
            () if content.attributes.len() > 10 => "A message may have 10 attributes.",
            () if !self.is_fifo() && content.deduplication_id.is_some() => "Only a FIFO queue deduplicates.",
            () => return Ok(()),
        };
        Err(Refusal::invalid(problem))
    }

    pub(super) fn insert(&mut self, message: QueuedMessage) {
        self.sequence += 1;
        self.index.insert(self.sequence, message.fifo_group(self.is_fifo()), message.hidden_until);
        self.messages.insert(self.sequence, message);
        self.changed.notify_waiters();
    }

    /// Hides up to `count` messages. Returns them, and those that have run out of receives.
    pub(super) fn receive(
        &mut self,
        now: Instant,
        count: usize,
        visibility: Duration,
    ) -> (Vec<u64>, Vec<QueuedMessage>) {
        let mut received = Vec::new();
        let mut redriven = Vec::new();
        let count = self.limits.reply_size(count);
        let most_receives =
            self.settings.redrive.as_ref().map_or(u32::MAX, |redrive| redrive.max_receive_count);
        while let Some(sequence) = self.next_to_receive(received.last()).filter(|_| received.len() < count) {
            let message = self.messages.get_mut(&sequence).expect("a visible message exists");
            if message.receive_count >= most_receives {
                redriven.extend(self.remove(sequence));
                continue;
            }
            message.receive_count += 1;
            message.first_received_at.get_or_insert(now);
            message.received_at = Some(now);
            self.hide(sequence, Some(now + visibility));
            received.push(sequence);
        }
        (received, redriven)
    }

    fn next_to_receive(&self, previous: Option<&u64>) -> Option<u64> {
        let begun = previous.and_then(|previous| self.messages[previous].fifo_group(self.is_fifo()));
        self.index.next_to_receive(begun)
    }

    pub(super) fn message(&self, sequence: u64) -> &QueuedMessage {
        &self.messages[&sequence]
    }

    pub(super) fn receipt(&self, sequence: u64) -> String {
        let mut receipt = format!("{}.{sequence}.{}.", self.number, self.messages[&sequence].receive_count);
        receipt.push_str(&"A".repeat(RECEIPT_LENGTH - receipt.len()));
        receipt
    }

    /// The message of a receipt, unless it has gone. On a standard queue an old receipt still works.
    fn redeem(&self, receipt: &str) -> Result<Option<u64>, Refusal> {
        let fields: Vec<u64> = receipt.split('.').map_while(|field| field.parse().ok()).collect();
        let (sequence, receive) = match fields[..] {
            [number, sequence, receive] if number == u64::from(self.number) => (sequence, receive),
            _ => {
                return Err(Refusal::new(
                    404,
                    "ReceiptHandleIsInvalid",
                    format!("{receipt} is no receipt handle."),
                ));
            }
        };
        let Some(message) = self.messages.get(&sequence) else { return Ok(None) };
        if self.is_fifo() && (message.hidden_until.is_none() || receive != u64::from(message.receive_count)) {
            return Err(Refusal::bad_receipt(receipt, "The receipt handle has expired"));
        }
        Ok(Some(sequence))
    }

    pub(super) fn delete(&mut self, receipt: &str) -> Result<(), Refusal> {
        self.redeem(receipt)?.and_then(|sequence| self.remove(sequence));
        Ok(())
    }

    pub(super) fn change_visibility(
        &mut self,
        now: Instant,
        receipt: &str,
        timeout: Duration,
    ) -> Result<(), Refusal> {
        const GONE: &str = "Message does not exist or is not available for visibility timeout change";
        let sequence = self.redeem(receipt)?.ok_or_else(|| Refusal::bad_receipt(receipt, GONE))?;
        let message = &self.messages[&sequence];
        let Some(received_at) = message.received_at.filter(|_| message.hidden_until.is_some()) else {
            let code = "AWS.SimpleQueueService.MessageNotInflight";
            return Err(Refusal::renamed("MessageNotInflight", code, "The message is not in flight."));
        };
        if now + timeout > received_at + LONGEST_HIDDEN {
            return Err(Refusal::invalid("Total VisibilityTimeout for the message would pass 12 hours."));
        }
        self.hide(sequence, Some(now + timeout));
        self.changed.notify_waiters();
        Ok(())
    }

    fn remove(&mut self, sequence: u64) -> Option<QueuedMessage> {
        let mut message = self.messages.remove(&sequence)?;
        let hidden_until = message.hidden_until.take();
        self.index.remove(sequence, message.fifo_group(self.is_fifo()), hidden_until);
        if self.is_fifo() {
            self.changed.notify_waiters();
        }
        if self.messages.is_empty() {
            self.emptied.notify_waiters();
        }
        Some(message)
    }

    /// Hides a message until a time, or shows it.
    fn hide(&mut self, sequence: u64, until: Option<Instant>) {
        let is_fifo = self.is_fifo();
        let message = self.messages.get_mut(&sequence).expect("only stored messages are hidden");
        let before = std::mem::replace(&mut message.hidden_until, until);
        self.index.remove(sequence, message.fifo_group(is_fifo), before);
        self.index.insert(sequence, message.fifo_group(is_fifo), until);
    }

    pub fn snapshot(&self, now: Instant) -> Vec<StoredMessage> {
        let stored = self.messages.values().map(|message| StoredMessage {
            id: message.id.clone(),
            body: message.content.body.clone(),
            attributes: message.content.attributes.clone(),
            group: message.content.group.clone(),
            trace_header: message.content.trace_header.clone(),
            receive_count: message.receive_count,
            hidden_for: message.hidden_until.map_or(Duration::ZERO, |until| until - now),
        });
        stored.collect()
    }
}

pub(in crate::sim) fn size(content: &NewMessage) -> usize {
    crate::record::message_size(content.body.as_bytes(), &content.attributes)
}
