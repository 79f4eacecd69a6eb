//! TLS in front of the simulator, as AWS has in front of its services.

use std::sync::Arc;

use pollwright::sim::Server;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;

/// The key, and the certificate that the consumers trust.
pub const CERTIFICATE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/handlers/tests/worker/loopback.pem");
/// Holds a whole reply, so that it is not cut into more writes than the simulator made.
const BUFFER: usize = 64 << 10;

/// It stops when dropped.
pub struct TlsFront {
    pub endpoint_url: String,
    _task: JoinSet<()>,
}

impl TlsFront {
    pub async fn start(server: &Server) -> Self {
        let certificate = CertificateDer::from_pem_file(CERTIFICATE).unwrap();
        let key = PrivateKeyDer::from_pem_file(CERTIFICATE).unwrap();
        let crypto = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let config =
            rustls::ServerConfig::builder_with_provider(crypto).with_safe_default_protocol_versions();
        let config = config.unwrap().with_no_client_auth().with_single_cert(vec![certificate], key).unwrap();
        let acceptor = TlsAcceptor::from(Arc::new(config));
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let endpoint_url = format!("https://{}", listener.local_addr().unwrap());
        let upstream = server.endpoint_url().replace("http://", "");
        let accept = async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                connections.spawn(carry(client, acceptor.clone(), upstream.clone()));
            }
        };
        Self { endpoint_url, _task: JoinSet::from_iter([accept]) }
    }
}

async fn carry(client: TcpStream, acceptor: TlsAcceptor, upstream: String) -> std::io::Result<()> {
    let mut upstream = TcpStream::connect(upstream).await?;
    client.set_nodelay(true)?;
    upstream.set_nodelay(true)?;
    let mut client = acceptor.accept(client).await?;
    tokio::io::copy_bidirectional_with_sizes(&mut client, &mut upstream, BUFFER, BUFFER).await.map(drop)
}
