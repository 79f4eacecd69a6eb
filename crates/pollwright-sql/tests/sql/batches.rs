//! SQL with no window.

use pollwright::sim::{Fault, NewMessage, Operation, Sim, SimQueue};
use serde_json::{Value, json};

use crate::support::{Site, stored_rows};

fn reasons(queue: &SimQueue) -> Vec<(String, String)> {
    let letters = queue.dead_letters().into_iter();
    let mut reasons: Vec<_> =
        letters.map(|letter| (letter.body.clone(), letter.failure().unwrap().reason)).collect();
    reasons.sort();
    reasons
}

fn bodies(queue: &SimQueue) -> Vec<Value> {
    queue.messages().iter().map(|message| serde_json::from_str(&message.body).unwrap()).collect()
}

#[tokio::test]
async fn records_are_filtered_and_reshaped() {
    let sim = Sim::new();
    let (queue, bucket) = (sim.queue("in").with_redrive(5), sim.bucket("out"));
    let record = |ms| json!({ "userId": "Ann", "user": { "homeTown": "Oslo" }, "ms": ms, "extra": { "a": [1] }, "at": "2026-01-31T13:00:00+01:00" });
    queue.send_json(&record(1500));
    queue.send_json(&record(5));
    let site = Site::on(&sim).await;
    let _worker = site.start(
        "[[mapping]]\nqueue = 'in'\nsink = { s3 = 's3://out/' }\nbatching_window = '0s'\n\
         schema = { userId = 'string', user = 'struct<homeTown: string>', ms = 'int64', extra = 'json', at = 'timestamp', gone = 'bool' }\n\
         sql = 'WITH slow AS (SELECT * FROM records WHERE ms > 100) SELECT upper(userId) AS userName, user.homeTown, ms / 1000.0 AS s, extra, at, gone FROM slow'",
    );
    site.until(async || queue.is_empty()).await;
    let row = json!({ "userName": "ANN", "homeTown": "Oslo", "s": 1.5, "extra": { "a": [1] }, "at": "2026-01-31T12:00:00Z", "gone": null });
    assert_eq!((stored_rows(&bucket), reasons(&queue)), (vec![row], vec![]));
}

