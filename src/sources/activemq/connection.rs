//! A connection that has logged in: TLS, frames both ways, receipts and heartbeats.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Buf, BufMut, BytesMut};
use futures_util::StreamExt;
use tokio::io::AsyncWrite;
use tokio::time::{Instant, Interval, MissedTickBehavior, interval_at};
use tokio_util::codec::FramedRead;

use super::codec::{DecodeError, FrameDecoder, READ_SIZE, encode};
use super::frame::Frame;
use super::marker::Marker;
use crate::sources::broker::{BrokerError, BrokerErrorKind, Endpoint, Socket};

/// How often each side sends a heartbeat.
const BEAT: Duration = Duration::from_secs(5);
/// The gap that the broker is told to expect. It allows no grace of its own.
const PROMISED_BEAT: Duration = Duration::from_secs(15);
/// The broker may skip one beat, and a pause of its JVM may take more.
const MOST_MISSED_BEATS: u32 = 4;
/// How much of a broker's error is shown.
const LONGEST_REASON: usize = 500;
/// The id of the empty transaction that brings a frame after a message, and of its receipt.
const FENCE: &str = "fence";

pub(super) struct Connection {
    frames: FramedRead<Box<dyn Socket>, FrameDecoder>,
    unsent: BytesMut,
    needs_flush: bool,
    heartbeats: Option<Heartbeats>,
    receipts_asked: u64,
    awaits_fence: bool,
    /// There has been an acknowledgement in a transaction since the last one ended.
    has_transacted_acks: bool,
}

struct Heartbeats {
    ticks: Interval,
    /// For how many ticks the broker has said nothing.
    silent_ticks: u32,
    most_silent_ticks: u32,
}

impl Connection {
    /// A connection that may be left alone between uses. The caller sets every deadline.
    pub async fn open(endpoint: Endpoint) -> Result<Self, BrokerError> {
        Ok(Self::log_in(endpoint, "0,0").await?.0)
    }

    /// A connection that is always polled. It ends when either side goes silent.
    pub async fn open_with_heartbeats(endpoint: Endpoint) -> Result<Self, BrokerError> {
        let wish = format!("{},{}", PROMISED_BEAT.as_millis(), BEAT.as_millis());
        let (connection, reply) = Self::log_in(endpoint, &wish).await?;
        let its_beat = reply.get("heart-beat").and_then(|beats| beats.split_once(',')?.0.parse::<u32>().ok());
        let Some(its_beat) = its_beat.filter(|&millis| millis > 0) else {
            return Err(BrokerError::misconfigured(
                "the broker will not send heartbeats; is it ActiveMQ Classic?",
            ));
        };
        let mut ticks = interval_at(Instant::now() + BEAT, BEAT);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let most_silent_ticks = MOST_MISSED_BEATS * its_beat.div_ceil(BEAT.as_millis() as u32);
        Ok(Self { heartbeats: Some(Heartbeats { ticks, silent_ticks: 0, most_silent_ticks }), ..connection })
    }

    async fn log_in(endpoint: Endpoint, heartbeats: &str) -> Result<(Self, Frame), BrokerError> {
        let socket = async { endpoint.secure(endpoint.connect_tcp().await?).await };
        let socket = socket.await.map_err(|error| BrokerError::of_io(&error))?;
        let mut decoder = FrameDecoder::default();
        decoder.marker = Some(Marker::random());
        let mut connection = Self {
            frames: FramedRead::with_capacity(socket, decoder, READ_SIZE),
            unsent: BytesMut::new(),
            needs_flush: false,
            heartbeats: None,
            receipts_asked: 0,
            awaits_fence: false,
            has_transacted_acks: false,
        };
        let mut hello =
            Frame::new("CONNECT").header("accept-version", "1.2").header("host", &endpoint.url.host);
        if let Some(credentials) = &endpoint.credentials {
            hello = hello.header("login", &credentials.username).header("passcode", &credentials.password);
        }
        connection.queue(hello.header("heart-beat", heartbeats));
        match poll_fn(|cx| connection.poll_decoded(cx)).await? {
            Ok(reply) if reply.command == "CONNECTED" => Ok((connection, reply)),
            Ok(reply) => Err(login_refusal(&reply, &endpoint)),
            Err(DecodeError::NotStomp(greeting)) => Err(other_protocol(&greeting)),
            Err(error) => Err(error.into()),
        }
    }

