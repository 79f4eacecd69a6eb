//! One call to a function, from the wait for a process to its line in the log.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use tokio::sync::MutexGuard;
use tokio::time::{Instant, timeout};
use tracing::info;

use super::instance::Instance;
use super::pool::{Loan, ProcessCondition, ProcessPool};
use super::program::{Program, cannot_start};
use super::watch::CodeWatcher;
use super::{Host, Purpose};
use crate::lambda::context::InvocationContext;
use crate::lambda::function::Invoke;
use crate::record::{Error, Failure, Signals};

pub(super) struct Caller {
    host: Arc<Host>,
    program: Arc<Program>,
    pool: ProcessPool,
}

impl Caller {
    pub async fn start(host: &Arc<Host>, program: Program) -> Result<Self, Error> {
        let failed = |problem: String| cannot_start(&program.mapping, &problem);
        let watch =
            (host.purpose == Purpose::Watch).then(|| CodeWatcher::new(program.code.clone())).transpose();
        let watch = watch.map_err(failed)?;
        let first = Instance::start(host, &program).await.map_err(failed)?;
        let host = Arc::clone(host);
        let program = Arc::new(program);
        Ok(Self {
            pool: ProcessPool::new(Arc::clone(&host), Arc::clone(&program), first, watch),
            host,
            program,
        })
    }

    async fn ready_process(&self) -> Result<(Loan, Option<MutexGuard<'_, ()>>), Failure> {
        loop {
            let loan = self.pool.borrow().await;
            let mut loan = loan
                .map_err(|problem| Failure::unavailable(format!("the function cannot start: {problem}")))?;
            let turn = self.host.turn(&self.program).await;
            if loan.instance().is_fit().await {
                return Ok((loan, turn));
            }
            loan.condition = ProcessCondition::Unfit;
        }
    }
}

#[async_trait]
impl Invoke for Caller {
    async fn invoke(&self, event: Vec<u8>, source_arn: &str, signals: &Signals) -> Result<Bytes, Failure> {
        // As in Lambda, the wait for a process is not the function's time.
        let mut waiting = pin!(self.ready_process());
        let (mut loan, _turn) = loop {
            let ready = timeout(signals.timeout() / 4, &mut waiting).await;
            signals.restart_clock();
            if let Ok(ready) = ready {
                break ready?;
            }
        };
        let context = InvocationContext::new(&self.program.identity, source_arn, signals);
        loan.condition = ProcessCondition::Lost;
        let mut report = InvocationReport {
            mapping: &self.program.mapping,
            request_id: context.request_id.clone(),
            began: Instant::now(),
            start_time: loan.instance().start_time.take(),
            loan,
        };
        let answer = report.loan.instance().invoke(event, context).await?;
        report.loan.condition = ProcessCondition::Answered;
        Ok(answer?)
    }
}

/// Logs what Lambda's REPORT line has, however the call ends.
struct InvocationReport<'a> {
    mapping: &'a str,
    request_id: String,
    began: Instant,
    start_time: Option<Duration>,
    loan: Loan,
}

impl Drop for InvocationReport<'_> {
    fn drop(&mut self) {
        let millis = |time: Duration| time.as_micros() as f64 / 1000.0;
        info!(
            mapping = self.mapping,
            request_id = self.request_id,
            duration_ms = millis(self.began.elapsed()),
            cold_start = self.start_time.is_some(),
            init_duration_ms = self.start_time.map(millis),
            max_memory_mb = self.loan.instance().peak_mib(),
            "the function's call ended"
        );
    }
}
