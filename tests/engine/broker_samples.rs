//! `invoke` and `filter test` with the brokers' events. Neither connects to a broker.

use pollwright::sim::Sim;
use serde_json::{Value, json};

use crate::command::Shell;

const URLS: [(&str, &str); 2] =
    [("rabbitmq", "amqp://127.0.0.1:1/shop"), ("activemq", "stomp://127.0.0.1:1")];

/// Each broker's event, with `{"n":1}`, `{"n":2}` and plain text. Only the first is redelivered.
fn events() -> [Value; 2] {
    let records = |fields: Value| -> Value {
        let record = |(number, data)| {
            let mut record = fields.clone();
            record["data"] = json!(data);
            record["redelivered"] = json!(number == 0);
            record
        };
        ["eyJuIjoxfQ==", "eyJuIjoyfQ==", "dGV4dA=="].into_iter().enumerate().map(record).collect()
    };
    let by_queue = json!({ "orders::shop": records(json!({ "basicProperties": { "messageId": null } })) });
    [
        json!({ "eventSource": "aws:rmq", "rmqMessagesByQueue": by_queue }),
        json!({ "eventSource": "aws:mq", "messages": records(json!({ "messageID": "ID:1", "messageType": "jms/text-message" })) }),
    ]
}

#[tokio::test]
async fn filter_test_reads_a_brokers_event_and_ignores_a_pattern_of_another_format() {
    let shell = Shell::on(&Sim::new()).await;
    for event in events() {
        shell.write("event", event.to_string());
        for (pattern, expected) in [
            (r#"{"data":{"n":[1]}}"#, ["match", "discarded", "match"]),
            (r#"{"data":["other"]}"#, ["match", "match", "discarded"]),
            (r#"{"redelivered":[true]}"#, ["match", "discarded", "discarded"]),
        ] {
            let ran = shell.run(&format!("filter test --json --event event --pattern {pattern}")).await;
            let report: Value = serde_json::from_str(&ran.out).unwrap_or_else(|_| panic!("{ran:?}"));
            assert_eq!(
                [0, 1, 2].map(|place| report["records"][place]["verdict"].clone()),
                expected,
                "{pattern}"
            );
        }
    }
}

#[cfg(unix)]
#[tokio::test]
#[ignore = "needs Python: run tests/run"]
async fn invoke_gives_a_function_its_brokers_event() {
    let shell = Shell::on(&Sim::new()).await;
    // A custom runtime that answers with its event.
    let echo = r#"import os, urllib.request as http
api = "http://" + os.environ["AWS_LAMBDA_RUNTIME_API"] + "/2018-06-01/runtime/invocation/"
while True:
    call = http.urlopen(api + "next")
    http.urlopen(api + call.headers["Lambda-Runtime-Aws-Request-Id"] + "/response", call.read())
"#;
    shell.write("echo.py", echo);
    let records = ["/rmqMessagesByQueue/orders::shop/0/data", "/messages/0/data"];
    for (((key, url), event), record) in URLS.into_iter().zip(events()).zip(records) {
        let mapping = format!("{key} = {{ url = '{url}', queue = 'orders' }}");
        shell.write(
            "worker.toml",
            format!("[[mapping]]\ncommand = ['python3', 'echo.py']\nshared_tmp = true\n{mapping}"),
        );
        let response = async |words| {
            let ran = shell.run(words).await;
            assert_eq!(ran.code, 0, "{ran:?}");
            serde_json::from_str::<Value>(&ran.out).unwrap()
        };
        let made = response("invoke --body text").await;
        assert_eq!(
            (made.pointer(record), &made["eventSource"]),
            (Some(&json!("dGV4dA==")), &event["eventSource"]),
            "{made}"
        );
        shell.write("event", event.to_string());
        assert_eq!(response("invoke event").await, event);
        shell.write("event", r#"{"Records": []}"#);
        assert_eq!(shell.run("invoke event").await.code, 2);
    }
}
