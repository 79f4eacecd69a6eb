use std::sync::Arc;
use std::time::Duration;

use super::*;
use crate::config::Backoff;
use crate::dispatch::RecordOutcome;
use crate::dispatch::backlog::RecordLoad;
use crate::record::{Failure, Message, QueueDetails, SourceDetails};
use crate::source::{Capabilities, Demand, Redelivery, RetryLimit};

const MINUTE: Duration = Duration::from_secs(60);

/// Two slots, batches of three and a backoff of a minute, on a queue.
pub(super) fn policy(retry_limit: RetryLimit) -> Policy {
    Policy {
        configured: Default::default(),
        concurrency: 2,
        tenant_concurrency: None,
        routes: None,
        batch: RecordLoad { records: 3, bytes: 1 << 20 },
        batching_window: Duration::ZERO,
        handler_timeout: 15 * MINUTE,
        backoff: Backoff { initial: MINUTE, max: MINUTE },
        capabilities: Capabilities {
            retry_limit,
            can_redeliver: true,
            longest_delay: 720 * MINUTE,
            one_batch_per_partition: false,
            has_receipts: true,
            counts_held_elsewhere: true,
            leaves_failures: false,
            visibility_timeout: Duration::ZERO,
            bisects: true,
            window_state_bytes: 0,
        },
        takes_batches: true,
        is_function: false,
        event_format: None,
        rate_limit: None,
        breaker: true,
    }
}

/// A first attempt, whose id is its token.
pub(super) fn delivery(token: u64, key: Option<Arc<str>>) -> Delivery {
    let source = SourceDetails::Queue(QueueDetails::default());
    Delivery {
        token: Token(token),
        message: Arc::new(Message::new(token.to_string().into(), "body".into(), key, source)),
        attempt: 1,
        redelivery: Redelivery::default(),
        partition: Partition::default(),
        expires_at: None,
    }
}

/// A dispatcher, and a clock that is moved by hand.
struct DispatchHarness {
    dispatcher: Dispatcher,
    now: Instant,
    tokens: u64,
}

impl DispatchHarness {
    fn new(retry_limit: RetryLimit, tune: impl FnOnce(&mut Policy)) -> Self {
        let mut policy = policy(retry_limit);
        tune(&mut policy);
        let dispatcher = Dispatcher::new(policy, Telemetry::new("jobs"), fastrand::Rng::with_seed(1));
        Self { dispatcher, now: Instant::now(), tokens: 0 }
    }

    fn plain() -> Self {
        Self::new(RetryLimit::DeadLetterAfter(3), |_| {})
    }

    /// Each letter is a record with that key, and `-` one with none. Tokens count them from 1.
    fn offer(&mut self, keys: &str, tune: impl Fn(&mut Delivery)) {
        for key in keys.chars() {
            self.tokens += 1;
            let mut delivery = delivery(self.tokens, (key != '-').then(|| key.to_string().into()));
            tune(&mut delivery);
            self.dispatcher.offered(self.now, vec![delivery]);
        }
    }

    /// What happens after so long: `[1 2]` is a call, and `1 done` a settlement.
    fn after(&mut self, time: Duration) -> String {
        self.now += time;
        let tell = |action| match action {
            Action::Start(_, items) => {
                format!("[{}]", items.iter().map(|it| &*it.message.id).collect::<Vec<_>>().join(" "))
            }
            Action::Settle(Token(token), Settlement::Ack) => format!("{token} done"),
            Action::Settle(Token(token), Settlement::Release) => format!("{token} back"),
            Action::Settle(Token(token), Settlement::Nack(delay)) if delay > MINUTE / 2 => {
                format!("{token} later")
            }
            Action::Settle(Token(token), Settlement::Nack(_)) => format!("{token} soon"),
            Action::DeadLetter(DeadRecord { token: Token(token), attempts, .. }) => {
                format!("{token} dead after {attempts}")
            }
            _ => "stop".into(),
        };
        let actions = self.dispatcher.step(self.now, false).filter(|action| {
            !matches!(
                action,
                Action::Failed(..) | Action::Park(_) | Action::WillRetry(..) | Action::CountHeldElsewhere
            )
        });
        actions.map(tell).collect::<Vec<_>>().join(", ")
    }

    fn next(&mut self) -> String {
        self.after(Duration::ZERO)
    }

