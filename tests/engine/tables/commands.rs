//! The `pollwright` command on a table.

use pollwright::sim::Sim;
use pollwright::{Change, Queue, Record, Worker};
use serde_json::{Value, json};

use super::{Entry, Rig, mapping};
use crate::command::{Ran, Shell};
use crate::support::{reject_if, succeed};

const SETTINGS: &str = "[[mapping]]\nhandler = 'index'\ntable = 'orders'\nconsumer = 'app'\n\
    starting_position = 'trim_horizon'\ndead_letter = 'failed'\n";

async fn shell_on(sim: &Sim) -> Shell {
    let shell = Shell::on(sim).await;
    shell.write("worker.toml", SETTINGS);
    shell
}

#[track_caller]
fn json_of(ran: &Ran) -> Value {
    assert_eq!(ran.code, 0, "{ran:?}");
    serde_json::from_str(&ran.out).unwrap_or_else(|_| panic!("{ran:?}"))
}

#[tokio::test]
async fn dev_up_makes_a_table_that_passes_check_and_send_puts_its_items_in_order() {
    let sim = Sim::new();
    let shell = Shell::on(&sim).await;
    shell.write("worker.toml", SETTINGS.replace("'failed'", "'s3://failed/changes'"));
    sim.bucket("failed");
    let before = shell.run("check").await;
    assert!(
        before.code != 0
            && (before.out + &before.err).contains("the table orders in us-east-1 does not exist")
    );
    for command in ["dev up", "dev up", "check"] {
        let ran = shell.run(command).await;
        assert_eq!(ran.code, 0, "{ran:?}");
    }
    let items = (0..3)
        .flat_map(|round| ('a'..='z').map(move |id| json!({ "id": id, "word": format!("{id}{round}") })));
    shell.write("items.jsonl", items.map(|item| format!("{item}\n")).collect::<String>());
    assert_eq!(shell.run("send --table orders --file items.jsonl").await.code, 0);
    for (item, problem) in
        [(r#"{"word":1}"#, r#"lacks "id""#), (r#"{"id":{"S":"a"}}"#, "no type tag"), ("[]", "JSON object")]
    {
        let ran = shell.run(&format!("send --table orders {item}")).await;
        assert!(ran.code != 0 && ran.err.contains(problem), "{ran:?}");
    }
    let rig = Rig::on(sim, 1);
    let _worker = rig.start(mapping(), succeed).await;
    rig.drained().await;
    assert_eq!(rig.repeats_in_rounds(3), 0);
}

#[tokio::test]
async fn check_tries_to_list_the_streams_of_a_table_before_a_worker_needs_to() {
    let rig = Rig::new(1);
    rig.sim.queue("failed");
    shell_on(&rig.sim).await.run("check").await;
    assert!(rig.sim.take_actions().contains("ListStreams"));
}

#[tokio::test]
async fn policy_allows_each_call_that_a_worker_makes_on_any_stream_of_the_table() {
    let rig = Rig::new(1);
    rig.sim.queue("failed");
    let policy = json_of(&shell_on(&rig.sim).await.run("policy").await).to_string();
    rig.sim.take_actions();
    rig.put("a1");
    let worker = rig.start(mapping(), succeed).await;
    rig.drained().await;
    rig.table.replace_stream("NEW_IMAGE");
    assert!(worker.wait().await.is_err());
    let _on_next_stream = rig.start(mapping(), succeed).await;
    for action in rig.sim.take_actions() {
        assert!(policy.contains(&format!(r#""dynamodb:{action}""#)), "{action} in {policy}");
    }
    assert!(policy.contains(r#"table/orders/stream/*""#) && policy.contains(r#"table/orders""#), "{policy}");
}

#[tokio::test]
async fn status_shows_the_lag_and_a_reset_replays_the_changes() {
    let rig = Rig::new(1);
    rig.sim.queue("failed");
    let shell = shell_on(&rig.sim).await;
    rig.put("a1 a2");
    let worker = rig.start(mapping(), succeed).await;
    rig.drained().await;
    worker.shutdown().await.unwrap();
    let shard = json_of(&shell.run("checkpoints show --json").await)[0].take();
    assert_eq!((&shard["state"], &shard["lag_s"]), (&json!("free"), &json!(0)));
    rig.put("a3");
    tokio::time::sleep(crate::support::millis(1100)).await;
    let status = shell.run("status --json").await;
    assert!(json_of(&status)[0]["lag_s"].as_u64().unwrap() >= 1, "{status:?}");

    let reset = shell.run("checkpoints reset --to trim_horizon --yes").await;
    assert_eq!(reset.code, 0, "{reset:?}");
    let _worker = rig.start(mapping(), succeed).await;
    rig.drained().await;
    assert_eq!(rig.calls.bodies(), ["a1", "a2", "a1", "a2", "a3"]);
}

#[tokio::test]
async fn a_dead_letter_shows_its_change_and_is_redriven_only_to_a_queue() {
    let rig = Rig::new(1);
    let (failed, again) = (rig.sim.queue("failed"), rig.sim.queue("again"));
    let shell = shell_on(&rig.sim).await;
    rig.put("a1");
    let _worker = rig.start(mapping().dead_letter("failed"), |_| reject_if(true)).await;
    rig.drained().await;
    for command in ["dlq peek failed", "dlq export failed"] {
        let ran = shell.run(command).await;
        assert!(
            ran.code == 0 && ran.out.contains("NewImage") && ran.out.contains("it is invalid"),
            "{ran:?}"
        );
    }
    let refused = shell.run("dlq redrive failed").await;
    assert!(refused.code != 0 && refused.err.contains("--to QUEUE") && failed.len() == 1, "{refused:?}");
    let redriven = shell.run("dlq redrive failed --to again").await;
    assert_eq!((redriven.code, failed.len(), again.len()), (0, 0, 1), "{redriven:?}");

    let handler = async |record: Record<Change<Entry>>| reject_if(record.body.new_item()?.word != "a1").await;
    let _on_queue = rig.sim.start(Worker::new().map(Queue::new("again"), handler)).await.unwrap();
    again.drained().await;
}

#[tokio::test]
async fn filter_test_reads_lambdas_event_and_the_apis_reply() {
    let shell = Shell::on(&Sim::new()).await;
    shell.write(
        "ttl.json",
        r#"{"userIdentity": {"type": ["Service"]}, "dynamodb": {"Keys": {"id": {"N": ["7"]}}}}"#,
    );
    let record = |identity: Value| {
        let change = json!({ "Keys": { "id": { "N": "7" } }, "SequenceNumber": "1" });
        json!({ "Records": [{ "eventSource": "aws:dynamodb", "eventName": "REMOVE", "dynamodb": change, "userIdentity": identity }] })
    };
    for (sample, code) in [
        (record(json!({ "type": "Service", "principalId": "dynamodb.amazonaws.com" })), 0),
        (record(json!({ "Type": "Service", "PrincipalId": "dynamodb.amazonaws.com" })), 0),
        (record(Value::Null), 1),
        (json!({ "id": 7 }), 2),
    ] {
        shell.write("sample.json", sample.to_string());
        let ran = shell.run("filter test --pattern ttl.json --event sample.json").await;
        assert_eq!(ran.code, code, "{sample}: {ran:?}");
    }
}

#[tokio::test]
async fn a_mapping_a_sam_event_and_a_serverless_event_are_imported() {
    let rig = Rig::new(1);
    let arn = rig.table.stream_arn();
    let shell = Shell::on(&rig.sim).await;
    let mapping = json!({
        "EventSourceArn": arn, "FunctionArn": "arn:aws:lambda:us-east-1:000000000000:function:index", "UUID": "1",
        "StartingPosition": "LATEST", "ParallelizationFactor": 4,
    });
    let template = "Transform: AWS::Serverless-2016-10-31
Resources:
  Orders: { Type: 'AWS::DynamoDB::Table', Properties: { TableName: orders } }
  Index:
    Type: AWS::Serverless::Function
    Properties:
      Runtime: python3.12
      Handler: app.handler
      CodeUri: .
      Events:
        Changes:
          Type: DynamoDB
          Properties: { Stream: !GetAtt Orders.StreamArn, StartingPosition: LATEST, ParallelizationFactor: 4 }
";
    let service = format!(
        "service: shop\nprovider: {{ name: aws, runtime: python3.12 }}\nfunctions:\n  index:\n    handler: app.handler\n    \
         events:\n      - stream: {{ type: dynamodb, arn: '{arn}', startingPosition: LATEST, parallelizationFactor: 4 }}\n"
    );
    for (file, text, table) in [
        ("mapping.json", &*mapping.to_string(), &*arn),
        ("template.yaml", template, "orders"),
        ("serverless.yml", &service, &arn),
    ] {
        shell.write(file, text);
        let ran = shell.run(&format!("import {file}")).await;
        let settings: toml::Table = ran.out.parse().unwrap_or_else(|_| panic!("{ran:?}"));
        let mapping = json!(settings.get("mapping").unwrap_or_else(|| panic!("{ran:?}"))[0]);
        let keys = ["table", "starting_position", "parallelism"].map(|key| &mapping[key]);
        assert_eq!(json!(keys), json!([table, "latest", 4]), "{ran:?}");
    }
}

#[tokio::test]
async fn table_keys_shape_the_table_that_dev_up_makes_and_one_with_no_stream_is_refused() {
    let sim = Sim::new();
    let shell = Shell::on(&sim).await;
    let settings = SETTINGS.replace("dead_letter = 'failed'\n", "table_keys = ['pk', 'sk:N']\n");
    shell.write("worker.toml", settings.replace(":N", ":number"));
    let ran = shell.run("dev up").await;
    assert!(ran.code == 2 && ran.err.contains("`table_keys` must be"), "{ran:?}");
    shell.write("worker.toml", settings);
    assert_eq!(shell.run("dev up").await.code, 0);
    let ran = shell.run(r#"send --table orders {"pk":"a","sk":"1"}"#).await;
    assert!(ran.err.contains(r#""sk" must be a number"#), "{ran:?}");

    sim.table("orders", 1).disable_stream();
    let ran = shell.run("dev up").await;
    assert!(ran.code != 0 && ran.err.contains("has no stream"), "{ran:?}");
}

#[tokio::test]
async fn check_finds_a_filter_that_the_view_type_cannot_match() {
    let rig = Rig::new(1);
    rig.sim.queue("failed");
    rig.table.replace_stream("KEYS_ONLY");
    let shell = Shell::on(&rig.sim).await;
    let filter = r#"filters = ['{"dynamodb": {"OldImage": {"word": {"S": ["a"]}}}}']"#;
    shell.write("worker.toml", format!("{SETTINGS}{filter}"));
    let ran = shell.run("check --json").await;
    assert!(ran.code == 1 && ran.out.contains("filter 1 tests `OldImage`"), "{ran:?}");
}

#[tokio::test]
async fn status_warns_of_a_replaced_stream_that_is_not_finished() {
    let rig = Rig::new(1);
    rig.sim.queue("failed");
    let shell = shell_on(&rig.sim).await;
    rig.start(mapping(), succeed).await.shutdown().await.unwrap();
    assert!(!shell.run("status").await.err.contains("earlier stream"));
    let old_arn = rig.table.stream_arn();
    rig.table.replace_stream("NEW_IMAGE");
    let ran = shell.run("status").await;
    assert!(ran.err.contains("earlier stream is not finished") && ran.err.contains(&old_arn), "{ran:?}");
}
