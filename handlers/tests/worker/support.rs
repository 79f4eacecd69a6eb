//! Runs `example-worker`, and reads what it leaves behind.

use std::process::Stdio;
use std::time::Duration;

use aws_config::{BehaviorVersion, Region, SdkConfig};
use aws_sdk_sqs::config::{Credentials, SharedCredentialsProvider};
use serde::Deserialize;
use tempfile::TempDir;
use tokio::process::{Child, Command};

/// Long enough for a busy machine. No test passes by running it out.
pub const PATIENCE: Duration = Duration::from_secs(90);

pub fn localstack() -> String {
    std::env::var("LOCALSTACK_ENDPOINT").expect("tests/run sets LOCALSTACK_ENDPOINT")
}

pub fn config(endpoint: &str) -> SdkConfig {
    config_in(endpoint, "us-east-1", "test")
}

/// LocalStack takes a key of twelve digits for the number of an account.
pub fn config_in(endpoint: &str, region: &'static str, key: &str) -> SdkConfig {
    let credentials = SharedCredentialsProvider::new(Credentials::new(key, "test", None, None, "tests"));
    let config = SdkConfig::builder().behavior_version(BehaviorVersion::latest()).endpoint_url(endpoint);
    config.region(Region::new(region)).credentials_provider(credentials).build()
}

pub fn unique(name: &str) -> String {
    format!("{name}-{}", fastrand::u64(..))
}

pub async fn bucket() -> String {
    let name = unique("bucket");
    aws_sdk_s3::Client::new(&config(&localstack())).create_bucket().bucket(&name).send().await.unwrap();
    name
}

/// Runs one of the scripts beside these tests, which use AWS's own Python libraries.
pub async fn peer(script: &str, arguments: &[&str]) -> Vec<u8> {
    let mut python = Command::new(std::env::var("PEERS_PYTHON").expect("tests/run sets PEERS_PYTHON"));
    python.env("AWS_EC2_METADATA_DISABLED", "true").env("AWS_ENDPOINT_URL", localstack());
    let output = python
        .arg(format!("{}/tests/worker/{script}", env!("CARGO_MANIFEST_DIR")))
        .args(arguments)
        .output()
        .await
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    output.stdout
}

/// A line of the drill log.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Event {
    pub event: String,
    pub id: String,
    pub attempt: u32,
    pub batch: usize,
    pub at_ms: u64,
}

/// A folder for a settings file and a drill log, which several workers may share.
pub struct Site {
    pub folder: TempDir,
    endpoint: String,
}

impl Site {
    pub fn new(endpoint: &str, settings: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("worker.toml"), settings).unwrap();
        Self { folder, endpoint: endpoint.into() }
    }

    pub fn command(&self) -> Command {
        self.command_of(env!("CARGO_BIN_EXE_example-worker").as_ref())
    }

    pub fn command_of(&self, program: &std::path::Path) -> Command {
        let mut command = Command::new(program);
        command.current_dir(&self.folder).kill_on_drop(true).stdin(Stdio::null()).env_clear().envs([
            ("POLLWRIGHT_CONFIG", "worker.toml"),
            ("DRILL_LOG", "drill.log"),
            ("AWS_ENDPOINT_URL", &self.endpoint),
            ("AWS_REGION", "us-east-1"),
            ("AWS_ACCESS_KEY_ID", "test"),
            ("AWS_SECRET_ACCESS_KEY", "test"),
            ("AWS_EC2_METADATA_DISABLED", "true"),
            // As in a task with one core.
            ("TOKIO_WORKER_THREADS", "1"),
        ]);
        let log =
            std::fs::File::options().create(true).append(true).open(self.folder.path().join("worker.log"));
        command.env("HOME", self.folder.path()).stderr(log.unwrap());
        command
    }

    pub fn start(&self) -> Process {
        Process(self.command().spawn().unwrap())
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(self.folder.path().join("worker.log")).unwrap()
    }

    pub fn events(&self, kind: &str) -> Vec<Event> {
        let text = std::fs::read_to_string(self.folder.path().join("drill.log")).unwrap_or_default();
        let whole_lines = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        whole_lines
            .map(|line| serde_json::from_str::<Event>(line).unwrap())
            .filter(|line| line.event == kind)
            .collect()
    }

    pub fn ids(&self, kind: &str) -> Vec<String> {
        self.events(kind).into_iter().map(|event| event.id).collect()
    }

    pub async fn until_events(&self, kind: &str, count: usize) {
        self.until(async || self.events(kind).len() >= count).await;
    }

    /// Another process can only be watched, so this looks again and again.
    pub async fn until(&self, condition: impl AsyncFn() -> bool) {
        let watching = async {
            while !condition().await {
                tokio::time::sleep(Duration::from_millis(25)).await;
            }
        };
        assert!(
            tokio::time::timeout(PATIENCE, watching).await.is_ok(),
            "it never happened. The log:\n{}",
            self.log()
        );
    }
}

pub struct Process(pub Child);

impl Process {
    pub async fn signal(&self, name: &str) {
        let kill = Command::new("sh")
            .args(["-c", r#"kill -s "$0" "$1""#, name, &self.0.id().unwrap().to_string()])
            .status();
        assert!(kill.await.unwrap().success());
    }

    pub async fn exit_code(mut self) -> Option<i32> {
        tokio::time::timeout(PATIENCE, self.0.wait()).await.expect("the worker exits").unwrap().code()
    }

    pub async fn terminate(self) {
        self.signal("TERM").await;
        assert_eq!(self.exit_code().await, Some(0));
    }
}
