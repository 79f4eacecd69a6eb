//! The subcommand `query`.

use std::time::Duration;

use pollwright::sim::{Fault, Operation, Sim};
use pollwright::sink::{S3Format, S3Sink};
use pollwright::{BatchHandler, Binary, Record};
use serde_json::{Value, json};

use crate::support::{Ended, Site};

const FILE: &[&str] = &["--file", "records.jsonl"];

async fn site_with(lines: &[&str]) -> Site {
    let site = Site::on(&Sim::new()).await;
    site.write("records.jsonl", lines.join("\n"));
    site
}

async fn query(site: &Site, sql: &str, more: &[&str]) -> Ended {
    site.run(&[&["query", sql], FILE, more].concat()).await
}

#[tokio::test]
async fn types_are_inferred_from_every_record() {
    let mut lines = vec![r#"{"n": 1, "big": 9007199254740993, "userInfo": {"tags": []}}"#; 5000];
    lines.push(
        r#"{"n": 0.5, "big": 18446744073709551616, "late": true, "userInfo": {"tags": [7], "empty": {}}}"#,
    );
    let site = site_with(&lines).await;
    let sql = "SELECT sum(n) AS n, CAST(min(big) AS VARCHAR) AS big, count(late) AS late, max(userInfo.tags[1]) AS tag FROM records";
    assert_eq!(
        site.rows(sql, FILE).await,
        json!([{ "n": 5000.5, "big": "9007199254740993", "late": 1, "tag": 7 }])
    );
    assert_eq!(site.rows("SELECT count(*) FROM records", FILE).await, json!([{ "count(*)": 5001 }]));
    let unknown = query(&site, "SELECT userinfo FROM records", &[]).await;
    assert!(unknown.code == Some(2) && unknown.err.contains("write `userInfo`"), "{}", unknown.err);
}

#[tokio::test]
async fn integers_that_overflow_are_an_error_and_never_wrap_around() {
    let lines = [r#"{"k": 1, "n": 9223372036854775807}"#, r#"{"k": 1, "n": 2}"#, r#"{"k": 2, "n": -3}"#];
    let site = site_with(&lines).await;
    for sql in [
        "SELECT n + 1 FROM records",
        "SELECT -2 - n FROM records",
        "SELECT k FROM records WHERE n * 2 > 0",
        "SELECT -(-n - 1) FROM records",
        "SELECT 9223372036854775807 + 1 FROM records",
        "SELECT (SELECT max(n + k) FROM records) FROM records",
        "SELECT sum(n) FROM records WHERE k = 1",
        "SELECT sum(DISTINCT n) FROM records WHERE k = 1",
        "SELECT k, sum(n) FROM records GROUP BY k",
        "SELECT sum(CAST(n AS DECIMAL(38,0)) * 10000000000000000000) FROM records, (VALUES (1), (2))",
        "SELECT k FROM records a WHERE EXISTS (SELECT 1 FROM records b WHERE a.n + b.k < 0)",
        "SELECT coalesce(NULL, n) + 1 FROM records",
        "SELECT sum(n) OVER (ORDER BY n ROWS 1 PRECEDING) FROM records",
    ] {
        let ended = query(&site, sql, &[]).await;
        assert!(ended.code != Some(0) && ended.err.contains("overflow"), "{sql}: {}{}", ended.out, ended.err);
    }
    // Only the total has to fit, whatever the order of the records.
    let total = site.rows("SELECT sum(n) AS n, sum(n) - 1 AS less FROM records", FILE).await;
    assert_eq!(total, json!([{ "n": i64::MAX - 1, "less": i64::MAX - 2 }]));
    let sql = "SELECT k + 1 AS next, sum(n * 2) AS n, sum(n / 2.0) AS half FROM records WHERE n < 9 AND n * 2 < 9 GROUP BY k + 1 ORDER BY k + 1 LIMIT 1 + 1";
    let rows = json!([{ "next": 2, "n": 4, "half": 1.0 }, { "next": 3, "n": -6, "half": -1.5 }]);
    assert_eq!(site.rows(sql, FILE).await, rows);
    let sql = "SELECT -(k + 1) AS key, count(*) AS n FROM records GROUP BY ROLLUP(-(k + 1)) ORDER BY key";
    let rows = json!([{ "key": -3, "n": 1 }, { "key": -2, "n": 2 }, { "key": null, "n": 3 }]);
    assert_eq!(site.rows(sql, FILE).await, rows);
}

#[tokio::test]
async fn arithmetic_on_a_mix_of_integers_and_fractions_keeps_the_fractions() {
    let site = site_with(&[r#"{"k": 1, "f": 1.5}"#, r#"{"k": 2, "f": 2.25}"#]).await;
    for (sql, expected) in [
        ("SELECT max(CASE WHEN k = 1 THEN 0 ELSE f END * 2) AS x FROM records", json!(4.5)),
        ("SELECT sum(CASE WHEN k = 1 THEN 0 ELSE f END) - 1 AS x FROM records", json!(1.25)),
        (
            "SELECT min(-x) AS x FROM (SELECT k AS x FROM records UNION ALL SELECT f FROM records)",
            json!(-2.25),
        ),
        ("SELECT sum(DISTINCT CAST(f AS DECIMAL(38,2))) AS x FROM records", json!(3.75)),
        ("SELECT max(CAST(k AS INT) + k) AS x FROM records", json!(4)),
        ("SELECT max(DATE '2026-01-05' + k - DATE '2026-01-01') AS x FROM records", json!(6)),
    ] {
        assert_eq!(site.rows(sql, FILE).await, json!([{ "x": expected }]), "{sql}");
    }
}

#[tokio::test]
async fn a_field_of_several_types_must_be_cast_before_it_is_computed_with() {
    let lines = [r#"{"ms": 9, "a": {"b": 1}}"#, r#"{"ms": "10", "a": {"b": [2]}}"#, r#"{"ms": "n/a"}"#, "{}"];
    let site = site_with(&lines).await;
    for sql in [
        "SELECT max(ms) FROM records",
        "SELECT ms FROM records ORDER BY ms",
        "SELECT count(*) FROM (SELECT * FROM records) r WHERE r.ms > '5'",
        "SELECT count(*) FROM records GROUP BY a.b",
        "SELECT a.b FROM records ORDER BY 1",
        "SELECT DISTINCT ms FROM records",
        "SELECT ms FROM records UNION SELECT ms FROM records",
        "SELECT max(u.b) FROM (SELECT a AS u FROM records)",
    ] {
        let ended = query(&site, sql, &[]).await;
        assert!(
            ended.code == Some(2) && ended.err.contains("has values of several types"),
            "{sql}: {}",
            ended.err
        );
    }
    let sql = "SELECT TRY_CAST(ms AS DOUBLE) AS ms FROM records WHERE ms IS NOT NULL ORDER BY ms";
    assert_eq!(site.rows(sql, FILE).await, json!([{ "ms": 9.0 }, { "ms": 10.0 }, { "ms": null }]));
    assert_eq!(site.rows("SELECT ms AS m FROM records LIMIT 1", FILE).await, json!([{ "m": "9" }]));
    assert_eq!(site.rows("SELECT count(ms) AS n FROM records", FILE).await, json!([{ "n": 3 }]));
    let shown = query(&site, "SELECT * FROM records LIMIT 2", &["--json"]).await;
    let rows = json!([{ "ms": "9", "a": { "b": "1" } }, { "ms": "10", "a": { "b": "[2]" } }]);
    assert_eq!(serde_json::from_str::<Value>(&shown.out).unwrap(), rows);
    assert!(shown.err.contains("`ms` has values of several types (number: 1, string: 2)"), "{}", shown.err);
}

#[tokio::test]
async fn odd_records_still_count_and_are_noted() {
    let deep = format!(r#"{{"deep": {}1{}}}"#, "[".repeat(5000), "]".repeat(5000));
    let wide = json!({ "wide": (0..3000).map(|n| (n.to_string(), json!(n))).collect::<Value>() }).to_string();
    let site = site_with(&[
        "not json",
        "[1]",
        r#"{"a": "\ud800", "n": 1, "n": 2}"#,
        r#"{"": 1, "a": "x"}"#,
        &deep,
        &wide,
    ])
    .await;
    let ended = query(&site, "SELECT * FROM records", &["--json"]).await;
    assert_eq!(serde_json::from_str::<Vec<Value>>(&ended.out).expect(&ended.err).len(), 6);
    for note in ["2 of 6 records are not JSON objects", "names are empty", "some fields cannot be read"] {
        assert!(ended.err.contains(note), "{}", ended.err);
    }
    let sound = site.rows("SELECT sum(n) * 10 AS n, count(a) AS a FROM records", FILE).await;
    assert_eq!(sound, json!([{ "n": 20, "a": 1 }]));
    let first = site.rows("SELECT _record.body FROM records LIMIT 1", FILE).await;
    assert_eq!(first, json!([{ "body": "not json" }]));
}

#[tokio::test]
async fn text_stays_text_in_every_format() {
    let record = json!({ "=a": "=cmd|'x'!A0", "b": "\u{1b}[2J\u{9b}\"x\",\ny", "c": -5, "d": "", "e": null });
    let site = site_with(&[&record.to_string()]).await;
    let printed = async |format| query(&site, "SELECT * FROM records", &["--format", format]).await.out;
    let csv = "'=a,b,c,d,e\n'=cmd|'x'!A0,\"\\u{1b}[2J\\u{9b}\"\"x\"\",\ny\",-5,\"\",\n";
    assert_eq!(printed("csv").await, csv);
    assert_eq!(serde_json::from_str::<Value>(&printed("json").await).unwrap(), json!([record]));
    for format in ["table", "json"] {
        let text = printed(format).await;
        assert!(text.contains("[2J") && !text.contains(['\u{1b}', '\u{9b}']), "{text}");
    }
}

#[tokio::test]
async fn mistakes_exit_2_and_failures_exit_1() {
    let site = site_with(&[r#"{"n": 0}"#]).await;
    for (sql, more, code, message) in [
        ("DROP TABLE records", &[][..], 2, "only SELECT"),
        ("SELECT * FROM 'records.jsonl'", &[], 2, "the only table is `records`"),
        ("SELECT x FROM records r (x)", &[], 2, "without naming it"),
        ("SELECT n FROM records", &["--since", "1h"], 2, "cannot be used with"),
        ("SELECT 1 / n FROM records", &[], 1, "Divide by zero"),
    ] {
        let ended = query(&site, sql, more).await;
        assert!(ended.err.contains(message), "{sql}: {}", ended.err);
        assert_eq!((ended.code, &*ended.out), (Some(code), ""), "{sql}");
    }
    site.write("records.jsonl", [0x1F, 0x8B, 8, 0]);
    assert!(query(&site, "SELECT 1", &[]).await.err.contains("cannot read records.jsonl"));
}

#[tokio::test]
async fn a_sort_larger_than_memory_spills() {
    let lines: Vec<_> =
        (0..40_000).map(|n| format!(r#"{{"n": {n}, "text": "{:01000}"}}"#, n * 7919 % 40_000)).collect();
    let site = site_with(&lines.iter().map(String::as_str).collect::<Vec<_>>()).await;
    let sql = "SELECT max(r) AS r, count(DISTINCT text) AS texts FROM (SELECT text, row_number() OVER (ORDER BY text) AS r FROM records)";
    let rows = site.rows(sql, &[FILE, &["--memory", "24MiB"]].concat()).await;
    assert_eq!(rows, json!([{ "r": 40_000, "texts": 40_000 }]));
}

#[tokio::test]
async fn a_time_range_of_a_stream_is_read_across_a_split_and_nothing_is_written() {
    let sim = Sim::new();
    let stream = sim.stream("clicks", 20);
    let put_then_tell_time = async |round: u64| {
        (0..300).for_each(|n| _ = stream.put_json(&n.to_string(), &json!({ "round": round })));
        tokio::time::sleep(Duration::from_millis(20)).await;
        let time = jiff::Timestamp::now().to_string();
        tokio::time::sleep(Duration::from_millis(20)).await;
        time
    };
    let since = put_then_tell_time(1).await;
    put_then_tell_time(2).await;
    stream.split(0);
    let until = put_then_tell_time(3).await;
    put_then_tell_time(4).await;
    sim.fail(Operation::ReadShard, Fault::ExpireIterator, 2);
    let site = Site::on(&sim).await;
    let sql = "SELECT round, count(DISTINCT _record.key) AS keys, count(*) AS n FROM records GROUP BY round ORDER BY round";
    let rows = site.rows(sql, &["--stream", "clicks", "--since", &since, "--until", &until]).await;
    assert_eq!(rows, json!([{ "round": 2, "keys": 300, "n": 300 }, { "round": 3, "keys": 300, "n": 300 }]));
    let recent =
        site.rows("SELECT count(*) AS n FROM records", &["--stream", "clicks", "--since", "1h"]).await;
    assert_eq!((recent, sim.calls(Operation::WriteTable)), (json!([{ "n": 1200 }]), 0));
}

#[tokio::test]
async fn an_exported_dlq_has_its_bodies_and_its_reasons() {
    let sim = Sim::new();
    let (queue, _failed, _bucket) = (sim.queue("in"), sim.queue("failed"), sim.bucket("out"));
    for body in [r#"{"shop": "a", "ms": "x"}"#, r#"{"shop": "a", "ms": "y"}"#, r#"{"shop": "b", "ms": 1}"#] {
        queue.send(body);
    }
    let site = Site::on(&sim).await;
    let _worker = site.start(
        "[[mapping]]\nqueue = 'in'\ndead_letter = 'failed'\nsink = { s3 = 's3://out/' }\nbatching_window = '0s'\n\
         schema = { ms = 'int64' }\nsql = 'SELECT ms FROM records'",
    );
    site.until(async || queue.is_empty()).await;
    let exported = site.run(&["dlq", "export", "failed", "--output", "dead.jsonl"]).await;
    assert_eq!(exported.code, Some(0), "{}", exported.err);
    let sql =
        "SELECT shop, count(*) AS n FROM records WHERE _record.reason LIKE '%does not fit%' GROUP BY shop";
    assert_eq!(
        site.rows(sql, &["--dlq", "dead.jsonl", "--since", "1h"]).await,
        json!([{ "shop": "a", "n": 2 }])
    );
    let earlier =
        site.rows("SELECT count(*) AS n FROM records", &["--dlq", "dead.jsonl", "--until", "1h"]).await;
    assert_eq!(earlier, json!([{ "n": 0 }]));

    site.write("dead.jsonl", "\n{\"shop\": 1}");
    let ended = site.run(&["query", "SELECT 1", "--dlq", "dead.jsonl"]).await;
    assert!(ended.code == Some(2) && ended.err.contains("line 2 of dead.jsonl"), "{}", ended.err);
}

#[tokio::test]
#[ignore = "needs LocalStack; tests/run starts it"]
async fn an_archive_is_read_in_both_of_the_sinks_formats() {
    let site = Site::on_localstack();
    let bucket = site.unique_name();
    aws_sdk_s3::Client::new(&site.sdk_config()).create_bucket().bucket(&bucket).send().await.unwrap();
    let body = r#"{"n": 2, "at": "2026-01-31T12:00:00.123456789Z", "price": 1.10, "extra": {"a": 1}, "labels": {"k": "v"}}"#;
    let schema = "n: int32, at: timestamp(9), price: decimal(9,2), extra: json, labels: map<string>";
    for (folder, format) in [("lines", S3Format::JsonLines), ("parquet", S3Format::Parquet)] {
        let builder = S3Sink::builder(format!("s3://{bucket}/{folder}/"))
            .format(format)
            .schema(schema.parse().unwrap());
        let sink = builder.build(&site.sdk_config()).unwrap();
        for _ in 0..10 {
            sink.handle_batch(vec![Record::new(Binary(body.into())), Record::new(Binary(body.into()))])
                .await
                .unwrap();
        }
    }
    let (all, parquet) = (format!("s3://{bucket}"), format!("s3://{bucket}/parquet/"));
    let sql = "SELECT sum(n) AS n, sum(extra.a) AS a, max(labels.k) AS k, count(DISTINCT _record.origin) AS objects FROM records";
    assert_eq!(site.rows(sql, &["--s3", &all]).await, json!([{ "n": 80, "a": 40, "k": "v", "objects": 20 }]));
    let sql = "SELECT CAST(sum(price) AS VARCHAR) AS total, max(at) + INTERVAL '1 day' AS next FROM records";
    let typed = json!([{ "total": "22.00", "next": "2026-02-01T12:00:00.123456789Z" }]);
    assert_eq!(site.rows(sql, &["--s3", &parquet]).await, typed);
    let earlier = site.rows("SELECT count(*) AS n FROM records", &["--s3", &all, "--until", "1h"]).await;
    assert_eq!(earlier, json!([{ "n": 0 }]));
}

#[tokio::test]
async fn a_member_is_null_where_its_field_is_no_object() {
    let site = site_with(&[r#"{"user": {"userId": 7}}"#, r#"{"user": "ann"}"#]).await;
    let ended = query(&site, "SELECT user.userId FROM records", &["--format", "csv"]).await;
    assert!(ended.err.contains("`user` is not an object in 1 records"), "{}", ended.err);
    assert_eq!(ended.out, "userId\n7\n\n");
}

#[tokio::test]
async fn a_guard_protects_a_division_in_where_and_having() {
    let site = site_with(&[r#"{"n": 0}"#, r#"{"n": 1}"#, r#"{"n": 2}"#, r#"{"n": 9}"#, "{}"]).await;
    for (condition, count) in [
        ("WHERE n <> 0 AND 6 / n > 2", 2),
        ("WHERE n = 0 OR 6 / n > 2", 3),
        ("GROUP BY n HAVING sum(n) <> 0 AND 6 / sum(n) > 2", 2),
    ] {
        let rows = site.rows(&format!("SELECT n FROM records {condition}"), FILE).await;
        assert_eq!(rows.as_array().unwrap().len(), count, "{condition}");
    }
}

#[tokio::test]
async fn a_percentile_is_interpolated_exactly() {
    let site = site_with(&[r#"{"x": 0}"#, r#"{"x": 2000000}"#, r#"{"x": 1000000}"#, "{}"]).await;
    for (call, expected) in [
        ("percentile_cont(0.95) WITHIN GROUP (ORDER BY x)", 1_900_000.0),
        ("percentile_cont(0.25) WITHIN GROUP (ORDER BY x DESC)", 1_500_000.0),
        ("quantile_cont(x, 1)", 2_000_000.0),
    ] {
        assert_eq!(
            site.rows(&format!("SELECT {call} AS p FROM records"), FILE).await,
            json!([{ "p": expected }])
        );
    }
}

#[tokio::test]
async fn no_records_give_the_empty_answer() {
    let site = site_with(&[]).await;
    for (sql, expected) in [
        (
            "SELECT page, sum(ms) FROM records WHERE lower(user.name) = 'a' AND ms > 5 GROUP BY page",
            json!([]),
        ),
        (
            "SELECT count(DISTINCT userId) AS n, avg(ms) AS mean FROM records",
            json!([{ "n": 0, "mean": null }]),
        ),
        ("SELECT * FROM records", json!([])),
    ] {
        assert_eq!(site.rows(sql, FILE).await, expected, "{sql}");
    }
}
