//! The `pollwright` command, as a process, against the simulator on loopback and LocalStack.

use std::collections::BTreeSet;
use std::process::Stdio;

use pollwright::Worker;
use pollwright::sim::{Fault, NewMessage, Operation, Server, Sim, SimQueue};
use serde_json::{Value, json};

use crate::support::*;

pub struct Shell {
    pub folder: tempfile::TempDir,
    endpoint: String,
    _server: Option<Server>,
}

#[derive(Debug)]
pub struct Ran {
    pub code: i32,
    pub out: String,
    pub err: String,
}

impl Ran {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.out).unwrap_or_else(|_| panic!("{self:?}"))
    }
}

impl Shell {
    pub async fn on(sim: &Sim) -> Self {
        let server = sim.serve().await.unwrap();
        Self { folder: tempfile::tempdir().unwrap(), endpoint: server.endpoint_url(), _server: Some(server) }
    }

    pub fn on_localstack() -> Self {
        Self {
            folder: tempfile::tempdir().unwrap(),
            endpoint: crate::contract::localstack().endpoint_url().unwrap().into(),
            _server: None,
        }
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::write(self.folder.path().join(name), content).unwrap();
    }

    pub fn command(&self, words: &str) -> tokio::process::Command {
        let mut command = tokio::process::Command::new(env!("CARGO_BIN_EXE_pollwright"));
        command
            .args(words.split(' '))
            .current_dir(&self.folder)
            .stdin(Stdio::null())
            .kill_on_drop(true)
            .env_clear()
            .envs([
                ("AWS_ENDPOINT_URL", &*self.endpoint),
                ("AWS_REGION", "us-east-1"),
                ("AWS_ACCESS_KEY_ID", "test"),
                ("AWS_SECRET_ACCESS_KEY", "test"),
                ("AWS_EC2_METADATA_DISABLED", "true"),
                ("POLLWRIGHT_CONFIG", "worker.toml"),
                ("PATH", &std::env::var("PATH").unwrap()),
            ]);
        command.env("HOME", self.folder.path());
        command
    }

    pub async fn run(&self, words: &str) -> Ran {
        let output = tokio::time::timeout(secs(120), self.command(words).output()).await.unwrap().unwrap();
        let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Ran { code: output.status.code().unwrap(), out, err }
    }

    /// Runs a worker on the file's mappings, which may name `ok` and `reject`.
    async fn worker(&self, sim: &Sim, calls: &Calls) -> pollwright::Handle {
        let reject = calls.handler(|call| async move {
            Err(pollwright::Failure::reject(format!("bad {}\u{1b}[2J", &call.body[..1])))
        });
        let worker = Worker::new()
            .register("ok", calls.handler(succeed))
            .register("reject", reject)
            .shutdown_grace(secs(2));
        sim.start(worker.settings_file(self.folder.path().join("worker.toml"))).await.unwrap()
    }
}

fn mapping(handler: &str, rest: &str) -> String {
    format!("[[mapping]]\nhandler = '{handler}'\n{rest}\n")
}

const STREAM: &str = "stream = 'events'\nconsumer = 'app'\nstarting_position = 'trim_horizon'\n";

/// A rig whose dead-letter queue holds these words, each rejected by a worker.
async fn with_dead_letters(rig: Rig, words: &str) -> (Rig, Shell, SimQueue) {
    let (shell, suffix) =
        (Shell::on(&rig.sim).await, if rig.queue.arn().ends_with(".fifo") { ".fifo" } else { "" });
    shell.write("worker.toml", mapping("reject", &format!("queue = 'jobs{suffix}'")));
    rig.send(words);
    let worker = shell.worker(&rig.sim, &rig.calls).await;
    rig.queue.drained().await;
    worker.shutdown().await.unwrap();
    let dead = rig.sim.queue(&format!("jobs-dlq{suffix}"));
    (rig, shell, dead)
}

