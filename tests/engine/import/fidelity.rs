//! The exit code is 0 only if the settings behave as the mapping did.

use super::serverless::service;
use super::templates::template;
use super::*;

const STREAM: &str = "arn:aws:kinesis:us-east-1:000000000000:stream/events";

/// Imports the files, in this order.
async fn import(files: &[&str]) -> Ran {
    let shell = with_files(&[]).await;
    let names: Vec<String> = (0..files.len()).map(|place| format!("file{place}")).collect();
    for (name, content) in names.iter().zip(files) {
        shell.write(name, content);
    }
    shell.run(&format!("import {}", names.join(" "))).await
}

fn live(function: &str, source: &str) -> Value {
    let arn = format!("arn:aws:lambda:us-east-1:000000000000:function:{function}");
    json!({ "FunctionArn": arn, "EventSourceArn": source, "StartingPosition": "LATEST" })
}

fn with_events(events: &str) -> String {
    service("", "").replace(&format!("{{ sqs: '{QUEUE}' }}"), events)
}

#[track_caller]
fn assert_lacks(ran: &Ran, note: &str) {
    assert!(ran.code == 1 && ran.err.contains(note), "{note} in {ran:?}");
}

#[tokio::test]
async fn an_override_reaches_its_mapping_by_the_frameworks_id_or_is_reported() {
    let properties = "{ Properties: { FunctionResponseTypes: [ReportBatchItemFailures] } }";
    for section in ["Resources", "extensions"] {
        let resources = |id: &str, body: &str| format!("resources: {{ {section}: {{ {id}: {body} }} }}");
        for (event, id) in [
            (format!("{{ sqs: '{QUEUE}-eu.fifo' }}"), "ShipEventSourceMappingSQSJobseufifo"),
            (format!("{{ stream: '{STREAM}' }}"), "ShipEventSourceMappingKinesisEvents"),
            ("{ sqs: { arn: !ImportValue my-jobs } }".into(), "ShipEventSourceMappingSQSMyjobs"),
        ] {
            let ran = import(&[&(with_events(&event) + &resources(id, properties))]).await;
            assert_eq!(column(&ran, "report_batch_item_failures"), json!([true]), "{ran:?}");
        }
        for (id, body) in [
            ("ShipEventSourceMappingSQSOther", properties),
            ("ShipEventSourceMappingSQSJobs", "'${file(a.js)}'"),
        ] {
            assert_lacks(&import(&[&service(&resources(id, body), "")]).await, &format!("override of {id}"));
        }
        assert_eq!(import(&[&service(&resources("ShipLogGroup", properties), "")]).await.code, 0);
    }
}

#[tokio::test]
async fn a_services_function_obeys_its_condition() {
    for (right, is_written) in [("a", true), ("b", false)] {
        let conditions = format!("resources: {{ Conditions: {{ Eu: !Equals [a, {right}] }} }}");
        let ran = import(&[&service(&conditions, "    condition: Eu")]).await;
        assert_eq!((ran.code == 0, ran.out.contains("[[mapping]]")), (is_written, is_written), "{ran:?}");
    }
}

#[tokio::test]
async fn a_macro_is_reported_wherever_it_stands() {
    let call = "Fn::Transform: { Name: 'AWS::Include' }";
    let own = "CodeUri: src, Environment: { Variables: { OWN: x } }";
    for globals in [
        format!("{{ {call} }}"),
        format!("{{ Function: {{ Timeout: 60, {call} }} }}"),
        format!("{{ Function: {{ Environment: {{ {call} }} }} }}"),
        format!("{{ Function: {{ Environment: {{ Variables: {{ STAGE: prod, {call} }} }} }} }}"),
    ] {
        let ran = import(&[&template(&format!("Globals: {globals}"), own)]).await;
        assert_eq!((ran.code, column(&ran, "enabled")), (1, json!(["${SHIP_ENABLED}"])), "{globals}");
    }
    assert_lacks(&import(&[&format!("{}    {call}", template("", own))]).await, "a macro adds to Ship");
    let top = "Transform: ['AWS::Serverless-2016-10-31', Tracing]";
    assert_lacks(&import(&[&template(top, own)]).await, "the macro Tracing");
}

#[tokio::test]
async fn a_live_mapping_replaces_at_most_one_of_a_templates() {
    let listed = live("shop-dev-ship", QUEUE).to_string();
    let [a, b] = ["a", "b"].map(|name| format!("{{ sqs: {{ arn: !ImportValue {name} }} }}"));
    let stream = "{ stream: { type: kinesis, arn: !ImportValue c } }";
    for (events, code, count) in [
        (a.clone(), 0, 1),
        (format!("{a}, {stream}"), 1, 2),
        (format!("{a}, {b}"), 1, 3),
        (format!("{a}, {{ sqs: '{QUEUE}' }}"), 1, 2),
        // The file was read for another stage than Lambda's.
        (format!("{{ sqs: '{QUEUE}-dev' }}"), 1, 2),
    ] {
        let ran = import(&[&with_events(&events), &listed]).await;
        assert_eq!((ran.code, ran.out.matches("[[mapping]]").count()), (code, count), "{ran:?}");
    }
    let fan_out = live("shop-dev-ship", &format!("{STREAM}/consumer/shipeventsConsumer:17")).to_string();
    let ran =
        import(&[&with_events(&format!("{{ stream: {{ arn: '{STREAM}', consumer: true }} }}")), &fan_out])
            .await;
    assert_eq!((ran.code, column(&ran, "starting_position")), (0, json!(["latest"])));
}