    /// Ends the latest call.
    fn end<const N: usize>(&mut self, outcomes: [RecordOutcome; N]) -> String {
        self.dispatcher.returned(
            self.now,
            CallId(self.dispatcher.calls_started),
            outcomes.into_iter().collect(),
        );
        self.next()
    }

    fn counted(&self) -> [u64; 3] {
        [Count::Polled, Count::Invoked, Count::Handled]
            .map(|count| self.dispatcher.telemetry.metrics().get(count))
    }
}

fn failed() -> RecordOutcome {
    RecordOutcome::Failed(Failure::retry("it broke"))
}

#[test]
fn it_is_empty_only_when_nothing_waits_or_runs() {
    let mut harness = DispatchHarness::plain();
    harness.offer("-", |_| {});
    assert!(!harness.dispatcher.is_empty());
    harness.next();
    assert!(!harness.dispatcher.is_empty() && harness.dispatcher.running() == 1);
    harness.end([RecordOutcome::Done]);
    assert!(harness.dispatcher.is_empty() && harness.counted() == [1, 1, 1]);
}

#[test]
fn the_end_of_a_window_counts_as_no_record() {
    let mut harness = DispatchHarness::plain();
    harness.offer("a", |it| Arc::make_mut(&mut it.message).payload = crate::record::Payload::WindowEnd);
    assert_eq!([harness.next(), harness.end([RecordOutcome::Done])], ["[1]", "1 done"]);
    assert_eq!(harness.counted(), [0, 0, 0]);
}

#[test]
fn a_failed_record_waits_out_its_backoff_but_not_a_window_and_then_runs_with_none_of_its_key() {
    let mut harness = DispatchHarness::new(RetryLimit::Never, |policy| policy.batching_window = 15 * MINUTE);
    harness.offer("aa", |_| {});
    assert_eq!(harness.after(15 * MINUTE), "[1 2]");
    assert_eq!(harness.end([failed(), RecordOutcome::Skipped]), "");
    assert_eq!([harness.after(MINUTE / 2), harness.after(MINUTE / 2)], ["", "[1]"]);
}

#[test]
fn a_batch_that_failed_whole_is_split_with_no_window_and_after_any_delay_that_it_named() {
    let mut harness =
        DispatchHarness::new(RetryLimit::DeadLetterAfter(1), |policy| policy.batching_window = 15 * MINUTE);
    harness.offer("---", |_| {});
    let failure = RecordOutcome::FailedTogether(Failure::retry_after(MINUTE, "not yet"));
    assert_eq!([harness.next(), harness.end([(); 3].map(|()| failure.clone()))], ["[1 2 3]", ""]);
    assert_eq!(harness.after(MINUTE), "[1 2], [3]");
}

#[test]
fn a_key_that_rested_with_its_whole_batch_runs_together_again() {
    let mut harness = DispatchHarness::new(RetryLimit::Never, |policy| policy.breaker = false);
    harness.offer("aa", |_| {});
    harness.next();
    harness.end([(); 2].map(|()| RecordOutcome::FailedTogether(Failure::unavailable("down"))));
    assert_eq!(harness.after(MINUTE), "[1 2]");
}

#[test]
fn native_redrive_hurries_only_a_reject_or_a_last_delivery() {
    let reject = RecordOutcome::Failed(Failure::reject("invalid"));
    for (outcome, is_last, settled) in
        [(failed(), false, "1 later"), (failed(), true, "1 soon"), (reject, false, "1 soon")]
    {
        let mut harness = DispatchHarness::new(RetryLimit::LeftToSource, |_| {});
        harness.offer("-", |it| it.redelivery.left = is_last.then_some(0));
        harness.next();
        assert_eq!(harness.end([outcome]), settled);
    }
}

#[test]
fn a_key_that_was_handed_on_does_not_wait_for_its_dead_letter() {
    let mut harness = DispatchHarness::plain();
    harness.offer("a", |_| {});
    harness.next();
    harness.dispatcher.revoked(&[Token(1)]);
    harness.offer("a", |_| {});
    assert_eq!(harness.end([RecordOutcome::Failed(Failure::reject("invalid"))]), "1 dead after 1, [2]");
}

#[test]
fn an_expired_record_has_had_no_attempt() {
    let mut harness = DispatchHarness::plain();
    let now = harness.now;
    harness.offer("a", |it| it.expires_at = Some(now));
    assert_eq!(harness.next(), "1 dead after 0");
}

