//! The dead letters that wait to be accepted. Until one is, its key waits, and so does the checkpoint.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use tokio::time::Instant;
use tracing::error;

use crate::aws::{AwsError, ErrorKind, SharedBackoff};
use crate::dead_letter::{DeadLetters, StreamLetter};
use crate::record::{Failure, Message};
use crate::source::Token;
use crate::telemetry::{Count, Telemetry};

const SENDS_AT_ONCE: usize = 32;
/// A letter that was refused is offered again this often, in case the destination has changed.
const REFUSED_GAP: Duration = Duration::from_secs(60);

struct Letter {
    token: Token,
    id: Arc<str>,
    content: StreamLetter,
    failures: u32,
}

pub(crate) struct Letters {
    destination: Arc<DeadLetters>,
    consumer: String,
    waiting: BTreeMap<(Instant, Token), Letter>,
    sends: FuturesUnordered<BoxFuture<'static, (Letter, Result<(), AwsError>)>>,
    pacer: SharedBackoff,
    telemetry: Telemetry,
}

impl Letters {
    pub fn new(destination: DeadLetters, consumer: String, telemetry: Telemetry, rng: fastrand::Rng) -> Self {
        let (permission, label) = destination.describe();
        let pacer = SharedBackoff::new(telemetry.clone(), permission, label, Duration::from_secs(20), rng);
        Self {
            destination: Arc::new(destination),
            consumer,
            waiting: BTreeMap::new(),
            sends: FuturesUnordered::new(),
            pacer,
            telemetry,
        }
    }

    pub fn push(&mut self, now: Instant, token: Token, message: &Message, failure: &Failure, attempts: u32) {
        let content = StreamLetter::new(message, &self.consumer, failure.reason(), attempts);
        self.waiting
            .insert((now, token), Letter { token, id: Arc::clone(&message.id), content, failures: 0 });
    }

    /// Gives up on the letters that `is_leaving` picks, unless they can still go at the first try.
    pub fn abandon(&mut self, is_leaving: impl Fn(Token) -> bool) -> Vec<Token> {
        let is_down = self.pacer.is_failing();
        let hopeless = self
            .waiting
            .extract_if(.., |_, letter| (is_down || letter.failures > 0) && is_leaving(letter.token));
        hopeless.map(|(_, letter)| letter.token).collect()
    }

    /// Sends those that are due, and returns when the next will be.
    pub fn work(&mut self, now: Instant) -> Option<Instant> {
        while self.sends.len() < SENDS_AT_ONCE && !self.pacer.is_probing() {
            let first = self.waiting.first_entry()?;
            let due_at = Some(first.key().0).max(self.pacer.paused_until());
            if due_at > Some(now) {
                return due_at;
            }
            let (letter, destination) = (first.remove(), Arc::clone(&self.destination));
            self.pacer.sent();
            self.telemetry.count(Count::BilledCalls, 1);
            self.sends.push(Box::pin(async move {
                let result = destination.send(&letter.content).await;
                (letter, result)
            }));
        }
        None
    }

    /// Ready after each send, with the token if it was accepted.
    pub fn poll_sent(&mut self, cx: &mut Context<'_>) -> Poll<Option<Token>> {
        let Poll::Ready(Some((mut letter, result))) = self.sends.poll_next_unpin(cx) else {
            return Poll::Pending;
        };
        let now = Instant::now();
        let Err(fault) = result else {
            self.pacer.succeeded();
            self.telemetry.dead_lettered(&letter.id, letter.content.attempts, &self.destination.describe().1);
            return Poll::Ready(Some(letter.token));
        };
        letter.failures += 1;
        let delay = if fault.class == ErrorKind::BadRequest {
            let (mapping, message_id, reason) = (self.telemetry.mapping(), &*letter.id, fault.to_string());
            error!(mapping, message_id, reason, "the destination refuses this dead letter, so its key waits");
            // The destination is up, and the fault is this letter's own.
            self.pacer.succeeded();
            REFUSED_GAP
        } else {
            self.pacer.failed(now, &fault);
            Duration::ZERO
        };
        self.waiting.insert((now + delay, letter.token), letter);
        Poll::Ready(None)
    }

    pub fn is_failing(&self) -> bool {
        self.pacer.is_failing()
    }
}
