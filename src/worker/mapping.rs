//! One mapping's loop: it passes messages between the source, the dispatcher, the handler's calls and the
//! dead-letter destination.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep_until};
use tracing::warn;

use super::blocked_keys::BlockedKeyLog;
use super::hooks::RecordHooks;
use super::shutdown::{Stage, Timetable};
use super::steering::{LoopView, MappingCommand, Pauser, Steering};
use crate::dead_letter::DeadLetterSender;
use crate::dispatch::{Action, Calls, DeadLetterEnd, Dispatcher};
use crate::payload::Payloads;
use crate::record::Error;
use crate::source::{Mode, Settlement, Source, SourceEvent, earliest};
use crate::telemetry::{HealthState, MappingState, Telemetry};

/// The loop turns at least this often, to show that it is live and to look for stuck calls and blocked keys.
const PULSE: Duration = Duration::from_secs(10);

pub(super) struct MappingLoop {
    pub source: Box<dyn Source>,
    pub dead_letters: Option<DeadLetterSender>,
    pub payloads: Payloads,
    pub dispatcher: Dispatcher,
    pub calls: Calls,
    pub hooks: RecordHooks,
    pub commands: mpsc::UnboundedReceiver<MappingCommand>,
    /// Where to report an error that should stop the whole worker.
    pub errors: mpsc::UnboundedSender<Error>,
    pub health_state: HealthState,
    pub telemetry: Telemetry,
    pub steering: Steering,
    pub blocked_keys: BlockedKeyLog,
}

impl MappingLoop {
    /// `at_work` is dropped once no call or hook is left, which may be well before the open polls end.
    pub async fn run(mut self, at_work: mpsc::Sender<()>) {
        let mut at_work = Some(at_work);
        let mut timetable = Timetable::default();
        let mut next_pulse = Instant::now() + PULSE;
        let mut timer = pin!(sleep_until(next_pulse));
        // The overrides that were read at the start hold from the first turn.
        let mut command = self.commands.try_recv().ok();
        loop {
            let now = Instant::now();
            // First, so that a pause or a shutdown does not give back a record whose dead letter was accepted.
            self.settle_dead_records(now);
            let inspection = command.take().and_then(|command| self.obey(now, command, &mut timetable));
            if now >= next_pulse {
                next_pulse = now + PULSE;
                self.pulse(now);
            }
            let is_out_of_time = self.follow(&mut timetable, now);
            self.turn(now);

            let mut status = self.source.status();
            status.failing |= self.dead_letters.as_ref().is_some_and(DeadLetterSender::is_failing);
            let is_work_done = timetable.has_begun()
                && self.dispatcher.is_empty()
                && status.held == 0
                && !self.hooks.is_busy();
            at_work.take_if(|_| is_work_done);
            let is_drained = is_work_done && !status.busy && !self.payloads.is_busy();
            if is_drained || is_out_of_time {
                return self.stop(now);
            }
            let state = match () {
                () if timetable.has_begun() => MappingState::Draining,
                () if self.steering.is_paused() => MappingState::Paused,
                () if self.dispatcher.breaker_is_open() => MappingState::BreakerOpen,
                () if status.failing => MappingState::SourceFailing,
                () => MappingState::Running,
            };
            self.health_state.record(now, state, self.dispatcher.running(), status.held, status.lag);
            self.health_state.record_backlog(status.backlog);
            self.health_state.record_failing_routes(self.dispatcher.failing_routes());
            self.health_state.publish();
            if let Some((most_records, reply)) = inspection {
                let _ = reply.send(self.view(now, most_records));
            }

            let wake_at = earliest([
                self.source.wake_at(),
                self.dead_letters.as_ref().and_then(DeadLetterSender::wake_at),
                self.dispatcher.wake_at(now),
                self.hooks.wake_at(),
                timetable.wake_at(),
            ]);
            let wake_at = wake_at.map_or(next_pulse, |time| time.min(next_pulse));
            // Waking early is harmless, and cheaper than moving the timer on every turn.
            if timer.is_elapsed() || wake_at < timer.deadline() {
                timer.as_mut().reset(wake_at);
            }
            command = poll_fn(|cx| {
                let command = match self.commands.poll_recv(cx) {
                    Poll::Ready(command) => command,
                    Poll::Pending => None,
                };
                let wakers = [
                    self.source.poll_progress(cx),
                    self.dead_letters.as_mut().map_or(Poll::Pending, |sender| sender.poll_progress(cx)),
                    self.payloads.poll_progress(cx),
                    self.calls.poll_returned(cx),
                    self.hooks.poll_progress(cx),
                    self.dispatcher.poll_slot(cx),
                    timer.as_mut().poll(cx),
                ];
                if command.is_some() || wakers.iter().any(Poll::is_ready) {
                    Poll::Ready(command)
                } else {
                    Poll::Pending
                }
            })
            .await;
        }
    }