    /// The frame goes out when the connection is next polled.
    pub fn queue(&mut self, mut frame: Frame) {
        match frame.command {
            "ACK" => self.has_transacted_acks |= frame.get("transaction").is_some(),
            "COMMIT" | "ABORT" => self.has_transacted_acks = false,
            _ => {}
        }
        if let Some(marker) = &self.frames.decoder().marker {
            marker.attach(&mut frame);
        }
        encode(&frame, &mut self.unsent);
    }

    pub fn unsent_bytes(&self) -> usize {
        self.unsent.len()
    }

    /// A message is known to be whole only once another frame follows it. If one waits for that, this asks for
    /// a receipt, by the cheapest means that leaves nothing behind in the broker.
    pub fn send_fence(&mut self, cx: &mut Context<'_>) -> Result<(), BrokerError> {
        if self.awaits_fence || !self.frames.decoder().is_in_message() {
            return Ok(());
        }
        self.awaits_fence = true;
        // A commit waits for the disk. After an abort, the broker never frees what other transactions acknowledged.
        let end = if self.has_transacted_acks { "COMMIT" } else { "ABORT" };
        self.queue(Frame::new("BEGIN").header("transaction", FENCE).header("receipt", FENCE));
        self.queue(Frame::new(end).header("transaction", FENCE));
        self.poll_send(cx)
    }

    /// Like [`queue`](Self::queue). Returns the `receipt-id` that the broker's answer will have.
    pub fn queue_with_receipt(&mut self, frame: Frame) -> String {
        self.receipts_asked += 1;
        self.queue(frame.header("receipt", self.receipts_asked));
        self.receipts_asked.to_string()
    }

    /// Sends a frame, and waits until the broker has acted on it and on all before it. Returns the frames
    /// that came meanwhile.
    pub async fn confirm(&mut self, frame: Frame) -> Result<Vec<Frame>, BrokerError> {
        let mut others = Vec::new();
        self.confirm_with(frame, |other| others.push(other)).await?;
        Ok(others)
    }

    /// Ends the connection once the broker has acted on every frame.
    pub async fn close(mut self) -> Result<(), BrokerError> {
        self.confirm_with(Frame::new("DISCONNECT"), drop).await
    }

    async fn confirm_with(&mut self, frame: Frame, mut other: impl FnMut(Frame)) -> Result<(), BrokerError> {
        let receipt = self.queue_with_receipt(frame);
        loop {
            // The receipt serves as a fence, and nothing may be sent after a DISCONNECT.
            match poll_fn(|cx| self.poll_frame(cx)).await? {
                reply if reply.command == "RECEIPT" && reply.get("receipt-id") == Some(&receipt) => {
                    return Ok(());
                }
                reply => other(reply),
            }
        }
    }

    #[cfg(feature = "cli")]
    pub async fn next_frame(&mut self) -> Result<Frame, BrokerError> {
        poll_fn(|cx| {
            let frame = self.poll_frame(cx);
            if frame.is_pending() {
                self.send_fence(cx)?;
            }
            frame
        })
        .await
    }

    /// Like [`next_frame`](Self::next_frame), but an ERROR frame is returned as a frame.
    pub async fn next_reply(&mut self) -> Result<Frame, BrokerError> {
        Ok(poll_fn(|cx| self.poll_decoded(cx)).await??)
    }

    /// Sends what is queued, and reads. An ERROR frame is an error.
    pub fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Result<Frame, BrokerError>> {
        let frame = ready!(self.poll_decoded(cx))??;
        Poll::Ready(if frame.command == "ERROR" { Err(refusal(&frame)) } else { Ok(frame) })
    }

