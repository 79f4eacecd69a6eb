//! Sends to one queue, and waits for the broker's receipts.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

use super::connection::{Connection, refusal};
use super::properties::send_frame;
use crate::record::{Outgoing, SendFault, SendFaultKind, SendResults};
use crate::source::{DeadLetterDestination, DestinationKind};
use crate::sources::broker::{BrokerError, Connector};

/// A connection that has been idle for longer may have been cut without a word.
const LONGEST_IDLE: Duration = Duration::from_secs(30);

/// It has a connection of its own, since a broker that is short of space stops reading a producer's.
pub(super) struct Publisher {
    connector: Arc<Connector>,
    queue: String,
    idle: Mutex<Option<(Connection, Instant)>>,
}

impl Publisher {
    pub fn new(connector: Arc<Connector>, queue: impl Into<String>) -> Self {
        Self { connector, queue: queue.into(), idle: Mutex::new(None) }
    }

    async fn publish(&self, messages: &[Outgoing]) -> Result<Vec<Result<(), SendFault>>, BrokerError> {
        let recent = self.idle.lock().take().filter(|(_, since)| since.elapsed() < LONGEST_IDLE);
        let mut connection = match recent {
            Some((connection, _)) => connection,
            None => self.connector.connect(Connection::open).await?,
        };
        let mut queue =
            |message| send_frame(&self.queue, message).map(|frame| connection.queue_with_receipt(frame));
        let receipts: Vec<_> = messages.iter().map(&mut queue).collect();
        let mut results = Vec::with_capacity(messages.len());
        for receipt in receipts {
            results.push(match receipt {
                Ok(receipt) => answer(&mut connection, &receipt).await?.map_err(|error| self.fault(error)),
                Err(problem) => {
                    let reason = format!("{} cannot take a message, since {problem}", self.label());
                    Err(SendFault::new(SendFaultKind::Refused, reason))
                }
            });
        }
        // The broker may hang up after an error.
        *self.idle.lock() = results.iter().all(Result::is_ok).then(|| (connection, Instant::now()));
        Ok(results)
    }

    fn fault(&self, error: BrokerError) -> SendFault {
        BrokerError::new(error.kind, format_args!("cannot send to {}: {error}", self.label())).into()
    }
}

/// The broker answers in order. The inner error is about this one frame.
async fn answer(connection: &mut Connection, receipt: &str) -> Result<Result<(), BrokerError>, BrokerError> {
    let reply = connection.next_reply().await?;
    match (reply.command, reply.get("receipt-id") == Some(receipt)) {
        ("RECEIPT", true) => Ok(Ok(())),
        ("ERROR", true) => Ok(Err(refusal(&reply))),
        _ => Err(refusal(&reply)),
    }
}

#[async_trait]
impl DeadLetterDestination for Publisher {
    fn kind(&self) -> DestinationKind {
        DestinationKind::Native
    }

    fn label(&self) -> String {
        format!("the queue {}", self.queue)
    }

    async fn send(&self, messages: &[Outgoing], deadline: Duration) -> SendResults {
        let silence = |_| Err(BrokerError::unavailable(format_args!("no receipt came within {deadline:?}")));
        timeout(deadline, self.publish(messages))
            .await
            .unwrap_or_else(silence)
            .map_err(|error| self.fault(error))
    }
}