#[tokio::test]
async fn filter_test_exits_0_on_a_match_1_on_none_and_2_on_an_invalid_pattern() {
    let shell = Shell::on(&Sim::new()).await;
    shell.write("event", "\u{FEFF}{\"body\": \"{\\\"n\\\": 1}\"}\r\n");
    for (values, code) in [("[1]", 0), ("[2]", 1), ("[]", 2)] {
        shell.write("pattern", format!(r#"{{"body": {{"n": {values}}}}}"#));
        let ran = shell.run("filter test --pattern pattern --event event").await;
        assert_eq!((ran.code, ran.err.contains("at \"body.n\"")), (code, code == 2));
    }
}

#[tokio::test]
async fn filter_test_reads_a_body_as_a_worker_does() {
    let shell = Shell::on(&Sim::new()).await;
    for (pattern, event, code) in [
        (json!({ "body": { "test": [{ "exists": false }] } }), json!({ "body": "plain text" }), 1),
        (json!({ "body": { "test": [{ "exists": false }] } }), json!({ "body": "{}" }), 0),
        (
            json!({ "data": { "n": [1] }, "partitionKey": ["k"] }),
            json!({ "kinesis": { "partitionKey": "k", "data": "eyJuIjoxfQ==" } }),
            0,
        ),
    ] {
        shell.write("pattern", pattern.to_string());
        shell.write("event", event.to_string());
        assert_eq!(shell.run("filter test --pattern pattern --event event").await.code, code, "{event}");
    }
}

#[tokio::test]
async fn a_new_project_has_the_settings_and_the_feature_of_its_source() {
    let shell = Shell::on(&Sim::new()).await;
    let sources = [
        ("stream", "kinesis"),
        ("table", "dynamodb-streams"),
        ("rabbitmq", "rabbitmq"),
        ("activemq", "activemq"),
    ];
    for (key, feature) in sources {
        assert_eq!(shell.run(&format!("new {key} --{key}")).await.code, 0);
        let read = |file: &str| -> toml::Table {
            std::fs::read_to_string(shell.folder.path().join(key).join(file)).unwrap().parse().unwrap()
        };
        let (settings, manifest) = (read("worker.toml"), read("Cargo.toml"));
        assert_eq!(
            manifest["dependencies"]["pollwright"]["features"],
            toml::Value::from(vec!["classify", feature])
        );
        for (other, _) in sources {
            assert_eq!(settings["mapping"][0].get(other).is_some(), other == key, "{key}");
        }
    }
    assert_eq!(shell.run("new both --table --rabbitmq").await.code, 2);
}

#[tokio::test]
async fn new_refuses_a_name_that_is_not_plain_and_a_folder_in_use() {
    let shell = Shell::on(&Sim::new()).await;
    assert_eq!(shell.run("new orders").await.code, 0);
    assert!(
        std::fs::read_to_string(shell.folder.path().join("orders/worker.toml"))
            .unwrap()
            .contains("${SOURCE:-orders}")
    );
    for name in ["orders", "a\"b", "${HOME}", "7up", ".."] {
        assert_eq!(shell.run(&format!("new {name}")).await.code, 2, "{name}");
    }
    assert!(shell.run("completions bash").await.out.contains("redrive"));
}

#[tokio::test]
async fn dev_up_refuses_without_an_emulator() {
    let sim = Sim::new();
    let shell = Shell::on(&sim).await;
    shell.write("worker.toml", mapping("ok", "queue = 'jobs'"));
    // SQS's own variable keeps any call on loopback, should the refusal fail.
    let output = shell
        .command("dev up")
        .env_remove("AWS_ENDPOINT_URL")
        .env("AWS_ENDPOINT_URL_SQS", &shell.endpoint)
        .output()
        .await
        .unwrap();
    assert_eq!((output.status.code(), sim.calls(Operation::Manage)), (Some(2), 0));
}

#[tokio::test]
#[ignore = "needs LocalStack: run tests/run"]
async fn what_dev_up_makes_passes_check_and_check_names_each_risk() {
    let (shell, name) = (Shell::on_localstack(), format!("c{}", fastrand::u32(..)));
    let stream = STREAM.replace("events", &name) + &format!("dead_letter = 's3://{name}/x'");
    shell.write("worker.toml", mapping("ok", &format!("queue = '{name}.fifo'")) + &mapping("ok", &stream));
    assert_eq!(shell.run("check --json").await.json().as_array().unwrap().len(), 2);
    for state in ["created", "exists"] {
        assert_eq!(shell.run("dev up").await.out.matches(state).count(), 4);
    }
    assert_eq!(shell.run("check").await.code, 0);

    let sqs = aws_sdk_sqs::Client::new(&crate::contract::localstack());
    let create = |suffix, key: &str, value: String| {
        sqs.create_queue().queue_name(format!("{name}{suffix}")).attributes(key.into(), value).send()
    };
    create("-brief", "MessageRetentionPeriod", "60".into()).await.unwrap();
    let policy = json!({ "deadLetterTargetArn": format!("arn:aws:sqs:us-east-1:000000000000:{name}-brief"), "maxReceiveCount": 2 });
    create("-low", "RedrivePolicy", policy.to_string()).await.unwrap();
    let risky = [
        format!("queue = '{name}-brief'"),
        format!("queue = '{name}-low'"),
        format!("queue = '{name}.fifo'\ndead_letter = '{name}-low'"),
    ];
    shell.write("worker.toml", risky.map(|rest| mapping("ok", &rest)).concat());
    let ran = shell.run("check").await;
    let risks =
        ["no dead-letter queue", "maxReceiveCount is 2", "dead letters expire after 0 h", "FIFO mismatch"];
    assert!(ran.code == 1 && risks.iter().all(|risk| ran.out.matches(risk).count() == 1), "{ran:?}");
}

#[tokio::test]
async fn the_policy_allows_exactly_the_calls_that_a_worker_makes() {
    let queue = "queue = 'jobs'\npayload_bucket = 'big'\ndelete_payloads = true\nvisibility_timeout = '1s'\nbatching_window = '1s'";
    for rest in [
        queue.into(),
        format!("{STREAM}dead_letter = 's3://big/dead'"),
        format!("{STREAM}fan_out = true\ndead_letter = 'jobs-dlq'"),
    ] {
        let (rig, is_queue) = (Rig::standard(), rest == queue);
        let (shell, stream) = (Shell::on(&rig.sim).await, rig.sim.stream("events", 1));
        shell.write("worker.toml", mapping("work", &rest));
        rig.sim.bucket("big").put("k", "fine");
        rig.queue.send_json(&json!(["software.amazon.payloadoffloading.PayloadS3Pointer", { "s3BucketName": "big", "s3Key": "k" }]));
        rig.send("bad");
        stream.put("k", "bad");
        let policy = shell.run("policy").await.json();
        let actions = policy["Statement"]
            .as_array()
            .unwrap()
            .iter()
            .flat_map(|statement| statement["Action"].as_array().unwrap());
        let allowed: BTreeSet<_> =
            actions.map(|action| action.as_str().unwrap().split(':').nth(1).unwrap().to_owned()).collect();

        rig.sim.take_actions();
        let handler = |records: Vec<pollwright::Record<pollwright::Text>>| {
            reject_if(records.iter().any(|record| record.body.0 == "bad"))
        };
        let worker = Worker::new()
            .register_batch("work", handler)
            .shutdown_grace(secs(2))
            .settings_file(shell.folder.path().join("worker.toml"));
        let worker = rig.sim.start(worker).await.unwrap();
        if is_queue {
            rig.queue.drained().await
        } else {
            stream.drained("app").await
        }
        worker.shutdown().await.unwrap();
        // Listing is not called, but makes S3 say that a payload is missing. Looking for a bucket may be refused.
        let permissions = |action: &str| match action {
            "GET" => vec!["GetObject".into(), "ListBucket".into()],
            "PUT" => vec!["PutObject".into()],
            "DELETE" => vec!["DeleteObject".into()],
            "HEAD" => vec![],
            _ => vec![action.trim_end_matches("Batch").to_owned()],
        };
        assert_eq!(
            rig.sim.take_actions().iter().flat_map(|action| permissions(action)).collect::<BTreeSet<_>>(),
            allowed
        );
    }
}

#[tokio::test]
#[ignore = "needs LocalStack: run tests/run"]
async fn the_policy_covers_a_kms_key_and_the_queues_own_policy_its_feed() {
    let (shell, name) = (Shell::on_localstack(), format!("k{}", fastrand::u32(..)));
    let sqs = aws_sdk_sqs::Client::new(&crate::contract::localstack());
    sqs.create_queue()
        .queue_name(&name)
        .attributes("KmsMasterKeyId".into(), "1234abcd")
        .send()
        .await
        .unwrap();
    shell.write("worker.toml", mapping("ok", &format!("queue = '{name}'")));
    let key = json!({ "Effect": "Allow", "Action": ["kms:Decrypt"], "Resource": "arn:aws:kms:us-east-1:000000000000:key/1234abcd" });
    assert_eq!(shell.run("policy").await.json()["Statement"][1], key);

    let statement = async |arn| {
        shell.run(&format!("policy --for {arn}")).await.json()
            [format!("arn:aws:sqs:us-east-1:000000000000:{name}")]["Statement"][0]
            .clone()
    };
    let (topic, role) =
        (statement("arn:aws:sns:us-east-1:1:t").await, statement("arn:aws:iam::1:role/r").await);
    assert_eq!(
        (&topic["Principal"]["Service"], &topic["Condition"]["ArnEquals"]["aws:SourceArn"]),
        (&json!("sns.amazonaws.com"), &json!("arn:aws:sns:us-east-1:1:t"))
    );
    assert!(role["Action"].as_array().unwrap().contains(&json!("sqs:DeleteMessage")));
}

#[tokio::test]
async fn the_policy_covers_the_keys_of_buckets_or_says_that_it_could_not_look() {
    let rig = Rig::standard();
    let (shell, _stream) = (Shell::on(&rig.sim).await, rig.sim.stream("events", 1));
    let key = |id| format!("arn:aws:kms:us-east-1:000000000000:key/{id}");
    rig.sim.bucket("big").set_kms_key("reading");
    rig.sim.bucket("dead").set_kms_key(&key("writing"));
    rig.sim.bucket("plain");
    let stream = format!("{STREAM}payload_bucket = 'big'\ndead_letter = 's3://dead/x'");
    shell.write(
        "worker.toml",
        mapping("ok", &stream) + &mapping("ok", "queue = 'jobs'\npayload_bucket = 'plain'"),
    );
    let policy = shell.run("policy").await.json();
    let keys: Vec<_> =
        policy["Statement"].as_array().unwrap().iter().filter(|it| it.to_string().contains("kms:")).collect();
    let allow = |action, id| json!({ "Effect": "Allow", "Action": [action], "Resource": key(id) });
    assert_eq!(keys, [&allow("kms:Decrypt", "reading"), &allow("kms:GenerateDataKey", "writing")]);

    rig.sim.fail(Operation::GetObject, Fault::Deny, usize::MAX);
    let ran = shell.run("policy").await;
    assert!(ran.code == 0 && ran.err.contains("if the bucket big has a KMS key, add kms:Decrypt"), "{ran:?}");
}

#[tokio::test]
async fn check_advises_a_max_receive_count_well_above_max_attempts_and_still_passes() {
    for (count, advises) in [(5, true), (19, true), (100, false)] {
        let rig = Rig::bare("jobs").with_redrive(count);
        let shell = Shell::on(&rig.sim).await;
        shell.write("worker.toml", mapping("ok", "queue = 'jobs'\nmax_attempts = 5"));
        let ran = shell.run("check").await;
        assert_eq!((ran.code, ran.err.contains("raise maxReceiveCount to 100")), (0, advises), "{ran:?}");
    }
}

#[tokio::test]
async fn the_dlq_filter_sees_an_sns_message_as_a_worker_does() {
    let (_rig, shell, dead) = with_dead_letters(Rig::standard(), "a1").await;
    for message in [r#"{"n":1}"#, r#"{"n":2}"#] {
        dead.send_json(&crate::payloads::envelope(message));
    }
    sleep(millis(5)).await;
    let ran = shell.run(r#"dlq drop jobs-dlq --yes --filter {"body":{"n":[1],"MessageId":["1"]}}"#).await;
    assert_eq!(ran.out.trim(), "1 dropped");
}

#[tokio::test]
async fn the_dlq_filter_reads_past_a_byte_order_mark_and_a_flaw_elsewhere() {
    let (_rig, shell, dead) = with_dead_letters(Rig::standard(), "a1").await;
    for body in ["\u{FEFF}{\"n\":1}", r#"{"n":1,"x":"\ud83d"}"#, "\u{FEFF}{\"n\":2}", r#"{"N":1}"#] {
        dead.send(body);
    }
    sleep(millis(5)).await;
    assert_eq!(
        shell.run(r#"dlq drop jobs-dlq --yes --filter {"body":{"n":[1]}}"#).await.out.trim(),
        "2 dropped"
    );
}

#[tokio::test]
async fn the_policy_names_a_fan_out_consumer_with_and_without_its_time() {
    let sim = Sim::new();
    let (shell, stream) = (Shell::on(&sim).await, sim.stream("events", 1));
    shell.write("worker.toml", mapping("ok", &format!("{STREAM}\nfan_out = true")));
    let policy = shell.run("policy").await.json();
    for suffix in ["", ":*"] {
        let resource = format!("{}/consumer/app{suffix}", stream.arn());
        let statement = policy["Statement"].as_array().unwrap().iter().find(|it| it["Resource"] == resource);
        assert_eq!(statement.unwrap()["Action"][0], "kinesis:DescribeStreamConsumer");
    }
}

#[tokio::test]
async fn send_batches_a_long_file_and_names_a_missing_target() {
    let rig = Rig::standard();
    let shell = Shell::on(&rig.sim).await;
    shell.write("lines", "{}\n".repeat(2500));
    assert_eq!(shell.run("send jobs --file lines --json").await.json()["sent"], 2500);
    assert_eq!((rig.queue.len(), rig.sim.calls(Operation::Send)), (2500, 250));
    let ran = shell.run("send --stream absent x").await;
    assert!(ran.code == 1 && ran.err.contains("the stream absent in us-east-1 does not exist"));
}

#[tokio::test]
async fn peek_and_export_leave_every_letter_and_print_no_control_code() {
    let (_rig, shell, dead) = with_dead_letters(Rig::standard(), &"a1 a2\u{9b} b1 ".repeat(10)).await;
    let table = shell.run("dlq peek jobs-dlq").await.out;
    assert!(
        table.lines().nth(1).unwrap().trim_start().starts_with("20") && table.contains(r"bad b\u{1b}[2J"),
        "{table}"
    );
    let export = shell.run("dlq export jobs-dlq").await;
    assert!(export.out.lines().count() == 30 && !(table + &export.out).contains(['\u{1b}', '\u{9b}']));
    let first: Value = serde_json::from_str(export.out.lines().next().unwrap()).unwrap();
    assert_eq!(
        (&first["body"], &first["failure"]["attempts"], dead.visible()),
        (&json!("a1"), &json!(1), 30)
    );
}

#[tokio::test]
async fn a_fifo_export_says_what_it_could_not_reach_unless_it_may_delete() {
    let (_rig, shell, dead) = with_dead_letters(Rig::fifo(), &"a ".repeat(15)).await;
    let ran = shell.run("dlq export jobs-dlq.fifo").await;
    assert!(ran.code == 1 && ran.err.contains("about 5 dead letters were not reached"));
    assert_eq!(
        (
            shell.run("dlq export jobs-dlq.fifo -o all --delete --json").await.json()["exported"].as_u64(),
            dead.len()
        ),
        (Some(15), 0)
    );
}

#[tokio::test]
async fn redrive_keeps_fifo_order_is_not_deduplicated_and_drops_the_note() {
    let words: Vec<String> = (10..35).map(|number| format!("a{number}")).collect();
    let (rig, shell, dead) = with_dead_letters(Rig::fifo(), &words.join(" ")).await;
    rig.sim.fail(Operation::Send, Fault::FailEntry, 2);
    assert_eq!(shell.run("dlq redrive jobs-dlq.fifo").await.code, 0);
    assert_eq!((bodies(rig.queue.messages()), dead.len()), (words, 0));
    assert!(rig.queue.messages().iter().all(|message| message.attributes.is_empty()));
}

#[tokio::test]
async fn redrive_ends_although_a_worker_keeps_rejecting() {
    let (rig, shell, dead) = with_dead_letters(Rig::standard(), &"a ".repeat(40)).await;
    let _worker = shell.worker(&rig.sim, &rig.calls).await;
    assert_eq!(shell.run("dlq redrive jobs-dlq --rate 50 --json").await.json()["redriven"], 40);
    rig.queue.drained().await;
    assert_eq!((rig.calls.count(), dead.visible()), (80, 40));
}

#[tokio::test]
async fn redrive_deletes_only_what_was_sent_and_loses_nothing_when_killed() {
    let (rig, shell, dead) = with_dead_letters(Rig::fifo(), "a1 a2 b1").await;
    rig.sim.fail(Operation::Send, Fault::Deny, usize::MAX);
    assert_eq!((shell.run("dlq redrive jobs-dlq.fifo").await.code, dead.visible()), (1, 3));
    rig.sim.heal();

    rig.sim.fail(Operation::Delete, Fault::Hang, usize::MAX);
    let mut killed = shell.command("dlq redrive jobs-dlq.fifo").spawn().unwrap();
    while rig.queue.len() < 3 {
        assert!(killed.try_wait().unwrap().is_none());
        sleep(millis(20)).await;
    }
    killed.kill().await.unwrap();
    rig.sim.heal();
    dead.reveal();
    assert_eq!((shell.run("dlq redrive jobs-dlq.fifo").await.code, rig.queue.len(), dead.len()), (0, 3, 0));
}

#[tokio::test]
async fn redrive_names_the_first_failures_and_counts_the_rest() {
    let (rig, shell, dead) = with_dead_letters(Rig::standard(), "a1").await;
    rig.sim.fail(Operation::Send, Fault::Deny, usize::MAX);
    (0..50).for_each(|_| _ = dead.send(NewMessage::new("stray")));
    sleep(millis(5)).await;
    let ran = shell.run("dlq redrive jobs-dlq").await;
    assert_eq!((ran.err.matches("was not redriven").count(), dead.len()), (20, 51), "{ran:?}");
    assert!(ran.out.contains("51 failed"), "{ran:?}");
}

#[tokio::test]
async fn redrive_and_drop_take_only_the_chosen_letters_and_drop_asks_first() {
    let (rig, shell, dead) = with_dead_letters(Rig::standard(), "a1 b1 c1").await;
    dead.send(NewMessage::new("stray"));
    let other = rig.sim.queue("other");
    sleep(millis(5)).await;
    assert_eq!(shell.run(r#"dlq redrive jobs-dlq --to other --filter {"body":["a1"]}"#).await.code, 0);
    assert_eq!(
        (shell.run("dlq drop jobs-dlq").await.code, bodies(other.messages()), dead.visible()),
        (2, vec!["a1".to_owned()], 3)
    );
    assert_eq!(shell.run("dlq drop jobs-dlq --reason c --yes").await.out.trim(), "1 dropped");
    // With a second queue that redrives here, the stray could be from either.
    crate::letters::redrive_to(&rig.sim, &other, &dead, 5).await;
    let ran = shell.run("dlq redrive jobs-dlq").await;
    assert!(
        ran.code == 1 && ran.err.contains("name a target with --to") && bodies(dead.messages()) == ["stray"],
        "{ran:?}"
    );
}

#[tokio::test]
#[ignore = "needs LocalStack: run tests/run"]
async fn letters_that_sqs_moved_and_a_streams_letters_go_back_with_no_other_argument() {
    let (shell, name, config) =
        (Shell::on_localstack(), format!("r{}", fastrand::u32(..)), crate::contract::localstack());
    let stream = |consumer: &str, destination: &str| {
        mapping(
            "reject",
            &format!(
                "name = '{consumer}'\nstream = '{name}'\nconsumer = '{consumer}'\nstarting_position = 'trim_horizon'\ndead_letter = '{destination}'"
            ),
        )
    };
    let (queue, bucket) = (format!("{name}-dead"), format!("s3://{name}/dead"));
    shell.write(
        "worker.toml",
        mapping("reject", &format!("queue = '{name}'\nnative_redrive = true"))
            + &stream("one", &queue)
            + &stream("two", &bucket),
    );
    for words in ["dev up".into(), format!("send {name} q"), format!("send --stream {name} s --key k")] {
        assert_eq!(shell.run(&words).await.code, 0);
    }
    let (rejected, handled) = (Calls::default(), Calls::default());
    let start = async |calls: &Calls, rejects| {
        let worker =
            Worker::new().register("reject", calls.handler(move |_| reject_if(rejects))).sdk_config(&config);
        worker
            .shutdown_grace(secs(4))
            .settings_file(shell.folder.path().join("worker.toml"))
            .start()
            .await
            .unwrap()
    };
    let worker = start(&rejected, true).await;
    rejected.reach(5 + 2).await;
    crate::contract::until(async || shell.run("status --json").await.json()[0]["dead_letters"] == 1).await;
    worker.shutdown().await.unwrap();

    for place in [format!("{name}-dlq"), queue, bucket] {
        assert_eq!(shell.run(&format!("dlq redrive {place} --json")).await.json()["redriven"], 1, "{place}");
    }
    let worker = start(&handled, false).await;
    tokio::time::timeout(secs(60), handled.reach(1 + 2 * 2)).await.unwrap();
    worker.shutdown().await.unwrap();
    assert_eq!((handled.of("q").len(), handled.of("s").len()), (1, 4));
}

#[tokio::test]
async fn checkpoints_show_counts_the_records_of_keys_that_are_too_many_to_list() {
    let rig = Rig::standard();
    let (shell, stream) = (Shell::on(&rig.sim).await, rig.sim.stream("events", 1));
    (0..37).for_each(|key| _ = stream.put(&*key.to_string(), "waits"));
    stream.put("k", "done");
    let handler = rig.calls.handler(|call| {
        let later = pollwright::Failure::retry_after(secs(600), "not yet");
        std::future::ready(if call.body == "waits" { Err(later) } else { Ok(()) })
    });
    let events = pollwright::Stream::new("events").consumer("app");
    let events = events.starting_position(pollwright::StartingPosition::TrimHorizon);
    let worker = rig.sim.start(pollwright::Worker::new().map(events, handler)).await.unwrap();
    rig.calls.reach(38).await;
    worker.shutdown().await.unwrap();
    shell.write("worker.toml", mapping("ok", STREAM));
    let table = shell.run("checkpoints show").await.out;
    assert!(table.contains("RECORDS BEHIND") && table.contains(" 37 "), "{table}");
}

#[tokio::test]
async fn status_shows_depth_and_lag_and_a_reset_waits_for_the_workers_to_stop() {
    let rig = Rig::standard();
    let (shell, stream) = (Shell::on(&rig.sim).await, rig.sim.stream("events", 1));
    stream.put("k", "old");
    shell.write("worker.toml", mapping("ok", STREAM));
    let worker = shell.worker(&rig.sim, &rig.calls).await;
    stream.drained("app").await;
    assert_eq!(shell.run("checkpoints show --json").await.json()[0]["state"], "leased");
    let refused = shell.run("checkpoints reset --to trim_horizon").await;
    assert!(refused.code == 1 && refused.err.contains("stop them first") && stream.is_drained("app"));
    worker.shutdown().await.unwrap();

    assert_eq!(shell.run("checkpoints reset --to 2020-01-01T00:00:00Z --yes").await.code, 0);
    rig.send("a b");
    shell.write("both.toml", mapping("ok", "queue = 'jobs'") + &mapping("ok", STREAM));
    let status = shell.run("status --config both.toml --json").await.json();
    assert_eq!(
        (&status[0]["visible"], &status[0]["dead_letters"], &status[1]["shards"][0]["state"]),
        (&json!(2), &json!(0), &json!("free"))
    );
    assert!(status[1]["lag_s"].as_u64() >= Some(2));
    let _worker = shell.worker(&rig.sim, &rig.calls).await;
    rig.calls.reach(2).await;
}
