//! `serverless.yml`.

use super::*;

const SAMPLE: &str = include_str!("samples/serverless.yml");

/// A service whose function `ship` reads a queue. `top` and `function` are more of its YAML.
pub(super) fn service(top: &str, function: &str) -> String {
    format!(
        "service: shop\nprovider:\n  name: aws\n{top}\nfunctions:\n  ship:\n    handler: app.handler\n    events: [{{ sqs: '{QUEUE}' }}]\n{function}\n"
    )
}

#[tokio::test]
async fn a_service_gets_the_frameworks_names_and_defaults() {
    let shell = with_files(&[("shop/serverless.yml", SAMPLE)]).await;
    let ran = shell.run("import shop/serverless.yml").await;
    for (key, expected) in [
        ("function", json!(["shop-dev-count", "shop-dev-count", "shop-dev-ship-orders"])),
        ("cwd", json!(["shop", "shop", "shop"])),
        ("handler_timeout", json!(["6s", "6s", "11s"])),
        ("batch_size", json!([10, 10, 3])),
        ("starting_position", json!(["trim_horizon", "latest", null])),
        ("consumer", json!(["shop-dev-count", "countviewsConsumer", null])),
        ("max_attempts", json!([null, 3, null])),
        ("queue", json!([null, null, "orders-dev"])),
        ("concurrency", json!([null, null, 5])),
        ("report_batch_item_failures", json!([false, false, true])),
        (
            "filters",
            json!([null, null, [r#"{"body":{"kind":["order",null],"total":[{"numeric":[">",10]}]}}"#]]),
        ),
    ] {
        assert_eq!(column(&ran, key), expected, "{key}");
    }
    let env = json!({
        "AWS_EXECUTION_ENV": "AWS_Lambda_nodejs20.x", "AWS_LAMBDA_FUNCTION_MEMORY_SIZE": "256", "LEVEL": "${SHOP_LEVEL:-info}",
        "QUEUE": "orders-dev", "TABLE": "shop-dev",
    });
    assert_eq!((ran.code, &mappings(&ran)[2]["env"]), (0, &env));
    assert_eq!(mappings(&ran)[0]["env"]["AWS_LAMBDA_FUNCTION_MEMORY_SIZE"], "1024");
}

#[tokio::test]
async fn the_stage_selects_names_parameters_and_nested_variables() {
    let shell = with_files(&[("serverless.yml", SAMPLE)]).await;
    let ran = shell.run("import serverless.yml --stage prod --function ship-orders").await;
    let columns = ["function", "queue", "batch_size", "handler_timeout"].map(|key| column(&ran, key));
    assert_eq!(json!(columns), json!([["shop-prod-ship-orders"], ["orders-prod"], [7], ["22s"]]));
    assert_eq!(
        column(&shell.run("import serverless.yml --function ship-orders --param size=9").await, "batch_size"),
        json!([9])
    );
}

#[tokio::test]
async fn secrets_stay_out_of_the_file_and_a_fallback_is_used_only_where_it_is_certain() {
    let environment = "    environment:\n      A: ${env:TOKEN, 'none'}\n      B: ${ssm:/hunter2, 'none'}\n      \
        C: ${self:custom.missing, opt:missing, 'a, b'}\n      D: \\${self:service}\n      E: ${env:UNSET, 'none'}";
    let shell = with_files(&[("serverless.yml", &service("", environment))]).await;
    let import = async || {
        let output = shell.command("import serverless.yml").env("TOKEN", "hunter2").output().await.unwrap();
        let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert!(!out.contains("hunter2") && !err.contains("hunter2"), "{out}{err}");
        let env = mappings(&Ran { code: 0, out, err })[0]["env"].take();
        json!(["A", "B", "C", "D", "E"].map(|name| &env[name]))
    };
    assert_eq!(
        import().await,
        json!(["${TOKEN}", "${SHOP_DEV_SHIP_B}", "a, b", "$${self:service}", "${UNSET:-none}"])
    );
    shell.write(".env", "UNSET=hunter2");
    assert_eq!(import().await[4], "${UNSET}");
}

#[tokio::test]
async fn other_files_are_followed_and_one_that_is_code_keeps_the_mapping_from_starting() {
    let shell = with_files(&[
        ("serverless.yml", &service("custom: ${file(./custom.yml)}", "    timeout: ${self:custom.long}")),
        ("custom.yml", "short: 4\nlong: ${self:custom.short}0\n"),
        ("code.yml", &service("  environment: ${file(./env.js):all}", "")),
    ])
    .await;
    assert_eq!(column(&shell.run("import serverless.yml").await, "handler_timeout"), json!(["40s"]));
    let ran = shell.run("import code.yml").await;
    assert_eq!((ran.code, column(&ran, "enabled")), (1, json!(["${SHOP_DEV_SHIP_ENABLED}"])));
}

#[tokio::test]
async fn a_function_with_a_package_of_its_own_gets_no_folder() {
    for function in [
        "    package: { artifact: ship.zip }",
        "    runtime: provided.al2\n    package: { individually: true }",
    ] {
        let shell = with_files(&[("serverless.yml", &service("", function))]).await;
        assert_eq!(column(&shell.run("import serverless.yml").await, "cwd"), json!(["${SHOP_DEV_SHIP_CWD}"]));
    }
}