#[tokio::test]
async fn a_deployed_stacks_names_are_not_mixed_with_defaults() {
    let text = template(
        "Parameters: { Env: { Type: String, Default: dev } }",
        "CodeUri: src, Environment: { Variables: { A: !Ref Env } }",
    );
    let id = "arn:aws:cloudformation:us-east-1:000000000000:stack/shop-prod/1";
    let resources = json!({ "StackResources": [{ "StackId": id }] }).to_string();
    let parameters = json!([{ "ParameterKey": "Env", "ParameterValue": "prod" }]);
    let stacks = json!({ "Stacks": [{ "StackId": id, "Parameters": parameters }] }).to_string();
    assert_lacks(&import(&[&text, &resources]).await, "describe-stacks");
    let ran = import(&[&text, &resources, &stacks]).await;
    assert_eq!((ran.code, &mappings(&ran)[0]["env"]["A"]), (0, &json!("prod")));
    assert_refused(&import(&[&service("", ""), &resources]).await, "pass its --stage");
}

#[tokio::test]
async fn what_only_the_framework_or_a_plugin_can_read_is_named() {
    assert_refused(&import(&[&service("  variableSyntax: x", "")]).await, "variableSyntax");
    let other =
        |event| service("", &format!("  other: {{ handler: b.handler, events: [{{ {event}: x }}] }}"));
    assert_lacks(&import(&[&other("snsSqs")]).await, "the snsSqs event of other");
    let ran = import(&[&other("http")]).await;
    assert!(ran.code == 0 && ran.err.contains("left out: other"), "{ran:?}");
    assert_lacks(
        &import(&[&service("plugins: [serverless-dotenv-plugin]", "")]).await,
        "variables of `.env`",
    );
}

#[tokio::test]
async fn any_dotenv_file_puts_a_fallback_in_doubt() {
    let text = service("  stage: ${opt:stage, 'prod'}", "    environment:\n      A: ${env:UNSET, 'none'}");
    let shell = with_files(&[("serverless.yml", &text), (".env.prod", "")]).await;
    assert_eq!(mappings(&shell.run("import serverless.yml").await)[0]["env"]["A"], "${UNSET}");
}

#[tokio::test]
async fn a_shells_secret_does_not_reach_the_file_through_the_template() {
    let top = "  stackParameters: [{ ParameterKey: Given, ParameterValue: '${env:PW}' }]
resources:
  Parameters: { Pw: { NoEcho: true, Default: '${env:PW}' }, Given: { Default: other } }
  Mappings: { M: { a: { b: '${env:PW}' } } }";
    let text = service(top, "    environment: { A: !Ref Pw, B: !Ref Given, C: !FindInMap [M, a, b] }");
    let shell = with_files(&[("serverless.yml", &text)]).await;
    let output = shell.command("import serverless.yml").env("PW", "hunter2").output().await.unwrap();
    let out = String::from_utf8(output.stdout).unwrap();
    assert!(!out.contains("hunter2") && out.matches("= \"${PW}\"").count() == 3, "{out}");
}

#[tokio::test]
async fn a_consumers_name_depends_on_no_other_mapping() {
    let cluster = "arn:aws:kafka:us-east-1:000000000000:cluster/c/1";
    let list = json!([live("ship", cluster), live("ship", STREAM), live("ship-2", STREAM)]);
    assert_eq!(column(&import(&[&list.to_string()]).await, "consumer"), json!(["ship", "ship-2"]));
}

#[tokio::test]
async fn two_mappings_that_filter_one_queue_differently_are_reported() {
    let shell = with_files(&[]).await;
    for (pattern, state, code) in [
        (r#"{"body":[2]}"#, "Enabled", 1),
        (r#"{"body":[2]}"#, "Disabled", 0),
        (r#"{ "body": [1] }"#, "Enabled", 0),
    ] {
        let mut list = json!([live("a", QUEUE), live("b", QUEUE)]);
        list[0]["FilterCriteria"] = json!({ "Filters": [{ "Pattern": r#"{"body":[1]}"# }] });
        list[1]["FilterCriteria"] = json!({ "Filters": [{ "Pattern": pattern }] });
        list[1]["State"] = state.into();
        shell.write("list.json", list.to_string());
        let ran = shell.run("import list.json --command a=./a --command b=./b").await;
        assert_eq!((ran.code, ran.err.contains("a reads the same queue")), (code, code == 1), "{ran:?}");
    }
}

#[tokio::test]
async fn scanned_text_and_skipped_mappings_count_towards_the_limits() {
    let levels: String = (1..12).map(|n| format!("a{n}: ${{self:a{0}}}${{self:a{0}}}\n", n - 1)).collect();
    let text = format!("provider: {{}}\nservice: ${{self:a11}}\na0: ${{sls:stage}}\n{levels}");
    let padded = text.replace("${sls:stage}", &format!("${{sls:stage, '{}'}}", "x".repeat(100_000)));
    assert_refused(&import(&[&padded]).await, "references expand");
    let skipped = live(&"f".repeat(64), "arn:aws:kafka:us-east-1:000000000000:cluster/c/1");
    assert_refused(&import(&[&json!(vec![skipped; 10_000]).to_string()]).await, "over 1 MiB");
}
