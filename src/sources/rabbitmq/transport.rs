//! The socket under lapin.
//!
//! Owning it allows three things that lapin does not: to cut a connection at once, to notice silence before
//! the broker does, and to [mend](super::mend) frames that lapin cannot read.

use std::io;
use std::net::{Shutdown, SocketAddr};
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use async_rs::Tokio;
use async_rs::traits::Reactor;
use async_rs::util::DummyIO;
use futures_util::Stream;
use lapin::protocol::{AMQPClass, connection, parse_class};
use lapin::types::AMQPValue;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::Instant;

use super::mend::{FRAME_HEAD, Frames};
use crate::sources::broker::{Endpoint, Socket};

/// What has been heard from the broker.
struct PeerState {
    last_at: Mutex<Instant>,
    major_version: OnceLock<Option<u32>>,
    /// Whether its first bytes were a record of TLS.
    speaks_tls: OnceLock<bool>,
}

/// The end of an [`AmqpSocket`] that its connection's owner keeps. Dropping it cuts the connection.
pub(super) struct Wire {
    socket: std::net::TcpStream,
    heard: Arc<PeerState>,
}

impl Wire {
    pub fn last_heard_at(&self) -> Instant {
        *self.heard.last_at.lock()
    }

    pub fn speaks_tls(&self) -> bool {
        self.heard.speaks_tls.get() == Some(&true)
    }

    pub fn major_version(&self) -> Option<u32> {
        *self.heard.major_version.get()?
    }
}

impl Drop for Wire {
    fn drop(&mut self) {
        let _ = self.socket.shutdown(Shutdown::Both);
    }
}

pub(super) struct AmqpSocket {
    stream: Box<dyn Socket>,
    frames: Frames,
    heard: Arc<PeerState>,
}

impl AmqpSocket {
    pub async fn connect(endpoint: &Endpoint) -> io::Result<(Self, Wire)> {
        let socket = endpoint.connect_tcp().await?.into_std()?;
        let stream = endpoint.secure(TcpStream::from_std(socket.try_clone()?)?).await?;
        let heard = Arc::new(PeerState {
            last_at: Mutex::new(Instant::now()),
            major_version: OnceLock::new(),
            speaks_tls: OnceLock::new(),
        });
        Ok((Self { stream, frames: Frames::default(), heard: Arc::clone(&heard) }, Wire { socket, heard }))
    }
}

/// The broker's first frame has its version, which lapin does not keep.
fn major_version(first_frame: &[u8]) -> Option<u32> {
    let (_, method) = parse_class(first_frame.get(FRAME_HEAD..)?).ok()?;
    let AMQPClass::Connection(connection::AMQPMethod::Start(start)) = method else { return None };
    let AMQPValue::LongString(version) = start.server_properties.inner().get("version")? else { return None };
    version.to_string().split('.').next()?.parse().ok()
}

impl futures_io::AsyncRead for AmqpSocket {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, out: &mut [u8]) -> Poll<io::Result<usize>> {
        let Self { stream, frames, heard } = self.get_mut();
        while frames.ready().is_empty() {
            let mut space = ReadBuf::new(frames.space());
            ready!(Pin::new(&mut *stream).poll_read(cx, &mut space))?;
            let length = space.filled().len();
            if length == 0 {
                return Poll::Ready(Ok(0));
            }
            heard.speaks_tls.get_or_init(|| matches!(space.filled(), [0x15 | 0x16, 3, ..]));
            *heard.last_at.lock() = Instant::now();
            frames.fill(length);
        }
        heard.major_version.get_or_init(|| major_version(frames.ready()));
        Poll::Ready(Ok(frames.take(out)))
    }
}

impl futures_io::AsyncWrite for AmqpSocket {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    /// The [`Wire`] closes the socket.
    fn poll_close(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

/// lapin takes the type of its socket from a reactor. This one has tokio's timers, and opens nothing itself.
#[derive(Debug, Clone)]
pub(super) struct SocketReactor(pub Tokio);

impl Reactor for SocketReactor {
    type TcpStream = AmqpSocket;
    type Sleep = <Tokio as Reactor>::Sleep;

    fn register<H>(
        &self,
        _: H,
    ) -> io::Result<impl futures_io::AsyncRead + futures_io::AsyncWrite + Send + Unpin + 'static> {
        Err::<DummyIO, _>(io::ErrorKind::Unsupported.into())
    }

    fn sleep(&self, duration: Duration) -> Self::Sleep {
        self.0.sleep(duration)
    }

    fn interval(&self, period: Duration) -> impl Stream<Item = std::time::Instant> + Send + 'static {
        self.0.interval(period)
    }

    fn tcp_connect_addr(
        &self,
        _: SocketAddr,
    ) -> impl Future<Output = io::Result<AmqpSocket>> + Send + 'static {
        std::future::ready(Err(io::ErrorKind::Unsupported.into()))
    }
}
