use std::time::SystemTime;

use serde_json::json;

use super::*;
use crate::aws::sqs::received;
use crate::aws::{AwsError, ErrorKind};
use crate::source::Capacity;
use crate::sources::sqs::polls::{PollLimits, Polls};

const fn secs(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// Messages in flight with a visibility timeout of 30 s, and a clock that is moved by hand.
struct InFlightHarness {
    in_flight: InFlight,
    now: Instant,
    receives: u32,
}

impl InFlightHarness {
    fn new(is_fifo: bool, batch_group_deletes: bool) -> Self {
        let config = InFlightConfig {
            visibility: secs(30),
            is_fifo,
            receives: ReceiveLimits::default(),
            reports_deletes: false,
            delete_linger: Outbox::LINGER,
            batch_group_deletes,
            shares_receipts: false,
            hands_off: None,
        };
        Self { in_flight: InFlight::new(config, Telemetry::new("jobs")), now: Instant::now(), receives: 0 }
    }

    /// Each word is a message's id, whose first letter is its group. Tokens count them from 1.
    fn receive(&mut self, ids: &str, after: Duration) {
        let limits = PollLimits { long_wait: secs(20), ..PollLimits::default() };
        let poll = Polls::new(limits).open(self.now, MAX_ENTRIES, Capacity::default(), usize::MAX);
        self.now += after;
        self.receives += 1;
        let message = |id: &str| {
            let receipt = format!("{id}#{}", self.receives);
            json!({ "MessageId": id, "ReceiptHandle": receipt, "Body": id, "Attributes": { "MessageGroupId": id[..1] } })
        };
        let reply = json!({ "Messages": ids.split(' ').map(message).collect::<Vec<_>>() }).to_string();
        let messages =
            received::parse(reply.as_bytes(), &"arn".into(), self.in_flight.config.is_fifo).unwrap();
        self.in_flight.received(self.now, SystemTime::now(), poll, messages, usize::MAX);
        self.in_flight.events.clear();
    }

    fn settle(&mut self, tokens: impl IntoIterator<Item = u64>, settlement: Settlement) {
        tokens.into_iter().for_each(|token| self.in_flight.settle(self.now, Token(token), settlement));
    }

    fn pass(&mut self, time: Duration) {
        self.now += time;
        self.in_flight.sweep(self.now);
    }

    fn take(&mut self, kind: BatchKind) -> Vec<BatchEntry> {
        self.in_flight.take_batch(self.now, kind)
    }

    fn receipts(&mut self, kind: BatchKind) -> String {
        self.take(kind).iter().map(|entry| &*entry.receipt).collect::<Vec<_>>().join(" ")
    }

    /// A failed entry waits a second for each of its failures.
    fn answer(&mut self, kind: BatchKind, entries: Vec<BatchEntry>, error: Option<ErrorKind>) {
        for entry in entries {
            let result = error.map_or(Ok(()), |class| Err(AwsError::new(class, "no")));
            self.in_flight.answered(self.now, kind, entry, result, |failures| secs(failures.into()));
        }
    }

    fn has_lost_something(&mut self) -> bool {
        self.in_flight.has_events() && matches!(self.in_flight.next_event(), Some(SourceEvent::Lost(_)))
    }
}

#[test]
fn a_group_goes_back_whole_and_only_behind_those_ahead_of_it() {
    let mut harness = InFlightHarness::new(true, false);
    harness.receive("a1 a2 a3 a4 b1 b2 b3 b4 b5 b6 c1 c2 c3 c4 c5", secs(0));
    harness.settle(2..=4, Settlement::Release);
    assert_eq!(harness.receipts(BatchKind::Visibility), "", "a1 is still running");

    harness.settle([1], Settlement::Ack);
    let deletes = harness.take(BatchKind::Delete);
    harness.answer(BatchKind::Delete, deletes, None);
    harness.settle(5..=15, Settlement::Release);
    assert_eq!([(); 2].map(|()| harness.take(BatchKind::Visibility).len()), [9, 5]);
}

#[test]
fn groups_that_fit_go_back_together() {
    let mut harness = InFlightHarness::new(true, false);
    harness.receive("a1 a2 a3 a4 b1 b2 b3 b4 b5 b6", secs(0));
    harness.settle(1..=10, Settlement::Release);
    assert_eq!(harness.take(BatchKind::Visibility).len(), 10);
}

#[test]
fn an_extension_ahead_in_the_batch_does_not_let_a_message_leave() {
    let mut harness = InFlightHarness::new(true, false);
    harness.receive("a1 a2", secs(0));
    harness.pass(secs(15));
    harness.settle([2], Settlement::Release);
    let batch = harness.take(BatchKind::Visibility);
    assert!(batch.len() == 2 && batch.iter().all(|entry| matches!(entry.action, EntryAction::Extend(_))));
}

#[test]
fn batched_deletes_wait_for_one_that_is_under_way_and_hurry_when_their_group_is_done() {
    let mut harness = InFlightHarness::new(true, true);
    harness.receive("a1 a2 a3", secs(0));
    harness.settle([1], Settlement::Ack);
    assert_eq!(harness.in_flight.due_at(harness.now, BatchKind::Delete), Some(harness.now + Outbox::LINGER));
    harness.pass(Outbox::LINGER);
    let first = harness.take(BatchKind::Delete);
    harness.settle([2, 3], Settlement::Ack);
    assert_eq!(
        harness.in_flight.due_at(harness.now, BatchKind::Delete),
        Some(harness.now + Outbox::SHORT_LINGER)
    );
    assert_eq!(harness.receipts(BatchKind::Delete), "");
    harness.answer(BatchKind::Delete, first, None);
    assert_eq!(harness.receipts(BatchKind::Delete), "a2#1 a3#1");
}

#[test]
fn batched_deletes_keep_each_group_in_one_call() {
    let mut harness = InFlightHarness::new(true, true);
    harness.receive("a1 a2 a3 a4 b1 b2 b3 b4 c1 c2 c3 c4", secs(0));
    harness.settle([1, 5, 9, 2, 6, 10, 3, 7, 11], Settlement::Ack);
    assert_eq!(harness.receipts(BatchKind::Delete), "");
    harness.settle([4, 8, 12], Settlement::Ack);
    assert_eq!([(); 2].map(|()| harness.take(BatchKind::Delete).len()), [8, 4]);
}

#[test]
fn a_delete_with_a_receipt_that_was_replaced_is_sent_again() {
    for error in [None, Some(ErrorKind::Lost), Some(ErrorKind::Transient)] {
        let mut harness = InFlightHarness::new(false, false);
        harness.receive("a", secs(0));
        harness.settle([1], Settlement::Ack);
        let old = harness.take(BatchKind::Delete);
        harness.receive("a", secs(0));
        harness.answer(BatchKind::Delete, old, error);
        assert_eq!(harness.receipts(BatchKind::Delete), "a#2", "{error:?}");
    }
}

#[test]
fn an_entry_that_keeps_failing_waits_longer_each_time() {
    let mut harness = InFlightHarness::new(false, false);
    harness.receive("a", secs(0));
    harness.settle([1], Settlement::Ack);
    for wait in [secs(1), secs(2), secs(3)] {
        let entries = harness.take(BatchKind::Delete);
        harness.answer(BatchKind::Delete, entries, Some(ErrorKind::Transient));
        assert_eq!(harness.in_flight.due_at(harness.now, BatchKind::Delete), Some(harness.now + wait));
        harness.now += wait;
    }
}

#[test]
fn a_refused_extension_loses_the_message_only_if_its_receipt_is_gone() {
    for (class, is_done, is_lost) in [
        (ErrorKind::Lost, false, true),
        (ErrorKind::Lost, true, false),
        (ErrorKind::BadRequest, false, false),
    ] {
        let mut harness = InFlightHarness::new(false, false);
        harness.receive("a", secs(0));
        harness.pass(secs(15));
        let extension = harness.take(BatchKind::Visibility);
        harness.settle(is_done.then_some(1), Settlement::Ack);
        harness.answer(BatchKind::Visibility, extension, Some(class));
        assert_eq!(harness.has_lost_something(), is_lost, "{class:?}");
    }
}

#[test]
fn a_message_that_sqs_will_not_hide_for_longer_is_held_to_the_end_of_its_time() {
    let mut harness = InFlightHarness::new(false, false);
    harness.receive("a", secs(0));
    harness.pass(secs(15));
    let extension = harness.take(BatchKind::Visibility);
    harness.answer(BatchKind::Visibility, extension, Some(ErrorKind::BadRequest));
    harness.pass(secs(14));
    assert!(harness.receipts(BatchKind::Visibility).is_empty() && !harness.has_lost_something());
    harness.pass(secs(1));
    assert!(harness.has_lost_something());
}

#[test]
fn the_first_extension_is_due_at_half_the_time_since_the_messages_can_have_been_hidden() {
    for (is_fifo, reply_after, due_after) in [(false, 10, 25), (false, 100, 36), (true, 10, 15)] {
        let mut harness = InFlightHarness::new(is_fifo, false);
        let sent_at = harness.now;
        harness.receive("a", secs(reply_after));
        assert_eq!(harness.in_flight.next_sweep(), Some(sent_at + secs(due_after)));
    }
}

#[test]
fn a_message_stays_hidden_for_its_dead_letter_and_a_late_ack_overrides_its_release() {
    let mut harness = InFlightHarness::new(false, false);
    harness.receive("a", secs(0));
    harness.in_flight.hold_for_dead_letter(Token(1));
    harness.pass(secs(15));
    let extension = harness.take(BatchKind::Visibility);
    assert!(matches!(extension[0].action, EntryAction::Extend(_)));
    harness.answer(BatchKind::Visibility, extension, None);
    assert!(harness.in_flight.dead_message(Token(1)).is_some());

    harness.settle([1], Settlement::Release);
    harness.settle([1], Settlement::Ack);
    assert_eq!([BatchKind::Visibility, BatchKind::Delete].map(|kind| harness.receipts(kind)), ["", "a#1"]);
}

#[test]
fn a_parked_message_is_hidden_for_longer_until_it_is_unparked() {
    let mut harness = InFlightHarness::new(false, false);
    let extension = |harness: &mut InFlightHarness| {
        let entries = harness.take(BatchKind::Visibility);
        let EntryAction::Extend(timeout) = entries[0].action else { panic!("no extension") };
        harness.answer(BatchKind::Visibility, entries, None);
        timeout
    };
    let parked_at = harness.now;
    harness.pass(secs(585));
    harness.receive("a1", secs(0));
    harness.in_flight.park(parked_at, Token(1));
    harness.pass(secs(15));
    assert_eq!(extension(&mut harness), secs(300));
    harness.in_flight.unpark(harness.now, Token(1));
    assert_eq!(extension(&mut harness), secs(30));
}
