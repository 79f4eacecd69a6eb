use std::time::SystemTime;

use serde_json::json;

use super::*;
use crate::aws::{AwsError, ErrorKind};
use crate::source::Capacity;
use crate::sources::sqs::polls::{PollLimits, Polls};
use crate::sources::sqs::received;

const fn secs(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// Messages in flight with a visibility timeout of 30 s, and a clock that is moved by hand.
struct Books {
    ledger: Ledger,
    now: Instant,
    receives: u32,
}

impl Books {
    fn new(is_fifo: bool, batch_group_deletes: bool) -> Self {
        let rules = Rules {
            visibility: secs(30),
            is_fifo,
            receives: ReceiveLimits::default(),
            reports_deletes: false,
            batch_group_deletes,
            shares_receipts: false,
            hands_off: None,
        };
        Self { ledger: Ledger::new(rules, Telemetry::new("jobs")), now: Instant::now(), receives: 0 }
    }

    /// Each word is a message's id, whose first letter is its group. Tokens count them from 1.
    fn receive(&mut self, ids: &str, after: Duration) {
        let limits =
            PollLimits { most_per_poll: MAX_ENTRIES, long_wait: secs(20), is_fifo: false, delay: secs(0) };
        let ask = Polls::new(limits).open(self.now, MAX_ENTRIES, Capacity::default(), usize::MAX);
        self.now += after;
        self.receives += 1;
        let message = |id: &str| {
            let receipt = format!("{id}#{}", self.receives);
            json!({ "MessageId": id, "ReceiptHandle": receipt, "Body": id, "Attributes": { "MessageGroupId": id[..1] } })
        };
        let reply = json!({ "Messages": ids.split(' ').map(message).collect::<Vec<_>>() }).to_string();
        let messages = received::parse(reply.as_bytes(), &"arn".into(), self.ledger.rules.is_fifo).unwrap();
        self.ledger.received(self.now, SystemTime::now(), ask, messages, usize::MAX);
        self.ledger.events.clear();
    }

    fn settle(&mut self, tokens: impl IntoIterator<Item = u64>, settlement: Settlement) {
        tokens.into_iter().for_each(|token| self.ledger.settle(self.now, Token(token), settlement.clone()));
    }

    fn pass(&mut self, time: Duration) {
        self.now += time;
        self.ledger.sweep(self.now);
    }

    fn take(&mut self, kind: Kind) -> Vec<Entry> {
        self.ledger.take_batch(self.now, kind)
    }

    fn receipts(&mut self, kind: Kind) -> String {
        self.take(kind).iter().map(|entry| &*entry.receipt).collect::<Vec<_>>().join(" ")
    }

    /// A failed entry waits a second for each of its failures.
    fn answer(&mut self, kind: Kind, entries: Vec<Entry>, fault: Option<ErrorKind>) {
        for entry in entries {
            let result = fault.map_or(Ok(()), |class| Err(AwsError::new(class, "no")));
            self.ledger.answered(self.now, kind, entry, result, |failures| secs(failures.into()));
        }
    }

    fn has_lost_something(&mut self) -> bool {
        self.ledger.has_events() && matches!(self.ledger.next_event(), Some(SourceEvent::Lost(_)))
    }
}

#[test]
fn a_group_goes_back_whole_and_only_behind_those_ahead_of_it() {
    let mut books = Books::new(true, false);
    books.receive("a1 a2 a3 a4 b1 b2 b3 b4 b5 b6 c1 c2 c3 c4 c5", secs(0));
    books.settle(2..=4, Settlement::Release);
    assert_eq!(books.receipts(Kind::Visibility), "", "a1 is still running");

    books.settle([1], Settlement::Ack);
    let deletes = books.take(Kind::Delete);
    books.answer(Kind::Delete, deletes, None);
    books.settle(5..=15, Settlement::Release);
    assert_eq!([(); 2].map(|()| books.take(Kind::Visibility).len()), [9, 5]);
}

#[test]
fn groups_that_fit_go_back_together() {
    let mut books = Books::new(true, false);
    books.receive("a1 a2 a3 a4 b1 b2 b3 b4 b5 b6", secs(0));
    books.settle(1..=10, Settlement::Release);
    assert_eq!(books.take(Kind::Visibility).len(), 10);
}

#[test]
fn an_extension_ahead_in_the_batch_does_not_let_a_message_leave() {
    let mut books = Books::new(true, false);
    books.receive("a1 a2", secs(0));
    books.pass(secs(15));
    books.settle([2], Settlement::Release);
    let batch = books.take(Kind::Visibility);
    assert!(batch.len() == 2 && batch.iter().all(|entry| matches!(entry.operation, Operation::Extend(_))));
}

#[test]
fn batched_deletes_wait_for_one_that_is_under_way_and_hurry_when_their_group_is_done() {
    let mut books = Books::new(true, true);
    books.receive("a1 a2 a3", secs(0));
    books.settle([1], Settlement::Ack);
    assert_eq!(books.ledger.due_at(books.now, Kind::Delete), Some(books.now + Outbox::LINGER));
    let first = books.take(Kind::Delete);
    books.settle([2, 3], Settlement::Ack);
    assert_eq!(books.ledger.due_at(books.now, Kind::Delete), Some(books.now + Outbox::SHORT_LINGER));
    assert_eq!(books.receipts(Kind::Delete), "");
    books.answer(Kind::Delete, first, None);
    assert_eq!(books.receipts(Kind::Delete), "a2#1 a3#1");
}

#[test]
fn a_delete_with_a_receipt_that_was_replaced_is_sent_again() {
    for fault in [None, Some(ErrorKind::Lost), Some(ErrorKind::Transient)] {
        let mut books = Books::new(false, false);
        books.receive("a", secs(0));
        books.settle([1], Settlement::Ack);
        let old = books.take(Kind::Delete);
        books.receive("a", secs(0));
        books.answer(Kind::Delete, old, fault);
        assert_eq!(books.receipts(Kind::Delete), "a#2", "{fault:?}");
    }
}

#[test]
fn an_entry_that_keeps_failing_waits_longer_each_time() {
    let mut books = Books::new(false, false);
    books.receive("a", secs(0));
    books.settle([1], Settlement::Ack);
    for wait in [secs(1), secs(2), secs(3)] {
        let entries = books.take(Kind::Delete);
        books.answer(Kind::Delete, entries, Some(ErrorKind::Transient));
        assert_eq!(books.ledger.due_at(books.now, Kind::Delete), Some(books.now + wait));
        books.now += wait;
    }
}

#[test]
fn a_refused_extension_loses_the_message_only_if_its_receipt_is_gone() {
    for (class, is_done, is_lost) in [
        (ErrorKind::Lost, false, true),
        (ErrorKind::Lost, true, false),
        (ErrorKind::BadRequest, false, false),
    ] {
        let mut books = Books::new(false, false);
        books.receive("a", secs(0));
        books.pass(secs(15));
        let extension = books.take(Kind::Visibility);
        books.settle(is_done.then_some(1), Settlement::Ack);
        books.answer(Kind::Visibility, extension, Some(class));
        assert_eq!(books.has_lost_something(), is_lost, "{class:?}");
    }
}

#[test]
fn a_message_that_sqs_will_not_hide_for_longer_is_held_to_the_end_of_its_time() {
    let mut books = Books::new(false, false);
    books.receive("a", secs(0));
    books.pass(secs(15));
    let extension = books.take(Kind::Visibility);
    books.answer(Kind::Visibility, extension, Some(ErrorKind::BadRequest));
    books.pass(secs(14));
    assert!(books.receipts(Kind::Visibility).is_empty() && !books.has_lost_something());
    books.pass(secs(1));
    assert!(books.has_lost_something());
}

#[test]
fn the_first_extension_is_due_at_half_the_time_since_the_messages_can_have_been_hidden() {
    for (is_fifo, reply_after, due_after) in [(false, 10, 25), (false, 100, 36), (true, 10, 15)] {
        let mut books = Books::new(is_fifo, false);
        let sent_at = books.now;
        books.receive("a", secs(reply_after));
        assert_eq!(books.ledger.next_sweep(), Some(sent_at + secs(due_after)));
    }
}

#[test]
fn a_message_stays_hidden_for_its_dead_letter_and_a_late_ack_overrides_its_release() {
    let mut books = Books::new(false, false);
    books.receive("a", secs(0));
    books.ledger.hold_for_dead_letter(Token(1));
    books.pass(secs(15));
    let extension = books.take(Kind::Visibility);
    assert!(matches!(extension[0].operation, Operation::Extend(_)));
    books.answer(Kind::Visibility, extension, None);
    assert!(books.ledger.dead_message(Token(1)).is_some());

    books.settle([1], Settlement::Release);
    books.settle([1], Settlement::Ack);
    assert_eq!([Kind::Visibility, Kind::Delete].map(|kind| books.receipts(kind)), ["", "a#1"]);
}

#[test]
fn a_parked_message_is_hidden_for_longer_until_it_is_unparked() {
    let mut books = Books::new(false, false);
    let extension = |books: &mut Books| {
        let entries = books.take(Kind::Visibility);
        let Operation::Extend(timeout) = entries[0].operation else { panic!("no extension") };
        books.answer(Kind::Visibility, entries, None);
        timeout
    };
    let parked_at = books.now;
    books.pass(secs(585));
    books.receive("a1", secs(0));
    books.ledger.park(parked_at, Token(1));
    books.pass(secs(15));
    assert_eq!(extension(&mut books), secs(300));
    books.ledger.unpark(books.now, Token(1));
    assert_eq!(extension(&mut books), secs(30));
}
