//! A broker from `tests/brokers`, with no data of earlier runs.

use std::process::{Child, Command, Stdio};
use std::time::Duration;

use tokio::net::TcpStream;

const SCRIPTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/brokers");
/// The first of the five that a broker takes. No test uses them.
const PORT: u16 = 9870;

pub struct BrokerProcess {
    pub port: u16,
    script: Child,
    _data: tempfile::TempDir,
}

impl BrokerProcess {
    /// Installs the brokers first, unless `BROKERS_HOME` says where they are.
    pub async fn start(name: &str) -> Self {
        let home = std::env::var("BROKERS_HOME").unwrap_or_else(|_| {
            let home = concat!(env!("CARGO_MANIFEST_DIR"), "/target/brokers");
            assert!(Command::new(format!("{SCRIPTS}/install")).arg(home).status().unwrap().success());
            home.into()
        });
        let listens = async || TcpStream::connect(("127.0.0.1", PORT)).await.is_ok();
        assert!(!listens().await, "the benchmark needs the port {PORT}");
        let data = tempfile::tempdir().unwrap();
        let mut command = Command::new(format!("{SCRIPTS}/start"));
        command
            .args([&home, name, &PORT.to_string()])
            .arg(data.path())
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        let mut broker = Self { port: PORT, script: command.spawn().unwrap(), _data: data };
        while !listens().await {
            assert!(broker.script.try_wait().unwrap().is_none(), "{name} did not start");
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
        broker
    }
}

impl Drop for BrokerProcess {
    fn drop(&mut self) {
        // The script needs SIGTERM, to stop what it has started.
        let _ = Command::new("sh").args(["-c", r#"kill "$0""#, &self.script.id().to_string()]).status();
        let _ = self.script.wait();
    }
}
