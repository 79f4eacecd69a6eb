//! What `pollwright-sql` adds to the command. The two crates are released together, so none of this is stable.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use crate::handler::{BatchHandler, RecordKey};
use crate::payload::Binary;
use crate::record::{AnyError, DeliveryId, Failure, Record};
use crate::sinks::{OpenSink, Schema};

/// Runs a mapping's `sql`, and the subcommand `query`.
#[async_trait(?Send)]
pub trait SqlEngine: Sync {
    /// The subcommand's name, arguments and help.
    fn query_command(&self) -> clap::Command;

    /// Runs the subcommand. `Ok(false)` exits 1, and a [`usage_error`] exits 2.
    async fn query(&self, arguments: &clap::ArgMatches, json: bool) -> Result<bool, AnyError>;

    /// Checks a mapping's `sql`, with no network. The command adds the file and line to an error.
    async fn plan(&self, mapping: SqlMapping<'_>) -> Result<Box<dyn SqlPlan>, String>;
}

/// A mapping that has `sql`.
#[derive(Debug, Clone, Copy)]
pub struct SqlMapping<'a> {
    /// The mapping's name.
    pub name: &'a str,
    /// The statement, with its variables filled in.
    pub sql: &'a str,
    /// The columns of the table `records`.
    pub schema: &'a Schema,
    /// The length of its tumbling window, if it has one.
    pub window: Option<Duration>,
    /// The worker's `max_buffer`, divided among the mappings that have `sql`.
    pub max_buffer: usize,
}

/// A statement that has been checked.
pub trait SqlPlan {
    /// Whether its rows have a column of this name.
    fn has_column(&self, name: &str) -> bool;

    /// The columns of its rows. Only a sink that takes a schema asks.
    fn output_schema(&self) -> Result<Schema, String>;

    /// The handler that runs the statement, on each batch or as each window closes.
    fn into_handler(self: Box<Self>, output: SqlOutput) -> Box<dyn BatchHandler<Binary>>;
}

/// Where a statement's rows go.
pub struct SqlOutput {
    /// The mapping's sink.
    pub sink: Arc<dyn OpenSink>,
    /// Whether a key goes on after the statement has rejected one of its records.
    pub passes_rejects: bool,
}

impl SqlOutput {
    /// Tells the engine whether the records behind this rejected one have run.
    pub fn rejection(&self, mut failure: Failure) -> Failure {
        failure.is_from_sink = self.passes_rejects;
        failure
    }

    /// Gives rows to the sink, and returns the outcome of each, if it has one. Rows may share an id.
    pub async fn send(
        &self,
        mut rows: Vec<Record<Binary>>,
    ) -> Result<Vec<Option<Result<(), Failure>>>, Failure> {
        if rows.is_empty() {
            return Ok(Vec::new());
        }
        for (place, row) in rows.iter_mut().enumerate() {
            row.delivery = Some(DeliveryId(place));
        }
        let keys: Vec<_> = rows.iter().map(RecordKey::of).collect();
        let outcomes = self.sink.handle_batch(rows).await?;
        Ok(keys.iter().map(|key| outcomes.of(&key.id, key.delivery)).collect())
    }
}

/// A mistake by the user, which exits 2.
pub fn usage_error(message: impl std::fmt::Display) -> AnyError {
    super::config_error(message).into()
}
