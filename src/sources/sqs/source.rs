//! Carries out what [`Polls`] and [`InFlight`] decide.

use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use tokio::time::Instant;

use super::api::SqsApi;
use super::dead_letter;
use super::in_flight::{BatchEntry, BatchKind, InFlight, cost};
use super::polls::{PollRequest, PollResult, Polls};
use crate::aws::sqs::batch::BatchResult;
use crate::aws::sqs::received::Received;
use crate::aws::{AwsError, ErrorKind, SharedBackoff};
use crate::record::{Error, Outgoing};
use crate::source::{
    BudgetShare, Capacity, DeadRecord, Demand, DestinationKind, Mode, Settlement, Source, SourceEvent,
    SourceStatus, Token, earliest,
};
use crate::telemetry::{Count, Telemetry};

const KINDS: [BatchKind; 2] = [BatchKind::Visibility, BatchKind::Delete];
/// Batch calls of one kind that may be under way at once.
const MAX_CALLS: usize = 64;
/// Receiving stops while this many settlements wait to be carried out.
const MAX_SETTLED: usize = 2_000;

enum SqsReply {
    Poll(PollRequest, Result<Vec<Received>, AwsError>),
    Batch(BatchKind, Vec<BatchEntry>, BatchResult),
    HiddenCount(Result<usize, AwsError>),
}

/// The batch calls of one kind.
struct BatchChannel {
    backoff: SharedBackoff,
    under_way: usize,
}

pub(crate) struct QueueSource {
    api: Arc<SqsApi>,
    polls: Polls,
    poll_backoff: SharedBackoff,
    in_flight: InFlight,
    channels: [BatchChannel; 2],
    calls: FuturesUnordered<BoxFuture<'static, SqsReply>>,
    budget: BudgetShare,
    /// During a shutdown, the messages to release once no poll is open, and when each is due back. A poll of
    /// this worker's own would take them straight back, and each time round spends one of their receives.
    to_release: Option<Vec<(Token, Instant)>>,
    starved: bool,
    fatal: Option<Error>,
    held_elsewhere: Option<usize>,
    wake_at: Option<Instant>,
    telemetry: Telemetry,
}

impl QueueSource {
    pub(super) fn new(
        api: SqsApi,
        polls: Polls,
        in_flight: InFlight,
        budget: BudgetShare,
        telemetry: &Telemetry,
        [visibility_rng, delete_rng, receive_rng]: [fastrand::Rng; 3],
    ) -> Self {
        let backoff = |permission, cap, rng| {
            SharedBackoff::new(telemetry.clone(), permission, api.queue.label.clone(), cap, rng)
        };
        // Retries of these two must come round several times before a message reappears.
        let brisk = (api.time_to_extend / 4).min(Duration::from_secs(5));
        let channels = [
            backoff("sqs:ChangeMessageVisibility", brisk, visibility_rng),
            backoff("sqs:DeleteMessage", brisk.max(Duration::from_secs(1)), delete_rng),
        ];
        Self {
            poll_backoff: backoff("sqs:ReceiveMessage", Duration::from_secs(20), receive_rng),
            channels: channels.map(|backoff| BatchChannel { backoff, under_way: 0 }),
            api: Arc::new(api),
            polls,
            in_flight,
            calls: FuturesUnordered::new(),
            budget,
            to_release: None,
            starved: false,
            fatal: None,
            held_elsewhere: None,
            wake_at: None,
            telemetry: telemetry.clone(),
        }
    }

    /// Sends the batches that are due, and returns when the next will be.
    fn send_batches(&mut self, now: Instant, kind: BatchKind) -> Option<Instant> {
        let channel = &mut self.channels[kind as usize];
        while channel.under_way < MAX_CALLS && !channel.backoff.is_probing() {
            let due_at = Some(self.in_flight.due_at(now, kind)?).max(channel.backoff.paused_until());
            if due_at > Some(now) {
                return due_at;
            }
            let entries = self.in_flight.take_batch(now, kind);
            if entries.is_empty() {
                continue;
            }
            channel.under_way += 1;
            channel.backoff.sent();
            self.telemetry.count(Count::BilledCalls, 1);
            let api = Arc::clone(&self.api);
            self.calls.push(Box::pin(async move {
                let result = match kind {
                    BatchKind::Visibility => api.change_visibility(&entries).await,
                    BatchKind::Delete => api.delete(&entries).await,
                };
                SqsReply::Batch(kind, entries, result)
            }));
        }
        None
    }

