//! One topic: what it takes, its deduplication, and its delivery to each subscription.

use std::collections::BTreeMap;

use tokio::time::Instant;

use super::invalid;
use super::subscription::{Notification, TopicSubscription};
use crate::sim::deduplication::{RecentSends, digest};
use crate::sim::reply::Refusal;
use crate::sim::sqs::{Queues, size};
use crate::sim::{NewMessage, SimClock};

pub(in crate::sim) struct TopicStore {
    /// For one message, and for all of a batch.
    pub max_message_size: usize,
    pub content_deduplication: bool,
    arn: String,
    number: u32,
    sequence: u64,
    /// By the queue's name.
    subscriptions: BTreeMap<String, TopicSubscription>,
    recent_sends: RecentSends,
}

impl TopicStore {
    pub(super) fn new(arn: String, number: u32) -> Self {
        Self {
            max_message_size: 256 << 10,
            content_deduplication: false,
            arn,
            number,
            sequence: 0,
            subscriptions: BTreeMap::new(),
            recent_sends: RecentSends::default(),
        }
    }

    pub fn is_fifo(&self) -> bool {
        self.arn.ends_with(".fifo")
    }

    pub fn next_id(&self) -> String {
        format!("{:08x}-0000-5000-8000-{:012x}", self.number, self.sequence + 1)
    }

    pub fn subscribe(&mut self, queue: &str, subscription: TopicSubscription) -> Result<(), Refusal> {
        if queue.ends_with(".fifo") && !self.is_fifo() {
            return Err(invalid("A FIFO queue cannot subscribe to a standard topic."));
        }
        self.subscriptions.insert(queue.into(), subscription);
        Ok(())
    }

    /// Returns the message's id.
    pub fn publish(
        &mut self,
        queues: &mut Queues,
        clock: SimClock,
        mut message: NewMessage,
    ) -> Result<String, Refusal> {
        self.check(&message)?;
        let (id, now) = (self.next_id(), Instant::now());
        if self.is_fifo() {
            let key = message.deduplication_id.get_or_insert_with(|| digest(&message.body));
            if let Some(earlier) = self.recent_sends.note(now, key, &id) {
                return Ok(earlier);
            }
        }
        self.sequence += 1;
        let notification = Notification {
            topic_arn: &self.arn,
            id: &id,
            sequence: self.is_fifo().then_some(self.sequence),
            published_at: clock.time_at(now),
            message: &message,
        };
        for (name, subscription) in self.subscriptions.iter().filter(|(_, it)| it.wants(&message)) {
            // As on AWS, the publisher does not learn that a queue is gone or has refused the message.
            let Ok(queue) = queues.get(name, now) else { continue };
            let mut delivery = subscription.delivery(&notification);
            delivery.deduplication_id.take_if(|_| !queue.is_fifo());
            let _ = queue.send(now, delivery);
        }
        Ok(id)
    }

    pub(super) fn check(&self, message: &NewMessage) -> Result<(), Refusal> {
        let is_subject =
            |text: &str| (1..100).contains(&text.chars().count()) && !text.contains(char::is_control);
        let is_token =
            |text: &String| (1..=128).contains(&text.len()) && text.chars().all(|c| c.is_ascii_graphic());
        let has_id = message.deduplication_id.is_some();
        if message.attributes.values().any(|attribute| attribute.as_bytes().is_empty()) {
            return Err(Refusal::new(400, "ParameterValueInvalid", "An attribute has no value."));
        }
        Err(invalid(match () {
            () if message.body.is_empty() => "The message is empty.",
            () if size(message) > self.max_message_size => "The message is too long.",
            () if !message.subject.as_deref().is_none_or(is_subject) => "The subject is invalid.",
            () if !message.group.iter().chain(&message.deduplication_id).all(is_token) => {
                "The MessageGroupId or the MessageDeduplicationId is invalid."
            }
            () if self.is_fifo() && message.group.is_none() => "A FIFO topic needs a MessageGroupId.",
            () if self.is_fifo() && !has_id && !self.content_deduplication => {
                "A FIFO topic needs a MessageDeduplicationId."
            }
            () if !self.is_fifo() && has_id => "Only a FIFO topic deduplicates.",
            () => return Ok(()),
        }))
    }
}
