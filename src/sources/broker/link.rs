//! A source's connection: opening it, closing it, and opening it again with backoff when it fails.

use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::time::{Instant, timeout};
use tracing::{error, info, warn};

use super::{Broker, BrokerError, BrokerErrorKind, Connector, Session, SessionEvent};
use crate::aws::retry_delay;
use crate::telemetry::Telemetry;

const LONGEST_BACKOFF: Duration = Duration::from_secs(20);
const CLOSE_DEADLINE: Duration = Duration::from_secs(5);
/// A session that lasts this long has worked. One that is refused as it subscribes has not.
const TRIAL: Duration = Duration::from_secs(1);
/// Only a session that lasts this long ends the backoff, so that one which keeps failing is opened ever more slowly.
const STABLE: Duration = Duration::from_secs(30);

enum LinkState {
    /// There is no connection, and none may be opened before this time.
    Down(Instant),
    Connecting(BoxFuture<'static, Result<Box<dyn Session>, BrokerError>>),
    Up {
        session: Box<dyn Session>,
        since: Instant,
    },
    Closing(BoxFuture<'static, ()>),
}

pub(super) enum LinkEvent {
    Session(SessionEvent),
    /// The session has ended, and the broker takes back all that it had delivered.
    Dropped,
}

pub(super) struct Link {
    broker: Arc<dyn Broker>,
    connector: Arc<Connector>,
    state: LinkState,
    is_wanted: bool,
    is_failing: bool,
    failures: u32,
    rng: fastrand::Rng,
    telemetry: Telemetry,
}

impl Link {
    pub fn new(
        broker: Arc<dyn Broker>,
        connector: Arc<Connector>,
        session: Box<dyn Session>,
        rng: fastrand::Rng,
        telemetry: Telemetry,
    ) -> Self {
        let state = LinkState::Up { session, since: Instant::now() };
        Self { broker, connector, state, is_wanted: true, is_failing: false, failures: 0, rng, telemetry }
    }

    pub fn broker(&self) -> &dyn Broker {
        &*self.broker
    }

    pub fn session(&self) -> Option<&dyn Session> {
        match &self.state {
            LinkState::Up { session, .. } => Some(&**session),
            _ => None,
        }
    }

    pub fn session_mut(&mut self) -> Option<&mut dyn Session> {
        match &mut self.state {
            LinkState::Up { session, .. } => Some(&mut **session),
            _ => None,
        }
    }

    pub fn is_failing(&self) -> bool {
        self.is_failing
    }

    /// A session is open, or is still closing.
    pub fn is_open(&self) -> bool {
        matches!(self.state, LinkState::Up { .. } | LinkState::Closing(_))
    }

    /// Connects if a connection is wanted and due. It never closes one.
    pub fn work(&mut self, now: Instant, is_wanted: bool) {
        self.is_wanted = is_wanted;
        match self.state {
            LinkState::Down(due) if is_wanted && now >= due => {
                let (broker, connector) = (Arc::clone(&self.broker), Arc::clone(&self.connector));
                let connecting = async move { connector.connect(|endpoint| broker.connect(endpoint)).await };
                self.state = LinkState::Connecting(connecting.boxed());
            }
            LinkState::Connecting(_) if !is_wanted => self.state = LinkState::Down(now),
            LinkState::Up { since, .. } if self.is_failing && now >= since + TRIAL => {
                self.is_failing = false;
                info!(mapping = self.telemetry.mapping(), "connected to the broker again");
            }
            _ => {}
        }
    }

    pub fn close(&mut self, now: Instant) {
        self.state = match std::mem::replace(&mut self.state, LinkState::Down(now)) {
            LinkState::Up { session, .. } => {
                LinkState::Closing(timeout(CLOSE_DEADLINE, session.close()).map(drop).boxed())
            }
            other => other,
        };
    }

    pub fn poll_event(&mut self, cx: &mut Context<'_>) -> Poll<LinkEvent> {
        match &mut self.state {
            LinkState::Down(_) => return Poll::Pending,
            LinkState::Connecting(connecting) => match ready!(connecting.poll_unpin(cx)) {
                Ok(session) => self.state = LinkState::Up { session, since: Instant::now() },
                Err(error) => self.fail(&error, "cannot connect to the broker"),
            },
            LinkState::Up { session, since } => match ready!(session.poll_event(cx)) {
                Ok(event) => return Poll::Ready(LinkEvent::Session(event)),
                Err(error) => {
                    if since.elapsed() >= STABLE {
                        self.failures = 0;
                    }
                    self.fail(&error, "lost the broker, which will deliver the unsettled messages again");
                    return Poll::Ready(LinkEvent::Dropped);
                }
            },
            LinkState::Closing(closing) => {
                ready!(closing.poll_unpin(cx));
                self.state = LinkState::Down(Instant::now());
            }
        }
        Poll::Ready(LinkEvent::Session(SessionEvent::Progress))
    }

    fn fail(&mut self, error: &BrokerError, what: &str) {
        self.is_failing = true;
        self.failures = self.failures.saturating_add(1);
        let delay = retry_delay(self.failures, LONGEST_BACKOFF, &mut self.rng);
        self.state = LinkState::Down(Instant::now() + delay);
        let mapping = self.telemetry.mapping();
        let retry_in_ms = delay.as_millis() as u64;
        let reason = error.to_string();
        if error.kind == BrokerErrorKind::Unavailable {
            warn!(mapping, retry_in_ms, reason, "{what}; will retry");
        } else {
            error!(mapping, retry_in_ms, reason, "{what}; will retry");
        }
    }

    pub fn wake_at(&self) -> Option<Instant> {
        match &self.state {
            LinkState::Down(due) => self.is_wanted.then_some(*due),
            LinkState::Up { session, since } => {
                session.wake_at().into_iter().chain(self.is_failing.then(|| *since + TRIAL)).min()
            }
            LinkState::Connecting(_) | LinkState::Closing(_) => None,
        }
    }
}