    /// Returns an inspection, which is answered once this turn is over.
    fn obey(
        &mut self,
        now: Instant,
        command: MappingCommand,
        timetable: &mut Timetable,
    ) -> Option<(usize, oneshot::Sender<LoopView>)> {
        let was_paused = self.steering.is_paused();
        match command {
            MappingCommand::Inspect(most_records, reply) => return Some((most_records, reply)),
            MappingCommand::Shutdown { .. } if timetable.has_begun() => {}
            MappingCommand::Shutdown { grace } => timetable.begin(now, grace),
            MappingCommand::Pause(by, is_paused) => self.steering.set_paused(by, is_paused),
            MappingCommand::SetConcurrency(calls) => self.steering.in_code.concurrency = calls,
            MappingCommand::SetRateLimit(rate) => self.steering.in_code.rate_limit = rate,
            MappingCommand::Override { is_paused, limits, skips } => {
                self.steering.set_paused(Pauser::Fleet, is_paused);
                self.steering.by_fleet = limits;
                self.dispatcher.set_skips(now, skips, self.dead_letters.is_some());
            }
        }
        let is_paused = self.steering.is_paused();
        if is_paused != was_paused {
            self.source.set_mode(now, if is_paused { Mode::Pause } else { Mode::Run });
            self.dispatcher.set_paused(is_paused);
        }
        self.dispatcher.set_limits(now, self.steering.limits());
        None
    }

    fn pulse(&mut self, now: Instant) {
        self.payloads.warn_of_unmatched_filters();
        if self.calls.any_stuck(now) {
            let _ = self.errors.send(Error::Stuck { mapping: self.telemetry.mapping().into() });
        }
        self.dispatcher.carry_out_skips(now);
        self.dispatcher.warn_of_long_calls(now);
        let census = self.dispatcher.census(now, BlockedKeyLog::MOST_NAMED);
        self.blocked_keys.report(now, &census, &self.health_state);
    }

    fn view(&mut self, now: Instant, most_records: usize) -> LoopView {
        let (concurrency, rate_limit) = self.dispatcher.limits();
        LoopView {
            health: self.health_state.read(),
            census: self.dispatcher.census(now, most_records),
            concurrency,
            rate_limit,
            can_dead_letter: self.dead_letters.is_some(),
            lease_holder: self.source.lease_holder(),
            skips: self.dispatcher.skip_progress(),
        }
    }

    /// Enters the stages of a shutdown that are due. True after the last.
    fn follow(&mut self, timetable: &mut Timetable, now: Instant) -> bool {
        while let Some(stage) = timetable.next_stage(now) {
            match stage {
                Stage::Drain => {
                    self.dispatcher.drain(now);
                    self.source.set_mode(now, Mode::Drain);
                    self.calls.announce_drain();
                    self.hooks.announce_drain();
                }
                Stage::Halt => {
                    let calls = self.dispatcher.running();
                    if calls > 0 {
                        warn!(
                            mapping = self.telemetry.mapping(),
                            calls,
                            "stopping calls that outlast the shutdown grace; their records will run again"
                        );
                    }
                    self.dispatcher.halt();
                }
                Stage::Flush => {
                    self.source.set_mode(now, Mode::Flush);
                    if let Some(sender) = &mut self.dead_letters {
                        sender.flush();
                    }
                    self.hooks.flush();
                    self.settle_dead_records(now);
                    self.dispatcher.flush();
                    self.calls.abandon(now);
                }
                Stage::End => return true,
            }
        }
        false
    }

