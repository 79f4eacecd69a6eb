//! The queue or stream of a run: how it is made, fed, reshaped and mapped.

use std::sync::Arc;

use fastrand::Rng;
use md5::{Digest, Md5};
use pollwright::sim::{NewMessage, Sim, SimQueue, SimStream};
use pollwright::{Mapping, OnExhausted, Queue, StartingPosition, Stream};
use prost::encoding::{bytes, string, uint64};

use crate::history::{Fact, History, Place};
use crate::scenario::{Exit, Kind, Scenario, WorkerPlan};

const CONSUMER: &str = "app";
const MOST_OPEN_SHARDS: usize = 6;

pub struct Source {
    scenario: Arc<Scenario>,
    history: History,
    service: Service,
    pub dead_letters: SimQueue,
    records_put: usize,
}

enum Service {
    Queue(SimQueue),
    /// With its open shards from the lowest hashes to the highest, and its counts of shards and puts.
    Stream {
        stream: SimStream,
        open: Vec<usize>,
        shards: usize,
        puts: usize,
    },
}

impl Source {
    pub fn new(sim: &Sim, scenario: Arc<Scenario>, history: History) -> Self {
        let (suffix, shards) = (if scenario.kind == Kind::Fifo { ".fifo" } else { "" }, scenario.shards);
        let queue = || sim.queue(&format!("jobs{suffix}")).with_visibility_timeout(scenario.visibility);
        let service = match (scenario.kind, scenario.exit) {
            (Kind::Stream, _) => Service::Stream {
                stream: sim.stream("jobs", shards),
                open: (0..shards).collect(),
                shards,
                puts: 0,
            },
            (_, Exit::RedrivePolicy { max_receives, .. }) => {
                Service::Queue(queue().with_redrive(max_receives))
            }
            _ => Service::Queue(queue()),
        };
        Self {
            scenario,
            history,
            service,
            dead_letters: sim.queue(&format!("jobs-dlq{suffix}")),
            records_put: 0,
        }
    }

    pub fn mapping(&self, plan: &WorkerPlan) -> Mapping {
        // The two builders have these methods in common, but no trait.
        macro_rules! tuned {
            ($mapping:expr) => {{
                let mapping = ($mapping.concurrency(plan.concurrency).breaker(plan.breaker))
                    .batch_size(plan.batch_size)
                    .batching_window(plan.batching_window)
                    .handler_timeout(plan.handler_timeout)
                    .backoff(plan.backoff, plan.backoff * 4);
                let mapping =
                    plan.rate_limit.into_iter().fold(mapping, |mapping, rate| mapping.rate_limit(rate));
                match self.scenario.exit {
                    Exit::Hold => mapping.on_exhausted(OnExhausted::Hold),
                    Exit::DeadLetter { max_attempts } => {
                        mapping.dead_letter(self.dead_letters.arn()).max_attempts(max_attempts)
                    }
                    Exit::Nowhere | Exit::RedrivePolicy { .. } => mapping,
                }
                .into()
            }};
        }
        match &self.service {
            Service::Queue(queue) => {
                let is_native = matches!(self.scenario.exit, Exit::RedrivePolicy { is_native: true, .. });
                tuned!(
                    Queue::new(queue.url()).native_redrive(is_native).filter(r#"{"body":{"wanted":[true]}}"#)
                )
            }
            Service::Stream { stream, .. } => {
                let stream = (Stream::new(stream.arn()).consumer(CONSUMER).fan_out(plan.fan_out))
                    .starting_position(StartingPosition::TrimHorizon)
                    .parallelism(plan.parallelism)
                    .filter(r#"{"data":{"wanted":[true]}}"#);
                tuned!(self.scenario.max_record_age.into_iter().fold(stream, Stream::max_record_age))
            }
        }
    }

    /// Puts the next so many records, if there are any left.
    pub fn put(&mut self, count: usize) {
        let scenario = &*self.scenario;
        let numbers: Vec<usize> = (self.records_put..scenario.records.len()).take(count).collect();
        self.records_put += numbers.len();
        let key = |record: usize| scenario.records[record].key.as_deref();
        match &mut self.service {
            Service::Queue(queue) => {
                for record in numbers {
                    queue.send(
                        key(record)
                            .into_iter()
                            .fold(NewMessage::new(scenario.body(record)), NewMessage::group),
                    );
                    self.history.note(Fact::Put { record, place: None });
                }
            }
            // Neighbours with the same key travel in one KPL aggregate.
            Service::Stream { stream, puts, .. } => {
                for records in numbers
                    .chunk_by(|&a, &b| key(a).is_some() && key(a) == key(b))
                    .flat_map(|run| run.chunks(4))
                {
                    let bodies = records.iter().map(|&record| scenario.body(record).into_bytes());
                    let data = match (records.len(), key(records[0])) {
                        (2.., Some(key)) => aggregate(key, bodies),
                        _ => bodies.flatten().collect(),
                    };
                    let shard = stream.put(key(records[0]), data);
                    *puts += 1;
                    for (part, &record) in (0..).zip(records) {
                        let part = (Some(&record) != records.last()).then_some(part);
                        let place = Some(Place { shard, sequence: format!("49{puts:054}"), part });
                        self.history.note(Fact::Put { record, place });
                    }
                }
            }
        }
    }

    /// Splits or merges a stream's shards.
    pub fn reshard(&mut self, rng: &mut Rng) {
        let Service::Stream { stream, open, shards, .. } = &mut self.service else { return };
        let place = rng.usize(..open.len());
        if place > 0 && rng.bool() {
            stream.merge(open[place - 1], open[place]);
            open.splice(place - 1..=place, [*shards]);
            *shards += 1;
        } else if open.len() < MOST_OPEN_SHARDS {
            stream.split(open[place]);
            open.splice(place..=place, [*shards, *shards + 1]);
            *shards += 2;
        } else {
            return;
        }
        self.history.note(Fact::Resharded);
    }

    /// Makes a standard queue deliver again all that is in flight.
    pub fn duplicate(&self) {
        if let (Service::Queue(queue), Kind::Standard) = (&self.service, self.scenario.kind) {
            self.history.note(Fact::Duplicated { record: None });
            queue.reveal();
        }
    }

    pub fn is_drained(&self) -> bool {
        match &self.service {
            Service::Queue(queue) => queue.is_empty(),
            Service::Stream { stream, .. } => stream.is_drained(CONSUMER),
        }
    }
}

fn aggregate(key: &str, bodies: impl Iterator<Item = Vec<u8>>) -> Vec<u8> {
    let mut message = Vec::new();
    string::encode(1, &key.to_owned(), &mut message);
    for body in bodies {
        let mut record = Vec::new();
        uint64::encode(1, &0, &mut record);
        bytes::encode(3, &body, &mut record);
        bytes::encode(3, &record, &mut message);
    }
    [&[0xF3, 0x89, 0x9A, 0xC2], &message[..], &Md5::digest(&message)].concat()
}
