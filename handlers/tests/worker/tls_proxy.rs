//! An HTTPS proxy on loopback, which can divert an access key or let its open connections go silent.

use std::sync::Arc;

use hyper::body::Incoming;
use hyper::server::conn::{http1, http2};
use hyper::{Request, Version};
use hyper_util::client::legacy::Client;
use hyper_util::rt::{TokioExecutor, TokioIo};
use parking_lot::Mutex;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;
use tokio::task::{AbortHandle, JoinSet};
use tokio_rustls::TlsAcceptor;

/// The file that a client has to trust.
pub const CERTIFICATE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/worker/loopback.pem");

pub struct TlsProxy {
    pub endpoint: String,
    shared: Arc<Shared>,
    task: AbortHandle,
}

#[derive(Default)]
struct Shared {
    upstream: String,
    silence: Notify,
    /// Requests with this key go to the other upstream.
    diversion: Mutex<Option<(String, String)>>,
    versions: Mutex<Vec<Version>>,
}

impl TlsProxy {
    /// `protocol` is `h2` or `http/1.1`.
    pub async fn start(upstream: &str, protocol: &str) -> Self {
        let certificate = CertificateDer::from_pem_file(CERTIFICATE).unwrap();
        let key = PrivateKeyDer::from_pem_file(CERTIFICATE).unwrap();
        let crypto = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let config =
            rustls::ServerConfig::builder_with_provider(crypto).with_safe_default_protocol_versions();
        let mut config =
            config.unwrap().with_no_client_auth().with_single_cert(vec![certificate], key).unwrap();
        config.alpn_protocols = vec![protocol.into()];
        let acceptor = TlsAcceptor::from(Arc::new(config));
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let endpoint = format!("https://{}", listener.local_addr().unwrap());
        let shared = Arc::new(Shared { upstream: upstream.into(), ..Shared::default() });
        let for_task = Arc::clone(&shared);
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                connections.spawn(carry(client, acceptor.clone(), Arc::clone(&for_task)));
            }
        });
        Self { endpoint, shared, task: task.abort_handle() }
    }

    /// The open connections stay open, and carry nothing more.
    pub fn silence_open_connections(&self) {
        self.shared.silence.notify_waiters();
    }

    /// Sends the requests that this access key signs to another server.
    pub fn divert(&self, key: &str, upstream: &str) {
        *self.shared.diversion.lock() = Some((format!("Credential={key}/"), upstream.into()));
    }

    /// The protocol of each request so far.
    pub fn versions(&self) -> Vec<Version> {
        self.shared.versions.lock().clone()
    }
}

async fn carry(client: TcpStream, acceptor: TlsAcceptor, shared: Arc<Shared>) {
    let silence = shared.silence.notified();
    let Ok(stream) = acceptor.accept(client).await else { return };
    let is_http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
    let service = hyper::service::service_fn(|request| {
        Client::builder(TokioExecutor::new()).build_http().request(shared.readdress(request))
    });
    let mut connection = Box::pin(async {
        let stream = TokioIo::new(stream);
        if is_http2 {
            http2::Builder::new(TokioExecutor::new()).serve_connection(stream, service).await
        } else {
            http1::Builder::new().serve_connection(stream, service).await
        }
    });
    tokio::select! {
        biased;
        () = silence => std::future::pending().await,
        _ = &mut connection => {}
    }
}

impl Shared {
    fn readdress(&self, mut request: Request<Incoming>) -> Request<Incoming> {
        self.versions.lock().push(std::mem::replace(request.version_mut(), Version::HTTP_11));
        let signature = request.headers().get("authorization").map_or("", |value| value.to_str().unwrap());
        let diversion = self.diversion.lock().clone().filter(|(key, _)| signature.contains(key));
        let upstream = diversion.map_or_else(|| self.upstream.clone(), |(_, upstream)| upstream);
        *request.uri_mut() =
            format!("{upstream}{}", request.uri().path_and_query().unwrap()).parse().unwrap();
        request
    }
}

impl Drop for TlsProxy {
    fn drop(&mut self) {
        self.task.abort();
    }
}