    /// The source speaks first, so that nothing starts that it has just lost.
    fn turn(&mut self, now: Instant) {
        while let Some(event) = self.source.next_event(now) {
            match event {
                SourceEvent::Records(mut deliveries) => {
                    let unwanted = self.payloads.sift(&mut deliveries);
                    self.dispatcher.filtered(now, unwanted.len());
                    unwanted.into_iter().for_each(|token| self.source.settle(now, token, Settlement::Ack));
                    self.dispatcher.offered(now, deliveries);
                }
                SourceEvent::Deleted(token) => self.payloads.message_deleted(token),
                SourceEvent::Lost(tokens) => {
                    tokens.iter().for_each(|&token| self.payloads.keep(token));
                    self.dispatcher.lost(&tokens);
                }
                SourceEvent::Renewed(token) => self.dispatcher.renewed(token),
                SourceEvent::Gone(token) => self.dispatcher.gone(token),
                SourceEvent::Revoked(tokens) => self.dispatcher.revoked(&tokens),
                SourceEvent::Suspend(partition) => self.dispatcher.set_suspended(partition, true),
                SourceEvent::Resume(partition) => self.dispatcher.set_suspended(partition, false),
                SourceEvent::HeldElsewhere(records) => self.dispatcher.held_elsewhere(now, records),
                SourceEvent::Fatal(error) => {
                    self.dispatcher.drain(now);
                    let _ = self.errors.send(error);
                }
            }
        }
        for (id, outcomes) in self.calls.returned() {
            self.dispatcher.returned(now, id, outcomes);
        }
        loop {
            let before = self.source.status();
            self.dispatcher.skip_batching_window(self.source.waits_for_batch(now));
            for action in self.dispatcher.step(now, before.starved) {
                match action {
                    Action::Start(id, items) => self.calls.add(id, items),
                    Action::Fail(error) => _ = self.errors.send(error),
                    Action::Failed(token, item, failure) => self.hooks.failed(token, item, failure),
                    Action::WillRetry(token, attempt, time) => self.source.will_retry(token, attempt, time),
                    Action::Park(token) => self.source.park(now, token),
                    Action::CountHeldElsewhere => self.source.count_held_elsewhere(),
                    Action::Unpark(token) => self.source.unpark(now, token),
                    Action::Renew(token) => self.source.renew(now, token),
                    Action::PrepareCall(token) => self.source.prepare_call(now, token),
                    Action::Stop(id) => self.calls.stop(id),
                    Action::DeadLetter(record) => {
                        // The dead letter points to the payload.
                        self.payloads.keep(record.token);
                        if let Some(sender) = &mut self.dead_letters {
                            self.source.hold_for_dead_letter(record.token);
                            sender.push(now, record);
                        } else {
                            self.source.settle(now, record.token, Settlement::Release);
                        }
                    }
                    Action::DropDeadLetter(token) => {
                        self.dead_letters.iter_mut().for_each(|it| it.drop_letter(token))
                    }
                    Action::Settle(token, settlement) => {
                        self.payloads.settled(token, &settlement);
                        self.source.settle(now, token, settlement);
                    }
                }
            }
            self.source.work(now, &self.dispatcher);
            if let Some(sender) = &mut self.dead_letters {
                sender.work(now, &*self.source);
            }
            // Running out of memory just now closes the batch that holds it.
            let has_filled = self.dispatcher.set_full_partitions(self.source.full_partitions());
            if !has_filled && (before.starved || !self.source.status().starved) {
                break self.calls.launch();
            }
        }
    }

    /// Acknowledges the records whose dead letters were accepted, once their hooks have run. Gives back those that
    /// were given up on.
    fn settle_dead_records(&mut self, now: Instant) {
        let Some(sender) = &mut self.dead_letters else { return };
        while let Some(record) = sender.next_accepted() {
            self.hooks.dead_lettered(now, record);
        }
        let given_up = std::iter::from_fn(|| sender.next_settlement()).map(|it| (it, DeadLetterEnd::Dropped));
        let accepted =
            std::iter::from_fn(|| self.hooks.next_settlement(now)).map(|it| (it, DeadLetterEnd::Accepted));
        for ((token, settlement), if_acknowledged) in given_up.chain(accepted) {
            self.source.settle(now, token, settlement);
            let end = if settlement == Settlement::Ack { if_acknowledged } else { DeadLetterEnd::GivenBack };
            self.dispatcher.dead_letter_settled(token, end);
        }
    }

    fn stop(self, now: Instant) {
        let status = self.source.status();
        let held = status.held;
        self.payloads.warn_of_unmatched_filters();
        if held > 0 {
            warn!(
                mapping = self.telemetry.mapping(),
                held, "stopped with records unsettled; they will be delivered again"
            );
        }
        self.health_state.record(now, MappingState::Stopped, 0, status.held, status.lag);
        self.health_state.record_blocked(0, None);
        self.health_state.publish();
    }
}