    /// Opens the polls that there is room for, and returns the end of any pause that is in the way.
    fn open_polls(&mut self, now: Instant, room: Capacity) -> Option<Instant> {
        let pause =
            self.poll_backoff.paused_until().max(self.polls.resting_until()).filter(|&until| now < until);
        let may_poll = pause.is_none() && self.in_flight.messages().settled() < MAX_SETTLED;
        self.starved = false;
        loop {
            self.budget.set_used(self.in_flight.messages().bytes() + self.polls.reserved());
            let Some(wanted) = self.polls.wanted(now, room).filter(|_| may_poll) else {
                self.budget.stop_waiting();
                return pause;
            };
            let least = usize::from(!self.polls.any_open() && self.in_flight.messages().is_light());
            let count = self.budget.afford(wanted, self.polls.message_size()).max(least);
            if count == 0 {
                self.starved = !self.polls.any_open();
                return None;
            }
            let poll = self.polls.open(now, count, room, self.budget.unused_floor());
            let api = Arc::clone(&self.api);
            self.calls.push(Box::pin(async move { SqsReply::Poll(poll, api.receive(poll).await) }));
        }
    }

    fn release(&mut self, now: Instant) {
        for (token, due_at) in self.to_release.as_mut().map(std::mem::take).unwrap_or_default() {
            self.in_flight.settle(now, token, Settlement::Nack(due_at.duration_since(now)));
        }
    }

    fn poll_answered(&mut self, now: Instant, poll: PollRequest, result: Result<Vec<Received>, AwsError>) {
        match result {
            Ok(messages) => {
                self.poll_backoff.succeeded();
                // SQS bills a call for each 64 KiB.
                let bytes: usize = messages.iter().map(|received| received.message.size()).sum();
                self.telemetry.count(Count::BilledCalls, bytes.div_ceil(64 << 10).max(1));
                let largest = messages.iter().map(|received| cost(&received.message)).max().unwrap_or(0);
                let time_in_queue = messages.first().and_then(Received::time_in_queue);
                let groups = messages.chunk_by(share_group).count();
                let is_held_back = messages.is_empty() && self.in_flight.messages().group_count() > 0;
                let brought =
                    PollResult { count: messages.len(), groups, is_held_back, largest, time_in_queue };
                self.polls.answered(now, poll, brought);
                let total_cost = messages.iter().map(|received| cost(&received.message)).sum();
                let room = self.room_for(poll, total_cost);
                if total_cost > room {
                    self.polls.overflowed(now);
                }
                self.in_flight.received(now, self.api.time(), poll, messages, room);
            }
            Err(error) => {
                self.polls.failed(now, poll, error.kind == ErrorKind::Throttled);
                if error.kind == ErrorKind::Transient {
                    self.in_flight.reply_lost(now);
                }
                if self.poll_backoff.is_fatal(now, &error) {
                    self.fatal = Some(self.poll_backoff.to_error(&error));
                } else {
                    self.poll_backoff.failed(now, &error);
                }
            }
        }
    }

    /// How many bytes of a reply may stay.
    fn room_for(&self, poll: PollRequest, bytes: usize) -> usize {
        if bytes <= poll.reserved {
            return poll.reserved;
        }
        self.budget.set_used(self.in_flight.messages().bytes() + self.polls.reserved());
        self.budget.headroom().max(poll.reserved)
    }

    fn batch_answered(
        &mut self,
        now: Instant,
        kind: BatchKind,
        entries: Vec<BatchEntry>,
        result: BatchResult,
    ) {
        let BatchChannel { backoff, under_way } = &mut self.channels[kind as usize];
        *under_way -= 1;
        let mut results = result.unwrap_or_else(|error| vec![Err(error); entries.len()]);
        // A fault is the call's own when every entry has it, and it says nothing about any one message.
        let about_the_call = |result: &Result<(), AwsError>| {
            result.as_ref().is_err_and(|error| !matches!(error.kind, ErrorKind::Lost | ErrorKind::BadRequest))
        };
        let call_error = results.iter().all(about_the_call).then(|| results[0].clone().err()).flatten();
        match &call_error {
            None => backoff.succeeded(),
            Some(error) if backoff.is_fatal(now, error) => {
                self.fatal = Some(backoff.to_error(error));
                results.fill(Err(AwsError::new(ErrorKind::BadRequest, error.to_string())));
            }
            Some(error) => backoff.failed(now, error),
        }
        for (entry, result) in entries.into_iter().zip(results) {
            // After a failed call the shared pause is the delay, and the entries go again together.
            let retry_delay =
                |failures| if call_error.is_some() { Duration::ZERO } else { backoff.entry_delay(failures) };
            self.in_flight.answered(now, kind, entry, result, retry_delay);
        }
    }
}

