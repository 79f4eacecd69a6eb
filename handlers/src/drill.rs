//! Handlers that do as each message says, for rehearsing failures and load on your own queues.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use parking_lot::Mutex;
use pollwright::{BatchHandler, Change, Failure, Handler, Outcomes, Record, async_trait};
use serde::{Deserialize, Serialize};

/// The body of a drill message. Other fields are ignored.
#[derive(Debug, Deserialize)]
pub struct Orders {
    /// Names the record in the log.
    pub id: String,
    /// Awaits this long. A batch awaits its longest.
    #[serde(default)]
    pub sleep_ms: u64,
    /// Blocks the thread this long.
    #[serde(default)]
    pub block_ms: u64,
    /// The first so many calls for this id in this process ask for a retry.
    #[serde(default)]
    pub fail_times: u32,
    /// Rejects the record.
    #[serde(default)]
    pub reject: bool,
    /// Says that a dependency is down.
    #[serde(default)]
    pub unavailable: bool,
    /// Kills the worker's process.
    #[serde(default)]
    pub abort: bool,
    /// Panics, which in a batch fails the whole call.
    #[serde(default)]
    pub panic: bool,
}

/// Both `drill` and `drill_batch`.
#[derive(Debug, Default)]
pub struct Drill {
    log: Option<File>,
    outage_file: Option<PathBuf>,
    calls_by_id: Mutex<HashMap<String, u32>>,
}

impl Drill {
    /// Appends a line to `log` as each record starts and ends. While `outage_file` exists, every
    /// record asks for a retry.
    pub fn new(log: Option<&Path>, outage_file: Option<PathBuf>) -> io::Result<Self> {
        let open = |path: &Path| {
            let named = |error: io::Error| {
                io::Error::new(error.kind(), format!("cannot open {}: {error}", path.display()))
            };
            File::options().create(true).append(true).open(path).map_err(named)
        };
        Ok(Self { log: log.map(open).transpose()?, outage_file, ..Self::default() })
    }

    /// Takes the two files from `DRILL_LOG` and `DRILL_OUTAGE_FILE`.
    pub fn from_env() -> io::Result<Self> {
        let path = |name| std::env::var_os(name).filter(|path| !path.is_empty()).map(PathBuf::from);
        Self::new(path("DRILL_LOG").as_deref(), path("DRILL_OUTAGE_FILE"))
    }

    fn start<'a>(&'a self, record: &'a Record<Orders>, batch: usize) -> Run<'a> {
        let orders = &record.body;
        let must_fail = orders.fail_times > 0 && {
            let mut calls_by_id = self.calls_by_id.lock();
            let calls = calls_by_id.entry(orders.id.clone()).or_default();
            *calls = calls.saturating_add(1);
            *calls <= orders.fail_times
        };
        let run = Run { drill: self, record, batch, must_fail, ending: "fail" };
        run.log("start");
        run
    }
}

/// One record's turn. It logs its end when dropped, so a panic or a timeout is logged too.
struct Run<'a> {
    drill: &'a Drill,
    record: &'a Record<Orders>,
    batch: usize,
    must_fail: bool,
    ending: &'static str,
}

impl Run<'_> {
    fn work(&self) -> Result<(), Failure> {
        let orders = &self.record.body;
        if orders.block_ms > 0 {
            std::thread::sleep(Duration::from_millis(orders.block_ms));
        }
        if self.drill.outage_file.as_ref().is_some_and(|file| file.exists()) {
            return Err(Failure::retry("drill: an outage"));
        }
        if orders.unavailable {
            return Err(Failure::unavailable("drill: told to be unavailable"));
        }
        if orders.abort {
            std::process::abort();
        }
        assert!(!orders.panic, "drill: told to panic");
        match (self.must_fail, orders.reject) {
            (true, _) => Err(Failure::retry("drill: told to fail")),
            (_, true) => Err(Failure::reject("drill: told to reject")),
            _ => Ok(()),
        }
    }

    fn end(mut self, succeeded: bool) {
        self.ending = if succeeded { "ok" } else { "fail" };
    }

    fn log(&self, event: &str) {
        #[derive(Serialize)]
        struct Line<'a> {
            event: &'a str,
            id: &'a str,
            attempt: u32,
            batch: usize,
            at_ms: u128,
        }
        let Some(mut log) = self.drill.log.as_ref() else { return };
        let at_ms = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis();
        let line = Line {
            event,
            id: &self.record.body.id,
            attempt: self.record.attempt(),
            batch: self.batch,
            at_ms,
        };
        let line = serde_json::to_string(&line).expect("strings and numbers always serialise") + "\n";
        if let Err(error) = log.write_all(line.as_bytes()) {
            tracing::warn!(%error, "cannot write the drill log");
        }
    }
}

impl Drop for Run<'_> {
    fn drop(&mut self) {
        self.log(self.ending);
    }
}

async fn sleep(ms: u64) {
    if ms > 0 {
        tokio::time::sleep(Duration::from_millis(ms)).await;
    }
}

#[async_trait]
impl Handler<Orders> for Drill {
    async fn handle(&self, record: Record<Orders>) -> Result<(), Failure> {
        let run = self.start(&record, 1);
        sleep(record.body.sleep_ms).await;
        let result = run.work();
        run.end(result.is_ok());
        result
    }
}

/// `drill_table`, which does as each new item of a table says, and passes over removals.
#[derive(Debug)]
pub struct TableDrill(pub Arc<Drill>);

#[async_trait]
impl Handler<Change<Orders>> for TableDrill {
    async fn handle(&self, record: Record<Change<Orders>>) -> Result<(), Failure> {
        let attempt = record.attempt();
        let Some(orders) = record.body.new else { return Ok(()) };
        self.0.handle(Record::new(orders).with_attempt(attempt)).await
    }
}

#[async_trait]
impl BatchHandler<Orders> for Drill {
    async fn handle_batch(&self, records: Vec<Record<Orders>>) -> Result<Outcomes, Failure> {
        let size = records.len();
        let mut outcomes = Outcomes::all_ok();
        // A record with a key starts only in its turn, since one ahead of it may yet fail.
        let mut keys = HashSet::with_capacity(size);
        let leaders = records.iter().map(|record| record.ordering_key().is_none_or(|key| keys.insert(key)));
        let started: Vec<_> = records
            .iter()
            .zip(leaders)
            .map(|(record, leads)| leads.then(|| self.start(record, size)))
            .collect();
        sleep(records.iter().map(|record| record.body.sleep_ms).max().unwrap_or(0)).await;

        // A panic fails every record, so the one that panics goes before any can log a success.
        let mut turns: Vec<_> = records.iter().zip(started).collect();
        turns.sort_by_key(|(record, _)| !record.body.panic);
        for (record, run) in turns {
            let result = if outcomes.is_blocked(record) {
                Err(Failure::retry("drill: behind a failure"))
            } else {
                let run = run.unwrap_or_else(|| self.start(record, size));
                let result = run.work();
                run.end(result.is_ok());
                result
            };
            if result.is_err() {
                outcomes.set(record, result);
            }
        }
        Ok(outcomes)
    }
}
