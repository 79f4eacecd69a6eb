//! A socket to a broker, and the deadline of a call on it.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use super::{BrokerError, BrokerUrl, Credentials};

/// A broker may answer only once it has written to disk.
pub(crate) const CALL_DEADLINE: Duration = Duration::from_secs(30);

pub(crate) trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

/// All that one attempt to connect needs.
pub(crate) struct Endpoint {
    pub url: BrokerUrl,
    pub credentials: Option<Credentials>,
    /// Set if the URL asks for TLS. It verifies the host's name.
    pub(super) tls: Option<Arc<ClientConfig>>,
}

impl Endpoint {
    pub async fn connect_tcp(&self) -> io::Result<TcpStream> {
        let socket = TcpStream::connect((self.url.host.as_str(), self.url.port)).await?;
        socket.set_nodelay(true)?;
        Ok(socket)
    }

    /// Adds TLS, if the URL asks for it.
    pub async fn secure(&self, socket: TcpStream) -> io::Result<Box<dyn Socket>> {
        let Some(tls) = self.tls.clone() else { return Ok(Box::new(socket)) };
        let name = ServerName::try_from(self.url.host.clone()).map_err(io::Error::other)?;
        Ok(Box::new(TlsConnector::from(tls).connect(name, socket).await?))
    }
}

pub(crate) async fn in_time<T>(deadline: Duration, call: impl Future<Output = T>) -> Result<T, BrokerError> {
    let silence = |_| BrokerError::unavailable(format_args!("the broker gave no answer within {deadline:?}"));
    timeout(deadline, call).await.map_err(silence)
}
