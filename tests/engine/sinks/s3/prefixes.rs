//! Placeholders, and the partitions that they make.

use std::time::UNIX_EPOCH;

use pollwright::sim::Sim;
use pollwright::sink::{PartitionKeys, S3Sink, S3SinkBuilder};
use proptest::prelude::*;
use serde_json::json;

use super::{Lake, SENT, record, records};
use crate::support::{in_virtual_time, secs, seeded};

fn refusal(builder: S3SinkBuilder) -> String {
    builder.build(&Sim::new().sdk_config()).unwrap_err().to_string()
}

#[tokio::test(start_paused = true)]
async fn a_prefix_is_evaluated_as_in_firehose() {
    for (prefix, folder) in [
        ("", "2026/03/07/09"),
        ("raw", "raw/2026/03/07/09"),
        ("y=!{timestamp:yyyy}/m=!{timestamp:MM}", "y=2026/m=03"),
        ("h=!{timestamp:HH}/m=!{timestamp:mm}", "h=09/m=05"),
        ("!{timestamp:yy-M-d'T'H.m.s}/", "26-3-7T9.5.2"),
        ("!{timestamp:'year='uuuu/DDD/EEE/MMM/QQ/hh a}/", "year=2026/066/Sat/Mar/01/09 AM"),
        ("!{timestamp:HH 'o''clock' 100%}/é/", "09 o'clock 100%/é"),
        ("c=!{partitionKeyFromQuery:customer.id}/", "c=7/2026/03/07/09"),
        ("!{partitionKeyFromQuery:.\"is new\"}-!{timestamp:yyyy}/", "true-2026"),
        ("!{partitionKeyFromQuery:.at | strftime(\"%Y/%m\")}/", "2001/09"),
    ] {
        let lake = Lake::under(prefix);
        lake.write(records(&[r#"{"customer": {"id": 7}, "is new": true, "at": 1000000000.5}"#])).await;
        assert_eq!(Vec::from_iter(lake.folders().into_keys()), [folder], "{prefix}");
    }
}

#[tokio::test(start_paused = true)]
async fn each_record_goes_under_its_own_partition_and_hour() {
    let lake = Lake::under("!{partitionKeyFromQuery:t}/!{timestamp:HH}/");
    let mut batch = records(&[r#"{"t":"a","n":1}"#, r#"{"t":"b"}"#, r#"{"t":"a","n":2}"#]);
    batch.push(record(r#"{"t":"a","n":3}"#).with_sent_at(UNIX_EPOCH + secs(SENT + 3600)));
    assert_eq!(lake.write(batch).await, ["ok"; 4]);
    let expected = json!({
        "a/09": [r#"{"t":"a","n":1}"#, r#"{"t":"a","n":2}"#],
        "a/10": [r#"{"t":"a","n":3}"#],
        "b/09": [r#"{"t":"b"}"#],
    });
    assert_eq!((json!(lake.folders()), lake.keys().len()), (expected, 3));
}

#[tokio::test(start_paused = true)]
async fn a_named_key_can_format_a_time_from_the_record() {
    let builder = S3Sink::builder("s3://lake/dt=!{partitionKeyFromQuery:day}/");
    let lake = Lake::of(builder.partition_key("day", r#".at | strftime("%Y-%m-%d")"#));
    let bodies = [r#"{"at":"2026-01-01T00:30:00+01:00"}"#, r#"{"at":86400}"#, r#"{"at":1772874302000}"#];
    let too_late =
        "the field `at` is neither an RFC 3339 time nor seconds since 1970, so the record has no partition";
    assert_eq!(lake.write(records(&bodies)).await, ["ok", "ok", too_late]);
    assert_eq!(Vec::from_iter(lake.folders().into_keys()), ["dt=1970-01-02", "dt=2025-12-31"]);
}

#[tokio::test(start_paused = true)]
async fn a_transforms_keys_are_escaped_and_a_missing_one_rejects() {
    let lake = Lake::under("!{partitionKeyFromLambda:tenant}/!{timestamp:yyyy}/");
    let keyed = record("{}").with_extension(PartitionKeys([("tenant".into(), "../x".into())].into()));
    let missing = "the body has no partition, as the transform's key `tenant` is missing";
    assert_eq!(lake.write(vec![keyed, record("{}")]).await, ["ok", missing]);
    assert_eq!(Vec::from_iter(lake.folders().into_keys()), ["%2E.%2Fx/2026"]);
}

#[tokio::test(start_paused = true)]
async fn a_record_with_no_usable_key_is_rejected_alone() {
    let lake = Lake::under("!{partitionKeyFromQuery:a.b}/");
    let long = json!({ "a": { "b": "/".repeat(86) } }).to_string();
    let cases = [
        (r#"{"a":{"b":"x"}}"#, "ok"),
        ("{}", "the field `a.b` is missing"),
        (r#"{"a":3}"#, "the field `a.b` is missing"),
        (r#"{"a":{"b":null}}"#, "the field `a.b` is null"),
        (r#"{"a":{"b":""}}"#, "the field `a.b` is empty"),
        (r#"{"a":{"b":[1]}}"#, "the field `a.b` is not a string"),
        (r#"{"a":{"b":"x","\u0062":"y"}}"#, "the field `a.b` appears twice"),
        (r#"{"a":{"b":"\ud800"}}"#, "the field `a.b` has half of a surrogate pair"),
        (&long, "the field `a.b` is over 255 bytes"),
        ("plain", "the body is not a JSON object"),
    ];
    let outcomes = lake.write(records(&cases.map(|(body, _)| body))).await;
    for (outcome, (body, expected)) in outcomes.iter().zip(cases) {
        assert!(outcome.starts_with(expected), "{body}: {outcome}");
    }
    assert_eq!(lake.lines().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_key_past_s3s_limit_rejects_its_record() {
    let lake = Lake::under(&"!{partitionKeyFromQuery:k}/".repeat(4));
    let outcomes =
        lake.write(vec![record(json!({ "k": "x".repeat(255) }).to_string()), record(r#"{"k":1}"#)]).await;
    assert_eq!(outcomes, ["the body has partition keys that make a key of over 1024 bytes", "ok"]);
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn a_value_never_leaves_its_folder(value in r"[./\\%_=!{}\x00\n a∕é]{1,6}|\.{1,3}") {
        let key = in_virtual_time(async {
            let lake = Lake::under("in/!{partitionKeyFromQuery:k}/.!{partitionKeyFromQuery:k}/!{timestamp:yyyy}/");
            lake.write(vec![record(json!({ "k": value }).to_string())]).await;
            lake.keys().remove(0)
        });
        let folders: Vec<&str> = key.split('/').collect();
        prop_assert_eq!((folders.len(), folders[0], folders[3]), (5, "in", "2026"));
        prop_assert!(!folders[1].starts_with(['.', '_']) && folders[2] != "..");
        prop_assert!(folders[1].chars().all(|c| c.is_alphanumeric() || "%-_.".contains(c)));
        prop_assert_eq!(percent_encoding::percent_decode_str(folders[1]).decode_utf8().unwrap(), value);
    }
}

#[tokio::test(start_paused = true)]
async fn a_random_string_differs_by_object_and_place_but_not_by_retry() {
    let lake = Lake::under("!{firehose:random-string}/!{firehose:random-string}/!{timestamp:yyyy}/");
    let batch = records(&["{}", "{}"]);
    for batch in [batch.clone(), batch, records(&["{}"])] {
        lake.write(batch).await;
    }
    let keys = lake.keys();
    let strings: std::collections::BTreeSet<_> = keys.iter().flat_map(|key| key.split('/').take(2)).collect();
    assert_eq!((keys.len(), strings.len()), (2, 4));
    assert!(strings.iter().all(|it| it.len() == 11 && it.bytes().all(|byte| byte.is_ascii_hexdigit())));
}

#[test]
fn a_bad_location_is_refused_with_its_position() {
    let long = format!("s3://b/{}", "x".repeat(600));
    for (location, expected) in [
        ("lake/raw", "1, expected s3://"),
        ("s3:///raw", "6, expected a bucket's name"),
        ("s3://!{timestamp:yyyy}/", "6, expected a bucket's name"),
        ("s3://b/é/!{timestamp:yyyy", "10, this `!{` is not closed"),
        ("s3://b/!{timestamp:yyyy/!{timestamp:MM}", "8, this `!{` is not closed"),
        ("s3://b/{timestamp:yyyy}", "8, a brace is only for a placeholder"),
        ("s3://b/!{timestamp}", "10, expected NAMESPACE:VALUE"),
        ("s3://b/!{time:yyyy}", "10, expected `timestamp`"),
        ("s3://b/!{timestamp:yyyy-mm-dd}", "25, `mm` is the minute, and no hour comes before it; write `MM`"),
        ("s3://b/!{timestamp:yyyy/mm/dd/HH}", "25, `mm` is the minute"),
        ("s3://b/!{timestamp:YYYY}", "20, `Y` is the year of the week"),
        ("s3://b/!{timestamp:yyyy/hour}", "26, `o` is not a field"),
        ("s3://b/!{timestamp:yyyy'x}", "24, this quote is not closed"),
        ("s3://b/!{timestamp:yyyy/../MM}", "8, a folder's name cannot be"),
        ("s3://b/!{partitionKeyFromQuery:a..b}", "34, expected a field's name"),
        ("s3://b/!{partitionKeyFromQuery:a[0]}", "33, only `| strftime"),
        ("s3://b/!{partitionKeyFromQuery:a|strftime(\"%\")}", "44, this is no strftime format"),
        ("s3://b/!{firehose:error-output-type}", "19, there is no error prefix"),
        ("s3://b/a//b", "10, a folder's name cannot be"),
        ("s3://b/a/..", "11, a folder's name cannot be"),
        ("s3://b/a\nb", "9, a key cannot have a control character"),
        (&long, "520, the prefix is over 512 bytes"),
    ] {
        let error = refusal(S3Sink::builder(location));
        assert!(error.contains(&format!("at character {expected}")), "{location}: {error}");
    }
}

#[test]
fn a_partition_key_that_the_prefix_does_not_use_is_refused() {
    let builder = S3Sink::builder("s3://b/!{partitionKeyFromQuery:tenat}/").partition_key("tenant", ".a.b");
    assert!(refusal(builder).contains("the prefix has no \"!{partitionKeyFromQuery:tenant}\""));
}

proptest! {
    #![proptest_config(seeded(2000))]

    #[test]
    fn no_location_panics(
        prefix in r#"(!\{(timestamp|partitionKeyFromQuery):|\}|\|strftime\("|"\)|[yMé'%./" :]){0,10}"#
    ) {
        let built = S3Sink::builder(format!("s3://b/{prefix}")).build(&pollwright::SdkConfig::builder().build());
        let error = built.unwrap_err().to_string();
        prop_assert!(error.contains("at character") || error.contains("no AWS region"), "{}", error);
    }
}

#[tokio::test(start_paused = true)]
async fn a_value_that_readers_take_for_null_has_no_partition() {
    let lake = Lake::under("k=!{partitionKeyFromQuery:k}/!{timestamp:yyyy}/");
    let values = ["__HIVE_DEFAULT_PARTITION__", "__other__"];
    lake.write(values.map(|value| record(json!({ "k": value }).to_string())).into()).await;
    assert_eq!(Vec::from_iter(lake.folders().into_keys()), ["k=__other__/2026"]);
}
