//! Handlers that do as the scenario says, and note each call.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use pollwright::{Failure, Outcomes, Record};
use serde::Deserialize;
use tokio::time::sleep;

use crate::history::{Clock, Fact, History};
use crate::scenario::{Exit, Outcome, Scenario, Style, secs};

#[derive(Deserialize)]
pub struct Body {
    pub record: usize,
}

/// What every worker's handlers share.
pub struct Work {
    scenario: Arc<Scenario>,
    history: History,
    state: Mutex<State>,
}

struct State {
    runs: Vec<usize>,
    /// Until then the handlers' dependency is down, and they say so in this way.
    outage: (Duration, Outcome),
    is_mended: bool,
}

impl Work {
    pub fn new(scenario: Arc<Scenario>, history: History) -> Self {
        let (runs, outage) = (vec![0; scenario.records.len()], (Duration::ZERO, Outcome::Retry));
        Self { scenario, history, state: Mutex::new(State { runs, outage, is_mended: false }) }
    }

    pub fn outage(&self, length: Duration, outcome: Outcome) {
        self.state.lock().outage = (Clock::now() + length, outcome);
    }

    /// Ends an outage. Records that can never be dead-lettered now succeed, or the source could not drain.
    pub fn mend(&self) {
        let state = &mut *self.state.lock();
        state.outage.0 = Duration::ZERO;
        state.is_mended = matches!(self.scenario.exit, Exit::Nowhere | Exit::Hold);
    }

    fn next_outcome(&self, record: usize) -> Outcome {
        let (state, (failure, times)) = (&mut *self.state.lock(), self.scenario.records[record].failure);
        if Clock::now() < state.outage.0 {
            return state.outage.1;
        }
        state.runs[record] += 1;
        if state.runs[record] <= times && !state.is_mended { failure } else { Outcome::Success }
    }

    /// The call is noted at once, and the rest is left to the future, which a frozen worker does not poll.
    pub fn call(
        self: &Arc<Self>,
        worker: usize,
        records: Vec<Record<Body>>,
    ) -> impl Future<Output = Result<Outcomes, Failure>> + use<> {
        let numbers = records.iter().map(|record| record.body.record).collect();
        let number = self.history.note(Fact::CallBegan { worker, records: numbers });
        let mut call = Call { work: Arc::clone(self), number, succeeded: None };
        let style = self.scenario.workers[worker].style;
        async move {
            let (mut outcomes, mut succeeded) = (Outcomes::new(), Vec::new());
            for record in &records {
                if outcomes.is_blocked(record) {
                    continue;
                }
                let result = call.run(record).await;
                if result.is_err() && style != Style::Itemised {
                    call.report(Vec::new());
                    result.clone()?;
                }
                succeeded.extend(result.is_ok().then_some(record.body.record));
                outcomes.set(record, result);
            }
            call.report(succeeded);
            Ok(outcomes)
        }
    }
}

struct Call {
    work: Arc<Work>,
    number: usize,
    succeeded: Option<Vec<usize>>,
}

impl Call {
    fn report(&mut self, succeeded: Vec<usize>) {
        self.succeeded = Some(succeeded);
    }

    async fn run(&mut self, delivered: &Record<Body>) -> Result<(), Failure> {
        let (work, call, record) = (&self.work, self.number, delivered.body.record);
        work.history.note(Fact::RunBegan { call, record, attempt: delivered.attempt() });
        let outcome = work.next_outcome(record);
        let takes = work.scenario.records[record].takes;
        sleep(if outcome == Outcome::Hang { secs(3600) } else { takes }).await;
        work.history.note(Fact::RunEnded { call, record, outcome });
        match outcome {
            Outcome::Success => Ok(()),
            Outcome::Retry | Outcome::Hang => Err(Failure::retry("it broke")),
            Outcome::RetryAfter => Err(Failure::retry_after(RETRY_AFTER, "not yet")),
            Outcome::Reject => Err(Failure::reject("it is invalid")),
            Outcome::Unavailable => Err(Failure::unavailable("it is down")),
            Outcome::Panic => {
                self.report(Vec::new());
                // Unlike `panic!`, this prints nothing.
                std::panic::resume_unwind(Box::new("a bug"))
            }
        }
    }
}

pub const RETRY_AFTER: Duration = secs(7);

impl Drop for Call {
    fn drop(&mut self) {
        self.work.history.note(Fact::CallEnded { call: self.number, succeeded: self.succeeded.take() });
    }
}