#[test]
fn a_shutdown_gives_a_resting_last_delivery_one_more_try() {
    let mut harness = DispatchHarness::new(RetryLimit::Never, |_| {});
    harness.offer("a", |it| it.redelivery.left = Some(0));
    harness.next();
    harness.end([failed()]);
    harness.after(MINUTE / 10);
    harness.dispatcher.drain(harness.now);
    assert_eq!([harness.next(), harness.end([failed()])], ["[1]", "1 later"]);
}

#[test]
fn an_open_breaker_starts_new_records_at_once_and_retries_one_at_a_time() {
    let mut harness =
        DispatchHarness::new(RetryLimit::Never, |policy| policy.backoff.initial = Duration::from_millis(1));
    let down = || RecordOutcome::Failed(Failure::unavailable("down"));
    harness.offer("-", |_| {});
    harness.next();
    assert_eq!(harness.end([down()]), "");
    harness.offer("--", |_| {});
    assert_eq!([harness.next(), harness.end([down(), down()])], ["[2 3]", ""]);
    for _ in 0..2 {
        assert!(["[1]", "[2]", "[3]"].contains(&&*harness.after(MINUTE)));
        assert_eq!(harness.end([down()]), "");
    }
}

#[test]
fn a_last_failure_that_may_begin_an_outage_waits_for_others_to_show_which_it_was() {
    let last_attempt = |it: &mut Delivery| it.attempt = 3;
    let after_one_failure = || {
        let mut harness = DispatchHarness::plain();
        harness.offer("-", last_attempt);
        assert_eq!([harness.next(), harness.end([failed()])], ["[1]", ""]);
        harness
    };
    assert_eq!(after_one_failure().after(MINUTE), "1 dead after 3");

    let mut harness = after_one_failure();
    harness.offer("-", |_| {});
    assert_eq!([harness.next(), harness.end([RecordOutcome::Done])], ["[2]", "2 done, [1]"]);
    assert_eq!(harness.end([failed()]), "1 dead after 3");

    let mut harness = after_one_failure();
    harness.offer("-", |_| {});
    assert_eq!(
        [harness.next(), harness.end([RecordOutcome::Failed(Failure::unavailable("down"))])],
        ["[2]", ""]
    );
    assert!(!harness.after(10 * MINUTE).contains("dead"));

    let mut harness = after_one_failure();
    harness.dispatcher.drain(harness.now);
    assert_eq!(harness.next(), "1 later");
}

#[test]
fn a_log_is_read_until_a_batch_can_start() {
    let mut harness = DispatchHarness::new(RetryLimit::Never, |policy| policy.batching_window = MINUTE);
    let demand = |harness: &DispatchHarness| {
        [Dispatcher::wants, Dispatcher::is_filling].map(|ask| ask(&harness.dispatcher, Partition(0)))
    };
    assert_eq!(demand(&harness), [true, false]);
    harness.offer("--", |_| {});
    assert_eq!(demand(&harness), [true, true]);
    harness.offer("-", |_| {});
    assert_eq!(demand(&harness), [false, false]);
    harness.next();
    harness.offer("-", |_| {});
    assert_eq!(demand(&harness), [true, false]);
    harness.dispatcher.set_paused(true);
    assert_eq!(demand(&harness), [false, false]);
}

#[test]
fn a_queue_is_read_for_every_free_slot_until_too_many_are_held_back() {
    let mut harness = DispatchHarness::new(RetryLimit::Never, |policy| policy.concurrency = 5);
    let room = |harness: &DispatchHarness| {
        harness.dispatcher.capacity(harness.now, Duration::from_millis(20)).records
    };
    assert_eq!(room(&harness), 15);
    harness.offer(&"a".repeat(20_002), |_| {});
    harness.next();
    assert_eq!(room(&harness), 12);
    harness.offer("a", |_| {});
    assert_eq!(room(&harness), 0);
}

#[test]
fn records_that_share_an_id_are_one_to_the_breaker_only_if_the_source_vouches_for_its_ids() {
    for has_unique_ids in [true, false] {
        let mut harness = DispatchHarness::new(RetryLimit::Never, |_| {});
        let message =
            Message::from_body("").with_id("same").with_details(|it| it.has_unique_id = has_unique_ids);
        for _ in 0..5 {
            harness.offer("-", |it| it.message = Arc::new(message.clone()));
            harness.next();
            harness.end([failed()]);
        }
        assert_eq!(harness.dispatcher.breaker_is_open(), !has_unique_ids);
    }
}
