//! SAM and CloudFormation templates.

use super::*;

const SAMPLE: &str = include_str!("samples/template.yaml");

/// A template whose function `Ship` reads a queue. `top` and `properties` are more of its YAML.
pub(super) fn template(top: &str, properties: &str) -> String {
    format!(
        "{top}\nResources:\n  Ship:\n    Type: AWS::Serverless::Function\n    Properties: {{ FunctionName: ship, Runtime: python3.12, \
         Handler: app.handler, Events: {{ Jobs: {{ Type: SQS, Properties: {{ Queue: '{QUEUE}' }} }} }}, {properties} }}\n"
    )
}

#[tokio::test]
async fn a_sam_template_gives_settings_that_need_nothing_more() {
    let shell = with_files(&[("app/template.yaml", SAMPLE)]).await;
    let ran = shell.run("import app/template.yaml").await;
    let expected = json!([
        {
            "name": "count", "function": "count", "command": ["aws-lambda-ric", "index.handler"], "cwd": "app/count",
            "handler_timeout": "20s", "stream": "clicks-dev", "consumer": "count", "lease_table": "${LEASE_TABLE:-pollwright-leases}",
            "starting_position": "latest", "batch_size": 100,
            "report_batch_item_failures": false, "breaker": false, "concurrency": 2,
            "env": { "AWS_EXECUTION_ENV": "AWS_Lambda_nodejs22.x", "AWS_LAMBDA_FUNCTION_MEMORY_SIZE": "128", "LEVEL": "info", "STAGE": "dev" },
        },
        {
            "name": "ship_dev.live", "function": "ship_dev:live", "command": ["python3", "-m", "awslambdaric", "src/app.handler"],
            "cwd": "app/orders", "handler_timeout": "20s", "queue": "orders-dev", "backoff": "visibility_timeout", "batch_size": 5,
            "batching_window": "1s", "filters": [r#"{"body":{"kind":["order"]}}"#], "report_batch_item_failures": true,
            "breaker": false, "concurrency": 4,
            "env": {
                "AWS_EXECUTION_ENV": "AWS_Lambda_python3.12", "AWS_LAMBDA_FUNCTION_MEMORY_SIZE": "512", "AWS_LAMBDA_LOG_FORMAT": "JSON",
                "AWS_LAMBDA_LOG_LEVEL": "WARN", "LEVEL": "debug", "QUEUE": "orders-dev", "STAGE": "dev", "VERBOSE": "true",
            },
        },
    ]);
    assert_eq!((ran.code, mappings(&ran)), (0, expected));
}

#[tokio::test]
async fn a_parameter_overrides_its_default_everywhere() {
    let shell = with_files(&[("template.yaml", SAMPLE)]).await;
    let ran = shell.run("import template.yaml --parameter Stage=prod --function Orders").await;
    let mapping = &mappings(&ran)[0];
    assert_eq!(
        json!([mapping["queue"], mapping["batch_size"], mapping["env"]["ALERTS"]]),
        json!(["orders-prod", 50, "on"])
    );
    assert_refused(
        &shell.run("import template.yaml --parameter stage=prod").await,
        "--parameter names stage",
    );
}

#[tokio::test]
async fn what_a_template_does_not_hold_is_a_variable_and_no_value_is_in_a_note() {
    let text = template(
        "Parameters: { Path: { Type: String }, Key: { Type: 'AWS::SSM::Parameter::Value<String>', Default: /hunter2 } }",
        "Environment: { Variables: { A: !Sub 'hunter2/${Path}', B: 'x{{resolve:secretsmanager:hunter2}}', C: !Ref Key, \
         D: !ImportValue hunter2, E: !Sub '${hunter2}', F: !Join ['', ['$', !Ref Path]], G: !Sub '${!Kept}' } }",
    );
    let shell = with_files(&[("template.yaml", &text)]).await;
    let ran = shell.run("import template.yaml").await;
    let mapping = &mappings(&ran)[0];
    let values = ["A", "B", "C", "D", "E", "F", "G"].map(|name| mapping["env"][name].as_str().unwrap());
    let expected = [
        "hunter2/${PARAMETER_PATH}",
        "x${SHIP_B}",
        "${PARAMETER_KEY}",
        "${SHIP_D}",
        "${SHIP_E}",
        "${SHIP_F}",
        "$${Kept}",
    ];
    assert_eq!((ran.code, values, &mapping["handler_timeout"]), (1, expected, &json!("3s")));
    assert!(!ran.err.contains("hunter2") && ran.out.contains("# set SHIP_B to"), "{ran:?}");
    let json: Value = serde_json::from_str(&shell.run("import --json template.yaml").await.out).unwrap();
    assert_eq!((json["variables"].as_array().unwrap().len(), &json["complete"]), (6, &json!(false)));
}

#[tokio::test]
async fn a_condition_leaves_a_function_out_or_if_undecided_keeps_it_from_starting() {
    let text = template(
        "Parameters: { Mode: { Type: String } }\nConditions: { Live: !Not [!Equals [!Ref Mode, idle]] }",
        "",
    );
    let shell = with_files(&[("template.yaml", &(text + "    Condition: Live\n"))]).await;
    assert_eq!(column(&shell.run("import template.yaml").await, "enabled"), json!(["${SHIP_ENABLED}"]));
    assert_eq!(
        column(&shell.run("import template.yaml --parameter Mode=busy").await, "enabled"),
        json!([null])
    );
    let ran = shell.run("import template.yaml --parameter Mode=idle").await;
    assert!(ran.code == 1 && !ran.out.contains("[[mapping]]"), "{ran:?}");
}

#[tokio::test]
async fn code_that_is_not_ready_to_run_in_a_folder_gets_no_folder() {
    let built = "    Metadata: { BuildMethod: makefile, SamResourceId: Ship }\n";
    for (properties, metadata, folder) in [
        ("CodeUri: s3://bucket/key", "", "${SHIP_CWD}"),
        ("CodeUri: ship.zip", "", "${SHIP_CWD}"),
        ("InlineCode: pass", "", "${SHIP_CWD}"),
        ("CodeUri: src", built, "${SHIP_CWD}"),
        ("CodeUri: Ship", built, "build/Ship"),
        ("CodeUri: ../src", "", "build/../src"),
    ] {
        let shell = with_files(&[("build/template.yaml", &(template("", properties) + metadata))]).await;
        assert_eq!(column(&shell.run("import build/template.yaml").await, "cwd"), json!([folder]));
    }
}

#[tokio::test]
async fn generated_names_come_from_the_stacks_resources() {
    let text = "Resources:
  Ship:
    Type: AWS::Serverless::Function
    Properties:
      Runtime: provided.al2023
      Events:
        News: { Type: SNS, Properties: { Topic: topic, SqsSubscription: true } }
        Direct: { Type: SNS, Properties: { Topic: topic } }
        Rows: { Type: MSK, Properties: { Stream: !ImportValue rows, StartingPosition: LATEST } }
";
    let stack = "arn:aws:cloudformation:us-east-1:000000000000:stack/shop/1";
    let resources = json!({ "StackResources": [
        { "StackId": stack, "LogicalResourceId": "Ship", "PhysicalResourceId": "shop-Ship-X1" },
        { "StackId": stack, "LogicalResourceId": "ShipNewsQueue", "PhysicalResourceId": "https://sqs.us-east-1.amazonaws.com/000000000000/jobs" },
    ]});
    let shell =
        with_files(&[("a.yaml", text), ("b.yaml", text), ("stack.json", &resources.to_string())]).await;
    let ran = shell.run("import a.yaml b.yaml").await;
    assert_eq!(column(&ran, "queue"), json!(["${SHIP_NEWS_QUEUE_NAME}", "${SHIP_NEWS_QUEUE_NAME_2}"]));
    assert_eq!(column(&ran, "function"), json!(["${SHIP_NAME}", "${SHIP_NAME_2}"]));

    let ran = shell.run("import stack.json a.yaml").await;
    assert_eq!(column(&ran, "queue"), json!([QUEUE]));
    assert_eq!(
        column(&ran, "function"),
        json!(["arn:aws:lambda:us-east-1:000000000000:function:shop-Ship-X1"])
    );
    assert!(
        ran.code == 1 && ran.err.contains("its source is kafka") && ran.err.contains("stay with Lambda: SNS"),
        "{ran:?}"
    );
    assert_refused(&shell.run("import stack.json a.yaml b.yaml").await, "one stack at a time");
}

#[tokio::test]
async fn the_cdks_plain_resources_are_joined_through_an_alias() {
    let name = json!({ "Fn::Select": [6, { "Fn::Split": [":", { "Ref": "Live" }] }] });
    let text = json!({ "Resources": {
        "Jobs": { "Type": "AWS::SQS::Queue", "Properties": { "RedrivePolicy": { "maxReceiveCount": 200 } } },
        "Ship": {
            "Type": "AWS::Lambda::Function", "Metadata": { "aws:asset:path": "asset.1f" },
            "Properties": { "Code": { "S3Key": "1f.zip" }, "Runtime": "nodejs22.x", "Handler": "index.handler", "Timeout": 45 },
        },
        "Current": { "Type": "AWS::Lambda::Version", "Properties": { "FunctionName": { "Ref": "Ship" } } },
        "Live": {
            "Type": "AWS::Lambda::Alias",
            "Properties": { "FunctionName": { "Ref": "Ship" }, "Name": "live", "FunctionVersion": { "Fn::GetAtt": ["Current", "Version"] } },
        },
        "Reader": {
            "Type": "AWS::Lambda::EventSourceMapping",
            "Properties": { "EventSourceArn": { "Fn::GetAtt": ["Jobs", "Arn"] }, "FunctionName": { "Fn::Join": ["", [name, ":live"]] } },
        },
    }});
    let shell = with_files(&[("cdk.out/shop.json", &text.to_string())]).await;
    let mapping = mappings(&shell.run("import cdk.out/shop.json").await)[0].take();
    let keys = ["function", "queue", "cwd", "handler_timeout"].map(|key| &mapping[key]);
    assert_eq!(json!(keys), json!(["${SHIP_NAME}:live", "${JOBS_NAME}", "cdk.out/asset.1f", "45s"]));
}

#[tokio::test]
async fn what_lambda_says_outranks_the_template_which_still_gives_the_folder() {
    let arn = "arn:aws:lambda:us-east-1:000000000000:function:ship";
    let mapping = json!({ "FunctionArn": arn, "EventSourceArn": QUEUE, "BatchSize": 2 }).to_string();
    let function =
        json!({ "FunctionArn": arn, "Runtime": "python3.13", "Handler": "app.handler", "Timeout": 60 })
            .to_string();
    let shell =
        with_files(&[("t.yaml", &template("", "CodeUri: src")), ("m.json", &mapping), ("f.json", &function)])
            .await;
    let ran = shell.run("import m.json t.yaml f.json").await;
    let columns = ["batch_size", "handler_timeout", "cwd"].map(|key| column(&ran, key));
    assert_eq!((ran.code, json!(columns)), (0, json!([[2], ["60s"], ["src"]])));
    assert_eq!(mappings(&shell.run("import f.json t.yaml m.json").await), mappings(&ran));
    assert_valid(&shell, &ran).await;
}

#[tokio::test]
async fn yaml_that_sam_accepts_is_read_though_its_indentation_is_loose() {
    let text =
        template("", "\n  Timeout: 8,\n  Environment: { Variables: { A: 'one\n  two', ID: 012345678901 } }");
    let shell = with_files(&[("template.yaml", &text)]).await;
    let mapping = mappings(&shell.run("import template.yaml").await)[0].take();
    let values = [&mapping["handler_timeout"], &mapping["env"]["A"], &mapping["env"]["ID"]];
    assert_eq!(json!(values), json!(["8s", "one two", "012345678901"]));
}
