//! The settings file, and the message for each kind of mistake.

use pollwright::{Error, Handle, OnExhausted, Worker};
use proptest::prelude::*;

use crate::support::*;

const HEAD: &str = "[[mapping]]\nhandler = \"ship\"\nqueue = \"jobs\"\n";

async fn start(rig: &Rig, file: impl AsRef<[u8]>) -> Result<Handle, String> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("worker.toml");
    std::fs::write(&path, file).unwrap();
    let worker = Worker::new()
        .register("ship", rig.calls.handler(succeed))
        .register_batch("ship_all", rig.calls.batch_handler(all_succeed))
        .settings_file(path);
    rig.sim.start(worker).await.map_err(|error| match error {
        Error::Settings(detail) => detail.message().replace(&format!("{}/", folder.path().display()), ""),
        other => format!("not a mistake in the settings: {other}"),
    })
}

#[tokio::test(start_paused = true)]
async fn a_file_reads_the_same_however_it_was_saved() {
    let text = "# Größen\nshutdown_grace = \"10s\"\n\n[[mapping]]\nhandler = \"ship_all\"\nqueue = \"jobs\"\n\
                batch_size = 4\nbatching_window = \"1m\"\n";
    let windows = format!("\u{FEFF}{}", text.replace('\n', "\r\n"));
    let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let latin1: Vec<u8> = text.chars().map(|c| c as u8).collect();
    for file in [text.into(), windows.into_bytes(), utf16, latin1] {
        let rig = Rig::standard();
        rig.send_many(9);
        let _worker = start(&rig, file).await.unwrap();
        rig.queue.drained().await;
        assert_eq!(rig.calls.batch_sizes(), [4, 4, 1]);
    }
}

#[tokio::test(start_paused = true)]
async fn values_come_from_the_environment_or_their_default() {
    let rig = Rig::standard();
    rig.send_many(4);
    let file = r#"
        [[mapping]]
        name = "${CARGO_PKG_NAME}-test"
        handler = "ship_all"
        queue = "${NO_SUCH_VARIABLE:-jobs}"
        batch_size = "${NO_SUCH_VARIABLE:-2}"
    "#;
    let worker = start(&rig, file).await.unwrap();
    rig.queue.drained().await;
    assert_eq!(
        (&*worker.health().mappings[0].name, rig.calls.batch_sizes()),
        ("pollwright-test", vec![2, 2])
    );
}

