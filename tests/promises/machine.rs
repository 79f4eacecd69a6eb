//! One worker, on a machine that can be frozen or killed.

use std::future::poll_fn;
use std::sync::{Arc, OnceLock};
use std::task::{Poll, Waker};
use std::time::Duration;

use aws_smithy_runtime_api::client::http::{SharedHttpConnector, http_client_fn};
use futures_util::FutureExt;
use parking_lot::Mutex;
use pollwright::{Handle, Mapping, MappingState, Record, Worker};

use crate::handlers::{Body, Work};
use crate::history::{Clock, Fact, History, Turn};
use crate::network::Wire;
use crate::scenario::{Scenario, Style};

/// A task that is polled this often while no time passes would hang the run, and on a real clock waste a core.
const SPINNING: usize = 20_000;

/// While it is off, none of the worker's tasks is polled. They find later that time has gone by.
#[derive(Clone, Default)]
struct Cpu(Arc<Mutex<Option<Vec<Waker>>>>);

impl Cpu {
    fn run<F: Future>(&self, task: F) -> impl Future<Output = F::Output> + use<F> {
        let (cpu, mut task, mut polls) = (self.clone(), Box::pin(task), (Duration::ZERO, 0));
        poll_fn(move |cx| {
            if let Some(waiting) = &mut *cpu.0.lock() {
                waiting.push(cx.waker().clone());
                return Poll::Pending;
            }
            polls = (Clock::now(), if polls.0 == Clock::now() { polls.1 + 1 } else { 0 });
            assert!(polls.1 < SPINNING, "the worker spins");
            task.as_mut().poll(cx)
        })
    }
}

pub struct Machine {
    pub worker: usize,
    history: History,
    cpu: Cpu,
    handle: Arc<OnceLock<Handle>>,
    life: tokio::task::JoinHandle<()>,
    pub is_leaving: bool,
    pub is_paused: bool,
    pub frozen_until: Option<Duration>,
}

impl Machine {
    pub fn start(
        scenario: &Scenario,
        mapping: Mapping,
        wire: Wire,
        work: Arc<Work>,
        history: History,
    ) -> Self {
        let (worker, plan, cpu) = (wire.worker, &scenario.workers[wire.worker], Cpu::default());
        let handlers_cpu = cpu.clone();
        let call = move |records| handlers_cpu.run(work.call(worker, records));
        let program = Worker::new().shutdown_grace(plan.grace).max_buffer(scenario.max_buffer);
        let program = match plan.style {
            Style::Single => program
                .map(mapping, move |record: Record<Body>| call(vec![record]).map(|result| result.map(drop))),
            _ => program.map_batch(mapping, call),
        };

        let (sim, connector) = (wire.network.sim.clone(), SharedHttpConnector::new(wire));
        let config =
            sim.sdk_config().into_builder().http_client(http_client_fn(move |_, _| connector.clone()));
        let (handle, engines_cpu) = (Arc::new(OnceLock::new()), cpu.clone());
        let life = tokio::spawn({
            let (history, slot) = (history.clone(), Arc::clone(&handle));
            async move {
                let note = |turn| _ = history.note(Fact::Worker { worker, turn });
                let schedule = Arc::new(move |task| engines_cpu.run(task).boxed());
                match sim.start_rigged(program, config.build(), schedule).await {
                    Err(error) => note(Turn::NeverStarted(error.to_string())),
                    Ok(handle) => {
                        note(Turn::Started);
                        note(Turn::Exited(
                            slot.get_or_init(|| handle).wait().await.map_err(|error| error.to_string()),
                        ));
                    }
                }
            }
        });
        Self { worker, history, cpu, handle, life, is_leaving: false, is_paused: false, frozen_until: None }
    }

    pub fn is_gone(&self) -> bool {
        self.life.is_finished()
    }

    /// It has started, and is not frozen.
    pub fn is_awake(&self) -> bool {
        self.handle.get().is_some() && self.frozen_until.is_none() && !self.is_gone()
    }

    pub fn is_at_rest(&self) -> bool {
        let health = self.handle.get().map(|handle| handle.health().mappings.remove(0));
        health.is_some_and(|health| health.held == 0 && health.state != MappingState::SourceFailing)
    }

    fn note(&self, turn: Turn) -> &Handle {
        self.history.note(Fact::Worker { worker: self.worker, turn });
        self.handle.get().expect("the worker has started")
    }

    pub fn signal(&mut self) {
        if !std::mem::replace(&mut self.is_leaving, true) {
            let handle = self.note(Turn::Signalled).clone();
            tokio::spawn(async move { handle.shutdown().await });
        }
    }

    pub fn toggle_pause(&mut self) {
        self.is_paused ^= true;
        if self.is_paused { self.note(Turn::Paused).pause() } else { self.note(Turn::Resumed).resume() }
    }

    pub fn freeze(&mut self, time: Duration) {
        self.note(Turn::Frozen);
        (*self.cpu.0.lock(), self.frozen_until) = (Some(Vec::new()), Some(Clock::now() + time));
    }

    pub fn thaw(&mut self) {
        self.note(Turn::Thawed);
        self.frozen_until = None;
        self.cpu.0.lock().take().into_iter().flatten().for_each(Waker::wake);
    }

    /// To all others, a worker that is frozen for good is dead.
    pub fn kill(self) {
        self.note(Turn::Killed);
        *self.cpu.0.lock() = Some(Vec::new());
        self.life.abort();
    }

    pub fn note_health(&self) {
        if let Some(handle) = self.handle.get().filter(|_| self.is_awake()) {
            let health = handle.health().mappings.remove(0);
            let (worker, is_live, state, held) = (self.worker, health.is_live, health.state, health.held);
            self.history.note(Fact::Health { worker, is_live, state, held });
        }
    }
}
