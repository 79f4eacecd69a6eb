//! What a function is told about itself, and what `invoke` and `check` make of its settings.

use serde_json::{Value, json};

use super::*;

const ARN: &str = "arn:aws:lambda:eu-west-1:111122223333:function:process_payments:7";

async fn describe(site: &Site, script: &str) -> Value {
    let output =
        pollwright(site, script).args(["invoke", "--body", "x"]).stdout(Stdio::piped()).spawn().unwrap();
    let stdout = output.wait_with_output().await.unwrap().stdout;
    serde_json::from_slice(&stdout).unwrap_or_else(|_| panic!("{}", site.log()))
}

async fn assert_environment_is_lambdas(command: &str) {
    let env = r#"{ AWS_LAMBDA_FUNCTION_MEMORY_SIZE = 256, PADDED = " a ", SECRET = "${FROM_ECS}" }"#;
    let site = site_with_code(&format!(
        "[[mapping]]\nqueue = 'q'\nfunction = '{ARN}'\ncwd = '.'\nenv = {env}\n{command}"
    ));
    let worker = "FROM_ECS=hunter2 TZ=Asia/Tokyo LC_ALL=C AWS_EXECUTION_ENV=AWS_ECS_FARGATE";
    let seen =
        describe(&site, &format!(r#"export POLLWRIGHT_CONFIG=$PWD/worker.toml; cd /; {worker} exec "$@""#))
            .await;
    let folder = site.folder.path().canonicalize().unwrap();
    let context = ["name", "version", "arn", "memory", "region", "folder"].map(|field| &seen[field]);
    assert_eq!(json!(context), json!(["process_payments", "7", ARN, "256", "eu-west-1", folder]));
    for (name, value) in [
        ("PADDED", json!(" a ")),
        ("SECRET", json!("hunter2")),
        ("_HANDLER", json!("function.describe")),
        ("AWS_REGION", json!("eu-west-1")),
        ("AWS_DEFAULT_REGION", json!("eu-west-1")),
        ("AWS_EXECUTION_ENV", json!("AWS_Lambda_Image")),
        ("AWS_LAMBDA_LOG_GROUP_NAME", json!("/aws/lambda/process_payments")),
        ("LAMBDA_TASK_ROOT", json!(folder)),
        ("TZ", json!(":UTC")),
        ("LANG", json!("en_US.UTF-8")),
        ("LC_ALL", Value::Null),
    ] {
        assert_eq!(seen["env"][name], value, "{name}");
    }
    assert!(seen["env"]["AWS_LAMBDA_LOG_STREAM_NAME"].as_str().unwrap().contains("/[7]"));
    let report =
        site.log().lines().find(|line| line.contains("call ended")).map(serde_json::from_str::<Value>);
    let report = report.unwrap().unwrap();
    assert!(report["cold_start"] == true && report["duration_ms"].as_f64() > Some(0.0), "{report}");
    assert_eq!(report["max_memory_mb"].as_u64() > Some(10), cfg!(target_os = "linux"), "{report}");
}

#[tokio::test]
#[ignore = "needs LocalStack: run tests/run"]
async fn a_python_function_has_its_own_identity_and_lambdas_variables() {
    assert_environment_is_lambdas(&python("function.describe")).await;
}

#[tokio::test]
#[ignore = "needs LocalStack: run tests/run"]
async fn a_nodejs_function_has_its_own_identity_and_lambdas_variables() {
    assert_environment_is_lambdas(&nodejs("function.describe")).await;
}

#[tokio::test]
#[ignore = "needs LocalStack: run tests/run"]
async fn by_default_the_name_is_the_mappings_and_the_region_and_credentials_are_the_workers() {
    let site = site_with_code(&format!(
        "[[mapping]]\nqueue = 'q'\nname = 'process_payments'\n{}",
        python("function.describe")
    ));
    let role = r#"{"Version":1,"AccessKeyId":"role","SecretAccessKey":"s","SessionToken":"t","Expiration":"2999-01-01T00:00:00Z"}"#;
    std::fs::write(site.folder.path().join("role.json"), role).unwrap();
    std::fs::write(site.folder.path().join("profile"), "[default]\ncredential_process = cat role.json")
        .unwrap();
    let seen = describe(
        &site,
        r#"unset AWS_ACCESS_KEY_ID AWS_SECRET_ACCESS_KEY; AWS_CONFIG_FILE=profile exec "$@""#,
    )
    .await;
    assert_eq!(seen["arn"], "arn:aws:lambda:us-east-1:000000000000:function:process_payments");
    let found = [
        &seen["name"],
        &seen["region"],
        &seen["env"]["AWS_ACCESS_KEY_ID"],
        &seen["env"]["AWS_SESSION_TOKEN"],
    ];
    assert_eq!(json!(found), json!(["process_payments", "us-east-1", "role", "t"]));
}

#[tokio::test]
#[ignore = "needs LocalStack: run tests/run"]
async fn no_mistake_shows_an_argument_or_a_variables_value() {
    for (settings, cause) in [
        ("command = ['env', 'DB_PASSWORD=hunter2', 'false']", "exit status: 1"),
        ("command = ['DB_PASSWORD=hunter2 python app.py']", "one word a string"),
        ("command = ['./absent', 'hunter2']\nenv.DB_PASSWORD = 'hunter2'", "No such file"),
        ("command = ['./function.py', 'hunter2']", "chmod +x"),
        ("command = ['true']\ncwd = 'hunter2'", "`cwd` is no folder"),
        ("command = ['true']\nenv.DB_PASSWORD = '${hunter2!}'", "`env.DB_PASSWORD` cannot be filled in"),
        ("command = ['true']\nenv.DB_PASSWORD = hunter2", "worker.toml:5: not valid TOML"),
        ("command = ['true']\nenv = ['DB_PASSWORD=hunter2']", "write `env` as"),
    ] {
        let site = site_with_code(&format!("[[mapping]]\nqueue = 'q'\n{settings}"));
        assert_ne!(run(&site).exit_code().await, Some(0));
        assert!(site.log().contains(cause) && !site.log().contains("hunter2"), "{}", site.log());
    }
}

#[tokio::test]
#[ignore = "needs LocalStack: run tests/run"]
async fn status_needs_nothing_of_the_function_and_check_finds_what_is_missing() {
    let queue = Queue::create("").await;
    for (settings, problem) in [
        ("command = ['true']\nenv.DB_PASSWORD = '${UNSET}'", "UNSET is not set"),
        ("command = ['true', '${UNSET}']", "UNSET is not set"),
        ("command = ['no-such-program']", "is not on its PATH"),
    ] {
        let site = site(&queue, settings, &[]).await;
        assert_eq!(output_of(&site, &["status"]).await.0, Some(0), "{}", site.log());
        let (code, table) = output_of(&site, &["check", "--json"]).await;
        assert!(code == Some(1) && table.contains(problem), "{table}");
    }
}

async fn assert_invoke_judges_as_a_worker_would(command: &str) {
    let mappings = format!(
        "[[mapping]]\nqueue = 'lists'\n{command}\n\
         [[mapping]]\nqueue = 'ignores'\nenabled = false\nreport_batch_item_failures = false\n{command}"
    );
    let site = site_with_code(&mappings);
    let record = |id, body| json!({ "messageId": id, "body": body, "eventSource": "aws:sqs" });
    let event = json!({ "Records": [record("m1", "fine"), record("m2", "fail")] });
    std::fs::write(site.folder.path().join("event.json"), format!("{event:#}")).unwrap();

    let (code, text) = invoke(&site, &["--json", "--mapping", "lists", "event.json"]).await;
    let answer: Value = serde_json::from_str(&text).unwrap();
    assert_eq!(answer["response"], json!({ "batchItemFailures": [{ "itemIdentifier": "m2" }] }));
    assert_eq!((code, answer["failures"].as_array().unwrap().len()), (Some(1), 1));
    assert_eq!(invoke(&site, &["--mapping", "lists", "--body", "a", "--body", "fail"]).await.0, Some(1));
    assert_eq!(invoke(&site, &["--mapping", "ignores", "event.json"]).await.0, Some(0));
    for mistake in [&["event.json"][..], &["--mapping", "lists", "worker.toml"]] {
        assert_eq!(invoke(&site, mistake).await, (Some(2), String::new()));
    }
}

#[tokio::test]
#[ignore = "needs LocalStack: run tests/run"]
async fn invoke_judges_a_python_response_as_a_worker_would() {
    assert_invoke_judges_as_a_worker_would(&python("function.powertools")).await;
}

#[tokio::test]
#[ignore = "needs LocalStack: run tests/run"]
async fn invoke_judges_a_nodejs_response_as_a_worker_would() {
    assert_invoke_judges_as_a_worker_would(&nodejs("function.partial")).await;
}

#[tokio::test]
#[ignore = "needs LocalStack: run tests/run"]
async fn invoke_makes_a_streams_event_with_its_window() {
    let stream = "stream = 's'\nconsumer = 'c'\nstarting_position = 'latest'\ntumbling_window = '1m'";
    let site = site_with_code(&format!("[[mapping]]\n{stream}\n{}", python("function.windows")));
    let answer = invoke(&site, &["--body", "a", "--body", "b"]).await;
    assert_eq!(answer, (Some(0), "{\"state\": {\"seen\": \"ab\"}}\n".into()), "{}", site.log());
}

#[tokio::test]
#[ignore = "needs LocalStack: run tests/run"]
async fn invoke_makes_an_insert_of_each_item_for_a_table() {
    let table = "table = 'orders'\nconsumer = 'c'\nstarting_position = 'latest'";
    let site = site_with_code(&format!("[[mapping]]\n{table}\n{}", python("function.changes")));
    let items = ["--body", r#"{"id": "a", "cents": 250}"#, "--body", r#"{"id": "b", "cents": -1}"#];
    let failures = "{\"batchItemFailures\": [{\"itemIdentifier\": \"200000000000000000001\"}]}\n";
    assert_eq!(invoke(&site, &items).await, (Some(1), failures.into()), "{}", site.log());
}

#[tokio::test]
#[ignore = "needs LocalStack: run tests/run"]
async fn keys_in_env_are_not_mixed_with_the_workers() {
    let env = "env = { AWS_ACCESS_KEY_ID = 'own', AWS_SECRET_ACCESS_KEY = 'own' }";
    let site = site_with_code(&format!("[[mapping]]\nqueue = 'q'\n{env}\n{}", python("function.describe")));
    let seen = describe(&site, r#"AWS_SESSION_TOKEN=workers exec "$@""#).await;
    assert_eq!(
        json!([seen["env"]["AWS_ACCESS_KEY_ID"], seen["env"]["AWS_SESSION_TOKEN"]]),
        json!(["own", null])
    );
}

#[tokio::test]
#[ignore = "needs LocalStack: run tests/run"]
async fn invoke_needs_a_windows_state_except_at_its_end() {
    let stream = "stream = 's'\nconsumer = 'c'\nstarting_position = 'latest'\ntumbling_window = '1m'";
    let site = site_with_code(&format!("[[mapping]]\n{stream}\n{}", python("function.describe")));
    for (records, code) in [(json!([{ "kinesis": { "sequenceNumber": "1" } }]), 1), (json!([]), 0)] {
        std::fs::write(site.folder.path().join("event.json"), json!({ "Records": records }).to_string())
            .unwrap();
        assert_eq!(invoke(&site, &["event.json"]).await.0, Some(code), "{}", site.log());
    }
}

#[tokio::test]
#[ignore = "needs LocalStack: run tests/run"]
async fn a_managed_runtime_starts_through_its_wrapper_script() {
    for (runtime, wrapped) in [("AWS_Lambda_python3.13", json!("yes")), ("AWS_Lambda_Image", Value::Null)] {
        let env =
            format!("env = {{ AWS_LAMBDA_EXEC_WRAPPER = './wrapper', AWS_EXECUTION_ENV = '{runtime}' }}");
        let site =
            site_with_code(&format!("[[mapping]]\nqueue = 'q'\n{env}\n{}", python("function.describe")));
        std::fs::write(site.folder.path().join("script"), "#!/bin/sh\nWRAPPED=yes exec \"$@\"").unwrap();
        // A copy, since a process that another test forks could still hold the written file open.
        assert_eq!(
            describe(&site, r#"cp script wrapper && chmod +x wrapper && exec "$@""#).await["env"]["WRAPPED"],
            wrapped
        );
    }
}
