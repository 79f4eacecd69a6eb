//! A consumer on its own thread, in real time.

use std::sync::mpsc;

use parking_lot::Mutex;
use pollwright::sim::Sim;
use pollwright::source::{Consumer, ConsumerCapabilities, Inbox, Message, Settlement, SourceError};
use pollwright::{CustomSource, MappingState, Queue, Worker, async_trait};

use super::until_state;
use crate::support::*;

/// Blocks whichever thread waits on it, or drops it, until its sender is dropped.
struct Gate(Mutex<mpsc::Receiver<()>>);

impl Drop for Gate {
    fn drop(&mut self) {
        let _ = self.0.lock().recv();
    }
}

/// Delivers one message, whose receipt is the gate, and then blocks in `receive` or in the receipt's drop.
struct Blocker {
    gate: Mutex<Option<Gate>>,
    blocks_in_receive: bool,
}

#[async_trait]
impl Consumer for Blocker {
    type Receipt = Option<Gate>;

    fn capabilities(&self) -> ConsumerCapabilities {
        ConsumerCapabilities::new().call_timeout(millis(10))
    }

    async fn receive(&self, inbox: &mut Inbox<Self::Receipt>) -> Result<(), SourceError> {
        if let Some(gate) = self.gate.lock().take() {
            inbox.push(Message::from_body("own"), Some(gate).filter(|_| !self.blocks_in_receive));
        }
        Ok(())
    }

    async fn settle(&self, _: &Self::Receipt, _: Settlement) -> Result<(), SourceError> {
        Ok(())
    }
}

#[tokio::test]
async fn a_consumer_that_blocks_is_reported_and_stalls_neither_a_queue_nor_the_shutdown() {
    for (blocks_in_receive, recovers) in [(true, true), (false, false)] {
        let sim = Sim::new();
        let server = sim.serve().await.unwrap();
        let queue = sim.queue("orders");
        let (opener, gate) = mpsc::channel();
        let blocker = Blocker { gate: Mutex::new(Some(Gate(Mutex::new(gate)))), blocks_in_receive };
        let calls = Calls::default();
        let worker = Worker::new()
            .sdk_config(&server.sdk_config())
            .shutdown_grace(secs(2))
            .map(CustomSource::new("blocker", blocker), calls.handler(succeed))
            .map(Queue::new("orders"), calls.handler(succeed));
        let worker = worker.start().await.unwrap();
        until_state(&worker, MappingState::SourceFailing).await;
        queue.send("order");
        queue.drained().await;
        if recovers {
            drop(opener);
            calls.reach(2).await;
            until_state(&worker, MappingState::Running).await;
        }
        worker.shutdown().await.unwrap();
    }
}
