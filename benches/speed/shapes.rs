//! The `shapes` scenario: each way to write a handler, beside a plain async function.
//!
//! The source is in memory, so no request hides a handler's own cost.

use std::sync::Arc;

use pollwright::{
    CustomSource, Failure, Handler, Outcomes, Record, Worker, blocking, capturing, from_layer, from_service,
    with_state,
};
use serde::{Deserialize, Serialize};
use tower::service_fn;
use tower::timeout::TimeoutLayer;

use crate::consumers::{Job, work};
use crate::own_source::{Load, drain};
use crate::trial::{heading_beside, quantile, row, spread};

const MESSAGES: usize = 100_000;
const ROUNDS: usize = 5;

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub enum Shape {
    #[default]
    Function,
    WithState,
    Capturing,
    Boxed,
    Blocking,
    Service,
    TowerLayer,
    /// Each record gets an outcome of its own, and all have one id.
    BatchOf1000,
}

async fn handle(job: Record<Job>) -> Result<(), Failure> {
    work(job.body).await;
    Ok(())
}

async fn handle_batch(jobs: Vec<Record<Job>>) -> Result<Outcomes, Failure> {
    let mut outcomes = Outcomes::new();
    jobs.iter().for_each(|job| outcomes.set(job, Ok(())));
    Ok(outcomes)
}

impl Shape {
    pub fn worker(self, source: CustomSource) -> Worker {
        let worker = Worker::new();
        let state = Arc::new(0_u64);
        match self {
            Self::Function => worker.map(source, handle),
            Self::WithState => worker.map(source, with_state(state, |_, job| handle(job))),
            Self::Capturing => {
                let closure = async move |job: Record<Job>| {
                    std::hint::black_box(&state);
                    handle(job).await
                };
                worker.map(source, capturing(closure))
            }
            Self::Boxed => worker.map(source, Box::new(handle) as Box<dyn Handler<Job>>),
            Self::Blocking => worker.map(source, blocking(|_: Record<Job>| Ok(()))),
            Self::Service => worker.map(source, from_service(service_fn(handle))),
            Self::TowerLayer => {
                let timeout = TimeoutLayer::new(std::time::Duration::from_secs(5));
                worker.layer(from_layer(timeout)).map(source, handle)
            }
            Self::BatchOf1000 => worker.map_batch(source.batch_size(1000).concurrency(2), handle_batch),
        }
    }
}

pub async fn shapes() {
    use Shape::{BatchOf1000, Blocking, Boxed, Capturing, Function, Service, TowerLayer, WithState};
    heading_beside(
        &format!("shapes: CPU a message in µs; {MESSAGES} messages; median of {ROUNDS}"),
        "function",
    );
    for shape in [WithState, Capturing, Boxed, Blocking, Service, TowerLayer, BatchOf1000] {
        let mut results = [Vec::new(), Vec::new()];
        for _ in 0..ROUNDS {
            for (shape, results) in [shape, Function].into_iter().zip(&mut results) {
                let [_, cpu_us, _] = drain(Load { shape, messages: MESSAGES, ..Load::default() }).await;
                results.push(cpu_us);
            }
        }
        row(&format!("{shape:?}"), results.clone().map(|rounds| quantile(rounds, 0.5)));
        spread(results);
    }
}
