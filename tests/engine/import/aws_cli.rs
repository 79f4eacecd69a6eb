//! What `aws lambda` prints.

use std::process::Stdio;

use super::*;

fn arn(name: &str) -> String {
    format!("arn:aws:lambda:us-east-1:000000000000:function:{name}")
}

fn list(functions: &[&str]) -> String {
    let mapping = |(place, name): (usize, &&str)| json!({ "FunctionArn": arn(name), "EventSourceArn": format!("{QUEUE}{place}") });
    json!({ "EventSourceMappings": Value::from_iter(functions.iter().enumerate().map(mapping)) }).to_string()
}

fn configuration(name: &str, more: Value) -> Value {
    let mut fields = json!({
        "FunctionName": name.split(':').next(), "FunctionArn": arn(name), "Runtime": "python3.12", "Handler": "app.handler",
        "Timeout": 30, "MemorySize": 256, "Version": "$LATEST",
    });
    fields.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    fields
}

#[tokio::test]
async fn one_command_never_serves_two_functions() {
    let shell = with_files(&[("list.json", &list(&["orders", "billing", "orders:live"]))]).await;
    assert_refused(&shell.run("import list.json -- ./orders").await, "2 functions (billing, orders)");
    assert_refused(&shell.run("import list.json --cwd .").await, "2 functions");
    assert_refused(&shell.run("import list.json --command order=./a").await, "billing, orders");

    let ran = shell.run("import list.json --function orders -- ./orders").await;
    assert_eq!((ran.code, column(&ran, "command")), (0, json!([["./orders"], ["./orders"]])));
    let ran = shell.run("import list.json --command orders=./a --command billing=./b").await;
    assert_eq!((ran.code, column(&ran, "command")), (0, json!([["./a"], ["./b"], ["./a"]])));
}

#[tokio::test]
async fn functions_of_one_name_in_two_regions_are_two_functions() {
    let (here, there) = (list(&["orders"]), list(&["orders"]).replace("us-east-1", "eu-west-1"));
    let shell = with_files(&[("here.json", &here), ("there.json", &there)]).await;
    assert_refused(&shell.run("import here.json there.json -- ./orders").await, "2 functions");
    assert_refused(&shell.run("import here.json there.json --command orders=./a").await, "the ARN of one");
}

#[cfg(unix)]
#[tokio::test]
async fn an_unknown_command_is_a_variable_of_its_own_without_which_nothing_runs() {
    let shell = with_files(&[("list.json", &list(&["a-b", "a_b"]))]).await;
    let ran = shell.run("import list.json").await;
    assert_eq!((ran.code, column(&ran, "command")), (1, json!([["${A_B_COMMAND}"], ["${A_B_COMMAND_2}"]])));
    assert_eq!(column(&ran, "cwd"), json!(["${A_B_CWD}", "${A_B_CWD_2}"]));
    shell.write("worker.toml", ran.out);
    let run = shell.run("run").await;
    assert!(run.code == 2 && run.err.contains("A_B_") && run.err.contains("is not set"), "{run:?}");
}

#[tokio::test]
async fn functions_with_one_handler_name_each_need_a_folder() {
    let functions =
        json!({ "Functions": [configuration("orders", json!({})), configuration("billing", json!({}))] });
    let shell = with_files(&[
        ("list.json", &list(&["orders", "billing"])),
        ("functions.json", &functions.to_string()),
    ])
    .await;
    for words in
        ["list.json functions.json", "list.json --command orders=./bootstrap --command billing=./bootstrap"]
    {
        let ran = shell.run(&format!("import {words}")).await;
        assert_eq!((ran.code, column(&ran, "cwd")), (1, json!(["${ORDERS_CWD}", "${BILLING_CWD}"])));
    }
    let ran = shell.run("import functions.json list.json --cwd orders=a --cwd billing=b").await;
    assert_eq!((ran.code, column(&ran, "cwd")), (0, json!(["a", "b"])));
}

#[tokio::test]
async fn a_lone_mapping_and_a_command_are_enough_from_a_file_or_standard_input() {
    let mapping =
        json!({ "UUID": "1", "FunctionArn": arn("ship_it"), "EventSourceArn": QUEUE, "BatchSize": 5 });
    let shell = with_files(&[("mapping.json", &mapping.to_string())]).await;
    let ran = shell.run("import mapping.json -- python -m awslambdaric app.handler").await;
    let expected = json!([{
        "name": "ship_it", "function": arn("ship_it"), "command": ["python", "-m", "awslambdaric", "app.handler"], "queue": QUEUE,
        "backoff": "visibility_timeout", "batch_size": 5, "report_batch_item_failures": false, "breaker": false,
    }]);
    assert_eq!((ran.code, mappings(&ran)), (0, expected));
    for words in ["import --", "import - --"] {
        let file = std::fs::File::open(shell.folder.path().join("mapping.json")).unwrap();
        let mut command = shell.command(&format!("{words} python -m awslambdaric app.handler"));
        assert_eq!(command.stdin(Stdio::from(file)).output().await.unwrap().stdout, ran.out.as_bytes());
    }
}

#[tokio::test]
async fn each_alias_and_version_gets_its_own_configuration_and_never_that_of_latest() {
    let functions = [
        configuration("ship", json!({ "Timeout": 1 })),
        configuration("ship:live", json!({ "Timeout": 7, "Version": "7" })),
    ];
    let appended = functions.map(|function| function.to_string()).join("\n");
    let calls = list(&["ship:$LATEST", "ship:live", "ship:7", "ship:old"]);
    let shell = with_files(&[("list.json", &calls), ("functions.json", &appended)]).await;
    let ran = shell.run("import list.json functions.json -- ./ship").await;
    assert_eq!(column(&ran, "handler_timeout"), json!(["1s", "7s", "7s", "${SHIP_OLD_HANDLER_TIMEOUT}s"]));
    assert_eq!(mappings(&ran)[1]["env"]["AWS_LAMBDA_FUNCTION_VERSION"], "7");
    assert!(ran.code == 1 && ran.err.contains("--qualifier old"), "{ran:?}");
}

