//! The brokers that all tests share, and private ones that a test may kill.

use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::net::TcpStream;
use tokio::process::{Child, Command};
use tokio::time::{sleep, timeout};

use super::variable;
use crate::proxy::Proxy;
use crate::support::PATIENCE;

/// How many ports in a row a broker takes.
const PORTS: u16 = 5;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Product {
    RabbitMq,
    RabbitMq3,
    ActiveMq,
}

impl Product {
    /// Its name in `tests/brokers/start`.
    fn name(self) -> &'static str {
        match self {
            Self::RabbitMq => "rabbitmq",
            Self::RabbitMq3 => "rabbitmq3",
            Self::ActiveMq => "activemq",
        }
    }

    /// Its key in a settings file.
    pub fn key(self) -> &'static str {
        self.name().trim_end_matches('3')
    }

    /// The URL of a broker at this host and port. `login` is empty, or of the form `user:password@`.
    pub fn url(self, has_tls: bool, login: &str, address: &str) -> String {
        let scheme = match (self, has_tls) {
            (Self::ActiveMq, false) => "stomp",
            (Self::ActiveMq, true) => "stomp+ssl",
            (_, false) => "amqp",
            (_, true) => "amqps",
        };
        format!("{scheme}://{login}{address}")
    }
}

/// The authority that signed every broker's certificate.
pub fn ca_file() -> PathBuf {
    PathBuf::from(variable("BROKERS_HOME")).join("tls/ca.pem")
}

pub struct Server {
    pub product: Product,
    /// The port without TLS. The next has TLS, and the third is RabbitMQ's management API or ActiveMQ's OpenWire.
    pub port: u16,
    // The process must end before its folder is removed.
    process: Option<ProcessGroup>,
    folder: Option<TempDir>,
}

impl Server {
    pub fn shared(product: Product) -> Self {
        let port = variable(&format!("{}_PORT", product.name().to_uppercase())).parse().unwrap();
        Self { product, port, process: None, folder: None }
    }

    /// Starts a broker that ends with this value.
    pub async fn private(product: Product) -> Self {
        let mut server =
            Self { product, port: free_ports(), process: None, folder: tempfile::tempdir().ok() };
        server.restart().await;
        server
    }

    /// Ends a private broker with SIGKILL.
    pub async fn kill(&mut self) {
        let mut group = self.process.take().expect("only a private broker that is running can be killed");
        group.kill();
        group.0.wait().await.unwrap();
        until(async || !self.listens().await).await;
    }

    /// Starts a private broker with the data that it had, killing it first if it is running.
    pub async fn restart(&mut self) {
        if self.process.is_some() {
            self.kill().await;
        }
        let folder = self.folder.as_ref().expect("only a private broker can be restarted").path();
        let log_path = folder.join("log.txt");
        let log = std::fs::File::create(&log_path).unwrap();
        let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/brokers/start"));
        command.args([&variable("BROKERS_HOME"), self.product.name(), &self.port.to_string()]).arg(folder);
        command.stdin(Stdio::null()).stdout(log.try_clone().unwrap()).stderr(log).process_group(0);
        let mut group = ProcessGroup(command.spawn().unwrap());
        tokio::select! {
            () = until(async || self.listens().await) => {}
            _ = group.0.wait() => panic!("the broker ended:\n{}", std::fs::read_to_string(log_path).unwrap()),
        }
        self.process = Some(group);
    }

    /// Gives the user `worker` of a private broker this password.
    pub async fn set_worker_password(&mut self, password: &str) {
        if self.product == Product::ActiveMq {
            // It reads its users only as it starts.
            let folder = self.folder.as_ref().expect("the broker is private").path();
            std::fs::write(folder.join("worker-password"), password).unwrap();
            return self.restart().await;
        }
        self.manage("users/worker", json!({ "password": password, "tags": "" })).await;
        self.manage("permissions/%2F/worker", json!({ "configure": ".*", "write": ".*", "read": ".*" }))
            .await;
    }

    /// Puts a resource through RabbitMQ's management API.
    pub async fn manage(&self, path: &str, body: Value) {
        let request = hyper::Request::put(format!("http://127.0.0.1:{}/api/{path}", self.port + 2))
            // This is `test:test`.
            .header("authorization", "Basic dGVzdDp0ZXN0")
            .header("content-type", "application/json");
        let client = Client::builder(TokioExecutor::new()).build_http();
        let status = client.request(request.body(body.to_string()).unwrap()).await.unwrap().status();
        assert!(status.is_success(), "{path}: {status}");
    }

    async fn listens(&self) -> bool {
        TcpStream::connect(self.address()).await.is_ok()
    }

    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    pub fn tls_address(&self) -> String {
        format!("localhost:{}", self.port + 1)
    }

    pub fn url(&self) -> String {
        self.url_at(&self.address())
    }

    pub fn tls_url(&self) -> String {
        self.product.url(true, "test:test@", &self.tls_address())
    }

    /// The URL by way of another host and port, such as a proxy's.
    pub fn url_at(&self, address: &str) -> String {
        self.product.url(false, "test:test@", address)
    }

    pub async fn proxy(&self) -> Proxy {
        Proxy::start(&self.address()).await
    }
}

/// The start script, and all that it has started.
struct ProcessGroup(Child);

impl ProcessGroup {
    fn kill(&self) {
        if let Some(id) = self.0.id() {
            let script = r#"kill -s KILL -- "-$0""#;
            std::process::Command::new("sh").args(["-c", script, &id.to_string()]).status().unwrap();
        }
    }
}

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        self.kill();
    }
}

/// The first of some free ports in a row. They lie above those of `tests/run`, and below those that the
/// system gives to outgoing connections, so they stay free while a broker is down.
fn free_ports() -> u16 {
    let is_free = |port| std::net::TcpListener::bind(("127.0.0.1", port)).is_ok();
    let mut firsts = std::iter::repeat_with(|| fastrand::u16(4000..6400) * PORTS).take(100);
    firsts.find(|&first| (first..first + PORTS).all(is_free)).expect("some ports are free")
}

async fn until(condition: impl AsyncFn() -> bool) {
    let watching = async {
        while !condition().await {
            sleep(Duration::from_millis(100)).await;
        }
    };
    timeout(PATIENCE, watching).await.expect("the broker starts or stops");
}
