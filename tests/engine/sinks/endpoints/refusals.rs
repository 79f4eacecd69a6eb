//! Telling a bad record from an endpoint that refuses everything. A `!` makes a record bad.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use pollwright::sink::HttpSink;
use pollwright::{OnExhausted, StartingPosition, Stream};

use super::mock::{Mock, picky, status};
use super::*;
use crate::support::Rig;

async fn picky_sink() -> (Mock, HttpSink) {
    let mock = Mock::start(picky).await;
    let sink = HttpSink::builder(&mock.url).build().unwrap();
    (mock, sink)
}

/// It refuses everything while the switch is on.
async fn switched_sink(is_broken: bool) -> (Mock, HttpSink, Arc<AtomicBool>) {
    let switch = Arc::new(AtomicBool::new(is_broken));
    let is_broken = Arc::clone(&switch);
    let mock =
        Mock::start(move |seen| if is_broken.load(SeqCst) { (status(400), "") } else { picky(seen) }).await;
    let sink = HttpSink::builder(&mock.url).build().unwrap();
    (mock, sink, switch)
}

fn numbered(count: usize, bad: Option<usize>) -> Vec<Record<Binary>> {
    (0..count)
        .map(|number| record(format!("m{number}{}", if bad == Some(number) { "!" } else { "" })))
        .collect()
}

#[tokio::test]
async fn one_bad_record_in_500_is_found_in_a_few_requests_wherever_it_is() {
    for bad in [0, 250, 499] {
        let (mock, sink) = picky_sink().await;
        let failures = failures(&sink, &numbered(500, Some(bad))).await;
        let failure = failures[bad].as_ref().unwrap();
        assert!(
            failure.kind() == FailureKind::Reject && failure.reason().contains("no shouting"),
            "{failure}"
        );
        assert_eq!((failures.iter().flatten().count(), mock.accepted().len()), (1, 499));
        assert!(mock.count() <= 24, "{}", mock.count());
    }
}

#[tokio::test]
async fn an_endpoint_that_refuses_everything_rejects_nothing_and_gets_few_requests() {
    for (code, most) in
        [(400, 6), (422, 6), (413, 16), (401, 1), (403, 1), (404, 1), (405, 1), (415, 1), (500, 3)]
    {
        let mock = Mock::start(move |_| status(code)).await;
        let sink = HttpSink::builder(&mock.url).build().unwrap();
        let batch = numbered(500, None);
        for call in 1..=2 {
            assert_eq!(deliver(&sink, &batch).await, ["down"; 500].join(" "), "{code}");
            assert!(mock.count() <= most * call, "{code}: {}", mock.count());
        }
        assert_eq!(deliver(&sink, &records("alone")).await, "down", "{code}");
    }
}

#[tokio::test]
async fn earlier_successes_do_not_count_against_the_records_of_an_outage() {
    for batch in [records("a b c d e f g h"), keyed("a1 a2 a3 a4 a5 a6 a7 a8")] {
        let (mock, sink, is_broken) = switched_sink(false).await;
        assert_eq!(deliver(&sink, &records("first")).await, "ok");
        is_broken.store(true, SeqCst);
        for _ in 0..3 {
            assert_eq!(deliver(&sink, &batch).await, ["down"; 8].join(" "));
        }
        is_broken.store(false, SeqCst);
        assert_eq!(deliver(&sink, &batch).await, ["ok"; 8].join(" "));
        assert_eq!(mock.accepted().len(), 9);
    }
}

#[tokio::test]
async fn bad_records_that_come_by_themselves_are_rejected_once_another_is_accepted() {
    let (_mock, sink) = picky_sink().await;
    let bad = records("a! b! c! d! e!");
    assert_eq!(deliver(&sink, &bad).await, ["down"; 5].join(" "));
    assert_eq!(deliver(&sink, &records("fine")).await, "ok");
    assert_eq!(deliver(&sink, &bad).await, ["reject"; 5].join(" "));
}

#[tokio::test]
async fn the_only_refused_record_after_a_success_spends_attempts_until_a_second_is_refused() {
    let (_mock, sink) = picky_sink().await;
    let bad = records("a!");
    assert_eq!(deliver(&sink, &records("fine")).await, "ok");
    assert_eq!([deliver(&sink, &bad).await, deliver(&sink, &bad).await], ["retry", "retry"]);
    assert_eq!([deliver(&sink, &records("b!")).await, deliver(&sink, &bad).await], ["down", "down"]);
}

#[tokio::test]
async fn a_status_in_reject_on_needs_no_proof() {
    let mock = Mock::start(picky).await;
    let sink = HttpSink::builder(&mock.url).reject_on([400]).build().unwrap();
    assert_eq!(deliver(&sink, &records("a! b!")).await, "reject reject");
}

#[tokio::test]
async fn the_rest_of_a_key_waits_behind_its_bad_record_and_other_keys_go_on() {
    let (mock, sink) = picky_sink().await;
    assert_eq!(deliver(&sink, &keyed("a1 b1 a2! b2 a3 b3")).await, "ok ok reject ok wait ok");
    let mut accepted = mock.accepted();
    accepted.sort_by_key(|word| word.starts_with('b'));
    assert_eq!(accepted.join(" "), "a1 b1 b2 b3");
}

#[tokio::test]
async fn a_bad_record_at_the_head_of_the_only_key_does_not_stop_it() {
    let (mock, sink) = picky_sink().await;
    assert_eq!(deliver(&sink, &keyed("a1! a2 a3")).await, "reject ok wait");
    assert_eq!(mock.accepted(), ["a2"]);
}

