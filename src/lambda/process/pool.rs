//! One function's processes: it starts them as calls need them, lends them out, and ends the idle ones.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};
use tracing::{info, warn};

use super::Host;
use super::instance::Instance;
use super::program::Program;
use super::watch::CodeWatcher;
use crate::aws::retry_delay;

/// How long a process may be idle. The last one stays, since it may be the only one that can start.
const IDLE_LIMIT: Duration = Duration::from_secs(60);
/// More would fight for the CPU, until each took too long to start.
const MOST_STARTING: usize = 16;
const LONGEST_BACKOFF: Duration = Duration::from_secs(10);

type Borrower = oneshot::Sender<Result<Loan, String>>;

enum PoolRequest {
    Borrow(Borrower),
    Return(Box<Instance>, ProcessCondition),
}

/// What a call did to its process.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ProcessCondition {
    Untouched,
    Answered,
    /// It must be replaced, through no fault of the function.
    Unfit,
    /// It crashed, or its call was cut short.
    Lost,
}

/// Goes back to the pool when it is dropped, as a call that overruns is.
pub(super) struct Loan {
    instance: Option<Box<Instance>>,
    pub condition: ProcessCondition,
    pool: mpsc::UnboundedSender<PoolRequest>,
}

impl Loan {
    pub fn instance(&mut self) -> &mut Instance {
        self.instance.as_mut().expect("it is taken only by the drop")
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        let _ = self
            .instance
            .take()
            .map(|instance| self.pool.send(PoolRequest::Return(instance, self.condition)));
    }
}

/// Dropping it ends the processes.
pub(super) struct ProcessPool {
    requests: mpsc::UnboundedSender<PoolRequest>,
    _manager: JoinSet<()>,
}

impl ProcessPool {
    pub fn new(host: Arc<Host>, program: Arc<Program>, first: Instance, watch: Option<CodeWatcher>) -> Self {
        let (requests, inbox) = mpsc::unbounded_channel();
        let manager = PoolManager {
            host,
            program,
            watch,
            requests: requests.clone(),
            idle: [(Box::new(first), Instant::now())].into(),
            borrowers: VecDeque::new(),
            starting: JoinSet::new(),
            lent: 0,
            has_old_version_lent: false,
            failures: 0,
            is_failing_to_start: false,
        };
        let mut task = JoinSet::new();
        task.spawn(manager.run(inbox));
        Self { requests, _manager: task }
    }

    /// Waits for whichever comes first, a new process or a free one. Fails only if none runs and none starts.
    pub async fn borrow(&self) -> Result<Loan, String> {
        let (borrower, loan) = oneshot::channel();
        let _ = self.requests.send(PoolRequest::Borrow(borrower));
        loan.await.unwrap_or_else(|_| Err("the worker is stopping".into()))
    }
}

struct PoolManager {
    host: Arc<Host>,
    program: Arc<Program>,
    watch: Option<CodeWatcher>,
    requests: mpsc::UnboundedSender<PoolRequest>,
    /// With the time since which each is idle. The latest is used first, so that spare ones can end.
    idle: VecDeque<(Box<Instance>, Instant)>,
    borrowers: VecDeque<Borrower>,
    starting: JoinSet<Result<Instance, String>>,
    lent: usize,
    /// The code was edited, and calls that began before that still run.
    has_old_version_lent: bool,
    /// Failed starts and lost processes in a row.
    failures: u32,
    is_failing_to_start: bool,
}

impl PoolManager {
    async fn run(mut self, mut inbox: mpsc::UnboundedReceiver<PoolRequest>) {
        loop {
            let idle_end =
                self.idle.front().filter(|_| self.idle.len() > 1).map(|(_, since)| *since + IDLE_LIMIT);
            let wake_at = idle_end.into_iter().chain(self.watch.as_ref().map(CodeWatcher::due_at)).min();
            tokio::select! {
                biased;
                Some(Ok(started)) = self.starting.join_next() => self.started(started),
                Some(request) = inbox.recv() => match request {
                    PoolRequest::Borrow(borrower) => self.borrowers.push_back(borrower),
                    PoolRequest::Return(instance, condition) => self.returned(instance, condition),
                },
                () = sleep_until(wake_at.unwrap_or_else(Instant::now)), if wake_at.is_some() => {
                    if idle_end.is_some_and(|time| time <= Instant::now()) {
                        self.idle.pop_front();
                    }
                }
            }
            // Before each loan, since a process that has just started may have loaded half of an edit.
            self.restart_if_edited().await;
            self.lend();
            self.start_more();
        }
    }

    fn started(&mut self, result: Result<Instance, String>) {
        match result {
            Ok(instance) => {
                if std::mem::take(&mut self.is_failing_to_start) {
                    self.failures = 0;
                }
                self.idle.push_back((Box::new(instance), Instant::now()));
            }
            Err(reason) => {
                self.failures = self.failures.saturating_add(1);
                self.is_failing_to_start = true;
                let mapping = &self.program.mapping;
                let processes = self.lent + self.idle.len();
                warn!(mapping, processes, reason, "the function cannot start another process; backing off");
                if processes == 0 && self.starting.is_empty() {
                    self.borrowers.drain(..).for_each(|borrower| drop(borrower.send(Err(reason.clone()))));
                }
            }
        }
    }

    fn returned(&mut self, instance: Box<Instance>, condition: ProcessCondition) {
        self.lent -= 1;
        if self.has_old_version_lent {
            self.has_old_version_lent = self.lent > 0;
            return;
        }
        match condition {
            ProcessCondition::Lost => self.failures = self.failures.saturating_add(1),
            ProcessCondition::Answered if !self.is_failing_to_start => self.failures = 0,
            _ => {}
        }
        if matches!(condition, ProcessCondition::Untouched | ProcessCondition::Answered) {
            self.idle.push_back((instance, Instant::now()));
        }
    }

    async fn restart_if_edited(&mut self) {
        let Some(watch) = &mut self.watch else { return };
        let Some(file) = watch.edited().await else { return };
        info!(mapping = self.program.mapping, file, "the code was edited; restarting the function");
        self.idle.clear();
        self.starting = JoinSet::new();
        self.has_old_version_lent = self.lent > 0;
        self.failures = 0;
        self.is_failing_to_start = false;
        // A mistake in the edit shows at once, even if no call waits.
        self.start_one();
    }

    fn lend(&mut self) {
        self.borrowers.retain(|borrower| !borrower.is_closed());
        while !self.has_old_version_lent && !self.borrowers.is_empty() {
            let Some((instance, _)) = self.idle.pop_back() else { return };
            self.lent += 1;
            let loan = Loan {
                instance: Some(instance),
                condition: ProcessCondition::Untouched,
                pool: self.requests.clone(),
            };
            let _ = self.borrowers.pop_front().map(|borrower| borrower.send(Ok(loan)));
        }
    }

    fn start_more(&mut self) {
        let most = if self.is_failing_to_start { 1 } else { MOST_STARTING };
        while self.starting.len() < self.borrowers.len().saturating_sub(self.idle.len()).min(most) {
            self.start_one();
        }
    }

    fn start_one(&mut self) {
        let backoff = (self.failures > 0)
            .then(|| retry_delay(self.failures, LONGEST_BACKOFF, &mut fastrand::Rng::new()));
        let host = Arc::clone(&self.host);
        let program = Arc::clone(&self.program);
        self.starting.spawn(async move {
            sleep(backoff.unwrap_or_default()).await;
            Instance::start(&host, &program).await
        });
    }
}