    fn poll_decoded(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Result<Frame, DecodeError>, BrokerError>> {
        // A broker that has hung up may have said why, so a failure to send waits for what can be read.
        let sent = self.poll_send(cx);
        while let Poll::Ready(next) = self.frames.poll_next_unpin(cx) {
            match next {
                Some(Ok(frame)) if frame.command == "RECEIPT" && frame.get("receipt-id") == Some(FENCE) => {
                    self.awaits_fence = false;
                }
                Some(decoded) => return Poll::Ready(Ok(decoded)),
                None => {
                    return Poll::Ready(Err(BrokerError::unavailable("the broker closed the connection")));
                }
            }
        }
        sent?;
        match &self.heartbeats {
            Some(beats)
                if beats.silent_ticks >= beats.most_silent_ticks && !self.frames.decoder().has_heard =>
            {
                let silence = BEAT * beats.silent_ticks;
                Poll::Ready(Err(BrokerError::unavailable(format!("no heartbeat came for {silence:?}"))))
            }
            _ => Poll::Pending,
        }
    }

    /// Sends what it can of the queued frames and the heartbeats, and is woken when it can send more.
    pub fn poll_send(&mut self, cx: &mut Context<'_>) -> Result<(), BrokerError> {
        while let Some(beats) = &mut self.heartbeats
            && beats.ticks.poll_tick(cx).is_ready()
        {
            let has_heard = std::mem::take(&mut self.frames.decoder_mut().has_heard);
            beats.silent_ticks = if has_heard { 0 } else { beats.silent_ticks + 1 };
            if self.unsent.is_empty() {
                self.unsent.put_u8(b'\n');
            }
        }
        match self.poll_write(cx) {
            Poll::Ready(Err(error)) => Err(BrokerError::of_io(&error)),
            Poll::Ready(Ok(())) | Poll::Pending => Ok(()),
        }
    }

    fn poll_write(&mut self, cx: &mut Context<'_>) -> Poll<std::io::Result<()>> {
        let mut socket = Pin::new(self.frames.get_mut());
        while !self.unsent.is_empty() {
            match ready!(socket.as_mut().poll_write(cx, &self.unsent))? {
                0 => return Poll::Ready(Err(std::io::ErrorKind::WriteZero.into())),
                written => self.unsent.advance(written),
            }
            self.needs_flush = true;
        }
        if self.needs_flush {
            ready!(socket.poll_flush(cx))?;
            self.needs_flush = false;
        }
        Poll::Ready(Ok(()))
    }
}

impl From<DecodeError> for BrokerError {
    fn from(error: DecodeError) -> Self {
        match error {
            DecodeError::Io(error) => Self::of_io(&error),
            error => Self::misconfigured(error),
        }
    }
}

/// What an ERROR frame means.
pub(super) fn refusal(error: &Frame) -> BrokerError {
    let reason = error.get("message").unwrap_or("no reason was given");
    let is_denial = reason.contains("not authorized") || reason.contains("not authenticated");
    let kind = if is_denial { BrokerErrorKind::Misconfigured } else { BrokerErrorKind::Unavailable };
    BrokerError::new(kind, format_args!("the broker says: {reason:.LONGEST_REASON$}"))
}

fn login_refusal(reply: &Frame, endpoint: &Endpoint) -> BrokerError {
    let reason = reply.get("message").unwrap_or_default();
    let Some(credentials) = &endpoint.credentials else {
        let advice = "if it needs a login, put a user and a password in the URL, or set `secret`";
        return BrokerError::misconfigured(format_args!("{}; {advice}", refusal(reply)));
    };
    // The broker's words are not passed on if they might quote the password.
    let may_quote = !credentials.password.is_empty() && reason.contains(&credentials.password);
    if may_quote || ["password", "passcode", "uthenticat"].iter().any(|word| reason.contains(word)) {
        let message = format!("the broker refuses the user {:?} or its password", credentials.username);
        return BrokerError::new(BrokerErrorKind::Login, message);
    }
    refusal(reply)
}

fn other_protocol(greeting: &[u8]) -> BrokerError {
    BrokerError::misconfigured(match greeting {
        [0, 0, _, _, 1, ..] => {
            "this port speaks OpenWire; use the STOMP endpoint, which on Amazon MQ is port 61614"
        }
        [0x15 | 0x16, 3, ..] => "this port speaks TLS; start the URL with stomp+ssl://",
        _ => "this port does not speak STOMP, which on Amazon MQ is port 61614",
    })
}
