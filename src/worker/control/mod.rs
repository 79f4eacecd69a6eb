//! The worker's side of the control table. It runs beside the mappings, which never wait for it.

mod meter;

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until};
use tracing::{info, warn};

use self::meter::MappingMeter;
use super::MappingHandle;
use super::steering::{MappingCommand, Pauser};
use crate::aws::{Clients, ErrorKind};
use crate::control::{
    ControlError, ControlTable, MappingOverrides, Override, Overrides, ROUND, WorkerReport, host_name,
};
use crate::record::Error;

/// After a change, the report waits this long, so that it can already tell of a skip's dead letter.
const TIME_TO_OBEY: Duration = Duration::from_millis(500);
/// How often the log repeats that the table fails.
const REMINDER: Duration = Duration::from_mins(5);

pub(super) struct ControlAgent {
    table: Arc<ControlTable>,
    worker: String,
    mappings: Vec<(MappingHandle, MappingMeter)>,
    overrides: Overrides,
    /// The overrides have never been read. The fleet may be paused, so this worker is.
    awaits_overrides: bool,
    started_at: Instant,
    /// This worker has created the table, and has yet to set its time to live.
    is_table_new: bool,
    complained_at: Option<Instant>,
    rng: fastrand::Rng,
}

impl ControlAgent {
    /// Reads the overrides, and leaves them with the mappings, whose loops have not begun. Only a fault that
    /// needs an operator, such as a missing permission, stops the start.
    pub async fn start(
        clients: &mut Clients,
        address: &str,
        mappings: &[MappingHandle],
    ) -> Result<Self, Error> {
        let mut agent = Self {
            table: Arc::new(ControlTable::new(clients, address)?),
            // Every task of a service may have the same host name and process id.
            worker: format!("{}-{:06x}", host_name(), clients.rng.u32(..1 << 24)),
            mappings: mappings.iter().map(|mapping| (mapping.clone(), MappingMeter::new(mapping))).collect(),
            overrides: Overrides::default(),
            awaits_overrides: false,
            started_at: Instant::now(),
            is_table_new: false,
            complained_at: None,
            rng: clients.rng.fork(),
        };
        info!(table = address, worker = agent.worker, "reporting to the control table");
        match agent.table.overrides().await {
            Ok(overrides) => _ = agent.obey(overrides),
            // The first round creates it.
            Err(ControlError::Call { kind: ErrorKind::Missing, .. }) => {}
            Err(ControlError::Call { kind, message }) if !kind.is_retryable() => {
                return Err(Error::aws(message));
            }
            Err(_) => agent.set_awaiting(true),
        }
        Ok(agent)
    }

    fn set_awaiting(&mut self, is_awaiting: bool) {
        if std::mem::replace(&mut self.awaits_overrides, is_awaiting) != is_awaiting {
            for (mapping, _) in &self.mappings {
                mapping.send(MappingCommand::Pause(Pauser::UnknownOverrides, is_awaiting));
            }
        }
    }

    /// Deletes this worker's row, so that nobody waits for it to obey. If that fails, the row expires.
    pub fn farewell(&self) -> impl Future<Output = ()> + Send + use<> {
        let table = Arc::clone(&self.table);
        let worker = self.worker.clone();
        async move { _ = table.delete_report(&worker).await }
    }

    /// Each round makes two calls, and retries none.
    pub async fn run(mut self) {
        // DynamoDB limits writes by the second, so workers that start together must not stay in step.
        let mut gap = ROUND.mul_f64(0.2 + 0.8 * self.rng.f64());
        loop {
            let mut next_round = Instant::now() + std::mem::replace(&mut gap, ROUND);
            let result = self.round().await;
            if result.as_ref().is_err_and(|error| error.kind() == Some(ErrorKind::Throttled)) {
                next_round += ROUND.mul_f64(0.5 * self.rng.f64());
            }
            match result {
                Ok(()) if self.complained_at.take().is_some() => info!("the control table works again"),
                Ok(()) => {}
                Err(error) => self.complain(&error.to_string()),
            }
            sleep_until(next_round).await;
        }
    }

