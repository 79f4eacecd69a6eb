//! A TCP proxy on loopback that cuts connections, or lets them hang.

use std::sync::Arc;

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::{AbortHandle, JoinSet};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Forward,
    /// Each connection is closed at once.
    Cut,
    /// Each connection stays open, and carries nothing.
    Hang,
}

pub struct Proxy {
    pub endpoint: String,
    mode: Arc<watch::Sender<Mode>>,
    task: AbortHandle,
}

impl Proxy {
    pub async fn start(upstream: &str) -> Self {
        Self::start_on("127.0.0.1", upstream).await
    }

    /// Listens on this loopback address.
    pub async fn start_on(host: &str, upstream: &str) -> Self {
        let listener = TcpListener::bind((host, 0)).await.unwrap();
        let endpoint = format!("http://{}", listener.local_addr().unwrap());
        let (mode, upstream) = (Arc::new(watch::Sender::new(Mode::Forward)), upstream.replace("http://", ""));
        let modes = Arc::clone(&mode);
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                while connections.try_join_next().is_some() {}
                connections.spawn(carry(client, upstream.clone(), modes.subscribe()));
            }
        });
        Self { endpoint, mode, task: task.abort_handle() }
    }

    /// The host and port.
    pub fn address(&self) -> &str {
        self.endpoint.trim_start_matches("http://")
    }

    /// Setting any mode ends what the open connections were carrying.
    pub fn set(&self, mode: Mode) {
        self.mode.send_replace(mode);
    }
}

async fn carry(mut client: TcpStream, upstream: String, mut mode: watch::Receiver<Mode>) {
    if *mode.borrow_and_update() == Mode::Forward {
        let Ok(mut server) = TcpStream::connect(upstream).await else { return };
        tokio::select! {
            _ = tokio::io::copy_bidirectional(&mut client, &mut server) => return,
            _ = mode.changed() => {}
        }
    }
    let _ = mode.wait_for(|&mode| mode != Mode::Hang).await;
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.task.abort();
    }
}