fn share_group(one: &Received, next: &Received) -> bool {
    one.message.key.is_some() && one.message.key == next.message.key
}

impl Source for QueueSource {
    fn next_event(&mut self, now: Instant) -> Option<SourceEvent> {
        self.in_flight.sweep(now);
        let own = self.fatal.take().map(SourceEvent::Fatal);
        own.or_else(|| self.held_elsewhere.take().map(SourceEvent::HeldElsewhere))
            .or_else(|| self.in_flight.next_event())
    }

    fn settle(&mut self, now: Instant, token: Token, settlement: Settlement) {
        match (&mut self.to_release, settlement) {
            (Some(tokens), Settlement::Release) => tokens.push((token, now)),
            (Some(tokens), Settlement::Nack(delay)) if delay <= self.polls.longest_wait() => {
                tokens.push((token, now + delay));
            }
            (_, settlement) => self.in_flight.settle(now, token, settlement),
        }
    }

    fn hold_for_dead_letter(&mut self, token: Token) {
        self.in_flight.hold_for_dead_letter(token);
    }

    fn encode_dead_letter(&self, record: &DeadRecord, destination: DestinationKind) -> Option<Outgoing> {
        Some(dead_letter::encode(self.in_flight.dead_message(record.token)?, record, destination))
    }

    fn park(&mut self, now: Instant, token: Token) {
        self.in_flight.park(now, token);
    }

    fn unpark(&mut self, now: Instant, token: Token) {
        self.in_flight.unpark(now, token);
    }

    fn renew(&mut self, now: Instant, token: Token) {
        self.in_flight.renew(now, token);
    }

    fn prepare_call(&mut self, now: Instant, token: Token) {
        self.in_flight.prepare_call(now, token);
    }

    fn count_held_elsewhere(&mut self) {
        self.telemetry.count(Count::BilledCalls, 1);
        let api = Arc::clone(&self.api);
        self.calls.push(Box::pin(async move { SqsReply::HiddenCount(api.hidden_count().await) }));
    }

    fn work(&mut self, now: Instant, demand: &dyn Demand) {
        let room = demand.capacity(now, self.polls.round_trip());
        if !self.polls.any_open() {
            self.release(now);
        }
        let batches = earliest(KINDS.map(|kind| self.send_batches(now, kind)));
        self.wake_at = earliest([batches, self.open_polls(now, room), self.in_flight.next_sweep()]);
    }

    fn set_mode(&mut self, now: Instant, mode: Mode) {
        match mode {
            // Polls follow the demand, and messages in flight stay hidden through a pause.
            Mode::Run | Mode::Pause => {}
            Mode::Drain => self.to_release = Some(Vec::new()),
            Mode::Flush => {
                self.release(now);
                self.to_release = None;
            }
        }
    }

    fn poll_progress(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let mut progress =
            if self.in_flight.has_events() { Poll::Ready(()) } else { self.budget.poll_freed(cx) };
        while let Poll::Ready(Some(reply)) = self.calls.poll_next_unpin(cx) {
            match reply {
                // With no answer, the dead letter goes when its wait is over.
                SqsReply::HiddenCount(count) => {
                    self.held_elsewhere =
                        count.ok().map(|count| count.saturating_sub(self.in_flight.messages().len()))
                }
                SqsReply::Poll(poll, result) => self.poll_answered(Instant::now(), poll, result),
                SqsReply::Batch(kind, entries, result) => {
                    self.batch_answered(Instant::now(), kind, entries, result)
                }
            }
            progress = Poll::Ready(());
        }
        progress
    }

    fn wake_at(&self) -> Option<Instant> {
        self.wake_at
    }

    fn status(&self) -> SourceStatus {
        SourceStatus {
            starved: self.starved,
            failing: self.poll_backoff.is_failing()
                || self.channels.iter().any(|channel| channel.backoff.is_failing()),
            held: self.in_flight.messages().len(),
            busy: self.polls.any_open(),
            ..SourceStatus::default()
        }
    }
}
