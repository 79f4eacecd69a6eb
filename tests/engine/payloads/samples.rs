//! `pollwright filter test` on sample files in each of AWS's forms, against what a worker does.

use base64_simd::STANDARD as BASE64;
use pollwright::sim::{NewMessage, Sim};
use pollwright::{Mapping, Queue, StartingPosition, Stream, Worker, lambda_function};
use serde_json::{Value, json};

use super::envelope;
use crate::command::Shell;
use crate::support::*;

const PAID: &str = r#"{"status":"paid"}"#;
const POINTER: &str =
    r#"["software.amazon.payloadoffloading.PayloadS3Pointer",{"s3BucketName":"big","s3Key":"k"}]"#;

/// Bodies of each kind. Each of them is sent with the attribute `kind` = `a`, or the partition key `a`.
fn bodies_to_send() -> Vec<String> {
    let s3 = json!({ "Records": [{ "eventSource": "aws:s3", "s3": { "object": { "key": "in/a.png" } } }] });
    let bridged =
        json!({ "id": "1", "detail-type": "Order", "source": "shop", "detail": { "status": "paid" } });
    let mut published = envelope(PAID);
    published["Subject"] = "news".into();
    let texts = [PAID, r#"{"status":"open"}"#, r#"{"Status":"paid"}"#];
    let objects = [envelope(&s3.to_string()), s3, bridged, published];
    texts.map(String::from).into_iter().chain(objects.map(|object| object.to_string())).collect()
}

/// These can stand in a file only inside a record.
const ODD_BODIES: [&str; 3] = ["plain text", r#"{"status":"paid","n":NaN}"#, POINTER];

fn patterns(key: &str) -> Vec<Value> {
    let for_bodies = [
        json!({ "status": ["paid"] }),
        json!({ "Records": { "s3": { "object": { "key": [{ "suffix": ".png" }] } } } }),
        json!({ "source": ["shop"], "detail": { "status": ["paid"] } }),
        json!({ "Subject": ["news"] }),
    ];
    let for_records = match key {
        "body" => {
            json!({ "messageAttributes": { "kind": { "stringValue": ["a"] } }, "eventSource": ["aws:sqs"] })
        }
        _ => json!({ "partitionKey": ["a"], "eventSource": ["aws:kinesis"] }),
    };
    for_bodies.map(|pattern| json!({ key: pattern })).into_iter().chain([for_records]).collect()
}

fn queue_files(bodies: &[String]) -> Vec<String> {
    let in_event = |body: &String| {
        let kind = json!({ "stringValue": "a", "stringListValues": [], "dataType": "String" });
        json!({
            "messageId": "m", "receiptHandle": "r", "body": body, "attributes": { "ApproximateReceiveCount": "1" },
            "messageAttributes": { "kind": kind }, "md5OfBody": "0", "eventSource": "aws:sqs",
            "eventSourceARN": "arn:aws:sqs:us-east-1:000000000000:jobs", "awsRegion": "us-east-1",
        })
    };
    let in_reply = |body: &String| {
        let attributes = json!({ "kind": { "StringValue": "a", "DataType": "String" } });
        json!({ "MessageId": "m", "ReceiptHandle": "r", "MD5OfBody": "0", "Body": body, "MessageAttributes": attributes })
    };
    [files("Records", bodies.iter().map(in_event)), files("Messages", bodies.iter().map(in_reply))].concat()
}

fn stream_files(bodies: &[String]) -> Vec<String> {
    let in_event = |data: Value| {
        json!({
            "kinesis": { "partitionKey": "a", "sequenceNumber": "1", "data": data, "approximateArrivalTimestamp": 1.5 },
            "eventSource": "aws:kinesis", "eventID": "shardId-000000000000:1", "invokeIdentityArn": "arn",
        })
    };
    let encoded = || bodies.iter().map(|body| Value::from(BASE64.encode_to_string(body)));
    let decoded = |body: &String| match serde_json::from_str(body) {
        Ok(json) => in_event(json),
        Err(_) => in_event(body.as_str().into()),
    };
    let time = "2026-01-31T12:00:00.250000+01:00";
    let in_reply = |data| json!({ "SequenceNumber": "1", "ApproximateArrivalTimestamp": time, "Data": data, "PartitionKey": "a" });
    let forms = [
        files("Records", encoded().map(in_event)),
        files("Records", bodies.iter().map(decoded)),
        files("Records", encoded().map(in_reply)),
    ];
    forms.concat()
}

/// The records under a key, as a list, and as JSON Lines.
fn files(key: &str, records: impl Iterator<Item = Value>) -> Vec<String> {
    let records: Vec<_> = records.collect();
    let lines = records.iter().map(|record| format!("{record}\r\n")).collect();
    vec![format!("{:#}", json!({ key: records })), json!(records).to_string(), lines]
}

/// What one worker does with each body in turn, in the words of `filter test --json`.
async fn fates(is_stream: bool, is_function: bool, pattern: &Value, bodies: &[String]) -> Vec<&'static str> {
    let (sim, calls) = (Sim::new(), Calls::default());
    let (queue, stream, dead) = (sim.queue("jobs"), sim.stream("events", 1), sim.queue("dead"));
    let mapping: Mapping = if is_stream {
        let events = Stream::new("events").consumer("app").starting_position(StartingPosition::TrimHorizon);
        events.dead_letter("dead").filter(pattern.to_string()).into()
    } else {
        Queue::new("jobs").dead_letter("dead").filter(pattern.to_string()).into()
    };
    let events = std::sync::Arc::new(std::sync::atomic::AtomicUsize::new(0));
    let counter = std::sync::Arc::clone(&events);
    let function = lambda_function(move |_: lambda_runtime::LambdaEvent<Value>| {
        counter.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
        std::future::ready(Ok::<_, lambda_runtime::Error>(Value::Null))
    });
    let worker = if is_function {
        Worker::new().map_batch(mapping, function)
    } else {
        Worker::new().map(mapping, calls.handler(succeed))
    };
    let (_worker, mut fates) = (sim.start(worker).await.unwrap(), Vec::new());
    let totals = || (calls.count() + events.load(std::sync::atomic::Ordering::Relaxed), dead.len());
    for body in bodies {
        let before = totals();
        if is_stream {
            stream.put("a", body.clone());
            stream.drained("app").await;
        } else {
            queue.send(NewMessage::new(body).attribute("kind", "a"));
            queue.drained().await;
        }
        fates.push(match totals() {
            (handled, _) if handled > before.0 => "match",
            (_, kept) if kept > before.1 => "kept",
            _ => "discarded",
        });
    }
    fates
}

async fn verdicts(shell: &Shell, flags: &str) -> Vec<String> {
    let ran = shell.run(&format!("filter test --event event --json{flags}")).await;
    let json: Value = serde_json::from_str(&ran.out).unwrap_or_else(|_| panic!("{ran:?}"));
    let verdict = |record: &Value| record["verdict"].as_str().unwrap().to_owned();
    let verdicts: Vec<_> = json["records"].as_array().unwrap().iter().map(verdict).collect();
    assert_eq!(ran.code, i32::from(verdicts.iter().any(|verdict| verdict != "match")));
    verdicts
}

fn settings(is_stream: bool, is_function: bool, pattern: &Value, rest: &str) -> String {
    let source = match is_stream {
        true => "stream = 'events'\nconsumer = 'app'\nstarting_position = 'latest'",
        false => "queue = 'jobs'",
    };
    let code = if is_function { "command = ['./bootstrap']" } else { "handler = 'ok'" };
    format!("[[mapping]]\n{source}\n{code}\nfilters = ['{pattern}']\n{rest}\n")
}

#[tokio::test]
async fn every_form_of_sample_gets_the_verdicts_that_a_worker_gives() {
    let (shell, objects) = (Shell::on(&Sim::new()).await, bodies_to_send());
    let bodies = [objects.clone(), ODD_BODIES.map(String::from).into()].concat();
    let indented = |body: &String| format!("{:#}\n", body.parse::<Value>().unwrap());
    let bare_files = [objects.join("\n"), objects.iter().map(indented).collect()];
    let mut seen = std::collections::BTreeSet::new();
    for (is_stream, is_function) in [(false, false), (false, true), (true, false), (true, true)] {
        let key = if is_stream { "data" } else { "body" };
        for pattern in patterns(key) {
            let (pattern_copy, bodies_copy) = (pattern.clone(), bodies.clone());
            let worker = std::thread::spawn(move || {
                in_virtual_time(async { fates(is_stream, is_function, &pattern_copy, &bodies_copy).await })
            });
            let expected = worker.join().unwrap();
            seen.extend(expected.iter().copied());
            shell.write("worker.toml", settings(is_stream, is_function, &pattern, "dead_letter = 'dead'"));
            for file in if is_stream { stream_files(&bodies) } else { queue_files(&bodies) } {
                shell.write("event", &file);
                assert_eq!(verdicts(&shell, "").await, expected, "{pattern} on {file}");
            }
            shell.write("pattern", pattern.to_string());
            let flags = if is_function { " --pattern pattern --no-unwrap" } else { " --pattern pattern" };
            for file in bare_files.iter().filter(|_| pattern.get(key).is_some()) {
                shell.write("event", file);
                assert_eq!(verdicts(&shell, flags).await, expected[..objects.len()], "{pattern} on {file}");
            }
        }
    }
    assert_eq!(seen.len(), 3);
}

#[tokio::test]
async fn patterns_are_read_bare_or_inside_lambdas_structures() {
    let shell = Shell::on(&Sim::new()).await;
    shell.write("event", format!("{PAID}\n{{\"n\":1}}"));
    let (paid, numbered) = (json!({ "body": { "status": ["paid"] } }), json!({ "body": { "n": [1] } }));
    let both = json!({ "Filters": [{ "Pattern": paid.to_string() }, { "Pattern": numbered.to_string() }] });
    for (file, second) in [
        (paid.clone(), "discarded"),
        (json!({ "Pattern": paid.to_string() }), "discarded"),
        (json!({ "UUID": "1", "FilterCriteria": both }), "match"),
        (both, "match"),
    ] {
        shell.write("pattern", format!("{file:#}"));
        assert_eq!(verdicts(&shell, " --pattern pattern").await, ["match", second], "{file}");
    }
}

#[tokio::test]
async fn a_file_that_could_be_read_in_two_ways_or_lacks_what_is_tested_gets_a_message() {
    let shell = Shell::on(&Sim::new()).await;
    let (queue, stream) = (r#"{"body":{"n":[1]}}"#, r#"{"data":{"n":[1]}}"#);
    for (pattern, event, problem) in [
        (queue, r#"{"title":"a","body":{"n":1}}"#, "but also \"title\""),
        (stream, r#"{"specversion":"1.0","data":{"n":1}}"#, "--as record"),
        (queue, r#"[{"n":1},{"n":2}]"#, "one body or several"),
        (queue, r#""{\"n\":1}""#, "quotes and all"),
        (queue, "{\"n\":1}\n{\"n\":", "at line 2"),
        (queue, "Records:\n- body: a", "is not JSON"),
        (queue, "", "is empty"),
        (queue, r#"{"Records":[]}"#, "is empty"),
        (queue, r#"{"Records":[{"body":"a"},{"n":1}]}"#, "item 2"),
        (queue, r#"{"Records":[{"eventSource":"aws:kafka"}]}"#, "not of SQS or Kinesis"),
        (queue, r#"{"Records":[{"EventSource":"aws:sns","Sns":{}}]}"#, "under \"Sns\""),
        (queue, r#"{"kinesis":{"data":"e30="}}"#, "the filter is for a queue"),
        (stream, r#"{"body":{"n":1}}"#, "the filter is for a stream"),
        (stream, r#"{"kinesis":{"data":"eyJuIjoxf"}}"#, "not base64"),
        (r#"{"partitionKey":["a"]}"#, r#"{"n":1}"#, "tests \"partitionKey\""),
        (r#"{"n":[1]}"#, r#"{"n":1}"#, "go under \"body\""),
        (r#"{"Filters":[]}"#, "{}", "no pattern"),
    ] {
        shell.write("pattern", pattern);
        shell.write("event", event);
        let ran = shell.run("filter test --pattern pattern --event event").await;
        assert!(ran.code == 2 && ran.err.contains(problem) && ran.out.is_empty(), "{event}: {ran:?}");
    }
    shell.write("pattern", queue);
    shell.write("event", r#"{"title":"a","body":{"n":1}}"#);
    assert_eq!(verdicts(&shell, " --pattern pattern --as record").await, ["match"]);
    assert_eq!(verdicts(&shell, " --pattern pattern --as body").await, ["discarded"]);
}

#[tokio::test]
async fn an_aggregate_is_opened_and_a_stream_with_no_dead_letters_passes_over_a_damaged_record() {
    let shell = Shell::on(&Sim::new()).await;
    let record =
        |data: &[u8]| json!({ "kinesis": { "partitionKey": "x", "data": BASE64.encode_to_string(data) } });
    shell.write("worker.toml", settings(true, false, &json!({ "partitionKey": ["b"] }), "enabled = false"));
    shell.write("event", record(&crate::streams::aggregates::aggregate()).to_string());
    assert_eq!(verdicts(&shell, "").await, ["discarded", "match", "discarded", "match", "discarded"]);
    shell.write("worker.toml", settings(true, false, &patterns("data")[0], ""));
    shell.write("event", record(ODD_BODIES[1].as_bytes()).to_string());
    assert_eq!(verdicts(&shell, " --mapping events").await, ["passed over"]);
}

#[tokio::test]
async fn a_reply_that_may_have_left_out_the_attributes_gets_a_note() {
    let shell = Shell::on(&Sim::new()).await;
    shell.write("pattern", patterns("body")[4].to_string());
    shell.write("event", r#"{"Messages":[{"MessageId":"m","ReceiptHandle":"r","Body":"a"}]}"#);
    let ran = shell.run("filter test --pattern pattern --event event").await;
    assert!(ran.code == 1 && ran.err.contains("--message-attribute-names All"), "{ran:?}");
}

#[tokio::test]
async fn a_pattern_alone_says_where_a_function_would_differ() {
    let shell = Shell::on(&Sim::new()).await;
    shell.write("pattern", patterns("body")[0].to_string());
    shell.write("event", envelope(PAID).to_string());
    let ran = shell.run("filter test --pattern pattern --event event").await;
    assert!(
        ran.code == 0 && ran.out.contains("for a Lambda function (--no-unwrap), it does not match"),
        "{ran:?}"
    );
}