#[tokio::test(start_paused = true)]
async fn the_docs_have_every_key_and_their_example_starts() {
    let page = include_str!("../../docs/settings.md");
    let example = crate::manual::blocks(page, "toml").next().unwrap();
    let rig = Rig::bare("orders");
    let _ = (rig.sim.queue("orders-failed"), rig.sim.stream("clicks", 1));
    assert_eq!(start(&rig, example).await.unwrap().health().mappings.len(), 2);

    for head in [HEAD, &HEAD.replace("queue", "stream")] {
        let message = start(&rig, format!("{head}zzz = 1")).await.unwrap_err();
        let keys: Vec<&str> =
            message.split("expected one of").nth(1).unwrap().split('`').skip(1).step_by(2).collect();
        assert!(keys.len() > 10 && keys.iter().all(|key| page.contains(&format!(" `{key}` "))), "{keys:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn each_mistake_in_a_mapping_names_its_file_line_and_mend() {
    for (line, advice) in [
        ("concurency = 5", "unknown key `concurency`; did you mean `concurrency`?"),
        ("BatchSize = 5", "did you mean `batch_size`?"),
        ("concurrency = 0", "`concurrency` is 0; use a value from 1 to 100000"),
        ("concurrency = -1", "write a whole number"),
        ("concurrency = [1]", "takes a single value"),
        ("weight = 0", "`weight` is 0; use a value from 1 to 1000"),
        ("weight = 2", "the worker's `concurrency`, which is not set; set it above the first [[mapping]]"),
        ("tenant_concurrency = 0", "`tenant_concurrency` is 0"),
        ("batch_size = 10_001", "from 1 to 10000"),
        ("batching_window = \"16m\"", "from \"0s\" to \"15m\""),
        ("batch_bytes = \"lots\"", "write one such as \"6MiB\""),
        ("handler_timeout = 30", "write \"30s\""),
        ("concurrency\u{a0}= 5", "in `concurrency\\u{a0}= 5`"),
        ("handler_timeout = 30s", "not valid TOML"),
        ("handler_timeout = \"-5s\"", "not a duration"),
        ("handler_timeout = \"1d\"", "to \"12h\""),
        ("visibility_timeout = \"1500ms\"", "whole number of seconds"),
        ("backoff = \"5s\"", "write `backoff` as { initial"),
        ("backoff = { inital = \"5s\" }", "did you mean `initial`?"),
        ("backoff = { initial = \"5m\", max = \"1m\" }", "`backoff.max` is \"1m\"; use a value from \"5m\""),
        ("rate_limit = nan", "`rate_limit` is NaN"),
        ("breaker = \"yes\"", "write true or false"),
        ("on_exhausted = \"deadletter\"", "did you mean `dead_letter`?"),
        ("on_exhausted = \"hold\"", "only a FIFO queue"),
        ("dead_letter = \"my queue\"", "is not a queue's name"),
        ("dead_letter = \"arn:aws:sqs:us-east-1:000000000000:jobs\"", "is the queue itself"),
        ("max_attempts = 3", "needs somewhere to dead-letter"),
        ("poll_interval = \"2m\"", "use a value from \"0s\" to \"1m\""),
        ("parallelism = 2", "is for streams and tables, and this mapping reads a queue"),
        ("native_redrive = true", "needs a redrive policy"),
        ("name = \"${NO_SUCH_VARIABLE}\"", "NO_SUCH_VARIABLE is not set"),
        ("name = \"a\\u001b[2Jb\"", "no control characters"),
        ("queue = \"again\"", "duplicate key"),
        ("shutdown_grace = \"5s\"", "move it above the first [[mapping]]"),
    ] {
        let message = start(&Rig::bare("jobs"), format!("{HEAD}{line}\r\n")).await.unwrap_err();
        assert!(message.starts_with("worker.toml:4: ") && message.contains(advice), "{line} gave: {message}");
        assert!(!message.contains(char::is_control), "{message:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn each_mistake_in_the_files_shape_is_named() {
    for (file, start_of_message) in [
        (
            HEAD.replace("ship", "shop"),
            "worker.toml:2: mapping \"jobs\": no handler is registered as \"shop\"; did you mean `ship`?",
        ),
        (HEAD.replace("queue", "queu"), "worker.toml:3: unknown key `queu`; did you mean `queue`?"),
        (
            format!("\n{}", HEAD.replace("queue", "name")),
            "worker.toml:2: this mapping has no `queue` or `stream`",
        ),
        (HEAD.replace("[[mapping]]", "[mapping]"), "worker.toml:1: write [[mapping]]"),
        (
            HEAD.replace("mapping", "mappings"),
            "worker.toml:1: unknown key `mappings`; did you mean `mapping`?",
        ),
        (format!("weight = 3\n{HEAD}"), "worker.toml:1: `weight` belongs under a [[mapping]]"),
        (format!("concurrency = 0\n{HEAD}"), "worker.toml:1: `concurrency` is 0; use a value from 1"),
        (
            format!("{}tenant_concurrency = 2", HEAD.replace("queue", "stream")),
            "worker.toml:4: `tenant_concurrency` is for queues, and this mapping reads a stream",
        ),
        (
            format!("max_buffer = 128\n{HEAD}"),
            "worker.toml:1: `max_buffer` is \"128 B\"; use a value from \"1.0 MiB\"",
        ),
        (HEAD.repeat(2), "worker.toml:4: mapping \"jobs\": another mapping has this name"),
        (
            format!("{HEAD}native_redrive = true\nmax_attempts = 2"),
            "worker.toml:5: mapping \"jobs\": `native_redrive` leaves",
        ),
        (String::new(), "worker.toml has no mappings"),
        ("#".repeat(2 << 20), "worker.toml is over 1 MiB"),
        (format!("a = {}", "[".repeat(100_000)), "worker.toml:1: not valid TOML"),
    ] {
        let message = start(&Rig::standard(), file).await.unwrap_err();
        assert!(message.starts_with(start_of_message), "{message}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_stream_mapping_takes_each_starting_position_and_names_its_mistakes() {
    let rig = Rig::standard();
    rig.sim.stream("events", 1);
    let file =
        |lines: &str| format!("[[mapping]]\nhandler = 'ship'\nstream = 'events'\nconsumer = 'app'\n{lines}");
    for position in ["'trim_horizon'", "'LATEST'", "'2020-01-31T12:00:00+01:00'", "2020-01-31T12:00:00Z"] {
        drop(start(&rig, file(&format!("starting_position = {position}"))).await.unwrap());
    }
    for (lines, line, advice) in [
        ("", 1, "needs a `starting_position`"),
        ("starting_position = 'oldest'", 5, "write \"trim_horizon\""),
        ("starting_position = 2020-01-31T12:00:00", 5, "a time with its offset"),
        ("starting_position = { table = 'x' }", 5, "{ kcl = \"table\" }"),
        ("visibility_timeout = '5s'", 5, "is for queues, and this mapping reads a stream"),
        ("queue = 'jobs'", 5, "is for queues"),
        ("starting_position = 'latest'\nmax_record_age = '1h'", 6, "needs somewhere to dead-letter"),
        ("starting_position = 'latest'\nmax_attempts = 3", 6, "needs somewhere to dead-letter"),
        ("starting_position = 'latest'\ndead_letter = 's3://'", 6, "write s3://BUCKET/PREFIX"),
        ("starting_position = 'latest'\nparallelism = 0", 6, "from 1 to 100"),
    ] {
        let message = start(&rig, file(lines)).await.unwrap_err();
        assert!(
            message.starts_with(&format!("worker.toml:{line}: ")) && message.contains(advice),
            "{lines} gave: {message}"
        );
    }
    assert!(
        start(&rig, format!("{HEAD}fan_out = true"))
            .await
            .unwrap_err()
            .contains("is for streams, and this mapping reads a queue")
    );
    assert!(
        start(&rig, file("").replace("stream", "strem"))
            .await
            .unwrap_err()
            .contains("did you mean `stream`?")
    );
}

#[tokio::test(start_paused = true)]
async fn settings_in_code_meet_the_same_checks() {
    let rig = Rig::standard();
    for (mapping, message) in [
        (rig.mapping().concurrency(0), "mapping \"jobs\": `concurrency` is 0"),
        (rig.mapping().handler_timeout(std::time::Duration::MAX), "mapping \"jobs\": `handler_timeout` is"),
        (
            rig.mapping().on_exhausted(OnExhausted::Hold),
            "mapping \"jobs\": `on_exhausted = \"hold\"` keeps order",
        ),
    ] {
        let error = rig.sim.start(Worker::new().map(mapping, rig.calls.handler(succeed))).await.unwrap_err();
        assert!(format!("{error:?}").starts_with(message), "{error:?}");
    }
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn any_value_starts_the_worker_or_is_refused_at_its_line(
        key in "name|concurrency|batch_bytes|batching_window|handler_timeout|rate_limit|visibility_timeout|backoff\\.initial",
        value in r#"-?[0-9]{1,22}(\.[0-9]{1,3})?|"[0-9]{0,20}\.?[0-9]? ?(s|ms|h|y|KiB|EB)?"|"[$:{}a-c\-é]{0,9}""#,
    ) {
        let result = in_virtual_time(async { start(&Rig::standard(), format!("{HEAD}{key} = {value}")).await.map(drop) });
        prop_assert!(result.as_ref().err().is_none_or(|message| message.starts_with("worker.toml:4: ")), "{result:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn two_mappings_may_not_share_a_streams_consumer() {
    let mapping = |name| {
        format!(
            "[[mapping]]\nname = '{name}'\nhandler = 'ship'\nstream = 's'\nconsumer = 'app'\nstarting_position = 'latest'\n"
        )
    };
    let message = start(&Rig::standard(), mapping("a") + &mapping("b")).await.unwrap_err();
    assert!(
        message.starts_with("worker.toml:11: mapping \"b\": another mapping has this `consumer`"),
        "{message}"
    );
}

#[tokio::test(start_paused = true)]
async fn the_docs_filter_starts_and_their_error_is_the_real_one() {
    let (rig, block) = (Rig::standard(), |page, kind| crate::manual::blocks(page, kind).next().unwrap());
    let filters = block(include_str!("../../docs/payloads.md"), "toml");
    assert!(start(&rig, format!("{HEAD}{filters}")).await.is_ok());
    let message = start(&rig, format!("\n\n{HEAD}concurency = 5")).await.unwrap_err();
    assert_eq!(block(include_str!("../../docs/settings.md"), "text"), format!("error: {message}\n"));
}
