//! A custom source's settings, in the file and in code.

use std::collections::BTreeMap;
use std::time::Duration;

use pollwright::sim::Sim;
use pollwright::source::{
    Consumer, ConsumerCapabilities, ConsumerConfig, Inbox, KeyError, Settlement, SourceError,
};
use pollwright::{CustomSource, Error, Sources, Worker, async_trait};
use serde::Deserialize;

use super::jobs::Jobs;
use crate::support::*;

#[derive(Debug, Default, Deserialize)]
#[expect(dead_code, reason = "`open` shows the fields")]
struct Ledger {
    table: String,
    port: Option<u16>,
    lease: Option<Duration>,
    mode: Option<Locking>,
    #[serde(default)]
    hosts: Vec<String>,
    login: Option<Login>,
    #[serde(default)]
    options: BTreeMap<String, bool>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Locking {
    SkipLocked,
}

#[derive(Debug, Deserialize)]
#[expect(dead_code, reason = "`open` shows the field")]
struct Login {
    password: String,
}

#[async_trait]
impl ConsumerConfig for Ledger {
    const KEY: &'static str = "ledger";
    type Consumer = Jobs;

    fn address(&self) -> String {
        self.table.clone()
    }

    fn validate(&self) -> Result<(), KeyError> {
        if self.port == Some(0) { Err(KeyError::new("port", "port 0 leads nowhere")) } else { Ok(()) }
    }

    /// Its error shows what was read.
    async fn open(&self) -> Result<Jobs, SourceError> {
        Err(format!("{self:?}").into())
    }
}

/// The error of a worker whose mapping has these lines, from the file's third.
async fn error_of(sources: Sources, lines: &str) -> Error {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, format!("[[mapping]]\nhandler = 'work'\n{lines}")).unwrap();
    let worker = Worker::new().sources(sources).register("work", Calls::default().handler(succeed));
    Sim::new().start(worker.settings_file(file.path())).await.unwrap_err()
}

#[tokio::test(start_paused = true)]
async fn a_file_fills_a_serde_type_by_the_rules_of_the_built_in_keys() {
    let lines = "concurrency = 3\n[mapping.ledger]\ntable = '${UNSET_NAME:-jobs}'\nport = '${UNSET_PORT:-5432}'\n\
                 lease = '1m 500ms'\nmode = 'skip_locked'\nhosts = ['a', '${UNSET_HOST:-b}']\n\
                 login.password = ' pass '\noptions = { tls = 'true' }";
    let error = error_of(Sources::new().with::<Ledger>(), lines).await;
    let read = r#"table: "jobs", port: Some(5432), lease: Some(60.5s), mode: Some(SkipLocked), hosts: ["a", "b"], login: Some(Login { password: " pass " }), options: {"tls": true}"#;
    assert_eq!(error.to_string(), format!("cannot open ledger://jobs: Ledger {{ {read} }}"));
    assert!(matches!(error, Error::Source(_)));
}

#[tokio::test(start_paused = true)]
async fn a_mistake_is_reported_at_its_line() {
    let inside = |line: &str| format!("[mapping.ledger]\ntable = 'jobs'\n{line}");
    let beside = |line: &str| format!("ledger.table = 'jobs'\n{line}");
    for (lines, ending) in [
        (inside("prot = 1"), ":5: `ledger` has the unknown key `prot`; did you mean `port`?"),
        (
            inside("login = { pasword = 'x' }"),
            ":5: `ledger.login` has the unknown key `pasword`; did you mean `password`?",
        ),
        (inside("port = 70000"), ":5: `ledger.port` is out of range or malformed; expected u16"),
        (inside("port = 'many'"), ":5: `ledger.port` is not a whole number"),
        (inside("port = 0"), ":5: mapping \"jobs\": port 0 leads nowhere"),
        (
            inside("lease = 30"),
            ":5: `ledger.lease` needs a unit; write \"30s\" for seconds, or use ms, m or h",
        ),
        (inside("mode = 'skip'"), ":5: `ledger.mode` cannot be \"skip\"; did you mean `skip_locked`?"),
        (inside("hosts = 'secret'"), ":5: `ledger.hosts` is the wrong kind of value; expected a sequence"),
        (inside("hosts = [\n'a',\n'${UNSET_HOST}']"), "set it, or write `${UNSET_HOST:-default}`"),
        ("ledger = { port = 1 }".into(), ":3: `ledger` has no `table`; add one"),
        ("ledger = 'jobs'".into(), ":3: `ledger` takes a table, such as { table = ... }"),
        ("legder = { table = 'jobs' }".into(), ":3: unknown key `legder`; did you mean `ledger`?"),
        (beside("queue = 'jobs'"), ":4: `queue` is for queues, and this mapping reads a ledger; remove it"),
        (
            beside("max_attempts = 3"),
            ":4: mapping \"jobs\": `max_attempts` needs somewhere to dead-letter; set `dead_letter`",
        ),
        (beside("dead_letter = 'dead'"), "give an SQS queue's URL or ARN, or s3://BUCKET/PREFIX"),
        (beside("payload_bucket = 'large'"), "remove `payload_bucket`"),
    ] {
        let error = error_of(Sources::new().with::<Ledger>(), &lines).await;
        assert!(
            matches!(error, Error::Settings(_)) && error.to_string().ends_with(ending),
            "{lines}: {error}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_key_that_is_taken_is_refused() {
    let error = error_of(Sources::new().with::<Ledger>().with::<Ledger>(), "queue = 'jobs'").await;
    assert!(error.to_string().starts_with("a source's `KEY` is \"ledger\""), "{error}");
}

struct Hasty;

#[async_trait]
impl Consumer for Hasty {
    type Receipt = ();

    fn capabilities(&self) -> ConsumerCapabilities {
        ConsumerCapabilities::new().lease(Duration::ZERO)
    }

    async fn receive(&self, _: &mut Inbox<()>) -> Result<(), SourceError> {
        Ok(())
    }

    async fn settle(&self, (): &(), _: Settlement) -> Result<(), SourceError> {
        Ok(())
    }
}

#[tokio::test(start_paused = true)]
async fn a_mistake_in_code_stops_the_start() {
    for (mapping, words) in [
        (CustomSource::new("hasty", Hasty), "cannot open custom://hasty: `lease` is \"0s\""),
        (CustomSource::with_config(Jobs::new()).dead_letter("jobs"), "`dead_letter` is the source itself"),
        (CustomSource::with_config(Jobs::new()).concurrency(0), "`concurrency` is 0"),
    ] {
        let error = Sim::new().start(Worker::new().map(mapping, Calls::default().handler(succeed))).await;
        assert!(error.as_ref().is_err_and(|error| error.to_string().contains(words)), "{error:?}");
    }
}

#[test]
fn debug_output_shows_none_of_a_sources_own_settings() {
    let ledger = Ledger { login: Some(Login { password: "hunter2".into() }), ..Ledger::default() };
    assert!(!format!("{:?}", CustomSource::with_config(ledger)).contains("hunter2"));
}
