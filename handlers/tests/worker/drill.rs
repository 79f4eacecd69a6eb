//! The drill handlers do as they are told, and log it.

use std::panic::AssertUnwindSafe;

use pollwright::{BatchHandler, FailureKind, Handler, Record};
use pollwright_handlers::drill::{Drill, Orders};
use serde_json::{Value, json};

use crate::support::Site;

fn drill() -> (Drill, Site) {
    let site = Site::new("", "");
    let folder = site.folder.path();
    (Drill::new(Some(&folder.join("drill.log")), Some(folder.join("outage"))).unwrap(), site)
}

fn record(body: Value) -> Record<Orders> {
    Record::new(serde_json::from_value(body).unwrap())
}

#[tokio::test]
async fn an_id_fails_its_number_of_times_and_everything_fails_in_an_outage() {
    let (drill, site) = drill();
    let kind =
        async |body| drill.handle(record(body).with_attempt(4)).await.err().map(|failure| failure.kind());
    for expected in [Some(FailureKind::Retry), Some(FailureKind::Retry), None] {
        assert_eq!(kind(json!({ "id": "a", "fail_times": 2, "other": [] })).await, expected);
    }
    assert_eq!(kind(json!({ "id": "b", "reject": true })).await, Some(FailureKind::Reject));
    std::fs::write(site.folder.path().join("outage"), "").unwrap();
    assert_eq!(kind(json!({ "id": "c", "reject": true })).await, Some(FailureKind::Retry));

    assert_eq!((site.ids("start").concat(), site.ids("fail").concat()), ("aaabc".into(), "aabc".into()));
    let success = site.events("ok").remove(0);
    assert!((success.attempt, success.batch) == (4, 1) && success.at_ms > 1_700_000_000_000);
}

#[tokio::test(start_paused = true)]
async fn a_batch_sleeps_its_longest_and_skips_what_is_behind_a_failure() {
    let (drill, site) = drill();
    let batch = vec![
        record(json!({ "id": "a", "sleep_ms": 3000, "fail_times": 1 })).with_ordering_key("k"),
        record(json!({ "id": "b" })).with_ordering_key("k"),
        record(json!({ "id": "c", "sleep_ms": 5000 })),
    ];
    let began = tokio::time::Instant::now();
    drill.handle_batch(batch).await.unwrap();
    assert_eq!(
        (began.elapsed().as_secs(), site.ids("start").concat(), site.ids("ok").concat()),
        (5, "ac".into(), "c".into())
    );
    assert_eq!(site.events("ok")[0].batch, 3);
}

#[test]
fn a_panic_fails_the_whole_batch() {
    let (drill, site) = drill();
    let batch = vec![record(json!({ "id": "a" })), record(json!({ "id": "b", "panic": true }))];
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    assert!(
        std::panic::catch_unwind(AssertUnwindSafe(|| runtime.block_on(drill.handle_batch(batch)))).is_err()
    );
    assert_eq!((site.ids("ok").len(), site.ids("fail").len()), (0, 2));
}

#[test]
fn the_log_lines_in_the_docs_have_the_real_fields() {
    let lines =
        include_str!("../../../docs/handlers.md").lines().filter(|line| line.starts_with(r#"{"event""#));
    let events = lines.map(|line| serde_json::from_str::<crate::support::Event>(line).unwrap().event);
    assert_eq!(events.collect::<Vec<_>>(), ["start", "ok"]);
}
