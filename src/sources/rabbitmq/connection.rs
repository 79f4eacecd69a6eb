//! Logging in to RabbitMQ, and what its refusals mean.

use std::io;
use std::ops::Deref;
use std::time::Duration;

use async_rs::util::RuntimeParts;
use async_rs::{Runtime, Tokio};
use lapin::options::QueueDeclareOptions;
use lapin::types::FieldTable;
use lapin::uri::{AMQPUri, AMQPUserInfo};
use lapin::{AsyncTcpStream, Channel, Connection, ConnectionProperties, ErrorKind};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::transport::{AmqpSocket, SocketReactor, Wire};
use crate::sources::broker::{BrokerError, BrokerErrorKind, Credentials, Endpoint};

/// The broker sends something within this time, and gives up on a client that is silent for twice as long.
const HEARTBEAT_SECONDS: u16 = 10;
/// This is sooner, so an ordered call has been stopped before a standby gets its message.
const LONGEST_SILENCE: Duration = Duration::from_secs(15);

const REPLY_SUCCESS: u16 = 200;
pub(super) const ACCESS_REFUSED: u16 = 403;
const NOT_FOUND: u16 = 404;
const RESOURCE_LOCKED: u16 = 405;
pub(super) const PRECONDITION_FAILED: u16 = 406;
const NOT_ALLOWED: u16 = 530;

/// A connection that has logged in. Dropping it cuts its socket.
pub(super) struct AmqpConnection {
    // It is dropped first. lapin would cancel consumers before it closes, and so let a standby overtake.
    wire: Wire,
    connection: Connection,
}

impl Deref for AmqpConnection {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        &self.connection
    }
}

impl AmqpConnection {
    /// When the connection counts as dead, unless the broker is heard from first.
    pub fn silent_at(&self) -> Instant {
        self.wire.last_heard_at() + LONGEST_SILENCE
    }

    pub fn major_version(&self) -> Option<u32> {
        self.wire.major_version()
    }

    /// Returns once the broker has taken in all that was sent.
    pub async fn close(&self) {
        let _ = self.connection.close(REPLY_SUCCESS, "".into()).await;
    }
}

pub(super) async fn dial(endpoint: Endpoint) -> Result<AmqpConnection, BrokerError> {
    let (transport, wire) =
        AmqpSocket::connect(&endpoint).await.map_err(|error| BrokerError::of_io(&error))?;
    let mut uri = AMQPUri { vhost: endpoint.url.virtual_host_or_default().into(), ..AMQPUri::default() };
    if uri.vhost.len() > usize::from(u8::MAX) {
        return Err(BrokerError::misconfigured("the virtual host's name is over 255 bytes"));
    }
    uri.query.heartbeat = Some(HEARTBEAT_SECONDS);
    if let Some(Credentials { username, password }) = endpoint.credentials {
        uri.authority.userinfo = AMQPUserInfo { username, password };
    }
    let username = uri.authority.userinfo.username.clone();

    let runtime = Runtime::new(RuntimeParts::new(Tokio::current(), SocketReactor(Tokio::current())));
    let transport = Mutex::new(Some(transport));
    let socket = async move |_, _| {
        let transport = transport.lock().take();
        transport
            .map(AsyncTcpStream::Plain)
            .ok_or_else(|| io::Error::from(io::ErrorKind::ConnectionAborted).into())
    };
    let properties = ConnectionProperties::default().with_connection_name("pollwright".into());
    let error = match Connection::connector(uri, runtime, socket, properties).await {
        Ok(connection) => return Ok(AmqpConnection { wire, connection }),
        Err(error) => error,
    };
    Err(match refusal(&error) {
        Some((ACCESS_REFUSED, _)) => BrokerError::new(
            BrokerErrorKind::Login,
            format!("the broker refuses the user {username:?} or its password"),
        ),
        Some((NOT_ALLOWED, text)) => BrokerError::misconfigured(format!(
            "the user {username:?} cannot open the virtual host {:?} ({text})",
            endpoint.url.virtual_host_or_default()
        )),
        None if wire.speaks_tls() => {
            BrokerError::misconfigured("this port speaks TLS; start the URL with amqps://")
        }
        None if wire.major_version().is_none() => BrokerError::unavailable(format!(
            "it does not answer in AMQP ({error}); check the port and the scheme"
        )),
        _ => explain(&error),
    })
}

/// The broker's reply code and text, if the error is its answer.
pub(super) fn refusal(error: &lapin::Error) -> Option<(u16, &str)> {
    match error.kind() {
        ErrorKind::ProtocolError(error) => Some((error.get_id(), error.get_message().as_str())),
        _ => None,
    }
}

/// The broker's own text names the queue, the exchange or the permission.
pub(super) fn explain(error: &lapin::Error) -> BrokerError {
    match refusal(error) {
        // A queue whose node is down is reported as not found, too.
        Some((NOT_FOUND, text)) if !text.contains(" - no ") => BrokerError::unavailable(text),
        Some((ACCESS_REFUSED | NOT_FOUND | RESOURCE_LOCKED | NOT_ALLOWED, text)) => {
            BrokerError::misconfigured(text)
        }
        Some((_, text)) => BrokerError::unavailable(text),
        None => BrokerError::unavailable(error),
    }
}

/// Asks after a queue without creating it. If there is none, the broker closes the channel.
pub(super) async fn look_up(channel: &Channel, queue: &str) -> Result<lapin::Queue, BrokerError> {
    let options = QueueDeclareOptions { passive: true, ..QueueDeclareOptions::default() };
    channel.queue_declare(queue.into(), options, FieldTable::default()).await.map_err(|error| explain(&error))
}

pub(super) async fn open_channel(connection: &Connection) -> Result<Channel, BrokerError> {
    connection.create_channel().await.map_err(|error| explain(&error))
}

pub(super) async fn close_channel(channel: &Channel) {
    let _ = channel.close(REPLY_SUCCESS, "".into()).await;
}