#[tokio::test]
async fn bad_records_that_end_a_batch_of_the_only_key_are_rejected_once_a_good_one_follows() {
    let (mock, sink) = picky_sink().await;
    let batch = keyed("a1 a2! a3! a4");
    assert_eq!(deliver(&sink, &batch[..3]).await, "ok down down");
    assert_eq!(deliver(&sink, &batch[1..3]).await, "down down");
    assert_eq!(deliver(&sink, &batch[1..]).await, "reject reject ok");
    assert_eq!(mock.accepted(), ["a1", "a4"]);
}

#[tokio::test]
async fn an_endpoint_that_breaks_at_any_point_of_a_search_costs_no_good_record() {
    let words: Vec<_> =
        (0..24).map(|number| format!("a{number}{}", if number == 17 { "!" } else { "" })).collect();
    for batch in [records(&words.join(" ")), keyed(&words.join(" "))] {
        for breaks_at in 1..14 {
            let broken = (status(400), "no shouting");
            let mock =
                Mock::start(move |seen| if seen.number < breaks_at { picky(seen) } else { broken }).await;
            let sink = HttpSink::builder(&mock.url).build().unwrap();
            let mut waiting = batch.clone();
            for _ in 0..3 {
                let mut outcomes = failures(&sink, &waiting).await.into_iter();
                waiting.retain(|record| {
                    let Some(failure) = outcomes.next().unwrap() else { return false };
                    let is_rejected = failure.kind() == FailureKind::Reject;
                    assert!(!is_rejected || record.body.0 == "a17!", "{breaks_at}: {:?}", record.body.0);
                    !is_rejected
                });
            }
        }
    }
}

#[tokio::test]
async fn a_long_run_of_bad_records_drains_as_good_ones_are_accepted() {
    let (_mock, sink) = picky_sink().await;
    let mut waiting = records(&["bad!"; 40].join(" "));
    for _ in 0..10 {
        let mut outcomes = failures(&sink, &waiting).await.into_iter().flatten();
        waiting.retain(|_| outcomes.next().unwrap().kind() != FailureKind::Reject);
        assert_eq!(deliver(&sink, &records("fine")).await, "ok");
    }
    assert_eq!(waiting.len(), 0);
}

#[tokio::test]
async fn bad_records_that_a_later_one_has_passed_are_not_sent_again_and_nor_is_that_one() {
    let (mock, sink) = picky_sink().await;
    let sim = Sim::new();
    let stream = sim.stream("events", 1);
    ["a1!", "a2!", "a3!", "a4", "a5"].into_iter().for_each(|word| _ = stream.put("a", word));
    let _worker = start(&sim, events(&sim), sink).await;
    until(|| sim.queue("dead").len() == 3 && mock.accepted().contains(&"a5".into())).await;
    let requests: Vec<_> = mock.requests().iter().map(|seen| seen.text()).collect();
    assert_eq!(requests[4..], [r#"["a4"]"#, r#"["a5"]"#]);
}

fn events(sim: &Sim) -> Stream {
    let stream = Stream::new("events").consumer("app").starting_position(StartingPosition::TrimHorizon);
    stream.dead_letter(sim.queue("dead").arn()).backoff(millis(20), millis(20))
}

#[tokio::test]
async fn a_worker_outlasts_an_outage_and_then_dead_letters_only_the_bad_records_with_each_key_in_order() {
    let (mock, sink, is_broken) = switched_sink(true).await;
    let sim = Sim::new();
    let stream = sim.stream("events", 2);
    let words = (100..130).flat_map(|number| ["a", "b", "c"].map(|key| (key, number)));
    let words: Vec<_> = words
        .map(|(key, number)| format!("{key}{number}{}", if number % 11 == 0 { "!" } else { "" }))
        .collect();
    words.iter().for_each(|word| _ = stream.put(&word[..1], word.clone()));
    let _worker = start(&sim, events(&sim).max_attempts(1), sink).await;
    until(|| mock.count() > 40).await;
    assert_eq!(sim.queue("dead").len(), 0);
    is_broken.store(false, SeqCst);
    until(|| mock.accepted().len() >= 84 && sim.queue("dead").len() >= 6).await;

    let (mut accepted, mut expected) = (mock.accepted(), words);
    expected.retain(|word| !word.contains('!'));
    expected.sort();
    accepted.sort_by_key(|word| word.as_bytes()[0]);
    assert_eq!((accepted, sim.queue("dead").len()), (expected, 6));
}

#[tokio::test]
async fn nothing_passes_a_refused_record_of_a_mapping_that_holds_its_failures() {
    let (mock, sink) = picky_sink().await;
    let rig = Rig::bare("jobs.fifo");
    rig.send("a1! a2");
    let mapping = rig.mapping().on_exhausted(OnExhausted::Hold).backoff(millis(20), millis(20));
    let _worker = start(&rig.sim, mapping, sink).await;
    until(|| mock.count() > 5).await;
    assert!(mock.accepted().is_empty());
}

#[tokio::test]
async fn a_worker_dead_letters_a_last_bad_record_that_nothing_follows() {
    let (mock, sink) = picky_sink().await;
    let rig = Rig::fifo();
    rig.send("a1 a2!");
    let mapping = rig.mapping().batch_size(1).max_attempts(2).breaker(false).backoff(millis(20), millis(20));
    let _worker = start(&rig.sim, mapping, sink).await;
    until(|| rig.queue.is_empty()).await;
    assert_eq!((mock.accepted(), rig.dead_bodies()), (vec!["a1".into()], vec!["a2!".into()]));
}