#[tokio::test]
async fn get_function_in_yaml_gives_the_environment_the_logging_and_the_reserved_concurrency() {
    let function = format!(
        "Concurrency:\n  ReservedConcurrentExecutions: 0\nConfiguration:\n  FunctionArn: {}\n  Handler: index.handler\n  \
         Runtime: nodejs22.x\n  Timeout: 9\n  MemorySize: 512\n  Environment:\n    Variables:\n      PASSWORD: ' hunter2 '\n  \
         LoggingConfig:\n    LogFormat: JSON\n    LogGroup: /shop\n  Layers:\n  - Arn: arn:aws:lambda:us-east-1:1:layer:tools:3\n",
        arn("ship")
    );
    let shell = with_files(&[("list.json", &list(&["ship"])), ("function.yaml", &function)]).await;
    let ran = shell.run("import function.yaml list.json --cwd code").await;
    let mapping = &mappings(&ran)[0];
    assert_eq!(mapping["command"], json!(["aws-lambda-ric", "index.handler"]));
    assert_eq!([&mapping["handler_timeout"], &mapping["enabled"]], [&json!("9s"), &json!(false)]);
    let env = json!({
        "PASSWORD": " hunter2 ", "AWS_EXECUTION_ENV": "AWS_Lambda_nodejs22.x", "AWS_LAMBDA_FUNCTION_MEMORY_SIZE": "512",
        "AWS_LAMBDA_LOG_FORMAT": "JSON", "AWS_LAMBDA_LOG_LEVEL": "INFO", "AWS_LAMBDA_LOG_GROUP_NAME": "/shop",
    });
    assert_eq!(mapping["env"], env);
    assert!(
        ran.code == 1 && ran.err.contains("layers are not carried over") && ran.err.contains("(tools)"),
        "{ran:?}"
    );
    assert!(!ran.err.contains("hunter2"));
}

#[tokio::test]
async fn each_runtime_gets_its_clients_command() {
    let shell = with_files(&[("list.json", &list(&["ship"]))]).await;
    for (fields, first, handler) in [
        (json!({ "Runtime": "ruby3.3" }), "aws_lambda_ric", None),
        (json!({ "Runtime": "java21", "Handler": "shop.Ship::handle" }), "java", None),
        (json!({ "Runtime": "dotnet8", "Handler": "Ship" }), "dotnet", Some("Ship")),
        (json!({ "Runtime": "provided.al2023", "Handler": "ship.sh" }), "./bootstrap", Some("ship.sh")),
        (json!({ "Runtime": "cobol9" }), "${SHIP_COMMAND}", Some("app.handler")),
        (json!({ "PackageType": "Image", "Runtime": null, "Handler": null }), "${SHIP_COMMAND}", None),
    ] {
        shell.write("function.json", configuration("ship", fields).to_string());
        let mapping = mappings(&shell.run("import function.json list.json --cwd .").await)[0].take();
        assert_eq!(
            (mapping["command"][0].as_str(), mapping["env"]["_HANDLER"].as_str()),
            (Some(first), handler)
        );
    }
}

#[tokio::test]
async fn a_mapping_whose_filters_or_environment_are_hidden_cannot_start() {
    let encrypted = json!([{ "FunctionArn": arn("ship"), "EventSourceArn": QUEUE, "KMSKeyArn": "key" }]);
    let hidden = configuration(
        "ship",
        json!({ "Environment": { "Error": { "ErrorCode": "AccessDeniedException" } } }),
    );
    let (encrypted, hidden) = (encrypted.to_string(), hidden.to_string());
    let shell = with_files(&[
        ("encrypted.json", &encrypted),
        ("list.json", &list(&["ship"])),
        ("hidden.json", &hidden),
    ])
    .await;
    for files in ["encrypted.json", "list.json hidden.json"] {
        let ran = shell.run(&format!("import {files} -- ./ship")).await;
        assert_eq!((ran.code, column(&ran, "enabled")), (1, json!(["${SHIP_ENABLED}"])));
    }
}

#[tokio::test]
async fn text_from_the_input_stays_text() {
    let value = "a\"\n[[mapping]]\n'''\\ ${HOME} $${X} \u{1b}[2J\u{9b}\u{202e}\u{7f}";
    let function = configuration(
        "ship",
        json!({ "Environment": { "Variables": { "A.\"b": value, "C": "\"${HOME}\"" } } }),
    );
    let mapping = json!({ "FunctionArn": arn("ship"), "EventSourceArn": QUEUE, "New\nenabled = false": 1 });
    let shell =
        with_files(&[("mapping.json", &mapping.to_string()), ("function.json", &function.to_string())]).await;
    let ran = shell.run("import mapping.json function.json --cwd .").await;
    assert_eq!(column(&ran, "enabled"), json!([null]));
    let env = &mappings(&ran)[0]["env"];
    assert_eq!([&env["A.\"b"], &env["C"]], [&json!(value.replace("${", "$${")), &json!("\"$${HOME}\"")]);
    assert!(!ran.out.contains(['\u{1b}', '\u{9b}', '\u{202e}']));
    assert_valid(&shell, &ran).await;
}