    async fn round(&mut self) -> Result<(), ControlError> {
        let read = match self.table.overrides().await {
            Err(error) if error.kind() == Some(ErrorKind::Missing) => {
                self.set_awaiting(false);
                return self.create_table().await;
            }
            // Deleting a table by mistake must not resume a fleet.
            Ok(overrides) if overrides.revision == 0 && self.overrides.revision > 0 => {
                let message = format!("the overrides have been deleted from {}", self.table.label());
                Err(ControlError::Unreadable { message, is_newer: false })
            }
            read => read,
        };
        if let Ok(overrides) = &read {
            let has_changed = self.obey(overrides.clone());
            self.set_awaiting(false);
            if has_changed {
                sleep(TIME_TO_OBEY).await;
            }
        } else {
            let mut overrides = self.overrides.clone();
            overrides.drop_old_skips(self.table.now_ms());
            self.obey(overrides);
        }
        // An operator learns from this that the worker is there, and is not obeying.
        let report = self.report().await;
        let written = self.table.write_report(&report).await;
        if written.is_ok() && std::mem::take(&mut self.is_table_new) {
            self.table.expire_old_reports().await;
        }
        read.and(written)
    }

    async fn create_table(&mut self) -> Result<(), ControlError> {
        match self.table.create().await {
            Ok(()) => {
                info!("created {}", self.table.label());
                self.is_table_new = true;
                Ok(())
            }
            // It is being created.
            Err(error) if error.kind == ErrorKind::Busy => Ok(()),
            Err(error) => Err(self.table.failed("dynamodb:CreateTable")(error)),
        }
    }

    /// True if anything has changed for this worker.
    fn obey(&mut self, overrides: Overrides) -> bool {
        let mut has_changed = false;
        for (mapping, _) in &self.mappings {
            let before = self.overrides.of(mapping.name());
            let after = overrides.of(mapping.name());
            if before != after {
                log_changes(mapping.name(), &before, &after);
                let is_paused = after.is_paused();
                mapping.send(MappingCommand::Override {
                    is_paused,
                    limits: after.limits(),
                    skips: after.skips,
                });
                has_changed = true;
            }
        }
        self.overrides = overrides;
        has_changed
    }

    async fn report(&mut self) -> WorkerReport {
        let mut mappings = Vec::new();
        for (mapping, meter) in &mut self.mappings {
            mappings.extend(meter.report(mapping).await);
        }
        let mut report = WorkerReport {
            worker: self.worker.clone(),
            release: env!("CARGO_PKG_VERSION").into(),
            uptime_seconds: self.started_at.elapsed().as_secs(),
            written_at_ms: self.table.now_ms(),
            revision: self.overrides.revision,
            mappings,
        };
        report.trim();
        report
    }

    fn complain(&mut self, reason: &str) {
        if self.complained_at.is_none_or(|time| time.elapsed() >= REMINDER) {
            self.complained_at = Some(Instant::now());
            let outcome = if self.awaits_overrides {
                "this worker stays paused until it has read the overrides"
            } else {
                "consuming goes on, under the last overrides that were read"
            };
            warn!(reason, "the control table fails; {outcome}");
        }
    }
}

fn log_changes(mapping: &str, before: &MappingOverrides, after: &MappingOverrides) {
    for ((key, before), (_, after)) in before.keys().into_iter().zip(after.keys()) {
        let was_set = before.as_ref().is_some_and(|change| change.value.is_some());
        match after {
            after if after == before => {}
            Some(Override { value: Some(value), by, .. }) => {
                warn!(mapping, key, %value, by, "an override is in force")
            }
            lifted if was_set => {
                info!(mapping, key, by = lifted.map(|change| change.by), "an override was lifted")
            }
            _ => {}
        }
    }
}