#[tokio::test]
async fn each_kind_of_bad_record_is_dead_lettered_alone_and_no_value_is_logged() {
    let sim = Sim::new();
    let (queue, bucket) = (sim.queue("in").with_redrive(5), sim.bucket("out"));
    let bad = [
        (r#"{"n":"1","d":"seven"}"#, "does not fit `schema`"),
        (r#"{"n":"2","d":0}"#, "Divide by zero"),
        (r#"{"n":"3","d":1,"f":0}"#, "not a finite number"),
        (r#"{"n":"4","d":1,"list":["x"]}"#, "Cannot cast string 'x'"),
        (r#"{"n":"hunter2","d":1}"#, "hunter2"),
    ];
    for n in 0..50 {
        queue.send_json(&json!({ "n": n.to_string(), "d": 1, "f": 2, "list": ["1"] }));
        if n % 10 == 3 {
            queue.send(bad[n / 10].0);
        }
    }
    let site = Site::on(&sim).await;
    let _worker = site.start(
        "[[mapping]]\nqueue = 'in'\nsink = { s3 = 's3://out/' }\nbatching_window = '1s'\n\
         schema = { n = 'string', d = 'int64', f = 'float64', list = 'list<string>' }\n\
         sql = 'SELECT CAST(n AS BIGINT) / d AS n, 1 / f AS g, CAST(list AS BIGINT[]) AS list FROM records'",
    );
    site.until(async || queue.is_empty()).await;
    let mut stored: Vec<_> = stored_rows(&bucket).iter().map(|row| row["n"].as_u64().unwrap()).collect();
    stored.sort_unstable();
    assert_eq!(stored, Vec::from_iter(0..50));
    let reasons = reasons(&queue);
    assert_eq!(reasons.len(), bad.len());
    for ((body, reason), (bad_body, expected)) in reasons.iter().zip(bad) {
        assert!(body == bad_body && reason.contains(expected), "{body}: {reason}");
    }
    site.until_logged("a value that cannot be cast", 1).await;
    assert!(!site.log().contains("hunter2"), "{}", site.log());
}

#[tokio::test]
async fn a_record_whose_row_the_sink_refuses_is_dead_lettered_alone() {
    let sim = Sim::new();
    let (queue, out) = (sim.queue("in").with_redrive(5), sim.queue("out"));
    for times in [1, 2_000_000, 3] {
        queue.send_json(&json!({ "times": times }));
    }
    let site = Site::on(&sim).await;
    let _worker = site.start(
        "[[mapping]]\nqueue = 'in'\nsink = { queue = 'out' }\nschema = { times = 'int64' }\n\
         sql = \"SELECT repeat('a', times) AS text FROM records\"",
    );
    site.until(async || queue.is_empty()).await;
    assert_eq!(out.len(), 2);
    assert!(matches!(&reasons(&queue)[..], [(body, _)] if body.contains("2000000")));
}

#[tokio::test]
async fn bad_records_of_one_key_do_not_cut_its_object_short() {
    let sim = Sim::new();
    let (stream, bucket, failed) = (sim.stream("in", 1), sim.bucket("out"), sim.queue("failed"));
    for n in 0..30 {
        let divisors = [json!(1), json!(0), json!("one")];
        stream.put_json("key", &json!({ "n": n, "d": divisors[n % 3] }));
    }
    let site = Site::on(&sim).await;
    let _worker = site.start(
        "[[mapping]]\nstream = 'in'\nconsumer = 'app'\nstarting_position = 'trim_horizon'\ndead_letter = 'failed'\n\
         batch_size = 30\nsink = { s3 = 's3://out/' }\nschema = { n = 'int64', d = 'int64' }\n\
         sql = 'SELECT n / d AS n FROM records'",
    );
    site.until(async || stream.is_drained("app")).await;
    assert_eq!(stored_rows(&bucket), Vec::from_iter((0..30).step_by(3).map(|n| json!({ "n": n }))));
    assert_eq!((bucket.objects().len(), failed.len()), (1, 20));
}

#[tokio::test]
async fn a_key_stays_in_order_through_bad_records_and_a_failing_sink() {
    let sim = Sim::new();
    let (queue, out) = (sim.queue("in.fifo").with_redrive(100), sim.queue("out.fifo"));
    for n in 0..30 {
        let body = json!({ "n": n, "d": i32::from(n % 7 != 3) }).to_string();
        queue.send(NewMessage::new(body).group(format!("key-{}", n % 2)));
    }
    sim.fail(Operation::Send, Fault::ServerError, 3);
    let site = Site::on(&sim).await;
    let _worker = site.start(
        "[[mapping]]\nqueue = 'in.fifo'\nsink = { queue = 'out.fifo' }\nschema = { n = 'int64', d = 'int64' }\n\
         sql = 'SELECT n / d AS n FROM records WHERE n % 5 <> 0'",
    );
    site.until(async || queue.is_empty()).await;
    for key in 0..2 {
        let stored = bodies(&out).into_iter().map(|row| row["n"].as_i64().unwrap()).filter(|n| n % 2 == key);
        let expected = (0..30).filter(|n| n % 2 == key && n % 5 != 0 && n % 7 != 3);
        assert_eq!(Vec::from_iter(stored), Vec::from_iter(expected));
    }
    assert_eq!(queue.dead_letters().len(), 3);
}

#[tokio::test]
async fn a_guard_in_where_protects_a_division() {
    let sim = Sim::new();
    let (queue, bucket) = (sim.queue("in").with_redrive(5), sim.bucket("out"));
    (0..10).for_each(|d| _ = queue.send_json(&json!({ "d": d })));
    let site = Site::on(&sim).await;
    let _worker = site.start(
        "[[mapping]]\nqueue = 'in'\nsink = { s3 = 's3://out/' }\nbatching_window = '1s'\nschema = { d = 'int64' }\n\
         sql = 'SELECT d FROM records WHERE d <> 0 AND 100 / d > 0'",
    );
    site.until(async || queue.is_empty()).await;
    assert_eq!((stored_rows(&bucket).len(), queue.dead_letters().len()), (9, 0));
}

#[tokio::test]
async fn the_rows_of_one_record_keep_their_ids_through_a_replay() {
    let sim = Sim::new();
    let (stream, out) = (sim.stream("in", 1), sim.queue("out.fifo"));
    stream.put_json("a", &json!({ "id": 1, "tags": ["x", "x", "y"] }));
    stream.put_json("a", &json!({ "id": 2, "tags": [] }));
    stream.put_json("a", &json!({ "id": 3, "tags": ["z"] }));
    let site = Site::on(&sim).await;
    let start = |batch_size: usize| {
        site.start(&format!(
            "[[mapping]]\nstream = 'in'\nconsumer = 'app'\nstarting_position = 'trim_horizon'\n\
             batch_size = {batch_size}\nsink = {{ queue = 'out.fifo' }}\n\
             schema = {{ id = 'int64', tags = 'list<string>' }}\nsql = 'SELECT id, unnest(tags) AS tag FROM records'"
        ))
    };
    let mut first = start(10);
    site.until(async || out.len() == 4).await;
    first.kill().await.unwrap();
    let reset =
        site.run(&["checkpoints", "reset", "--config", "worker.toml", "--to", "trim_horizon", "--yes"]).await;
    assert_eq!(reset.code, Some(0), "{}", reset.err);
    // The queue drops a message whose id it has seen, so the replay adds only the new record.
    stream.put_json("a", &json!({ "id": 4, "tags": ["last"] }));
    let _second = start(1);
    site.until(async || bodies(&out).contains(&json!({ "id": 4, "tag": "last" }))).await;
    let tags: Vec<_> = bodies(&out).iter().map(|row| row["tag"].clone()).collect();
    assert_eq!(tags, ["x", "x", "y", "z", "last"]);
}

#[tokio::test]
async fn a_column_in_the_wrong_case_is_warned_of() {
    let sim = Sim::new();
    let (queue, _out) = (sim.queue("in").with_redrive(5), sim.queue("out"));
    queue.send_json(&json!({ "pageUrl": "/" }));
    let site = Site::on(&sim).await;
    let _worker = site.start(
        "[[mapping]]\nqueue = 'in'\nsink = { queue = 'out' }\nschema = { pageurl = 'string' }\nsql = 'SELECT * FROM records'",
    );
    site.until_logged("differs in case", 1).await;
    assert!(site.log().contains("pageUrl"));
}
