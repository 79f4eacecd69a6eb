//! A table's stream, on the simulator.

mod changes;
mod commands;
mod functions;
mod reading;
mod shards;
mod starting;
mod weather;

use std::collections::BTreeMap;

use pollwright::sim::{Sim, SimTable};
use pollwright::{
    Change, Failure, Handle, Handler, Record, StartingPosition, StreamLetter, TableStream, Text, Worker,
};
use serde::{Deserialize, Serialize};

use crate::support::{Call, Calls, PanicGuard};

const CONSUMER: &str = "app";

/// An item whose key is the first letter of its word.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Entry {
    id: String,
    word: String,
}

fn mapping() -> TableStream {
    TableStream::new("orders").consumer(CONSUMER).starting_position(StartingPosition::TrimHorizon)
}

/// A simulator with one table. A call's body is the word of the new item.
struct Rig {
    sim: Sim,
    table: SimTable,
    calls: Calls,
    _panics: PanicGuard,
}

impl Rig {
    fn new(shards: usize) -> Self {
        Self::on(Sim::new(), shards)
    }

    fn on(sim: Sim, shards: usize) -> Self {
        Self { table: sim.table("orders", shards), sim, calls: Calls::default(), _panics: PanicGuard::new() }
    }

    /// The same table and calls, as a worker on a connection of its own sees them.
    fn machine(&self) -> Self {
        Self { calls: self.calls.clone(), ..Self::on(self.sim.connection(), 1) }
    }

    fn put(&self, words: &str) {
        for word in words.split_whitespace() {
            self.table.put(&Entry { id: word[..1].into(), word: word.into() });
        }
    }

    /// Puts `a0`, `b0` and so on, for 26 items and each number.
    fn put_rounds(&self, numbers: std::ops::Range<usize>) {
        numbers.for_each(|number| ('a'..='z').for_each(|key| self.put(&format!("{key}{number}"))));
    }

    fn worker<F>(&self, mapping: TableStream, behaviour: impl Fn(Call) -> F + Send + Sync + 'static) -> Worker
    where
        F: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        let inner = std::sync::Arc::new(self.calls.handler(behaviour));
        Worker::new().map(mapping, move |record: Record<Change<Entry>>| {
            let inner = inner.clone();
            async move {
                let word = Text(record.body.new_item()?.word.clone());
                inner.handle(Record::new(word).with_attempt(record.attempt())).await
            }
        })
    }

    async fn start<F>(
        &self,
        mapping: TableStream,
        behaviour: impl Fn(Call) -> F + Send + Sync + 'static,
    ) -> Handle
    where
        F: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        self.sim.start(self.worker(mapping, behaviour)).await.unwrap()
    }

    async fn start_error(&self, mapping: TableStream) -> String {
        self.sim.start(self.worker(mapping, crate::support::succeed)).await.unwrap_err().to_string()
    }

    async fn drained(&self) {
        self.table.drained(CONSUMER).await;
    }

    fn letters(&self) -> Vec<StreamLetter> {
        let messages = self.sim.queue("failed").messages();
        messages.iter().map(|message| serde_json::from_str(&message.body).unwrap()).collect()
    }

    /// Checks that these rounds ran in each item's order with no gap, and returns how many changes ran again.
    fn repeats_in_rounds(&self, rounds: usize) -> usize {
        let mut next = BTreeMap::new();
        for word in self.calls.bodies() {
            let (id, number) = word.split_at(1);
            let number: usize = number.parse().unwrap();
            assert!(number <= next.insert(id.to_owned(), number + 1).unwrap_or(0), "{word} ran too early");
        }
        assert_eq!(Vec::from_iter(next.into_values()), [rounds; 26]);
        self.calls.count() - 26 * rounds
    }
}

fn hours(count: u64) -> std::time::Duration {
    std::time::Duration::from_hours(count)
}

fn losses(worker: &Handle) -> u64 {
    worker.health().mappings[0].data_losses
}
